"""Minimise the cross-entropy −Σ P(x, y) log softmax_y(f(x)·g(y) + b(y)) by damped Newton steps.

A point is one vector of size n·k + m·(k + 1): f(x) for each x, and then (g(y), b(y)) for each y. Only the
lower triangle of a Hessian is filled in.
"""

import math

import numpy as np

from gslfast.kernels.jit import kernel, subroutine

_GRADIENT_TOLERANCE = 1e-13
_OBJECTIVE_ROUNDING = 1e-14  # relative
_LEAST_DAMPING = 1e-12
_MOST_DAMPING = 1e12


@kernel
def descend(p: np.ndarray, points: np.ndarray, k: int, weights: np.ndarray, max_iterations: int) -> None:
    """Run damped Newton steps from `points` (tables, size) on the tables `p` (tables, n, m), in place.

    `weights` (tables, size) scale the damping of each coordinate. A descent ends when its gradient
    vanishes, when no step succeeds, or after `max_iterations`.
    """
    size = points.shape[1]
    softmax = np.empty(p.shape[1:])
    gradient = np.empty(size)
    hessian = np.empty((size, size))
    means = np.empty(size)
    factor = np.zeros((size, size))
    dampings = np.empty(size)
    trial = np.empty(size)
    for table in range(len(p)):
        cells = p[table]
        point = points[table]
        damping = 0.5
        value = _cross_entropy(cells, point, k, softmax)
        gradient_norm = _fill_derivatives(cells, point, k, softmax, gradient, hessian, means)
        for _ in range(max_iterations):
            if gradient_norm <= _GRADIENT_TOLERANCE or damping > _MOST_DAMPING:
                break
            for i in range(size):
                dampings[i] = damping * weights[table, i]
            damping *= 3  # unless the step succeeds
            if not _damped_cholesky(hessian, dampings, len(cells), k, factor):
                continue
            _cholesky_solve(factor, gradient, trial)
            for i in range(size):
                trial[i] = point[i] - trial[i]
            trial_value = _cross_entropy(cells, trial, k, softmax)
            if trial_value <= value + _OBJECTIVE_ROUNDING * (1 + value):
                for i in range(size):
                    point[i] = trial[i]
                value = trial_value
                gradient_norm = _fill_derivatives(cells, point, k, softmax, gradient, hessian, means)
                damping = damping / 12 + _LEAST_DAMPING


@kernel
def differentiate(
    p: np.ndarray, points: np.ndarray, k: int, gradients: np.ndarray, hessians: np.ndarray
) -> None:
    """Write the objective's derivatives at `points` to `gradients` and to the lower triangles of `hessians`.

    `p` is (tables, n, m), `points` and `gradients` are (tables, size), and `hessians` (tables, size, size).
    """
    softmax = np.empty(p.shape[1:])
    means = np.empty(points.shape[1])
    for table in range(len(p)):
        _cross_entropy(p[table], points[table], k, softmax)
        _fill_derivatives(p[table], points[table], k, softmax, gradients[table], hessians[table], means)


@subroutine
def _cross_entropy(p: np.ndarray, point: np.ndarray, k: int, softmax: np.ndarray) -> float:
    """Return the cross-entropy at `point` on `p` (n, m), and write the model's P(y|x) to `softmax` (n, m)."""
    n, m = p.shape
    total = 0.0
    for x in range(n):
        largest = -math.inf
        for y in range(m):
            column = n * k + y * (k + 1)
            logit = point[column + k]
            for i in range(k):
                logit += point[x * k + i] * point[column + i]
            softmax[x, y] = logit
            largest = logit if logit > largest else largest
        mass = partition = 0.0
        for y in range(m):
            mass += p[x, y]
            total += p[x, y] * (largest - softmax[x, y])
            softmax[x, y] = math.exp(softmax[x, y] - largest)
            partition += softmax[x, y]
        total += mass * math.log(partition)
        for y in range(m):
            softmax[x, y] /= partition
    return total


