"""The given parts of log Q = offset + a + b + Z(x)·B(y) + A(x)·W(y) + Σ c_j S_j + f·g, as arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gslfast.model.layers import Layers
from gslfast.model.parameters import Parameters

REDUNDANT = 1e-9  # the share of a column's length that must be its own
_VANISHING = 45.0  # how far, in logarithms, the cells of an absent level are put below the others


@dataclass(frozen=True, eq=False)
class Basis:
    """Uncorrelated vectors of mean square 1 that span a constant, which comes first, and given columns."""

    vectors: np.ndarray  # (n, rank)
    recipe: np.ndarray  # (1 + columns, rank): vectors = [1, columns] @ recipe
    coordinates: np.ndarray  # (1 + columns, rank): [1, columns] = vectors @ coordinates.T

    @classmethod
    def of(cls, columns: np.ndarray) -> "Basis":
        n, mean = len(columns), columns.mean(axis=0)
        if not columns.size:
            return cls(np.ones((n, 1)), np.ones((1, 1)), np.ones((1, 1)))
        centred = columns - mean
        spread = np.abs(centred).max(axis=0)
        spread[spread <= 1e-14 * np.abs(mean)] = np.inf
        left, values, right = np.linalg.svd(centred / spread, full_matrices=False)
        used = values > 0.01 * REDUNDANT * values[0]
        recipe = np.eye(1 + len(mean), 1 + used.sum())
        recipe[1:, 1:] = right[used].T / spread[:, None] * (n**0.5 / values[used])
        recipe[0, 1:] = -mean @ recipe[1:, 1:]
        vectors, coordinates = np.ones((n, recipe.shape[1])), np.eye(*recipe.shape)
        vectors[:, 1:] = left[:, used] * n**0.5
        coordinates[1:, 0], coordinates[1:, 1:] = mean, centred.T @ vectors[:, 1:] / n
        return cls(vectors, recipe, coordinates)

    @property
    def rank(self) -> int:
        return self.vectors.shape[1]

    def projected(self, values: np.ndarray) -> np.ndarray:
        """The part of (..., n, k) that the vectors span."""
        return self.vectors @ (self.vectors.T @ values / len(self.vectors))

    def regress(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weighted least squares of (tables, n, k): coefficients (tables, 1 + columns, k), and residuals."""
        weighted = self.vectors.T * weights[:, None, :]
        if self.rank == 1:
            mean = weighted @ values / weights.sum(axis=1)[:, None, None]
            return self.recipe @ mean, values - mean
        solution = np.linalg.solve(weighted @ self.vectors, weighted @ values)
        return self.recipe @ solution, values - self.vectors @ solution


