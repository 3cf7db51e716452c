"""Find the parameters of a batch's fits, time the solver, and measure the steps that it records."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from gslfast.common.errors import InputError
from gslfast.common.options import Options
from gslfast.common.text import printable
from gslfast.fitting import solve_table
from gslfast.measures.measure import measure_stack
from gslfast.model.parameters import Parameters
from gslfast.model.solved import Solved
from gslfast.pipeline.points import FitRange, GridPoint, check_unchanged
from gslfast.pipeline.rows import PARAMETERS, STEPS, WHOLES, as_lists, solved_rows, stack_of, table_of
from gslfast.pipeline.stages.job import JobFile, Progress, catching
from gslfast.pipeline.stages.sample import table_rows
from gslfast.pipeline.store import BatchFile, write_stream, writing
from gslfast.solvers.plugins import DEFAULT_SOLVER
from gslfast.solvers.plugins.solver import Solver
from gslfast.solvers.plugins.steps import Step, recorded_steps
from gslfast.solvers.plugins.user import UserSolver

_MOST_DENSE_CELLS = 25_000_000
_MOST_WARM_UP_CELLS = 2_000
_SCORED_CELLS, _SCORED_SECONDS = 2**19, 10  # steps are measured when this many cells or seconds have gathered
_MOST_TRACED_ITERATIONS = 2_000


def solve(job: JobFile, tables: str, parameters: str, traces: str) -> None:
    """Write the parameters of each fit, and the recorded steps of each solver that yields."""
    file = BatchFile(tables)
    solving = _Solving(job)
    traced = [each for each in job.fits if each.point.may_yield_steps]
    ranges = [(each.point.key, each.start, each.stop) for each in traced]
    seconds: dict[str, float] = {}

    def rows(write_steps: Any) -> Iterator[pa.Table]:
        """Solve the batch by chunks, yield their rows of parameters, and pass steps to `write_steps`."""
        for fits in job.fits:
            point = fits.point
            print(f"{point.name or point.experiment}: grid point {point.key}, k = {point.k}", flush=True)
            job.watch(point.own_solver)
            solver = Solver(point.solver, point.solver_keys, point.stack)
            for chunk in fits.chunks(job.threads):
                own_tables = file.read(point.source_key, chunk.start, chunk.stop)
                solved, steps = solving.solve(chunk, own_tables, solver)
                if point.may_yield_steps:
                    write_steps(steps)
                yield solved
            check_unchanged(point.option_files)
            if point.own_solver:
                solver.seconds -= UserSolver.of(point.own_solver).compiling_seconds()
            seconds[point.key] = solver.seconds / fits.size

    with writing(traces, STEPS, {"fits": ranges}) as write_steps:
        write_stream(rows(write_steps), PARAMETERS, parameters, {"fits": job["fits"], "seconds": seconds})


def trace_solver(job: JobFile, traces: str) -> None:
    """Write the steps of solvers that yield none, by running their first start under growing limits."""
    solving = _Solving(job)

    def rows() -> Iterator[pa.Table]:
        """Trace the batch's fits a chunk at a time, and yield their rows of steps."""
        for fits in job.fits:
            for chunk in fits.chunks(job.threads):
                yield solving.trace_by_limits(chunk, table_rows(job, chunk))
            check_unchanged(fits.point.option_files)

    write_stream(rows(), STEPS, traces, {"fits": job["fits"]})


def solved_stack(point: GridPoint, stack: np.ndarray, solver: Solver, threads: int | None) -> Solved:
    """Solve sampled tables. Options that do not suit them give `failed` rows."""
    try:
        return solver.solve(stack, point.k, point.stack_options(threads))
    except InputError as error:
        return _failed(str(error), *stack.shape, point.k)


def _failed(error: str, *shape: int) -> Solved:
    """Make a result in which every fit failed with this error. `shape` is tables, rows, columns and k."""
    solved = Solved.failed(*shape)
    solved.columns["error"][:] = error
    return solved


