"""The distribution that a fit aims at, and how its parameters are laid out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from gslfast.model.parameters import COLUMN_EFFECTS, ROW_EFFECTS, Parameters
from gslfast.model.predictor import Side
from gslfast.model.problems import SparseProblem

_CELLS_AT_ONCE = 2**16
_BALANCING_STEPS = 100
Curvatures = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False)
class Margin:
    """The rows, or the columns."""

    lines: slice  # in a point
    mass: np.ndarray
    curvature: np.ndarray | None  # the ridge's second derivative by each line's scores
    floor: np.ndarray
    given: Side

    @property
    def weights(self) -> np.ndarray:
        """Those of the gauge in which the penalty, if any, is least."""
        return self.mass if self.curvature is None else self.curvature

    @cached_property
    def covariates(self) -> np.ndarray:
        """A constant, and uncorrelated vectors of mean square 1 that span the covariates."""
        return self.given.basis.vectors

    @cached_property
    def regression(self) -> np.ndarray:
        """What takes values of the lines to their weighted least-squares coefficients on `covariates`."""
        weighted = self.covariates.T * (self.weights / self.weights.max())
        return np.linalg.solve(weighted @ self.covariates, weighted)

    @cached_property
    def features(self) -> np.ndarray | None:
        """Vectors, orthonormal under the mass, whose span holds the scores. None if those are free."""
        if (basis := self.given.score_basis) is None:
            return None
        squares, axes = np.linalg.eigh(basis.vectors.T * self.mass @ basis.vectors)
        return basis.vectors @ (axes / np.sqrt(np.maximum(squares, 1e-15 * squares[-1])))

    def within_features(self, scores: np.ndarray) -> np.ndarray:
        """A copy of the nearest scores that the features allow."""
        if self.features is None:
            return scores.copy()
        return self.features @ (self.features.T @ (scores * self.mass[:, None]))


class Target:
    """P(x, y) = share · cells(x, y) + floor(x) · floor(y) in the kept cells. A wide table is transposed.

    A point is an array (n + m, slots), with [1, Z, f, A] for each row and then [b, B, g, W] for each column.
    A row's times a column's is log Q, less the row's intercept. Steps and gradients are 0 in 1, Z and W.
    """

    def __init__(self, problem: SparseProblem, curvatures: Curvatures | None = None) -> None:
        self.problem, self.smoothing = problem, problem.model.smoothing
        self.share, self.transposed = 1 - self.smoothing, problem.p.shape[1] > 2 * problem.p.shape[0]
        turn, predictor = -1 if self.transposed else 1, problem.model.predictor
        self.shape = n, m = problem.p.shape[::turn]
        self.p = problem.p.T.tocsr() if self.transposed else problem.p
        self.excluded = rows, columns = tuple(problem.excluded_cells().T[::turn])
        if curvatures is None and problem.model.k and (ridge := problem.penalty) is not None:
            curvatures = ridge.curvatures[0][0], ridge.curvatures[1][0]
        masses = [each[0] for each in problem.marginals[::turn]]
        r, c = (self.p.sum(axis=1), self.p.sum(axis=0)) if self.smoothing and len(rows) else masses
        floors = self.smoothing / (1 - r[rows] @ c[columns]) * r, c
        given = (predictor.rows, predictor.columns)[::turn]
        parts = (slice(0, n), slice(n, n + m)), masses, (curvatures or (None, None))[::turn], floors, given
        self.sides = self.rows, self.columns = tuple(Margin(*each) for each in zip(*parts, strict=True))
        self._total_weight = self.rows.weights.sum() + self.columns.weights.sum()
        self.has_ridge = curvatures is not None
        self._before, self._after = self.rows.covariates.shape[1], self.columns.covariates.shape[1] - 1

    @property
    def has_zeros(self) -> bool:
        """Zero or excluded cells. Without them Theorem 1 leaves no room for an optimum at infinity."""
        return len(self.excluded[0]) > 0 or (self.smoothing == 0 and self.p.nnz < math.prod(self.shape))

    @property
    def has_covariates(self) -> bool:
        return self._before + self._after > 1

    def k(self, x: np.ndarray) -> int:
        return x.shape[1] - self._before - self._after

    def scores(self, x: np.ndarray) -> slice:
        return slice(self._before, x.shape[1] - self._after)

    def free_slots(self, x: np.ndarray) -> tuple[slice, slice]:
        """Those that are fitted, of the rows and of the columns."""
        return slice(self._before, x.shape[1]), slice(0, x.shape[1] - self._after)

    def with_scores(self, x: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return np.hstack([x[:, : self._before], scores, x[:, x.shape[1] - self._after :]])

    @cached_property
    def cells(self) -> scipy.sparse.csr_array:
        """p, and in excluded cells what cancels the floor."""
        rows, columns = self.excluded
        if not (self.smoothing and len(rows)):
            return self.p
        floor = self.rows.floor[rows] * self.columns.floor[columns]
        return self.p - scipy.sparse.csr_array((floor / self.share, self.excluded), shape=self.shape)

    @cached_property
    def absent(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, and each column, which levels of the other side's factors have no mass in it."""
        by_row, by_column = self.columns.given.absent(self.p.T).T, self.rows.given.absent(self.p).T
        return by_row & (not self.smoothing), by_column & (not self.smoothing)

    def stored_cells(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The rows, columns and values of p, a few at a time."""
        indptr = self.p.indptr
        tops = np.unique(
            np.r_[0, indptr.searchsorted(np.arange(0, self.p.nnz, _CELLS_AT_ONCE)), self.shape[0]]
        )
        for top, bottom in pairwise(tops):
            cells = slice(indptr[top], indptr[bottom])
            rows = np.repeat(np.arange(top, bottom), np.diff(indptr[top : bottom + 1]))
            yield rows, self.p.indices[cells], self.p.data[cells]

    def stored_log_q(self, x: np.ndarray, intercepts: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """As `stored_cells`, and log Q there. Whole rows of it cost less than gathering the scores."""
        (n, m), indptr = self.shape, self.p.indptr
        columns, height = np.ascontiguousarray(x[n:].T), max(1, _CELLS_AT_ONCE // m)
        for top in range(0, n, height):
            bottom = min(top + height, n)
            cells = slice(indptr[top], indptr[bottom])
            rows = np.repeat(np.arange(bottom - top), np.diff(indptr[top : bottom + 1]))
            logits = (x[top:bottom] @ columns).take(rows * m + self.p.indices[cells])
            rows += top
            yield rows, self.p.indices[cells], self.p.data[cells], logits + intercepts.take(rows)

    @cached_property
    def entropy(self) -> float:
        """−Σ P log P. The floor's cells have a closed form, which the stored and excluded ones correct."""
        if self.smoothing == 0:
            return entropy(self.p.data)
        u, v = self.rows.floor, self.columns.floor
        log_u, log_v = np.log(u), np.log(v)
        total = (
            entropy(u) * v.sum() + entropy(v) * u.sum() - entropy(u[self.excluded[0]] * v[self.excluded[1]])
        )
        for rows, columns, values in self.stored_cells():
            floor = u.take(rows) * v.take(columns)
            total += entropy(self.share * values + floor) + floor @ (log_u.take(rows) + log_v.take(columns))
        return float(total)

    @cached_property
    def information(self) -> float:
        """The kl of P_X P_Y, if no cell is excluded."""
        return entropy(self.rows.mass) + entropy(self.columns.mass) - self.entropy

    def largest_residual(self, x: np.ndarray, gradient: np.ndarray, any_axes: bool = False) -> float:
        """The largest derivative by any parameter, or a bound on it along `any_axes` of the scores.

        Scores that follow from features count by their weights.
        """
        sizes = [np.abs(self.with_scores(gradient, gradient[:, :0])).max()]
        for side in self.sides:
            own, basis = gradient[side.lines, self.scores(x)], side.given.score_basis
            own = own if basis is None else basis.vectors.T @ own
            sizes.append(
                (np.sqrt(np.einsum("ld,ld->l", own, own)) if any_axes else np.abs(own)).max(initial=0)
            )
        return float(np.max(sizes))

    def against_log_ratio(self, gradient: np.ndarray, x: np.ndarray, null: np.ndarray) -> float:
        """Σ (Q − P) log(Q/Q₀) + penalty, apart from the rows' intercepts. `null` is Q₀, at k = 0."""
        scores, no_scores = self.scores(x), x[:, :0]
        by_scores = np.einsum("ld,ld->", gradient[:, scores], x[:, scores]) / 2
        return float(
            by_scores + np.vdot(self.with_scores(gradient, no_scores), self.with_scores(x, no_scores) - null)
        )

    def with_absent_levels(self, parameters: Parameters) -> Parameters:
        model = self.problem.model
        return (
            parameters
            if not model.terms or self.smoothing
            else model.predictor.with_absent_levels(parameters, self.problem.p)
        )

    def balanced(self, x: np.ndarray, principal: bool = False) -> np.ndarray:
        """Move x, in place, to the same Q with the least scores, uncorrelated with the covariates.

        They are turned as little as possible, or else to their `principal` axes, strongest first.
        """
        scores, rows, columns = self.scores(x), x[self.rows.lines], x[self.columns.lines]
        f, g = (side.within_features(x[side.lines, scores]) for side in self.sides)
        if not self.k(x):
            return x
        lost = self.rows.regression @ f
        f -= self.rows.covariates @ lost
        columns[:, : scores.start] += g @ lost.T
        lost = self.columns.regression @ g
        g -= self.columns.covariates @ lost
        if self._after:
            rows[:, scores.stop :] += f @ lost[1:].T
        grams = f.T * self.rows.weights @ f, g.T * self.columns.weights @ g
        if math.isfinite(size := grams[0].trace() + grams[1].trace()):
            change = _balancing(*grams, 1e-11 * size + 1e-20 * self._total_weight, principal)
            f, g = f @ change, g @ np.linalg.inv(change).T
        rows[:, scores], columns[:, scores] = f, g
        return x

    def spreads(self, x: np.ndarray) -> np.ndarray:
        """How much f·g varies along each line, as a standard deviation."""
        r, c = self.rows.mass, self.columns.mass
        f, g = (x[side.lines, self.scores(x)] for side in self.sides)
        f, g = f - r @ f, g - c @ g
        variances = [
            np.einsum("ld,ld->l", own @ (other.T * w @ other), own)
            for own, other, w in ((f, g, c), (g, f, r))
        ]
        return np.sqrt(np.maximum(np.concatenate(variances), 0))

    def point(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        """The point of one fit, and its rows' intercepts."""
        own = parameters.transposed() if self.transposed else parameters
        a_and_A = self._on_basis(self.columns, own.a[0], own.blocks.get(ROW_EFFECTS))
        b_and_B = self._on_basis(self.rows, own.b[0], own.blocks.get(COLUMN_EFFECTS))
        x = np.empty((sum(self.shape), self._before + own.k + self._after))
        np.concatenate([self.rows.covariates, own.f[0], a_and_A[:, 1:]], axis=1, out=x[self.rows.lines])
        np.concatenate([b_and_B, own.g[0], self.columns.covariates[:, 1:]], axis=1, out=x[self.columns.lines])
        # Small logits lose the fewest digits.
        level = self.columns.mass @ b_and_B[:, 0]
        x[self.columns.lines, 0] -= level
        return x, a_and_A[:, 0] + level

    def parameters(self, x: np.ndarray, intercepts: np.ndarray) -> Parameters:
        scores, rows, columns = self.scores(x), x[self.rows.lines], x[self.columns.lines]
        by_row = np.column_stack([intercepts, rows[:, scores.stop :]]) @ self.columns.given.basis.recipe.T
        by_column = columns[:, : scores.start] @ self.rows.given.basis.recipe.T
        own = Parameters(
            by_row[None, :, 0], by_column[None, :, 0], rows[None, :, scores], columns[None, :, scores]
        )
        own = self.problem.model.predictor.with_effects(own, by_row[None], by_column[None])
        return own.transposed() if self.transposed else own

    @staticmethod
    def _on_basis(other: Margin, intercepts: np.ndarray, effects: Any) -> np.ndarray:
        """A side's intercepts and its effects of the other side's covariates, for the basis of those."""
        basis, result = other.covariates, np.zeros((len(intercepts), other.covariates.shape[1]))
        if effects is not None and effects.size:
            result = effects[0] @ (other.given.covariates.T @ basis / len(basis))
        result[:, 0] += intercepts
        return result


def _balancing(of_f: np.ndarray, of_g: np.ndarray, least: float, principal: bool) -> np.ndarray:
    """The T that gives f T and g T⁻ᵀ one Gram matrix, by Newton's method. Dimensions below `least` stay."""
    change = identity = np.eye(len(of_f))
    for _ in range(_BALANCING_STEPS):
        values, axes = np.linalg.eigh(of_f + of_g)
        values = np.maximum(values, least)
        step = axes @ (axes.T @ (of_g - of_f) @ axes / (values[:, None] + values)) @ axes.T
        change = change @ (identity + step)
        if np.abs(step).max() < (1e-5 if principal else 0.1):
            break
        forward, back = identity + step, np.linalg.inv(identity + step)
        of_f, of_g = forward @ of_f @ forward, back @ of_g @ back
    return change @ axes[:, ::-1] if principal else change


def entropy(values: np.ndarray) -> float:
    parts = (values[at : at + _CELLS_AT_ONCE] for at in range(0, len(values), _CELLS_AT_ONCE))
    return -float(sum((part * np.log(np.maximum(part, np.finfo(float).tiny))).sum() for part in parts))
