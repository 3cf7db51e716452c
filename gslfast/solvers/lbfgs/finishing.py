"""Take descents to their ends, and tell a minimum from a saddle or from a way to infinity.

At all three the gradient is lost in rounding.
"""

from functools import cached_property
from typing import Any

import numpy as np

from gslfast.kernels.lbfgs.descent import RUNNING, SETTLED, STALLED
from gslfast.model.gauge import gauge
from gslfast.model.solved import Ending
from gslfast.solvers.lbfgs.divergence import Divergence
from gslfast.solvers.lbfgs.runner import FLOAT32, FLOAT64, SAMPLED, Paths, Precision, Runner
from gslfast.solvers.noise import noise

EXACT = 1e-13  # an objective, or a change of it, that rounding cannot tell from 0

_GAIN_PER_TOLERANCE = 1e-4  # a descent is not over while its steps gain more than this share of the tolerance
_SAMPLED_GAIN = 1e-10  # the sample's optimum is no nearer than this to the table's
_FLOAT32_GAIN = 1e-6  # half a cycle that gains less than this in float32 may be following rounding errors
_TOLERANCE_MARGIN = 0.7  # for the measures' other gauge and rounding
_NEAR = 10  # a point whose residuals are within so many tolerances gains nothing from float32
_LEAST_FLOAT32_MASS = 1e-11
_FIRST_CYCLE = 500  # steps, where nothing can diverge. Each later cycle is as long as all before it.
_NUDGE = 0.03
_UNUSED_SQUARES = 1e-8  # a dimension with a smaller mean square of f and g is not in use
_SELF_CHECKING_STEPS = 30  # so long a descent has magnified whatever points down from a saddle


