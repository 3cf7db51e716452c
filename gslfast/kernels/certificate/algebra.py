"""Provide the certificate's linear algebra on small symmetric matrices, with one in each vector lane."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import (
    LANES,
    aligned_zeros,
    any_lane,
    call_llvm,
    maximum,
    minimum,
    splat,
    sqrt,
    unary,
    vectors,
    where,
)

EPSILON = 2.0**-52
_MAX_JACOBI_SWEEPS = 20

libm_log = unary(lambda builder, operand: call_llvm(builder, "log", operand))
"""Compute log x in each lane by a call of the C library's scalar function."""


def lane_zeros(*shape: int) -> np.ndarray:
    """Allocate aligned float64 zeros of this shape, with a further last axis for the lanes."""
    return aligned_zeros((*shape, LANES))


@intrinsic
def all_vectors(_: Any, arrays: Any) -> Any:
    """View every array of a named tuple as an array of vectors, and return a tuple of the same class."""
    typed_views = [vectors._defn(None, array) for array in arrays]
    view_types = [signature.return_type for signature, _ in typed_views]
    result_type = types.BaseTuple.from_types(view_types, arrays.instance_class)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        """Emit a view of each member, and return the tuple of the views."""
        members = cgutils.unpack_tuple(builder, values[0])
        views = []
        for (signature, emit_view), member in zip(typed_views, members, strict=True):
            views.append(emit_view(context, builder, signature, [member]))
        return context.make_tuple(builder, result_type, views)

    return result_type(arrays), generate


@subroutine
def cholesky(matrix: Any) -> Any:
    """Replace the lower triangle of `matrix` by its Cholesky factor, with reciprocals on the diagonal.

    Returns the determinant of the matrix scaled to a unit diagonal. That is less than e times the least
    eigenvalue of the scaled matrix, so it serves as a reciprocal condition number.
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
                pivot = maximum(EPSILON * matrix[i, i], entry)
                determinant *= pivot / matrix[i, i]
                matrix[i, i] = 1 / sqrt(pivot)
    return determinant


@subroutine
def cholesky_solve(factor: Any, vector: Any) -> None:
    """Replace `vector` by the solution x of A x = vector, where `factor` is what `cholesky` made of A."""
    size = len(factor)
    for i in range(size):
        entry = vector[i]
        for h in range(i):
            entry -= factor[i, h] * vector[h]
        vector[i] = entry * factor[i, i]
    for i in range(size - 1, -1, -1):
        entry = vector[i]
        for h in range(i + 1, size):
            entry -= factor[h, i] * vector[h]
        vector[i] = entry * factor[i, i]


@subroutine
def least_eigenvalue_sum(matrix: Any, k: int, negligible: Any) -> Any:
    """Return a lower bound on the sum of the m − k least eigenvalues of a symmetric `matrix` (m, m).

    Jacobi's method overwrites the matrix, and stops when no entry off the diagonal exceeds `negligible`.
    """
    m = len(matrix)
    for _ in range(_MAX_JACOBI_SWEEPS):
        rotated = False
        for i in range(m):
            for j in range(i):
                active = abs(matrix[i, j]) > negligible
                if any_lane(active):
                    _jacobi_rotation(matrix, i, j, active)
                    rotated = True
        if not rotated:
            break

    # What is left off the diagonal is subtracted from it, so the bound holds however far the rotations got.
    zero_or_nan = splat(0.0)
    for i in range(m):
        for j in range(m):
            if j != i:
                matrix[i, i] -= abs(matrix[i, j])
        zero_or_nan += 0 * matrix[i, i]  # the sorting below could lose a NaN

    # Move the k largest entries of the diagonal to its end.
    for end in range(m - 1, m - 1 - k, -1):
        for i in range(end):
            first = matrix[i, i]
            last = matrix[end, end]
            matrix[i, i] = minimum(first, last)
            matrix[end, end] = maximum(first, last)
    total = zero_or_nan
    for i in range(m - k):
        total += matrix[i, i]
    return total


@subroutine
def _jacobi_rotation(matrix: Any, i: int, j: int, active: Any) -> None:
    """Rotate a symmetric `matrix` in place so that entry (i, j) becomes 0, in the lanes that are `active`."""
    first = matrix[i, i]
    second = matrix[j, j]
    off_diagonal = matrix[i, j]
    half_gap = 0.5 * (second - first)
    root = sqrt(half_gap * half_gap + off_diagonal * off_diagonal)
    signed_root = where(half_gap < 0, -root, root)
    tangent = where(active, off_diagonal / (half_gap + signed_root), 0.0)
    cosine = 1 / sqrt(1 + tangent * tangent)
    sine = tangent * cosine
    for h in range(len(matrix)):
        left = matrix[i, h]
        right = matrix[j, h]
        matrix[i, h] = matrix[h, i] = cosine * left - sine * right
        matrix[j, h] = matrix[h, j] = sine * left + cosine * right
    matrix[i, i] = first - tangent * off_diagonal
    matrix[j, j] = second + tangent * off_diagonal
    matrix[i, j] = matrix[j, i] = where(active, 0.0, off_diagonal)
