"""Run any solver that a config can name: gslfast's search, four others, or a user's own file.

Each gives a `Solved`, which the measures then judge alike.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.grids import Keys
from gslfast.common.options import Options
from gslfast.common.text import suggestion
from gslfast.common.user_code import user_file
from gslfast.model.distributions import faults, is_probabilities, normalised, smoothed
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import kept_cells
from gslfast.model.solved import Solved
from gslfast.solvers.plugins import networks, spectral
from gslfast.solvers.plugins.steps import Step
from gslfast.solvers.plugins.user import UserSolver, entry_point

DEFAULT_SOLVER = "gsl"
# Each takes distributions without empty lines and k, and by name any of `counts`, the options and its keys.
_BUILT_IN: dict[str, Callable[..., Any]] = {
    "softmax": networks.softmax,
    "adam": networks.adam,
    "correspondence": spectral.correspondence,
    "pmi_svd": spectral.pmi_svd,
}
NAMES = (DEFAULT_SOLVER, *_BUILT_IN)
# These yield no steps, but take `starts` and `max_iterations`, so they are traced by solving again.
TRACED_BY_LIMITS = (DEFAULT_SOLVER, "softmax")
_SUPPLIED = ("counts", "total")  # arguments that a solver may ask for, and no config gives
_STACK_TABLES, _STACK_CELLS = 256, 2**16


@dataclass(frozen=True)
class Signature:
    """What a solver takes. `stack` gives the number of tables in each call of any `solve_many`."""

    name: str
    arguments: Keys
    stack: Callable[[int], int] | None = None  # from the cells of one table

    @property
    def keys(self) -> Keys:
        """Return the arguments that only this solver has."""
        return self.arguments.without(Options.model_fields)

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Refuse an option that changes the model, unless the solver has an argument of that name."""
        if self.name == DEFAULT_SOLVER:
            return
        for name, value in options.items():
            is_ignored = name in Options.that_change("model") and name not in self.arguments
            if is_ignored or (name, value) == ("ridge", "auto"):
                raise InputError(f"the solver {self.name} cannot fit with `{name}: {value}`")


def signature(source: str) -> Signature:
    """Inspect a built-in solver, given its name, or the user's own, given the path of its `.py` file."""
    if source == DEFAULT_SOLVER:
        return Signature(source, Keys(source, {}, {}))
    if source in _BUILT_IN:
        return Signature(source, Keys.of(source, _BUILT_IN[source], 2, networks.LIMITS).without(_SUPPLIED))
    if not source.endswith(".py"):
        hint = suggestion(source, [*NAMES, "the path of a .py file"])
        raise InputError(f"unknown solver {source!r}; {hint}")
    name = Path(source).stem
    if name in NAMES:
        raise InputError(f"a built-in solver is called {name} too; rename {source}")
    module = user_file(source).module
    function, takes_stack = entry_point(module, source)
    arguments = Keys.of(name, function, 3, getattr(module, "LIMITS", None)).without(["total"])
    if not takes_stack:
        return Signature(name, arguments)
    stack = getattr(module, "STACK", None)
    if stack is not None and not (type(stack) is int and 1 <= stack <= 100_000):
        raise InputError(f"{source}: STACK must be a whole number from 1 to 100,000, not {stack!r}")
    return Signature(name, arguments, lambda cells: stack or min(_STACK_TABLES, _STACK_CELLS // cells or 1))


class Solver:
    """A solver with values for its keys. `seconds` adds up its own time, without compiling or scoring."""

    def __init__(self, source: str, keys: Mapping[str, Any], stack: int | None = None) -> None:
        self.source = source
        self.seconds = 0.0
        self.on_step: Callable[[np.ndarray, Step], None] = lambda tables, step: None
        self.on_tables_done: Callable[[int], None] = lambda count: None
        self._keys = dict(keys)
        self._stack = stack

    def solve(self, stack: np.ndarray, k: int, options: Options) -> Solved:
        """Solve each table. One that defeats the solver has its `error`, and costs the others nothing."""
        if self.source == DEFAULT_SOLVER:
            from gslfast.solvers.solve import solve_stack  # checking a config needs no Numba

            if options.max_seconds is not None:  # the limit is for each table
                options = options.changed(max_seconds=options.max_seconds * len(stack))
            solved = self.timed(lambda: solve_stack(stack, k, options))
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
        began = _working_time()
        solved = work()
        self.seconds += max(_working_time() - began, 0)
        return solved

    def _groups(
        self, tables: np.ndarray, p: np.ndarray, totals: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the tables of each call, with their rows and columns. A user's function gets whole tables."""
        _, n, m = p.shape
        if self.source not in NAMES:
            stack_numbers = tables // (self._stack or 1)
            for group in np.split(tables, np.flatnonzero(np.diff(stack_numbers)) + 1) if len(tables) else ():
                yield group, np.arange(n), np.arange(m)
            return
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
        """Make one call, and yield the steps that it records. The last one is the fit."""
        given = {name: value for name, value in options.given.items() if value is not None}
        limit = None if options.max_seconds is None else options.max_seconds * len(p)
        if self.source not in NAMES:
            arguments = given | self._keys
            yield from UserSolver.of(self.source).steps(p, counts, totals, k, options.seed, arguments, limit)
            return
        function = _BUILT_IN[self.source]
        offered = given | self._keys | {"counts": counts, "seed": options.seed}
        arguments = {name: offered[name] for name in Keys.of("", function, 2) if name in offered}
        began = _working_time()
        result = function(p, min(k, *p.shape[1:]), **arguments)
        seconds = 0.0
        for number, parameters in [(0, result)] if isinstance(result, Parameters) else result:
            seconds += max(_working_time() - began, 0)
            yield Step(number, seconds, parameters)
            if limit is not None and seconds >= limit:
                return
            began = _working_time()


def _working_time() -> float:
    """Read a clock that stands still while kernels are compiled or loaded."""
    from gslfast.kernels.jit import seconds_compiling  # checking a config needs no Numba

    return time.perf_counter() - seconds_compiling()
