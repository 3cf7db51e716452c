"""The steps that L-BFGS remembers, the direction that it makes of them, and arithmetic on whole points.

The history is a ring. One place in it is always free, for the next step and as spare memory until then.
"""

from typing import Any

from gslfast.kernels.jit import inlined, subroutine
from gslfast.kernels.lanes import flattened, lane_sum, wide_vectors, zero_like
from gslfast.kernels.lbfgs.preconditioner import confine, solve
from gslfast.kernels.lbfgs.scores import project
from gslfast.kernels.lbfgs.workspace import (
    DIRECTION,
    GRADIENT,
    HISTORY,
    POINT,
    TRIAL,
    TRIAL_GRADIENT,
    Slots,
    Workspace,
)

_CURVATURE, _SHARE = range(2)  # the rows of `Workspace.history`
_LEAST_CURVATURE = 1e-35  # near the end of float32's range


@inlined
def spare_point(work: Workspace, remembered: int) -> int:
    """Return the number of the point in the history that is free once so many steps have been remembered."""
    return HISTORY + remembered % work.history.shape[1]


@inlined
def find_direction(fields: Any, features: Any, slots: Slots, work: Workspace, remembered: int) -> None:
    """Find the direction of the next step, by the two loops of L-BFGS around the preconditioner."""
    points, history, memory = wide_vectors(work.points), work.history, work.history.shape[1]
    direction, blocks, count = points[DIRECTION], wide_vectors(work.blocks), min(remembered, memory - 1)
    scale(points[GRADIENT], -1.0, direction)
    for age in range(1, count + 1):
        at = (remembered - age) % memory
        history[_SHARE, at] = dot(points[HISTORY + at], direction) / history[_CURVATURE, at]
        combine(direction, -history[_SHARE, at], points[HISTORY + memory + at], direction)
    solve(fields, features, slots, blocks, direction, points[TRIAL])

    # Rows and columns both answer the same residual, so at first half of each block's step is right.
    length = 0.5
    if count:
        newest = (remembered - 1) % memory
        change, solved = points[HISTORY + memory + newest], points[spare_point(work, remembered)]
        scale(change, 1.0, solved)
        solve(fields, features, slots, blocks, solved, points[TRIAL])
        length = history[_CURVATURE, newest] / dot(change, solved)
    scale(direction, length, direction)

    for age in range(count, 0, -1):
        at = (remembered - age) % memory
        overshoot = dot(points[HISTORY + memory + at], direction) / history[_CURVATURE, at]
        combine(direction, history[_SHARE, at] - overshoot, points[HISTORY + at], direction)
    for side in range(2):  # rounding errors outside the features' span would grow from step to step
        project(fields, features, slots, side, False, direction, points[TRIAL])
    confine(slots, work, direction, points[TRIAL])
    if dot(points[TRIAL], points[GRADIENT]) < 0:
        scale(points[TRIAL], 1.0, direction)


@inlined
def remember(work: Workspace, remembered: int, length: float) -> bool:
    """Store the step of this length to the trial point, and say whether the objective curved up along it."""
    points, memory = wide_vectors(work.points), work.history.shape[1]
    at = remembered % memory
    step, change = points[HISTORY + at], points[HISTORY + memory + at]
    scale(points[DIRECTION], length, step)
    last = step.shape[1] - 1
    for bundle in range(len(step)):  # a Poisson pass has moved the rows' intercepts on
        step[bundle, last] = points[TRIAL, bundle, last] - points[POINT, bundle, last]
    combine(points[TRIAL_GRADIENT], -1.0, points[GRADIENT], change)
    work.history[_CURVATURE, at] = dot(step, change)
    return work.history[_CURVATURE, at] > _LEAST_CURVATURE


@subroutine
def dot(left: Any, right: Any) -> float:
    """Return the inner product of two points."""
    left_flat, right_flat = flattened(left), flattened(right)
    last = len(left_flat) - 1
    # Two sums keep the CPU busy while each waits for its last addition.
    even = odd = zero_like(left_flat[0])
    for i in range(0, last, 2):
        even += left_flat[i] * right_flat[i]
        odd += left_flat[i + 1] * right_flat[i + 1]
    if last % 2 == 0:
        even += left_flat[last] * right_flat[last]
    return float(lane_sum(even + odd))


@subroutine
def combine(base: Any, multiple: float, added: Any, result: Any) -> None:
    """Write one point plus a multiple of another to `result`."""
    base_flat, added_flat, result_flat = flattened(base), flattened(added), flattened(result)
    for i in range(len(result_flat)):
        result_flat[i] = base_flat[i] + multiple * added_flat[i]


@subroutine
def scale(source: Any, multiple: float, result: Any) -> None:
    """Write a multiple of a point to `result`."""
    source_flat, result_flat = flattened(source), flattened(result)
    for i in range(len(result_flat)):
        result_flat[i] = multiple * source_flat[i]
