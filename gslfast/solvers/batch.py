"""Fitting a stack of tables, in chunks that threads take in turn."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from gslfast.kernels.lanes import LANES
from gslfast.options import Options
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.clock import running_clock
from gslfast.solvers.dense import fit_dense
from gslfast.solvers.distributions import faults
from gslfast.solvers.fits import Fits
from gslfast.solvers.precompile import helpers_on_standby
from gslfast.solvers.shapes import check_shape, exclusion_mask
from gslfast.solvers.single import fit_table
from gslfast.solvers.sizing import TYPICAL_STARTS, is_small, iteration_cost

_CHUNK_WORK = 2e8  # starts times `iteration_cost`: enough that NumPy's overhead per call is small beside it
_CHUNK_TABLES = 1024  # and few enough for a chunk to stay in cache


def fit_stack(stack: np.ndarray, k: int, options: Options, kept: np.ndarray | None = None) -> Fits:
    """Fit each table of (tables, n, m). `kept` is False in cells to leave out, beside `options.exclude`."""
    tables, n, m = stack.shape
    check_shape((n, m), k, options)
    included = ~exclusion_mask(options.exclude, stack.shape, (n, m))
    kept = np.broadcast_to(included if kept is None else included & kept, stack.shape)
    fits = Fits.failed(tables, n, m, k)
    small = is_small(n, m, k, options.equal_scores)
    work = iteration_cost(n, m, min(k, n - 1, m - 1)) * (options.starts or TYPICAL_STARTS)
    alone = not small or options.certify == "thorough"
    chunks = _chunks(tables, _CHUNK_WORK if alone else min(work, _CHUNK_WORK / LANES), options.thread_count)
    threads = min(options.thread_count, len(chunks))
    chunk_options = options if threads <= 1 else replace(options, threads=1)

    def fit_chunk(chunk: slice) -> None:
        values = np.ascontiguousarray(stack[chunk], np.float64)
        if small:
            part = fit_dense(values, kept[chunk], k, chunk_options, clock)
        elif error := faults(values, kept[chunk])[0]:
            fits.columns["error"][chunk] = error
            return
        else:
            excluded = np.argwhere(~kept[chunk][0])
            part = fit_table(np.nan_to_num(values[0]), excluded, k, chunk_options, clock).fits
        fits.set_columns(chunk, part.columns)
        fits.parameters[chunk] = part.parameters

    # The clock expires first on the way out, so Ctrl-C does not wait for whole chunks.
    with (
        helpers_on_standby(n, m, k, options) if small else nullcontext(),
        one_blas_thread(),
        ThreadPoolExecutor(max(threads, 1)) as pool,
        running_clock(options.max_seconds) as clock,
    ):
        list((pool.map if threads > 1 else map)(fit_chunk, chunks))
    return fits


def _chunks(tables: int, work_per_table: float, threads: int) -> list[slice]:
    """Chunks of equal size, the same number for each thread."""
    most = min(_CHUNK_TABLES, max(1, int(_CHUNK_WORK / work_per_table)))
    count = -(-tables // most)
    if tables * work_per_table > _CHUNK_WORK / 20:
        count = min(tables, -(-count // threads) * threads)
    return [slice(tables * i // count, tables * (i + 1) // count) for i in range(count)]
