"""Turn Ctrl-C into a request to stop, which solvers treat as they treat the end of `max_seconds`."""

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
    """Call `listener` if a stop is requested during this block, or has been already.

    A running kernel cannot see the event `stop_requested`, so a listener sets a flag that it can see.
    """
    key = object()
    _listeners[key] = listener
    try:
        if stop_requested.is_set():
            listener()
        yield
    finally:
        del _listeners[key]


class InterruptedFit(KeyboardInterrupt):
    """Reports Ctrl-C during a fit. Its attribute `fit` is the best one so far, with the status `stopped`."""

    def __init__(self, fit: Any) -> None:
        """Keep the unfinished `fit`, with a message that tells the user where to find it."""
        super().__init__("the best fit so far is this exception's `fit`: at a prompt, sys.last_value.fit")
        self.fit = fit


@dataclass
class Stop:
    """Records whether Ctrl-C was pressed during a `stoppable` block."""

    requested: bool = False


@contextmanager
def stoppable() -> Iterator[Stop]:
    """Make the first Ctrl-C in this block ask the work to stop, and a second raise `KeyboardInterrupt`.

    It yields a `Stop` that records the request. If the program has its own handler for the signal, or this
    is not the main thread, nothing changes.
    """
    stop = Stop()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield stop
        return

    def request_stop(*_: object) -> None:
        """Handle Ctrl-C: record the request, call the listeners, and restore Python's own handler."""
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
    """Call `work` on a thread of its own inside a `stoppable` block, and return its result.

    Python handles no signal while its main thread is in a kernel, so that thread only waits.
    """
    outcome: Future[Result] = Future()

    def run() -> None:
        """Call `work`, and pass its result or its exception to the waiting thread."""
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    with stoppable():
        threading.Thread(target=run, daemon=True).start()
        return outcome.result()
