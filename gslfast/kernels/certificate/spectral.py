"""The spectral bound: one eigenvalue problem covers every choice of scores. A table in each lane."""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.certificate.matrices import EPSILON, factor, least_eigenvalue_sum, solve
from gslfast.kernels.certificate.vectors import all_vectors
from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import (
    LANES,
    aligned_zeros,
    any_lane,
    lane,
    maximum,
    minimum,
    splat,
    sqrt,
    where,
)

# Dimensions of the fit whose square is above this many times the residual's are shrunk in Z. More helps
# when the weakest dimension is close to the noise, and less when some cells are tiny.
_SHRINKAGE = 8.0
_ROUNDS = 2


class Fits(NamedTuple):
    """Tables with no more columns than rows, and log Q = a + b + f·g for each."""

    p: np.ndarray
    log_p: np.ndarray
    kept: np.ndarray
    a: np.ndarray
    b: np.ndarray
    f: np.ndarray
    g: np.ndarray


class Workspace(NamedTuple):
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


def workspace(n: int, m: int, k: int) -> Workspace:
    shapes = [(n, m)] * 8 + [(n, k + 1), (m, k + 1), (n,), (m,), (m, m)]
    return Workspace(*(aligned_zeros((*shape, LANES)) for shape in shapes))


@kernel
def spectral_bounds(fits: Fits, raw: Workspace, tolerance: float, out: np.ndarray) -> None:
    """Write an upper bound on each fit's KL to `out[0]`, and a lower bound on the optimum to `out[1]`."""
    work = all_vectors(raw)
    tables, _, m = fits.p.shape
    k = min(fits.f.shape[2], m)
    for first in range(0, tables, LANES):
        for slot in range(LANES):
            _load(fits, min(first + slot, tables - 1), raw, slot)
        floor, ceiling = _evaluate(work)
        bound = splat(0.0)
        for _ in range(_ROUNDS):
            due = ceiling - bound > tolerance
            if not any_lane(due):
                break
            _choose_weights(work)
            _choose_witness(work)
            blur = _weigh_cells(work, ceiling)
            candidate = floor - _gap(work, k, blur)
            bound = where(due & (candidate > bound), minimum(candidate, floor), bound)
        for slot in range(min(LANES, tables - first)):
            out[0, first + slot], out[1, first + slot] = lane(ceiling, slot), lane(bound, slot)


@subroutine
def _load(fits: Fits, table: int, raw: Workspace, slot: int) -> None:
    _, n, m = fits.p.shape
    k = fits.f.shape[2]
    for x in range(n):
        for y in range(m):
            raw.p[x, y, slot] = fits.p[table, x, y]
            raw.log_p[x, y, slot] = fits.log_p[table, x, y]
            raw.kept[x, y, slot] = fits.kept[table, x, y]
        for i in range(k + 1):
            raw.rows[x, i, slot] = fits.f[table, x, i] if i < k else fits.a[table, x]
    for y in range(m):
        for i in range(k + 1):
            raw.columns[y, i, slot] = fits.g[table, y, i] if i < k else fits.b[table, y]


@subroutine
def _evaluate(work: Workspace) -> tuple[Any, Any]:
    """Fill in log Q and Q, start W at Q, and bracket the objective."""
    n, m = work.p.shape
    k = work.rows.shape[1] - 1
    value = ceiling = splat(0.0)
    for x in range(n):
        for y in range(m):
            theta = work.rows[x, k] + work.columns[y, k]
            size = abs(work.rows[x, k]) + abs(work.columns[y, k])
            for i in range(k):
                theta += work.rows[x, i] * work.columns[y, i]
                size += abs(work.rows[x, i] * work.columns[y, i])
            p, kept = work.p[x, y], work.kept[x, y] > 0
            log_p = where(p > 0, work.log_p[x, y], 0.0)
            error = (k + 8) * EPSILON * (size + abs(log_p) + 1)
            work.theta[x, y] = theta
            work.q[x, y] = work.weight[x, y] = q = where(kept, exp(theta), 0.0)
            value += p * (log_p - theta - 1) + q
            most = where(theta + error < 600, p * (log_p - theta + error - 1) + exp(theta + error), np.inf)
            ceiling += where(kept, most, 0.0)
    ceiling += n * m * EPSILON * abs(ceiling)
    return 2 * value - ceiling, ceiling


@subroutine
def _choose_weights(work: Workspace) -> None:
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
def _lower_rows(work: Workspace) -> None:
    """Make r as large as r·s ≤ W allows."""
    n, m = work.p.shape
    for x in range(n):
        least = splat(np.inf)
        for y in range(m):
            ratio = work.weight[x, y] / work.s[y]
            least = minimum(where(ratio > 0, ratio, 0.0), least)
        work.r[x] = least


@subroutine
def _choose_witness(work: Workspace) -> None:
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
def _weigh_cells(work: Workspace, ceiling: Any) -> Any:
    """Give each cell the larger of its two valid weights, and lower r to them. Returns the rounding in Z."""
    p, q, s, z = work.p, work.q, work.s, work.witness
    n, m = p.shape
    blur = splat(0.0)
    for x in range(n):
        for y in range(m):
            blur += abs(z[x, y]) + abs(q[x, y] - p[x, y])
    blur = _rounding(n, m) * blur + 1e-100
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
            reach = norm * sqrt(s[y] * (1 - s[y] + _rounding(n, m)))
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
def _gap(work: Workspace, k: int, blur: Any) -> Any:
    """How far below the fit the optimum can lie: ½‖B‖² less the m − k least eigenvalues of M."""
    p, q, r, s, z, square = work.p, work.q, work.r, work.s, work.witness, work.square
    n, m = p.shape
    rounding = _rounding(n, m)
    for i in range(m):
        for j in range(i + 1):
            square[i, j] = splat(0.0)
    mass = residual = norms = noise = splat(0.0)
    for x in range(n):
        mass += r[x]
    for x in range(n):
        for y in range(m):
            root = sqrt(r[x] * s[y])
            scale = 1 / root
            a, b = root * work.centred[x, y], (q[x, y] - p[x, y]) * scale
            z[x, y] = cell = z[x, y] * scale
            work.centred[x, y] = b - a - 0.5 * cell  # M is Zᵀ times this, made symmetric
            residual += b * b
            norms += a * a + b * b + cell * cell
            error = (blur * (r[x] / mass + s[y]) + rounding * q[x, y]) * scale
            error += rounding * root * (abs(work.theta[x, y]) + 1) + rounding * abs(a)
            noise += error * error
        for i in range(m):
            for j in range(i + 1):
                square[i, j] += z[x, i] * work.centred[x, j] + z[x, j] * work.centred[x, i]
    for i in range(m):
        for j in range(i + 1):
            square[i, j] = square[j, i] = 0.5 * square[i, j]
    margin = m * rounding * norms + 4 * sqrt(noise * norms) + 4 * noise
    return 0.5 * residual - least_eigenvalue_sum(square, k, rounding * norms / m) + margin


@subroutine
def _rounding(n: int, m: int) -> float:
    """A bound on the relative error of a sum along a row and then a column."""
    return 2 * (n + m + 8) * EPSILON
