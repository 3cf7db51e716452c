"""The search over starts: rounds of descents, until a table's best fit is proved or its starts agree."""

from dataclasses import dataclass, replace

import numpy as np

from gslfast.options import Options
from gslfast.solvers.certificate import certify
from gslfast.solvers.clock import Clock
from gslfast.solvers.contract import Descents, Parameters, Problems, Solutions, Status
from gslfast.solvers.optima import best_start, conclude
from gslfast.solvers.small import schedule, starts
from gslfast.solvers.small.canonical import Arrangement, scramble
from gslfast.solvers.small.newton import descend

_TRIAL_ITERATIONS = 150  # for every start; only the best one is then followed further
_SADDLE_ESCAPES = 3


def solve(
    problems: Problems, k: int, options: Options, clock: Clock, resume: Parameters | None = None
) -> Solutions:
    """The best fit of each table, for k < min(n, m). `resume` takes the place of the first start.

    With one table, `history.ends` has the end of every start.
    """
    arrangement, search = _arranged(problems, k, options, clock)
    solutions, ends = search.run(resume and arrangement.apply_to(resume))
    if options.certify == "thorough":
        search.prove(solutions, np.flatnonzero(~solutions.certified), thorough=True)
    solutions.miss_chance[solutions.certified] = 0
    solutions.parameters = arrangement.undo(solutions.parameters)
    if len(problems.p) == 1:
        solutions.history.ends = _undo(arrangement, ends)
    return solutions


def explore(problems: Problems, k: int, options: Options) -> Descents:
    """Where each of `options.starts` starts ends, with axes (tables, starts)."""
    arrangement, search = _arranged(problems, k, options, Clock())
    first = starts.numbered_starts(search.problems, k, search.seeds, range(options.starts or 1))
    return _undo(arrangement, search.descend_all(first, options.max_iterations))


def _arranged(problems: Problems, k: int, options: Options, clock: Clock) -> tuple[Arrangement, "_Search"]:
    arrangement = Arrangement.of(problems)
    seeds = scramble(arrangement.content + scramble(np.array([options.seed], np.uint64)))
    return arrangement, _Search(arrangement.apply(problems), seeds, k, options, clock)


def _undo(arrangement: Arrangement, ends: Descents) -> Descents:
    tables, count = ends.kl.shape
    flat = arrangement[np.repeat(np.arange(tables), count)].undo(ends.parameters.map(_flat))
    return replace(ends, parameters=flat.map(lambda each: each.reshape(tables, count, *each.shape[1:])))


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


@dataclass
class _Search:
    problems: Problems
    seeds: np.ndarray
    k: int
    options: Options
    clock: Clock

    def of(self, tables: np.ndarray) -> "_Search":
        return replace(self, problems=self.problems[tables], seeds=self.seeds[tables])

    def run(self, resume: Parameters | None = None) -> tuple[Solutions, Descents]:
        """Every table's solution, and the ends of the tables that were in the last round."""
        _, n, m = self.problems.p.shape
        first, *later = schedule.rounds(n, m, self.k, self.options.starts)
        ends = self._round(first, resume)
        solutions = self._conclude(ends)
        open_tables = np.arange(len(self.seeds))
        self.prove(solutions, open_tables)
        for numbers in later:
            more = schedule.wants_more(solutions[open_tables]) | (self.options.starts is not None)
            if not more.any():
                break
            open_tables, ends = open_tables[more], ends[more]
            if self.clock.expired:
                solutions.status[open_tables] = Status.STOPPED
                break
            search = self.of(open_tables)
            ends = ends.map(lambda old, new: np.concatenate([old, new], axis=1), search._round(numbers))
            latest = search._conclude(ends)
            latest.lower_bound = solutions.lower_bound[open_tables]
            solutions[open_tables] = latest
            self.prove(solutions, open_tables[best_start(ends) >= numbers.start])
        return solutions, ends

    def prove(self, solutions: Solutions, tables: np.ndarray, thorough: bool = False) -> None:
        """Try to certify these tables' fits. A bound holds whichever fit gave it, so the best is kept."""
        if len(tables):
            fitted = self.problems[tables], solutions.parameters[tables]
            solutions.certified[tables], bound = certify(*fitted, thorough=thorough, clock=self.clock)
            solutions.lower_bound[tables] = np.maximum(solutions.lower_bound[tables], bound)

    def _round(self, numbers: range, resume: Parameters | None = None) -> Descents:
        points = starts.numbered_starts(self.problems, self.k, self.seeds, numbers)
        if resume is not None:
            points[:, 0] = starts.extended(resume, self.k, self.seeds)
        if self.options.starts is None and self.k > 1 and 1 in numbers:
            # Start 1 continues from the best fit at k − 1, so kl cannot rise with k.
            lower, _ = replace(self, k=self.k - 1).run()
            points[:, numbers.index(1)] = starts.extended(lower.parameters, self.k, self.seeds)
        # Sweeps would leave the first start too near an exact fit for Newton steps to finish.
        rough = numbers.start > 0
        return self.descend_all(points, self.options.max_iterations or _TRIAL_ITERATIONS, rough)

    def descend_all(self, points: Parameters, max_iterations: int | None, rough: bool = True) -> Descents:
        """Descend from points with axes (tables, starts), and away from any saddle that this reaches."""
        tables, count = points.a.shape[:2]
        table = np.repeat(np.arange(tables), count)
        ends = self._descend(table, points.map(_flat), max_iterations, rough)
        for attempt in range(_SADDLE_ESCAPES):
            if len(stuck := np.flatnonzero(ends.at_saddle)):
                nudged = starts.nudged(ends.parameters[stuck], self.seeds[table[stuck]], attempt)
                ends[stuck] = self._descend(table[stuck], nudged, max_iterations)
        return ends.map(lambda each: each.reshape(tables, count, *each.shape[1:]))

    def _descend(
        self, table: np.ndarray, points: Parameters, max_iterations: int | None, rough: bool = False
    ) -> Descents:
        return descend(
            self.problems, table, points, max_iterations, self.clock, self.options.thread_count, rough
        )

    def _conclude(self, ends: Descents) -> Solutions:
        tables = np.arange(len(self.seeds))
        if self.options.max_iterations is None:
            best = best_start(ends)
            if len(late := np.flatnonzero(ends.cut_short[tables, best])):
                ends[late, best[late]] = self._descend(late, ends.parameters[late, best[late]], None)
        return conclude(ends, self.clock, self.problems.has_zeros)
