"""State log Q as plain arrays. Each term of a model adds its part, and the solvers read only the result.

    log Q(x, y) = offset(x, y) + a(x) + A(x)·W(y) + b(y) + Z(x)·B(y) + Σ_j c_j S_j(x, y) + f(x)·g(y)

The scores f and g may be constrained: to a span, to be equal, or to be shared by groups of rows.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from gslfast.model.basis import Basis, Coding
from gslfast.model.parameters import COLUMN_EFFECTS, ROW_EFFECTS, Parameters

FACTORS = "factors"  # the block (tables, groups, factors) that scales each group's scores and cell terms
_CANCELLING = 100.0  # dimensions this many times the size of their sum are on their way to infinity
ABSENT_DEPTH = 45.0  # how far, in logarithms, the cells of an absent level are put below the others


@dataclass(frozen=True, eq=False)
class Side:
    """What the terms say of the rows, or of the columns."""

    covariates: np.ndarray  # (lines, p): Z or W, standardised
    levels: np.ndarray  # (lines, levels), boolean: the groups of lines that the covariates can single out
    coding: Coding = field(default_factory=Coding)  # of the covariates
    features: np.ndarray | None = None  # (lines, r), standardised
    feature_coding: Coding = field(default_factory=Coding)
    span: Basis | None = None  # holds the scores, which are otherwise free
    owners: np.ndarray | None = None  # (lines,): whose scores each line has, if not its own
    owner_count: int = 0  # with owners, `span` is over these

    @classmethod
    def plain(cls, lines: int) -> "Side":
        """Describe lines with free scores and no covariates."""
        return cls(np.zeros((lines, 0)), np.zeros((lines, 0), bool))

    @cached_property
    def basis(self) -> Basis:
        """Return the orthonormal basis of the constant and the covariates."""
        return Basis.of(self.covariates)

    @cached_property
    def score_basis(self) -> Basis | None:
        """Return an orthonormal basis, over the lines, of `span`. It is None if there is no span."""
        if self.span is None or self.owners is None:
            return self.span
        return Basis.of(self.span.vectors[self.owners, 1:])

    @property
    def is_free(self) -> bool:
        """Say whether each line has unconstrained scores of its own."""
        return self.span is None and self.owners is None

    @property
    def score_count(self) -> int:
        """Return the number of free parameters in each dimension of the scores."""
        if self.span is not None:
            return self.span.rank
        return len(self.covariates) if self.owners is None else self.owner_count

    @property
    def dimensions(self) -> int:
        """Return the most dimensions that the scores can use."""
        return self.score_count - self.basis.rank

    def summed_by_owner(self, values: np.ndarray) -> np.ndarray:
        """Sum values (tables, lines, k) over the lines that share their scores, if any do."""
        return values if self.owners is None else _summed(values, self.owners, self.owner_count)

    def absent(self, p: Any) -> np.ndarray:
        """Return a mask (..., levels, m) of the columns of `p` (..., n, m) in which a level has no count."""
        return self.levels.T.astype(float) @ p == 0


@dataclass(frozen=True, eq=False)
class CellLinks:
    """A part of log Q that is linear in a block of coefficients c: Σ weight · c[index] in each cell."""

    index: np.ndarray  # (n, m, links)
    weight: np.ndarray  # (n, m, links)
    size: int  # the number of coefficients
    is_local: bool = False  # whether each group of rows has its own, in a block (tables, groups, size)
    is_scaled: bool = False  # whether each group multiplies them by its one factor

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "CellLinks":
        """Select these rows and columns."""
        cells = np.ix_(rows, columns)
        return replace(self, index=self.index[cells], weight=self.weight[cells])

    def transposed(self) -> "CellLinks":
        """Return the links of the transposed table."""
        return replace(self, index=self.index.swapaxes(0, 1), weight=self.weight.swapaxes(0, 1))


@dataclass(frozen=True, eq=False)
class Groups:
    """Runs of consecutive rows that have parameters in common."""

    of_row: np.ndarray  # (n,), in rising order
    count: int
    # Whether a group multiplies the scores by no factor, by one, or by one for each dimension.
    scaling: Literal["none", "overall", "by_dimension"]


@dataclass(frozen=True, eq=False)
class Predictor:
    """The form of log Q for one shape of table."""

    rows: Side
    columns: Side
    offset: np.ndarray | None = None  # (n, m)
    cells: dict[str, CellLinks] = field(default_factory=dict)  # by the name of their block
    equal_scores: bool = False  # whether f and g follow from the same parameters
    groups: Groups | None = None
    unknown: np.ndarray | None = None  # (n, m): true where a term lacks its value, so that Q means nothing

    @classmethod
    def plain(cls, n: int, m: int) -> "Predictor":
        """Describe a + b + f·g with free scores."""
        return cls(Side.plain(n), Side.plain(m))

    @property
    def shape(self) -> tuple[int, int]:
        """Return the numbers of rows and columns."""
        return len(self.rows.covariates), len(self.columns.covariates)

    @property
    def has_links(self) -> bool:
        """Say whether it has cell terms, equal scores or groups, which only Newton's method fits."""
        return bool(self.cells) or self.equal_scores or self.groups is not None

    @property
    def is_per_cell(self) -> bool:
        """Say whether a part of log Q is given cell by cell."""
        return self.offset is not None or bool(self.cells)

    @property
    def has_effects(self) -> bool:
        """Say whether log Q at k = 0 has more than intercepts."""
        return self.is_per_cell or self.rows.covariates.size > 0 or self.columns.covariates.size > 0

    @property
    def is_log_linear(self) -> bool:
        """Say whether log Q at k = 0 is linear in the parameters."""
        return not any(links.is_scaled for links in self.cells.values())

    @cached_property
    def transposed(self) -> "Predictor":
        """Return the predictor of the transposed table. There must be no groups."""
        offset = None if self.offset is None else self.offset.T
        cells = {name: links.transposed() for name, links in self.cells.items()}
        return Predictor(self.columns, self.rows, offset, cells, self.equal_scores)

    @cached_property
    def common_basis(self) -> Basis:
        """Return the basis of what a square table's row covariates and column covariates both span."""
        rows, columns = self.rows.basis.vectors[:, 1:], self.columns.basis.vectors[:, 1:]
        left, cosines, _ = np.linalg.svd(rows.T @ columns / len(rows), full_matrices=False)
        return Basis.of(rows @ left[:, cosines > 1 - 1e-12])

    def with_unknown(self, cells: np.ndarray | None) -> "Predictor":
        """Mark these cells (n, m) as lacking a term's value."""
        if cells is None:
            return self
        return replace(self, unknown=cells if self.unknown is None else self.unknown | cells)

    def log_q(self, parameters: Parameters) -> np.ndarray:
        """Return log Q as a dense array (tables, n, m)."""
        log_q = parameters.log_q()
        if self.is_per_cell:
            log_q += self.per_cell(parameters)
        if COLUMN_EFFECTS in parameters.blocks:
            log_q += self.rows.covariates @ parameters.blocks[COLUMN_EFFECTS].mT
        if ROW_EFFECTS in parameters.blocks:
            log_q += parameters.blocks[ROW_EFFECTS] @ self.columns.covariates.T
        return log_q

    def per_cell(self, parameters: Parameters) -> np.ndarray:
        """Return the offset plus the cell terms, as an array (tables, n, m)."""
        total = np.zeros((len(parameters.a), *self.shape))
        if self.offset is not None:
            total += self.offset
        for name in self.cells:
            if name in parameters.blocks:
                part = self._unscaled(name, parameters)
                total += part * self.row_factors(parameters) if self.cells[name].is_scaled else part
        return total

    def effects(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' slopes on q column covariates, A, and the columns' on p row covariates, B.

        Their shapes are (tables, n, q) and (tables, m, p). They are zero if the parameters lack them.
        """
        tables, (n, m) = len(parameters.a), self.shape
        A = parameters.blocks.get(ROW_EFFECTS, np.zeros((tables, n, self.columns.covariates.shape[1])))
        B = parameters.blocks.get(COLUMN_EFFECTS, np.zeros((tables, m, self.rows.covariates.shape[1])))
        return A, B

    def with_effects(self, parameters: Parameters, of_rows: np.ndarray, of_columns: np.ndarray) -> Parameters:
        """Replace the intercepts and effects by [a, A] (tables, n, 1 + q) and [b, B] (tables, m, 1 + p)."""
        effects = {ROW_EFFECTS: of_rows[:, :, 1:], COLUMN_EFFECTS: of_columns[:, :, 1:]}
        blocks = parameters.blocks | {name: values for name, values in effects.items() if values.shape[2]}
        return Parameters(of_rows[:, :, 0], of_columns[:, :, 0], parameters.f, parameters.g, blocks)

    def intercepts_and_effects(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return [a, A] (tables, n, 1 + q) and [b, B] (tables, m, 1 + p)."""
        A, B = self.effects(parameters)
        of_rows = np.concatenate([parameters.a[:, :, None], A], axis=2)
        return of_rows, np.concatenate([parameters.b[:, :, None], B], axis=2)

    def folded(self, parameters: Parameters) -> Parameters:
        """Turn the covariates into further dimensions: f = [f, Z, A] and g = [g, B, W]."""
        A, B = self.effects(parameters)
        Z = np.broadcast_to(self.rows.covariates, (len(A), *self.rows.covariates.shape))
        W = np.broadcast_to(self.columns.covariates, (len(A), *self.columns.covariates.shape))
        f, g = np.concatenate([parameters.f, Z, A], axis=2), np.concatenate([parameters.g, B, W], axis=2)
        return Parameters(parameters.a, parameters.b, f, g)

    def factor_count(self, k: int) -> int:
        """Return how many factors each group has, with scores of k dimensions."""
        if self.groups is None or self.groups.scaling == "none":
            return 0
        if self.groups.scaling == "by_dimension":
            return k
        return int(k > 0 or not self.is_log_linear)

    def count_of_linked(self, k: int) -> int:
        """Count the coefficients of the cell terms and the groups' factors."""
        factors = self.groups.count * self.factor_count(k) if self.groups else 0
        return factors + sum(math.prod(self.block_shape(name)) for name in self.cells)

    def dimensions_cancel(self, parameters: Parameters) -> np.ndarray:
        """Say for each layered fit whether its dimensions are far larger than their sum, and so diverge.

        The best fit is then a limit, in which two dimensions have become one and its derivative.
        """
        if self.groups is None or self.factor_count(parameters.k) < 2:
            return np.zeros(len(parameters.a), bool)
        sizes = np.maximum(np.bincount(self.groups.of_row, minlength=self.groups.count), 1)[:, None]
        f = parameters.f - (self.summed_by_group(parameters.f) / sizes)[:, self.groups.of_row]
        g = parameters.g - parameters.g.mean(axis=1, keepdims=True)
        products = (f.mT @ f) * (g.mT @ g)
        return np.trace(products, axis1=1, axis2=2) > _CANCELLING**2 * products.sum(axis=(1, 2))

    def factors(self, parameters: Parameters) -> np.ndarray:
        """Return the groups' factors (tables, groups, factors), with 1 for those that the parameters lack."""
        assert self.groups is not None
        factors = np.ones((len(parameters.a), self.groups.count, self.factor_count(parameters.k)))
        if FACTORS in parameters.blocks:
            known = parameters.blocks[FACTORS][:, :, : factors.shape[2]]
            factors[:, :, : known.shape[2]] = known
        return factors

    def row_factors(self, parameters: Parameters) -> np.ndarray:
        """Return what multiplies each row's scores, as an array that broadcasts to (tables, n, k)."""
        if self.groups is None or not self.factor_count(parameters.k):
            return np.ones((1, self.shape[0], 1))
        return self.factors(parameters)[:, self.groups.of_row]

    def owned_scores(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores that the layers share, as the least-squares fit to f and g, or else f and g."""
        if self.rows.owners is None:
            return parameters.f, parameters.g
        factors = self.row_factors(parameters)
        squares = self.rows.summed_by_owner(factors**2)
        f = self.rows.summed_by_owner(factors * parameters.f) / np.where(squares > 0, squares, 1)
        return f, self.columns.summed_by_owner(parameters.g)

    def gradient(self, parameters: Parameters, residuals: np.ndarray) -> Parameters:
        """Return the derivatives of a loss by each block, from those by log Q (tables, n, m)."""
        # `einsum`, since `sum` is slow along axes this short.
        a, b = np.einsum("txy->tx", residuals), np.einsum("txy->ty", residuals)
        gradient = Parameters(a, b, residuals @ parameters.g, residuals.mT @ parameters.f)
        if self.columns.covariates.size:
            gradient.blocks[ROW_EFFECTS] = residuals @ self.columns.covariates
        if self.rows.covariates.size:
            gradient.blocks[COLUMN_EFFECTS] = residuals.mT @ self.rows.covariates
        for name, links in self.cells.items():
            scaled = residuals * self.row_factors(parameters) if links.is_scaled else residuals
            slopes = (scaled[..., None] * links.weight).reshape(len(residuals), -1)
            shape = self.block_shape(name)
            sums = _summed(slopes, self.flat_index(name).ravel(), math.prod(shape))
            gradient.blocks[name] = sums.reshape(len(residuals), *shape)
            if links.is_scaled and name in parameters.blocks:
                by_row = (residuals * self._unscaled(name, parameters)).sum(axis=2, keepdims=True)
                gradient.blocks[FACTORS] = gradient.blocks.get(FACTORS, 0) + self.summed_by_group(by_row)
        return gradient

    def free_gradients(self, parameters: Parameters, gradient: Parameters) -> list[np.ndarray]:
        """Convert a gradient to the derivatives by the free parameters, under the scores' constraints."""
        blocks, by_f = dict(gradient.blocks), gradient.f
        if parameters.k and self.factor_count(parameters.k):
            by_factor = self.summed_by_group(by_f * self.owned_scores(parameters)[0][:, self.rows.owners])
            if self.factor_count(parameters.k) == 1:
                by_factor = by_factor.sum(axis=2, keepdims=True)
            blocks[FACTORS] = blocks.get(FACTORS, 0) + by_factor
            by_f = by_f * self.row_factors(parameters)
        by_scores = []
        for side, slopes in ((self.rows, by_f), (self.columns, gradient.g)):
            by_owner = side.summed_by_owner(slopes)
            by_scores.append(by_owner if side.span is None else side.span.vectors.T @ by_owner)
        if self.equal_scores:
            by_scores = [by_scores[0] + by_scores[1]]
        return [gradient.a, gradient.b, *by_scores, *blocks.values()]

    def summed_by_group(self, values: np.ndarray) -> np.ndarray:
        """Sum (tables, n, k) over the rows of each group."""
        assert self.groups is not None
        return _summed(values, self.groups.of_row, self.groups.count)

    def block_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape, for one table, of the coefficients of these cell links."""
        links = self.cells[name]
        return (self.groups.count, links.size) if self.groups and links.is_local else (links.size,)

    def flat_index(self, name: str) -> np.ndarray:
        """Return the place (n, m, links) of each link's coefficient in its flattened block."""
        links = self.cells[name]
        if self.groups and links.is_local:
            return links.index + links.size * self.groups.of_row[:, None, None]
        return links.index

    def decomposed(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Split values (j, n, m) into the [a, A] and the [b, B] that come nearest to them, and the rest."""
        rows, columns = self.rows.basis, self.columns.basis
        of_columns = rows.components(cells)
        rest = cells - rows.vectors @ of_columns
        of_rows = columns.components(rest.mT).mT
        rest -= of_rows @ columns.vectors.T
        return of_rows @ columns.recipe.T, of_columns.mT @ rows.recipe.T, rest

    def absent_cells(self, p: np.ndarray) -> np.ndarray:
        """Return a mask (tables, n, m) of the cells whose covariate level has no count in their line."""
        in_columns = self.rows.levels @ self.rows.absent(p)
        return in_columns | (self.columns.levels @ self.columns.absent(p.mT)).mT

    def with_absent_levels(self, parameters: Parameters, p: Any) -> Parameters:
        """Shift the effects so that Q is nearly 0 wherever a covariate's level has no count in a line.

        `p` is (tables, n, m), or one table, which may be sparse.
        """
        of_rows, of_columns = self.intercepts_and_effects(parameters)
        transposed = p.mT if p.ndim == 3 else p.T
        for effects, side, table in ((of_columns, self.rows, p), (of_rows, self.columns, transposed)):
            if side.levels.size:
                indicators = side.basis.recipe @ side.basis.components(side.levels)
                effects -= ABSENT_DEPTH * side.absent(table).mT @ indicators.T
        return self.with_effects(parameters, of_rows, of_columns)

    def _unscaled(self, name: str, parameters: Parameters) -> np.ndarray:
        """Return one cell term (tables, n, m), before any factors multiply it."""
        coefficients = parameters.blocks[name].reshape(len(parameters.a), -1)
        index, weight = self.flat_index(name), self.cells[name].weight
        total = np.zeros((len(coefficients), *self.shape))
        for link in range(index.shape[2]):
            total += coefficients[:, index[:, :, link]] * weight[:, :, link]
        return total


def _summed(values: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
    """Sum the entries of the second axis of `values` that have the same place."""
    sums = np.zeros((len(values), count, *values.shape[2:]))
    np.add.at(sums.swapaxes(0, 1), places, values.swapaxes(0, 1))
    return sums
