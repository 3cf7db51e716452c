"""The thorough bound for one table: confinement, a search of the whole, and searches of its blocks."""

import itertools
import math
from dataclasses import replace

import numpy as np

from gslfast.solvers.certificate.branching import search, within_reach
from gslfast.solvers.certificate.confinement import confined_bound
from gslfast.solvers.certificate.goal import Goal

WORK = 15 * 10**9  # for one search: a few seconds
_BLOCK_ROWS = 24
_BLOCK_HEADROOM = 20  # a block should finish, and not merely be within reach
_WORTH_BLOCKS = 0.7  # blocks seldom prove more than this share of the optimum


def thorough_bound(goal: Goal, theta: np.ndarray) -> float:
    """A lower bound on the optimum, from a fit's log Q."""
    if goal.clock.expired:
        return 0.0
    n, m = goal.p.shape
    bound = confined_bound(goal, theta)
    if not goal.met_by(bound) and within_reach(n, m, goal.k, WORK):
        bound = max(bound, search(goal, WORK))
    if goal.k > 0 and bound < _WORTH_BLOCKS * goal.ceiling - goal.tolerance:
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
