"""The result of fitting one table."""

import os
from dataclasses import dataclass, field, fields

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.tables.table import Table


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
    df: int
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
    ties: int = 0  # other distinct optima with the best kl

    # A row per distinct optimum, best first: kl, status, starts (their numbers), tied, and the gauged
    # arrays f, g, alpha, beta and phi.
    local_optima: pd.DataFrame | None = None
    trace: pd.DataFrame | None = None  # large tables: a row per iteration, with seconds and kl
    diverging_rows: list = field(default_factory=list)  # labels, where the status is "unbounded"
    diverging_columns: list = field(default_factory=list)

    def joint(self) -> pd.DataFrame:
        """Q, with 0 in excluded cells and in empty rows and columns."""
        f, g = self.f.to_numpy(), self.g.to_numpy()
        with np.errstate(divide="ignore"):
            a = np.log(self.row_marginal.to_numpy()) - self.alpha.to_numpy()
            b = np.log(self.column_marginal.to_numpy()) - self.beta.to_numpy()
        log_q = np.nan_to_num(a[:, None] + b + f @ g.T, nan=-np.inf)
        log_q[tuple(self.excluded.T)] = -np.inf
        return pd.DataFrame(np.exp(log_q), index=self.table.rows, columns=self.table.columns)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit and its table to one file, by convention `NAME.npz`."""
        from gslfast.analysis.storage import save_fields

        save_fields({each.name: getattr(self, each.name) for each in fields(self)}, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Fit":
        """The fit that `save` wrote. Loading runs no code from the file."""
        from gslfast.analysis.storage import load_fields

        stored = load_fields(path)
        try:
            return cls(**stored)
        except TypeError as error:
            raise InputError(f"{path} is damaged: {error}") from None
