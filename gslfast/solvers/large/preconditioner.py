"""Each line's own block of the Hessian, which makes rare and frequent lines converge alike."""

import math

import numpy as np

from gslfast.kernels.lanes import VECTOR_BYTES, aligned_zeros
from gslfast.kernels.large import blocks
from gslfast.solvers.large.objective import Evaluation, Objective
from gslfast.solvers.large.target import Margin, Target

# Covariances are kept within groups of slots, so that time and memory grow with k and not its square.
_GROUP = 4, 64  # the least and the most slots in one
_WHOLE = 10  # up to here there is always one group
_BUDGET = 1e8  # numbers, for groups above the least
_FLAT = 1e-7  # a pivot this small, beside the variance under the marginal, is zero
_STEP_LIMIT, _STEP_GROWTH = 0.5, 0.3
_STALE = 0.4  # the root mean square of the change in a line's logits
_BUNDLES_AT_ONCE = 256
_OBSERVED = 0.1  # the weight of P beside Q, which keeps a cell far below its count from leaping past it


def group_size(target: Target, slots: int) -> int:
    if slots <= _WHOLE:
        return max(slots, 1)
    affordable = 2 * _BUDGET / (slots * sum(target.shape))
    return math.ceil(slots / math.ceil(slots / min(max(affordable, _GROUP[0]), _GROUP[1])))


class Preconditioner:
    """The blocks at one point, each damped by `damping` times its line's relative gradient.

    `rough` ones keep no covariances, and cost little more than a gradient.
    """

    def __init__(
        self, objective: Objective, point: Evaluation, damping: float = 1, rough: bool = False
    ) -> None:
        target, x, self.dtype = objective.target, point.x, objective.dtype
        self._sides = rows, columns = [_Blocks(target, side, x, rough) for side in target.sides]
        self._x, values = x, x[target.columns.lines].astype(self.dtype)
        values[:, 0] = 1
        values, share = values.T[rows.pairs[:, 0]] * values.T[rows.pairs[:, 1]], _OBSERVED * bool(damping)
        sums = objective.sums(x, x, columns.pairs, values.T, -share, (1 - share) * target.rows.mass)
        self.cost = (len(rows.pairs) + len(columns.pairs)) / (3 * x.shape[1] + 20)  # in passes, roughly
        rows.factor(sums.rows, point, damping)
        columns.factor(sums.columns.astype(self.dtype, order="C"), point, damping)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """Multiply a gradient, or a stack of them, by the inverse. In place if it has the right precision."""
        right = right.astype(self.dtype, copy=False)
        for side in self._sides:
            side.solve(right.reshape(-1, *self._x.shape))
        right[..., self._sides[0].side.lines, 0] = 0
        return right

    def confined(self, step: np.ndarray) -> np.ndarray:
        """Shorten the steps of lines that would leap, where the exponential makes the blocks meaningless."""
        lengths = [np.square(step[each.side.lines]) @ each.variances / each.reach for each in self._sides]
        return step / np.sqrt(np.maximum(np.concatenate(lengths), 1))[:, None]

    def is_stale(self, x: np.ndarray) -> bool:
        """Whether some line has moved so far that its block, or those across it, may have changed."""
        squares = np.square(x - self._x)
        return any(each.is_stale(squares[each.side.lines]) for each in self._sides)

    def has_flat_line(self) -> bool:
        """Whether some line can move freely, because the cells that would hold it have vanished."""
        return any(side.has_flat_line() for side in self._sides)


