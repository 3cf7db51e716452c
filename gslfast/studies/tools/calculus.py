"""Differentiate the GSL objective Σ (Q − P log Q), and seek its stationary points of any kind.

A table's parameters are packed as one vector, a point: (f(x), a(x)) for each x, then (g(y), b(y)) for each y.
"""

from collections.abc import Callable

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.studies.tools.geometry import joint, max_abs

# Takes p, the points and k, and returns the gradient and the Hessian at each point.
Derivatives = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]

_MAX_STEPS = 25
_ZERO_GRADIENT = 1e-13
_DIVERGING_GRADIENT = 10


def pack(q: Parameters) -> np.ndarray:
    """Flatten each table's parameters to one vector: f and a for each row, then g and b for each column."""
    of_rows = np.dstack([q.f, q.a])
    of_columns = np.dstack([q.g, q.b])
    points = np.concatenate([of_rows, of_columns], axis=1)
    tables, lines, width = points.shape
    return points.reshape(tables, lines * width)


def unpack(points: np.ndarray, rows: int, k: int) -> Parameters:
    """Turn the vectors that `pack` made back into parameters, for tables with this many rows."""
    tables, length = points.shape
    points = points.reshape(tables, length // (k + 1), k + 1)
    of_rows, of_columns = points[:, :rows], points[:, rows:]
    return Parameters(a=of_rows[:, :, k], b=of_columns[:, :, k], f=of_rows[:, :, :k], g=of_columns[:, :, :k])


def coordinate_weights(p: np.ndarray, k: int) -> np.ndarray:
    """Return, for each coordinate of a packed point, the marginal probability of its row or column."""
    marginals = np.concatenate([p.sum(axis=2), p.sum(axis=1)], axis=1)
    return marginals.repeat(k + 1, axis=1)


def gradient(p: np.ndarray, q: Parameters) -> np.ndarray:
    """Compute the gradient of the GSL objective at `q`, as a packed vector for each table."""
    residual = joint(q) - p
    slopes = Parameters(a=residual.sum(axis=2), b=residual.sum(axis=1), f=residual @ q.g, g=residual.mT @ q.f)
    return pack(slopes)


def gradient_size(p: np.ndarray, q: Parameters) -> np.ndarray:
    """Return the largest absolute entry of the GSL objective's gradient, for each table."""
    return max_abs(gradient(p, q))


def derivatives(p: np.ndarray, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Compute the gradient and the Hessian of the GSL objective at each table's packed point."""
    tables, n, m = p.shape
    q = unpack(points, n, k)
    cells = joint(q)
    # The derivative of log Q(x, y) is (g(y), 1) in row x's parameters, and (f(x), 1) in column y's.
    g_and_one = np.dstack([q.g, np.ones_like(q.b)])
    f_and_one = np.dstack([q.f, np.ones_like(q.a)])

    hessian = np.zeros((tables, n + m, k + 1, n + m, k + 1))
    rows, columns = np.arange(n), np.arange(n, n + m)
    # Indexing with two arrays puts their axis first.
    hessian[:, rows, :, rows] = _weighted_outer_products(cells, g_and_one).swapaxes(0, 1)
    hessian[:, columns, :, columns] = _weighted_outer_products(cells.mT, f_and_one).swapaxes(0, 1)

    # The axes are the table, a row, its parameter, a column, and its parameter.
    weighted_g = cells[:, :, None] * g_and_one.mT[:, None]
    mixed = weighted_g[..., None] * f_and_one[:, :, None, None]
    for dimension in range(k):
        mixed[:, :, dimension, :, dimension] += cells - p
    hessian[:, :n, :, n:] = mixed
    hessian[:, n:, :, :n] = mixed.transpose(0, 3, 4, 1, 2)

    length = points.shape[1]
    return gradient(p, q), hessian.reshape(tables, length, length)


def _weighted_outer_products(weights: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Compute the matrix Σ_j weights[i, j] vectors[j] vectors[j]ᵀ, for each table and each i."""
    tables, count, width = vectors.shape
    products = vectors[:, :, :, None] * vectors[:, :, None]
    sums = weights @ products.reshape(tables, count, width**2)
    return sums.reshape(tables, weights.shape[1], width, width)


def least_curvature(p: np.ndarray, q: Parameters) -> np.ndarray:
    """Compute the least eigenvalue of each table's Hessian, which is negative at a saddle.

    Coordinates are scaled by their marginals. The result is NaN where the parameters are not finite.
    """
    is_finite = q.is_finite
    _, hessian = derivatives(p[is_finite], pack(q[is_finite]), q.k)
    scale = coordinate_weights(p[is_finite], q.k)[:, :, None] ** -0.5
    curvature = np.full(len(p), np.nan)
    curvature[is_finite] = np.linalg.eigvalsh(hessian * scale * scale.mT)[:, 0]
    return curvature


def seek_zero_gradient(
    differentiate: Derivatives, p: np.ndarray, starts: np.ndarray, k: int, weights: np.ndarray
) -> np.ndarray:
    """Move each packed start towards a stationary point, which may be a saddle, by Levenberg–Marquardt steps.

    `weights` scales the coordinates. Some points do not get there, so the caller must measure the gradient.
    """
    points = starts.copy()
    moving = np.arange(len(points))
    for _ in range(_MAX_STEPS):
        slope, hessian = differentiate(p[moving], points[moving], k)
        size = max_abs(slope)
        goes_on = (size > _ZERO_GRADIENT) & (size < _DIVERGING_GRADIENT)
        moving = moving[goes_on]
        if not len(moving):
            break
        scale = weights[moving, :, None] ** -0.5
        slope = slope[goes_on, :, None] * scale
        hessian = hessian[goes_on] * scale * scale.mT
        # The gauge directions have no curvature, so without this floor the system would be singular.
        least_damping = 1e-14 * max_abs(hessian)[:, None, None] ** 2
        damping = 0.3 * slope.mT @ slope + least_damping
        system = hessian @ hessian + damping * np.eye(points.shape[1])
        step = scale * np.linalg.solve(system, hessian @ slope)
        points[moving] -= step[:, :, 0]
    return points
