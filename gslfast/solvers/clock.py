"""The limit on a search's time, in a form that running kernels can see."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from gslfast.interrupt import on_stop, stop_requested


@dataclass
class Clock:
    halt: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))

    @property
    def expired(self) -> bool:
        return bool(self.halt[0]) or stop_requested.is_set()

    def expire(self) -> None:
        self.halt[0] = True


@contextmanager
def running_clock(seconds: float | None) -> Iterator[Clock]:
    """A clock that expires after `seconds`, or never, and in any case when the block ends."""
    clock = Clock()
    timer = threading.Timer(min(seconds or 0, threading.TIMEOUT_MAX), clock.expire)
    if seconds is not None:
        timer.start()
    try:
        with on_stop(clock.expire):
            yield clock
    finally:
        timer.cancel()
        clock.expire()
