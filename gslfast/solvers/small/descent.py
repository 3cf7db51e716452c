"""Give the search its descent for small dense tables whose scores are unconstrained."""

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
    """Descend by Newton's method, after cheap float32 sweeps have picked one start in each basin."""

    problem: Problems

    @property
    def rounds(self) -> list[int]:
        """Return how many starts have run after each round of the default search.

        After start 0 they come in whole vectors. Larger tables get fewer, since they have fewer tiny basins.
        """
        if self._cost < 3e5:
            return [1, 33, 65, 129]
        if self._cost < 5e5:
            return [1, 33, 65]
        return [1, 17, 33, 65]

    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        """Run these starts of these tables, and return their ends and the end of each (table, start).

        Start 0 descends directly. The others are swept first, and only the best in each basin descends.
        """
        problems = self.problem[tables]
        limit = self.options.max_iterations or _TRIAL_ITERATIONS
        k = problems.model.k
        parts, reached = [], []
        if 0 in numbers or not k:
            start = independence(problems).padded(k)
            start.g = first_scores(problems)
            each_table = np.arange(len(tables))
            parts.append(newton.descend(problems, each_table, start, limit, self.clock))
            starts_done = 1 if k else len(numbers)  # at k = 0 all starts are the same
            reached.append(each_table[:, None].repeat(starts_done, axis=1))
            numbers = numbers[starts_done:]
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
        """Descend from each point on its table, after padding the point to the model's k."""
        points = extended(points, self.problem.model.k, self.seeds[tables])
        return newton.descend(self.problem, tables, points, max_iterations, self.clock)

    @property
    def _cost(self) -> float:
        """Return roughly the vector operations in one Newton iteration on one table."""
        return iteration_cost(*self.problem.shape[1:], self.problem.model.k)

    def prove(
        self, tables: np.ndarray, points: Parameters, objective: np.ndarray, thorough: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each point is proved to be the global optimum, and a lower bound on that optimum."""
        return certify(self.problem[tables], points, thorough=thorough, clock=self.clock)
