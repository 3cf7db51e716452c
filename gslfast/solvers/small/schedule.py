"""How many starts a table gets."""

import numpy as np

from gslfast.solvers.contract import Solutions
from gslfast.solvers.small.newton import iteration_cost

_ROUND_ENDS = (1, 16, 32, 64, 128)
_WORK_PER_TABLE = 2e7  # starts times `iteration_cost`
_LEAST_STARTS = 16


def rounds(n: int, m: int, k: int, starts: int | None) -> list[range]:
    """The numbers of the starts in each round. A table may leave after any round."""
    if starts is not None:
        return [range(starts)]
    if k == 0:  # the one convex case
        return [range(1)]
    most = max(_LEAST_STARTS, _WORK_PER_TABLE / iteration_cost(n, m, k))
    ends = [end for end in _ROUND_ENDS if end <= most]
    return [range(*pair) for pair in zip([0, *ends], ends, strict=False)]


def wants_more(so_far: Solutions, k: int, starts: int | None) -> np.ndarray:
    """Which tables go on to another round."""
    return ~so_far.certified & (
        (so_far.starts == 1) | (so_far.hits < 12) | (so_far.starts < 16 * so_far.optima)
    )
