"""The search over starts: rounds of descents, until a table's best fit is proved or its starts agree."""

from dataclasses import dataclass, replace

import numpy as np

from gslfast.options import Options
from gslfast.solvers.contract import Parameters, Problems, Solutions, Status
from gslfast.solvers.limits import Clock
from gslfast.solvers.small import schedule, starts
from gslfast.solvers.small.canonical import Arrangement, scramble
from gslfast.solvers.small.newton import Descents, descend
from gslfast.solvers.small.optima import Optima, best_start

_TRIAL_ITERATIONS = 150  # for every start; only the best one is then followed further
_SADDLE_ESCAPES = 3


def solve(problems: Problems, k: int, options: Options, clock: Clock) -> Solutions:
    """The best fit of each table, for k < min(n, m). With one table, `details["ends"]` has every start."""
    arrangement, search = _arranged(problems, k, options, clock)
    solutions, ends = search.run()
    solutions.parameters = arrangement.undo(solutions.parameters)
    if len(problems.p) == 1:
        solutions.details["ends"] = _undo(arrangement, ends)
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

    def run(self) -> tuple[Solutions, Descents]:
        """Every table's solution, and the ends of the tables that were in the last round."""
        first, *later = schedule.rounds(*self.problems.p.shape[1:], self.k, self.options.starts)
        ends = self._round(first)
        solutions = self._conclude(ends)
        open_tables = np.arange(len(self.seeds))
        for numbers in later:
            more = schedule.wants_more(solutions[open_tables], self.k, self.options.starts)
            if not more.any():
                break
            open_tables, ends = open_tables[more], ends[more]
            if self.clock.expired:
                solutions.status[open_tables] = Status.STOPPED
                break
            search = self.of(open_tables)
            ends = ends.map(lambda old, new: np.concatenate([old, new], axis=1), search._round(numbers))
            solutions[open_tables] = search._conclude(ends)
        return solutions, ends

    def _round(self, numbers: range) -> Descents:
        points = starts.numbered_starts(self.problems, self.k, self.seeds, numbers)
        if self.options.starts is None and self.k > 1 and 1 in numbers:
            # Start 1 continues from the best fit at k − 1, so kl cannot rise with k.
            lower, _ = replace(self, k=self.k - 1).run()
            points = points.map(np.array)
            points[:, numbers.index(1)] = starts.extended(lower.parameters, self.seeds)
        return self.descend_all(points, self.options.max_iterations or _TRIAL_ITERATIONS)

    def descend_all(self, points: Parameters, max_iterations: int | None) -> Descents:
        """Descend from points with axes (tables, starts), and away from any saddle that this reaches."""
        tables, count = points.a.shape[:2]
        table = np.repeat(np.arange(tables), count)
        ends = self._descend(table, points.map(_flat), max_iterations)
        for attempt in range(_SADDLE_ESCAPES):
            if len(stuck := np.flatnonzero(ends.at_saddle)):
                nudged = starts.nudged(ends.parameters[stuck], self.seeds[table[stuck]], attempt)
                ends[stuck] = self._descend(table[stuck], nudged, max_iterations)
        return ends.map(lambda each: each.reshape(tables, count, *each.shape[1:]))

    def _descend(self, table: np.ndarray, points: Parameters, max_iterations: int | None) -> Descents:
        return descend(self.problems, table, points, max_iterations, self.clock, self.options.thread_count)

    def _conclude(self, ends: Descents) -> Solutions:
        tables = np.arange(len(self.seeds))
        if self.options.max_iterations is None:
            best = best_start(ends)
            if len(late := np.flatnonzero(ends.cut_short[tables, best])):
                ends[late, best[late]] = self._descend(late, ends.parameters[late, best[late]], None)
        optima = Optima(ends)
        winner = ends[tables, optima.best]
        if self.clock.expired:
            winner.status[ends.cut_short.any(axis=1)] = Status.STOPPED
        return Solutions(
            parameters=winner.parameters,
            status=winner.status,
            starts=np.full(len(tables), ends.kl.shape[1]),
            hits=optima.hits,
            optima=optima.count,
            ties=optima.ties,
            first_kl=ends.kl[:, 0].copy(),
            certified=np.zeros(len(tables), bool),
            lower_bound=np.zeros(len(tables)),
        )
