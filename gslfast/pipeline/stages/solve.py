"""Find the parameters of a batch's fits, and time the solver."""

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from gslfast.errors import InputError
from gslfast.kernels.jit import seconds_compiling
from gslfast.model.solved import Solved
from gslfast.pipeline.parquet import write_stream
from gslfast.pipeline.plan import Plan
from gslfast.pipeline.points import DEFAULT_SOLVER, FitRange, GridPoint
from gslfast.pipeline.rows import PARAMETERS, solved_rows, stack_of, table_of
from gslfast.pipeline.stages.catching import catching
from gslfast.pipeline.store import BatchFile
from gslfast.pipeline.table_files import check_options_unchanged, options_of
from gslfast.solvers.plugins import NAMES, load_solver

_MOST_DENSE_CELLS = 25_000_000
_MOST_WARM_UP_CELLS = 2_000


def run(plan: Plan, name: str, tables: str, output: str, threads: int = 1) -> None:
    batch, file, stopwatch, seconds = plan.batches[name], BatchFile(tables), _Stopwatch(), {}

    def rows() -> Iterator[pa.Table]:
        for fits in batch.fits:
            point, stopwatch.seconds = fits.point, 0
            print(f"{point.name or point.experiment}: grid point {point.key}, k = {point.k}", flush=True)
            for chunk in fits.chunks():
                stored = file.read(point.source_key, chunk.start, chunk.stop)
                yield (_solve_sampled if point.is_sampled else _solve_file)(chunk, stored, threads, stopwatch)
            check_options_unchanged(point)
            seconds[point.key] = stopwatch.seconds / fits.size

    points = {each.point.key: each.point.plain() for each in batch.fits}
    notes = {"seed": plan.seed, "points": points, "seconds": seconds}
    write_stream(rows(), PARAMETERS, output, batch.notes("solve") | notes)


def solved_stack(point: GridPoint, stack: np.ndarray, threads: int | None) -> Solved:
    try:
        options = options_of(point, threads)
        if options.max_seconds is not None:  # the config's limit is for each table
            options = options.changed(max_seconds=options.max_seconds * len(stack))
        return load_solver(point.solver).solve(stack, point.k, options, **point.solver_keys)
    except InputError as error:
        return _failed(str(error), *stack.shape, point.k)


class _Stopwatch:
    """Adds up the solver's time, without that of compiling or of a process's first imports."""

    def __init__(self) -> None:
        self.seconds, self._warm = 0.0, set[str]()

    def timed(self, point: GridPoint, solve: Callable[[], Solved], warm_up: Callable[[], Solved]) -> Solved:
        is_first = point.solver not in self._warm
        self._warm |= {point.solver} if point.k else set()
        is_quick = point.size[2] <= _MOST_WARM_UP_CELLS and "certify" not in point.options
        if is_first and is_quick and point.solver in NAMES:
            warm_up()
        began = time.perf_counter() - seconds_compiling()
        solved = solve()
        if point.solver in NAMES:
            self.seconds += max(time.perf_counter() - seconds_compiling() - began, 0)
        elif calls := load_solver(point.solver).call_seconds:
            # A user's function is never called in vain. Its first call counts as a usual one instead.
            self.seconds += sum(calls[1:]) + (statistics.median(calls[1:] or calls) if is_first else calls[0])
        return solved


def _solve_sampled(fits: FitRange, stored: pa.Table, threads: int, stopwatch: _Stopwatch) -> pa.Table:
    stack = stack_of(stored)
    whole, one = (partial(solved_stack, fits.point, each, threads) for each in (stack, stack[:1]))
    return solved_rows(fits, stopwatch.timed(fits.point, whole, one))


def _solve_file(fits: FitRange, stored: pa.Table, threads: int, stopwatch: _Stopwatch) -> pa.Table:
    from gslfast.fitting import solve_table

    point = fits.point
    with catching() as caught:
        if error := stored["error"][0].as_py():
            raise InputError(error)
        table = table_of(stored)
        options = options_of(point, threads, table)
        if point.solver == DEFAULT_SOLVER:
            solve = partial(solve_table, table, point.k, options)
        elif np.prod(table.shape) > _MOST_DENSE_CELLS or (table.missing is not None and table.missing.any()):
            raise InputError(f"{point.solver} needs every cell, and at most {_MOST_DENSE_CELLS:,} of them")
        else:
            solver = load_solver(point.solver)
            solve = partial(solver.solve, np.asarray(table)[None], point.k, options, **point.solver_keys)
        solved = stopwatch.timed(point, solve, solve)
    return solved_rows(fits, _failed(caught.error, 1, 0, 0, 0) if caught.error else solved, caught.warnings)


def _failed(error: str, *shape: int) -> Solved:
    solved = Solved.failed(*shape)
    solved.columns["error"][:] = error
    return solved
