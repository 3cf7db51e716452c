"""Ctrl-C as a request to stop: solvers treat it as they treat the end of `max_seconds`."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

Result = TypeVar("Result")

stop_requested = threading.Event()
_listeners: dict[object, Callable[[], None]] = {}


@contextmanager
def on_stop(listener: Callable[[], None]) -> Iterator[None]:
    """During this block, a request to stop also calls `listener`. A running kernel cannot see the event."""
    key = object()
    _listeners[key] = listener
    try:
        if stop_requested.is_set():
            listener()
        yield
    finally:
        del _listeners[key]


def run_stoppable(work: Callable[[], Result]) -> Result:
    """The first Ctrl-C asks `work` to stop, and a second raises `KeyboardInterrupt`.

    Python handles a signal only when the main thread is outside a kernel, so the work gets its own thread.
    """
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    def request_stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop_requested.set()
        for listener in list(_listeners.values()):
            listener()

    previous = signal.signal(signal.SIGINT, request_stop)
    try:
        threading.Thread(target=run, daemon=True).start()
        while not outcome.done():
            wait([outcome], timeout=0.2)  # on Windows, Ctrl-C does not end a wait
    finally:
        signal.signal(signal.SIGINT, previous)
    stop_requested.clear()
    return outcome.result()
