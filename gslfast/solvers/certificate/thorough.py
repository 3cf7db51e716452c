"""The thorough bound for one table: a search of the whole, or else of the blocks of a partition."""

import itertools
import math

import numpy as np

from gslfast.solvers.certificate.branching import Limits, search, within_reach

WORK = 15 * 10**9  # for one search: a few seconds
_PERSISTENCE = (1, 8, 64)  # multiples of WORK, while there is time
_BLOCK_ROWS = 24
_WORTH_BLOCKS = 0.7  # blocks seldom prove more than this share of the optimum


def thorough_bound(
    p: np.ndarray, kept: np.ndarray, k: int, goal: tuple[float, float], deadline: float | None, persist: bool
) -> float:
    """A lower bound on the optimum. `goal` is the KL of a fit, and how near to it the bound should come."""
    n, m = p.shape
    ceiling, tolerance = goal
    bound = 0.0
    for multiple in _PERSISTENCE if persist and deadline is not None else _PERSISTENCE[:1]:
        limits = Limits(multiple * WORK, deadline)
        if within_reach(n, m, k, limits.work):
            bound = max(bound, search(p, kept, k, (ceiling, tolerance / 2), limits))
        if k > 0 and multiple == 1 and bound < _WORTH_BLOCKS * ceiling:
            bound = max(bound, _block_bound(p, kept, k, limits))
        if ceiling - bound <= tolerance or limits.expired():
            break
    return bound


def _block_bound(p: np.ndarray, kept: np.ndarray, k: int, limits: Limits) -> float:
    """A fit of the table is a fit of each block, so the blocks' optima add up to a bound."""
    n, m = p.shape
    row_groups = np.array_split(np.arange(n), math.ceil(n / _BLOCK_ROWS))
    for columns in range(min(m, k + 5), k + 1, -1):
        # The last group takes what is left, since a few wide blocks prove more than many narrow ones.
        column_groups = [
            group for group in np.split(np.arange(m), range(columns, m, columns)) if len(group) > k + 1
        ]
        blocks = [np.ix_(*pair) for pair in itertools.product(row_groups, column_groups)]
        each = Limits(limits.work // len(blocks), limits.deadline)
        whole = len(row_groups) == 1 and columns == m
        if not whole and within_reach(len(row_groups[0]), columns, k, each.work // 20):
            total = sum(search(p[block], kept[block], k, (math.inf, 1e-12), each) for block in blocks)
            return total * (1 - 1e-12)
    return 0.0
