"""The descent for small tables with free scores."""

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.model.sizing import iteration_cost
from gslfast.solvers.certificate import certify
from gslfast.solvers.closed_forms import independence
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.noise import extended
from gslfast.solvers.small import newton
from gslfast.solvers.small.exploration import explore
from gslfast.solvers.small.starts import first_scores

_TRIAL_ITERATIONS = 150  # for every start; only the best one is then followed further
_STARTS_AT_ONCE = 128


class SmallDescent(Descent):
    problem: Problems

    @property
    def rounds(self) -> list[int]:
        """After start 0, whole vectors of starts. Larger tables get fewer: they have fewer tiny basins."""
        return [1, 33, 65, 129] if self._cost < 3e5 else [1, 33, 65] if self._cost < 5e5 else [1, 17, 33, 65]

    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        problems, limit = self.problem[tables], self.options.max_iterations or _TRIAL_ITERATIONS
        k, parts, reached = problems.model.k, [], []
        if 0 in numbers or not k:
            start = independence(problems).padded(k)
            start.g = first_scores(problems)
            parts.append(newton.descend(problems, np.arange(len(tables)), start, limit, self.clock))
            reached.append(np.arange(len(tables))[:, None].repeat(1 if k else len(numbers), axis=1))
            numbers = numbers[1:] if k else range(0)
        # The dearer a Newton iteration is, the more sweeps it pays to do first.
        sweeps = min(round(1.6 * self._cost**0.23), limit // 2)
        for first in range(0, len(numbers), _STARTS_AT_ONCE):
            batch = numbers[first : first + _STARTS_AT_ONCE]
            table, points, basins = explore(problems, self.options.seed, batch, sweeps, self.clock)
            reached.append(basins + sum(len(part.ending) for part in parts))
            parts.append(newton.descend(problems, table, points, limit - sweeps, self.clock, near=True))
            parts[-1].iterations += sweeps
            if self.clock.expired:
                break
        return parts[0].followed_by(*parts[1:]), np.hstack(reached)

    def descend(self, tables: np.ndarray, points: Parameters, max_iterations: int | None) -> Ends:
        points = extended(points, self.problem.model.k, self.seeds[tables])
        return newton.descend(self.problem, tables, points, max_iterations, self.clock)

    @property
    def _cost(self) -> float:
        return iteration_cost(*self.problem.shape[1:], self.problem.model.k)

    def prove(
        self, tables: np.ndarray, points: Parameters, objective: np.ndarray, thorough: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        return certify(self.problem[tables], points, thorough=thorough, clock=self.clock)
