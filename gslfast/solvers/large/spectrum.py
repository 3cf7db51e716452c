"""The leading singular pairs of log(1 + P/(P_X P_Y)), which is as sparse as the table and never overflows."""

from typing import Any

import numpy as np

from gslfast.kernels.lanes import aligned_zeros
from gslfast.kernels.large.sparse import multiply, multiply_transposed
from gslfast.solvers.large.target import Target

_LANES = 16
_ROUNDS = 3


def spectral_scores(target: Target, k: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """f and g of at least k dimensions, strongest first, by subspace iteration under marginal weights."""
    p = target.p
    r, c = target.marginals
    ratios = p.data * np.repeat(1 / r, np.diff(p.indptr)) * (1 / c).take(p.indices)
    matrix = p.indptr, p.indices, np.log1p(np.minimum(ratios, 1e30, dtype=np.float32))
    width = -(-(k + 1) // _LANES) * _LANES
    g = rng.standard_normal((len(c), width)) / np.sqrt(c)[:, None]
    for _ in range(_ROUNDS):
        f, _ = _orthonormal(_product(multiply, matrix, g * c[:, None], len(r)), r)
        product = _product(multiply_transposed, matrix, f * r[:, None], len(c))
        g, (values, rotation) = _orthonormal(product, c)
    return f @ rotation * np.sqrt(values), g * np.sqrt(values)


def _product(operation: Any, matrix: tuple, right: np.ndarray, lines: int) -> np.ndarray:
    shape = (right.shape[1] // _LANES, _LANES)
    source, out = aligned_zeros((len(right), *shape), np.float32), aligned_zeros((lines, *shape), np.float32)
    source.reshape(right.shape)[:] = right
    operation(matrix, source, out)
    return out.reshape(lines, -1).astype(float)


def _orthonormal(scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, tuple]:
    """The weighted SVD of the centred scores. Directions that are only rounding come back as 0."""
    centred = scores - weights @ scores
    squares, rotation = np.linalg.eigh(centred.T @ (centred * weights[:, None]))
    squares, rotation = squares[::-1], rotation[:, ::-1]
    real = squares > 1e-12 * squares[0] + 1e-300
    values = np.sqrt(np.where(real, squares, 1))
    return centred @ (rotation * (real / values)), (values * real, rotation)
