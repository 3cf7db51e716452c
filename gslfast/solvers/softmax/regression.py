"""Fit softmax regression by Newton's method.

It shares no step with the GSL solver, with which it is compared.
"""

import numpy as np

from gslfast.solvers.softmax.models import Models

MAX_ITERATIONS = 2_000
MAX_PARAMETERS = 1_000  # each step solves a dense system of this size


def regress(p: np.ndarray, k: int, starts: int, rng: np.random.Generator) -> Models:
    """Fit each distribution of the stack `p` from this many random starts, and return its best model."""
    best = descend(p, random_start(p, k, rng))
    for _ in range(starts - 1):
        found = descend(p, random_start(p, k, rng))
        better = found.kl(p) < best.kl(p)
        best[better] = found[better]
    return best


def random_start(p: np.ndarray, k: int, rng: np.random.Generator) -> Models:
    """Draw a starting model for each table, with heavy-tailed scores and b = log P_Y.

    Heavy tails find the narrow optima in which a few rows and columns carry a whole dimension.
    """
    normal = Models.random(rng, p.shape, k, scale=1)
    return Models(normal.f**3, normal.g**3, np.log(p.sum(1)))


def descend(p: np.ndarray, starts: Models, max_iterations: int = MAX_ITERATIONS) -> Models:
    """Run Newton's method from each table's start, and return where it ends."""
    from gslfast.kernels.softmax import newton as kernels  # the studies import this module to read a config

    k = starts.f.shape[2]
    points = np.ascontiguousarray(pack(starts))
    weights = np.ascontiguousarray(coordinate_weights(p, k))
    kernels.descend(np.array(p, order="C"), points, k, weights, max_iterations)
    return unpack(points, p.shape, k)


def derivatives(p: np.ndarray, points: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the Hessian of the cross-entropy at each model, packed as by `pack`."""
    from gslfast.kernels.softmax import newton as kernels

    gradients = np.empty(points.shape)
    lower = np.zeros((*points.shape, points.shape[1]))
    kernels.differentiate(np.array(p, order="C"), np.array(points, order="C"), k, gradients, lower)
    return gradients, lower + np.tril(lower, -1).transpose(0, 2, 1)


def gradient_size(p: np.ndarray, models: Models) -> np.ndarray:
    """Return for each table the largest absolute derivative of the cross-entropy by any parameter."""
    residual = p.sum(2, keepdims=True) * np.exp(models.log_conditional()) - p
    gradient = Models(residual @ models.g, residual.mT @ models.f, residual.sum(1))
    return abs(pack(gradient)).max(1)


def coordinate_weights(p: np.ndarray, k: int) -> np.ndarray:
    """Return the marginal probability of each packed parameter's row or column, the scale of its Hessian."""
    return np.concatenate([p.sum(2).repeat(k, 1), p.sum(1).repeat(k + 1, 1)], axis=1)


def pack(models: Models) -> np.ndarray:
    """Flatten each model to one vector: f(x) for each x, and then (g(y), b(y)) for each y."""
    tables, n, k = models.f.shape
    m = models.b.shape[1]
    columns = np.concatenate([models.g, models.b[:, :, None]], axis=2)
    return np.concatenate([models.f.reshape(tables, n * k), columns.reshape(tables, m * (k + 1))], axis=1)


def unpack(points: np.ndarray, shape: tuple[int, ...], k: int) -> Models:
    """Turn vectors made by `pack` back into models, for a stack of shape (tables, n, m)."""
    tables, n, m = shape
    columns = points[:, n * k :].reshape(tables, m, k + 1)
    return Models(points[:, : n * k].reshape(tables, n, k), columns[:, :, :k], columns[:, :, k])
