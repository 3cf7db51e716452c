"""One start, followed until it is at a minimum, diverges, or must stop."""

import numpy as np

from gslfast.model.problems import RESIDUAL_TOLERANCE
from gslfast.model.solved import Ending
from gslfast.solvers.large.curvature import escape
from gslfast.solvers.large.divergence import can_move_outwards, has_vanished_cells
from gslfast.solvers.large.lbfgs import Lbfgs
from gslfast.solvers.large.monitor import Monitor
from gslfast.solvers.large.objective import Evaluation, Objectives
from gslfast.solvers.large.preconditioner import group_size
from gslfast.solvers.large.starts import Null

MAX_ITERATIONS = 20_000
EXACT = 1e-13  # an objective, or a change of it, that rounding cannot tell from 0
_COARSE_GAIN = 1e-13  # steps that gain less need float64
_FIRST_RESTART = 200  # where blocks keep only groups, the axes are turned anew here and at each doubling
_LAP = 10
_NO_PENALTY = 1e-7
_SETTLED = 1e-4  # of the gain over the null fit, in a window of iterations
_ENORMOUS = 100.0  # a standard deviation of f·g along a line
_PRODUCTS = 6, 200  # the least and the most passes of a search for negative curvature
_FEW_ITERATIONS = 20


class Trajectory:
    """`ending` is None while there is more to do."""

    def __init__(
        self, objectives: Objectives, null: Null, x: np.ndarray, monitor: Monitor, limit: int | None
    ) -> None:
        self._objectives, self._target, self._null = objectives, objectives.target, null
        self._monitor, self._limit = monitor, limit or MAX_ITERATIONS
        self._path: Lbfgs | None = Lbfgs(objectives.coarse, x)
        self.point: Evaluation = self._path.point
        self.ending: Ending | None = None
        self.trace: list[tuple[float, float, float]] = []  # seconds, kl and objective
        # Under any ridge the optimum is finite, but under a tiny one it is out of reach.
        self._far_out = Ending.STALLED if self._target.has_ridge else Ending.UNBOUNDED
        self._sizes: list[float] = []  # the largest spread of a line, at each lap
        self._record()

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1

    def advance(self, window: int, rng: np.random.Generator, care_below: float) -> None:
        """Go on to an end. A diverging fit has ended once `window` iterations gain next to nothing.

        A stationary point below `care_below` gets the longest search for negative curvature.
        """
        self.ending = None
        if self._path is None:
            self._restart(self.point.x, fine=True)
        while self.ending is None:
            if self.iterations >= self._limit or self._monitor.stopped():
                self.ending = Ending.CUT_SHORT
            elif (ending := self._iterate(window)) is Ending.MINIMUM:
                self.ending = self._examine(rng, care_below)
            else:
                self.ending = ending
        self._path = None  # its history is most of the memory

    def _iterate(self, window: int) -> Ending | None:
        """MINIMUM is only stationary here."""
        path, fine = self._path, self._objectives.fine
        assert path is not None
        moved, x = path.step(), path.point.x
        self.point, is_fine = path.point, path.objective is fine
        self._record()
        if not is_fine and (not moved or path.gain < _COARSE_GAIN):
            path.refine(fine)
        elif (
            is_fine
            and (not moved or path.gain < min(EXACT, abs(self.point.value) / 1000))
            and self._is_stationary()
        ):
            return Ending.MINIMUM
        elif not moved and path.steps == 0:
            return self._far_out if has_vanished_cells(self._target, self.point) else Ending.STALLED
        elif not moved or self._is_due_to_turn():
            del path
            self._restart(x, is_fine)
        if self._target.has_zeros and self.iterations % _LAP == 0:
            self._sizes.append(self._target.spreads(x).max())
            if self.point.value - self.point.kl < _NO_PENALTY and self._has_run_off(window // _LAP):
                return self._far_out
        return None

    def _examine(self, rng: np.random.Generator, care_below: float) -> Ending | None:
        """The gradient has vanished, as it also does at a saddle and on the way to infinity."""
        assert self._path is not None
        blocks, self._path, stopped = self._path.preconditioner, None, self._monitor.stopped
        if can_move_outwards(self._objectives.fine, self.point, 100 + 2 * len(self.trace), stopped):
            return Ending.UNBOUNDED
        if self.point.value > EXACT and self._target.k(self.point.x) and blocks is not None:
            # A long descent is itself such a search: it magnifies whatever points down from a saddle.
            thorough = self.point.value < care_below or self.iterations < _FEW_ITERATIONS
            products = _PRODUCTS[1] if thorough else int(np.clip(self.iterations // 16, *_PRODUCTS))
            if (lower := escape(self._objectives, self.point, blocks, products, rng, stopped)) is not None:
                del blocks
                self._restart(lower, fine=True)
                self._record()
                return None
        return Ending.CUT_SHORT if stopped() else Ending.MINIMUM

    def _has_run_off(self, laps: int) -> bool:
        """Whether kl has settled, slowly as no finite optimum is approached, while the scores grow."""
        if len(self._sizes) <= laps:
            return False
        first, middle, last = (self.trace[-1 - back][1] for back in (laps * _LAP, laps * _LAP // 2, 0))
        # Very sparse tables keep finding further cells to empty, so patience must run out.
        impatience = max(1, len(self._sizes) / (4 * laps)) ** 2
        settled = first - last <= _SETTLED * impatience * (self._null.kl - last)
        slow = middle - last >= (first - middle) / 20
        growing = self._sizes[-1] > min(1.2 * self._sizes[len(self._sizes) // 2 - 1], _ENORMOUS)
        return settled and slow and growing and has_vanished_cells(self._target, self.point)

    def _is_stationary(self) -> bool:
        target, x, gradient = self._target, self.point.x, self.point.gradient
        largest = target.largest_residual(x, gradient, any_axes=True)
        return (
            max(largest, abs(target.against_log_ratio(gradient, x, self._null.x))) <= 0.8 * RESIDUAL_TOLERANCE
        )

    def _is_due_to_turn(self) -> bool:
        laps, rest = divmod(self.iterations, _FIRST_RESTART)
        k = self._target.k(self.point.x)
        return rest == 0 and laps.bit_count() == 1 and group_size(self._target, k) < k

    def _restart(self, x: np.ndarray, fine: bool) -> None:
        self._path = None  # so that two histories are never held at once
        objectives = self._objectives
        x = self._target.balanced(x.copy(), principal=True)
        self._path = Lbfgs(objectives.fine if fine else objectives.coarse, x, objectives.coarse)
        self.point = self._path.point

    def _record(self) -> None:
        self.trace.append((self._monitor.seconds(), self.point.kl, self.point.value))
        self._monitor.show(self.point.kl)