@subroutine
def _fill_derivatives(
    p: np.ndarray,
    point: np.ndarray,
    k: int,
    softmax: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
    means: np.ndarray,
) -> float:
    """Fill in `gradient` and the lower triangle of `hessian`, and return the gradient's largest magnitude.

    `softmax` (n, m) must hold P(y|x) at `point`. `means` (size,) is workspace.
    """
    for i in range(len(point)):
        gradient[i] = 0.0
        for j in range(i + 1):
            hessian[i, j] = 0.0
    for x in range(len(p)):
        _add_row_derivatives(p, point, x, k, softmax, gradient, hessian, means)
    largest = 0.0
    for i in range(len(point)):
        largest = largest if abs(gradient[i]) <= largest else abs(gradient[i])
    return largest


@subroutine
def _add_row_derivatives(
    p: np.ndarray,
    point: np.ndarray,
    x: int,
    k: int,
    softmax: np.ndarray,
    gradient: np.ndarray,
    hessian: np.ndarray,
    means: np.ndarray,
) -> None:
    """Add the terms of row x of `p` (n, m) to `gradient` and to the lower triangle of `hessian`.

    `means` (size,) is workspace for the mean of the logit's gradient under `softmax[x]`, which is P(y|x).
    """
    n, m = p.shape
    row = x * k
    first_column = n * k
    mass = 0.0
    for y in range(m):
        mass += p[x, y]
    for i in range(k):  # the part for f(x), which is the mean of g, goes in the first k places
        means[i] = 0.0
        for y in range(m):
            means[i] += softmax[x, y] * point[first_column + y * (k + 1) + i]
    for y in range(m):
        column = first_column + y * (k + 1)
        fitted = mass * softmax[x, y]
        residual = fitted - p[x, y]
        for i in range(k + 1):
            feature = point[row + i] if i < k else 1.0
            gradient[column + i] += residual * feature
            means[column + i] = softmax[x, y] * feature
            for j in range(k):
                hessian[column + i, row + j] = fitted * feature * (point[column + j] - means[j])
            for j in range(i + 1):
                hessian[column + i, column + j] += mass * means[column + j] * feature
        for i in range(k):
            gradient[row + i] += residual * point[column + i]
            hessian[column + i, row + i] += residual
            for j in range(i + 1):
                hessian[row + i, row + j] += hessian[column + k, row + i] * (point[column + j] - means[j])
    for i in range(first_column, len(point)):
        for j in range(first_column, i + 1):
            hessian[i, j] -= mass * means[i] * means[j]


@subroutine
def _damped_cholesky(hessian: np.ndarray, damping: np.ndarray, n: int, k: int, factor: np.ndarray) -> bool:
    """Write the Cholesky factor of hessian + diag(damping) to `factor`, or return False if it has none.

    The first n blocks of size k, which belong to the rows' scores, are not coupled. The zeros between them
    are skipped.
    """
    for j in range(len(damping)):
        is_row_score = j < n * k
        block_start = j - j % k if is_row_score else 0
        i = j
        while i < len(damping):
            entry = hessian[i, j]
            for t in range(block_start, j):
                entry -= factor[i, t] * factor[j, t]
            if i > j:
                factor[i, j] = entry / factor[j, j]
            elif entry + damping[j] > 0:
                factor[j, j] = math.sqrt(entry + damping[j])
            else:
                return False
            i += 1
            if is_row_score and i == block_start + k:
                i = n * k
    return True


@subroutine
def _cholesky_solve(factor: np.ndarray, gradient: np.ndarray, step: np.ndarray) -> None:
    """Solve L Lᵀ step = gradient for `step`, where L is the lower triangle of `factor`."""
    for i in range(len(step)):
        entry = gradient[i]
        for j in range(i):
            entry -= factor[i, j] * step[j]
        step[i] = entry / factor[i, i]
    for i in range(len(step) - 1, -1, -1):
        step[i] /= factor[i, i]
        for j in range(i):
            step[j] -= factor[i, j] * step[i]
