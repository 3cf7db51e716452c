"""Telling a minimum from a saddle without forming the Hessian."""

from collections.abc import Callable

import numpy as np

from gslfast.solvers.large.objective import Objective, Point
from gslfast.solvers.large.preconditioner import Preconditioner

_SHIFT = 1e-6  # curvature above minus this, relative to the lines' own blocks, is the gauge's zero
_RESIDUAL = 1e-5
_PRODUCTS = 200
_NUDGE = 1e-6  # of the parameters, for a difference of gradients


def escape(
    objective: Objective, point: Point, rng: np.random.Generator, stopped: Callable[[], bool]
) -> np.ndarray | None:
    """Lower parameters along negative curvature from a stationary point, or None if it has none."""
    direction = _negative_curvature(objective, point, rng, stopped)
    if direction is None:
        return None
    direction /= np.abs(direction).max()
    trials = (objective(point.x + sign * 0.25**power * direction) for power in range(6) for sign in (1, -1))
    return next((trial.x for trial in trials if trial.kl < point.kl - objective.noise), None)


def _negative_curvature(
    objective: Objective, point: Point, rng: np.random.Generator, stopped: Callable[[], bool]
) -> np.ndarray | None:
    """Conjugate gradients on a random problem, which cannot converge without meeting any such direction."""

    def hessian_times(direction: np.ndarray) -> np.ndarray:
        nudge = _NUDGE / np.abs(direction).max()
        return (objective(point.x + nudge * direction).gradient - point.gradient) / nudge

    blocks = Preconditioner(objective, point)
    noise = rng.standard_normal(point.x.shape) * np.sqrt(objective.target.mass)
    # Multiplying by the Hessian leaves out the gauge directions.
    residual = hessian_times(blocks.solve(noise))
    direction, image = blocks.solve(residual), residual  # image: the blocks times the direction
    size = first_size = np.vdot(residual, direction)
    for _ in range(_PRODUCTS):
        if size <= _RESIDUAL**2 * first_size or stopped():
            break
        product = hessian_times(direction) + _SHIFT * image
        curvature = np.vdot(direction, product)
        if curvature <= 0:
            return direction
        residual = residual - size / curvature * product
        solved = blocks.solve(residual)
        size, old_size = np.vdot(residual, solved), size
        direction, image = solved + size / old_size * direction, residual + size / old_size * image
    return None
