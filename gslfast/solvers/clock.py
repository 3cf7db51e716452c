"""Limit a search's time, by a flag that running kernels can read."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from gslfast.common.interrupt import on_stop, stop_requested
from gslfast.kernels.jit import seconds_compiling

_SHORTEST_WAIT = 0.001  # seconds
_LONGEST_WAIT = 3600


@dataclass
class Clock:
    """Tells a search when to stop. Kernels are given `halt`, an array of one flag, and poll it."""

    halt: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))

    @property
    def expired(self) -> bool:
        """Say whether the time is up or the user has pressed Ctrl-C."""
        return bool(self.halt[0]) or stop_requested.is_set()

    def expire(self) -> None:
        """Set the flag that stops the search and its running kernels."""
        self.halt[0] = True


@contextmanager
def running_clock(seconds: float | None) -> Iterator[Clock]:
    """Yield a clock that expires after `seconds`, at Ctrl-C, or when the block ends, whichever comes first.

    Time spent on compiling is not counted. With None there is no time limit.
    """
    clock = Clock()
    block_ended = threading.Event()

    def expire_at(deadline: float) -> None:
        """Wait until `working_time` reaches the deadline or the block ends, and then expire the clock."""
        # Compiling stops the working time, so one wait may not be enough.
        while (left := deadline - working_time()) > 0:
            if block_ended.wait(min(max(left, _SHORTEST_WAIT), _LONGEST_WAIT)):
                break
        clock.expire()

    if seconds is not None:
        threading.Thread(target=expire_at, args=[working_time() + seconds], daemon=True).start()
    try:
        with on_stop(clock.expire):
            yield clock
    finally:
        block_ended.set()
        clock.expire()


def working_time() -> float:
    """Return the seconds on a monotonic clock that stands still while kernels are compiled or loaded."""
    return time.monotonic() - seconds_compiling()
