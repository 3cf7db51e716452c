"""The numbers of one fit, and the statistics that follow from them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from gslfast.model.model import Model
from gslfast.options import Options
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
        """f over the root of phi: row scores of variance 1."""
        return self.f / root_of_phi(self.phi.to_numpy())

    @property
    def nu(self) -> pd.DataFrame:
        """g over the root of phi."""
        return self.g / root_of_phi(self.phi.to_numpy())

    @property
    def p_value(self) -> float | None:
        return chi_squared_p(self.deviance, self.df, self.options)

    @property
    def aic(self) -> float | None:
        return penalised_deviance(self.deviance, self.df, 2)

    @property
    def bic(self) -> float | None:
        return penalised_deviance(self.deviance, self.df, math.log(bic_sample_size(self)))

    @property
    def explained(self) -> float | None:
        """The share of the mutual information that the scores account for."""
        if self.mutual_information <= _NO_INFORMATION or self.options.likelihood != "poisson":
            return None
        return min(max(1 - self.kl / self.mutual_information, 0.0), 1.0)


def chi_squared_p(deviance: float | None, df: int | None, options: Options) -> float | None:
    """A smoothed table is no sample, so its deviance has no p-value."""
    from scipy.special import chdtrc

    return None if deviance is None or not df or options.smoothing else float(chdtrc(df, max(deviance, 0)))


def penalised_deviance(deviance: float | None, df: int | None, cost: float) -> float | None:
    """The deviance less `cost` for each degree of freedom, if there are both."""
    return None if deviance is None or df is None else deviance - cost * df


def kept_counts(fit: FitData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the column and the count of every positive cell that was fitted, row by row."""
    return _positive_cells(fit.table, fit.excluded)


def counted_cells(fit: FitData) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Like `kept_counts`, but with margins="all" it has the excluded cells too."""
    return _positive_cells(fit.table, fit.excluded if fit.options.margins == "kept" else fit.excluded[:0])


def bic_sample_size(fit: FitData) -> float:
    """The observations in the kept cells, or with margins="all" in all cells."""
    counts = total(fit) if fit.options.margins == "kept" else fit.table.values.sum()
    return counts * observations_per_count(fit)


def model_of(fit: FitData) -> Model:
    """Return the model of a fit's whole table."""
    return Model.of(fit.table.shape, fit.k, fit.options)


def observations_per_count(fit: FitData) -> float:
    """1, unless the counts are weighted and `effective_n` says what they are worth."""
    return 1.0 if fit.options.effective_n is None else fit.options.effective_n / fit.table.values.sum()


def total(fit: FitData) -> float:
    """The sum of the kept cells."""
    return float(kept_counts(fit)[2].sum() if len(fit.excluded) else fit.table.values.sum())


def root_of_phi(phi: np.ndarray) -> np.ndarray:
    """What the scores are divided by to give Goodman's mu and nu: NaN where phi is 0."""
    return np.sqrt(np.where(phi > NEGLIGIBLE_PHI, phi, np.nan))


def heaviest(marginal: Any, most: int) -> np.ndarray:
    """The positions, in order, of the `most` largest of a marginal's entries."""
    return np.sort(np.argsort(-np.asarray(marginal), kind="stable")[:most])


def _positive_cells(table: Table, without: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    values, width = table.values, np.int64(table.shape[1])
    rows, columns = values.nonzero()
    kept = ~np.isin(rows * width + columns, without[:, 0] * width + without[:, 1])
    counts = values.data[values.data != 0] if table.is_sparse else values[rows, columns]
    return rows[kept], columns[kept], counts[kept]
