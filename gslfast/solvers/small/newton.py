"""Newton descents from given starts, and what each one's ending means."""

from dataclasses import replace

import numpy as np

from gslfast.kernels.small import descent
from gslfast.kernels.small import workspace as ws
from gslfast.model.distributions import entropy
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.model.solved import Ending
from gslfast.solvers.clock import Clock
from gslfast.solvers.descent import Ends
from gslfast.solvers.small.specialisation import kernel_width

DEFAULT_ITERATIONS = 2_000
_LARGEST_FIXED_K = 3  # larger ones share a kernel, since each would take seconds to compile
_VANISHED = 1e-11  # a zero cell fitted below this may be on its way to 0
_SINGULAR_PIVOT = 1e-12
_RUNAWAY_DEPTH = 1e4
_FIRST_BALANCING = 12  # iterations


def descend(
    problems: Problems,
    table_of_start: np.ndarray,
    starts: Parameters,
    max_iterations: int | None = None,
    clock: Clock | None = None,
    near: bool = False,
) -> Ends:
    """Descend from each start on its table. It is fastest where tables have more rows than columns."""
    limit, clock, penalty = max_iterations or DEFAULT_ITERATIONS, clock or Clock(), problems.penalty
    if penalty is None or not starts.k:
        return _descend(problems, table_of_start, starts, limit, clock, near)

    # A weak ridge makes a long, curved valley of the gauge. Its lowest point is known: jump there at times.
    def balanced(tables: np.ndarray, points: Parameters) -> Parameters:
        least = penalty[tables].balanced(points)[0]
        unused = ~least.f.any(axis=1, keepdims=True) & ~least.g.any(axis=1, keepdims=True)
        return replace(least, g=np.where(unused & ~points.f.any(axis=1, keepdims=True), points.g, least.g))

    spent = min(limit, _FIRST_BALANCING)
    ends = _descend(problems, table_of_start, balanced(table_of_start, starts), spent, clock, near)
    while (
        spent < limit and not clock.expired and len(late := np.flatnonzero(ends.ending == Ending.CUT_SHORT))
    ):
        more, tables = min(spent, limit - spent), table_of_start[late]
        ends[late] = _descend(problems, tables, balanced(tables, ends.parameters[late]), more, clock, True)
        ends.iterations[late] += spent
        spent += more
    return ends


def _descend(
    problems: Problems, table: np.ndarray, starts: Parameters, limit: int, clock: Clock, near: bool
) -> Ends:
    p, kept = np.require(problems.p, np.float64, ["C", "W"]), np.require(problems.kept, bool, ["C", "W"])
    table = np.require(table, np.int64, ["C", "W"])
    ends = starts.map(lambda each: np.array(each, np.float64, order="C"))
    outcomes = np.empty((len(table), ws.OUTCOMES))
    (tables, n, m), k, penalty = p.shape, ends.k, problems.penalty
    width = kernel_width(p.shape, k, _LARGEST_FIXED_K)
    ridge = np.zeros((tables, n + m)) if penalty is None else np.hstack(penalty.curvatures)
    queue = ws.Queue(p, kept, 1 + entropy(p), ridge, table, ends.a, ends.b, ends.f, ends.g, outcomes)
    descent.descend(queue, ws.Workspace.allocate(n, m, k), width, near, limit, clock.halt)
    return _interpret(problems, table, ends, outcomes.T)


def _interpret(problems: Problems, table: np.ndarray, ends: Parameters, outcomes: np.ndarray) -> Ends:
    kl, ending = np.maximum(outcomes[ws.KL], 0), outcomes[ws.ENDING]
    exact, cut_short, flat = kl < descent.EXACT_KL, ending == descent.CUT_SHORT, ending == descent.FLAT
    stationary = flat | (ending == descent.REGULAR)
    # Only a zero or an excluded cell lets the scores run off. A vanished cell alone does not show that they
    # do: the other cells must also fail to pin the point down.
    far = outcomes[ws.MAGNITUDE] > _RUNAWAY_DEPTH
    escaping = (outcomes[ws.LEAST_ZERO_CELL] < _VANISHED) | (far & problems.has_excluded[table])
    escaping &= not (problems.model.ridge_weights and ends.k)  # a ridge holds them
    crawling = cut_short & (outcomes[ws.ITERATIONS] == DEFAULT_ITERATIONS)
    unpinned = (
        (ending == descent.STALLED)
        | crawling
        | (~cut_short & exact)
        | (flat & (outcomes[ws.LEAST_PIVOT] < _SINGULAR_PIVOT))
    )
    for start in np.flatnonzero(escaping & stationary & ~unpinned):
        unpinned[start] = not _is_pinned(
            problems.p[table[start]], problems.kept[table[start]], ends[start : start + 1]
        )

    named = np.select(
        [cut_short, ending == descent.SADDLE], [Ending.CUT_SHORT, Ending.SADDLE], Ending.STALLED
    )
    # An exact fit is a global minimum, whatever rounding does to its singular Hessian.
    named[stationary | (~cut_short & exact)] = Ending.MINIMUM
    named[escaping & unpinned] = Ending.UNBOUNDED
    named[~np.isfinite(kl)] = Ending.FAILED
    iterations = outcomes[ws.ITERATIONS].astype(np.int64)
    return Ends(ends, np.where(np.isfinite(kl), kl, np.inf), named, outcomes[ws.SIGNATURE].copy(), iterations)


def _is_pinned(p: np.ndarray, kept: np.ndarray, point: Parameters) -> bool:
    """Whether every move that changes a vanished cell changes another kept cell too, to first order.

    Moves are orthogonal to the products of what (1, f) and (1, g) leave of each side. So each vanished cell
    must add to the rank that those products have in the excluded cells. Pivots could not tell, since they
    square the condition number.
    """
    vanished = kept & (p == 0) & (point.log_q()[0] <= np.log(_VANISHED))
    left, right = (
        np.linalg.qr(np.column_stack([np.ones(len(scores)), scores]), "complete")[0][:, point.k + 1 :]
        for scores in (point.f[0], point.g[0])
    )

    def rank(cells: np.ndarray) -> int:
        rows, columns = cells.nonzero()
        products = left[rows, :, None] * right[columns, None, :]
        return np.linalg.matrix_rank(products.reshape(len(rows), -1), tol=1e-9) if products.size else 0

    return rank(vanished | ~kept) - rank(~kept) == vanished.sum()
