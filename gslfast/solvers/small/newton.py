"""Run the Newton kernel for small tables from given starts, and classify how each descent ended."""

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
_DIVERGED_MAGNITUDE = 1e4
_FIRST_BALANCING = 12  # iterations under a ridge before the scores are balanced again; it then doubles


def descend(
    problems: Problems,
    table_of_start: np.ndarray,
    starts: Parameters,
    max_iterations: int | None = None,
    clock: Clock | None = None,
    near: bool = False,
) -> Ends:
    """Descend from each start on its table by damped Newton steps, and return where and how each ends.

    With `near`, the starts are taken to be near their optima. Tables with more rows than columns are fastest.
    """
    limit = max_iterations or DEFAULT_ITERATIONS
    clock = clock or Clock()
    penalty = problems.penalty
    if penalty is None or not starts.k:
        return _descend(problems, table_of_start, starts, limit, clock, near)

    # A weak ridge makes a long, curved valley of the gauge. Its lowest point is known: jump there at times.
    def balanced(tables: np.ndarray, points: Parameters) -> Parameters:
        """Return the points with the same Q and the least penalty. A dimension with f = 0 keeps its g."""
        least, _ = penalty[tables].balanced(points)
        is_unused = ~least.f.any(axis=1, keepdims=True) & ~least.g.any(axis=1, keepdims=True)
        had_no_f = ~points.f.any(axis=1, keepdims=True)
        return replace(least, g=np.where(is_unused & had_no_f, points.g, least.g))

    spent = min(limit, _FIRST_BALANCING)
    ends = _descend(problems, table_of_start, balanced(table_of_start, starts), spent, clock, near)
    while spent < limit and not clock.expired:
        unfinished = np.flatnonzero(ends.ending == Ending.CUT_SHORT)
        if not len(unfinished):
            break
        more = min(spent, limit - spent)
        tables = table_of_start[unfinished]
        points = balanced(tables, ends.parameters[unfinished])
        ends[unfinished] = _descend(problems, tables, points, more, clock, near=True)
        ends.iterations[unfinished] += spent
        spent += more
    return ends


def _descend(
    problems: Problems, table: np.ndarray, starts: Parameters, limit: int, clock: Clock, near: bool
) -> Ends:
    """Call the Newton kernel once, for up to `limit` iterations from each start, and return the ends."""
    p = np.require(problems.p, np.float64, ["C", "W"])
    kept = np.require(problems.kept, bool, ["C", "W"])
    table = np.require(table, np.int64, ["C", "W"])
    ends = starts.map(lambda each: np.array(each, np.float64, order="C"))
    outcomes = np.empty((len(table), ws.OUTCOMES))
    tables, n, m = p.shape
    k, penalty = ends.k, problems.penalty
    width = kernel_width(p.shape, k, _LARGEST_FIXED_K)
    ridge = np.zeros((tables, n + m)) if penalty is None else np.hstack(penalty.curvatures)
    queue = ws.Queue(p, kept, 1 + entropy(p), ridge, table, ends.a, ends.b, ends.f, ends.g, outcomes)
    descent.descend(queue, ws.Workspace.allocate(n, m, k), width, near, limit, clock.halt)
    return _interpret(problems, table, ends, outcomes.T)


def _interpret(problems: Problems, table: np.ndarray, ends: Parameters, outcomes: np.ndarray) -> Ends:
    """Turn the kernel's outcomes into `Ends`, and decide which descents were diverging to infinity."""
    kl = np.maximum(outcomes[ws.KL], 0)
    ending = outcomes[ws.ENDING]
    cut_short = ending == descent.CUT_SHORT
    exact = (kl < descent.EXACT_KL) & ~cut_short
    flat = ending == descent.FLAT
    stationary = flat | (ending == descent.REGULAR)
    # Only a zero or an excluded cell lets the scores run off. A vanished cell alone does not show that they
    # do: the other cells must also fail to determine the point.
    far = outcomes[ws.MAGNITUDE] > _DIVERGED_MAGNITUDE
    may_diverge = (outcomes[ws.LEAST_ZERO_CELL] < _VANISHED) | (far & problems.has_excluded[table])
    may_diverge &= not (problems.model.ridge_weights and ends.k)  # a ridge holds them
    out_of_iterations = cut_short & (outcomes[ws.ITERATIONS] == DEFAULT_ITERATIONS)
    singular = flat & (outcomes[ws.LEAST_PIVOT] < _SINGULAR_PIVOT)
    undetermined = (ending == descent.STALLED) | out_of_iterations | exact | singular
    for start in np.flatnonzero(may_diverge & stationary & ~undetermined):
        p, kept = problems.p[table[start]], problems.kept[table[start]]
        undetermined[start] = not _is_determined(p, kept, ends[start : start + 1])

    endings = np.full(len(ending), Ending.STALLED)
    endings[ending == descent.SADDLE] = Ending.SADDLE
    endings[cut_short] = Ending.CUT_SHORT
    # An exact fit is a global minimum, whatever rounding does to its singular Hessian.
    endings[stationary | exact] = Ending.MINIMUM
    endings[may_diverge & undetermined] = Ending.UNBOUNDED
    endings[~np.isfinite(kl)] = Ending.FAILED
    iterations = outcomes[ws.ITERATIONS].astype(np.int64)
    objective = np.where(np.isfinite(kl), kl, np.inf)
    return Ends(ends, objective, endings, outcomes[ws.SIGNATURE].copy(), iterations)


def _is_determined(p: np.ndarray, kept: np.ndarray, point: Parameters) -> bool:
    """Say whether, to first order, no vanished cell's log Q can change unless another kept cell's does.

    A vanished cell is a zero of P that is fitted as nearly 0. The changes that the model allows are
    orthogonal to every product of a vector orthogonal to (1, f) with one orthogonal to (1, g). So each
    vanished cell must add to the rank that those products have in the excluded cells. Pivots could not tell,
    since they square the condition number.
    """
    vanished = kept & (p == 0) & (point.log_q()[0] <= np.log(_VANISHED))
    left = _orthogonal_complement(point.f[0])
    right = _orthogonal_complement(point.g[0])

    def rank(cells: np.ndarray) -> int:
        """Return the rank of the products of `left` and `right` in the cells where this mask is true."""
        rows, columns = cells.nonzero()
        products = left[rows, :, None] * right[columns, None, :]
        return np.linalg.matrix_rank(products.reshape(len(rows), -1), tol=1e-9) if products.size else 0

    return rank(vanished | ~kept) - rank(~kept) == vanished.sum()


def _orthogonal_complement(scores: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the vectors that are orthogonal to a constant and to these scores."""
    design = np.column_stack([np.ones(len(scores)), scores])
    basis, _ = np.linalg.qr(design, "complete")
    return basis[:, design.shape[1] :]
