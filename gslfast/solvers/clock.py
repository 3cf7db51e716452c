"""The limit on a search's time, in a form that running kernels can see."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from gslfast.common.interrupt import on_stop, stop_requested
from gslfast.kernels.jit import seconds_compiling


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
    """A clock that expires after `seconds` of work, compiling aside, and in any case when the block ends."""
    clock, ended, began = Clock(), threading.Event(), working_time()

    def watch(deadline: float) -> None:
        while (left := deadline - working_time()) > 0 and not ended.wait(min(max(left, 0.001), 3600)):
            pass
        clock.expire()

    if seconds is not None:
        threading.Thread(target=watch, args=[began + seconds], daemon=True).start()
    try:
        with on_stop(clock.expire):
            yield clock
    finally:
        ended.set()
        clock.expire()


def working_time() -> float:
    return time.monotonic() - seconds_compiling()
