"""Telling a finite optimum from a point on the way to infinity. At both the gradient is lost in rounding."""

from collections.abc import Callable

import numpy as np

from gslfast.model.diverging import lowest_log_ratio
from gslfast.solvers.large.lbfgs import Lbfgs
from gslfast.solvers.large.objective import Evaluation, Objective
from gslfast.solvers.large.preconditioner import Preconditioner
from gslfast.solvers.large.target import Target

_VANISHED = -20.0  # log Q/(P_X P_Y) in a cell that is 0 in all but name
_PUSH = 0.05
_HOLD = 20  # steps


def has_vanished_cells(target: Target, point: Evaluation) -> bool:
    """Whether the fit could be diverging. A finite optimum can have such cells too."""
    if not target.has_zeros:
        return False
    problem, parameters, bound = target.problem, target.parameters(point.x, point.intercepts), _VANISHED
    if problem.model.terms:  # the cells of absent levels are meant to vanish
        shift = target.with_absent_levels(parameters.map(np.zeros_like))
        parameters = problem.model.predictor.folded(parameters.map(np.subtract, shift))
    if target.smoothing > 0 and problem.excluded is not None:
        # Smoothed cells cannot vanish, however small, so an excluded one must lie far beyond them all.
        bound = min(bound, 2 * lowest_log_ratio(problem.p + problem.excluded * 1e-300, parameters))
    return lowest_log_ratio(problem.p, parameters, problem.excluded) < bound


def can_move_outwards(
    objective: Objective, point: Evaluation, steps: int, stopped: Callable[[], bool]
) -> bool:
    """Whether vanished cells leave a stationary point free to move: by one line, or by many together.

    The scores are pushed outwards. A finite optimum pulls them back within `steps`, and holds them there.
    """
    target = objective.target
    if target.has_ridge or not has_vanished_cells(target, point):
        return False
    # With no scores, only intercepts and effects that run off can empty a cell.
    if not target.k(point.x) or Preconditioner(objective, point, damping=0).has_flat_line():
        return True
    spreads, path = target.spreads(point.x), Lbfgs(objective, _pushed(objective, point.x))

    def is_back() -> bool:
        return np.abs(target.spreads(path.point.x) - spreads).max() < _PUSH / 10 * spreads.max()

    held = 0
    while path.steps < steps and path.gain > 1e-22 and not stopped() and path.step():
        held = held + 1 if is_back() else 0
        if held == _HOLD:
            return False
    return not stopped() and abs(path.point.kl - point.kl) < 1e-8 and not is_back()


def _pushed(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Larger scores, with the marginals restored, or even a free line would shrink to restore them."""
    target, x = objective.target, x.copy()
    # The outer lines go further, so that no change of gauge can undo the push.
    spreads, columns = target.spreads(x), target.columns
    x[:, target.scores(x)] *= 1 + _PUSH * spreads[:, None] / spreads.max()
    x = target.balanced(x)
    for _ in range(3):
        totals = objective.sums(x, x, np.zeros((1, 2)), x[columns.lines, :0]).columns[:, 0]
        x[columns.lines, 0] += np.log(columns.mass / np.where(totals > 0, totals, 1))
    return x
