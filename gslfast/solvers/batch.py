"""Fitting a stack of tables, in chunks that threads take in turn."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.solvers.dense import fit_dense
from gslfast.solvers.fits import Fits
from gslfast.solvers.limits import running_clock
from gslfast.solvers.small.newton import iteration_cost

_CHUNK_WORK = 2e8  # starts times `iteration_cost`: enough that NumPy's overhead per call is small beside it
_CHUNK_TABLES = 2048  # and few enough for a chunk to stay in cache
_TYPICAL_STARTS = 32


def fit_stack(stack: np.ndarray, k: int, options: Options, kept: np.ndarray | None = None) -> Fits:
    """Fit each table of (tables, n, m). `kept` is False in cells to leave out, beside `options.exclude`."""
    tables, n, m = stack.shape
    included = ~exclusion_mask(options.exclude, (n, m), stack.shape)
    kept = np.broadcast_to(included if kept is None else included & kept, stack.shape)
    fits = Fits.failed(tables, n, m, k)
    chunks = _chunks(tables, iteration_cost(n, m, min(k, n - 1, m - 1)) * (options.starts or _TYPICAL_STARTS), options.thread_count)
    threads = min(options.thread_count, len(chunks))
    chunk_options = options if threads <= 1 else replace(options, threads=1)

    def fit_chunk(chunk: slice) -> None:
        part = fit_dense(np.ascontiguousarray(stack[chunk], np.float64), kept[chunk], k, chunk_options, clock)
        fits.set_columns(chunk, part.columns)
        fits.parameters[chunk] = part.parameters

    # The clock expires first on the way out, so Ctrl-C does not wait for whole chunks.
    with ThreadPoolExecutor(max(threads, 1)) as pool, running_clock(options.max_seconds) as clock:
        list((pool.map if threads > 1 else map)(fit_chunk, chunks))
    return fits


def exclusion_mask(exclude: object, *shapes: tuple[int, ...]) -> np.ndarray:
    """The option `exclude` as a boolean array with one of these shapes."""
    n, m = shapes[0][-2:]
    if exclude is None:
        return np.zeros((n, m), bool)
    if isinstance(exclude, str):
        if n != m:
            raise InputError(f"exclude='diagonal' needs a square table, not {n} x {m}")
        return np.eye(n, dtype=bool)
    mask = np.asarray(exclude)
    if mask.shape not in shapes:
        raise InputError(f"the mask for exclude has shape {mask.shape}, but the table has {shapes[0]}")
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise InputError("the mask for exclude must hold only true and false")
    return mask.astype(bool, copy=False)


def _chunks(tables: int, work_per_table: float, threads: int) -> list[slice]:
    """Chunks of equal size, the same number for each thread."""
    most = min(_CHUNK_TABLES, max(1, int(_CHUNK_WORK / work_per_table)))
    count = -(-tables // most)
    if tables * work_per_table > _CHUNK_WORK / 20:
        count = min(tables, -(-count // threads) * threads)
    return [slice(tables * i // count, tables * (i + 1) // count) for i in range(count)]