class Finisher:
    """Runs descents through ever finer precisions until they end, and says how each has ended."""

    def __init__(
        self, runner: Runner, seeds: np.ndarray, tolerance: float, null_objective: np.ndarray
    ) -> None:
        """Set up the finishing of this runner's descents, with its test of divergence."""
        self.runner = runner
        self.layout = runner.layout
        self.problem = runner.tiling.problem
        self._clock = runner.monitor.clock
        self._seeds = seeds
        self._tolerance = tolerance
        self._divergence = Divergence(runner, tolerance, null_objective)

    def run_roughly(
        self, paths: Paths, steps: int, least_gain: np.ndarray, keeps_covariances: bool = True
    ) -> None:
        """Move each path on by up to so many steps, in the cheapest precision that its table allows."""
        cheapest = SAMPLED if self._can_sample else FLOAT32
        allows = self.allows_float32[paths.table]
        for precision, due in ((cheapest, allows), (FLOAT64, ~allows)):
            if due.any():
                part = paths[due]
                chosen = precision._replace(keeps_covariances=keeps_covariances)
                self.runner.run(part, chosen, steps, least_gain[due])
                paths[due] = part

    def finish(self, paths: Paths, limit: Any, *, is_random: bool) -> np.ndarray:
        """Follow each path to its end, within `limit` iterations in all, and return its `Ending`.

        A path that `is_random` began with noise in every direction, and so cannot have led to a saddle.
        """
        is_near = np.zeros(len(paths.table), bool)
        if not is_random:  # rounding to float32 would undo the last digits of a fit that is resumed
            self.runner.run(paths, FLOAT64, 0, np.inf, _NEAR * self._tolerance)
            is_near = paths.ending == SETTLED
        has_run_off = self._follow(paths, limit, ~is_near)
        if self.layout.k(paths.points):
            self._leave_saddles(paths, has_run_off, limit, is_random)

        is_penalised = self.runner.curvatures is not None and self.layout.k(paths.points) > 0
        is_doubtful = self._divergence.is_possible[paths.table] & (paths.ending != RUNNING) & ~has_run_off
        for number in np.flatnonzero(is_doubtful & (not is_penalised)):
            path = paths[[number]]
            if self._divergence.has_vanished_cells(path):
                has_run_off[number] = path.ending[0] == STALLED or self._divergence.stays_out(path)

        ending = np.full(len(paths.table), Ending.CUT_SHORT)
        ending[paths.ending == SETTLED] = Ending.MINIMUM
        ending[paths.ending == STALLED] = Ending.STALLED
        # Under any ridge the optimum is finite, but under a tiny one it is out of reach.
        ending[has_run_off] = Ending.STALLED if is_penalised else Ending.UNBOUNDED
        ending[~np.isfinite(paths.objective)] = Ending.FAILED
        return ending

    def on_principal_axes(self, paths: Paths) -> np.ndarray:
        """Return the points with their scores turned to their principal axes, the strongest first."""
        rows, columns = self.layout.oriented(self.runner.gauge_weights)
        parameters = self.layout.parameters(paths.table, paths.points)
        gauged, _ = gauge(parameters, rows[paths.table], columns[paths.table])
        return self.layout.points(paths.table, gauged)

    @cached_property
    def allows_float32(self) -> np.ndarray:
        """Say which tables have no row or column too light for the range of float32."""
        row_mass, column_mass = self.layout.masses
        return np.minimum(row_mass.min(axis=1), column_mass.min(axis=1)) >= _LEAST_FLOAT32_MASS

    def _follow(self, paths: Paths, limit: Any, is_far: Any = True) -> np.ndarray:
        """Run cycles until each path has settled or stalled in float64, and say which ran off instead.

        A path that `is_far` from its end goes through the cheaper precisions first.
        """
        limits = np.full(len(paths.table), limit)
        has_run_off = np.zeros(len(paths.table), bool)
        divergence = self._divergence
        may_diverge = divergence.is_possible[paths.table]
        spreads = (
            [[largest] for largest in divergence.spreads(paths).max(axis=1)] if may_diverge.any() else []
        )

        for precision in [SAMPLED, FLOAT32, FLOAT64] if self._can_sample else [FLOAT32, FLOAT64]:
            due = np.ones(len(limits), bool)
            if precision is not FLOAT64:
                due &= self.allows_float32[paths.table] & is_far & self._has_time(paths, limits)
            while due.any():
                iterations_before = paths.iterations.copy()
                paths[due] = self._run_cycle(paths[due], precision, limits[due])
                due &= ~self._is_over(paths, precision, iterations_before) & self._has_time(paths, limits)
                for number in np.flatnonzero(due & may_diverge):
                    path = paths[[number]]
                    spreads[number].append(divergence.spreads(path).max())
                    if divergence.has_run_off(path, spreads[number]):
                        has_run_off[number] = True
                        due[number] = False
                        limits[number] = paths.iterations[number]
                if due.any() and self.layout.k(paths.points):
                    paths.points[due] = self.on_principal_axes(paths[due])
        return has_run_off

    def _has_time(self, paths: Paths, limits: np.ndarray) -> np.ndarray:
        """Say which paths are within both their limit of iterations and the limit of time."""
        return (paths.iterations < limits) & (not self._clock.expired)

    def _is_over(self, paths: Paths, precision: Precision, iterations_before: np.ndarray) -> np.ndarray:
        """Say which paths would gain nothing from another cycle in the precision of their last one."""
        is_stuck = paths.ending == STALLED
        if precision is FLOAT64:
            # A stall after some steps may be due to the history or the axes, which the next cycle renews.
            is_stuck &= paths.iterations == iterations_before
        if precision is FLOAT32:
            # Many equal lines round alike. That biases the gradient, so its steps never die down.
            least_gain = _FLOAT32_GAIN * self.runner.tiling.total_weight[paths.table]
            is_stuck |= paths.cycle_gains[:, 1] < least_gain
        return is_stuck | (paths.ending == SETTLED) | ~np.isfinite(paths.objective)

    def _run_cycle(self, paths: Paths, precision: Precision, limits: np.ndarray) -> Paths:
        """Move the paths on by one cycle of L-BFGS from an empty history, and return them."""
        length = np.where(
            self._divergence.is_possible[paths.table],
            self._divergence.steps_between_tests(self.layout.k(paths.points)),
            np.maximum(paths.iterations, _FIRST_CYCLE),
        )
        steps = np.clip(limits - paths.iterations, 0, length)
        least_gain = _GAIN_PER_TOLERANCE * self._tolerance
        if precision.is_sampled:
            least_gain = max(least_gain, _SAMPLED_GAIN)
        tolerance = np.inf
        if precision is FLOAT64:
            tolerance = _TOLERANCE_MARGIN * self._tolerance / self._feature_scale
        self.runner.run(paths, precision, steps, least_gain, tolerance)
        return paths

    def _leave_saddles(self, paths: Paths, has_run_off: np.ndarray, limit: Any, is_random: bool) -> None:
        """Nudge the stationary points that may be saddles, and replace those from which that leads lower."""
        was_checked = is_random | (paths.iterations >= _SELF_CHECKING_STEPS)
        suspect = (paths.ending == SETTLED) & (paths.objective > EXACT)
        suspect &= ~was_checked | self._has_unused_dimension(paths)
        if not suspect.any():
            return
        nudged = self._nudged(paths[suspect])
        nudged_run_off = self._follow(nudged, np.broadcast_to(limit, len(suspect))[suspect])
        nudged.iterations += paths.iterations[suspect]

        least_gain = 0.01 * self._tolerance * self.runner.tiling.total_weight[nudged.table]
        is_lower = nudged.objective < paths.objective[suspect] - least_gain
        lower = np.flatnonzero(suspect)[is_lower]
        paths[lower] = nudged[is_lower]
        has_run_off[lower] = nudged_run_off[is_lower]
        if self._clock.expired:  # the test was not completed
            paths.ending[suspect] = RUNNING

    def _nudged(self, paths: Paths) -> Paths:
        """Begin new paths from these points, with a little noise added to their scores."""
        layout = self.layout
        n, m = layout.shape
        draws = noise(~self._seeds[paths.table], range(1), (n + m, layout.k(paths.points)))[:, 0]
        f, g = (
            scores if side.score_basis is None else side.score_basis.projected(scores)
            for side, scores in zip(layout.sides, (draws[:, :n], draws[:, n:]), strict=True)
        )
        nudged = Paths.starting_at(paths.table, paths.points)
        nudged.points[:, :, layout.scores(paths.points)] += _NUDGE * layout.bundled(f, g)
        return nudged

    def _has_unused_dimension(self, paths: Paths) -> np.ndarray:
        """Say which paths have scores that span fewer than k dimensions."""
        f, _ = self.layout.unbundled_scores(paths.points)
        covariance = f.mT * self.layout.masses[0][paths.table, None] @ f
        return np.linalg.eigvalsh(np.nan_to_num(covariance))[:, 0] < _UNUSED_SQUARES

    @cached_property
    def _can_sample(self) -> bool:
        """Say whether to begin on a sample of the empty tiles. Only a ridge holds Q down in the others."""
        return self.runner.curvatures is not None and self.runner.tiling.sampled_tiles is not None

    @cached_property
    def _feature_scale(self) -> float:
        """Return the largest root mean square, under a marginal, of a standardised feature, or 1."""
        largest = 1.0
        for side, mass in zip(self.layout.sides, self.layout.masses, strict=True):
            if side.score_basis is not None:
                largest = max(largest, (mass @ side.score_basis.vectors**2).max())
        return float(np.sqrt(largest))
