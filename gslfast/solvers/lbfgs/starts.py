"""The scores from which descents begin.

Even starts take the leading singular vectors of log(1 + P/Q₀), which is as sparse as the table, as far as a
few rounds of subspace iteration from a random start find them. Odd starts are noise.
"""

from typing import Any

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.predictor import Side
from gslfast.model.problems import AnyProblem, Problems
from gslfast.solvers.lbfgs.runner import orthonormal_features
from gslfast.solvers.noise import noise

_ROUNDS = 3
_STRETCH = 1.4  # on each side: at independence log(1 + ratio) has half the slope of log(ratio)
_NOISE = 0.01  # breaks the symmetries of a table, which would lead to a saddle
_LARGEST_RATIO = 1e30
_CELLS_AT_ONCE = 2**17


def starting_scores(
    problem: AnyProblem, null: Parameters, seeds: np.ndarray, numbers: range, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the starting f (tables, starts, n, k) and g (tables, starts, m, k) of the starts so numbered."""
    _, n, m = problem.shape
    predictor = problem.model.predictor
    rows = _Scores(predictor.rows, problem.marginals[0])
    columns = _Scores(predictor.columns, problem.marginals[1])
    draws = noise(seeds, numbers, (n + m, k + 1))
    # With these f·g has a variance of 1. Smaller ones would all turn to the first start's optimum.
    f = rows.allowed(draws[:, :, :n, :k]) / k**0.25
    g = columns.allowed(draws[:, :, n:, :k]) / k**0.25

    is_spectral = np.array(numbers) % 2 == 0
    if is_spectral.any():
        ratios = _log_ratios(problem, null)
        transposed = ratios.mT if isinstance(ratios, np.ndarray) else ratios.T
        right = draws[:, is_spectral, n:] / np.sqrt(columns.mass)
        for _ in range(_ROUNDS):
            left = rows.orthonormal(_times(ratios, right * columns.mass))[0]
            right, values, rotation = columns.orthonormal(_times(transposed, left * rows.mass))
        size = _STRETCH * np.sqrt(values[..., :k])
        f[:, is_spectral] = size * (left @ rotation[..., :k]) + _NOISE * f[:, is_spectral]
        g[:, is_spectral] = size * right[..., :k] + _NOISE * g[:, is_spectral]
    return f, g


class _Scores:
    """The space of one side's scores (tables, starts, lines, k), under each table's marginal."""

    def __init__(self, side: Side, mass: np.ndarray) -> None:
        """Orthonormalise the side's covariates and any features under the marginal `mass`."""
        self.mass = mass[:, None, :, None]
        self._covariates = orthonormal_features(side.basis, mass)[:, None]
        self._features = (
            None if side.score_basis is None else orthonormal_features(side.score_basis, mass)[:, None]
        )

    def allowed(self, scores: np.ndarray) -> np.ndarray:
        """Return the part of the scores that any features span, and that the covariates leave."""
        if self._features is not None:
            scores = self._features @ (self._features.mT @ (self.mass * scores))
        return scores - self._covariates @ (self._covariates.mT @ (self.mass * scores))

    def orthonormal(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the SVD of the allowed part of the scores. Directions that are only rounding become 0."""
        scores = self.allowed(scores)
        squares, rotation = np.linalg.eigh(scores.mT @ (self.mass * scores))
        squares, rotation = np.flip(squares, axis=-1)[..., None, :], np.flip(rotation, axis=-1)
        is_real = squares > 1e-12 * squares[..., :1] + 1e-300
        values = np.sqrt(np.where(is_real, squares, 1))
        return scores @ (rotation * (is_real / values)), values * is_real, rotation


def _log_ratios(problem: AnyProblem, null: Parameters) -> Any:
    """Return log(1 + P/Q₀) in float32. For a sparse table, independence stands for the fit at k = 0."""
    if isinstance(problem, Problems):
        inverse = np.exp(np.minimum(-problem.model.log_q(null), np.log(_LARGEST_RATIO)))
        return np.log1p(problem.p * inverse, dtype=np.float32)
    p = problem.p
    [rows], [columns] = problem.marginals
    logs = np.repeat((1 / np.maximum(rows, 1 / _LARGEST_RATIO)).astype(np.float32), np.diff(p.indptr))
    for first in range(0, p.nnz, _CELLS_AT_ONCE):
        cells = slice(first, first + _CELLS_AT_ONCE)
        logs[cells] = np.log1p(logs[cells] * (p.data[cells] / columns[p.indices[cells]]), dtype=np.float32)
    ratios = type(p)((logs, p.indices, p.indptr), shape=p.shape)
    return ratios.toarray()[None] if problem.is_mostly_filled else ratios


def _times(ratios: Any, scores: np.ndarray) -> np.ndarray:
    """Multiply each table's matrix, dense or sparse, by its starts' scores (tables, starts, lines, k)."""
    tables, starts, lines, k = scores.shape
    side_by_side = scores.swapaxes(1, 2).astype(np.float32, order="C").reshape(tables, lines, starts * k)
    product = ratios @ (side_by_side if isinstance(ratios, np.ndarray) else side_by_side[0])
    return product.reshape(tables, -1, starts, k).swapaxes(1, 2).astype(np.float64, order="C")
