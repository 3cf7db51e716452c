"""The model: everything that decides which Q is the best one for a table."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gslfast.errors import InputError
from gslfast.model.degrees_of_freedom import degrees_of_freedom, degrees_of_freedom_of_equal_scores
from gslfast.model.gauge import gauge, score_weights
from gslfast.model.parameters import Parameters
from gslfast.model.sizing import MAX_SCORES, suits_newton
from gslfast.options import Options


@dataclass(frozen=True, eq=False)
class Model:
    """What the tables of a stack share. Kept cells and the size of the ridge are each table's own."""

    k: int = 0
    smoothing: float = 0.0
    equal_scores: bool = False
    ridge_weights: Literal["unit", "counts"] | None = None  # None without a ridge

    @classmethod
    def of(cls, shape: tuple[int, int], k: int, options: Options) -> "Model":
        """The model that the options ask for, if it suits the shape."""
        n, m = shape
        if min(n, m) == 0:
            raise InputError(f"the table has no cells: its shape is {n} x {m}")
        if n != m and options.equal_scores:
            raise InputError(f"equal_scores needs a square table, not {n} x {m}")
        if n != m and isinstance(options.exclude, str):
            raise InputError(f"exclude='diagonal' needs a square table, not {n} x {m}")
        if (n + m) * k > MAX_SCORES:
            raise InputError(
                f"k = {k} gives a {n} x {m} table {(n + m) * k:,} scores; the limit is {MAX_SCORES:,}"
            )
        ridge_weights = options.ridge_weights if options.ridge else None
        return cls(k, options.smoothing, options.equal_scores, ridge_weights)

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Model":
        """The model of these rows and columns alone, with no more dimensions than they can use."""
        return replace(self, k=min(self.k, len(rows) - 1, len(columns) - 1))

    @property
    def is_plain(self) -> bool:
        """Whether it is the paper's model: free scores and no penalty."""
        return self.k == 0 or not (self.equal_scores or self.ridge_weights)

    def is_saturated(self, n: int, m: int) -> bool:
        """Whether it fits every table of this shape exactly."""
        return self.is_plain and self.k >= min(n, m) - 1

    def is_dense(self, n: int, m: int) -> bool:
        """Whether a table of this shape is held as an array. A saturated one is no larger than its scores."""
        return self.equal_scores or self.is_saturated(n, m) or suits_newton(n, m, self.k)

    def log_q(self, parameters: Parameters) -> np.ndarray:
        return parameters.log_q()

    def gauge(
        self,
        parameters: Parameters,
        row_marginal: np.ndarray,
        column_marginal: np.ndarray,
        weights: str = "marginal",
    ) -> tuple[Parameters, np.ndarray]:
        """The same Q in the gauge that the option `weights` names, and φ."""
        return gauge(parameters, *score_weights(row_marginal, column_marginal, weights, self.equal_scores))

    def degrees_of_freedom(self, n: int, m: int, excluded: np.ndarray) -> float:
        """With `excluded` as (cells, 2). NaN under a penalty, whose parameters do not count in full."""
        if self.ridge_weights:
            return np.nan
        count = degrees_of_freedom_of_equal_scores if self.equal_scores and self.k else degrees_of_freedom
        return count(n, m, self.k, excluded)
