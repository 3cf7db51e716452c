"""The descent for one large table."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from gslfast.model.distributions import smoothed
from gslfast.model.parameters import Parameters
from gslfast.model.problems import OPTIMALITY_TOLERANCE, Problems, SparseProblem
from gslfast.model.solved import Ending
from gslfast.solvers.certificate import certify
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.large.certificate import ridge_bound
from gslfast.solvers.large.first_start import first_start
from gslfast.solvers.large.merging import Merger, merge
from gslfast.solvers.large.monitor import Monitor
from gslfast.solvers.large.objective import Objective, Objectives, working
from gslfast.solvers.large.starts import Null, null_start, random_start, widened
from gslfast.solvers.large.target import Target
from gslfast.solvers.large.trajectory import EXACT, Trajectory

_MAX_DEFAULT_STARTS = 16
_WORK = 8e6  # what default starts may add up to, in multiply-adds of a pass
_WINDOW = 50  # iterations in which a diverging kl must have settled; more where they are cheap
_MAX_PROOF_CELLS = 10**5


class LargeDescent(Descent):
    problem: SparseProblem
    precision = (1e-10, 1e-3)
    continues_from_below = False
    least_finished = 2
    starts_after_resume = False
    _null: Null | None = None
    _best: Ends | None = None
    _trace: list[tuple[float, float, float]]

    @property
    def rounds(self) -> list[int]:
        return sorted({1, min(max(self._affordable, 1), _MAX_DEFAULT_STARTS)})

    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        k, ends = self.problem.model.k, list[Ends]()
        with self._working() as (objectives, null, monitor):
            for number in numbers:
                if ends and monitor.stopped():
                    break
                rng = np.random.default_rng([self.options.seed, number])
                if k == 0:
                    x = null.x
                elif number:
                    x = random_start(objectives.target, null.x, k, rng)
                else:
                    x = first_start(objectives.coarse, null.x, k, rng, monitor.stopped)
                trajectory = Trajectory(objectives, null, x, monitor, self.options.max_iterations)
                del x
                ends.append(self._follow(trajectory, objectives, null, rng))
        return ends[0].followed_by(*ends[1:]), np.arange(len(ends))[None]

    def descend(self, tables: np.ndarray, points: Parameters, max_iterations: int | None) -> Ends:
        (target, merger), rng = self._merged, np.random.default_rng(self.options.seed)
        with self._working() as (objectives, null, monitor):
            x = target.point(merger.merged(points))[0] if points.k else null.x
            x = widened(target, x, self.problem.model.k, rng)
            return self._follow(
                Trajectory(objectives, null, x, monitor, max_iterations), objectives, null, rng
            )

    def prove(self, tables: np.ndarray, points: Parameters, thorough: bool) -> tuple[np.ndarray, np.ndarray]:
        problem, (_, n, m), bound = self.problem, self.problem.shape, 0.0
        if not problem.model.terms and problem.model.ridge_weights and points.k:
            (target, merger), rng = self._merged, np.random.default_rng(self.options.seed)
            with working(target, self.options.thread_count) as objectives:
                x = target.point(merger.merged(points))[0]
                bound = ridge_bound(objectives, x, rng, lambda: self.clock.expired)
        elif not problem.model.terms and thorough and n * m <= _MAX_PROOF_CELLS:
            kept = np.ones((1, n, m), bool) if problem.excluded is None else ~problem.excluded.toarray()[None]
            dense = Problems(smoothed(problem.p.toarray()[None], kept, problem.model.smoothing), kept)
            return certify(dense, problem.gauged(points), thorough=True, clock=self.clock)
        best = self._best
        if best is not None and np.array_equal(best.parameters.f, points.f):
            objective = best.objective[0]
        elif bound or best is None or best.objective[0] <= OPTIMALITY_TOLERANCE:
            objective = self._objective_of(points)
        else:
            objective = np.inf
        return np.array([objective - bound <= OPTIMALITY_TOLERANCE]), np.array([bound])

    def trace(self) -> dict[str, np.ndarray] | None:
        seconds, kl, objective = np.array(self._trace).T
        # Early values carry float32's rounding, which must not show as a rise or as a value below the last.
        objective = np.maximum(np.minimum.accumulate(objective), objective[-1])
        kl = kl if self.problem.model.ridge_weights else objective
        return {"iteration": np.arange(len(kl)), "seconds": seconds, "kl": kl, "objective": objective}

    @cached_property
    def _merged(self) -> tuple[Target, Merger]:
        return merge(self.problem)

    @property
    def _affordable(self) -> int:
        n, m = self._merged[0].shape
        return int(_WORK // ((n * m + 50 * (n + m)) * (self.problem.model.k + 5)))

    @cached_property
    def _monitor(self) -> Monitor:
        return Monitor(self.clock, self.progress)

    @contextmanager
    def _working(self) -> Iterator[tuple[Objectives, Null, Monitor]]:
        with self._monitor as monitor, working(self._merged[0], self.options.thread_count) as objectives:
            self._null = self._null or null_start(objectives.coarse, monitor.stopped)
            yield objectives, self._null, monitor

    def _follow(
        self, trajectory: Trajectory, objectives: Objectives, null: Null, rng: np.random.Generator
    ) -> Ends:
        (target, merger), is_cheap = self._merged, self._affordable > 1
        least = np.inf if self._best is None else self._best.objective[0] - self.precision[0]
        care_below = least if is_cheap else 0
        trajectory.advance(_WINDOW, rng, care_below)
        if trajectory.ending == Ending.UNBOUNDED and trajectory.point.value < least and is_cheap:
            trajectory.advance(_WINDOW * min(self._affordable, 10), rng, care_below)
        point = trajectory.point
        if trajectory.ending != Ending.MINIMUM and not point.value <= null.kl + EXACT:
            point = objectives.fine(target.with_scores(null.x, np.zeros((len(null.x), target.k(point.x)))))
        elif point.gradient.dtype != np.float64:
            point = objectives.fine(point.x)
        several = (self.options.starts or self.rounds[-1]) > 1
        ends = Ends(
            merger.spread(target.parameters(point.x, point.intercepts)),
            np.array([max(point.value, 0.0)]),
            np.array([trajectory.ending]),
            np.array([_signature(objectives.fine, point.x) if several else 0.0]),
            np.array([trajectory.iterations]),
        )
        if self._best is None or ends.objective[0] < self._best.objective[0]:
            self._best = ends
            self._trace = [
                *trajectory.trace[:-1],
                (trajectory.trace[-1][0], max(point.kl, 0.0), ends.objective[0]),
            ]
        return ends

    def _objective_of(self, points: Parameters) -> float:
        """With the best intercepts for the rows, less what the given ones lose against those."""
        target = Target(self.problem)
        x, given = target.point(points)
        with working(target, self.options.thread_count) as objectives:
            point, ridge = objectives.fine(x), self.problem.penalty
        gaps = given - point.intercepts
        penalty = 0 if ridge is None else ridge.balanced(points)[1][0]
        return point.kl + target.rows.mass @ (np.expm1(gaps) - gaps) + penalty


def _signature(objective: Objective, x: np.ndarray) -> float:
    """A fixed random sum of the cells of (Q − P)/√(P_X P_Y)."""
    rng = np.random.default_rng(0)
    u, v = (rng.standard_normal(len(side.mass)) / np.sqrt(side.mass) for side in objective.target.sides)
    return float(u @ objective.residual_sums(x, np.ones((len(u), 1)), v[:, None]).rows[:, 0])
