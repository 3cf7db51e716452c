"""L-BFGS on the preconditioner, one step at a time."""

import numpy as np

from gslfast.kernels.lanes import LANES, aligned_zeros
from gslfast.kernels.large.history import rewind, unwind
from gslfast.solvers.large.objective import Objective, Point
from gslfast.solvers.large.preconditioner import Preconditioner

_MEMORY = 8
_REFRESH = 3, 15  # the least and the most steps that one preconditioner serves
_SUFFICIENT = 1e-4  # Armijo's constant
_TRIALS = 10
# Refused trials come from lines that meet the wall of a cell that was near 0, which their blocks do not see.
# So each raises the damping, which then falls back over 20 steps.
_DAMPING = 0.3, 100.0
_DAMPING_RISE = 1.25


class Descent:
    """The path from `x` in one precision. `point` is the lowest so far."""

    def __init__(self, objective: Objective, x: np.ndarray, rough: bool = False) -> None:
        self.objective, self.point = objective, objective(np.ascontiguousarray(x))
        self.steps = 0
        self.gain = np.inf  # what the last step took off kl, resolved below kl's own rounding
        self._rough, self._refresh_at = rough, 0
        # Rows and columns both answer the same residual, so half of each block's step is right at first.
        self._scale = 0.5
        shape = (_MEMORY, x.size // LANES, LANES)
        self._history = aligned_zeros(shape), aligned_zeros(shape), np.zeros(_MEMORY)
        self._order: list[int] = []
        self._damping = _DAMPING[0]

    def step(self) -> bool:
        """Move to a lower point. False if this precision can tell none."""
        if self.steps >= self._refresh_at:
            self._refresh()
        if not self._search(self._direction()):
            self._order, self._scale = [], 0.5
            self._refresh()
            if not self._search(self._direction()):
                return False
        self.steps += 1
        self._damping = max(_DAMPING[0], self._damping / _DAMPING_RISE ** (1 / 20))
        return True

    def _refresh(self) -> None:
        self._preconditioner = Preconditioner(self.objective, self.point, self._damping, self._rough)
        self._refresh_at = self.steps + min(max(_REFRESH[0], self.steps // 2), _REFRESH[1])

    def _direction(self) -> np.ndarray:
        gradient, order, weights = self.point.gradient, np.array(self._order, np.int64), np.empty(_MEMORY)
        direction = aligned_zeros(gradient.shape)
        if self._order:
            newest = self._order[-1]
            change = direction.reshape(-1, LANES)
            change[:] = self._history[1][newest]
            self._preconditioner.solve_in_place(direction)
            self._scale = self._history[2][newest] / np.vdot(change, self._history[1][newest])
        np.negative(gradient, out=direction)
        unwind(direction.reshape(-1, LANES), self._history, order, weights)
        self._preconditioner.solve_in_place(direction)
        direction *= self._scale
        rewind(direction.reshape(-1, LANES), self._history, order, weights)
        confined = direction.copy()
        self._preconditioner.confine(confined, self.point.x)
        return confined if np.vdot(confined, gradient) < 0 else direction

    def _search(self, step: np.ndarray) -> bool:
        old = self.point
        for trial in range(_TRIALS):
            slope = np.vdot(step, old.gradient)
            if not slope < 0:
                break
            new = self.objective(old.x + step)
            change, new_slope = new.kl - old.kl, np.vdot(step, new.gradient)
            # Where the change drowns in rounding, the slopes at both ends still tell it.
            if abs(change - (slope + new_slope) / 2) < self.objective.noise > change:
                change = (slope + new_slope) / 2
            if change <= _SUFFICIENT * slope:
                self._remember(step, new, new_slope - slope)
                self.point, self.gain = new, -change
                return True
            self._damping = min(_DAMPING[1], self._damping * _DAMPING_RISE)
            # The lowest point of a parabola, which a few exploding cells can put far too near.
            step *= max(0.1 if trial else 0.3, -slope / (2 * (change - slope)))
        return False

    def _remember(self, step: np.ndarray, new: Point, curvature: float) -> None:
        if curvature > 0:
            at = self._order.pop(0) if len(self._order) == _MEMORY else len(self._order)
            self._order.append(at)
            steps, changes, curvatures = self._history
            steps[at], curvatures[at] = step.reshape(-1, LANES), curvature
            np.subtract(new.gradient, self.point.gradient, out=changes[at].reshape(step.shape))
