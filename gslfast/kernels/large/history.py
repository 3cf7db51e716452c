"""The two loops of L-BFGS. Vectors are (length, lanes); sums run in one order on every machine."""

from typing import Any

import numpy as np

from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import lane_sum, splat, vectors


@kernel
def unwind(x: np.ndarray, history: tuple, order: np.ndarray, weights: np.ndarray) -> None:
    """Take from `x` what the (steps, changes, curvatures) of `history` explain, newest first."""
    steps, changes, curvatures = vectors(history[0]), vectors(history[1]), history[2]
    for at in order[::-1]:
        weights[at] = _dot(steps[at], vectors(x)) / curvatures[at]
        _add(vectors(x), -weights[at], changes[at])


@kernel
def rewind(x: np.ndarray, history: tuple, order: np.ndarray, weights: np.ndarray) -> None:
    """Add to `x` the steps that answer what `unwind` took, oldest first."""
    steps, changes, curvatures = vectors(history[0]), vectors(history[1]), history[2]
    for at in order:
        _add(vectors(x), weights[at] - _dot(changes[at], vectors(x)) / curvatures[at], steps[at])


@subroutine
def _dot(x: Any, y: Any) -> float:
    even = odd = splat(0.0)
    for at in range(len(x) // 2):
        even += x[2 * at] * y[2 * at]
        odd += x[2 * at + 1] * y[2 * at + 1]
    return lane_sum(even + odd)


@subroutine
def _add(total: Any, scale: float, x: Any) -> None:
    for at in range(len(x)):
        total[at] += scale * x[at]
