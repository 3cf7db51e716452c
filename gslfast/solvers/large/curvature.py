"""Telling a minimum from a saddle without forming the Hessian."""

from collections.abc import Callable

import numpy as np

from gslfast.solvers.large.objective import Evaluation, Objective, Objectives
from gslfast.solvers.large.preconditioner import Preconditioner

_SHIFT = 1e-6  # curvature above minus this, relative to the lines' own blocks, is the gauge's zero
_RESIDUAL = 1e-5
_NUDGE = {np.float64: 1e-6, np.float32: 1e-2}  # of the parameters, for a difference of gradients
_FEW_PRODUCTS = 30  # these resolve no curvature so slight that float32 would blur it


def escape(
    objectives: Objectives,
    point: Evaluation,
    blocks: Preconditioner,
    products: int,
    rng: np.random.Generator,
    stopped: Callable[[], bool],
) -> np.ndarray | None:
    """A lower point along negative curvature from a stationary one, if `products` passes find any."""
    objective = objectives.fine
    own = objectives.coarse if products <= _FEW_PRODUCTS else objective
    direction = _negative_curvature(
        own, point if own is objective else own(point.x), blocks, products, rng, stopped
    )
    if direction is None:
        return None
    direction /= np.abs(direction).max()
    trials = (objective(point.x + sign * 0.25**power * direction) for power in range(6) for sign in (1, -1))
    return next((trial.x for trial in trials if trial.value < point.value - objective.noise), None)


def _negative_curvature(
    objective: Objective,
    point: Evaluation,
    blocks: Preconditioner,
    products: int,
    rng: np.random.Generator,
    stopped: Callable[[], bool],
) -> np.ndarray | None:
    """Conjugate gradients on a random problem, which cannot converge without meeting any such direction."""
    target = objective.target

    def hessian_times(direction: np.ndarray) -> np.ndarray:
        nudge = _NUDGE[objective.dtype] / float(np.abs(direction).max())
        return (objective(point.x + nudge * direction).gradient - point.gradient) / nudge

    residual = np.zeros_like(point.gradient)
    for side, slots in zip(target.sides, target.free_slots(point.x), strict=True):
        own = residual[side.lines, slots]
        own[:] = rng.standard_normal(own.shape) * np.sqrt(side.mass)[:, None]
    # Multiplying by the Hessian leaves out the gauge directions.
    residual = hessian_times(blocks.solve(residual))
    direction, image = blocks.solve(residual.copy()), residual.copy()  # image: the blocks times the direction
    size = first_size = float(np.vdot(residual, direction))
    for _ in range(products):
        if size <= _RESIDUAL**2 * first_size or stopped():
            break
        product = hessian_times(direction)
        product += _SHIFT * image
        curvature = np.vdot(direction, product)
        if curvature <= 0:
            return direction
        residual -= size / curvature * product
        solved = blocks.solve(residual.copy())
        size, old_size = float(np.vdot(residual, solved)), size
        direction, image = solved + size / old_size * direction, residual + size / old_size * image
    return None
