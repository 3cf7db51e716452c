"""Branch and bound over the column scores of one table."""

import itertools
import math

import numpy as np

from gslfast.kernels.certificate.boxes import BOUND, CHART, SIDES, SPLIT, VALUE, Cells, bound_boxes
from gslfast.kernels.certificate.centre import new_centre
from gslfast.kernels.certificate.enclosure import new_enclosure
from gslfast.solvers.certificate.goal import Goal

_LEAST_RADIUS = 2.0**-45  # centres stay exact in float64
_POOL_NUMBERS = 2**23  # in the boxes that are open at once
_WORKSPACE_VECTORS = 2**21
_SLICE_WORK = 2**26  # between looks at the clock: some 10 ms


def box_work(n: int, m: int, k: int) -> int:
    """Roughly the multiplications that bounding one box takes."""
    free = m - k - 1
    return 6000 + n * m * (100 + 10 * (k + 1) * free + 3 * n * k * free + (k * free) ** 2)


def within_reach(n: int, m: int, k: int, work: int) -> bool:
    """Whether `work` pays for cutting every side in four, which is about the least that proves anything."""
    sides = k * (m - k - 1)
    if sides > 20 or n * m * (n * k + m + sides) > _WORKSPACE_VECTORS:
        return False
    return k == 0 or math.comb(m, k + 1) * 4**sides * box_work(n, m, k) <= work


def search(goal: Goal, work: int) -> float:
    """A lower bound on the optimum, for about `work` in the units of `box_work`."""
    p, kept, k = np.array(goal.p, order="C"), np.array(goal.kept, order="C"), goal.k
    n, m = p.shape
    ceiling, tolerance = goal.ceiling, goal.tolerance / 2
    table = Cells(p, np.log(np.where(p > 0, p, 1.0)), kept, _charts(m, k))
    workspace = new_centre(n, m, k), new_enclosure(n, m, k)
    allowed, slice_size = max(1, work / box_work(n, m, k)), max(8, _SLICE_WORK // box_work(n, m, k))

    fresh = _roots(table, k)
    waiting = fresh[:0]
    level = min(ceiling, math.log(n * m))  # the uniform table is a fit too, and no worse than that
    target, closed = level - tolerance, math.inf
    while True:
        for first in range(0, len(fresh), slice_size):
            if allowed > 0 and not goal.clock.expired:
                allowed -= bound_boxes(table, fresh[first : first + slice_size], target, *workspace)
        level = np.fmin.reduce(fresh[:, VALUE], initial=level)
        # Once a better fit is known there is nothing left to prove, and a rough bound will do.
        target = min(closed, level - max(tolerance, 0.01 * min(level, ceiling - level)))

        boxes = np.concatenate([waiting, fresh]) if len(waiting) else fresh
        still_open = (boxes[:, BOUND] < target) & (_split_radius(boxes, k * (m - k - 1)) > _LEAST_RADIUS)
        closed = boxes[~still_open, BOUND].min(initial=closed)
        boxes = boxes[still_open]
        if not len(boxes) or allowed <= 0 or boxes.size > _POOL_NUMBERS or goal.clock.expired:
            return float(boxes[:, BOUND].min(initial=closed))

        # The weakest first, so that the bound has risen as far as it can when the work runs out.
        count = max(slice_size, min(len(boxes), int(allowed)) // 2)
        if count < len(boxes):
            boxes = boxes[np.argsort(boxes[:, BOUND], kind="stable")]
        fresh, waiting = _halves(boxes[:count], m, k), boxes[count:]


def _charts(m: int, k: int) -> np.ndarray:
    """Every choice of pivots. With no scores, one will do."""
    choices = itertools.combinations(range(m if k else 1), k + 1)
    return np.array([[*pivots, *(y for y in range(m) if y not in pivots)] for pivots in choices])


def _roots(table: Cells, k: int) -> np.ndarray:
    """A box per chart, with the fit of independence as its start."""
    n, m = table.p.shape
    sides = k * (m - k - 1)
    centre, radius = (0.5, 0.5) if k == 1 else (0.0, 1.0)
    rows, columns = (np.log(np.maximum(table.p.sum(axis=axis), 1e-30)) for axis in (1, 0))
    columns = (columns - math.log(max(table.p.sum(), 1e-30)))[table.charts]
    c = rows[:, None] + columns[:, None, : k + 1]
    h = np.array([1 - k * centre] + [centre] * k)
    b = columns[:, k + 1 :] - (columns[:, : k + 1] @ h)[:, None]

    boxes = np.zeros((len(columns), SIDES + 2 * sides))
    boxes[:, VALUE], boxes[:, CHART] = np.inf, np.arange(len(boxes))
    boxes[:, SIDES : SIDES + sides], boxes[:, SIDES + sides :] = centre, radius
    return np.hstack([boxes, c.reshape(len(boxes), n * (k + 1)), b])


def _split_radius(boxes: np.ndarray, sides: int) -> np.ndarray:
    if sides == 0:
        return np.zeros(len(boxes))
    return boxes[np.arange(len(boxes)), SIDES + sides + boxes[:, SPLIT].astype(int)]


def _halves(boxes: np.ndarray, m: int, k: int) -> np.ndarray:
    """Both halves of each box, but for those that lie outside their chart."""
    sides = k * (m - k - 1)
    halves = np.repeat(boxes, 2, axis=0)
    each, side = np.arange(len(halves)), halves[:, SPLIT].astype(int)
    radius = halves[each, SIDES + sides + side] / 2
    halves[each, SIDES + sides + side] = radius
    halves[each, SIDES + side] += np.where(each % 2, radius, -radius)
    if k == 1:
        return halves
    column = SIDES + (side - side % k)[:, None] + np.arange(k)
    first_coordinate = 1 - halves[each[:, None], column].sum(axis=1)
    return halves[np.abs(first_coordinate) - halves[each[:, None], column + sides].sum(axis=1) < 1]
