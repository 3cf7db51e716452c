"""The thorough bound for one table: confinement, a search of the whole, and searches of its blocks."""

import itertools
import math
from dataclasses import replace

import numpy as np

from gslfast.solvers.certificate.branching import search, within_reach
from gslfast.solvers.certificate.confinement import confined_bound
from gslfast.solvers.certificate.goal import Goal

WORK = 15 * 10**9  # for one search: a few seconds
_PERSISTENCE = (8, 64)  # multiples of WORK, while there is time
_BLOCK_ROWS = 24
_BLOCK_HEADROOM = 20  # a block should finish, and not merely be within reach
_WORTH_BLOCKS = 0.7  # blocks seldom prove more than this share of the optimum


def thorough_bound(goal: Goal, theta: np.ndarray, persist: bool) -> float:
    """A lower bound on the optimum, from a fit's log Q. `persist` spends more work until the deadline."""
    n, m = goal.p.shape
    bound = confined_bound(goal, theta)
    for multiple in (1, *_PERSISTENCE) if persist and goal.deadline is not None else (1,):
        if goal.met_by(bound) or goal.expired():
            break
        if within_reach(n, m, goal.k, multiple * WORK):
            bound = max(bound, search(goal, multiple * WORK))
        if multiple == 1 and goal.k > 0 and bound < _WORTH_BLOCKS * goal.ceiling - goal.tolerance:
            bound = max(bound, _block_bound(goal))
    return bound


def _block_bound(goal: Goal) -> float:
    """A fit of the table is a fit of each block, so the blocks' optima add up to a bound."""
    (n, m), k = goal.p.shape, goal.k
    row_groups = np.array_split(np.arange(n), math.ceil(n / _BLOCK_ROWS))
    for width in range(min(m - (len(row_groups) == 1), k + 5), k + 1, -1):
        # A few wide blocks prove more than many narrow ones, so the last takes what is left.
        column_groups = [each for each in np.split(np.arange(m), range(width, m, width)) if len(each) > k + 1]
        blocks = [np.ix_(*pair) for pair in itertools.product(row_groups, column_groups)]
        work = WORK // len(blocks)
        if within_reach(len(row_groups[0]), width, k, work // _BLOCK_HEADROOM):
            parts = (replace(goal, p=goal.p[each], kept=goal.kept[each], ceiling=math.inf) for each in blocks)
            return (1 - 1e-12) * sum(search(part, work) for part in parts)
    return 0.0
