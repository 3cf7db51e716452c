"""Work through a stack of tables in chunks, which threads take in turn."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from gslfast.common.options import Options
from gslfast.model.model import Model
from gslfast.model.preparation import Prepared, kept_cells, prepare_stack
from gslfast.model.solved import Solved
from gslfast.solvers.blas import one_blas_thread

Results = TypeVar("Results", bound=Solved)

_CHUNK_CELLS = 100_000  # enough to hide NumPy's overhead per call, and few enough to stay in cache
_CHUNK_STARTS = 131_072
_CELLS_PER_THREAD = 2_000  # fewer cells are not worth a thread


def in_chunks(
    work: Callable[[Prepared, slice, Options], Results],
    results: Results,
    stack: np.ndarray,
    k: int,
    options: Options,
    kept: np.ndarray | None = None,
) -> Results:
    """Cut a stack of tables into chunks, run `work` on each, and return `results` filled with its answers.

    `work` gets the prepared chunk, its slice of the stack and the options. `kept` is False in cells to leave
    out, besides those of the option `exclude`.
    """
    tables = len(stack)
    included = kept_cells(stack.shape, options)
    if kept is not None:
        included = included & kept
    threads, count = _threads_and_chunks(stack.shape, k, options)
    own = options if threads == 1 else options.changed(threads=1)

    def run(number: int) -> None:
        """Prepare the chunk with this number, and store what `work` makes of it."""
        chunk = slice(tables * number // count, tables * (number + 1) // count)
        prepared = prepare_stack(stack[chunk], k, own, included[chunk])
        results[chunk] = work(prepared, chunk, own)

    pool = ThreadPoolExecutor(threads)
    try:
        with one_blas_thread():
            if threads > 1:
                list(pool.map(run, range(count)))
            else:
                for number in range(count):
                    run(number)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C does not wait for whole chunks
    return results


def _threads_and_chunks(shape: tuple[int, ...], k: int, options: Options) -> tuple[int, int]:
    """Return how many threads work on a stack of this shape, and into how many chunks it is cut."""
    tables, n, m = shape
    if not Model.of((n, m), k, options).is_dense or options.certify == "thorough":
        largest_chunk = 1
        useful_threads = tables
    else:
        largest_chunk = max(1, min(_CHUNK_CELLS // (n * m), _CHUNK_STARTS // (options.starts or 1)))
        useful_threads = min(tables, tables * n * m // _CELLS_PER_THREAD)
    threads = max(1, min(options.thread_count, useful_threads))
    chunks_per_thread = math.ceil(tables / (largest_chunk * threads))
    return threads, min(tables, chunks_per_thread * threads)
