"""Define the model: everything that decides which Q is the best one for a table."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.options import Options
from gslfast.model.gauge import gauge, score_weights
from gslfast.model.likelihood import LIKELIHOODS, POISSON, Likelihood
from gslfast.model.masks import kept_mask
from gslfast.model.parameters import Parameters
from gslfast.model.predictor import Predictor
from gslfast.model.sizing import MAX_SCORES, MAX_STACKED_CELLS, suits_newton
from gslfast.model.terms.equal_scores import EqualScores
from gslfast.model.terms.term import Coefficients, Term, Weights, coefficients_of, predictor_of

if TYPE_CHECKING:
    from gslfast.model.design import Design

_MAX_COUNTED_CELLS = 2_000  # beyond this, every excluded cell is taken to cost a degree of freedom


@dataclass(frozen=True, eq=False)
class Model:
    """The model that a stack's tables share. Each table has its own kept cells, ridge and dispersion."""

    k: int = 0
    smoothing: float = 0.0
    ridge_weights: Literal["unit", "counts"] | None = None  # None without a ridge
    terms: tuple[Term, ...] = ()
    likelihood: Likelihood = POISSON
    shape: tuple[int, int] = (1, 1)
    # What follows from the terms and the shape. Copies that differ in the other fields share it.
    cache: dict[Any, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, shape: tuple[int, int], k: int, options: Options) -> "Model":
        """Return the model that the options ask for, refusing a shape that it does not suit."""
        cls.check(shape, k, options)
        terms = (EqualScores(), *options.terms) if options.equal_scores else options.terms
        ridge_weights = options.ridge_weights if options.ridge else None
        return cls(k, options.smoothing, ridge_weights, terms, LIKELIHOODS[options.likelihood], shape)

    @staticmethod
    def check(shape: tuple[int, int], k: int, options: Options) -> None:
        """Refuse a shape that the options or k do not suit."""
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

    def with_terms(self, terms: tuple[Term, ...], shape: tuple[int, int]) -> "Model":
        """Return the model with these terms in place of its own, for tables of this shape."""
        return replace(self, terms=terms, shape=shape, cache={})

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Model":
        """Return the model of these rows and columns alone, with no more dimensions than they can use."""
        model, shape = self, (len(rows), len(columns))
        if shape != self.shape:
            model = self.with_terms(tuple(term.restricted(rows, columns) for term in self.terms), shape)
        k = min(self.k, len(rows) - 1, len(columns) - 1)
        if k and self.terms and not model.predictor.equal_scores:
            k = min(k, model.predictor.rows.dimensions, model.predictor.columns.dimensions)
        return replace(model, k=k)

    @property
    def predictor(self) -> Predictor:
        """Return the `Predictor`, which states the terms' part of log Q as plain arrays."""
        if "predictor" not in self.cache:
            self.cache["predictor"] = predictor_of(self.terms, *self.shape)
        return self.cache["predictor"]

    @property
    def design(self) -> "Design":
        """Return the layout of the free parameters, for a dense table."""
        from gslfast.model.design import Design  # it imports Numba

        if (key := ("design", self.k)) not in self.cache:
            self.cache[key] = Design(self.predictor, self.k)
        return self.cache[key]

    @property
    def coefficients(self) -> list[Coefficients]:
        """List the terms' blocks of coefficients."""
        return coefficients_of(self.terms)

    @property
    def coefficient_names(self) -> list[str]:
        """Name the terms' coefficients, in the order of their blocks."""
        return [name for block in self.coefficients for name in block.names]

    @property
    def equal_scores(self) -> bool:
        """Say whether f and g are the same array."""
        return EqualScores() in self.terms

    @property
    def has_values(self) -> bool:
        """Say whether any term holds data for particular rows or columns, so that their order matters."""
        return any(term.has_values for term in self.terms)

    @property
    def has_features(self) -> bool:
        """Say whether the scores of the rows, or of the columns, are confined to a span."""
        return bool(self.terms) and not (
            self.predictor.rows.span is None and self.predictor.columns.span is None
        )

    @property
    def has_effects(self) -> bool:
        """Say whether log Q at k = 0 has more than intercepts."""
        return bool(self.terms) and self.predictor.has_effects

    @property
    def has_structure(self) -> bool:
        """Say whether log Q has more than intercepts and free scores."""
        return self.has_effects or (self.k > 0 and bool(self.terms))

    @property
    def has_links(self) -> bool:
        """Say whether it has cell covariates, equal scores or layers, which only Newton's method fits."""
        return bool(self.terms) and self.predictor.has_links

    @property
    def is_general(self) -> bool:
        """Say whether it is anything but the KL fit of intercepts and free scores, penalised or not."""
        return self.has_structure or not self.likelihood.is_poisson

    @property
    def is_plain(self) -> bool:
        """Say whether it is the paper's model: the KL fit of free scores, with no penalty."""
        return not self.is_general and not (self.k and self.ridge_weights)

    @property
    def is_saturated(self) -> bool:
        """Say whether its free and unpenalised scores fit every table exactly."""
        is_free = not self.has_structure and not (self.k and self.ridge_weights)
        return is_free and self.k >= min(self.shape) - 1

    @property
    def suits_newton(self) -> bool:
        """Say whether Newton's method is required, or is quicker than L-BFGS on tables with many zeros."""
        n, m = self.shape
        if self.has_links:
            return True
        sides = self.predictor.rows, self.predictor.columns
        features = sum(side.dimensions for side in sides if not side.is_free)
        covariates = max(side.covariates.shape[1] for side in sides)
        return suits_newton(max(n, m), min(n, m) + features // 2, self.k + covariates)

    @property
    def is_dense(self) -> bool:
        """Say whether the model's tables are held as dense arrays, rather than sparse ones."""
        if self.terms:
            return self.suits_newton or self.predictor.offset is not None
        return self.is_saturated or self.shape[0] * self.shape[1] <= MAX_STACKED_CELLS or self.suits_newton

    def log_q(self, parameters: Parameters) -> np.ndarray:
        """Return log Q as a dense array (tables, n, m)."""
        return self.predictor.log_q(parameters) if self.terms else parameters.log_q()

    def score_weights(self, row_marginal: np.ndarray, column_marginal: np.ndarray, kind: str) -> Weights:
        """Return the rows' and the columns' weights that the option `weights` names."""
        rows, columns = score_weights(row_marginal, column_marginal, kind, self.equal_scores)
        if kind == "none" and self.terms and self.predictor.groups is not None:
            rows = rows / self.predictor.groups.count  # so that a score which all groups share counts once
        return rows, columns

    def gauge(
        self,
        parameters: Parameters,
        row_marginal: np.ndarray,
        column_marginal: np.ndarray,
        weights: str = "marginal",
    ) -> tuple[Parameters, np.ndarray]:
        """Return the same Q in the gauge that the option `weights` names, and φ (tables, k)."""
        rows, columns = self.score_weights(row_marginal, column_marginal, weights)
        for term in self.terms:
            parameters = term.absorb(parameters, self.predictor, (rows, columns))
        if not self.terms or self.predictor.groups is None:
            return gauge(parameters, rows, columns)
        # The scores are not rotated, since each dimension must stay with its groups' factors.
        squares = rows[:, None] @ parameters.f**2 + columns[:, None] @ parameters.g**2
        return parameters, squares[:, 0] / 2

    def in_given_units(self, gauged: Parameters, weights: Weights) -> Parameters:
        """Convert gauged parameters from standardised values to the user's units, which can lose digits."""
        for term in reversed(self.terms):
            gauged = term.in_given_units(gauged, self.predictor, weights)
        return gauged

    def in_own_units(self, given: Parameters) -> Parameters:
        """Convert parameters from the user's units of the covariates to the standardised ones."""
        for term in self.terms:
            given = term.in_own_units(given)
        return given

    def degrees_of_freedom(self, excluded: np.ndarray) -> float:
        """Return the kept cells less the parameters that they determine, with `excluded` as (cells, 2).

        It is NaN under a penalty, whose parameters do not count in full.
        """
        (n, m), k = self.shape, self.k
        if self.ridge_weights:
            return np.nan
        if not self.has_structure:
            k = min(k, n - 1, m - 1)
            return max((n - 1 - k) * (m - 1 - k) - _determined_cells(n, m, k, excluded), 0)
        if self.has_links or (self.suits_newton and len(excluded)):
            return n * m - len(excluded) - self.design.rank(kept_mask(excluded, self.shape))
        rows, columns = self.predictor.rows, self.predictor.columns
        scores = k * (rows.dimensions + columns.dimensions - k)
        return max((n - rows.basis.rank) * (m - columns.basis.rank) - scores - len(excluded), 0)

    def is_identified(self, excluded: np.ndarray) -> bool:
        """Say whether the kept cells determine Q in the excluded ones. With too many, assume they do."""
        model = replace(self, k=0) if self.ridge_weights else self  # a ridge fixes the scores
        if not (model.has_structure and self.suits_newton and len(excluded)):
            return _determined_cells(*self.shape, model.k, excluded) == len(excluded)
        return model.design.rank(kept_mask(excluded, self.shape)) == model.design.rank(
            np.ones(self.shape, bool)
        )


def _determined_cells(n: int, m: int, k: int, excluded: np.ndarray) -> int:
    """Count the excluded cells that the kept ones predict. If not all, the scores are not identified.

    Residuals lie in the space orthogonal to (1, f) on the left and to (1, g) on the right. This is the rank
    of its projector on the excluded cells, which is the same for almost all scores, so random ones serve.
    """
    if not 0 < len(excluded) <= _MAX_COUNTED_CELLS:
        return len(excluded)
    rng, projector = np.random.default_rng(0), np.ones((len(excluded), len(excluded)))
    for size, lines in zip((n, m), excluded.T, strict=True):
        scores = rng.normal(size=(size, min(k, size - 1)))
        basis = np.linalg.qr(np.column_stack([np.ones(size), scores]))[0][lines]
        projector *= np.equal.outer(lines, lines) - basis @ basis.T
    return int((np.linalg.eigvalsh(projector) > 1e-12).sum())
