"""Compute the singular values and right vectors of many small matrices, by one-sided Jacobi rotations."""

from typing import Any

import numpy as np

from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import LANES, aligned_zeros, any_lane, lane, splat, sqrt, vectors, where

_MAX_SWEEPS = 40
_ORTHOGONAL = 1e-15**2  # squared cosine between two columns that need no rotation
_NEGLIGIBLE = 1e-18**2  # squared norm, relative to the matrix's, of a column that is rounding noise
# Beyond this many multiplications a sweep, LAPACK on one matrix beats Jacobi on eight.
_JACOBI_LIMIT = 5_000


def suits_jacobi(n: int, m: int) -> bool:
    """Say whether matrices of this shape are so small that they are best decomposed eight at a time."""
    return n * m * m <= _JACOBI_LIMIT


def thin_svd(stack: np.ndarray, with_vectors: bool = True) -> tuple[np.ndarray, np.ndarray]:
    """Return the singular values, largest first, and the right singular vectors of each matrix of a stack.

    The stack is finite and (count, n, m) with n ≥ m. The values are (count, m), and the vectors are the
    columns of an array (count, m, m). Without `with_vectors` that array is empty, (count, 0, m).
    """
    count, n, m = stack.shape
    vector_length = m if with_vectors else 0
    values = np.empty((count, m))
    right = np.empty((count, vector_length, m))
    if suits_jacobi(n, m):
        work = aligned_zeros((m, n + vector_length, LANES))
        norms = aligned_zeros((m, LANES))
        _jacobi(np.require(stack, np.float64, ["C", "W"]), values, right, work, norms)
    elif with_vectors:
        _, values, transposed = np.linalg.svd(stack, full_matrices=False)
        right = transposed.transpose(0, 2, 1)
    else:
        values = np.linalg.svd(stack, compute_uv=False)
    return values, right


@kernel
def _jacobi(
    stack: np.ndarray, values: np.ndarray, right: np.ndarray, work: np.ndarray, norms: np.ndarray
) -> None:
    """Fill in `values` and `right` as `thin_svd` returns them, with one matrix of the stack in each lane.

    `work` and `norms` are scratch space.
    """
    count, n, m = stack.shape
    for first in range(0, count, LANES):
        for slot in range(LANES):
            matrix = min(first + slot, count - 1)
            for j in range(m):
                for i in range(n):
                    work[j, i, slot] = stack[matrix, i, j]
                for i in range(right.shape[1]):
                    work[j, n + i, slot] = i == j
        _orthogonalise(vectors(work), n, vectors(norms))
        for slot in range(min(LANES, count - first)):
            for j in range(m):
                place = 0  # of column j, in descending order of the norms
                for other in range(m):
                    norm = norms[other, slot]
                    place += (norm > norms[j, slot]) | ((norm == norms[j, slot]) & (other < j))
                values[first + slot, place] = lane(sqrt(vectors(norms)[j]), slot)
                for i in range(right.shape[1]):
                    right[first + slot, i, place] = work[j, n + i, slot]


@subroutine
def _orthogonalise(columns: Any, n: int, norms: Any) -> None:
    """Rotate pairs of columns until their first n entries are orthogonal, and fill in their squared norms."""
    m, length = columns.shape
    rotated = True
    for sweep in range(_MAX_SWEEPS + 1):
        total = splat(0.0)
        for j in range(m):
            norms[j] = _dot(columns, j, j, n)
            total += norms[j]
        if not rotated or sweep == _MAX_SWEEPS:
            return
        rotated = False
        # Successive pairs share no column, so the CPU overlaps their square roots.
        for index_sum in range(1, 2 * m - 2):
            for i in range(max(0, index_sum - m + 1), (index_sum + 1) // 2):
                j = index_sum - i
                left = _dot(columns, i, i, n)
                right = _dot(columns, j, j, n)
                inner = _dot(columns, i, j, n)
                floor = _NEGLIGIBLE * total
                due = (inner * inner > _ORTHOGONAL * left * right) & (left > floor) & (right > floor)
                if not any_lane(due):
                    continue
                rotated = True
                gap = 0.5 * (right - left)
                radius = sqrt(gap * gap + inner * inner)
                # A lane that is not due gets the identity, so its result never depends on its neighbours.
                tangent = where(due, inner / (gap + where(gap < 0, -radius, radius)), 0.0)
                cosine = 1 / sqrt(1 + tangent * tangent)
                sine = cosine * tangent
                for row in range(length):
                    one, other = columns[i, row], columns[j, row]
                    columns[i, row] = cosine * one - sine * other
                    columns[j, row] = sine * one + cosine * other


@subroutine
def _dot(columns: Any, i: int, j: int, n: int) -> Any:
    """Return the inner product of the first n entries of columns i and j."""
    total = splat(0.0)
    for row in range(n):
        total += columns[i, row] * columns[j, row]
    return total
