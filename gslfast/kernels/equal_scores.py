"""Newton steps on log Q = a(x) + b(y) + u(x)·u(y). A point is an array (n, k + 2) of a, b and u."""

import numpy as np

from gslfast.kernels.jit import kernel, subroutine

_MAX_TRIES = 30


@kernel
def step(
    p: np.ndarray,
    kept: np.ndarray,
    points: np.ndarray,
    scales: np.ndarray,
    exact: np.ndarray,
    damping: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each point, a trial point, the objective there, and the largest scaled gradient before the step.

    `damping` is raised, in place, until the damped matrix is positive definite.
    """
    count, n, width = points.shape
    trials, objectives, steepness = points.copy(), np.empty(count), np.zeros(count)
    q, matrix = np.empty((n, n)), np.empty((n * width, n * width))
    slope, further = np.empty((n, width)), np.empty((n, width))
    for t in range(count):
        point, trial, scale = points[t], trials[t], scales[t]
        objectives[t] = _evaluate(p[t], kept[t], point, q)
        _gradient(p[t], q, point, slope)
        for i in range(n * width):
            steepness[t] = max(steepness[t], abs(slope.flat[i]) * scale[i] ** 2)
        for _ in range(_MAX_TRIES):
            _hessian(p[t], q, point, exact[t], matrix)
            for i in range(n * width):
                matrix[i, i] += damping[t] / scale[i] ** 2
            if _factor(matrix):
                break
            damping[t] = max(8 * damping[t], steepness[t])
        _move(matrix, slope, point, trial)
        objectives[t] = _evaluate(p[t], kept[t], trial, q)

        # A second step with the same matrix returns to the floor of a curved valley.
        _gradient(p[t], q, trial, slope)
        _move(matrix, slope, trial, further)
        objective = _evaluate(p[t], kept[t], further, q)
        if objective <= objectives[t]:
            objectives[t] = objective
            for i in range(n * width):
                trial.flat[i] = further.flat[i]
    return trials, objectives, steepness


@kernel
def hessian(p: np.ndarray, kept: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Of one table, over the flattened point."""
    q, matrix = np.empty(p.shape), np.empty((point.size, point.size))
    _evaluate(p, kept, point, q)
    _hessian(p, q, point, True, matrix)
    return matrix


@subroutine
def _evaluate(p: np.ndarray, kept: np.ndarray, point: np.ndarray, q: np.ndarray) -> float:
    objective = 0.0
    for x in range(len(p)):
        for y in range(len(p)):
            theta = point[x, 0] + point[y, 1]
            for d in range(2, point.shape[1]):
                theta += point[x, d] * point[y, d]
            q[x, y] = np.exp(theta) if kept[x, y] else 0.0
            objective += q[x, y] - p[x, y] * theta
    return objective


@subroutine
def _gradient(p: np.ndarray, q: np.ndarray, point: np.ndarray, slope: np.ndarray) -> None:
    slope[:] = 0.0
    for x in range(len(p)):
        for y in range(len(p)):
            residual = q[x, y] - p[x, y]
            slope[x, 0] += residual
            slope[y, 1] += residual
            for d in range(2, point.shape[1]):
                slope[x, d] += residual * point[y, d]
                slope[y, d] += residual * point[x, d]


@subroutine
def _hessian(p: np.ndarray, q: np.ndarray, point: np.ndarray, exact: bool, matrix: np.ndarray) -> None:
    """The Hessian if `exact`, and otherwise the Fisher information."""
    n, width = point.shape
    matrix[:] = 0.0
    for x in range(n):
        for y in range(n):
            # Cell (x, y) depends on a(x) and u(x), here numbered i, and on b(y) and u(y), numbered j.
            for i in range(1, width):
                row_i, by_row_i = (x * width, 1.0) if i == 1 else (x * width + i, point[y, i])
                column_i, by_column_i = y * width + i, 1.0 if i == 1 else point[x, i]
                for j in range(1, width):
                    row_j, by_row_j = (x * width, 1.0) if j == 1 else (x * width + j, point[y, j])
                    column_j, by_column_j = y * width + j, 1.0 if j == 1 else point[x, j]
                    across = q[x, y] * by_row_i * by_column_j
                    if exact and i == j > 1:
                        across += q[x, y] - p[x, y]
                    matrix[row_i, row_j] += q[x, y] * by_row_i * by_row_j
                    matrix[column_i, column_j] += q[x, y] * by_column_i * by_column_j
                    matrix[row_i, column_j] += across
                    matrix[column_j, row_i] += across


@subroutine
def _factor(matrix: np.ndarray) -> bool:
    """Overwrite the upper triangle with U, where UᵀU is the matrix, if that is positive definite."""
    for i in range(len(matrix)):
        row = matrix[i, i:]
        for earlier in range(i):
            above = matrix[earlier, i:]
            weight = above[0]
            for j in range(len(row)):
                row[j] -= weight * above[j]
        if not row[0] > 0:
            return False
        inverse = 1 / np.sqrt(row[0])
        for j in range(len(row)):
            row[j] *= inverse
    return True


@subroutine
def _move(factor: np.ndarray, slope: np.ndarray, source: np.ndarray, target: np.ndarray) -> None:
    """target = source − (UᵀU)⁻¹ slope, which overwrites the slope."""
    size, v = len(factor), slope.flat
    for i in range(size):
        v[i] /= factor[i, i]
        for j in range(i + 1, size):
            v[j] -= factor[i, j] * v[i]
    for i in range(size - 1, -1, -1):
        rest = v[i]
        for j in range(i + 1, size):
            rest -= factor[i, j] * v[j]
        v[i] = rest / factor[i, i]
        target.flat[i] = source.flat[i] - v[i]
