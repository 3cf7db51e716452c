"""Compute the spectral bound, which covers every choice of scores by one eigenvalue problem.

Each lane holds a table. The symbols Z, W, r, s, A, B and M are those of docs/certificate.md.
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.certificate.algebra import (
    EPSILON,
    all_vectors,
    cholesky,
    cholesky_solve,
    lane_zeros,
    least_eigenvalue_sum,
)
from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import LANES, any_lane, lane, maximum, minimum, splat, sqrt, where

_ROUNDS = 2  # the second starts from the weights that the first has proved

# Dimensions of the fit whose square is above this many times the residual's are shrunk in Z. More helps
# when the weakest dimension is close to the noise, and less when some cells are tiny.
SHRINKAGE = 8.0


class FittedTables(NamedTuple):
    """Holds a stack of tables with no more columns than rows, and a fit log Q = a + b + f·g of each."""

    p: np.ndarray  # (tables, n, m)
    log_p: np.ndarray  # (tables, n, m)
    kept: np.ndarray  # (tables, n, m): false in excluded cells
    a: np.ndarray  # (tables, n)
    b: np.ndarray  # (tables, m)
    f: np.ndarray  # (tables, n, k)
    g: np.ndarray  # (tables, m, k)


class SpectralWorkspace(NamedTuple):
    """Holds the arrays of the spectral bound, for one table in each lane."""

    p: Any  # (n, m)
    log_p: Any  # (n, m)
    kept: Any  # (n, m): 0 in excluded cells, otherwise 1
    log_q: Any  # (n, m)
    q: Any  # (n, m)
    weight: Any  # (n, m): W, a lower bound on each cell's curvature
    witness: Any  # (n, m): Z, the dual variable
    centred: Any  # (n, m): log Q without its row and column means
    rows: Any  # (n, k + 1): f and a
    columns: Any  # (m, k + 1): g and b
    r: Any  # (n,): the row weights
    s: Any  # (m,): the column weights, which sum to 1
    square: Any  # (m, m): a Gram matrix, and later M


def new_workspace(n: int, m: int, k: int) -> SpectralWorkspace:
    """Allocate the workspace of `spectral_bounds` for n × m tables with k dimensions."""
    return SpectralWorkspace(
        p=lane_zeros(n, m),
        log_p=lane_zeros(n, m),
        kept=lane_zeros(n, m),
        log_q=lane_zeros(n, m),
        q=lane_zeros(n, m),
        weight=lane_zeros(n, m),
        witness=lane_zeros(n, m),
        centred=lane_zeros(n, m),
        rows=lane_zeros(n, k + 1),
        columns=lane_zeros(m, k + 1),
        r=lane_zeros(n),
        s=lane_zeros(m),
        square=lane_zeros(m, m),
    )


@kernel
def spectral_bounds(fits: FittedTables, arrays: SpectralWorkspace, tolerance: float, out: np.ndarray) -> None:
    """Write an upper bound on each fit's kl to `out[0]`, and a lower bound on the optimum to `out[1]`.

    `out` is (2, tables). A lower bound is not improved once it is within `tolerance` of the upper one.
    """
    work = all_vectors(arrays)
    tables, _, m = fits.p.shape
    k = min(fits.f.shape[2], m)
    for first in range(0, tables, LANES):
        for slot in range(LANES):
            _load_table(fits, min(first + slot, tables - 1), arrays, slot)
        kl_floor, kl_ceiling = _evaluate_kl(work)
        bound = splat(0.0)
        for _ in range(_ROUNDS):
            unproved = kl_ceiling - bound > tolerance
            if not any_lane(unproved):
                break
            _fit_rank_one_weights(work)
            _choose_witness(work)
            witness_error = _weigh_cells(work, kl_ceiling)
            candidate = kl_floor - _duality_gap(work, k, witness_error)
            bound = where(unproved & (candidate > bound), minimum(candidate, kl_floor), bound)
        for slot in range(min(LANES, tables - first)):
            out[0, first + slot] = lane(kl_ceiling, slot)
            out[1, first + slot] = lane(bound, slot)


@subroutine
def _load_table(fits: FittedTables, table: int, arrays: SpectralWorkspace, slot: int) -> None:
    """Copy the cells and the parameters of table number `table` into lane `slot` of the workspace."""
    _, n, m = fits.p.shape
    k = fits.f.shape[2]
    for x in range(n):
        for y in range(m):
            arrays.p[x, y, slot] = fits.p[table, x, y]
            arrays.log_p[x, y, slot] = fits.log_p[table, x, y]
            arrays.kept[x, y, slot] = fits.kept[table, x, y]
        for i in range(k + 1):
            arrays.rows[x, i, slot] = fits.f[table, x, i] if i < k else fits.a[table, x]
    for y in range(m):
        for i in range(k + 1):
            arrays.columns[y, i, slot] = fits.g[table, y, i] if i < k else fits.b[table, y]


@subroutine
def _evaluate_kl(work: SpectralWorkspace) -> tuple[Any, Any]:
    """Return a lower and an upper bound on the fit's own kl, which allow for rounding.

    It also fills in `work.log_q` and `work.q`, and starts `work.weight` at Q.
    """
    n, m = work.p.shape
    k = work.rows.shape[1] - 1
    kl = ceiling = splat(0.0)
    for x in range(n):
        for y in range(m):
            log_q = work.rows[x, k] + work.columns[y, k]
            magnitude = abs(work.rows[x, k]) + abs(work.columns[y, k])
            for i in range(k):
                log_q += work.rows[x, i] * work.columns[y, i]
                magnitude += abs(work.rows[x, i] * work.columns[y, i])
            p = work.p[x, y]
            kept = work.kept[x, y] > 0
            log_p = where(p > 0, work.log_p[x, y], 0.0)
            error = (k + 8) * EPSILON * (magnitude + abs(log_p) + 1)
            work.log_q[x, y] = log_q
            q = where(kept, exp(log_q), 0.0)
            work.q[x, y] = work.weight[x, y] = q
            kl += p * (log_p - log_q - 1) + q
            worst_term = p * (log_p - log_q + error - 1) + exp(log_q + error)
            worst_term = where(log_q + error < 600, worst_term, np.inf)  # since `exp` saturates
            ceiling += where(kept, worst_term, 0.0)
    ceiling += n * m * EPSILON * abs(ceiling)
    return 2 * kl - ceiling, ceiling


@subroutine
def _fit_rank_one_weights(work: SpectralWorkspace) -> None:
    """Choose `work.r` and `work.s` so that r(x) s(y) is close to W(x, y), but nowhere above it.

    Alternating harmonic means come first, since they heed the small cells. Minima then enforce the limit.
    """
    weight, r, s = work.weight, work.r, work.s
    inverse = work.witness  # this array is free until the witness is chosen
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

    _maximise_row_weights(work)
    total = splat(0.0)
    for y in range(m):
        largest_ratio = splat(0.0)
        for x in range(n):
            largest_ratio = maximum(largest_ratio, r[x] * inverse[x, y])
        s[y] = 1 / largest_ratio
        total += s[y]
    for y in range(m):
        s[y] /= total
    for x in range(n):
        r[x] *= total


@subroutine
def _maximise_row_weights(work: SpectralWorkspace) -> None:
    """Set each `work.r[x]` to the largest value for which r(x) s(y) ≤ W(x, y) in every column."""
    n, m = work.p.shape
    for x in range(n):
        least = splat(np.inf)
        for y in range(m):
            ratio = work.weight[x, y] / work.s[y]
            least = minimum(where(ratio > 0, ratio, 0.0), least)
        work.r[x] = least


@subroutine
def _choose_witness(work: SpectralWorkspace) -> None:
    """Set `work.witness` to the residual Q − P minus a shrunken copy of the fit's interaction.

    The rows and columns of the result sum to 0. It also fills in `work.centred`.
    """
    p, q = work.p, work.q
    r, s = work.r, work.s
    centred, z, gram = work.centred, work.witness, work.square
    n, m = p.shape
    ridge = splat(0.0)
    for x in range(n):
        for y in range(m):
            centred[x, y] = r[x] * s[y] * work.log_q[x, y]
            residual = q[x, y] - p[x, y]
            ridge += residual * residual / (r[x] * s[y])
    ridge *= SHRINKAGE
    _remove_margins(centred, r, s)

    # With C = r·s·(centred log Q), the shrunken copy is C (ridge·diag(s) + Cᵀ C / r)⁻¹ ridge·diag(s).
    for i in range(m):
        for j in range(i + 1):
            gram[i, j] = ridge * s[i] if i == j else splat(0.0)
    for x in range(n):
        inverse = 1 / r[x]
        for i in range(m):
            z[x, i] = centred[x, i]
            for j in range(i + 1):
                gram[i, j] += centred[x, i] * inverse * centred[x, j]
    cholesky(gram)
    for x in range(n):
        cholesky_solve(gram, z[x])
        for y in range(m):
            z[x, y] = q[x, y] - p[x, y] - ridge * s[y] * z[x, y]
            centred[x, y] /= r[x] * s[y]
    _remove_margins(z, r, s)


@subroutine
def _remove_margins(cells: Any, r: Any, s: Any) -> None:
    """Make the rows and columns of `cells` (n, m) sum to 0, in place.

    A row's sum is taken from its cells in proportion to `s` (m,), and a column's in proportion to `r` (n,).
    """
    n, m = cells.shape
    total_r = splat(0.0)
    for x in range(n):
        total_r += r[x]
        total = splat(0.0)
        for y in range(m):
            total += cells[x, y]
        for y in range(m):
            cells[x, y] -= total * s[y]
    for y in range(m):
        total = splat(0.0)
        for x in range(n):
            total += cells[x, y]
        total /= total_r
        for x in range(n):
            cells[x, y] -= total * r[x]


@subroutine
def _weigh_cells(work: SpectralWorkspace, kl_ceiling: Any) -> Any:
    """Set each cell's W to the larger of its two proved weights, and refit `work.r` to stay under them.

    One weight follows from the range of the witness, and the other from the fit's kl being at most
    `kl_ceiling`. Returns a bound on the rounding error in the witness's row and column sums.
    """
    p, q = work.p, work.q
    s, z = work.s, work.witness
    n, m = p.shape
    magnitude = splat(0.0)
    for x in range(n):
        for y in range(m):
            magnitude += abs(z[x, y]) + abs(q[x, y] - p[x, y])
    witness_error = _summation_error(n, m) * magnitude + 1e-100
    total_inverse = splat(0.0)
    for y in range(m):
        total_inverse += 1 / s[y]
    norm_error = 2 * witness_error * sqrt(total_inverse)
    for x in range(n):
        square_norm = splat(0.0)
        for y in range(m):
            square_norm += z[x, y] * z[x, y] / s[y]
        norm = (1 + 1e-6) * sqrt(square_norm) + norm_error
        for y in range(m):
            half_range = norm * sqrt(s[y] * (1 - s[y] + _summation_error(n, m)))
            least_q = p[x, y] + 0.5 * (z[x, y] - half_range) - 2 * witness_error
            ratio = minimum(1.0, least_q / q[x, y])
            by_range = where(ratio > 0, (1 + 2 * ratio) / (2 + ratio), 0.0)

            # No better fit has a log Q that is lower here by more than `drop`.
            relative_kl = kl_ceiling / p[x, y]
            below_p = 0.5 * (relative_kl + sqrt(relative_kl * (relative_kl + 8)))
            drop = work.log_q[x, y] - work.log_p[x, y] + below_p
            by_confinement = 2 / (2 + maximum(0.0, drop))
            work.weight[x, y] = (1 - 1e-9) * q[x, y] * maximum(by_confinement, by_range)
    _maximise_row_weights(work)
    return witness_error


@subroutine
def _duality_gap(work: SpectralWorkspace, k: int, witness_error: Any) -> Any:
    """Return a bound on how far the optimum at k dimensions can lie below the fit's kl.

    It is ½‖B‖², minus the m − k least eigenvalues of M, plus a margin for rounding that includes
    `witness_error`. It overwrites `work.witness` and `work.centred`.
    """
    p, q = work.p, work.q
    r, s = work.r, work.s
    z, square = work.witness, work.square
    n, m = p.shape
    rounding = _summation_error(n, m)
    for i in range(m):
        for j in range(i + 1):
            square[i, j] = splat(0.0)
    total_r = square_residual = square_norms = square_error = splat(0.0)
    for x in range(n):
        total_r += r[x]
    for x in range(n):
        for y in range(m):
            root = sqrt(r[x] * s[y])
            scale = 1 / root
            a = root * work.centred[x, y]
            b = (q[x, y] - p[x, y]) * scale
            scaled_z = z[x, y] * scale
            z[x, y] = scaled_z
            work.centred[x, y] = b - a - 0.5 * scaled_z  # M is the symmetric part of Zᵀ times this
            square_residual += b * b
            square_norms += a * a + b * b + scaled_z * scaled_z
            error = (witness_error * (r[x] / total_r + s[y]) + rounding * q[x, y]) * scale
            error += rounding * root * (abs(work.log_q[x, y]) + 1) + rounding * abs(a)
            square_error += error * error
        for i in range(m):
            for j in range(i + 1):
                square[i, j] += z[x, i] * work.centred[x, j] + z[x, j] * work.centred[x, i]
    for i in range(m):
        for j in range(i + 1):
            square[i, j] = square[j, i] = 0.5 * square[i, j]
    margin = m * rounding * square_norms + 4 * sqrt(square_error * square_norms) + 4 * square_error
    eigenvalue_sum = least_eigenvalue_sum(square, k, rounding * square_norms / m)
    return 0.5 * square_residual - eigenvalue_sum + margin


@subroutine
def _summation_error(n: int, m: int) -> float:
    """Return a bound on the relative rounding error of summing an n × m table by rows and then columns."""
    return 2 * (n + m + 8) * EPSILON
