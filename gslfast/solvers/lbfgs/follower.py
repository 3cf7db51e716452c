"""Following descents to their ends, and telling a minimum from a saddle or from a way to infinity.

At all three the gradient is lost in rounding.
"""

from functools import cached_property
from typing import Any

import numpy as np

from gslfast.kernels.lbfgs.descent import RUNNING, SETTLED, STALLED
from gslfast.model.diverging import VANISHED_LOG_RATIO, has_vanished_cells
from gslfast.model.gauge import gauge
from gslfast.model.solved import Ending
from gslfast.solvers.lbfgs.legs import Legs, Paths, Precision
from gslfast.solvers.noise import noise

EXACT = 1e-13  # an objective, or a change of it, that rounding cannot tell from 0
FINE, COARSE, SAMPLED = Precision(np.float64), Precision(np.float32), Precision(np.float32, is_sampled=True)

_GAIN_PER_TOLERANCE = 1e-4  # a descent is not over while its steps gain more than this share of the tolerance
_SAMPLED_GAIN = 1e-10  # the sample's optimum is no nearer than this to the table's
_FLOAT32_GAIN = 1e-6  # half a leg that gains less than this in float32 may be following rounding errors
_TOLERANCE_MARGIN = 0.7  # for the measures' other gauge and rounding
_NEAR = 10  # a point whose residuals are within so many tolerances gains nothing from float32
_LEAST_FLOAT32_MASS = 1e-11
_FIRST_LEG = 500  # steps, where nothing can diverge. Each later leg is as long as all before it.
# A fit that may diverge is looked at after legs of equal length, which are longer where steps are cheap.
_SHORTEST_LEG, _LONGEST_LEG, _WORK_PER_LEG = 100, 500, 4e8
_SETTLED_SHARE = 1e-4  # a diverging fit is over once a leg gains this share of all that the scores gain
_NEGLIGIBLE_RIDGE = 1e-7  # the sum of its curvatures
_ENORMOUS_SPREAD = 100.0
_PUSH = 0.05  # outwards, as a share of the scores
_PUSHED_GAIN = 1e-12
_NUDGE = 0.03
_UNUSED_SQUARES = 1e-8  # a dimension with a smaller mean square of f and g is not in use
_SELF_CHECKING_STEPS = 30  # so long a descent has magnified whatever points down from a saddle


