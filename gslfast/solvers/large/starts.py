"""Where descents begin."""

import numpy as np

from gslfast.solvers.large.descent import Descent
from gslfast.solvers.large.monitor import Monitor
from gslfast.solvers.large.objective import Objectives
from gslfast.solvers.large.spectrum import spectral_scores
from gslfast.solvers.large.target import Target

_SPARE_DIMENSIONS = 4  # and up to three more, where they fill the fours in which a pass sums
_SCOUTING_STEPS = 6
_STRETCH = 1.4  # on each side: at independence log(1 + ratio) has half the slope of log(ratio)
_NOISE = 0.01  # breaks the symmetries of a table, which would lead to a saddle


def spectral_start(objectives: Objectives, k: int, rng: np.random.Generator, monitor: Monitor) -> np.ndarray:
    """Take a few steps with dimensions to spare, and keep the strongest k.

    Otherwise a dimension that only looked strong holds its place, and the descent sits on a plateau until
    that has turned into a better one.
    """
    target = objectives.target
    if k == 0:
        return target.independence
    width = max(k, min((k + _SPARE_DIMENSIONS) | 3, min(target.shape) - 1))
    f, g = spectral_scores(target, width, rng)
    scores = _STRETCH * target.blocked(f[:, :width], g[:, :width]) + _NOISE * _normal(target, width, rng)
    descent = Descent(objectives.coarse, np.hstack([target.independence, scores]), rough=True)
    while descent.steps < _SCOUTING_STEPS and not monitor.stopped() and descent.step():
        pass
    return target.balanced(descent.point.x)[:, : 1 + k]


def random_start(target: Target, k: int, rng: np.random.Generator) -> np.ndarray:
    """Scores for which f·g has unit variance. Smaller ones would all turn to the first start's optimum."""
    return np.hstack([target.independence, _normal(target, k, rng) / max(k, 1) ** 0.25])


def widened(target: Target, x: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The same Q in k dimensions. New ones are random on one side, so a step turns them to the residual."""
    new = 0.1 * _normal(target, k + 1 - x.shape[1], rng)
    new[: target.lane_blocks] = 0
    return np.hstack([x, new])


def _normal(target: Target, k: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal((target.blocks, k, target.mass.shape[2])) * (target.mass > 0)
