"""Where descents begin.

A start has two dimensions too many for its first steps, and then drops the weakest. Otherwise a dimension
that only looked strong holds its place, and the descent sits on a plateau until it turns into a better one.
"""

import numpy as np

from gslfast.solvers.large.descent import Descent
from gslfast.solvers.large.monitor import Monitor
from gslfast.solvers.large.objective import Objectives
from gslfast.solvers.large.spectrum import spectral_scores
from gslfast.solvers.large.target import Target

_SPARE_DIMENSIONS = 2
_SCOUTING_STEPS = 10
_STRETCH = 1.4  # on each side: log(1 + ratio) has half the slope of log(ratio) at independence


def spectral_start(objectives: Objectives, k: int, rng: np.random.Generator, monitor: Monitor) -> np.ndarray:
    target = objectives.target
    width = _width(target, k)
    x = widened(target, target.independence, width, rng)
    if k > 0:
        f, g = spectral_scores(target, width, rng)
        # The noise left in x breaks the symmetries of a table, which would lead to a saddle.
        x[:, 1:] = 0.1 * x[:, 1:] + _STRETCH * target.blocked(f[:, :width], g[:, :width])
    return _scouted(objectives, x, k, monitor)


def random_start(
    objectives: Objectives, best: np.ndarray, rng: np.random.Generator, monitor: Monitor
) -> np.ndarray:
    """Keep a random few of the dimensions of the best fit so far, often none, and draw the others."""
    target, k = objectives.target, best.shape[1] - 1
    kept = 1 + np.flatnonzero(rng.random(k) < rng.uniform(-0.5, 1))
    x = np.concatenate([target.independence, target.balanced(best)[:, kept]], axis=1)
    x[:, 1:] /= max(1, target.largest_spread(x) / 3)
    width = _width(target, k) if rng.random() < 0.5 else k
    return _scouted(objectives, widened(target, x, width, rng, 0.3), k, monitor)


def widened(target: Target, x: np.ndarray, k: int, rng: np.random.Generator, size: float = 0.1) -> np.ndarray:
    """The same Q in k dimensions. New ones are random on one side, so a step turns them to the residual."""
    new = size * rng.standard_normal((len(x), k + 1 - x.shape[1], x.shape[2])) * (target.mass > 0)
    new[: target.lane_blocks] = 0
    return np.concatenate([x, new], axis=1)


def _width(target: Target, k: int) -> int:
    return k and max(k, min(k + _SPARE_DIMENSIONS, min(target.shape) - 1))


def _scouted(objectives: Objectives, x: np.ndarray, k: int, monitor: Monitor) -> np.ndarray:
    if x.shape[1] - 1 == k:
        return x
    descent = Descent(objectives.coarse, x, rough=True)
    while descent.steps < _SCOUTING_STEPS and not monitor.stopped() and descent.step():
        pass
    return objectives.target.balanced(descent.point.x)[:, : 1 + k].copy()
