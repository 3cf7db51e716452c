"""Hold the numbers of one fit, and derive what follows from them and its table."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.options import Options
from gslfast.model.dispersion import is_dispersion_estimable, judges_unit, observed_unit
from gslfast.model.gauge import score_weights
from gslfast.model.model import Model
from gslfast.tables.table import Table

NEGLIGIBLE_PHI = 1e-10  # a dimension that the fit does not use has 0, or rounding noise
STATISTICS = ("p_value", "aic", "bic", "explained")
EFFECTS = (
    "row_covariate_effects",
    "column_covariate_effects",
    "row_feature_weights",
    "column_feature_weights",
)
_NO_INFORMATION = 1e-14  # the mutual information of an independent table is rounding noise


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitData:
    """The fields of a `Fit`."""

    table: Table
    k: int
    options: Options

    f: pd.DataFrame  # (n, k), columns 1..k; NaN for an empty row
    g: pd.DataFrame  # (m, k)
    alpha: pd.Series
    beta: pd.Series
    phi: pd.Series
    row_marginal: pd.Series  # P_X, over the kept cells
    column_marginal: pd.Series
    excluded: np.ndarray  # (cells, 2): the row and column number of each cell left out of the fit

    status: str
    error: str | None
    kl: float
    unsmoothed_kl: float
    mutual_information: float
    deviance: float | None
    df: int | None
    zero_cells: int
    pythagorean_residual: float | None
    stationarity_residual: float
    pmi_rank: int | None
    interaction_rank: int | None
    rank_gap: float | None
    starts: int
    hits: int
    optima: int
    first_kl: float | None
    certified: bool
    lower_bound: float
    miss_chance: float | None = None  # estimated chance that a better optimum was missed
    ties: int = 0  # other distinct optima with the best objective
    iterations: int | None = None
    ridge: float = 0.0  # the value used
    dispersion: float | None = 0.0  # the value used
    penalty: float = 0.0
    objective: float  # kl + penalty
    log_likelihood: float | None = None  # Σ count · log Q
    dissimilarity: float | None = None  # Σ |P − Q| / 2

    # A row per distinct optimum, best first: kl, objective, status, starts (their numbers), tied, and the
    # gauged arrays f, g, alpha, beta and phi.
    local_optima: pd.DataFrame | None = None
    trace: pd.DataFrame | None = None  # large tables: a row per iteration, with seconds and kl
    ridge_path: pd.DataFrame | None = None  # with ridge="auto": a row per value tried
    diverging_rows: list = field(default_factory=list)  # labels, where the status is "unbounded"
    diverging_columns: list = field(default_factory=list)

    # Each is None without its term.
    coefficients: pd.DataFrame | None = None  # a row per cell covariate, with estimate and se
    row_covariate_effects: pd.DataFrame | None = None  # B: (m, row covariates)
    column_covariate_effects: pd.DataFrame | None = None  # A: (n, column covariates)
    row_feature_weights: pd.DataFrame | None = None  # C: (row features, k)
    column_feature_weights: pd.DataFrame | None = None
    diverging_effects: list[str] = field(default_factory=list)  # those that run to infinity
    is_layer: bool = False  # whether it is one layer of a joint fit

    # With effects, log Q as it was fitted. Those in the user's units can have too few digits to give it.
    _log_q_parts: dict[str, np.ndarray] | None = None

    @property
    def mu(self) -> pd.DataFrame:
        """Return f over the root of phi: row scores of variance 1."""
        return self.f / root_of_phi(self.phi.to_numpy())

    @property
    def nu(self) -> pd.DataFrame:
        """Return g over the root of phi: column scores of variance 1."""
        return self.g / root_of_phi(self.phi.to_numpy())

    @property
    def explained(self) -> float | None:
        """Return the share of the mutual information that the scores account for."""
        if self.mutual_information <= _NO_INFORMATION or self.options.likelihood != "poisson":
            return None
        return min(max(1 - self.kl / self.mutual_information, 0.0), 1.0)

    def contributions(self, side: Literal["row", "column"] = "row") -> pd.DataFrame:
        """Return each row's share, or each column's, of each phi. A dimension that is not used has NaN."""
        if side not in ("row", "column"):
            raise InputError(f"side must be 'row' or 'column', not {side!r}")
        row_weights, column_weights = gauge_weights(self)
        scores, weights = (self.f, row_weights) if side == "row" else (self.g, column_weights)
        squares = (scores.fillna(0) ** 2).mul(weights, axis=0)
        return squares / squares.sum().where(self.phi > NEGLIGIBLE_PHI)


def assumes_independence(fit: FitData) -> bool:
    """Return whether tests and errors take the counts for independent observations."""
    if fit.options.dispersion is not None:
        return fit.options.dispersion == 0
    n, m = np.count_nonzero(fit.row_marginal), np.count_nonzero(fit.column_marginal)
    return fit.options.likelihood == "poisson" and not is_dispersion_estimable(int(n), int(m))


def effective_n_per_count(fit: FitData) -> float:
    """Return `effective_n` over the table's total, or 1 if that option is not given."""
    return 1.0 if fit.options.effective_n is None else fit.options.effective_n / fit.table.values.sum()