class _Blocks:
    """Those of one side. Scores that follow from features have one block, shared by all the lines."""

    def __init__(self, target: Target, side: Margin, x: np.ndarray, rough: bool) -> None:
        self.side, self._target, self._scores = side, target, target.scores(x)
        self._other = other = target.columns if side is target.rows else target.rows
        slots = np.arange(x.shape[1])
        scores, free = slots[self._scores], slots[target.free_slots(x)[side is target.columns]]
        shared = scores[:0] if side.features is None else scores
        self._slots = np.array(sorted({0, *free} - {*shared}))
        self._unsigned = self._slots.astype(np.uint64)
        self._group = 1 if rough else group_size(target, len(self._slots) - 1)
        own = self._slots[blocks.pairs(len(self._slots) - 1, self._group)]
        self.pairs = np.vstack([own, np.column_stack([0 * shared, shared])])
        self._is_separated, self._sizes = False, side.mass @ np.square(x[side.lines, self._scores])
        self._squares = np.flatnonzero(own[:, 0] == own[:, 1])
        # A dimension that an exact fit leaves unused would otherwise have no curvature at all.
        self.variances = np.r_[1, (other.mass @ np.square(x[other.lines]))[1:] + 1e-12]

    def factor(self, moments: np.ndarray, point: Evaluation, damping: float) -> None:
        side, slots, dtype, x = self.side, self._slots, moments.dtype, point.x
        resolution, variances = 10 * float(np.finfo(dtype).eps), self.variances[slots].astype(dtype)
        size = np.sqrt(np.square(x[side.lines, self._scores]) @ self.variances[self._scores])
        self.reach = np.square(_STEP_LIMIT + _STEP_GROWTH * size).astype(dtype)
        self.variances = self.variances.astype(dtype)
        if side.features is not None:
            self._share(moments[:, len(self.pairs) - self._target.k(x) :], x, resolution)
            self.variances[self._scores] = 0
        if self._other.given.levels.size:
            moments += self._absent_levels(x)
        relative = np.square(point.gradient[side.lines] / side.mass[:, None]) @ np.bincount(
            slots, 1 / variances, x.shape[1]
        )
        extra = (side.mass * (damping * np.sqrt(relative) + resolution)).astype(dtype)
        penalised = (slots >= self._scores.start) & (slots < self._scores.stop)

        # Lines go into lanes, in the same memory if they fill them.
        lanes, count = VECTOR_BYTES // dtype.itemsize, len(moments)
        self._factors = aligned_zeros((-(-count // lanes), moments.shape[1], lanes), dtype.type)
        self._work = aligned_zeros((len(slots), lanes), dtype.type)
        for first in range(0, len(self._factors), _BUNDLES_AT_ONCE):
            part = self._factors[first : first + _BUNDLES_AT_ONCE]
            lines = np.minimum(np.arange(first * lanes, (first + len(part)) * lanes), count - 1).reshape(
                -1, lanes
            )
            part[:] = moments[lines].mT
            part[:, self._squares] += extra[lines][:, None] * variances[:, None]
            if side.curvature is not None:
                part[:, self._squares[penalised]] += side.curvature[lines][:, None].astype(dtype)
            blocks.factor(part, len(slots) - 1, self._group, resolution)

    def solve(self, right: np.ndarray) -> None:
        lines = self.side.lines
        blocks.solve(self._factors, self._group, self._unsigned, right, lines.start, lines.stop, self._work)
        if self.side.features is not None:
            own = right[:, lines, self._scores]
            own[:] = own @ self._inverse / self.side.mass[:, None]

    def is_stale(self, squares: np.ndarray) -> bool:
        """Given the squares of the changes of its lines. A weak dimension may change much in little."""
        by_slot = self.side.mass @ squares[:, self._scores]
        grown = (by_slot > _STALE**2 / 4 * self._sizes).any()
        return bool(grown or self.side.features is not None or (squares @ self.variances).max() > _STALE**2)

    def has_flat_line(self) -> bool:
        inverses = self._factors[:, self._squares[1:]]
        flat = np.square(inverses) * self.variances[self._slots[1:], None] > 1 / _FLAT
        return bool(flat.any()) or self._is_separated

    def _share(self, first_moments: np.ndarray, x: np.ndarray, resolution: float) -> None:
        """The mean of the lines' blocks for their scores."""
        side, scores = self.side, x[self._other.lines, self._scores]
        means = first_moments / np.sqrt(side.mass)[:, None]
        overall = scores.T * self._other.mass @ scores
        squares, axes = np.linalg.eigh(overall - means.T @ means)
        # Along such an axis the features leave no doubt, as when they separate one class from the others.
        self._is_separated = bool((squares < _FLAT * (np.diag(axes.T @ overall @ axes) - 1e-6)).any())
        ridge = 0 if side.curvature is None else side.curvature.sum()
        least = resolution * self.variances[self._scores].sum()
        self._inverse = axes / (np.maximum(squares, least) + ridge) @ axes.T

    def _absent_levels(self, x: np.ndarray) -> np.ndarray:
        """Weight on the levels that a line lacks. Q has vanished there, so rounding alone would move them."""
        target, other = self._target, self._other
        levels = other.given.levels
        means = np.zeros((levels.shape[1], x.shape[1]))
        first = 1 if other is target.rows else self._scores.stop
        means[:, 0] = 1
        means[:, first : first + other.covariates.shape[1] - 1] = (
            levels.T @ other.covariates[:, 1:] / np.maximum(levels.sum(axis=0), 1)[:, None]
        )
        absent = target.absent[self.side is target.columns] * self.side.mass[:, None]
        return absent @ (means[:, self.pairs[:, 0]] * means[:, self.pairs[:, 1]])
