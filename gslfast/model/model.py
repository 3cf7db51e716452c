"""The model: everything that decides which Q is the best one for a table."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from gslfast.errors import InputError
from gslfast.model import degrees_of_freedom as counting
from gslfast.model.gauge import gauge, score_weights
from gslfast.model.likelihood import LIKELIHOODS, POISSON, Likelihood
from gslfast.model.masks import kept_mask
from gslfast.model.parameters import Parameters
from gslfast.model.sizing import MAX_SCORES, suits_newton
from gslfast.model.terms import Terms
from gslfast.options import Options

if TYPE_CHECKING:
    from gslfast.model.design import Design


@dataclass(frozen=True, eq=False)
class Model:
    """The model that a stack's tables share. Each has its own kept cells and size of the ridge."""

    k: int = 0
    smoothing: float = 0.0
    equal_scores: bool = False
    ridge_weights: Literal["unit", "counts"] | None = None  # None without a ridge
    terms: Terms | None = None
    likelihood: Likelihood = POISSON

    @classmethod
    def of(cls, shape: tuple[int, int], k: int, options: Options) -> "Model":
        """The model that the options ask for, if it suits the shape."""
        cls.check(shape, k, options)
        ridge_weights = options.ridge_weights if options.ridge else None
        likelihood = LIKELIHOODS[options.likelihood]
        return cls(k, options.smoothing, options.equal_scores, ridge_weights, options.terms, likelihood)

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

    @property
    def has_equal_scores(self) -> bool:
        layers = self.terms and self.terms.layers
        return self.k > 0 and (layers.equal_scores if layers else self.equal_scores)

    @property
    def has_features(self) -> bool:
        terms = self.terms
        return terms is not None and (terms.rows.features is not None or terms.columns.features is not None)

    @property
    def is_general(self) -> bool:
        """Whether it has more than intercepts and free scores."""
        terms = self.terms
        return self.has_equal_scores or (terms is not None and (self.k > 0 or not terms.has_only_features))

    def design(self, n: int, m: int) -> "Design":
        from gslfast.model.design import Design

        return Design.of(self.terms or Terms.none(n, m), self.k, self.equal_scores)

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
            squares = rows[:, None] @ parameters.f**2 + columns[:, None] @ parameters.g**2
            return parameters, squares[:, 0] / 2
        return gauge(self.terms.separated(parameters, rows, columns, self.equal_scores), rows, columns)

    def degrees_of_freedom(self, n: int, m: int, excluded: np.ndarray) -> float:
        """With `excluded` as (cells, 2). NaN under a penalty, whose parameters do not count in full."""
        if self.ridge_weights:
            return np.nan
        if not self.is_general:
            return counting.degrees_of_freedom(n, m, self.k, excluded)
        terms = self.terms or Terms.none(n, m)
        tied = self.has_equal_scores or terms.layers is not None or terms.cells is not None
        if self.is_dense(n, m) and (tied or len(excluded)):
            return n * m - len(excluded) - self.design(n, m).rank(kept_mask(excluded, (n, m)))
        return counting.degrees_of_freedom_with_terms(terms, self.k, len(excluded))

    def is_identified(self, n: int, m: int, excluded: np.ndarray) -> bool:
        """Whether the kept cells fix the excluded ones too. A table too large to check is taken to."""
        model = replace(self, k=0) if self.ridge_weights else self  # a ridge fixes the scores
        if not (model.is_general and self.is_dense(n, m) and len(excluded)):
            return counting.determined_cells(n, m, model.k, excluded) == len(excluded)
        design = model.design(n, m)
        return design.rank(kept_mask(excluded, (n, m))) == design.rank(np.ones((n, m), bool))
