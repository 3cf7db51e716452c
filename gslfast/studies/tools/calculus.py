"""Derivatives of the GSL objective Σ (Q − P log Q), and a search for stationary points of any kind.

A point is one vector: (f(x), a(x)) for each x, then (g(y), b(y)) for each y.
"""

from collections.abc import Callable

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.studies.tools.geometry import joint, largest

Derivatives = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]


def pack(q: Parameters) -> np.ndarray:
    points = np.concatenate([np.dstack([q.f, q.a]), np.dstack([q.g, q.b])], axis=1)
    return points.reshape(len(points), points.shape[1] * points.shape[2])


def unpack(points: np.ndarray, n: int, k: int) -> Parameters:
    points = points.reshape(len(points), points.shape[1] // (k + 1), k + 1)
    return Parameters(points[:, :n, k], points[:, n:, k], points[:, :n, :k], points[:, n:, :k])


def coordinate_weights(p: np.ndarray, k: int) -> np.ndarray:
    return np.concatenate([p.sum(2), p.sum(1)], axis=1).repeat(k + 1, 1)


def gradient(p: np.ndarray, q: Parameters) -> np.ndarray:
    residual = joint(q) - p
    return pack(Parameters(residual.sum(2), residual.sum(1), residual @ q.g, residual.mT @ q.f))


def gradient_size(p: np.ndarray, q: Parameters) -> np.ndarray:
    return largest(gradient(p, q))


def derivatives(p: np.ndarray, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The gradient and the Hessian at each packed point."""
    tables, n, m = p.shape
    q = unpack(points, n, k)
    cells = joint(q)
    by_row = np.dstack([q.g, np.ones_like(q.b)])
    by_column = np.dstack([q.f, np.ones_like(q.a)])
    hessian = np.zeros((tables, n + m, k + 1, n + m, k + 1))
    rows, columns = np.arange(n), np.arange(n, n + m)
    for lines, weights, by in ((rows, cells, by_row), (columns, cells.mT, by_column)):
        squares = (by[:, :, :, None] * by[:, :, None]).reshape(tables, by.shape[1], (k + 1) ** 2)
        hessian[:, lines, :, lines] = (
            (weights @ squares).reshape(tables, len(lines), k + 1, k + 1).swapaxes(0, 1)
        )
    mixed = (cells[:, :, None] * by_row.mT[:, None])[..., None] * by_column[:, :, None, None]
    for i in range(k):
        mixed[:, :, i, :, i] += cells - p
    hessian[:, :n, :, n:], hessian[:, n:, :, :n] = mixed, mixed.transpose(0, 3, 4, 1, 2)
    return gradient(p, q), hessian.reshape(*points.shape, points.shape[1])


def least_curvature(p: np.ndarray, q: Parameters) -> np.ndarray:
    """The Hessian's least eigenvalue, with coordinates scaled by their marginals: negative at a saddle."""
    finite, curvature = q.is_finite, np.full(len(p), np.nan)
    scale = coordinate_weights(p[finite], q.k)[:, :, None] ** -0.5
    hessian = derivatives(p[finite], pack(q[finite]), q.k)[1]
    curvature[finite] = np.linalg.eigvalsh(hessian * scale * scale.mT)[:, 0]
    return curvature


def settle(
    differentiate: Derivatives, p: np.ndarray, points: np.ndarray, k: int, weights: np.ndarray
) -> np.ndarray:
    """Seek a zero of the gradient by Levenberg–Marquardt steps, which go uphill as readily as down.

    Some points do not get there, so the caller must measure the gradient.
    """
    points, moving = points.copy(), np.arange(len(points))
    for _ in range(25):
        slope, hessian = differentiate(p[moving], points[moving], k)
        unsettled = (largest(slope) > 1e-13) & (largest(slope) < 10)
        moving = moving[unsettled]
        if not len(moving):
            break
        scale = weights[moving, :, None] ** -0.5
        slope, hessian = slope[unsettled, :, None] * scale, hessian[unsettled] * scale * scale.mT
        # The floor keeps the gauge directions, which have no curvature, from making the system singular.
        damping = 0.3 * slope.mT @ slope + 1e-14 * largest(hessian)[:, None, None] ** 2
        normal = hessian @ hessian + damping * np.eye(points.shape[1])
        points[moving] -= (scale * np.linalg.solve(normal, hessian @ slope))[:, :, 0]
    return points
