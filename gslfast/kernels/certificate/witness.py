"""The witness Z of the spectral bound, and the weights that it allows. A table in each lane."""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.certificate.matrices import EPSILON, factor, solve
from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import LANES, aligned_zeros, maximum, minimum, splat, sqrt, where

# Dimensions of the fit whose square is above this many times the residual's are shrunk in Z. More helps
# when the weakest dimension is close to the noise, and less when some cells are tiny.
_SHRINKAGE = 8.0


class WitnessScratch(NamedTuple):
    p: Any  # (n, m), like the next six
    log_p: Any
    kept: Any
    theta: Any  # log Q
    q: Any
    weight: Any  # W
    witness: Any  # Z
    centred: Any  # log Q less its row and column means
    rows: Any  # (n, k + 1): f and a
    columns: Any  # (m, k + 1): g and b
    r: Any  # (n,)
    s: Any  # (m,), summing to 1
    square: Any  # (m, m)


def new_scratch(n: int, m: int, k: int) -> WitnessScratch:
    shapes = [(n, m)] * 8 + [(n, k + 1), (m, k + 1), (n,), (m,), (m, m)]
    return WitnessScratch(*(aligned_zeros((*shape, LANES)) for shape in shapes))


@subroutine
def choose_weights(work: WitnessScratch) -> None:
    """Fit r·s under W: alternating harmonic means, which heed the small cells, and then minima."""
    weight, r, s = work.weight, work.r, work.s
    inverse = work.witness  # free until the witness is chosen
    n, m = weight.shape
    for x in range(n):
        r[x] = splat(0.0)
        for y in range(m):
            r[x] += weight[x, y]
            inverse[x, y] = 1 / weight[x, y]
    for _ in range(2):
        for y in range(m):
            total = splat(0.0)
            for x in range(n):
                total += r[x] * inverse[x, y]
            s[y] = 1 / total
        for x in range(n):
            total = splat(0.0)
            for y in range(m):
                total += s[y] * inverse[x, y]
            r[x] = 1 / total

    _lower_rows(work)
    total = splat(0.0)
    for y in range(m):
        excess = splat(0.0)
        for x in range(n):
            excess = maximum(excess, r[x] * inverse[x, y])
        s[y] = 1 / excess
        total += s[y]
    for y in range(m):
        s[y] /= total
    for x in range(n):
        r[x] *= total


@subroutine
def _lower_rows(work: WitnessScratch) -> None:
    """Make r as large as r·s ≤ W allows."""
    n, m = work.p.shape
    for x in range(n):
        least = splat(np.inf)
        for y in range(m):
            ratio = work.weight[x, y] / work.s[y]
            least = minimum(where(ratio > 0, ratio, 0.0), least)
        work.r[x] = least


@subroutine
def choose_witness(work: WitnessScratch) -> None:
    """Z: the residual less a shrunken copy of the fit's interaction, with margins of zero."""
    p, q, r, s, centred, z, square = work.p, work.q, work.r, work.s, work.centred, work.witness, work.square
    n, m = p.shape
    ridge = splat(0.0)
    for x in range(n):
        for y in range(m):
            centred[x, y] = r[x] * s[y] * work.theta[x, y]
            ridge += (q[x, y] - p[x, y]) * (q[x, y] - p[x, y]) / (r[x] * s[y])
    ridge *= _SHRINKAGE
    _clear_margins(centred, r, s)

    # With C = r·s·(centred log Q), the shrunken copy is C (ridge·diag(s) + Cᵀ C / r)⁻¹ ridge·diag(s).
    for i in range(m):
        for j in range(i + 1):
            square[i, j] = ridge * s[i] if i == j else splat(0.0)
    for x in range(n):
        inverse = 1 / r[x]
        for i in range(m):
            z[x, i] = centred[x, i]
            for j in range(i + 1):
                square[i, j] += centred[x, i] * inverse * centred[x, j]
    factor(square)
    for x in range(n):
        solve(square, z[x])
        for y in range(m):
            z[x, y] = q[x, y] - p[x, y] - ridge * s[y] * z[x, y]
            centred[x, y] /= r[x] * s[y]
    _clear_margins(z, r, s)


@subroutine
def _clear_margins(cells: Any, r: Any, s: Any) -> None:
    n, m = cells.shape
    mass = splat(0.0)
    for x in range(n):
        mass += r[x]
        total = splat(0.0)
        for y in range(m):
            total += cells[x, y]
        for y in range(m):
            cells[x, y] -= total * s[y]
    for y in range(m):
        total = splat(0.0)
        for x in range(n):
            total += cells[x, y]
        total /= mass
        for x in range(n):
            cells[x, y] -= total * r[x]


@subroutine
def weigh_cells(work: WitnessScratch, ceiling: Any) -> Any:
    """Give each cell the larger of its two valid weights, and lower r to them. Returns the rounding in Z."""
    p, q, s, z = work.p, work.q, work.s, work.witness
    n, m = p.shape
    blur = splat(0.0)
    for x in range(n):
        for y in range(m):
            blur += abs(z[x, y]) + abs(q[x, y] - p[x, y])
    blur = sum_rounding(n, m) * blur + 1e-100
    spread = splat(0.0)
    for y in range(m):
        spread += 1 / s[y]
    spread = 2 * blur * sqrt(spread)
    for x in range(n):
        norm = splat(0.0)
        for y in range(m):
            norm += z[x, y] * z[x, y] / s[y]
        norm = (1 + 1e-6) * sqrt(norm) + spread
        for y in range(m):
            reach = norm * sqrt(s[y] * (1 - s[y] + sum_rounding(n, m)))
            least = p[x, y] + 0.5 * (z[x, y] - reach) - 2 * blur
            ratio = minimum(1.0, least / q[x, y])
            by_range = where(ratio > 0, (1 + 2 * ratio) / (2 + ratio), 0.0)

            room = ceiling / p[x, y]
            drop = work.theta[x, y] - work.log_p[x, y] + 0.5 * (room + sqrt(room * (room + 8)))
            by_confinement = 2 / (2 + maximum(0.0, drop))
            work.weight[x, y] = (1 - 1e-9) * q[x, y] * maximum(by_confinement, by_range)
    _lower_rows(work)
    return blur


@subroutine
def sum_rounding(n: int, m: int) -> float:
    """A bound on the relative error of a sum along a row and then a column."""
    return 2 * (n + m + 8) * EPSILON
