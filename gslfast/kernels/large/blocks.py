"""Each line's own block of the Hessian, factored and solved with a line in every lane.

A block is mass · [[1, μᵀ], [μ, C + μμᵀ]], with μ and C the mean and covariance of the other side's values
under that line of Q. C is kept only within groups of `group` values. The slots are those of `pairs`, and
arrays of them are (bundles of lines, slots, lanes).
"""

from functools import cache

import numpy as np
from numpy import uint64

from gslfast.kernels.jit import kernel
from gslfast.kernels.lanes import maximum, sqrt, vectors


@cache
def pairs(count: int, group: int) -> np.ndarray:
    """The mass, μ, and each group's lower triangle row by row, as products of two of (1, `count` values)."""
    triangles = [(1 + d, 1 + e) for d in range(count) for e in range(d - d % group, d + 1)]
    return np.array([*((0, d) for d in range(1 + count)), *triangles])


@kernel
def factor(moments: np.ndarray, count: int, group: int, precision: float) -> None:
    """Turn sums of Q times the `pairs` into 1/mass, μ and the Cholesky factor of C.

    The factor's diagonal is stored inverted. No pivot falls below what `precision` can resolve.
    """
    m = vectors(moments)
    for at in range(len(m)):
        m[at, 0] = inverse = 1.0 / m[at, 0]
        for slot in range(1, m.shape[1]):
            m[at, slot] *= inverse
        row = 1 + count
        for d in range(count):
            place = d % group
            other = row - place * (place + 1) // 2
            for e in range(place + 1):
                product = m[at, row + e]
                rest = product - m[at, 1 + d] * m[at, 1 + d - place + e]
                for c in range(e):
                    rest -= m[at, uint64(row + c)] * m[at, uint64(other + c)]
                if e < place:
                    m[at, row + e] = rest * m[at, other + e]
                else:
                    m[at, row + e] = 1.0 / sqrt(maximum(rest, precision * product))
                other += e + 1
            row += place + 1


@kernel
def solve(
    factors: np.ndarray,
    group: int,
    slots: np.ndarray,
    right: np.ndarray,
    top: int,
    end: int,
    work: np.ndarray,
) -> None:
    """Multiply these slots of the lines right[:, top:end], in place, by the inverses of their blocks.

    Several right sides cost little more than one, since most of the time goes on fetching the factors.
    """
    m, x, (size, lanes) = vectors(factors), vectors(work), work.shape
    for task in range(len(m) * len(right)):
        at, which = task // len(right), task % len(right)
        first = top + at * lanes
        lines = lanes if first + lanes < end else end - first
        for line in range(lines):
            for d in range(size):
                work[d, line] = right[which, uint64(first + line), slots[d]]
        row, place = size, 0
        for d in range(1, size):
            rest = x[d] - m[at, d] * x[0]
            for e in range(place):
                rest -= m[at, uint64(row + e)] * x[uint64(d - place + e)]
            x[d] = rest * m[at, row + place]
            row, place = row + place + 1, (place + 1) * (place + 1 < group)
        intercept = x[0] * m[at, 0]
        for d in range(size - 1, 0, -1):
            place = place - 1 if place else group - 1
            row -= place + 1
            value = x[d] * m[at, row + place]
            for e in range(place):
                x[uint64(d - place + e)] -= m[at, uint64(row + e)] * value
            x[d] = value = value * m[at, 0]
            intercept -= m[at, d] * value
        x[0] = intercept
        for line in range(lines):
            for d in range(size):
                right[which, uint64(first + line), slots[d]] = work[d, line]
