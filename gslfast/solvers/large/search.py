"""The descent for one large table."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from gslfast.model.distributions import smoothed
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems, SparseProblem
from gslfast.model.solved import Ending
from gslfast.solvers.certificate import certify
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.large.merging import Merger, merge
from gslfast.solvers.large.monitor import Monitor
from gslfast.solvers.large.objective import Objectives, working
from gslfast.solvers.large.run import EXACT, Run
from gslfast.solvers.large.starts import random_start, spectral_start, widened
from gslfast.solvers.large.target import Target

_MAX_DEFAULT_STARTS = 16
_WORK = 8e6  # what default starts may add up to, in multiply-adds of a pass
_WINDOW = 50  # iterations in which a diverging kl must have settled; more where they are cheap
_MAX_PROOF_CELLS = 10**5


class LargeDescent(Descent):
    problem: SparseProblem
    precision = (1e-10, 1e-3)
    continues = "never"
    _best: Run | None = None

    @property
    def rounds(self) -> list[int]:
        return sorted({1, min(self._affordable, _MAX_DEFAULT_STARTS)})

    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        k, ends = self.problem.model.k, []
        with self._working() as (objectives, monitor):
            for number in numbers:
                if ends and monitor.stopped():
                    break
                rng = np.random.default_rng([self.options.seed, number])
                x = (
                    random_start(objectives.target, k, rng)
                    if number
                    else spectral_start(objectives, k, rng, monitor)
                )
                ends.append(self._follow(Run(objectives, x, monitor, self.options.max_iterations), rng))
        return ends[0].followed_by(*ends[1:]), np.arange(len(ends))[None]

    def descend(self, tables: np.ndarray, points: Parameters, max_iterations: int | None) -> Ends:
        (target, merger), rng = self._merged, np.random.default_rng(self.options.seed)
        with self._working() as (objectives, monitor):
            x = widened(target, target.point(merger.merged(points)), self.problem.model.k, rng)
            return self._follow(Run(objectives, x, monitor, max_iterations), rng)

    def prove(self, tables: np.ndarray, points: Parameters, thorough: bool) -> tuple[np.ndarray, np.ndarray]:
        problem, (_, n, m) = self.problem, self.problem.shape
        if thorough and n * m <= _MAX_PROOF_CELLS:
            kept = np.ones((1, n, m), bool) if problem.excluded is None else ~problem.excluded.toarray()[None]
            dense = Problems(smoothed(problem.p.toarray()[None], kept, problem.model.smoothing), kept)
            return certify(dense, problem.gauged(points), thorough=True, clock=self.clock)
        best = self._best
        return np.array(
            [best is not None and best.status == Ending.MINIMUM and best.point.kl <= EXACT]
        ), np.zeros(1)

    def trace(self) -> dict[str, np.ndarray] | None:
        assert self._best is not None
        seconds, values = np.array(self._best.trace).T
        # Early values carry float32's rounding, which must not show as a rise or as a value below the last.
        values = np.maximum(np.minimum.accumulate(values), max(values[-1], 0))
        return {"iteration": np.arange(len(values)), "seconds": seconds, "kl": values}

    @cached_property
    def _merged(self) -> tuple[Target, Merger]:
        problem, merger = merge(self.problem, self.problem.model.k)
        return Target(problem), merger

    @property
    def _affordable(self) -> int:
        n, m = self._merged[0].shape
        return max(1, int(_WORK // ((n * m + 50 * (n + m)) * (self.problem.model.k + 5))))

    @contextmanager
    def _working(self) -> Iterator[tuple[Objectives, Monitor]]:
        monitor = Monitor(self.clock, self.progress)
        try:
            with working(self._merged[0], self.options.thread_count) as objectives:
                yield objectives, monitor
        finally:
            monitor.close()

    def _follow(self, run: Run, rng: np.random.Generator) -> Ends:
        target, merger = self._merged
        run.advance(_WINDOW)
        if self._best is None or run.point.kl < self._best.point.kl - self.precision[0]:
            self._best, window = run, _WINDOW * min(self._affordable, 10)
            if run.status == Ending.UNBOUNDED and window > _WINDOW:
                run.advance(window)
            run.finish(window, rng)
        x, kl, gradient = run.point
        total, x = 1 + target.surplus(gradient), x.copy()
        x[: target.lane_blocks, 0] -= np.log(total)
        kl = max(0.0, kl + np.log(total) + 1 - total)
        if kl > target.information + EXACT and run.status > Ending.UNBOUNDED:
            x[:, :1], x[:, 1:], kl = target.independence, 0, target.information
        parameters = merger.spread(target.parameters(x))
        return Ends(
            parameters, np.array([kl]), np.array([run.status]), np.zeros(1), np.array([len(run.trace) - 1])
        )
