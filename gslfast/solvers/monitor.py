"""Time a search, and show its progress while it runs."""

from collections.abc import Callable
from typing import Any, Self

from gslfast.solvers.clock import Clock, working_time

# True shows a line on standard error. A function is called with the iteration and the objective.
Progress = bool | Callable[[int, float], None]

_DELAY = 0.5  # seconds: a shorter fit shows no progress


class Monitor:
    """Reports the progress of a search. Its line on the terminal is shown only inside a `with` block."""

    def __init__(self, clock: Clock, progress: Progress = False) -> None:
        """Start timing a search. `progress` is True for a line on the terminal, or a function to call."""
        self.clock = clock
        self._progress = progress
        self._began = working_time()
        self._bar: Any = None

    def __enter__(self) -> Self:
        """Open the progress line on standard error, if one was asked for, and return this monitor."""
        if self._progress is True:
            from tqdm import tqdm  # imported late, since most fits show nothing

            self._bar = tqdm(bar_format="{elapsed}  {desc}", delay=_DELAY, leave=False)
        return self

    def __exit__(self, *_: object) -> None:
        """Close and erase the progress line, if it is open."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def seconds(self) -> float:
        """Return the time since the search began, without any spent on compiling."""
        return working_time() - self._began

    def show(self, iteration: int, objective: float) -> None:
        """Pass the iteration and the objective to the user's function, or show them on the progress line."""
        if callable(self._progress):
            self._progress(iteration, objective)
        elif self._bar is not None:
            self._bar.set_description_str(f"iteration {iteration}, objective {objective:.8f}", refresh=False)
            self._bar.update()
