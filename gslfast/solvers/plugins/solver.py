"""Run any solver that a config can name. Each gives a `Solved`, which the measures then judge alike."""

from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.grids import Keys
from gslfast.common.options import Options
from gslfast.model.distributions import faults, is_probabilities, normalised, smoothed
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import kept_cells
from gslfast.model.solved import Solved
from gslfast.solvers.clock import working_time
from gslfast.solvers.plugins import BUILT_IN, DEFAULT_SOLVER, NAMES, networks
from gslfast.solvers.plugins.steps import Step
from gslfast.solvers.plugins.user import UserSolver
from gslfast.solvers.solve import solve_stack


class Solver:
    """A solver with values for its keys. `seconds` adds up its own time, without compiling or scoring."""

    def __init__(self, source: str, keys: Mapping[str, Any], stack: int | None = None) -> None:
        """Set up the solver of this name or path, with no time spent and callbacks that do nothing."""
        self.source = source
        self.seconds = 0.0
        self.on_step: Callable[[np.ndarray, Step], None] = lambda tables, step: None
        self.on_tables_done: Callable[[int], None] = lambda count: None
        self.on_iteration: Callable[[int, float], None] = lambda iteration, loss: None
        self._keys = dict(keys)
        self._stack = stack

    def solve(self, stack: np.ndarray, k: int, options: Options) -> Solved:
        """Solve each table of a stack. A table that fails gets an `error`, without stopping the rest."""
        if self.source == DEFAULT_SOLVER:
            if options.max_seconds is not None:  # the limit is for each table
                options = options.changed(max_seconds=options.max_seconds * len(stack))
            solved = self.timed(lambda: solve_stack(stack, k, options, progress=self.on_iteration))
            self.on_tables_done(len(stack))
            return solved

        _, n, m = stack.shape
        kept = kept_cells(stack.shape, options)
        counts = stack * kept
        errors = faults(counts)
        sound = np.flatnonzero(~errors.astype(bool))
        p = np.zeros(stack.shape)
        p[sound] = smoothed(normalised(counts[sound]), kept[sound], options.smoothing)
        totals = counts.sum(axis=(1, 2))
        totals[is_probabilities(totals)] = 1

        parameters = Parameters.filled(np.nan, len(stack), n, m, k)
        for tables, rows, columns in self._groups(sound, p, stack.sum(axis=(1, 2))):
            cells = np.ix_(tables, rows, columns)
            seconds = 0.0
            try:
                for step in self._steps(p[cells], stack[cells], totals[tables], k, options):
                    seconds = step.seconds
                    parameters.place(tables, rows[None], columns[None], step.parameters)
                    errors[tables] = step.errors
                    running = tables[~errors[tables].astype(bool)]
                    if step.number and len(running):
                        self.on_step(running, Step(step.number, seconds / len(tables), parameters[running]))
            except InputError as error:
                errors[tables] = str(error)
            self.seconds += seconds
            self.on_tables_done(len(tables))
        failed = np.flatnonzero(errors.astype(bool))
        parameters[failed] = Parameters.filled(np.nan, len(failed), n, m, k)
        return Solved.of(parameters, errors)

    def timed(self, work: Callable[[], Solved]) -> Solved:
        """Call `work`, and add its time to `seconds`."""
        began = working_time()
        solved = work()
        self.seconds += max(working_time() - began, 0)
        return solved

    def _groups(
        self, tables: np.ndarray, p: np.ndarray, totals: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the tables of each call, with their rows and columns. A user's function gets whole tables."""
        _, n, m = p.shape
        if self.source not in NAMES:
            for _, group in groupby(tables, lambda table: table // (self._stack or 1)):
                yield np.array(list(group)), np.arange(n), np.arange(m)
            return
        # A built-in solver takes tables with the same empty lines and total, and all or none with zeros.
        kinds = np.column_stack([p.any(axis=2), p.any(axis=1), p.all(axis=(1, 2)), totals.round()])[tables]
        distinct, kind_of = np.unique(kinds, axis=0, return_inverse=True)
        for number, kind in enumerate(distinct):
            alike = tables[kind_of.ravel() == number]
            size = networks.tables_at_once(kind[-1]) if self.source == "adam" else len(alike)
            for first in range(0, len(alike), size):
                yield alike[first : first + size], np.flatnonzero(kind[:n]), np.flatnonzero(kind[n : n + m])

    def _steps(
        self, p: np.ndarray, counts: np.ndarray, totals: np.ndarray, k: int, options: Options
    ) -> Iterator[Step]:
        """Call the solver once on these tables, and yield its recorded steps. The last one is the fit."""
        given = {name: value for name, value in options.given.items() if value is not None}
        limit = None if options.max_seconds is None else options.max_seconds * len(p)
        if self.source not in NAMES:
            arguments = given | self._keys
            yield from UserSolver.of(self.source).steps(p, counts, totals, k, options.seed, arguments, limit)
            return
        function = BUILT_IN[self.source]
        offered = given | self._keys | {"counts": counts, "seed": options.seed}
        arguments = {name: offered[name] for name in Keys.of("", function, 2) if name in offered}
        began = working_time()
        result = function(p, min(k, *p.shape[1:]), **arguments)
        steps = [(0, result)] if isinstance(result, Parameters) else result
        seconds = 0.0
        for number, parameters in steps:
            seconds += max(working_time() - began, 0)
            yield Step(number, seconds, parameters)
            if limit is not None and seconds >= limit:
                return
            began = working_time()
