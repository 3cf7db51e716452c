"""Starts made by projecting a table's log ratios on random directions."""

import numpy as np

from gslfast.kernels.jit import kernel, subroutine


@kernel
def project(ratios: np.ndarray, noise: np.ndarray, first_number: int, f: np.ndarray, g: np.ndarray) -> None:
    """Fill f (tables, starts, n, k) and g (tables, starts, m, k) from ratios (kinds, tables, n, m).

    An odd start takes f from `noise`, which is shaped like f, and projects for g. An even one takes g from
    the cube of the noise, which singles out a few columns, and projects for f. Each pair of starts takes
    the next kind of ratios. It needs n ≥ m > k.
    """
    tables, starts, _, _ = f.shape
    for t in range(tables):
        for start in range(starts):
            number = first_number + start
            table = ratios[number // 2 % len(ratios), t]
            if number % 2:
                _project(table, noise[t, start], False, 0.5, f[t, start], g[t, start])
            else:
                _project(table, noise[t, start], True, 1.0, g[t, start], f[t, start])


@subroutine
def _project(
    ratios: np.ndarray,
    noise: np.ndarray,
    on_columns: bool,
    scale: float,
    drawn: np.ndarray,
    other: np.ndarray,
) -> None:
    """Make the noise centred and orthonormal in `drawn`, and put `scale` times the projection in `other`."""
    size, k = drawn.shape
    for j in range(k):
        mean = 0.0
        for i in range(size):
            value = noise[i, j]
            drawn[i, j] = value * value * value if on_columns else value
            mean += drawn[i, j] / size
        for i in range(size):
            drawn[i, j] -= mean
        for h in range(j + 1):
            overlap = 0.0
            for i in range(size):
                overlap += drawn[i, j] * drawn[i, h]
            # Against itself, this step scales the column to length 1.
            factor = overlap if h < j else 1 - 1 / np.sqrt(overlap + 1e-300)
            for i in range(size):
                drawn[i, j] -= factor * drawn[i, h]
        for line in range(len(other)):
            total = 0.0
            for i in range(size):
                total += (ratios[line, i] if on_columns else ratios[i, line]) * drawn[i, j]
            other[line, j] = scale * total
