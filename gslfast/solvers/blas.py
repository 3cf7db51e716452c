"""Limit BLAS to one thread, since its sums depend on their number and idle threads spin on our cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_holders = 0  # the blocks that are inside `one_blas_thread` now


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread during this block.

    The limit holds for the whole process, so if blocks overlap in several threads, the last to end lifts it.
    """
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()


@cache
def _libraries() -> ThreadpoolController:
    """Return a controller of the thread counts of the BLAS libraries that are loaded."""
    return ThreadpoolController().select(user_api="blas")
