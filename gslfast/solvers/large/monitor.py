"""The clock of a fit: when to stop, and what to show meanwhile."""

import math
import time

from gslfast.interrupt import stop_requested

_DELAY = 0.5  # seconds: a shorter fit shows no progress


class Monitor:
    def __init__(self, max_seconds: float | None, progress: bool) -> None:
        self._began, self._limit = time.monotonic(), max_seconds or math.inf
        self._bar = None
        if progress:
            from tqdm import tqdm

            self._bar = tqdm(bar_format="{elapsed}  iteration {n}{postfix}", delay=_DELAY, leave=False)

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def stopped(self) -> bool:
        return stop_requested.is_set() or self.seconds() >= self._limit

    def show(self, kl: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"kl {kl:.8f}", refresh=False)
            self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
