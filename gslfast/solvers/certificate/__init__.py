"""Prove that a fit is the best one, or else bound the optimum from below. See docs/certificate.md."""

import numpy as np

from gslfast.kernels.certificate import spectral
from gslfast.kernels.certificate.algebra import EPSILON
from gslfast.kernels.certificate.spectral import FittedTables
from gslfast.model.parameters import Parameters
from gslfast.model.problems import OPTIMALITY_TOLERANCE, Problems
from gslfast.solvers.certificate.confinement import ProofTask, spectral_bound
from gslfast.solvers.certificate.ridge import ridge_bounds
from gslfast.solvers.certificate.thorough import thorough_bound
from gslfast.solvers.clock import Clock

_MAX_KERNEL_WORK = 2e5  # n·m². Beyond this, LAPACK on one table beats the kernel on eight.

# The spectral bound succeeds only if its witness leaves nearly every cell positive. That needs a small kl,
# compared either with the least P(y|x)²/P_Y(y), or with one over the number of columns.
_MAX_KL_BY_CELL = 12.0
_MAX_KL_BY_COLUMN = 0.05


def certify(
    problems: Problems, parameters: Parameters, *, thorough: bool = False, clock: Clock | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each table's fit is proved optimal, and a proved lower bound on each table's optimum.

    Both arrays are (tables,), and hold for any parameters, even non-finite ones. `thorough` adds branch and
    bound to the spectral bound. When `clock` expires, that search ends with what it has proved by then.
    """
    k = parameters.k
    if problems.model.ridge_weights and k:
        objective, bound = ridge_bounds(problems, parameters)
        return objective - bound <= OPTIMALITY_TOLERANCE, bound

    fits = _as_tall_tables(problems, parameters)
    ceiling, bound = _spectral_bounds(fits)
    if k == 0:
        # With no cell excluded, the optimum is the mutual information.
        information = problems.mutual_information - 1e-13 * (1 + problems.entropy)
        bound = np.maximum(bound, np.where(problems.has_excluded, 0, information))
        # The other tables need only one box, which is quick enough to ignore `thorough` and the clock.
        needs_search = problems.has_excluded
        clock = None
    else:
        needs_search = np.full(len(bound), thorough)

    is_saturated = k >= fits.p.shape[2] - 1  # then the optimum is 0
    if not is_saturated:
        is_unproved = ceiling - bound > OPTIMALITY_TOLERANCE
        for table in np.flatnonzero(needs_search & is_unproved).tolist():
            task = ProofTask(fits.p[table], fits.kept[table], k, ceiling[table], clock or Clock())
            bound[table] = max(bound[table], thorough_bound(task, _log_q(fits, table)))
    return ceiling - bound <= OPTIMALITY_TOLERANCE, bound


def is_worth_trying(problems: Problems, kl: np.ndarray) -> np.ndarray:
    """Say for each table whether the spectral bound has a chance to prove a fit with this `kl` (tables,)."""
    p = problems.p
    rows, columns = problems.marginals
    if p.shape[1] < p.shape[2]:
        p = p.mT
        rows, columns = columns, rows
    scaled = p / (rows[:, :, None] * np.sqrt(columns)[:, None, :])
    least = scaled.min(axis=(1, 2)) ** 2
    is_small_by_cell = kl < _MAX_KL_BY_CELL * least
    is_small_by_column = (kl * p.shape[2] < _MAX_KL_BY_COLUMN) & (least > 0)
    return is_small_by_cell | is_small_by_column


def _as_tall_tables(problems: Problems, parameters: Parameters) -> FittedTables:
    """Return the tables and their fits as contiguous arrays, transposed if they have more columns than rows.

    With the shorter side as the columns, the bounds are tighter and cheaper.
    """
    p, kept = problems.p, problems.kept
    if p.shape[1] < p.shape[2]:
        p, kept = p.mT, kept.mT
        parameters = parameters.transposed()
    arrays = p, parameters.a, parameters.b, parameters.f, parameters.g
    p, a, b, f, g = (np.require(array, np.float64, ("C", "W")) for array in arrays)
    kept = np.require(kept, np.bool_, ("C", "W"))
    with np.errstate(divide="ignore", invalid="ignore"):
        return FittedTables(p, np.log(p), kept, a, b, f, g)


def _spectral_bounds(fits: FittedTables) -> tuple[np.ndarray, np.ndarray]:
    """Return an upper bound on each fit's kl, and the spectral lower bound on each table's optimum."""
    tables, n, m = fits.p.shape
    k = fits.f.shape[2]
    both = np.zeros((2, tables))
    ceiling, bound = both
    if n * m * m <= _MAX_KERNEL_WORK:
        spectral.spectral_bounds(fits, spectral.new_workspace(n, m, k), OPTIMALITY_TOLERANCE, both)
    else:
        for table in range(tables):
            ceiling[table] = _kl_ceiling(fits, table)
            if k and OPTIMALITY_TOLERANCE < ceiling[table] < np.inf:
                task = ProofTask(fits.p[table], fits.kept[table], k, ceiling[table])
                bound[table] = spectral_bound(task, _log_q(fits, table))
    return np.where(np.isnan(ceiling), np.inf, ceiling), bound


def _kl_ceiling(fits: FittedTables, table: int) -> float:
    """Return an upper bound on one fit's kl, by moving each log Q the worse way by its rounding error."""
    p = fits.p[table]
    f, g = fits.f[table], fits.g[table]
    log_q = _log_q(fits, table)
    log_p = np.where(p > 0, fits.log_p[table], 0)
    with np.errstate(all="ignore"):
        intercepts = np.abs(fits.a[table, :, None]) + np.abs(fits.b[table])
        magnitude = intercepts + np.abs(f) @ np.abs(g).T + np.abs(log_p)
        error = (f.shape[1] + 8) * EPSILON * (magnitude + 1)
        worst_terms = p * (log_p - log_q + error - 1) + np.exp(log_q + error)
        total = float(np.sum(worst_terms, where=fits.kept[table]))
    return total + p.size * EPSILON * abs(total)


def _log_q(fits: FittedTables, table: int) -> np.ndarray:
    """Return log Q = a + b + f·g of table number `table`, as an array (n, m)."""
    with np.errstate(all="ignore"):
        return fits.a[table, :, None] + fits.b[table] + fits.f[table] @ fits.g[table].T
