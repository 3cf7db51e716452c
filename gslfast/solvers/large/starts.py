"""Where descents begin. `null` is the point of the fit at k = 0."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from gslfast.solvers.closed_forms import independence
from gslfast.solvers.large.lbfgs import Lbfgs
from gslfast.solvers.large.objective import Objective
from gslfast.solvers.large.target import Margin, Target

_SPARE_DIMENSIONS = 4  # and up to three more, where they fill the fours in which a pass sums
_SCOUTING_STEPS = 6
_STRETCH = 1.4  # on each side: at independence log(1 + ratio) has half the slope of log(ratio)
_NOISE = 0.01  # breaks the symmetries of a table, which would lead to a saddle
_ROUNDS = 3
_UNUSED = 1e-6  # the φ of a dimension that a ridge has switched off
_NULL_STEPS, _NULL_GAIN = 200, 1e-11


class Null(NamedTuple):
    """The fit at k = 0, or a point near it."""

    x: np.ndarray
    kl: float


def null_start(objective: Objective, stopped: Callable[[], bool]) -> Null:
    target = objective.target
    x = target.point(target.with_absent_levels(independence(target.problem)))[0]
    if not (target.has_covariates or len(target.excluded[0])):
        return Null(x, target.information)
    path = Lbfgs(objective, x)
    while path.steps < _NULL_STEPS and path.gain > _NULL_GAIN and not stopped() and path.step():
        pass
    return Null(path.point.x, path.point.kl)


def spectral_start(
    objective: Objective, null: np.ndarray, k: int, rng: np.random.Generator, stopped: Callable[[], bool]
) -> np.ndarray:
    """Take a few steps with dimensions to spare, and keep the strongest k.

    Otherwise a dimension that only looked strong holds its place, and the descent sits on a plateau until
    that has turned into a better one.
    """
    target = objective.target
    width = max(k, min((k + _SPARE_DIMENSIONS) | 3, *(side.given.dimensions for side in target.sides)))
    scores = _STRETCH * spectral_scores(target, width, rng)
    scores += _NOISE * rng.standard_normal(scores.shape)
    path = Lbfgs(objective, target.balanced(target.with_scores(null, scores)), rough=True)
    del scores
    while path.steps < _SCOUTING_STEPS and not stopped() and path.step():
        pass
    x = target.balanced(path.point.x, principal=True)
    return target.with_scores(x, x[:, target.scores(x)][:, :k])


def random_start(target: Target, null: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Scores for which f·g has unit variance. Smaller ones would all turn to the first start's optimum."""
    return target.balanced(target.with_scores(null, rng.standard_normal((len(null), k)) / k**0.25))


def widened(target: Target, x: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """The same Q in k dimensions. New ones are random on one side, so a step turns them to the residual."""
    x = target.balanced(x, principal=True)
    scores = np.pad(x[:, target.scores(x)], ((0, 0), (0, k - target.k(x))))
    f, g = (scores[side.lines] for side in target.sides)
    unused = (
        np.sqrt((target.rows.mass @ f**2) * (target.columns.mass @ g**2)) < _UNUSED * target.has_ridge + 1e-30
    )
    noise = 0.1 * rng.standard_normal((len(g), np.count_nonzero(unused)))
    f[:, unused], g[:, unused] = 0, target.columns.within_features(noise)
    return target.with_scores(x, scores)


def spectral_scores(target: Target, k: int, rng: np.random.Generator) -> np.ndarray:
    """f over g: the leading singular pairs of log(1 + P/(P_X P_Y)), which is as sparse as the table.

    They come from subspace iteration under marginal weights, within what covariates and features allow.
    """
    p, r, c = target.p, target.rows.mass, target.columns.mass
    logs = [
        np.log1p(np.minimum(values / r.take(rows) / c.take(columns), 1e30), dtype=np.float32)
        for rows, columns, values in target.stored_cells()
    ]
    matrix = scipy.sparse.csr_array((np.concatenate(logs), p.indices, p.indptr), shape=p.shape)
    del logs
    g = rng.standard_normal((len(c), k + 1)) / np.sqrt(c)[:, None]
    for _ in range(_ROUNDS):
        f, _, _ = _orthonormal(matrix @ (g * c[:, None]).astype(np.float32), target.rows)
        g, values, rotation = _orthonormal(matrix.T @ (f * r[:, None]).astype(np.float32), target.columns)
    return np.vstack([f @ rotation[:, :k], g[:, :k]]) * np.sqrt(values[:k])


def _orthonormal(scores: np.ndarray, side: Margin) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weighted SVD of what the side allows of the scores. Directions that are only rounding become 0."""
    scores, weighted = side.within_features(scores.astype(float)), side.covariates.T * side.mass
    scores -= side.covariates @ np.linalg.solve(weighted @ side.covariates, weighted @ scores)
    squares, rotation = np.linalg.eigh(scores.T * side.mass @ scores)
    squares, rotation = squares[::-1], rotation[:, ::-1]
    real = squares > 1e-12 * squares[0] + 1e-300
    values = np.sqrt(np.where(real, squares, 1))
    return scores @ (rotation * (real / values)), values * real, rotation
