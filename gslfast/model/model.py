"""The model: everything that decides which Q is the best one for a table."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gslfast.errors import InputError
from gslfast.model.degrees_of_freedom import (
    degrees_of_freedom,
    degrees_of_freedom_of_equal_scores,
    degrees_of_freedom_with_terms,
)
from gslfast.model.gauge import gauge, score_weights
from gslfast.model.parameters import Parameters
from gslfast.model.sizing import MAX_SCORES, suits_newton
from gslfast.model.terms import Terms
from gslfast.options import Options


@dataclass(frozen=True, eq=False)
class Model:
    """What the tables of a stack share. Kept cells and the size of the ridge are each table's own."""

    k: int = 0
    smoothing: float = 0.0
    equal_scores: bool = False
    ridge_weights: Literal["unit", "counts"] | None = None  # None without a ridge
    terms: Terms | None = None

    @classmethod
    def of(cls, shape: tuple[int, int], k: int, options: Options) -> "Model":
        """The model that the options ask for, if it suits the shape."""
        cls.check(shape, k, options)
        ridge_weights = options.ridge_weights if options.ridge else None
        return cls(k, options.smoothing, options.equal_scores, ridge_weights, options.terms)

    @staticmethod
    def check(shape: tuple[int, int], k: int, options: Options) -> None:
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

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Model":
        """The model of these rows and columns alone, with no more dimensions than they can use."""
        k = min(self.k, len(rows) - 1, len(columns) - 1)
        if self.terms is None:
            return replace(self, k=k)
        terms = self.terms.restricted(rows, columns)
        if k and not self.equal_scores:
            k = min(k, terms.rows.dimensions, terms.columns.dimensions)
        return replace(self, k=k, terms=terms)

    @property
    def is_plain(self) -> bool:
        """Whether it is the paper's model: free scores, and no penalty or further term."""
        return self.terms is None and (self.k == 0 or not (self.equal_scores or self.ridge_weights))

    def is_saturated(self, n: int, m: int) -> bool:
        """Whether it fits every table of this shape exactly."""
        return self.is_plain and self.k >= min(n, m) - 1

    def is_dense(self, n: int, m: int) -> bool:
        """Whether a table of this shape is held as an array. A saturated one is no larger than its scores."""
        if (terms := self.terms) is not None:
            features = sum(
                side.features.shape[1] for side in (terms.rows, terms.columns) if side.features is not None
            )
            covariates = max(terms.rows.covariates.shape[1], terms.columns.covariates.shape[1])
            small = suits_newton(max(n, m), min(n, m) + features // 2, self.k + covariates)
            return small or self.equal_scores or terms.is_per_cell or terms.layers is not None
        return self.equal_scores or self.is_saturated(n, m) or suits_newton(n, m, self.k)

    def log_q(self, parameters: Parameters) -> np.ndarray:
        return parameters.log_q() if self.terms is None else self.terms.log_q(parameters)

    def gauge(
        self,
        parameters: Parameters,
        row_marginal: np.ndarray,
        column_marginal: np.ndarray,
        weights: str = "marginal",
    ) -> tuple[Parameters, np.ndarray]:
        """The same Q in the gauge that the option `weights` names, and φ."""
        rows, columns = score_weights(row_marginal, column_marginal, weights, self.equal_scores)
        if self.terms is None:
            return gauge(parameters, rows, columns)
        if self.terms.layers is not None:  # turning the scores would part them from their layers' factors
            return parameters, (rows[:, None] @ parameters.f**2 + columns[:, None] @ parameters.g**2)[
                :, 0
            ] / 2
        return gauge(self.terms.separated(parameters, rows, columns, self.equal_scores), rows, columns)

    def degrees_of_freedom(self, n: int, m: int, excluded: np.ndarray) -> float:
        """With `excluded` as (cells, 2). NaN under a penalty, whose parameters do not count in full."""
        if self.ridge_weights:
            return np.nan
        if (terms := self.terms) is not None:
            return degrees_of_freedom_with_terms(terms, self.k, len(excluded))
        count = degrees_of_freedom_of_equal_scores if self.equal_scores and self.k else degrees_of_freedom
        return count(n, m, self.k, excluded)
