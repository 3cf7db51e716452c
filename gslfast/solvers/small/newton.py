"""Newton descents from given starts, and what each one's ending means."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from gslfast.kernels.lanes import LANES
from gslfast.kernels.small import descent
from gslfast.kernels.small import workspace as ws
from gslfast.solvers.contract import EXACT_KL, Parameters, PerTable, Problems, Status
from gslfast.solvers.limits import Clock

DEFAULT_ITERATIONS = 2_000
_SPECIALISED_KS = (1, 2, 3)  # compiled with k fixed; any other k shares one slower kernel
_VANISHED = 1e-11  # a zero cell fitted below this may be on its way to 0
_SINGULAR_PIVOT = 1e-10
_RUNAWAY_DEPTH = 1e4
_WORK_PER_THREAD = 1e5  # in `iteration_cost`; less is not worth a thread


@dataclass
class Descents(PerTable):
    """Where each start ended. The leading axis is the start."""

    parameters: Parameters
    kl: np.ndarray
    status: np.ndarray
    at_saddle: np.ndarray  # such a start is STOPPED
    cut_short: np.ndarray  # and so is this: more iterations would take it further
    signature: np.ndarray  # equal for equal Q, and almost surely not otherwise
    iterations: np.ndarray


def iteration_cost(n: int, m: int, k: int) -> float:
    """Vector operations in one Newton iteration, roughly."""
    n, m, d = max(n, m), min(n, m), k + 1
    return (m * d) ** 2 * (n * d / 2 + m * d / 6) + n * m * (40 + d**3)


def descend(
    problems: Problems,
    table_of_start: np.ndarray,
    starts: Parameters,
    max_iterations: int | None = None,
    clock: Clock | None = None,
    threads: int = 1,
) -> Descents:
    """Descend from each start on its table. It is fastest where tables have more rows than columns."""
    p, kept = np.require(problems.p, np.float64, "CW"), np.require(problems.kept, bool, "CW")
    table = np.require(table_of_start, np.int64, "CW")
    ends = Parameters(
        *(np.array(each, np.float64, order="C") for each in (starts.a, starts.b, starts.f, starts.g))
    )
    outcomes = np.empty((len(table), ws.OUTCOMES))
    (_, n, m), k = p.shape, ends.f.shape[2]
    width = (0,) * (k + 1) if k in _SPECIALISED_KS else np.zeros(k + 1)
    halt = (clock or Clock()).halt

    def run(share: slice) -> None:
        part = ends[share]
        queue = ws.Queue(p, kept, table[share], part.a, part.b, part.f, part.g, outcomes[share])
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


def _interpret(problems: Problems, table: np.ndarray, ends: Parameters, outcomes: np.ndarray) -> Descents:
    p, ending = problems.p, outcomes[ws.ENDING]
    constant = (p * np.log(p, out=np.zeros_like(p), where=p > 0)).sum(axis=(1, 2)) - 1
    kl = np.maximum(outcomes[ws.OBJECTIVE] + constant[table], 0)

    # Only a zero or an excluded cell lets the scores run off. A vanished cell alone does not show that they
    # do: the other cells must also fail to pin the point down.
    has_excluded = ~problems.kept.all(axis=(1, 2))[table]
    escaping = (outcomes[ws.LEAST_ZERO_CELL] < _VANISHED) | (
        has_excluded & (outcomes[ws.DEPTH] > _RUNAWAY_DEPTH)
    )
    flat = ending == descent.FLAT
    loose = (
        (ending == descent.STALLED) | (flat & (outcomes[ws.LEAST_PIVOT] < _SINGULAR_PIVOT)) | (kl < EXACT_KL)
    )
    # An exact fit is a global minimum, whatever rounding does to its singular Hessian.
    minimum = (ending == descent.REGULAR) | flat | ((kl < EXACT_KL) & (ending != descent.CUT_SHORT))

    status = np.full(len(table), Status.STOPPED, np.int8)
    status[minimum] = Status.CONVERGED
    status[escaping & loose & (ending != descent.CUT_SHORT)] = Status.UNBOUNDED
    status[~np.isfinite(kl)] = Status.FAILED
    return Descents(
        parameters=ends,
        kl=np.where(np.isfinite(kl), kl, np.inf),
        status=status,
        at_saddle=(ending == descent.SADDLE) & (status == Status.STOPPED),
        cut_short=ending == descent.CUT_SHORT,
        signature=outcomes[ws.SIGNATURE].copy(),
        iterations=outcomes[ws.ITERATIONS].astype(np.int64),
    )
