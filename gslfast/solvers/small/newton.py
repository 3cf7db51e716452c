"""Newton descents from given starts, and what each one's ending means."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gslfast.kernels.lanes import LANES
from gslfast.kernels.small import descent
from gslfast.kernels.small import workspace as ws
from gslfast.kernels.small.alternation import alternate
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.model.sizing import iteration_cost
from gslfast.model.solved import Ending
from gslfast.solvers.clock import Clock
from gslfast.solvers.descent import Ends

DEFAULT_ITERATIONS = 2_000
SPECIALISED_KS = (1, 2, 3)  # compiled with k fixed; any other k shares one slower kernel
_VANISHED = 1e-11  # a zero cell fitted below this may be on its way to 0
_SINGULAR_PIVOT = 1e-12
_RUNAWAY_DEPTH = 1e4
_WORTH_SWEEPING = 2.5e4  # in `iteration_cost`: about 12 × 10 at k = 2
_WORK_PER_THREAD = 1e5  # in `iteration_cost`; less is not worth a thread


def descend(
    problems: Problems,
    table_of_start: np.ndarray,
    starts: Parameters,
    max_iterations: int | None = None,
    clock: Clock | None = None,
    threads: int = 1,
    rough: bool = False,
) -> Ends:
    """Descend from each start on its table. It is fastest where tables have more rows than columns.

    `rough` starts are far from any optimum. Where Newton steps are dear, cheaper ones go first.
    """
    p, kept = np.require(problems.p, np.float64, ["C", "W"]), np.require(problems.kept, bool, ["C", "W"])
    table = np.require(table_of_start, np.int64, ["C", "W"])
    ends = Parameters(
        *(np.array(each, np.float64, order="C") for each in (starts.a, starts.b, starts.f, starts.g))
    )
    outcomes = np.empty((len(table), ws.OUTCOMES))
    (_, n, m), k = p.shape, ends.f.shape[2]
    width = (0,) * (k + 1) if k in SPECIALISED_KS else np.zeros(k + 1)
    floor = 1 - (p * np.log(np.where(p > 0, p, 1))).sum(axis=(1, 2))
    halt = (clock or Clock()).halt

    def run(share: slice) -> None:
        part = ends[share]
        queue = ws.Queue(p, kept, floor, table[share], part.a, part.b, part.f, part.g, outcomes[share])
        if rough and (sweeps := sweep_count(n, m, k)):
            sides = (ws.Workspace.allocate(*shape, k, joint_steps=False) for shape in ((n, m), (m, n)))
            alternate(queue, *sides, width, sweeps)
        descent.descend(
            queue, ws.Workspace.allocate(n, m, k), width, max_iterations or DEFAULT_ITERATIONS, halt
        )

    vectors = -(-len(table) // LANES)
    threads = int(min(threads, vectors, vectors * iteration_cost(n, m, k) / _WORK_PER_THREAD))
    if threads <= 1:
        run(slice(None))
    else:
        size = -(-vectors // threads) * LANES
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, [slice(first, first + size) for first in range(0, len(table), size)]))
    return _interpret(problems, table, ends, outcomes.T)


def sweep_count(n: int, m: int, k: int) -> int:
    """Sweeps of rows and columns to run first: the more, the dearer a Newton iteration is beside one."""
    newton, sweep = iteration_cost(n, m, k), 2 * n * m * (60 + (k + 1) ** 2)
    return int(np.clip(4 * newton / sweep, 15, 36)) if newton >= _WORTH_SWEEPING else 0


def _interpret(problems: Problems, table: np.ndarray, ends: Parameters, outcomes: np.ndarray) -> Ends:
    kl, ending = np.maximum(outcomes[ws.KL], 0), outcomes[ws.ENDING]
    exact, cut_short, flat = kl < descent.EXACT_KL, ending == descent.CUT_SHORT, ending == descent.FLAT
    stationary = flat | (ending == descent.REGULAR)
    # Only a zero or an excluded cell lets the scores run off. A vanished cell alone does not show that they
    # do: the other cells must also fail to pin the point down.
    far = outcomes[ws.DEPTH] > _RUNAWAY_DEPTH
    escaping = (outcomes[ws.LEAST_ZERO_CELL] < _VANISHED) | (far & problems.has_excluded[table])
    crawling = cut_short & (outcomes[ws.ITERATIONS] == DEFAULT_ITERATIONS)
    loose = (
        (ending == descent.STALLED)
        | crawling
        | (~cut_short & exact)
        | (flat & (outcomes[ws.LEAST_PIVOT] < _SINGULAR_PIVOT))
    )
    for start in np.flatnonzero(escaping & stationary & ~loose):
        loose[start] = not _is_pinned(problems[table[start]], ends[start : start + 1])

    named = np.select(
        [cut_short, ending == descent.SADDLE], [Ending.CUT_SHORT, Ending.SADDLE], Ending.STALLED
    )
    # An exact fit is a global minimum, whatever rounding does to its singular Hessian.
    named[stationary | (~cut_short & exact)] = Ending.MINIMUM
    named[escaping & loose] = Ending.UNBOUNDED
    named[~np.isfinite(kl)] = Ending.FAILED
    iterations = outcomes[ws.ITERATIONS].astype(np.int64)
    return Ends(ends, np.where(np.isfinite(kl), kl, np.inf), named, outcomes[ws.SIGNATURE].copy(), iterations)


def _is_pinned(problem: Problems, point: Parameters) -> bool:
    """Whether every move that changes a vanished cell changes another cell too, to first order.

    Small pivots cannot tell, since they square the condition number. The Jacobian's rank can.
    """
    n, m = problem.p.shape
    u, v = (np.linalg.qr(np.column_stack([np.ones(len(each)), each]))[0] for each in (point.f[0], point.g[0]))
    jacobian = np.hstack([np.kron(np.eye(n), v), np.kron(u, np.eye(m))])
    alive = problem.kept & ((problem.p > 0) | (point.log_q()[0] > np.log(_VANISHED)))
    ranks = [np.linalg.matrix_rank(jacobian[cells.ravel()], tol=1e-9) for cells in (alive, problem.kept)]
    return ranks[0] == ranks[1]
