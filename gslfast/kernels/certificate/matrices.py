"""Small symmetric matrices, one in each vector lane."""

from typing import Any

from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import any_lane, maximum, minimum, splat, sqrt, where

EPSILON = 2.0**-52
_MAX_SWEEPS = 20


@subroutine
def factor(matrix: Any) -> Any:
    """Replace the lower triangle by its Cholesky factor, with reciprocals on the diagonal.

    Returns the determinant of the matrix scaled to a unit diagonal: under e times its least eigenvalue.
    """
    determinant = splat(1.0)
    for i in range(len(matrix)):
        for j in range(i + 1):
            entry = matrix[i, j]
            for h in range(j):
                entry -= matrix[i, h] * matrix[j, h]
            if j < i:
                matrix[i, j] = entry * matrix[j, j]
            else:
                entry = maximum(EPSILON * matrix[i, i], entry)
                determinant *= entry / matrix[i, i]
                matrix[i, i] = 1 / sqrt(entry)
    return determinant


@subroutine
def solve(factored: Any, vector: Any) -> None:
    """Multiply `vector` in place by the inverse of a matrix that went through `factor`."""
    size = len(factored)
    for i in range(size):
        entry = vector[i]
        for h in range(i):
            entry -= factored[i, h] * vector[h]
        vector[i] = entry * factored[i, i]
    for i in range(size - 1, -1, -1):
        entry = vector[i]
        for h in range(i + 1, size):
            entry -= factored[h, i] * vector[h]
        vector[i] = entry * factored[i, i]


@subroutine
def least_eigenvalue_sum(matrix: Any, k: int, negligible: Any) -> Any:
    """A lower bound on the sum of all eigenvalues but the k largest. It destroys `matrix`."""
    m = len(matrix)
    for _ in range(_MAX_SWEEPS):
        rotated = False
        for i in range(m):
            for j in range(i):
                due = abs(matrix[i, j]) > negligible
                if any_lane(due):
                    _rotate(matrix, i, j, due)
                    rotated = True
        if not rotated:
            break

    # What is left off the diagonal is taken from it, so the bound holds however far the rotations got.
    poison = splat(0.0)
    for i in range(m):
        for j in range(m):
            if j != i:
                matrix[i, i] -= abs(matrix[i, j])
        poison += 0 * matrix[i, i]  # sorting could lose a NaN
    for end in range(m - 1, m - 1 - k, -1):
        for i in range(end):
            first, last = matrix[i, i], matrix[end, end]
            matrix[i, i], matrix[end, end] = minimum(first, last), maximum(first, last)
    total = poison
    for i in range(m - k):
        total += matrix[i, i]
    return total


@subroutine
def _rotate(matrix: Any, i: int, j: int, due: Any) -> None:
    """The Jacobi rotation that clears entry (i, j), in the lanes where it is due."""
    first, second, link = matrix[i, i], matrix[j, j], matrix[i, j]
    half = 0.5 * (second - first)
    root = sqrt(half * half + link * link)
    tangent = where(due, link / (half + where(half < 0, -root, root)), 0.0)
    cosine = 1 / sqrt(1 + tangent * tangent)
    sine = tangent * cosine
    for h in range(len(matrix)):
        left, right = matrix[i, h], matrix[j, h]
        matrix[i, h] = matrix[h, i] = cosine * left - sine * right
        matrix[j, h] = matrix[h, j] = sine * left + cosine * right
    matrix[i, i], matrix[j, j] = first - tangent * link, second + tangent * link
    matrix[i, j] = matrix[j, i] = where(due, 0.0, link)
