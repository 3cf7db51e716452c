"""Search over starts, in rounds of descents, until each table's best fit is proved or its starts agree."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.solved import ENDING_NAMES, Ending, Solved
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.noise import nudged
from gslfast.solvers.optima import Optima, best_end, miss_chance

_SADDLE_ESCAPES = 3
_ROUGHNESS_OF_ZEROS = 10.0  # how much more often a table with zeros has its optimum in a tiny basin
_FIRST_LONG_ROUND = 512  # of a given number of starts. Rounds then double, so that a time limit can end them.


def search(descent: Descent, resume: Parameters | None = None) -> Solved:
    """Find the best fit of each table, and the evidence for it. `resume` takes the place of start 0."""
    return _Search(descent).run(resume)


class _Search:
    """Hold the state of one search.

    An end is where a descent ended. An array `reached` has the number of the end of each (table, start).
    """

    ends: Ends  # of all tables, once the first round has run

    def __init__(self, descent: Descent) -> None:
        """Begin a search in which no start has run, so that every table counts as failed."""
        self.descent = descent
        self.options = descent.options
        self.k = descent.problem.model.k
        tables, n, m = descent.problem.shape
        self.solved = Solved.failed(tables, n, m, self.k)
        self.best = np.full(tables, -1)  # the number of each table's best end
        self.end_count = 0

    def run(self, resume: Parameters | None) -> Solved:
        """Run the rounds, each on the tables that still need starts, and return every table's best fit."""
        tables, columns = np.arange(len(self.best)), self.solved.columns
        reached = np.empty((len(tables), 0), np.int64)
        rounds = self._rounds(resume)
        for numbers in rounds:
            if numbers.start and self.descent.clock.expired:
                columns["ending"][tables] = "cut_short"
                break
            reached = np.hstack([reached, *self._run_starts(tables, numbers, resume)])
            self._record_best(tables, reached)
            goes_on = self._needs_more_starts(tables, reached) & (numbers is not rounds[-1])
            self._finish(tables[~goes_on], reached[~goes_on])
            tables, reached = tables[goes_on], reached[goes_on]
            if not len(tables):
                break
        if self.options.certify == "thorough":
            self._prove(np.flatnonzero(~columns["certified"]), thorough=True)
        columns["miss_chance"][columns["certified"]] = 0
        if len(self.best) == 1 and self.ends.trace is not None:
            self.solved.history.trace = _named_trace(self.ends.trace[self.best[0]])
        return self.solved

    def _rounds(self, resume: Parameters | None) -> list[range]:
        """Return the numbers of the starts of each round."""
        starts = self.options.starts
        is_convex = self.k == 0
        resumes_alone = resume is not None and resume.k == self.k and not self.descent.starts_after_resume
        if starts is not None:
            totals = [starts]
            while totals[0] > _FIRST_LONG_ROUND:
                power_of_two_below = 2 ** ((totals[0] - 1).bit_length() - 1)
                totals.insert(0, power_of_two_below)
        elif is_convex or resumes_alone:
            totals = [1]
        else:
            totals = self.descent.rounds
        return [range(first, end) for first, end in pairwise([0, *totals])]

    def _run_starts(self, tables: np.ndarray, numbers: range, resume: Parameters | None) -> list[np.ndarray]:
        """Run these starts of these tables, and return the new columns of `reached`."""
        reached = []
        if resume is not None and 0 in numbers:
            reached.append(self._descend(tables, resume))
            numbers = numbers[1:]
        if numbers:
            ends, end_of_start = self.descent.explore(tables, numbers)
            table_of_end = np.empty(len(ends.ending), np.int64)
            table_of_end[end_of_start] = tables[:, None]
            reached.append(self._add_ends(table_of_end, ends) + end_of_start)
        return reached

    def _descend(self, tables: np.ndarray, points: Parameters) -> np.ndarray:
        """Descend from one point for each table, and return the new column of `reached`."""
        ends = self.descent.descend(tables, points, self.options.max_iterations)
        return self._add_ends(tables, ends) + np.arange(len(tables))[:, None]

    def _add_ends(self, tables: np.ndarray, ends: Ends) -> int:
        """Append new ends to `self.ends`, and return the number of the first.

        An end at a saddle is first perturbed and continued, up to `_SADDLE_ESCAPES` times.
        """
        for attempt in range(_SADDLE_ESCAPES):
            stuck = np.flatnonzero(ends.ending == Ending.SADDLE)
            if len(stuck):
                points = nudged(ends.parameters[stuck], self.descent.seeds[tables[stuck]], attempt)
                self._continue_from(ends, stuck, tables[stuck], points)
        first = self.end_count
        self.ends = self.ends.followed_by(ends) if first else ends
        self.end_count += len(ends.ending)
        return first

    def _continue_from(self, ends: Ends, which: np.ndarray, tables: np.ndarray, points: Parameters) -> None:
        """Descend from `points`, and put the results in place of `ends[which]`, adding up the iterations."""
        further = self.descent.descend(tables, points, self.options.max_iterations)
        further.iterations += ends.iterations[which]
        if len(self.best) == 1 and ends.trace is not None and further.trace is not None:
            for number, earlier in enumerate(ends.trace[which]):
                further.trace[number] = np.vstack([earlier[:-1], further.trace[number]])
        ends[which] = further

    def _record_best(self, tables: np.ndarray, reached: np.ndarray) -> None:
        """Record each table's best end and the evidence for it, and try to prove it if it is new."""
        ends, problem = self.ends, self.descent.problem
        optima = Optima(ends, reached, self.descent.precision)
        ending = ends.ending[optima.best]
        if self.descent.clock.expired:
            ending[(ends.ending[reached] == Ending.CUT_SHORT).any(axis=1)] = Ending.CUT_SHORT
        first_kl = ends.objective[reached[:, 0]]
        if problem.model.ridge_weights:
            first_kl -= problem.penalty[tables].balanced(ends.parameters[reached[:, 0]])[1]
        roughness = np.where(problem.has_zeros[tables], _ROUGHNESS_OF_ZEROS, 1.0)
        evidence = {
            "ending": ENDING_NAMES[ending],
            "iterations": ends.iterations[optima.best],
            "first_kl": first_kl,
            "miss_chance": miss_chance(optima.objective, optima.arrived, roughness),
        }
        self.solved.set_columns(tables, evidence | optima.counts())
        self.solved.parameters[tables] = ends.parameters[optima.best]
        if len(self.best) == 1:
            self.solved.history.optima = optima.of_first_table()

        earlier = self.best[tables]
        gain = ends.objective[earlier] - ends.objective[optima.best]
        was_at_minimum = (earlier >= 0) & (ends.ending[earlier] == Ending.MINIMUM)
        is_same = was_at_minimum & (gain <= self.descent.precision[0])
        self.best[tables] = optima.best
        self._prove(tables[(earlier != optima.best) & ~is_same])

    def _prove(self, tables: np.ndarray, thorough: bool = False) -> None:
        """Try to certify these tables. A bound holds whichever fit gave it, so the highest is kept."""
        if len(tables) and not self.options.is_rough:
            columns, objective = self.solved.columns, self.ends.objective[self.best[tables]]
            certified, bound = self.descent.prove(tables, self.solved.parameters[tables], objective, thorough)
            columns["certified"][tables] = certified
            columns["lower_bound"][tables] = np.maximum(columns["lower_bound"][tables], bound)

    def _needs_more_starts(self, tables: np.ndarray, reached: np.ndarray) -> np.ndarray:
        """Say whether each table needs more starts: it has no proof, and its starts are few or disagree."""
        if self.options.starts is not None:
            return np.ones(len(tables), bool)
        columns, objective = self.solved.columns, self.ends.objective[reached]
        agree = self.descent.do_starts_agree(
            tables, objective, columns["optima"][tables], columns["hits"][tables]
        )
        has_arrived = self.ends.ending[self.best[tables]] <= Ending.UNBOUNDED
        return ~(agree | (columns["certified"][tables] & has_arrived))

    def _finish(self, tables: np.ndarray, reached: np.ndarray) -> None:
        """Finish the tables that get no more rounds: continue their best descents if those were cut short.

        A fit that is still in doubt then gets one last start, from the best fit at k − 1.
        """
        self._continue_best(tables, reached)
        descent, columns = self.descent, self.solved.columns
        if not descent.continues_from_below or self.k < 2 or self.options.starts or descent.clock.expired:
            return
        # A doubtful fit might not beat the best one at k − 1, so that becomes a last start.
        in_doubt = (columns["ending"][tables] != "minimum") | (columns["hits"][tables] == 1)
        due = in_doubt & ~columns["certified"][tables]
        if due.any():
            tables = tables[due]
            quick = self.options.changed(certify="quick")
            problem = descent.problem[tables].with_k(self.k - 1)
            lower = search(replace(descent, problem=problem, seeds=descent.seeds[tables], options=quick))
            reached = np.hstack([reached[due], self._descend(tables, lower.parameters)])
            self._record_best(tables, reached)
            self._continue_best(tables, reached)

    def _continue_best(self, tables: np.ndarray, reached: np.ndarray) -> None:
        """Descend further from each table's best end, if the iteration limit of trial starts cut it short."""
        if self.options.max_iterations is not None or self.descent.clock.expired:
            return
        best = best_end(self.ends, reached)
        due = self.ends.ending[best] == Ending.CUT_SHORT
        if due.any():
            self._continue_from(self.ends, best[due], tables[due], self.ends.parameters[best[due]])
            self.best[tables[due]] = -1  # so that the proof is tried again
            self._record_best(tables[due], reached[due])


def _named_trace(trace: np.ndarray) -> dict[str, np.ndarray]:
    """Turn a descent's trace into the columns of `Fit.trace`."""
    seconds, objective, penalty = trace.T
    # Early values are less exact, which must not show as a rise or as a value below the last.
    objective = np.maximum(np.minimum.accumulate(objective), objective[-1])
    kl = np.maximum(objective - penalty, 0)
    return {"iteration": np.arange(len(trace)), "seconds": seconds, "kl": kl, "objective": objective}
