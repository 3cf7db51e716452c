"""The descent for small tables with free scores."""

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.solvers.certificate import certify
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.noise import extended
from gslfast.solvers.small import newton, starts

_TRIAL_ITERATIONS = 150  # for every start; only the best one is then followed further


class SmallDescent(Descent):
    problem: Problems

    @property
    def rounds(self) -> list[int]:
        return [1, 32, 64, 128]

    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        points = starts.numbered_starts(
            self.problem[tables], self.problem.model.k, self.seeds[tables], numbers
        )
        which = np.arange(len(tables) * len(numbers))
        points = points.map(lambda each: each.reshape(len(which), *each.shape[2:]))
        limit = self.options.max_iterations or _TRIAL_ITERATIONS
        ends = newton.descend(
            self.problem, tables.repeat(len(numbers)), points, limit, self.clock, 1, numbers.start > 0
        )
        return ends, which.reshape(len(tables), -1)

    def descend(self, tables: np.ndarray, points: Parameters, max_iterations: int | None) -> Ends:
        points = extended(points, self.problem.model.k, self.seeds[tables])
        return newton.descend(
            self.problem, tables, points, max_iterations, self.clock, self.options.thread_count
        )

    def prove(self, tables: np.ndarray, points: Parameters, thorough: bool) -> tuple[np.ndarray, np.ndarray]:
        return certify(self.problem[tables], points, thorough=thorough, clock=self.clock)

    def roughness(self, tables: np.ndarray) -> np.ndarray:
        return np.where(self.problem.has_zeros[tables], 10.0, 1.0)
