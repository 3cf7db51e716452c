"""The distribution that a fit aims at, and where its lines sit in the kernels' blocks."""

from functools import cached_property

import numpy as np

from gslfast.kernels.lanes import aligned_zeros
from gslfast.kernels.large import BLOCK
from gslfast.model.distributions import smoothed_marginals
from gslfast.model.gauge import gauge
from gslfast.model.parameters import Parameters
from gslfast.model.problems import SparseProblem


class Target:
    """P(x, y) = share · p(x, y) + floor(x) · floor(y) in the kept cells.

    Parameters and gradients are arrays of (blocks, 1 + k, BLOCK): a line's intercept, then its scores.
    """

    def __init__(self, problem: SparseProblem) -> None:
        self.problem, self.p, self.smoothing = problem, problem.p, problem.model.smoothing
        self.shape = n, m = self.p.shape
        self.share = 1 - self.smoothing
        nowhere = np.zeros(0, self.p.indices.dtype)
        self.excluded = (nowhere, nowhere) if problem.excluded is None else problem.excluded.nonzero()
        # The longer side goes into the vector lanes, unless the difference is too small to pay for it.
        self.transposed = n > 2 * m
        self.strip_lines, lane_lines = (m, n) if self.transposed else (n, m)
        self.lane_blocks = -(-lane_lines // BLOCK)
        self.blocks = self.lane_blocks - (-self.strip_lines // BLOCK)
        places = (
            slice(0, lane_lines),
            slice(self.lane_blocks * BLOCK, self.lane_blocks * BLOCK + self.strip_lines),
        )
        self._places = places if self.transposed else places[::-1]

        r, c = self.p.sum(axis=1), self.p.sum(axis=0)
        rows, columns = self.excluded
        self.floors = self.smoothing / (1 - r[rows] @ c[columns]) * r, c
        self.marginals = smoothed_marginals(r, c, np.column_stack(self.excluded), self.smoothing)
        self.mass = self.blocked(self.marginals[0][:, None], self.marginals[1][:, None])
        self.independence = np.log(np.where(self.mass > 0, self.mass, 1))  # P_X P_Y, with k = 0

    @property
    def may_diverge(self) -> bool:
        """Whether Theorem 1 leaves room for an optimum at infinity."""
        n, m = self.shape
        return len(self.excluded[0]) > 0 or (self.smoothing == 0 and self.p.nnz < n * m)

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the column of each stored cell."""
        rows = np.arange(self.shape[0], dtype=self.p.indices.dtype)
        return np.repeat(rows, np.diff(self.p.indptr)), self.p.indices

    @cached_property
    def entropy(self) -> float:
        """−Σ P log P. The floor's cells have a closed form, which the stored and excluded ones correct."""
        if self.smoothing == 0:
            return _entropy(self.p.data)
        u, v = self.floors
        stored, excluded = (u[rows] * v[columns] for rows, columns in (self.cells, self.excluded))
        floor = _entropy(u) * v.sum() + _entropy(v) * u.sum() - _entropy(stored) - _entropy(excluded)
        return floor + _entropy(self.share * self.p.data + stored)

    @cached_property
    def information(self) -> float:
        """The kl of `independence`, once that is normalised over the kept cells."""
        (r, c), (rows, columns) = self.marginals, self.excluded
        return _entropy(r) + _entropy(c) - self.entropy + float(np.log1p(-(r[rows] @ c[columns])))

    def balanced(self, x: np.ndarray) -> np.ndarray:
        """The same Q in the gauge that is reported, where the dimensions fall in strength."""
        return self.point(gauge(self.parameters(x), self.marginals[0][None], self.marginals[1][None])[0])

    def spreads(self, x: np.ndarray) -> np.ndarray:
        """How much f·g varies along each line, as a standard deviation."""
        rows, columns = self.unblocked(x[:, 1:])
        sides = (rows, self.marginals[0]), (columns, self.marginals[1])
        f, g = (scores - weights @ scores for scores, weights in sides)
        by_row = (f @ (g.T * self.marginals[1] @ g) * f).sum(axis=1)
        by_column = (g @ (f.T * self.marginals[0] @ f) * g).sum(axis=1)
        return np.sqrt(np.maximum(self.blocked(by_row[:, None], by_column[:, None]), 0))

    def surplus(self, gradient: np.ndarray) -> float:
        """Σ Q − 1."""
        return float(gradient[: self.lane_blocks, 0].sum())

    def against_log_ratio(self, sums: np.ndarray, x: np.ndarray, base: np.ndarray) -> float:
        """Σ W log(Q/Q₀), from the sums of any W along lines. `base` holds the intercepts of Q₀."""
        split = self.lane_blocks
        return float(np.vdot(sums[:, :1], x[:, :1] - base) + np.vdot(sums[:split, 1:], x[:split, 1:]))

    def blocked(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Lay (n, slots) and (m, slots) out in blocks, with zeros as padding."""
        slots = rows.shape[1]
        lines = np.zeros((self.blocks * BLOCK, slots))
        lines[self._places[0]], lines[self._places[1]] = rows, columns
        blocks = aligned_zeros((self.blocks, slots, BLOCK))
        blocks[:] = lines.reshape(self.blocks, BLOCK, slots).transpose(0, 2, 1)
        return blocks

    def unblocked(self, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lines = blocks.transpose(0, 2, 1).reshape(self.blocks * BLOCK, blocks.shape[1])
        return lines[self._places[0]], lines[self._places[1]]

    def point(self, parameters: Parameters) -> np.ndarray:
        return self.blocked(
            np.column_stack([parameters.a[0], parameters.f[0]]),
            np.column_stack([parameters.b[0], parameters.g[0]]),
        )

    def parameters(self, point: np.ndarray) -> Parameters:
        rows, columns = self.unblocked(point)
        return Parameters(rows[None, :, 0], columns[None, :, 0], rows[None, :, 1:], columns[None, :, 1:])


def _entropy(values: np.ndarray) -> float:
    terms = np.maximum(values, np.finfo(float).tiny)
    return -float(np.multiply(np.log(terms, out=terms), values, out=terms).sum())
