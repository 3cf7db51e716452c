"""The result of fitting one table."""

import os
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.result import cells, new_scores, statistics, storage, summary, views
from gslfast.tables.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gslfast.result.uncertainty import Bootstrap


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """Q(x, y) = P_X(x) P_Y(y) exp(f(x)·g(y) − alpha(x) − beta(y)), and what is known about it."""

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
    pythagorean_residual: float
    stationarity_residual: float
    pmi_rank: int | None
    interaction_rank: int | None
    rank_gap: float | None
    starts: int
    hits: int
    optima: int
    first_kl: float
    certified: bool
    lower_bound: float
    miss_chance: float | None = None  # estimated chance that a better optimum was missed
    ties: int = 0  # other distinct optima with the best objective
    iterations: int | None = None
    ridge: float = 0.0  # the value used
    penalty: float = 0.0
    objective: float | None = None  # kl + penalty

    # A row per distinct optimum, best first: kl, status, starts (their numbers), tied, and the gauged
    # arrays f, g, alpha, beta and phi.
    local_optima: pd.DataFrame | None = None
    trace: pd.DataFrame | None = None  # large tables: a row per iteration, with seconds and kl
    ridge_path: pd.DataFrame | None = None  # with ridge="auto": a row per value tried
    diverging_rows: list = field(default_factory=list)  # labels, where the status is "unbounded"
    diverging_columns: list = field(default_factory=list)

    @property
    def mu(self) -> pd.DataFrame:
        """f over the root of phi: row scores of variance 1."""
        return statistics.all_scores(self)["mu"]

    @property
    def nu(self) -> pd.DataFrame:
        """g over the root of phi."""
        return statistics.all_scores(self)["nu"]

    @property
    def p_value(self) -> float | None:
        return statistics.fit_statistics(self)["p_value"]

    @property
    def aic(self) -> float | None:
        return statistics.fit_statistics(self)["aic"]

    @property
    def bic(self) -> float | None:
        return statistics.fit_statistics(self)["bic"]

    @property
    def explained(self) -> float | None:
        return statistics.fit_statistics(self)["explained"]

    def joint(self) -> pd.DataFrame:
        """Q, with 0 in excluded cells and in empty rows and columns."""
        return cells.joint(self)

    def conditional(self, given: Literal["row", "column"] = "row", labels: Any = None) -> pd.DataFrame:
        """Q(y|x), whose rows sum to 1, or Q(x|y), whose columns do. `labels` picks some of the given ones."""
        return cells.conditional(self, given, labels)

    def fitted(self) -> pd.DataFrame:
        """Fitted counts: Q times the total of the kept cells. NaN in excluded cells."""
        return cells.fitted(self)

    def residuals(self, kind: Literal["pearson", "deviance", "raw"] = "pearson") -> pd.DataFrame:
        """The table, unsmoothed, against `fitted`. NaN in excluded cells."""
        return cells.residuals(self, kind)

    def excluded_cells(self) -> pd.DataFrame:
        """A row per excluded cell: its count, the count that the others predict, and their log ratio."""
        return cells.excluded_cells(self)

    def score_rows(self, rows: Any) -> pd.DataFrame:
        """f for new rows of counts over the same columns, with the columns' parameters held fixed."""
        return new_scores.score_rows(self, rows)

    def score_columns(self, columns: Any) -> pd.DataFrame:
        """g for new columns of counts over the same rows, with the rows' parameters held fixed."""
        return new_scores.score_columns(self, columns)

    def biplot(
        self,
        bootstrap: "Bootstrap | None" = None,
        dimensions: Any = None,
        only: Literal["rows", "columns"] | None = None,
    ) -> "Figure":
        """The labelled scores in one or two `dimensions`, with the confidence regions of a bootstrap."""
        return views.biplot(self, bootstrap, dimensions, only)

    def residual_map(self, kind: Literal["pearson", "deviance", "raw"] = "pearson") -> "Figure":
        """A heat map of the residuals; of the heaviest rows and columns, where there are many."""
        return views.residual_map(self, kind)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its table to one file, by convention `NAME.npz`."""
        storage.save_fields({each.name: getattr(self, each.name) for each in fields(self)}, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Fit":
        """The fit that `save` wrote. Loading runs no code from the file."""
        stored = storage.load_fields(path)
        try:
            return cls(**stored)
        except TypeError as error:
            raise InputError(f"{path} is damaged: {error}") from None

    def __repr__(self) -> str:
        return summary.describe(self).text()

    def _repr_html_(self) -> str:
        return summary.describe(self).html()
