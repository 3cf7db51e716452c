"""Ctrl-C as a request to stop: solvers treat it as they treat the end of `max_seconds`."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

stop_requested = threading.Event()


@contextmanager
def stop_on_interrupt() -> Iterator[None]:
    """In this block the first Ctrl-C sets `stop_requested`, and a second raises `KeyboardInterrupt`."""

    def request_stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop_requested.set()

    previous = signal.signal(signal.SIGINT, request_stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        stop_requested.clear()
