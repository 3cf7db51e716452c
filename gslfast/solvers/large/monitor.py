"""Watching a long fit: its seconds, whether it must stop, and what to show meanwhile."""

from typing import Any, Self

from gslfast.solvers.clock import Clock, working_time

_DELAY = 0.5  # seconds: a shorter fit shows no progress


class Monitor:
    def __init__(self, clock: Clock, progress: bool) -> None:
        self._began, self._clock, self._progress = working_time(), clock, progress
        self._bar: Any = None

    def __enter__(self) -> Self:
        if self._progress:
            from tqdm import tqdm

            self._bar = tqdm(bar_format="{elapsed}  iteration {n}{postfix}", delay=_DELAY, leave=False)
        return self

    def seconds(self) -> float:
        return working_time() - self._began

    def stopped(self) -> bool:
        return self._clock.expired

    def show(self, kl: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"kl {kl:.8f}", refresh=False)
            self._bar.update()

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
