"""How many starts a table gets."""

from itertools import pairwise

import numpy as np

from gslfast.solvers.contract import Solutions, Status
from gslfast.solvers.sizing import iteration_cost
from gslfast.solvers.small.newton import sweep_count

# Fewer than 32 starts agree on a wrong optimum too often: on 6 in 10,000 Dirichlet(1) tables with 16.
_ROUND_ENDS = (1, 32, 64, 128)
_WORK_PER_TABLE = 3e7  # starts times `iteration_cost`
_LEAST_STARTS = 16
_ENOUGH_HITS = 12
_STARTS_PER_OPTIMUM = 12


def rounds(n: int, m: int, k: int, starts: int | None) -> list[range]:
    """The numbers of the starts in each round. A table may leave after any round."""
    if starts is not None:
        # Doubling rounds let a time limit end a very long list of starts.
        ends = [end for end in (2**power for power in range(9, 20)) if end < starts]
        if starts > 1 and sweep_count(n, m, k):  # which the first start must not get
            ends.insert(0, 1)
        return [range(*pair) for pair in pairwise([0, *ends, starts])]
    if k == 0:  # the one convex case
        return [range(1)]
    affordable = [end for end in _ROUND_ENDS if end * iteration_cost(n, m, k) <= _WORK_PER_TABLE]
    ends = affordable if len(affordable) > 2 else [1, _LEAST_STARTS, 2 * _LEAST_STARTS]
    return [range(*pair) for pair in pairwise([0, *ends])]


def wants_more(so_far: Solutions) -> np.ndarray:
    """Which tables go on to another round: those with no proof whose starts are few or disagree."""
    agreed = (so_far.hits >= _ENOUGH_HITS) & (so_far.starts >= _STARTS_PER_OPTIMUM * so_far.optima)
    proved = so_far.certified & (so_far.status != Status.STOPPED)
    return ~(agreed | proved)
