"""Pick, among the many sets of parameters that give the same Q, the one that gslfast reports."""

from dataclasses import replace

import numpy as np

from gslfast.kernels.small.svd import thin_svd
from gslfast.model.parameters import Parameters


def gauge(
    parameters: Parameters, row_weights: np.ndarray, column_weights: np.ndarray
) -> tuple[Parameters, np.ndarray]:
    """Return the same Q with E f = E g = 0 and E[f fᵀ] = E[g gᵀ] = diag(φ) under these weights, and φ.

    φ (tables, k) falls, and in each dimension the f of largest size is positive (among equals, the first).
    """
    a, b, f, g = parameters.a, parameters.b, parameters.f, parameters.g
    if f.shape[2] == 0:
        return parameters, np.zeros((len(a), 0))
    mean_f, mean_g = weighted_mean(f, row_weights), weighted_mean(g, column_weights)
    f = f - mean_f
    a = a + (f * mean_g).sum(axis=2)
    b = b + (g * mean_f).sum(axis=2)
    g = g - mean_g

    # Make g orthonormal, then turn to the principal axes of f. Only right factors are used, so a row of
    # tiny weight keeps its precision.
    spread, axes = thin_svd(g * np.sqrt(column_weights)[:, :, None])
    f = f @ axes * spread[:, None]
    g = g @ axes * _reciprocal(spread)[:, None]
    phi, axes = thin_svd(f * np.sqrt(row_weights)[:, :, None])
    root = np.sqrt(phi)
    f = f @ axes * _reciprocal(root)[:, None]
    g = g @ axes * root[:, None]

    size = np.abs(f)
    leader = (size >= (1 - 1e-9) * size.max(axis=1, keepdims=True)).argmax(axis=1)
    sign = np.where(np.take_along_axis(f, leader[:, None], axis=1) < 0, -1.0, 1.0)
    return replace(parameters, a=a, b=b, f=f * sign, g=g * sign), phi


def intercepts(
    gauged: Parameters, row_marginal: np.ndarray, column_marginal: np.ndarray, row_weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the paper's α and β, with E α = 0."""
    alpha, beta = np.log(row_marginal) - gauged.a, np.log(column_marginal) - gauged.b
    level = weighted_mean(alpha[:, :, None], row_weights)[:, 0]
    return alpha - level, beta + level


def score_weights(
    row_marginal: np.ndarray, column_marginal: np.ndarray, kind: str = "marginal", shared: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' and columns' weights that the option `weights` names, as one set if `shared`."""
    if kind == "marginal" and shared:
        mean = (row_marginal + column_marginal) / 2
        return mean, mean
    if kind == "marginal":
        return row_marginal, column_marginal
    rows, columns = np.ones_like(row_marginal), np.ones_like(column_marginal)
    if kind == "none":
        return rows, columns
    return rows / rows.shape[-1], columns / columns.shape[-1]


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the mean (tables, 1, k) of values (tables, lines, k) under weights (tables, lines)."""
    return (weights / weights.sum(axis=1, keepdims=True))[:, None, :] @ values


def _reciprocal(values: np.ndarray) -> np.ndarray:
    """Return 1/value for each positive value, and 0 for the others."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
