"""Damped Newton steps on softmax regression's own objective, −Σ P(x, y) log softmax_y(f(x)·g(y) + b(y)).

A point is one vector: f(x) for each x, then (g(y), b(y)) for each y. Hessians are lower triangles.
"""

import math

import numpy as np

from gslfast.kernels.jit import kernel, subroutine

_SETTLED = 1e-13  # the gradient at which a descent ends
_ROUNDING = 1e-14  # relative, of the objective
_LEAST_DAMPING, _MOST_DAMPING = 1e-12, 1e12


@subroutine
def _objective(p: np.ndarray, point: np.ndarray, k: int, softmax: np.ndarray) -> float:
    """The cross-entropy. It leaves the model's P(y|x) in `softmax`."""
    n, m = p.shape
    total = 0.0
    for x in range(n):
        top = -math.inf
        for y in range(m):
            column = n * k + y * (k + 1)
            logit = point[column + k]
            for i in range(k):
                logit += point[x * k + i] * point[column + i]
            softmax[x, y] = logit
            top = logit if logit > top else top
        mass = partition = 0.0
        for y in range(m):
            mass += p[x, y]
            total += p[x, y] * (top - softmax[x, y])
            softmax[x, y] = math.exp(softmax[x, y] - top)
            partition += softmax[x, y]
        total += mass * math.log(partition)
        for y in range(m):
            softmax[x, y] /= partition
    return total


@subroutine
def _add_row(p: np.ndarray, point: np.ndarray, x: int, k: int, work: tuple) -> None:
    """Add row x's terms to the gradient and the Hessian."""
    softmax, gradient, hessian, pull = work
    n, m = p.shape
    row, first = x * k, n * k
    mass = 0.0
    for y in range(m):
        mass += p[x, y]
    for i in range(k):  # `pull` starts with the mean of g under P(y|x)
        pull[i] = 0.0
        for y in range(m):
            pull[i] += softmax[x, y] * point[first + y * (k + 1) + i]
    for y in range(m):
        column, fitted = first + y * (k + 1), mass * softmax[x, y]
        residual = fitted - p[x, y]
        for i in range(k + 1):
            feature = point[row + i] if i < k else 1.0
            gradient[column + i] += residual * feature
            pull[column + i] = softmax[x, y] * feature
            for j in range(k):
                hessian[column + i, row + j] = fitted * feature * (point[column + j] - pull[j])
            for j in range(i + 1):
                hessian[column + i, column + j] += mass * pull[column + j] * feature
        for i in range(k):
            gradient[row + i] += residual * point[column + i]
            hessian[column + i, row + i] += residual
            for j in range(i + 1):
                hessian[row + i, row + j] += hessian[column + k, row + i] * (point[column + j] - pull[j])
    for i in range(first, len(point)):
        for j in range(first, i + 1):
            hessian[i, j] -= mass * pull[i] * pull[j]


@subroutine
def _differentiate(p: np.ndarray, point: np.ndarray, k: int, work: tuple) -> float:
    """Fill the gradient and the Hessian from the softmax in `work`, and give the gradient's largest entry."""
    _, gradient, hessian, _ = work
    for i in range(len(point)):
        gradient[i] = 0.0
        for j in range(i + 1):
            hessian[i, j] = 0.0
    for x in range(len(p)):
        _add_row(p, point, x, k, work)
    largest = 0.0
    for i in range(len(point)):
        largest = largest if abs(gradient[i]) <= largest else abs(gradient[i])
    return largest


@subroutine
def _factor(hessian: np.ndarray, damping: np.ndarray, n: int, k: int, factor: np.ndarray) -> bool:
    """Cholesky's factor of the damped Hessian, if it has one. It skips the zeros between the rows' blocks."""
    for j in range(len(damping)):
        among_rows = j < n * k
        start = j - j % k if among_rows else 0
        i = j
        while i < len(damping):
            entry = hessian[i, j]
            for t in range(start, j):
                entry -= factor[i, t] * factor[j, t]
            if i > j:
                factor[i, j] = entry / factor[j, j]
            elif entry + damping[j] > 0:
                factor[j, j] = math.sqrt(entry + damping[j])
            else:
                return False
            i = n * k if among_rows and i + 1 == start + k else i + 1
    return True


@subroutine
def _solve(factor: np.ndarray, gradient: np.ndarray, step: np.ndarray) -> None:
    for i in range(len(step)):
        entry = gradient[i]
        for j in range(i):
            entry -= factor[i, j] * step[j]
        step[i] = entry / factor[i, i]
    for i in range(len(step) - 1, -1, -1):
        step[i] /= factor[i, i]
        for j in range(i):
            step[j] -= factor[i, j] * step[i]


@kernel
def differentiate(
    p: np.ndarray, points: np.ndarray, k: int, gradients: np.ndarray, hessians: np.ndarray
) -> None:
    """Fill the gradient and the Hessian of each table at its point."""
    softmax, pull = np.empty(p.shape[1:]), np.empty(points.shape[1])
    for table in range(len(p)):
        _objective(p[table], points[table], k, softmax)
        _differentiate(p[table], points[table], k, (softmax, gradients[table], hessians[table], pull))


@kernel
def descend(p: np.ndarray, points: np.ndarray, k: int, weights: np.ndarray, max_iterations: int) -> None:
    """Move each table's point downhill, in place. `weights` scale the damping of each coordinate."""
    size = points.shape[1]
    work = (np.empty(p.shape[1:]), np.empty(size), np.empty((size, size)), np.empty(size))
    softmax, gradient, hessian, _ = work
    factor, dampings, trial = np.zeros((size, size)), np.empty(size), np.empty(size)
    for table in range(len(p)):
        cells, point, damping = p[table], points[table], 0.5
        value = _objective(cells, point, k, softmax)
        slope = _differentiate(cells, point, k, work)
        for _ in range(max_iterations):
            if slope <= _SETTLED or damping > _MOST_DAMPING:
                break
            for i in range(size):
                dampings[i] = damping * weights[table, i]
            damping *= 3  # unless the step succeeds
            if not _factor(hessian, dampings, len(cells), k, factor):
                continue
            _solve(factor, gradient, trial)
            for i in range(size):
                trial[i] = point[i] - trial[i]
            trial_value = _objective(cells, trial, k, softmax)
            if trial_value <= value + _ROUNDING * (1 + value):
                for i in range(size):
                    point[i] = trial[i]
                value, slope = trial_value, _differentiate(cells, point, k, work)
                damping = damping / 12 + _LEAST_DAMPING
