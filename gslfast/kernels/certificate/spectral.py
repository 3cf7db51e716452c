"""The spectral bound: one eigenvalue problem covers every choice of scores. A table in each lane."""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.certificate.matrices import EPSILON, least_eigenvalue_sum
from gslfast.kernels.certificate.vectors import all_vectors
from gslfast.kernels.certificate.witness import (
    WitnessScratch,
    choose_weights,
    choose_witness,
    sum_rounding,
    weigh_cells,
)
from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import LANES, any_lane, lane, minimum, splat, sqrt, where

_ROUNDS = 2


class Candidates(NamedTuple):
    """Tables with no more columns than rows, and log Q = a + b + f·g for each."""

    p: np.ndarray
    log_p: np.ndarray
    kept: np.ndarray
    a: np.ndarray
    b: np.ndarray
    f: np.ndarray
    g: np.ndarray


@kernel
def spectral_bounds(fits: Candidates, raw: WitnessScratch, tolerance: float, out: np.ndarray) -> None:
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
            choose_weights(work)
            choose_witness(work)
            blur = weigh_cells(work, ceiling)
            candidate = floor - _gap(work, k, blur)
            bound = where(due & (candidate > bound), minimum(candidate, floor), bound)
        for slot in range(min(LANES, tables - first)):
            out[0, first + slot], out[1, first + slot] = lane(ceiling, slot), lane(bound, slot)


@subroutine
def _load(fits: Candidates, table: int, raw: WitnessScratch, slot: int) -> None:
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
def _evaluate(work: WitnessScratch) -> tuple[Any, Any]:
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
def _gap(work: WitnessScratch, k: int, blur: Any) -> Any:
    """How far below the fit the optimum can lie: ½‖B‖² less the m − k least eigenvalues of M."""
    p, q, r, s, z, square = work.p, work.q, work.r, work.s, work.witness, work.square
    n, m = p.shape
    rounding = sum_rounding(n, m)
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
