"""Each line's own block of the Hessian, which makes rare and frequent lines converge alike."""

import math
from functools import cache

import numpy as np

from gslfast.kernels.lanes import aligned_zeros
from gslfast.kernels.large import blocks
from gslfast.solvers.large.objective import Objective, Point, in_vectors

# Covariances are kept within groups of dimensions, so that time and memory grow with k and not its square.
_GROUP = 4, 32  # the least and the most dimensions in one
_WHOLE_K = 10  # up to here there is always one group
_BUDGET = 2e8  # bytes for groups above the least
_FLAT = 1e-7  # a pivot this small, beside the variance under the marginal, is zero
_STEP_LIMIT, _STEP_GROWTH = 0.5, 0.3


class Preconditioner:
    """The blocks at one point, each damped by `damping` times its line's relative gradient.

    `rough` ones keep no covariances, and cost little more than a gradient.
    """

    def __init__(self, objective: Objective, point: Point, damping: float = 1, rough: bool = False) -> None:
        target, k = objective.target, point.x.shape[1] - 1
        self._group = 1 if rough else _group(objective, k)
        pairs, self._squares = _layout(k, self._group)
        self._variances = _variances(objective, point)
        mass = np.where(target.mass > 0, target.mass, 1)
        variances = self._variances[:, :, None]
        slope = np.sqrt((np.square(point.gradient / mass) / variances).sum(axis=1, keepdims=True))
        resolution = 10 * float(np.finfo(objective.dtype).eps)
        moments = objective.moments(point.x, pairs)
        moments[:, self._squares] += mass * (damping * slope + resolution + (target.mass == 0)) * variances
        self._factors = in_vectors(moments)
        blocks.factor(self._factors, k, self._group, resolution)

    def solve(self, right: np.ndarray) -> np.ndarray:
        solution = aligned_zeros(right.shape)
        solution[:] = right
        self.solve_in_place(solution)
        return solution

    def solve_in_place(self, right: np.ndarray) -> None:
        blocks.solve(self._factors, self._group, in_vectors(right))

    def confine(self, step: np.ndarray, x: np.ndarray) -> None:
        """Shorten the steps of lines that would leap, where the exponential makes the blocks meaningless."""
        blocks.confine(in_vectors(step), in_vectors(x), self._variances, _STEP_LIMIT, _STEP_GROWTH)

    def has_flat_line(self) -> bool:
        """Whether some line can move freely, because the cells that would hold it have vanished."""
        inverses = self._factors[:, self._squares[1:]]
        return bool((np.square(inverses) * self._variances[:, 1:, None, None] > 1 / _FLAT).any())


def _group(objective: Objective, k: int) -> int:
    if k <= _WHOLE_K:
        return max(k, 1)
    affordable = 2 * _BUDGET / (k * objective.bytes_per_feature)
    return math.ceil(k / math.ceil(k / min(max(affordable, _GROUP[0]), _GROUP[1])))


@cache
def _layout(k: int, group: int) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of scores, and the slots that hold the mass and the squares."""
    pairs = blocks.pairs(k, group)
    return pairs, np.r_[0, 1 + k + np.flatnonzero(pairs[:, 0] == pairs[:, 1])]


def _variances(objective: Objective, point: Point) -> np.ndarray:
    """(blocks, 1 + k): 1, then the mean squares of the other side's scores."""
    target = objective.target
    split = target.lane_blocks
    by_block = (np.square(point.x) @ target.mass.transpose(0, 2, 1))[:, :, 0]
    variances = np.empty_like(by_block)
    variances[:split], variances[split:] = by_block[split:].sum(axis=0), by_block[:split].sum(axis=0)
    # A dimension that an exact fit leaves unused would otherwise have no curvature at all.
    variances += 1e-12
    variances[:, 0] = 1
    return variances
