"""Working through a stack of tables in chunks, which threads take in turn."""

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
_CELLS_PER_THREAD = 2_000  # fewer are not worth one


def in_chunks(
    work: Callable[[Prepared, slice, Options], Results],
    results: Results,
    stack: np.ndarray,
    k: int,
    options: Options,
    kept: np.ndarray | None = None,
) -> Results:
    """Fill `results` with the `work` on each chunk. `kept` is False in further cells to leave out."""
    tables, n, m = stack.shape
    alone = not Model.of((n, m), k, options).is_dense or options.certify == "thorough"
    included = kept_cells(stack.shape, options) if kept is None else kept_cells(stack.shape, options) & kept
    most = 1 if alone else max(1, min(_CHUNK_CELLS // (n * m), _CHUNK_STARTS // (options.starts or 1)))
    threads = max(1, min(options.thread_count, tables, tables if alone else stack.size // _CELLS_PER_THREAD))
    count = min(tables, -(-tables // (most * threads)) * threads)
    own = options if threads == 1 else options.changed(threads=1)

    def run(number: int) -> None:
        chunk = slice(tables * number // count, tables * (number + 1) // count)
        results[chunk] = work(prepare_stack(stack[chunk], k, own, included[chunk]), chunk, own)

    pool = ThreadPoolExecutor(threads)
    try:
        with one_blas_thread():
            list((pool.map if threads > 1 else map)(run, range(count)))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # so that Ctrl-C does not wait for whole chunks
    return results
