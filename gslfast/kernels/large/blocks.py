"""Each line's own block of the Hessian, factored and solved with a line in every lane.

A block is mass · [[1, μᵀ], [μ, C + μμᵀ]], with μ and C the mean and covariance of the other side's scores
under that line of Q. C is kept only within groups of `group` dimensions. The slots are the mass, μ, and the
pairs of `pairs`. Arrays are (blocks, slots, vectors, lanes).
"""

import numpy as np

from gslfast.kernels.jit import kernel
from gslfast.kernels.lanes import maximum, minimum, splat, sqrt, vectors


def pairs(k: int, group: int) -> np.ndarray:
    """(pairs, 2): the lower triangle of each group, row by row."""
    return np.array([(d, e) for d in range(k) for e in range(d - d % group, d + 1)], np.int64).reshape(-1, 2)


@kernel
def factor(moments: np.ndarray, k: int, group: int, precision: float) -> None:
    """Turn sums of Q times (1, g, products) into 1/mass, μ and the Cholesky factor of C.

    The factor's diagonal is stored inverted. No pivot falls below what `precision` can resolve.
    """
    slots = vectors(moments)
    for block in range(len(slots)):
        m, width = slots[block], slots.shape[2]
        for v in range(width):
            m[0, v] = 1.0 / m[0, v]
        for slot in range(1, len(m)):
            for v in range(width):
                m[slot, v] *= m[0, v]
        row = 1 + k
        for d in range(k):
            place = d % group
            other = row - place * (place + 1) // 2
            for e in range(place + 1):
                for v in range(width):
                    rest = m[row + e, v] - m[1 + d, v] * m[1 + d - place + e, v]
                    for c in range(e):
                        rest -= m[row + c, v] * m[other + c, v]
                    if e < place:
                        m[row + e, v] = rest * m[other + e, v]
                    else:
                        m[row + e, v] = 1.0 / sqrt(maximum(rest, precision * m[row + e, v]))
                other += e + 1
            row += place + 1


@kernel
def solve(factors: np.ndarray, group: int, right: np.ndarray) -> None:
    """Multiply each line of `right`, in place, by the inverse of its block."""
    all_factors, all_right = vectors(factors), vectors(right)
    k, width = right.shape[1] - 1, right.shape[2]
    for block in range(len(right)):
        m, x = all_factors[block], all_right[block]
        row = 1 + k
        for d in range(k):
            place = d % group
            for v in range(width):
                rest = x[1 + d, v] - m[1 + d, v] * x[0, v]
                for e in range(place):
                    rest -= m[np.uint64(row + e), v] * x[np.uint64(1 + d - place + e), v]
                x[1 + d, v] = rest * m[np.uint64(row + place), v]
            row += place + 1
        for v in range(width):
            x[0, v] *= m[0, v]
        for d in range(k - 1, -1, -1):
            place = d % group
            row -= place + 1
            for v in range(width):
                value = x[np.uint64(1 + d), v] * m[np.uint64(row + place), v]
                for e in range(place):
                    x[np.uint64(1 + d - place + e), v] -= m[np.uint64(row + e), v] * value
                value *= m[0, v]
                x[np.uint64(1 + d), v] = value
                x[0, v] -= m[np.uint64(1 + d), v] * value


@kernel
def confine(step: np.ndarray, x: np.ndarray, variances: np.ndarray, limit: float, growth: float) -> None:
    """Shorten each line's step to `limit` plus `growth` times its scores' size, as spreads of log Q."""
    steps, lines = vectors(step), vectors(x)
    for block in range(len(steps)):
        for v in range(steps.shape[2]):
            length, size = steps[block, 0, v] * steps[block, 0, v], splat(0.0)
            for d in range(1, steps.shape[1]):
                length += variances[block, d] * steps[block, d, v] * steps[block, d, v]
                size += variances[block, d] * lines[block, d, v] * lines[block, d, v]
            scale = minimum((limit + growth * sqrt(size)) / sqrt(length), 1.0)
            for d in range(steps.shape[1]):
                steps[block, d, v] *= scale