@dataclass(frozen=True, eq=False)
class Side:
    """What is given for each row, or for each column."""

    covariates: np.ndarray  # (n, p): Z or W, with a column for each level of a factor but the first
    features: np.ndarray | None  # (n, r), or None if the scores are free
    levels: np.ndarray  # (n, levels), boolean: every level of the factors and two-valued covariates
    covariate_names: tuple[str, ...] = ()
    feature_names: tuple[str, ...] = ()
    level_names: tuple[str, ...] = ()

    @classmethod
    def plain(cls, n: int) -> "Side":
        return cls(np.zeros((n, 0)), None, np.zeros((n, 0), bool))

    def restricted(self, lines: np.ndarray) -> "Side":
        if len(lines) == len(self.covariates):
            return self
        features = None if self.features is None else self.features[lines]
        return replace(self, covariates=self.covariates[lines], features=features, levels=self.levels[lines])

    @cached_property
    def basis(self) -> Basis:
        """The basis of the constant and the covariates."""
        return Basis.of(self.covariates)

    @cached_property
    def score_basis(self) -> Basis | None:
        """The basis of the covariates and features, which holds the scores. None if those are free."""
        return None if self.features is None else Basis.of(np.hstack([self.covariates, self.features]))

    @property
    def dimensions(self) -> int:
        """The most dimensions that the scores can use."""
        return (len(self.covariates) if self.score_basis is None else self.score_basis.rank) - self.basis.rank

    def absent(self, p: Any) -> np.ndarray:
        """(..., levels, m): where a level has no count in a column of `p` (..., n, m), dense or sparse."""
        return self.levels.T.astype(float) @ p == 0

    def without_absent(self, effects: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weights, less those of lines whose effects (tables, m, p) show a level to be absent."""
        if not self.levels.size:
            return weights
        centred = effects - weights[:, None, :] @ effects / weights.sum(axis=1)[:, None, None]
        far = (np.abs(centred) * self._steps > _VANISHING / 2).any(axis=2)
        return np.where(far, 1e-12 * weights, weights)

    @cached_property
    def _steps(self) -> np.ndarray:
        """The distance between the two values of each covariate, or 0 if it has more."""
        low, high = self.covariates.min(axis=0), self.covariates.max(axis=0)
        return (high - low) * ((self.covariates == low) | (self.covariates == high)).all(axis=0)


@dataclass(frozen=True, eq=False)
class Terms:
    """The offset, covariates, features and layers of a model.

    For a single table, no covariate or feature is redundant on the lines that are not empty.
    """

    rows: Side
    columns: Side
    offset: np.ndarray | None = None  # (n, m)
    cells: np.ndarray | None = None  # (n, m, covariates): S
    cell_names: tuple[str, ...] = ()
    layers: Layers | None = None
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # for what follows from them

    @staticmethod
    @lru_cache(8)
    def none(n: int, m: int) -> "Terms":
        return Terms(Side.plain(n), Side.plain(m))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.covariates), len(self.columns.covariates)

    @property
    def is_per_cell(self) -> bool:
        return self.offset is not None or self.cells is not None

    @property
    def has_only_features(self) -> bool:
        """Whether the fit at k = 0 is that of the model without terms."""
        return not (self.is_per_cell or self.rows.covariates.size or self.columns.covariates.size)

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Terms":
        """The terms of these rows and columns, which are in rising order."""
        if (len(rows), len(columns)) == self.shape:
            return self
        offset, cells = (
            each if each is None else each[rows][:, columns] for each in (self.offset, self.cells)
        )
        layers = self.layers and self.layers.restricted(rows, columns)
        sides = self.rows.restricted(rows), self.columns.restricted(columns)
        return Terms(*sides, offset, cells, self.cell_names, layers)

    @cached_property
    def transposed(self) -> "Terms":
        offset, cells = (each if each is None else each.swapaxes(0, 1) for each in (self.offset, self.cells))
        return Terms(self.columns, self.rows, offset, cells, self.cell_names)

    def effects(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """B, A and c, with zeros for those that the parameters lack."""
        tables, (n, m) = len(parameters.a), self.shape
        shapes = (
            (m, self.rows.covariates.shape[1]),
            (n, self.columns.covariates.shape[1]),
            (len(self.cell_names),),
        )
        given = parameters.B, parameters.A, parameters.c
        B, A, c = (
            np.zeros((tables, *shape)) if each is None else each
            for each, shape in zip(given, shapes, strict=True)
        )
        return B, A, c

    def folded(self, parameters: Parameters) -> Parameters:
        """Row and column covariates as further dimensions: f = [f, Z, A] and g = [g, B, W]."""
        B, A, _ = self.effects(parameters)
        Z, W = (
            np.broadcast_to(side.covariates, (len(B), *side.covariates.shape))
            for side in (self.rows, self.columns)
        )
        f, g = np.concatenate([parameters.f, Z, A], axis=2), np.concatenate([parameters.g, B, W], axis=2)
        return Parameters(parameters.a, parameters.b, f, g)

    def per_cell(self, parameters: Parameters) -> np.ndarray | float:
        """offset + Σ c S, to be added to (tables, n, m)."""
        total: Any = 0.0 if self.offset is None else self.offset
        if self.cells is None or parameters.c is None:
            return total
        return total + np.einsum("xyj,tj->txy", self.cells, parameters.c)

    def log_q(self, parameters: Parameters) -> np.ndarray:
        log_q = parameters.log_q() + self.per_cell(parameters)
        if parameters.B is not None and parameters.B.size:
            log_q += self.rows.covariates @ parameters.B.mT
        if parameters.A is not None and parameters.A.size:
            log_q += parameters.A @ self.columns.covariates.T
        return log_q

    def score_bases(self, equal_scores: bool) -> tuple[Basis | None, Basis | None]:
        """Where f and g lie. None stands for free scores."""
        if not equal_scores or self.rows.features is None:
            return self.rows.score_basis, self.columns.score_basis
        basis = Basis.of(np.hstack([self.shared_basis.vectors[:, 1:], self.rows.features]))
        return basis, basis

    def decomposed(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Values (n, m, j) as each row's and each column's effects on the covariates' bases, and the rest."""
        (n, m), rows, columns = self.shape, self.rows.basis.vectors, self.columns.basis.vectors
        by_column = rows.T @ cells.swapaxes(0, 1) / n
        cells = cells - (rows @ by_column).swapaxes(0, 1)
        by_row = columns.T @ cells / m
        return by_row, by_column, cells - columns @ by_row

    def absent_cells(self, p: np.ndarray) -> np.ndarray:
        """The cells of (tables, n, m) in which a level has no count in their row or column."""
        return self.rows.levels @ self.rows.absent(p) | (self.columns.levels @ self.columns.absent(p.mT)).mT

    def with_absent_levels(self, parameters: Parameters, p: Any) -> Parameters:
        """With Q all but 0 wherever a level has no count, so that a descent need not crawl to that limit.

        `p` is (tables, n, m), or one table, which may be sparse.
        """
        B, A, c = self.effects(parameters)
        if not (self.rows.levels.size or self.columns.levels.size):
            return replace(parameters, B=B, A=A, c=c)
        by_column, by_row = (
            side.absent(table).mT
            @ (side.levels.T @ side.basis.vectors @ side.basis.recipe.T)
            * (-_VANISHING / len(side.levels))
            for side, table in ((self.rows, p), (self.columns, p.mT if p.ndim == 3 else p.T))
        )
        a, b = parameters.a + by_row[..., 0], parameters.b + by_column[..., 0]
        return replace(parameters, a=a, b=b, B=B + by_column[..., 1:], A=A + by_row[..., 1:], c=c)

    def separated(
        self, parameters: Parameters, row_weights: np.ndarray, column_weights: np.ndarray, equal_scores: bool
    ) -> Parameters:
        """The same Q with f and A uncorrelated with Z, g uncorrelated with W, and all four and B centred."""
        B, A, c = self.effects(parameters)
        if not (B.size or A.size):
            return replace(parameters, B=B, A=A, c=c)
        f, g, rows, columns = parameters.f, parameters.g, self.rows.basis, self.columns.basis
        by_row, by_column = np.dstack([parameters.a, A]), np.dstack([parameters.b, B])
        if equal_scores:  # they stay equal only if both lose the same part
            shared = self.shared_basis.regress(f, row_weights)[1]
            lost_f = rows.regress(f - shared, row_weights)[0]
            lost_g = columns.regress(g - shared, row_weights)[0]
            f, own_g = shared, shared
        else:
            (lost_f, f), (lost_g, own_g) = rows.regress(f, row_weights), columns.regress(g, column_weights)
        by_column, by_row = by_column + g @ lost_f.mT, by_row + f @ lost_g.mT
        row_weights = self.columns.without_absent(by_row[:, :, 1:], row_weights)
        lost_A, A = rows.regress(by_row[:, :, 1:], row_weights)
        by_column = by_column + self.columns.covariates @ lost_A.mT
        column_weights = self.rows.without_absent(by_column[:, :, 1:], column_weights)
        mean_B = column_weights[:, None, :] @ by_column[:, :, 1:] / column_weights.sum(axis=1)[:, None, None]
        a = by_row[:, :, 0] + mean_B[:, 0] @ self.rows.covariates.T
        return Parameters(a, by_column[:, :, 0], f, own_g, by_column[:, :, 1:] - mean_B, A, c)

    @cached_property
    def shared_basis(self) -> Basis:
        """The basis of what a square table's row covariates and column covariates both span."""
        rows, columns = self.rows.basis.vectors[:, 1:], self.columns.basis.vectors[:, 1:]
        left, cosines, _ = np.linalg.svd(rows.T @ columns / len(rows), full_matrices=False)
        return Basis.of(rows @ left[:, cosines > 1 - 1e-12])
