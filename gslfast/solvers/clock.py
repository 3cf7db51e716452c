"""The limit on a search's time, in a form that running kernels can see."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from gslfast.interrupt import on_stop, stop_requested


@dataclass
class Clock:
    deadline: float | None = None  # on `time.monotonic`
    halt: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))

    @property
    def expired(self) -> bool:
        return bool(self.halt[0]) or stop_requested.is_set()

    @property
    def seconds_left(self) -> float | None:
        return None if self.deadline is None else max(self.deadline - time.monotonic(), 1e-9)

    def expire(self) -> None:
        self.halt[0] = True


@contextmanager
def running_clock(seconds: float | None) -> Iterator[Clock]:
    """A clock that expires after `seconds`, or never, and in any case when the block ends."""
    clock = Clock(None if seconds is None else time.monotonic() + seconds)
    timer = threading.Timer(min(seconds or 0, threading.TIMEOUT_MAX), clock.expire)
    if seconds is not None:
        timer.start()
    try:
        with on_stop(clock.expire):
            yield clock
    finally:
        timer.cancel()
        clock.expire()
