"""Tell a descent whose scores run off to infinity from one whose optimum is finite but far out."""

from functools import cached_property

import numpy as np

from gslfast.model.diverging import VANISHED_LOG_RATIO, has_vanished_cells
from gslfast.solvers.lbfgs.runner import FLOAT64, Paths, Runner

# A fit that may diverge is looked at after cycles of equal length, which are longer where steps are cheap.
_SHORTEST_CYCLE, _LONGEST_CYCLE = 100, 500
_WORK_PER_CYCLE = 4e8
_SETTLED_SHARE = 1e-4  # a diverging fit is over once a cycle gains this share of all that the scores gain
_NEGLIGIBLE_RIDGE = 1e-7  # the sum of its curvatures
_ENORMOUS_SPREAD = 100.0
_PUSH = 0.05  # outwards, as a share of the scores
_PUSHED_GAIN = 1e-12


class Divergence:
    """Tests whether descents on one runner's tables diverge. An argument `path` holds a single descent."""

    def __init__(self, runner: Runner, tolerance: float, null_objective: np.ndarray) -> None:
        """Keep the runner, the tolerance and the objective at k = 0 for the tests of divergence."""
        self._runner = runner
        self._layout = runner.layout
        self._problem = runner.tiling.problem
        self._tolerance = tolerance
        self._null_objective = null_objective

    @cached_property
    def is_possible(self) -> np.ndarray:
        """Say which tables may have no finite optimum within reach.

        They have zero or excluded cells, by Theorem 1, and no ridge to speak of.
        """
        has_gaps = self._problem.has_zeros | self._problem.has_excluded
        if self._runner.curvatures is None:
            return has_gaps
        strength = sum(side.sum(axis=1) for side in self._runner.curvatures)
        return has_gaps & (strength < _NEGLIGIBLE_RIDGE)

    def steps_between_tests(self, k: int) -> int:
        """Return how many steps a descent that may diverge takes before it is tested again."""
        affordable = _WORK_PER_CYCLE / self._runner.iteration_work(k)
        return int(np.clip(affordable, _SHORTEST_CYCLE, _LONGEST_CYCLE))

    def spreads(self, paths: Paths) -> np.ndarray:
        """Return the standard deviation (paths, n + m) of f·g along each row and column."""
        row_mass, column_mass = (mass[paths.table, None] for mass in self._layout.masses)
        f, g = self._layout.unbundled_scores(paths.points)
        f = f - row_mass @ f
        g = g - column_mass @ g
        along_rows = np.einsum("pld,pld->pl", f @ (g.mT * column_mass @ g), f)
        along_columns = np.einsum("pld,pld->pl", g @ (f.mT * row_mass @ f), g)
        return np.sqrt(np.maximum(np.hstack([along_rows, along_columns]), 0))

    def has_run_off(self, path: Paths, spreads: list[float]) -> bool:
        """Say whether the objective has slowly settled while the scores keep growing.

        `spreads` has the largest spread at the start of the descent and after each cycle.
        """
        earlier_gain, later_gain = path.cycle_gains[0]
        cycles = path.iterations[0] / self.steps_between_tests(self._layout.k(path.points))
        # Very sparse tables keep finding further cells to empty, so the test loosens with time.
        loosening = max(1, cycles / 2) ** 2
        whole_gain = self._null_objective[path.table[0]] - path.objective[0]
        has_settled = earlier_gain + later_gain <= _SETTLED_SHARE * loosening * whole_gain
        is_slow = later_gain >= earlier_gain / 20
        spread_halfway = spreads[(len(spreads) - 1) // 2]
        is_growing = spreads[-1] > min(1.2 * spread_halfway, _ENORMOUS_SPREAD)
        return has_settled and is_slow and is_growing and self.has_vanished_cells(path)

    def has_vanished_cells(self, path: Paths) -> bool:
        """Say whether Q has all but reached 0 in some zero cell of the table."""
        sides = np.split(path.points, [self._layout.strips], axis=1)
        of_rows, of_columns = (np.abs(side).max(axis=(0, 1, 3)) for side in sides)
        if of_rows @ of_columns < -VANISHED_LOG_RATIO:  # this bound on |θ| saves a look at every cell
            return False
        parameters = self._layout.parameters(path.table, path.points)
        return has_vanished_cells(self._problem, path.table[0], parameters)

    def stays_out(self, path: Paths) -> bool:
        """Push a stationary point's scores outwards, and say whether a descent leaves them there.

        A finite optimum pulls them back, even if some of its cells have all but vanished.
        """
        layout = self._layout
        if not layout.k(path.points):  # then only intercepts and effects that run off can empty a cell
            return True
        spreads = self.spreads(path)
        # The outer lines go further, so that no change of gauge can undo the push.
        growth = _PUSH * spreads[:, :, None] / spreads.max()
        of_rows, of_columns = np.split(growth, [layout.shape[0]], axis=1)
        pushed = Paths.starting_at(path.table, path.points.copy())
        pushed.points[:, :, layout.scores(path.points)] *= 1 + layout.bundled(of_rows, of_columns)
        self._restore_marginals(pushed)
        for least_gain, tolerance in ((_PUSHED_GAIN, np.inf), (0.0, 0.0)):  # nearly flat scores take longer
            self._runner.run(pushed, FLOAT64, 100 + 2 * path.iterations, least_gain, tolerance)
            if np.abs(self.spreads(pushed) - spreads).max() < _PUSH / 10 * spreads.max():
                return False
        is_level = abs(pushed.objective[0] - path.objective[0]) < 10 * self._tolerance
        return is_level and not self._runner.monitor.clock.expired

    def _restore_marginals(self, path: Paths) -> None:
        """Move the intercepts towards P's marginals, or even a free line would shrink to restore them."""
        layout = self._layout
        column_intercepts = np.s_[:, layout.strips :, 0]
        masses = layout.bundled(*(mass[path.table, :, None] for mass in layout.masses))[column_intercepts]
        for _ in range(3):
            self._runner.run(path, FLOAT64, 0)  # which fits the rows' intercepts
            sums, _ = self._runner.tiling.sum_residuals(path.table[0], path.points, path.points, 0, 1)
            surplus = sums[column_intercepts]
            ratio = np.divide(surplus, masses, out=np.zeros_like(surplus), where=masses > 0)
            path.points[column_intercepts] -= np.log(np.maximum(1 + ratio, 1e-12))
