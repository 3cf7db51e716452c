"""Watching a long fit: its seconds, whether it must stop, and what to show meanwhile."""

import time

from gslfast.solvers.clock import Clock

_DELAY = 0.5  # seconds: a shorter fit shows no progress


class Monitor:
    def __init__(self, clock: Clock, progress: bool) -> None:
        self._began, self._clock = time.monotonic(), clock
        self._bar = None
        if progress:
            from tqdm import tqdm

            self._bar = tqdm(bar_format="{elapsed}  iteration {n}{postfix}", delay=_DELAY, leave=False)

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def stopped(self) -> bool:
        return self._clock.expired

    def show(self, kl: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"kl {kl:.8f}", refresh=False)
            self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