def observations_per_count(fit: FitData) -> float:
    """Return how many observations a count of 1 is worth, by `effective_n` or by the unit of the cells."""
    unit = shown_unit(fit)
    return effective_n_per_count(fit) if unit is None else 1 / unit


def shown_unit(fit: FitData) -> float | None:
    """Return what one observation adds to a cell, if the fit judged that from the table."""
    n, m = int(np.count_nonzero(fit.row_marginal)), int(np.count_nonzero(fit.column_marginal))
    if fit.deviance is None or not judges_unit(n, m, fit.options):
        return None
    counts = kept_counts(fit)[2]
    rows, columns = fit.excluded.T
    excluded = np.count_nonzero(fit.row_marginal.to_numpy()[rows] * fit.column_marginal.to_numpy()[columns])
    return observed_unit(counts, 1 - len(counts) / (n * m - int(excluded)))


def refit_options(fit: FitData) -> Options:
    """Return the options that fit the same model to other counts, at the same ridge and dispersion."""
    # A fit that needed no ridge keeps the default, in case the other counts do need one.
    ridge = fit.ridge or fit.options.ridge
    dispersion = 0.0 if fit.options.likelihood == "poisson" else fit.dispersion
    return fit.options.changed(ridge=ridge, dispersion=dispersion, certify="quick")


def model_of(fit: FitData) -> Model:
    """Return the model of a fit's whole table."""
    return Model.of(fit.table.shape, fit.k, fit.options)


def gauge_weights(fit: FitData) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' and the columns' weights under which the scores are scaled. Empty lines have 0."""
    rows, columns = fit.row_marginal.to_numpy(), fit.column_marginal.to_numpy()
    is_row_used, is_column_used = rows > 0, columns > 0
    if fit.options.margins == "all":
        rows, columns = (
            fit.table.values.sum(axis=1) * is_row_used,
            fit.table.values.sum(axis=0) * is_column_used,
        )
    rows, columns = score_weights(rows, columns, fit.options.weights, fit.options.equal_scores)
    return rows * is_row_used, columns * is_column_used


def kept_counts(fit: FitData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, the column and the count of every positive cell that was fitted, row by row."""
    return _positive_cells(fit.table, fit.excluded)


def counted_cells(fit: FitData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `kept_counts` or, with margins="all", all the positive cells."""
    if fit.options.margins == "kept":
        return kept_counts(fit)
    return _positive_cells(fit.table, np.zeros((0, 2), int))


def total(fit: FitData) -> float:
    """Return the sum of the kept cells."""
    return float(kept_counts(fit)[2].sum() if len(fit.excluded) else fit.table.values.sum())


def counted_total(fit: FitData) -> float:
    """Return the sum of the kept cells or, with margins="all", of all cells."""
    return total(fit) if fit.options.margins == "kept" else float(fit.table.values.sum())


def root_of_phi(phi: np.ndarray) -> np.ndarray:
    """Return what the scores are divided by to give Goodman's mu and nu, with NaN where phi is 0."""
    return np.sqrt(np.where(phi > NEGLIGIBLE_PHI, phi, np.nan))


def largest(values: Any, most: int) -> np.ndarray:
    """Return the positions, in rising order, of the `most` largest values."""
    return np.sort(np.argsort(-np.asarray(values), kind="stable")[:most])


def _positive_cells(table: Table, without: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, columns and counts of a table's positive cells, except those in `without`."""
    values, width = table.values, np.int64(table.shape[1])
    rows, columns = values.nonzero()
    kept = ~np.isin(rows * width + columns, without[:, 0] * width + without[:, 1])
    counts = values.data[values.data != 0] if table.is_sparse else values[rows, columns]
    return rows[kept], columns[kept], counts[kept]
