"""Bound the optimum of one table by branch and bound over its column scores, whole or in blocks.

A box of scores is a row of numbers, laid out as kernels/certificate/boxes.py describes. Work is counted in
multiplications, roughly, and not in seconds, so that a result repeats.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from gslfast.kernels.certificate.boxes import (
    BOUND,
    CENTRE_KL,
    CENTRES,
    CHART,
    SPLIT_SIDE,
    ChartedTable,
    bound_boxes,
)
from gslfast.kernels.certificate.centre import new_centre_fit
from gslfast.kernels.certificate.enclosure import new_enclosure
from gslfast.model.problems import OPTIMALITY_TOLERANCE
from gslfast.solvers.certificate.confinement import ProofTask, confined_bound

WORK = 15 * 10**9  # for one search, which then takes a few seconds
_WORK_PER_CALL = 2**26  # about 10 ms, after which the clock is checked
_LEAST_RADIUS = 2.0**-45  # so that the boxes' centres stay exact in float64
_MAX_OPEN_NUMBERS = 2**23  # in all the boxes that are open at once
_MAX_WORKSPACE_VECTORS = 2**21

_MAX_BLOCK_ROWS = 24
_BLOCK_WORK_FACTOR = 20  # a block's search should finish, so it gets this many times the least useful work
_BLOCK_BOUND_SHARE = 0.7  # blocks seldom prove more than this share of the optimum


def thorough_bound(task: ProofTask, log_q: np.ndarray) -> float:
    """Return the best lower bound on a table's optimum that a fixed amount of work can prove.

    It tries rounds of confinement about a fit's `log_q` (n, m), then branch and bound on the whole table,
    and then on its blocks, each only if it may still help.
    """
    if task.clock.expired:
        return 0.0
    n, m = task.p.shape
    bound = confined_bound(task, log_q)
    if not task.is_proved_by(bound) and _is_affordable(n, m, task.k, WORK):
        bound = max(bound, _branch_and_bound(task, WORK))
    if task.k > 0 and bound < _BLOCK_BOUND_SHARE * task.kl_ceiling - OPTIMALITY_TOLERANCE:
        bound = max(bound, _bound_by_blocks(task))
    return bound


def _bound_by_blocks(task: ProofTask) -> float:
    """Cut the table into the widest blocks that can be searched, and return the sum of their lower bounds.

    A fit of the table is a fit of each block, so the sum bounds the table's optimum. It is 0 if no width
    of block is affordable.
    """
    n, m = task.p.shape
    k = task.k
    row_groups = np.array_split(np.arange(n), math.ceil(n / _MAX_BLOCK_ROWS))
    widest = m - 1 if len(row_groups) == 1 else m  # a block must be less than the whole table
    for width in range(min(widest, k + 5), k + 1, -1):
        # A few wide blocks prove more than many narrow ones, so the last takes what is left.
        column_groups = np.split(np.arange(m), range(width, m, width))
        column_groups = [columns for columns in column_groups if len(columns) > k + 1]
        blocks = [np.ix_(rows, columns) for rows in row_groups for columns in column_groups]
        work = WORK // len(blocks)
        if _is_affordable(len(row_groups[0]), width, k, work // _BLOCK_WORK_FACTOR):
            parts = (
                replace(task, p=task.p[each], kept=task.kept[each], kl_ceiling=math.inf) for each in blocks
            )
            return (1 - 1e-12) * sum(_branch_and_bound(part, work) for part in parts)
    return 0.0


def _work_per_box(n: int, m: int, k: int) -> int:
    """Estimate the multiplications for one box of column scores in the branch and bound of an n × m fit."""
    free = m - k - 1
    return 6000 + n * m * (100 + 10 * (k + 1) * free + 3 * n * k * free + (k * free) ** 2)


def _is_affordable(n: int, m: int, k: int, work: int) -> bool:
    """Say whether branch and bound on an n × m table fits in memory and can prove anything with this `work`.

    To prove anything, it must cut every side of every first box into about four parts.
    """
    sides = k * (m - k - 1)
    if sides > 20 or n * m * (n * k + m + sides) > _MAX_WORKSPACE_VECTORS:
        return False
    return k == 0 or math.comb(m, k + 1) * 4**sides * _work_per_box(n, m, k) <= work


def _branch_and_bound(task: ProofTask, work: int) -> float:
    """Return a lower bound on a table's optimum, by halving the boxes of column scores with the least bounds.

    The search ends when every box's bound is close to the best kl known, or when about `work`
    multiplications, the memory or the time are used up. The least bound of all boxes holds in any case.
    """
    p = np.array(task.p, order="C")
    kept = np.array(task.kept, order="C")
    n, m = p.shape
    k = task.k
    sides = k * (m - k - 1)
    table = ChartedTable(p, np.log(np.where(p > 0, p, 1.0)), kept, _charts(m, k))
    workspace = new_centre_fit(n, m, k), new_enclosure(n, m, k)
    boxes_left = max(1, work / _work_per_box(n, m, k))
    boxes_per_call = max(8, _WORK_PER_CALL // _work_per_box(n, m, k))

    tolerance = OPTIMALITY_TOLERANCE / 2
    best_kl = min(task.kl_ceiling, math.log(n * m))  # the uniform table is a fit too, and no worse than that
    target = best_kl - tolerance  # a box is closed once its bound reaches this
    least_closed_bound = math.inf
    new = _first_boxes(table, k)
    waiting = new[:0]
    while True:
        for first in range(0, len(new), boxes_per_call):
            if boxes_left > 0 and not task.clock.expired:
                boxes_left -= bound_boxes(table, new[first : first + boxes_per_call], target, *workspace)
        best_kl = np.fmin.reduce(new[:, CENTRE_KL], initial=best_kl)
        # Once a better fit is known there is nothing left to prove, and a rough bound will do.
        allowed_gap = max(tolerance, 0.01 * min(best_kl, task.kl_ceiling - best_kl))
        target = min(least_closed_bound, best_kl - allowed_gap)

        boxes = np.concatenate([waiting, new]) if len(waiting) else new
        is_open = (boxes[:, BOUND] < target) & (_radius_to_split(boxes, sides) > _LEAST_RADIUS)
        least_closed_bound = boxes[~is_open, BOUND].min(initial=least_closed_bound)
        boxes = boxes[is_open]
        if not len(boxes) or boxes_left <= 0 or boxes.size > _MAX_OPEN_NUMBERS or task.clock.expired:
            return float(boxes[:, BOUND].min(initial=least_closed_bound))

        # The least bounds go first, so that the result has risen as far as it can when the work runs out.
        count = max(boxes_per_call, min(len(boxes), int(boxes_left)) // 2)
        if count < len(boxes):
            boxes = boxes[np.argsort(boxes[:, BOUND], kind="stable")]
        new = _halved(boxes[:count], m, k)
        waiting = boxes[count:]


def _charts(m: int, k: int) -> np.ndarray:
    """Return an order of the m columns for each choice of k + 1 pivots, pivots first, as (charts, m).

    At k = 0 there are no scores, so one chart is enough.
    """
    orders = []
    for pivots in itertools.combinations(range(m if k else 1), k + 1):
        others = [y for y in range(m) if y not in pivots]
        orders.append([*pivots, *others])
    return np.array(orders)


def _first_boxes(table: ChartedTable, k: int) -> np.ndarray:
    """Return one box that covers each chart, as a row each. Their central fits start from independence."""
    n, m = table.p.shape
    charts = len(table.charts)
    sides = k * (m - k - 1)
    # Barycentric coordinates lie in [0, 1] at k = 1, and otherwise in [−1, 1].
    centre, radius = (0.5, 0.5) if k == 1 else (0.0, 1.0)

    log_rows = np.log(np.maximum(table.p.sum(axis=1), 1e-30))
    log_columns = np.log(np.maximum(table.p.sum(axis=0), 1e-30))
    log_columns -= math.log(max(table.p.sum(), 1e-30))
    log_columns = log_columns[table.charts]
    c = log_rows[:, None] + log_columns[:, None, : k + 1]
    h = np.array([1 - k * centre] + [centre] * k)
    b = log_columns[:, k + 1 :] - (log_columns[:, : k + 1] @ h)[:, None]

    boxes = np.zeros((charts, CENTRES + 2 * sides))
    boxes[:, CENTRE_KL] = np.inf
    boxes[:, CHART] = np.arange(charts)
    boxes[:, CENTRES : CENTRES + sides] = centre
    boxes[:, CENTRES + sides :] = radius
    return np.hstack([boxes, c.reshape(charts, n * (k + 1)), b])


def _radius_to_split(boxes: np.ndarray, sides: int) -> np.ndarray:
    """Return, for each box, the radius of the side that it would halve next, or 0 if it has no sides."""
    if sides == 0:
        return np.zeros(len(boxes))
    side = boxes[:, SPLIT_SIDE].astype(int)
    return boxes[np.arange(len(boxes)), CENTRES + sides + side]


def _halved(boxes: np.ndarray, m: int, k: int) -> np.ndarray:
    """Halve each box along its SPLIT_SIDE, and return the halves that still meet their chart."""
    sides = k * (m - k - 1)
    halves = np.repeat(boxes, 2, axis=0)
    each = np.arange(len(halves))
    side = halves[:, SPLIT_SIDE].astype(int)
    radius = halves[each, CENTRES + sides + side] / 2
    halves[each, CENTRES + sides + side] = radius
    halves[each, CENTRES + side] += np.where(each % 2, radius, -radius)
    if k == 1:
        return halves

    # The split column's first coordinate is 1 minus its others, and must be able to lie in [−1, 1] too.
    places = CENTRES + (side - side % k)[:, None] + np.arange(k)
    first_centre = 1 - halves[each[:, None], places].sum(axis=1)
    first_radius = halves[each[:, None], places + sides].sum(axis=1)
    return halves[np.abs(first_centre) - first_radius < 1]
