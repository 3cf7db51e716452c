"""Proofs that a fit is the best one, and lower bounds where there is no proof. See docs/certificate.md."""

import numpy as np

from gslfast.kernels.certificate import spectral
from gslfast.kernels.certificate.matrices import EPSILON
from gslfast.kernels.certificate.witness import new_scratch
from gslfast.model.parameters import Parameters
from gslfast.model.problems import OPTIMALITY_TOLERANCE, Problems
from gslfast.solvers.certificate.confinement import spectral_bound
from gslfast.solvers.certificate.goal import Goal
from gslfast.solvers.certificate.ridge import ridge_bounds
from gslfast.solvers.certificate.thorough import thorough_bound
from gslfast.solvers.clock import Clock

_MOST_WORK_IN_LANES = 2e5  # n·m². Beyond this, LAPACK on one table beats the kernel on eight.
# The spectral bound succeeds only if its witness leaves nearly every cell positive. That needs a small kl,
# either beside the least P(y|x)²/P_Y(y), or beside one over the number of columns.
_MOST_KL_BY_CELL, _MOST_KL_BY_COLUMN = 12.0, 0.05


def certify(
    problems: Problems, parameters: Parameters, *, thorough: bool = False, clock: Clock | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Say for each table whether its fit is proved optimal, and return a proved bound on its optimum.

    Both hold for any parameters, also non-finite ones. When `clock` expires, the thorough search ends with
    what it has proved by then.
    """
    if problems.model.ridge_weights and parameters.k:
        objective, bound = ridge_bounds(problems, parameters)
        return objective - bound <= OPTIMALITY_TOLERANCE, bound
    fits, k = _upright(problems, parameters), parameters.k
    ceiling, bound = _spectral_bounds(fits)
    if k == 0:  # with no cell excluded, the optimum is the mutual information
        information = problems.mutual_information - 1e-13 * (1 + problems.entropy)
        bound = np.maximum(bound, np.where(problems.has_excluded, 0, information))

    # A saturated model's optimum is 0. At k = 0 the search takes one box, so it is quick too.
    is_searched = problems.has_excluded if k == 0 else np.full(len(bound), thorough)
    is_searched = is_searched & (k < fits.p.shape[2] - 1)
    own_clock = clock if clock and k else Clock()
    for table in np.flatnonzero(is_searched & (ceiling - bound > OPTIMALITY_TOLERANCE)).tolist():
        goal = Goal(fits.p[table], fits.kept[table], k, ceiling[table], OPTIMALITY_TOLERANCE, own_clock)
        bound[table] = max(bound[table], thorough_bound(goal, _log_q(fits, table)))
    return ceiling - bound <= OPTIMALITY_TOLERANCE, bound


def is_worth_trying(problems: Problems, kl: np.ndarray) -> np.ndarray:
    """Say for each table whether the quick proof has a chance for a fit with this kl."""
    p, (rows, columns) = problems.p, problems.marginals
    if p.shape[1] < p.shape[2]:
        p, rows, columns = p.mT, columns, rows
    least = (p / (rows[:, :, None] * np.sqrt(columns)[:, None, :])).min(axis=(1, 2)) ** 2
    return (kl < _MOST_KL_BY_CELL * least) | ((kl * p.shape[2] < _MOST_KL_BY_COLUMN) & (least > 0))


def _upright(problems: Problems, parameters: Parameters) -> spectral.Candidates:
    """Take the shorter side as the columns, which makes both bounds tighter and cheaper."""
    p, kept = problems.p, problems.kept
    if p.shape[1] < p.shape[2]:
        p, kept, parameters = p.mT, kept.mT, parameters.transposed()
    arrays = p, parameters.a, parameters.b, parameters.f, parameters.g
    p, a, b, f, g = (np.require(array, np.float64, ("C", "W")) for array in arrays)
    with np.errstate(divide="ignore", invalid="ignore"):
        return spectral.Candidates(p, np.log(p), np.require(kept, np.bool_, ("C", "W")), a, b, f, g)


def _spectral_bounds(fits: spectral.Candidates) -> tuple[np.ndarray, np.ndarray]:
    """Return an upper bound on each fit's kl, and the spectral lower bound on its table's optimum."""
    (tables, n, m), k = fits.p.shape, fits.f.shape[2]
    ceiling, bound = bounds = np.zeros((2, tables))
    if n * m * m <= _MOST_WORK_IN_LANES:
        spectral.spectral_bounds(fits, new_scratch(n, m, k), OPTIMALITY_TOLERANCE, bounds)
    else:
        for table in range(tables):
            ceiling[table] = _ceiling(fits, table)
            if k and OPTIMALITY_TOLERANCE < ceiling[table] < np.inf:
                goal = Goal(fits.p[table], fits.kept[table], k, ceiling[table], OPTIMALITY_TOLERANCE)
                bound[table] = spectral_bound(goal, _log_q(fits, table))
    return np.where(np.isnan(ceiling), np.inf, ceiling), bound


def _ceiling(fits: spectral.Candidates, table: int) -> float:
    """Return one fit's kl, with each log Q moved by its rounding error in the worse direction."""
    p, f, g, log_q = fits.p[table], fits.f[table], fits.g[table], _log_q(fits, table)
    log_p = np.where(p > 0, fits.log_p[table], 0)
    with np.errstate(all="ignore"):
        size = (
            np.abs(fits.a[table, :, None]) + np.abs(fits.b[table]) + np.abs(f) @ np.abs(g).T + np.abs(log_p)
        )
        error = (f.shape[1] + 8) * EPSILON * (size + 1)
        total = float(np.sum(p * (log_p - log_q + error - 1) + np.exp(log_q + error), where=fits.kept[table]))
    return total + p.size * EPSILON * abs(total)


def _log_q(fits: spectral.Candidates, table: int) -> np.ndarray:
    with np.errstate(all="ignore"):
        return fits.a[table, :, None] + fits.b[table] + fits.f[table] @ fits.g[table].T
