"""The given parts of log Q = offset + a + b + Z(x)·B(y) + A(x)·W(y) + Σ c_j S_j + f·g, as arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gslfast.model.parameters import Parameters

REDUNDANT = 1e-9  # the share of a column's length that must be its own
_VANISHING = 45.0  # how far, in logarithms, the cells of an absent level are put below the others


@dataclass(frozen=True, eq=False)
class Basis:
    """Uncorrelated vectors of mean square 1 that span a constant, which comes first, and given columns."""

    vectors: np.ndarray  # (n, rank)
    recipe: np.ndarray  # (1 + columns, rank): vectors = [1, columns] @ recipe

    @classmethod
    def of(cls, columns: np.ndarray) -> "Basis":
        n, mean = len(columns), columns.mean(axis=0)
        if not columns.size:
            return cls(np.ones((n, 1)), np.ones((1, 1)))
        centred = columns - mean
        spread = np.abs(centred).max(axis=0)
        spread[spread <= 1e-14 * np.abs(mean)] = np.inf
        left, values, right = np.linalg.svd(centred / spread, full_matrices=False)
        used = values > 0.01 * REDUNDANT * values[0]
        recipe = np.eye(1 + len(mean), 1 + used.sum())
        recipe[1:, 1:] = right[used].T / spread[:, None] * (n**0.5 / values[used])
        recipe[0, 1:] = -mean @ recipe[1:, 1:]
        return cls(np.column_stack([np.ones(n), left[:, used] * n**0.5]), recipe)

    @property
    def rank(self) -> int:
        return self.vectors.shape[1]

    def regress(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Weighted least squares of (tables, n, k): coefficients (tables, 1 + columns, k), and residuals."""
        weighted = self.vectors.T * weights[:, None, :]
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
        """Of the constant and the covariates."""
        return Basis.of(self.covariates)

    @cached_property
    def score_basis(self) -> Basis | None:
        """Of those and the features: where the scores lie in any gauge. None if they are free."""
        return None if self.features is None else Basis.of(np.hstack([self.covariates, self.features]))

    @property
    def dimensions(self) -> int:
        """How many the scores can use."""
        return (len(self.covariates) if self.score_basis is None else self.score_basis.rank) - self.basis.rank

    def absent(self, p: Any) -> np.ndarray:
        """(levels, m): where a level has no count in a column of `p` (n, m), which may be sparse."""
        return np.asarray(p.T @ self.levels.astype(float)).T == 0


@dataclass(frozen=True, eq=False)
class Layers:
    """Tables, one above another, that share the column scores and, up to a factor, the row scores."""

    association: Literal["common", "unidiff", "scores"]
    layer: np.ndarray  # of each row of the stacked table
    row: np.ndarray  # its number within its layer
    equal_scores: bool = False


@dataclass(frozen=True, eq=False)
class Terms:
    """For a single table, no covariate or feature is redundant on the lines that are not empty."""

    rows: Side
    columns: Side
    offset: np.ndarray | None = None  # (n, m)
    cells: np.ndarray | None = None  # (n, m, covariates): S
    cell_names: tuple[str, ...] = ()
    layers: Layers | None = None
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # for what follows from them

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
        """Those of these rows and columns, which are in rising order."""
        if (len(rows), len(columns)) == self.shape:
            return self
        offset, cells = (
            each if each is None else each[rows][:, columns] for each in (self.offset, self.cells)
        )
        layers = self.layers and replace(
            self.layers, layer=self.layers.layer[rows], row=self.layers.row[rows]
        )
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
        return self.folded(parameters).log_q() + self.per_cell(parameters)

    def with_absent_levels(self, parameters: Parameters, p: Any) -> Parameters:
        """Parameters of one table, with Q all but 0 wherever a level has no count: the limit of the best fit.

        A descent that starts from these need not crawl there.
        """
        B, A, c = self.effects(parameters)
        by_column, by_row = (
            -_VANISHING
            * side.absent(table).T
            @ (side.basis.recipe @ side.basis.vectors.T @ side.levels).T
            / len(side.levels)
            for side, table in ((self.rows, p), (self.columns, p.T))
        )
        a, b = parameters.a + by_row[:, 0], parameters.b + by_column[:, 0]
        return replace(parameters, a=a, b=b, B=B + by_column[:, 1:], A=A + by_row[:, 1:], c=c)

    def separated(
        self, parameters: Parameters, row_weights: np.ndarray, column_weights: np.ndarray, equal_scores: bool
    ) -> Parameters:
        """The same Q with f and A uncorrelated with Z, g uncorrelated with W, and all four and B centred."""
        B, A, c = self.effects(parameters)
        f, g, rows, columns = parameters.f, parameters.g, self.rows.basis, self.columns.basis
        by_row, by_column = np.dstack([parameters.a, A]), np.dstack([parameters.b, B])
        if equal_scores:  # they stay equal only if both lose the same part
            shared = self.shared_basis.regress(f, row_weights)[1]
            lost_f, lost_g = (
                rows.regress(f - shared, row_weights)[0],
                columns.regress(g - shared, row_weights)[0],
            )
            f, own_g = shared, shared
        else:
            (lost_f, f), (lost_g, own_g) = rows.regress(f, row_weights), columns.regress(g, column_weights)
        by_column, by_row = by_column + g @ lost_f.mT, by_row + f @ lost_g.mT
        lost_A, A = rows.regress(by_row[:, :, 1:], row_weights)
        by_column = by_column + self.columns.covariates @ lost_A.mT
        mean_B = column_weights[:, None, :] @ by_column[:, :, 1:] / column_weights.sum(axis=1)[:, None, None]
        a = by_row[:, :, 0] + mean_B[:, 0] @ self.rows.covariates.T
        return Parameters(a, by_column[:, :, 0], f, own_g, by_column[:, :, 1:] - mean_B, A, c)

    @cached_property
    def shared_basis(self) -> Basis:
        """Of the functions of a square table's categories that are both row and column covariates."""
        rows, columns = self.rows.basis.vectors[:, 1:], self.columns.basis.vectors[:, 1:]
        left, cosines, _ = np.linalg.svd(rows.T @ columns / len(rows), full_matrices=False)
        return Basis.of(rows @ left[:, cosines > 1 - 1e-12])
