"""Proofs that a fit is the best one, and lower bounds where there is no proof. See docs/certificate.md."""

import numpy as np

from gslfast.kernels.certificate import spectral
from gslfast.kernels.certificate.witness import new_scratch
from gslfast.model.distributions import entropy
from gslfast.model.parameters import Parameters
from gslfast.model.problems import OPTIMALITY_TOLERANCE, Problems
from gslfast.solvers.certificate.goal import Goal
from gslfast.solvers.certificate.ridge import ridge_bounds
from gslfast.solvers.clock import Clock


def certify(
    problems: Problems, parameters: Parameters, *, thorough: bool = False, clock: Clock | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """For each table, whether its fit is proved optimal, and a proved bound on the optimum.

    Both hold for any parameters, also non-finite ones. When `clock` expires, the thorough search ends with
    what it has proved by then.
    """
    if problems.model.ridge_weights and parameters.k:
        objective, bound = ridge_bounds(problems, parameters)
        return objective - bound <= OPTIMALITY_TOLERANCE, bound
    fits = _upright(problems, parameters)
    tables, n, m = fits.p.shape
    k = fits.f.shape[2]
    ceiling, bound = bounds = np.empty((2, tables))
    spectral.spectral_bounds(fits, new_scratch(n, m, k), OPTIMALITY_TOLERANCE, bounds)
    if k == 0:
        np.maximum(bound, _independence_bound(fits), out=bound)

    # A saturated model's optimum is 0. At k = 0 the search takes one box, so it is quick too.
    searched = k < m - 1 and (~fits.kept.all(axis=(1, 2)) if k == 0 else thorough)
    ceiling[np.isnan(ceiling)] = np.inf
    for table in np.flatnonzero(searched & (ceiling - bound > OPTIMALITY_TOLERANCE)):
        from gslfast.solvers.certificate.thorough import thorough_bound

        goal = Goal(
            fits.p[table],
            fits.kept[table],
            k,
            ceiling[table],
            OPTIMALITY_TOLERANCE,
            clock if clock and k else Clock(),
        )
        with np.errstate(all="ignore"):
            theta = fits.a[table, :, None] + fits.b[table] + fits.f[table] @ fits.g[table].T
        bound[table] = max(bound[table], thorough_bound(goal, theta))
    return ceiling - bound <= OPTIMALITY_TOLERANCE, bound


def _upright(problems: Problems, parameters: Parameters) -> spectral.Candidates:
    """Both bounds are tighter and cheaper with the shorter side as the columns."""
    p, kept, a, b, f, g = problems.p, problems.kept, parameters.a, parameters.b, parameters.f, parameters.g
    if p.shape[1] < p.shape[2]:
        p, kept, a, b, f, g = p.transpose(0, 2, 1), kept.transpose(0, 2, 1), b, a, g, f
    p, a, b, f, g = (np.require(array, np.float64, ("C", "W")) for array in (p, a, b, f, g))
    with np.errstate(divide="ignore", invalid="ignore"):
        return spectral.Candidates(p, np.log(p), np.require(kept, np.bool_, ("C", "W")), a, b, f, g)


def _independence_bound(fits: spectral.Candidates) -> np.ndarray:
    """With no cell excluded, the optimum at k = 0 is the mutual information."""
    p = fits.p
    cells, rows, columns = entropy(p), entropy(p.sum(axis=2)), entropy(p.sum(axis=1))
    information = rows + columns - cells - 1e-13 * (1 + cells)
    return np.where(fits.kept.all(axis=(1, 2)) & (information > 0), information, 0.0)
