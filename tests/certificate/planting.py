"""Build tables around a known stationary point, with no solver."""

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems


def stationary_points(rng, tables, shape, k, noise, strength=0.5):
    """Return tables, and random parameters that are stationary for them.

    `noise` is each table's largest relative residual.
    """
    n, m = shape
    sizes = (tables, n), (tables, m), (tables, n, k), (tables, m, k)
    parameters = Parameters(*(strength * rng.normal(size=size) for size in sizes))
    parameters.a -= np.log(np.exp(parameters.log_q()).sum(axis=(1, 2)))[:, None]
    q = np.exp(parameters.log_q())
    residual = _projector_off(parameters.f) @ (q * rng.normal(size=q.shape)) @ _projector_off(parameters.g)
    residual *= noise / np.abs(residual / q).max(axis=(1, 2), keepdims=True)
    return Problems(q - residual, q > 0), parameters


def _projector_off(scores):
    """Return the projector that removes the constants and these scores."""
    basis = np.concatenate([np.ones((*scores.shape[:2], 1)), scores], axis=2)
    return np.eye(scores.shape[1]) - basis @ np.linalg.pinv(basis)
