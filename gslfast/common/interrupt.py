"""Ctrl-C as a request to stop: solvers treat it as they treat the end of `max_seconds`."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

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


class InterruptedFit(KeyboardInterrupt):
    """Ctrl-C during a fit. Its attribute `fit` is the best one so far, with the status `stopped`."""

    def __init__(self, fit: Any) -> None:
        super().__init__("the best fit so far is this exception's `fit`: at a prompt, sys.last_value.fit")
        self.fit = fit


@dataclass
class Stop:
    requested: bool = False


@contextmanager
def stoppable() -> Iterator[Stop]:
    """In this block the first Ctrl-C asks the work to stop, and a second raises `KeyboardInterrupt`.

    Where the signal is someone else's to handle, or this is not the main thread, nothing changes.
    """
    stop = Stop()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield stop
        return

    def request_stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop.requested = True
        stop_requested.set()
        for listener in list(_listeners.values()):
            listener()

    signal.signal(signal.SIGINT, request_stop)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop_requested.clear()


def run_stoppable(work: Callable[[], Result]) -> Result:
    """`stoppable`, with the work on its own thread: Python handles no signal while it is in a kernel."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    with stoppable():
        threading.Thread(target=run, daemon=True).start()
        return outcome.result()
