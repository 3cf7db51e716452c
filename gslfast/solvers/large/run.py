"""One start, followed until it is stationary, diverges, or must stop."""

import numpy as np

from gslfast.model.problems import RESIDUAL_TOLERANCE
from gslfast.model.solved import Ending
from gslfast.solvers.large.curvature import escape
from gslfast.solvers.large.descent import Descent
from gslfast.solvers.large.looseness import has_vanished_cells, is_loose
from gslfast.solvers.large.monitor import Monitor
from gslfast.solvers.large.objective import Objectives, Point

MAX_ITERATIONS = 20_000
EXACT = 1e-13  # a kl that rounding cannot tell from 0
_TOLERANCE = RESIDUAL_TOLERANCE / 4
_COARSE_GAIN = 1e-11  # steps that gain less need float64
_FIRST_RESTART = 200  # the scores are balanced again at this iteration, and at each doubling of it
_LAP = 10
_SETTLED = 1e-4  # of the gain I − kl, in a window of iterations
_ENORMOUS = 100.0  # a standard deviation of f·g along a line


class Run:
    """`status` is None while there is more to do. MINIMUM is only stationary until `finish`."""

    def __init__(self, objectives: Objectives, x: np.ndarray, monitor: Monitor, limit: int | None) -> None:
        self._objectives, self._target, self._monitor = objectives, objectives.target, monitor
        self._limit = limit or MAX_ITERATIONS
        self._descent: Descent | None = Descent(objectives.coarse, x)
        self.point: Point = self._descent.point
        self.status: Ending | None = None
        self.trace: list[tuple[float, float]] = []  # seconds and kl
        self._sizes: list[float] = []  # the largest spread of a line, at each lap
        self._record()

    def advance(self, window: int) -> None:
        """Go on to an end. A diverging fit has ended once `window` iterations gain next to nothing."""
        self.status = None
        if self._descent is None:
            self._restart(self.point.x)
        while self.status is None:
            if len(self.trace) > self._limit or self._monitor.stopped():
                self.status = Ending.CUT_SHORT
            else:
                self.status = self._iterate(window)
        self._descent = None  # its history is most of the memory

    def finish(self, window: int, rng: np.random.Generator) -> None:
        """Leave every saddle, so that MINIMUM means a local minimum."""
        while self.status == Ending.MINIMUM and self.point.kl > EXACT and self.point.x.shape[1] > 1:
            lower = escape(self._objectives.fine, self.point, rng, self._monitor.stopped)
            if lower is None:
                self.status = Ending.CUT_SHORT if self._monitor.stopped() else self.status
                return
            self._restart(lower)
            self._record()
            self.advance(window)

    def _iterate(self, window: int) -> Ending | None:
        descent = self._descent
        assert descent is not None
        moved = descent.step()
        self.point = descent.point
        self._record()
        iteration, fine = len(self.trace) - 1, descent.objective.dtype is np.float64
        if not fine and (not moved or descent.gain < _COARSE_GAIN):
            self._restart(self.point.x)
        elif fine and (not moved or (descent.gain < 1e-13 and self._is_stationary())):
            return self._conclude(stuck=not moved)
        elif iteration % _FIRST_RESTART == 0 and (iteration // _FIRST_RESTART).bit_count() == 1:
            self._descent = Descent(descent.objective, self._target.balanced(self.point.x))
        if iteration % _LAP == 0:
            self._sizes.append(self._target.spreads(self.point.x).max())
            if self._has_run_off(window // _LAP):
                return Ending.UNBOUNDED
        return None

    def _conclude(self, stuck: bool) -> Ending | None:
        """The gradient has vanished, as it also does on the way to infinity."""
        steps = self._descent.steps if self._descent else 0
        self._restart(self.point.x)
        if self._is_stationary(margin=2):
            self._descent = None  # so that two histories are never held at once
            loose = is_loose(
                self._objectives.fine, self.point, 100 + 2 * len(self.trace), self._monitor.stopped
            )
            return Ending.UNBOUNDED if loose else Ending.MINIMUM
        if stuck and steps == 0:
            return Ending.UNBOUNDED if has_vanished_cells(self._target, self.point.x) else Ending.STALLED
        return None

    def _has_run_off(self, laps: int) -> bool:
        """Whether kl has settled, slowly as no finite optimum is approached, while the scores grow."""
        if not self._target.may_diverge or len(self._sizes) <= laps:
            return False
        first, middle, last = (self.trace[-1 - back][1] for back in (laps * _LAP, laps * _LAP // 2, 0))
        # Very sparse tables keep finding further cells to empty, so patience must run out.
        impatience = max(1, len(self._sizes) / (4 * laps)) ** 2
        settled = first - last <= _SETTLED * impatience * (self._target.information - last)
        slow = middle - last >= (first - middle) / 20
        growing = self._sizes[-1] > min(1.2 * self._sizes[len(self._sizes) // 2 - 1], _ENORMOUS)
        return settled and slow and growing and has_vanished_cells(self._target, self.point.x)

    def _is_stationary(self, margin: float = 1) -> bool:
        x, _, gradient = self.point
        pythagorean = self._target.against_log_ratio(gradient, x, self._target.independence)
        # Normalising Q at the end moves the Pythagorean residual by this much at most.
        shift = abs(self._target.surplus(gradient)) * (1 + self._target.information)
        return bool(max(np.abs(gradient).max(), abs(pythagorean) + shift) <= margin * _TOLERANCE)

    def _restart(self, x: np.ndarray) -> None:
        self._descent = Descent(self._objectives.fine, self._target.balanced(x))
        self.point = self._descent.point

    def _record(self) -> None:
        self.trace.append((self._monitor.seconds(), self.point.kl))
        self._monitor.show(self.point.kl)