class _Solving:
    """Solves the chunks of one job, and logs its progress."""

    def __init__(self, job: JobFile) -> None:
        """Start the job's progress log, with no solver warmed up yet."""
        self._threads = job.threads
        self._progress = Progress(sum(each.point.seconds * each.size for each in job.fits))
        self._warm: set[str] = set()

    def solve(self, fits: FitRange, tables: pa.Table, solver: Solver) -> tuple[pa.Table, pa.Table]:
        """Solve a chunk, and return its rows of parameters and of steps."""
        point = fits.point
        trace = _Trace(fits, self._progress)
        solver.on_step = trace.add
        solver.on_tables_done = trace.count_done
        solver.on_iteration = partial(self._log_iteration, point)
        done_after = self._progress.done + point.seconds * fits.size
        if point.is_sampled:
            stack = stack_of(tables)
            self._warm_up(point, stack)
            with suppress(InputError):  # the fits then fail for the same reason
                trace.measure_on(stack, point.stack_options(self._threads))
            rows = solved_rows(fits, solved_stack(point, stack, solver, self._threads))
        else:
            with catching() as caught:
                solved = self._solve_file(point, _table(tables), solver, trace)
            if caught.error:
                solved = _failed(caught.error, 1, 0, 0, 0)
            rows = solved_rows(fits, solved, caught.warnings)
        self._progress.done = done_after
        self._progress.report()
        return rows, trace.rows()

    def _solve_file(self, point: GridPoint, table: Any, solver: Solver, trace: "_Trace") -> Solved:
        """Solve a user's table: as `fit` does if the solver is gsl, and otherwise as a stack of one."""
        if point.solver == DEFAULT_SOLVER:
            options = point.fit_options(self._threads, table)
            if self._is_worth_warming(point):
                solve_table(table, point.k, options)
            return solver.timed(lambda: solve_table(table, point.k, options, solver.on_iteration))
        stack = _dense(point, table)
        options = point.stack_options(self._threads, table)
        if self._is_worth_warming(point):
            Solver(point.solver, point.solver_keys).solve(stack, point.k, options)
        trace.measure_on(stack, options)
        return solver.solve(stack, point.k, options)

    def trace_by_limits(self, fits: FitRange, tables: pa.Table) -> pa.Table:
        """Record where the first start stands after 1, 2, 3, 5, … iterations, and then the whole search."""
        point = fits.point
        trace = _Trace(fits, self._progress)
        with catching() as caught:
            table = None if point.is_sampled else _table(tables)
            stack = stack_of(tables) if table is None else _dense(point, table)
            options = point.stack_options(self._threads, table)
            if table is not None and point.solver == DEFAULT_SOLVER and options.ridge is None:
                chosen = solve_table(table, point.k, point.fit_options(self._threads, table)).columns["ridge"]
                options = options.changed(ridge=float(chosen[0]))
            trace.measure_on(stack, options)
            _follow_first_start(point, stack, options, trace)
        if caught.error:
            print(printable(f"no steps for {point.name or point.experiment}: {caught.error}"), flush=True)
        self._progress.done += point.seconds * fits.size
        self._progress.report()
        return trace.rows()

    def _log_iteration(self, point: GridPoint, iteration: int, loss: float) -> None:
        """Report a fit's iteration and loss in the job's progress log."""
        name = point.name or point.experiment
        self._progress.report(f"{name} at k = {point.k}: iteration {iteration}, loss {loss:.8g}")

    def _warm_up(self, point: GridPoint, stack: np.ndarray) -> None:
        """Solve the first table once, untimed, if the solver needs a warm-up."""
        if self._is_worth_warming(point):
            solved_stack(point, stack[:1], Solver(point.solver, point.solver_keys), self._threads)

    def _is_worth_warming(self, point: GridPoint) -> bool:
        """Say whether to run an untimed warm-up fit: if the table is small and a built-in solver new.

        Unless k is 0, the solver counts as warmed up from this call on.
        """
        is_quick = point.size[2] <= _MOST_WARM_UP_CELLS and "certify" not in point.options
        is_due = is_quick and not point.own_solver and point.solver not in self._warm
        if point.k:
            self._warm.add(point.solver)
        return is_due


def _follow_first_start(point: GridPoint, stack: np.ndarray, options: Options, trace: "_Trace") -> None:
    """Time the first start under growing limits of iterations, and add where it ends to the trace."""

    def timed(**changes: Any) -> tuple[Solved, float]:
        """Solve the stack with these options changed, and return the result and the seconds per table."""
        solver = Solver(point.solver, point.solver_keys)
        solved = solver.solve(stack, point.k, options.changed(**changes))
        return solved, solver.seconds / len(stack)

    first_start, _ = timed(starts=1)  # which is also the warm-up
    whole, whole_seconds = timed()
    fitted = whole.columns["ending"] != "failed"
    moving = fitted & (point.k > 0)
    last_step = np.zeros(len(stack), int)
    steps = []
    for limit in recorded_steps(options.max_iterations or _MOST_TRACED_ITERATIONS):
        if not moving.any():
            break
        solved, seconds = timed(starts=1, max_iterations=limit)
        tables = np.flatnonzero(moving)
        steps.append((tables, Step(limit, seconds, solved.parameters[tables])))
        last_step[tables] = limit
        if point.solver == DEFAULT_SOLVER:  # no other solver counts its iterations
            moving &= limit < first_start.columns["iterations"]
        moving &= ~_are_alike(solved.parameters, first_start.parameters)
    for number, (tables, step) in enumerate(steps):
        # A longer run does this one's work too, so if it was quicker, this one was disturbed.
        seconds = min(whole_seconds, *(later.seconds for _, later in steps[number:]))
        trace.add(tables, step._replace(seconds=seconds))
    last_step = np.maximum(last_step + 1, whole.columns["iterations"])
    for step in np.unique(last_step[fitted]):
        tables = np.flatnonzero(fitted & (last_step == step))
        trace.add(tables, Step(int(step), whole_seconds, whole.parameters[tables]))


