"""L-BFGS on the preconditioner, one step at a time."""

import numpy as np

from gslfast.solvers.large.objective import Objective
from gslfast.solvers.large.preconditioner import Preconditioner

_MEMORY = 4, 8  # the least and the most steps to remember
_BUDGET = 4e7  # numbers, for those above the least
_LEAST_STEPS = 3  # that a preconditioner serves
_STEPS_PER_PASS = 8  # the most that a stale one serves, for each pass that a new one costs
_SUFFICIENT = 1e-4  # Armijo's constant
_TRIALS = 10
# Refused trials come from lines that meet the wall of a cell that was near 0, which their blocks do not see.
# So each brings the next blocks nearer and raises their damping, which then falls back over 20 steps.
_DAMPING = 0.3, 100.0
_DAMPING_RISE = 1.25


class Lbfgs:
    """The path from `x`. `point` is the lowest so far.

    The history and the preconditioner have the precision of `coarse`, by default that of the objective.
    """

    def __init__(
        self, objective: Objective, x: np.ndarray, coarse: Objective | None = None, rough: bool = False
    ) -> None:
        self.objective, self.point = objective, objective(x)
        self.steps = 0
        self.gain = np.inf  # what the last step took off the objective, resolved below its own rounding
        self._coarse, self._rough, self._refresh_at = coarse or objective, rough, 0
        memory = int(np.clip(_BUDGET // x.size, *_MEMORY))
        self._steps, self._changes = np.zeros((2, memory, x.size), self._coarse.dtype)
        # The inverse of the triangle of each step's products with its own and later changes of the gradient.
        self._inverse, self._remembered = np.zeros((memory, memory)), 0
        self._damping = _DAMPING[0]
        self.preconditioner: Preconditioner | None = None

    def refine(self, objective: Objective) -> None:
        """Go on in a higher precision."""
        self.objective, self.point = objective, objective(self.point.x)

    def step(self) -> bool:
        """Move to a lower point. False if this precision can tell none."""
        if self.steps >= self._refresh_at:
            self._refresh_at += _LEAST_STEPS
            if self.preconditioner is None or self.preconditioner.is_stale(self.point.x):
                self._refresh()
        if not self._search(self._direction()):
            self._inverse[:], self._remembered = 0, 0
            self._refresh()
            if not self._search(self._direction()):
                return False
        self.steps += 1
        self._damping = max(_DAMPING[0], self._damping / _DAMPING_RISE ** (1 / 20))
        return True

    def _refresh(self) -> None:
        self.preconditioner = None  # so that two are never held at once
        self.preconditioner = Preconditioner(self._coarse, self.point, self._damping, self._rough)
        cost = max(self.preconditioner.cost, 2)
        least, most = _LEAST_STEPS + cost / 2 - 1, _STEPS_PER_PASS * cost
        self._refresh_at = self.steps + int(np.clip(self.steps // 2, least, most))

    def _direction(self) -> np.ndarray:
        """The two loops of L-BFGS, each as a triangular system, so that BLAS does the long sums."""
        blocks, count = self.preconditioner, min(self._remembered, len(self._steps))
        assert blocks is not None
        both = np.empty((2, *self.point.x.shape), blocks.dtype)
        direction = np.negative(self.point.gradient, out=both[0])
        if not count:
            # Rows and columns both answer the same residual, so half of each block's step is right.
            direction = 0.5 * blocks.solve(direction)
        else:
            (flat, solved), steps, changes = both.reshape(2, -1), self._steps[:count], self._changes[:count]
            inverse, newest = self._inverse[:count, :count], (self._remembered - 1) % count
            weights = inverse @ (steps @ flat)
            flat -= weights.astype(blocks.dtype) @ changes
            solved[:] = changes[newest]
            blocks.solve(both)
            flat /= float(inverse[newest, newest] * (solved @ changes[newest]))
            flat += ((weights / inverse.diagonal() - changes @ flat) @ inverse).astype(blocks.dtype) @ steps
        confined = blocks.confined(direction)
        return confined if np.vdot(confined, self.point.gradient) < 0 else direction

    def _search(self, step: np.ndarray) -> bool:
        old, target = self.point, self.objective.target
        # Under a ridge the gauge matters. Otherwise it only drifts, and must be right at the end.
        plain = target.problem.model.is_plain and not target.has_ridge
        balances = not plain or self.steps + 1 >= self._refresh_at or self.objective.dtype is np.float64
        for trial in range(_TRIALS):
            slope = float(np.vdot(step, old.gradient))
            if not slope < 0:
                break
            new = self.objective(target.balanced(old.x + step) if balances else old.x + step)
            change, new_slope = new.value - old.value, float(np.vdot(step, new.gradient))
            # Where the change drowns in rounding, the slopes at both ends still tell it.
            if abs(change - (slope + new_slope) / 2) < self.objective.noise > change:
                change = (slope + new_slope) / 2
            if change <= _SUFFICIENT * slope:
                self._remember(step if plain else new.x - old.x, new.gradient - old.gradient)
                self.point, self.gain = new, -change
                return True
            del new
            self._refresh_at -= (self._refresh_at - self.steps) // 3
            self._damping = min(_DAMPING[1], self._damping * _DAMPING_RISE)
            # The lowest point of a parabola, which a few exploding cells can put far too near.
            step *= max(0.1 if trial else 0.3, -slope / (2 * (change - slope)))
        return False

    def _remember(self, step: np.ndarray, change: np.ndarray) -> None:
        dtype = self._steps.dtype
        step, change = (each.astype(dtype, copy=False).ravel() for each in (step, change))
        if (curvature := float(step @ change)) > 1e3 * np.finfo(dtype).tiny:
            at, inverse = self._remembered % len(self._steps), self._inverse
            self._remembered += 1
            self._steps[at], self._changes[at], count = step, change, min(self._remembered, len(inverse))
            inverse[at] = inverse[:, at] = 0
            inverse[:, at] = inverse[:, :count] @ (self._steps[:count] @ change) / -curvature
            inverse[at, at] = 1 / curvature
