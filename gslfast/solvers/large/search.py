"""The fit of one large table: its starts, the best of them, and the evidence."""

import numpy as np

from gslfast.options import Options
from gslfast.solvers.clock import Clock
from gslfast.solvers.contract import History, Parameters, Solutions, SparseProblem, Status
from gslfast.solvers.evidence import miss_chance
from gslfast.solvers.large.merging import merge
from gslfast.solvers.large.monitor import Monitor
from gslfast.solvers.large.objective import Objectives, working
from gslfast.solvers.large.run import EXACT, Run
from gslfast.solvers.large.starts import random_start, spectral_start, widened
from gslfast.solvers.large.target import Target

_MAX_DEFAULT_STARTS = 16
_WORK = 8e6  # what default starts may add up to, in the units of `_work`
_WINDOW = 50  # iterations in which a diverging kl must have settled; more where they are cheap
_SAME_KL = 1e-10


def solve(
    problem: SparseProblem,
    k: int,
    options: Options,
    clock: Clock,
    resume: Parameters | None = None,
    progress: bool = False,
) -> Solutions:
    """The best fit found. `resume` holds a fit of this k or a lower one, and becomes the first start."""
    monitor = Monitor(clock, progress)
    problem, merger = merge(problem, k)
    try:
        with working(Target(problem), options.thread_count) as objectives:
            solutions = _search(objectives, k, options, resume and merger.merged(resume), monitor)
    finally:
        monitor.close()
    solutions.parameters = merger.spread(solutions.parameters)
    return solutions


def _search(
    objectives: Objectives, k: int, options: Options, resume: Parameters | None, monitor: Monitor
) -> Solutions:
    target, rng = objectives.target, np.random.default_rng(options.seed)
    affordable = int(_WORK // _work(target, k))

    def run_from(x: np.ndarray) -> Run:
        run = Run(objectives, x, monitor, options.max_iterations)
        run.advance(_WINDOW)
        return run

    if resume is None:
        best = run_from(spectral_start(objectives, k, rng, monitor))
    else:
        best = run_from(widened(target, target.point(resume), k, rng))
    continued = k == 0 or (resume is not None and resume.f.shape[2] == k)
    starts = options.starts or (1 if continued else min(max(affordable, 1), _MAX_DEFAULT_STARTS))
    ends, winner = [(best.point.kl, best.status)], 0
    while len(ends) < starts and not monitor.stopped() and (options.starts or best.point.kl > EXACT):
        run = run_from(random_start(target, k, rng))
        if run.point.kl < best.point.kl - _SAME_KL:
            best, winner = run, len(ends)
        ends.append((run.point.kl, run.status))

    window = _WINDOW * min(max(affordable, 1), 10)
    if best.status == Status.UNBOUNDED and window > _WINDOW:
        best.advance(window)
    best.finish(window, rng)
    ends[winner] = best.point.kl, best.status
    if len(ends) < starts and monitor.stopped():
        best.status = Status.STOPPED
    return _solutions(target, best, ends)


def _work(target: Target, k: int) -> int:
    """The cost of an iteration, in multiply-adds of a pass."""
    n, m = target.shape
    return (n * m + 50 * (n + m)) * (k + 5)


def _solutions(target: Target, best: Run, ends: list[tuple[float, Status | None]]) -> Solutions:
    x, kl, gradient = best.point
    total = 1 + target.surplus(gradient)
    x = x.copy()
    x[: target.lane_blocks, 0] -= np.log(total)
    kl = max(0.0, kl + np.log(total) + 1 - total)
    if kl > target.information + EXACT and best.status == Status.STOPPED:
        x[:, :1], x[:, 1:], kl = target.independence, 0, target.information

    seconds, values = np.array(best.trace).T
    # Early values carry float32's rounding, which must not show as a rise or as a value below the last.
    values = np.maximum(np.minimum.accumulate(np.r_[values[:-1], kl]), kl)
    optima = np.sort([value for value, status in ends if status == Status.CONVERGED])
    kls = np.array([value for value, _ in ends])
    finished = np.array([status != Status.STOPPED for _, status in ends])
    chance = miss_chance(kls[None], finished[None])[0] if finished.sum() > 1 else np.nan
    independence = x.shape[1] == 1 and target.problem.excluded is None  # P_X P_Y is the optimum at k = 0
    certified = best.status == Status.CONVERGED and (independence or kl <= EXACT)
    return Solutions(
        parameters=target.parameters(x),
        status=np.array([best.status]),
        starts=np.array([len(ends)]),
        hits=np.array([np.sum(kls <= best.point.kl + _SAME_KL)]),
        optima=np.array([np.sum(np.diff(optima, prepend=-np.inf) > _SAME_KL)]),
        ties=np.zeros(1, np.int64),
        first_kl=np.array([kl if kls[0] == best.point.kl else max(kl, kls[0])]),
        certified=np.array([certified]),
        lower_bound=np.array([target.information if independence else 0.0]).clip(0),
        miss_chance=np.array([0.0 if certified else chance]),
        history=History(trace={"iteration": np.arange(len(values)), "seconds": seconds, "kl": values}),
    )
