"""Telling a finite optimum from a point on the way to infinity. At both the gradient is lost in rounding."""

from collections.abc import Callable

import numpy as np

from gslfast.measures.diverging import lowest_log_ratio
from gslfast.solvers.large.descent import Descent
from gslfast.solvers.large.objective import Objective, Point
from gslfast.solvers.large.preconditioner import Preconditioner
from gslfast.solvers.large.target import Target

_VANISHED = -20.0  # log Q/(P_X P_Y) in a cell that is 0 in all but name
_PUSH = 0.05
_HOLD = 20  # steps


def has_vanished_cells(target: Target, x: np.ndarray) -> bool:
    """Whether the fit could be diverging. A finite optimum can have such cells too."""
    if not target.may_diverge:
        return False
    parameters, excluded, bound = target.parameters(x), target.problem.excluded, _VANISHED
    if target.smoothing > 0 and excluded is not None:
        # Smoothed cells cannot vanish, however small, so an excluded one must lie far beyond them all.
        bound = min(bound, 2 * lowest_log_ratio(target.p + excluded * 1e-300, parameters))
    return lowest_log_ratio(target.p, parameters, excluded) < bound


def is_loose(objective: Objective, point: Point, steps: int, stopped: Callable[[], bool]) -> bool:
    """Whether vanished cells leave a stationary point free to move: by one line, or by many together.

    The scores are pushed outwards. A finite optimum pulls them back within `steps`, and holds them there.
    """
    target = objective.target
    if not has_vanished_cells(target, point.x):
        return False
    # With no scores, only intercepts that run off can empty a cell.
    if point.x.shape[1] == 1 or Preconditioner(objective, point, damping=0).has_flat_line():
        return True
    spreads, descent = target.spreads(point.x), Descent(objective, _pushed(objective, point.x))

    def is_back() -> bool:
        return np.abs(target.spreads(descent.point.x) - spreads).max() < _PUSH / 10 * spreads.max()

    held = 0
    while descent.steps < steps and descent.gain > 1e-22 and not stopped() and descent.step():
        held = held + 1 if is_back() else 0
        if held == _HOLD:
            return False
    return not stopped() and abs(descent.point.kl - point.kl) < 1e-8 and not is_back()


def _pushed(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Larger scores, with the marginals restored, or even a loose line would shrink to restore them."""
    target, x = objective.target, x.copy()
    # The outer lines go further, so that no change of gauge can undo the push.
    spreads = target.spreads(x)
    x[:, 1:] *= 1 + _PUSH * spreads / spreads.max()
    for side in [slice(target.lane_blocks), slice(target.lane_blocks, None)] * 3:
        sums = objective.moments(x, np.zeros((0, 2), np.int64))[side, :1]
        x[side, :1] += target.independence[side] - np.log(np.where(sums > 0, sums, 1))
    return x
