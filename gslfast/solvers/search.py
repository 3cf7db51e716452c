"""The search over starts: rounds of descents, until a table's best fit is proved or its starts agree."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.model.solved import ENDING_NAMES, Ending, Solved
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.noise import nudged
from gslfast.solvers.optima import Optima, best_end, miss_chance

_ENOUGH_HITS = 12
_STARTS_PER_OPTIMUM = 12
_SADDLE_ESCAPES = 3
_ROUGHNESS_OF_ZEROS = 10.0  # how much more often a small table with zeros has its optimum in a tiny basin


def search(descent: Descent, resume: Parameters | None = None) -> Solved:
    """The best fit of each table, and the evidence for it. `resume` takes the place of the first start."""
    return _Search(descent).run(resume)


class _Search:
    def __init__(self, descent: Descent) -> None:
        self.descent, self.options, self.k = descent, descent.options, descent.problem.model.k
        self.solved = Solved.failed(*descent.problem.shape, self.k)  # type: ignore[call-arg]
        self.ends: Ends | None = None  # of all tables
        self.best = np.full(len(descent.seeds), -1)  # each table's, among those

    def run(self, resume: Parameters | None) -> Solved:
        tables = np.arange(len(self.best))
        reached = np.empty((len(tables), 0), np.int64)  # the end of each start of each open table
        for numbers in self._rounds(resume):
            if numbers.start and self.descent.clock.expired:
                self.solved.columns["ending"][tables] = "cut_short"
                break
            reached = np.hstack([reached, *self._start(tables, numbers, resume)])
            self._conclude(tables, reached)
            if self.options.starts is None:
                stay = self._is_open(tables) & (numbers.stop < self.descent.rounds[-1])
                self._continue_from_below(tables[~stay], reached[~stay])
                tables, reached = tables[stay], reached[stay]
                if not len(tables):
                    break
        columns = self.solved.columns
        if self.options.certify == "thorough":
            self._prove(np.flatnonzero(~columns["certified"]), thorough=True)
        columns["miss_chance"][columns["certified"]] = 0
        self.solved.history.trace = self.descent.trace()
        return self.solved

    def _rounds(self, resume: Parameters | None) -> list[range]:
        if (starts := self.options.starts) is None:
            resumed = resume is not None and resume.k == self.k and not self.descent.starts_after_resume
            ends = self.descent.rounds if self.k and not resumed else [1]  # k = 0 is convex
        else:  # doubling rounds let a time limit end a very long list of starts
            ends = [*(2**power for power in range(9, 20) if 2**power < starts), starts]
        return [range(*pair) for pair in pairwise([0, *ends])]

    def _start(self, tables: np.ndarray, numbers: range, resume: Parameters | None) -> list[np.ndarray]:
        reached = []
        if resume is not None and 0 in numbers:
            reached.append(self._descend(tables, resume))
            numbers = numbers[1:]
        if numbers:
            ends, which = self.descent.explore(tables, numbers)
            owners = np.empty(len(ends.ending), np.int64)
            owners[which] = tables[:, None]
            reached.append(self._keep(owners, ends) + which)
        return reached

    def _descend(self, tables: np.ndarray, points: Parameters) -> np.ndarray:
        ends = self.descent.descend(tables, points, self.options.max_iterations)
        return self._keep(tables, ends) + np.arange(len(tables))[:, None]

    def _keep(self, tables: np.ndarray, ends: Ends) -> int:
        """Lead these ends off any saddles, and add them to the others. Gives the number of the first."""
        for attempt in range(_SADDLE_ESCAPES):
            if len(stuck := np.flatnonzero(ends.ending == Ending.SADDLE)):
                points = nudged(ends.parameters[stuck], self.descent.seeds[tables[stuck]], attempt)
                self._move_on(ends, stuck, tables[stuck], points)
        first = 0 if self.ends is None else len(self.ends.ending)
        self.ends = ends if self.ends is None else self.ends.followed_by(ends)
        return first

    def _move_on(self, ends: Ends, which: np.ndarray, tables: np.ndarray, points: Parameters) -> None:
        further = self.descent.descend(tables, points, self.options.max_iterations)
        ends[which] = replace(further, iterations=further.iterations + ends.iterations[which])

    def _conclude(self, tables: np.ndarray, reached: np.ndarray) -> None:
        ends, descent = self.ends, self.descent
        assert ends is not None
        if self.options.max_iterations is None and not descent.clock.expired:
            best = best_end(ends, reached)
            if (late := ends.ending[best] == Ending.CUT_SHORT).any():
                self._move_on(ends, best[late], tables[late], ends.parameters[best[late]])
        optima = Optima(ends, reached, descent.precision)
        ending = ends.ending[optima.best]
        if descent.clock.expired:
            ending[(ends.ending[reached] == Ending.CUT_SHORT).any(axis=1)] = Ending.CUT_SHORT
        first_kl = ends.objective[reached[:, 0]]
        if descent.problem.model.ridge_weights:
            first_kl -= descent.problem[tables].penalty.balanced(ends.parameters[reached[:, 0]])[1]
        has_zeros = isinstance(descent.problem, Problems) and descent.problem.has_zeros[tables]
        chance = miss_chance(optima.objective, optima.arrived, np.where(has_zeros, _ROUGHNESS_OF_ZEROS, 1.0))
        evidence = {
            "ending": ENDING_NAMES[ending],
            "iterations": ends.iterations[optima.best],
            "first_kl": first_kl,
            "miss_chance": np.where(optima.arrived.sum(axis=1) < descent.least_finished, np.nan, chance),
        }
        self.solved.set_columns(tables, evidence | optima.counts())
        self.solved.parameters[tables] = ends.parameters[optima.best]
        if len(self.best) == 1:
            self.solved.history.optima = optima.of_first_table()
        improved = tables[self.best[tables] != optima.best]
        self.best[tables] = optima.best
        self._prove(improved)

    def _prove(self, tables: np.ndarray, thorough: bool = False) -> None:
        """Try to certify these tables. A bound holds whichever fit gave it, so the highest is kept."""
        if len(tables):
            columns = self.solved.columns
            columns["certified"][tables], bound = self.descent.prove(
                tables, self.solved.parameters[tables], thorough
            )
            columns["lower_bound"][tables] = np.maximum(columns["lower_bound"][tables], bound)

    def _is_open(self, tables: np.ndarray) -> np.ndarray:
        """Whether each has no proof, and starts that are few or disagree."""
        columns = {name: values[tables] for name, values in self.solved.columns.items()}
        agreed = (columns["hits"] >= _ENOUGH_HITS) & (
            columns["starts"] >= _STARTS_PER_OPTIMUM * columns["optima"]
        )
        assert self.ends is not None
        arrived = self.ends.ending[self.best[tables]] <= Ending.UNBOUNDED
        return ~(agreed | (columns["certified"] & arrived))

    def _continue_from_below(self, tables: np.ndarray, reached: np.ndarray) -> None:
        """Give a last start, from the best fit at k − 1, to the tables whose best end might not beat that."""
        descent, columns = self.descent, self.solved.columns
        in_doubt = (columns["ending"][tables] != "minimum") | (columns["hits"][tables] == 1)
        due = in_doubt & ~columns["certified"][tables]
        if descent.continues_from_below and self.k > 1 and due.any() and not descent.clock.expired:
            tables, quick = tables[due], self.options.changed(certify="quick")
            problem = descent.problem[tables].with_k(self.k - 1)
            lower = search(replace(descent, problem=problem, seeds=descent.seeds[tables], options=quick))
            self._conclude(tables, np.hstack([reached[due], self._descend(tables, lower.parameters)]))