class Follower:
    """Takes descents through ever finer precisions to their ends, and names those."""

    def __init__(self, legs: Legs, seeds: np.ndarray, tolerance: float, null_objective: np.ndarray) -> None:
        self.legs, self.layout, self.problem = legs, legs.layout, legs.tiling.problem
        self._seeds, self._tolerance, self._null_objective = seeds, tolerance, null_objective

    def run_roughly(
        self, paths: Paths, steps: int, least_gain: np.ndarray, keeps_covariances: bool = True
    ) -> None:
        """Run one leg of each path, in the cheapest precision that its table allows."""
        rough = SAMPLED if self._can_sample else COARSE
        allows = self.allows_float32[paths.table]
        for precision, due in ((rough, allows), (FINE, ~allows)):
            if due.any():
                part = paths[due]
                self.legs.run(
                    part, precision._replace(keeps_covariances=keeps_covariances), steps, least_gain[due]
                )
                paths[due] = part

    def finish(self, paths: Paths, limit: Any, is_random: bool) -> np.ndarray:
        """Follow each path to its end, within `limit` iterations in all, and return its `Ending`.

        A path that `is_random` began with noise in every direction, and so cannot have led to a saddle.
        """
        is_near = np.zeros(len(paths.table), bool)
        if not is_random:  # rounding to float32 would undo the last digits of a fit that is resumed
            self.legs.run(paths, FINE, 0, np.inf, _NEAR * self._tolerance)
            is_near = paths.ending == SETTLED
        has_run_off = self._follow(paths, limit, ~is_near)
        if self.layout.k(paths.points):
            self._leave_saddles(paths, has_run_off, limit, is_random)
        ending = np.select(
            [paths.ending == SETTLED, paths.ending == STALLED],
            [Ending.MINIMUM, Ending.STALLED],
            Ending.CUT_SHORT,
        )
        for path in np.flatnonzero(self._may_diverge[paths.table] & (paths.ending != RUNNING) & ~has_run_off):
            if not self._is_penalised(paths) and self._has_vanished_cells(paths[[path]]):
                has_run_off[path] = paths.ending[path] == STALLED or self._stays_out(paths[[path]])
        # Under any ridge the optimum is finite, but under a tiny one it is out of reach.
        ending[has_run_off] = Ending.STALLED if self._is_penalised(paths) else Ending.UNBOUNDED
        ending[~np.isfinite(paths.objective)] = Ending.FAILED
        return ending

    def on_principal_axes(self, paths: Paths) -> np.ndarray:
        """Return the points with their scores turned to their principal axes, the strongest first."""
        rows, columns = self.layout.oriented(self.legs.gauge_weights)
        parameters = self.layout.parameters(paths.table, paths.points)
        return self.layout.points(paths.table, gauge(parameters, rows[paths.table], columns[paths.table])[0])

    def _follow(self, paths: Paths, limit: Any, is_far: Any = True) -> np.ndarray:
        """Run legs until each path has settled or stalled in float64, and say which ran off instead."""
        limits, has_run_off = np.full(len(paths.table), limit), np.zeros(len(paths.table), bool)
        clock, may_diverge = self.legs.monitor.clock, self._may_diverge[paths.table]
        # The largest spread of each path that may diverge, at its start and after each leg.
        spreads = [[size] for size in self._spreads(paths).max(axis=1)] if may_diverge.any() else []
        for precision in [SAMPLED, COARSE, FINE] if self._can_sample else [COARSE, FINE]:
            due = np.ones(len(limits), bool)
            if precision is not FINE:
                due = (
                    self.allows_float32[paths.table]
                    & is_far
                    & (paths.iterations < limits)
                    & (not clock.expired)
                )
            while due.any():
                before = paths.iterations.copy()
                paths[due] = self._run_leg(paths[due], precision, limits[due])
                # A stall after some steps may be due to the history or the axes, which the next leg renews.
                is_stuck = (paths.ending == STALLED) & (
                    (paths.iterations == before) | (precision is not FINE)
                )
                if precision is COARSE:
                    # Many equal lines round alike. That biases the gradient, so its steps never die down.
                    least_gain = _FLOAT32_GAIN * self.legs.tiling.total_weight[paths.table]
                    is_stuck |= paths.leg_gains[:, 1] < least_gain
                due &= (paths.ending != SETTLED) & ~is_stuck & (paths.iterations < limits)
                due &= np.isfinite(paths.objective) & (not clock.expired)
                for path in np.flatnonzero(due & may_diverge):
                    spreads[path].append(self._spreads(paths[[path]]).max())
                    if self._has_run_off(paths[[path]], spreads[path]):
                        has_run_off[path], limits[path], due[path] = True, paths.iterations[path], False
                if due.any() and self.layout.k(paths.points):
                    paths.points[due] = self.on_principal_axes(paths[due])
        return has_run_off

    def _run_leg(self, paths: Paths, precision: Precision, limits: np.ndarray) -> Paths:
        is_watched = self._may_diverge[paths.table]
        length = np.where(is_watched, self._watched_leg(paths), np.maximum(paths.iterations, _FIRST_LEG))
        steps = np.clip(limits - paths.iterations, 0, length)
        least_gain = _GAIN_PER_TOLERANCE * self._tolerance
        if precision is FINE:
            self.legs.run(
                paths, FINE, steps, least_gain, _TOLERANCE_MARGIN * self._tolerance / self._feature_scale
            )
        else:
            self.legs.run(
                paths,
                precision,
                steps,
                max(least_gain, _SAMPLED_GAIN) if precision.is_sampled else least_gain,
            )
        return paths

    def _watched_leg(self, paths: Paths) -> int:
        affordable = _WORK_PER_LEG / self.legs.pass_work(self.layout.k(paths.points))
        return int(np.clip(affordable, _SHORTEST_LEG, _LONGEST_LEG))

    def _has_run_off(self, path: Paths, spreads: list[float]) -> bool:
        """Say whether the objective has slowly settled while the scores keep growing."""
        earlier_gain, later_gain = path.leg_gains[0]
        # Very sparse tables keep finding further cells to empty, so the test loosens with time.
        loosening = max(1, path.iterations[0] / (2 * self._watched_leg(path))) ** 2
        whole_gain = self._null_objective[path.table[0]] - path.objective[0]
        has_settled = earlier_gain + later_gain <= _SETTLED_SHARE * loosening * whole_gain
        is_slow = later_gain >= earlier_gain / 20
        is_growing = spreads[-1] > min(1.2 * spreads[(len(spreads) - 1) // 2], _ENORMOUS_SPREAD)
        return has_settled and is_slow and is_growing and self._has_vanished_cells(path)

    def _leave_saddles(self, paths: Paths, has_run_off: np.ndarray, limit: Any, is_random: bool) -> None:
        """Nudge the stationary points that may be saddles, and replace those from which that leads lower."""
        scores = self.layout.scores(paths.points)
        suspect = (paths.ending == SETTLED) & (paths.objective > EXACT)
        was_checked = is_random | (paths.iterations >= _SELF_CHECKING_STEPS)
        suspect &= ~was_checked | self._has_unused_dimension(paths)
        if not suspect.any():
            return
        nudged = Paths.starting_at(paths.table[suspect], paths.points[suspect])
        k, (n, m) = self.layout.k(paths.points), self.layout.shape
        draws = noise(~self._seeds[nudged.table], range(1), (n + m, k))[:, 0]
        nudged.points[:, :, scores] += _NUDGE * self._allowed(draws[:, :n], draws[:, n:])
        nudged_off = self._follow(nudged, np.broadcast_to(limit, len(suspect))[suspect])
        weight = self.legs.tiling.total_weight[nudged.table]
        is_lower = nudged.objective < paths.objective[suspect] - 0.01 * self._tolerance * weight
        lower = np.flatnonzero(suspect)[is_lower]
        nudged.iterations += paths.iterations[suspect]
        paths[lower], has_run_off[lower] = nudged[is_lower], nudged_off[is_lower]
        if self.legs.monitor.clock.expired:  # the test was not completed
            paths.ending[suspect] = RUNNING

    def _stays_out(self, path: Paths) -> bool:
        """Push a stationary point's scores outwards, and say whether a descent leaves them there.

        A finite optimum pulls them back, even if some of its cells have all but vanished.
        """
        if not self.layout.k(path.points):  # then only intercepts and effects that run off can empty a cell
            return True
        spreads, n = self._spreads(path), self.layout.shape[0]
        # The outer lines go further, so that no change of gauge can undo the push.
        growth = _PUSH * spreads[:, :, None] / spreads.max()
        pushed = Paths.starting_at(path.table, path.points.copy())
        pushed.points[:, :, self.layout.scores(path.points)] *= 1 + self.layout.bundled(
            growth[:, :n], growth[:, n:]
        )
        self._restore_marginals(pushed)
        for least_gain, tolerance in ((_PUSHED_GAIN, np.inf), (0.0, 0.0)):  # nearly flat scores take longer
            self.legs.run(pushed, FINE, 100 + 2 * path.iterations, least_gain, tolerance)
            if np.abs(self._spreads(pushed) - spreads).max() < _PUSH / 10 * spreads.max():
                return False
        is_level = abs(pushed.objective[0] - path.objective[0]) < 10 * self._tolerance
        return is_level and not self.legs.monitor.clock.expired

    def _restore_marginals(self, path: Paths) -> None:
        """Move the intercepts towards P's marginals, or even a free line would shrink to restore them."""
        tiling, layout = self.legs.tiling, self.layout
        masses = layout.bundled(*(mass[path.table, :, None] for mass in layout.masses))[:, layout.strips :, 0]
        for _ in range(3):
            self.legs.run(path, FINE, 0)  # which fits the rows' intercepts
            surplus = tiling.sum_residuals(path.table[0], path.points, path.points, 0, 1)[0][
                :, layout.strips :, 0
            ]
            ratio = np.divide(surplus, masses, out=np.zeros_like(surplus), where=masses > 0)
            path.points[:, layout.strips :, 0] -= np.log(np.maximum(1 + ratio, 1e-12))

    def _has_vanished_cells(self, path: Paths) -> bool:
        largest = [
            np.abs(side).max(axis=(0, 1, 3)) for side in np.split(path.points, [self.layout.strips], axis=1)
        ]
        if largest[0] @ largest[1] < -VANISHED_LOG_RATIO:  # this bound on |θ| saves a look at every cell
            return False
        return has_vanished_cells(
            self.problem, path.table[0], self.layout.parameters(path.table, path.points)
        )

    def _has_unused_dimension(self, paths: Paths) -> np.ndarray:
        f = self.layout.unbundled(paths.points[:, :, self.layout.scores(paths.points)])[0]
        covariance = f.mT * self.layout.masses[0][paths.table, None] @ f
        return np.linalg.eigvalsh(np.nan_to_num(covariance))[:, 0] < _UNUSED_SQUARES

    def _spreads(self, paths: Paths) -> np.ndarray:
        """Return the standard deviation (paths, n + m) of f·g along each line."""
        masses = [mass[paths.table, None] for mass in self.layout.masses]
        sides = self.layout.unbundled(paths.points[:, :, self.layout.scores(paths.points)])
        f, g = (scores - mass @ scores for scores, mass in zip(sides, masses, strict=True))
        along_rows = np.einsum("pld,pld->pl", f @ (g.mT * masses[1] @ g), f)
        along_columns = np.einsum("pld,pld->pl", g @ (f.mT * masses[0] @ f), g)
        return np.sqrt(np.maximum(np.hstack([along_rows, along_columns]), 0))

    def _allowed(self, f: np.ndarray, g: np.ndarray) -> np.ndarray:
        """Pack the part of these scores that any features allow."""
        sides = zip(self.layout.sides, (f, g), strict=True)
        f, g = (
            scores if side.score_basis is None else side.score_basis.projected(scores)
            for side, scores in sides
        )
        return self.layout.bundled(f, g)

    def _is_penalised(self, paths: Paths) -> bool:
        return self.legs.curvatures is not None and self.layout.k(paths.points) > 0

    @cached_property
    def _may_diverge(self) -> np.ndarray:
        """Say which tables may have no finite optimum within reach.

        They have zero or excluded cells, by Theorem 1, and no ridge to speak of.
        """
        has_gaps = self.problem.has_zeros | self.problem.has_excluded
        if self.legs.curvatures is None:
            return has_gaps
        return has_gaps & (sum(side.sum(axis=1) for side in self.legs.curvatures) < _NEGLIGIBLE_RIDGE)

    @cached_property
    def allows_float32(self) -> np.ndarray:
        """Say which tables have no line too light for the range of float32."""
        return np.minimum(*(mass.min(axis=1) for mass in self.layout.masses)) >= _LEAST_FLOAT32_MASS

    @cached_property
    def _can_sample(self) -> bool:
        """Say whether to begin on a sample of the empty tiles. Only a ridge holds Q down in the others."""
        return self.legs.curvatures is not None and self.legs.tiling.sampled_tiles is not None

    @cached_property
    def _feature_scale(self) -> float:
        """Return the largest root mean square, under a marginal, of a standardised feature, or 1."""
        sides = zip(self.layout.sides, self.layout.masses, strict=True)
        squares = [
            (mass @ side.score_basis.vectors**2).max() for side, mass in sides if side.score_basis is not None
        ]
        return float(np.sqrt(max([1.0, *squares])))