def _are_alike(one: Parameters, other: Parameters) -> np.ndarray:
    """Say, for each table, whether two fits have nearly the same scores f and g."""
    close = np.isclose(one.f, other.f, atol=1e-6, equal_nan=True).all(axis=(1, 2))
    return close & np.isclose(one.g, other.g, atol=1e-6, equal_nan=True).all(axis=(1, 2))


def _table(row: pa.Table) -> Any:
    """Convert a stored row to the user's table, or raise the error that reading it gave."""
    if error := row["error"][0].as_py():
        raise InputError(error)
    return table_of(row)


def _dense(point: GridPoint, table: Any) -> np.ndarray:
    """Convert a user's table to a stack of one, for a solver that needs every cell."""
    if math.prod(table.shape) > _MOST_DENSE_CELLS or (table.missing is not None and table.missing.any()):
        raise InputError(f"{point.solver} needs every cell, and at most {_MOST_DENSE_CELLS:,} of them")
    return np.asarray(table)[None]


class _Trace:
    """Gathers a chunk's recorded steps, and has them measured by the code that measures the fits."""

    def __init__(self, fits: FitRange, progress: Progress) -> None:
        """Start an empty trace for a chunk of fits."""
        self._fits = fits
        self._progress = progress
        self._waiting: list[tuple[np.ndarray, Step]] = []
        self._waiting_tables = 0
        self._due = time.monotonic() + _SCORED_SECONDS
        self._measured: list[np.ndarray] = []  # with the columns table, step, seconds, kl and objective

    def measure_on(self, stack: np.ndarray, options: Options) -> None:
        """Set the tables and the options against which the recorded steps are measured."""
        self._stack = stack
        self._options = options.changed(certify="quick")

    def add(self, tables: np.ndarray, step: Step) -> None:
        """Record one step of these tables."""
        self._waiting.append((tables, step))
        self._waiting_tables += len(tables)
        if self._waiting_tables * self._stack[0].size >= _SCORED_CELLS or time.monotonic() >= self._due:
            self._measure()
            point, objective = self._fits.point, np.median(self._measured[-1][-len(tables) :, -1])
            name = point.name or point.experiment
            self._progress.report(f"{name} by {point.solver}: step {step.number}, loss {objective:.8g}")

    def count_done(self, tables: int) -> None:
        """Log that the solver has finished more tables."""
        self._progress.done += self._fits.point.seconds * tables
        self._progress.report()

    def rows(self) -> pa.Table:
        """Return a row for each table, with a list of its steps in each column."""
        self._measure()
        steps = np.concatenate([np.empty((0, 5)), *self._measured])
        steps = steps[np.isfinite(steps[:, 4])]
        table, step, *reals = steps[np.argsort(steps[:, 0], kind="stable")].T
        lengths = np.bincount(table.astype(int), minlength=self._fits.size)
        columns = [
            as_lists(step.astype(int), WHOLES, lengths),
            *(as_lists(each, lengths=lengths) for each in reals),
        ]
        return pa.Table.from_arrays(columns, schema=STEPS)

    def _measure(self) -> None:
        """Compute `kl` and the objective of the waiting steps, all in one stack."""
        if not self._waiting:
            return
        tables = np.concatenate([tables for tables, _ in self._waiting])
        sizes = [len(tables) for tables, _ in self._waiting]
        numbers = np.repeat([step.number for _, step in self._waiting], sizes)
        seconds = np.repeat([step.seconds for _, step in self._waiting], sizes)
        first, *others = (step.parameters for _, step in self._waiting)
        solved = Solved.of(first.followed_by(*others))
        columns = measure_stack(self._stack[tables], self._fits.point.k, self._options, solved).columns
        self._measured.append(
            np.column_stack([tables, numbers, seconds, columns["kl"], columns["objective"]])
        )
        self._waiting, self._waiting_tables = [], 0
        self._due = time.monotonic() + _SCORED_SECONDS
