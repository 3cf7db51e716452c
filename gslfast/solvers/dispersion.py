"""Fit the negative binomial with no dispersion given, by alternating the fit and the estimate.

Maximising the likelihood over both would set the dispersion too low, since the scores take up some noise.
"""

import math

import numpy as np

from gslfast.common.options import Options
from gslfast.model.dispersion import estimate_dispersion
from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem
from gslfast.model.solved import Solved
from gslfast.solvers.closed_forms import independence
from gslfast.solvers.default_ridge import Solve

TOO_FEW_CELLS = "the fit leaves too few degrees of freedom to estimate the dispersion: give one, or a lower k"

_SETTLED = 0.02  # a relative change that is well within the estimate's standard error
_MOST_ROUGH_ROUNDS = 8
_MOST_SEARCHES = 4


def solve_with_estimated_dispersion(
    problem: AnyProblem, options: Options, resume: Parameters | None, solve: Solve, search: Solve
) -> Solved:
    """Solve each table at the dispersion that its own fit gives.

    `solve` takes a problem as it is, and `search` also chooses its ridge as the options say.
    """
    solved = Solved.failed(*problem.shape, problem.model.k)
    for table in np.arange(problem.shape[0])[:, None]:
        found = _solve_table(problem[table], options, resume and resume[table], solve, search)
        solved[table], solved.history = found, found.history
    return solved


def _solve_table(
    problem: AnyProblem, options: Options, resume: Parameters | None, solve: Solve, search: Solve
) -> Solved:
    """Fit one table, alternating searches with estimates of the dispersion until the two agree."""
    penalised = problem
    if options.ridge is None or options.ridge == "auto":
        # Until the search has chosen a ridge, a standard normal prior keeps the scores finite.
        penalised = problem.with_ridge(np.ones(1) / problem.observations_per_count, "unit")
    dispersion, start = _settled(penalised, _first_estimate(problem), options, resume, solve)
    ridge_path = None
    for _ in range(_MOST_SEARCHES):
        if math.isnan(dispersion):
            break
        solved = search(problem.with_dispersion(np.array([dispersion])), options, start)
        solved.history.ridge_path = ridge_path = ridge_path or solved.history.ridge_path
        if solved.columns["ending"][0] == "failed":
            return solved
        chosen = problem.with_ridge(solved.columns["ridge"], options.ridge_weights)
        if chosen.ridge[0]:  # choosing it again would cost more than the search
            problem, search = chosen, solve
        estimate = _estimate(chosen, solved.parameters)
        if _agree(dispersion, estimate):
            return solved
        dispersion, start = _settled(chosen, estimate, options, solved.parameters, solve)
    if math.isnan(dispersion):
        solved = Solved.failed(*problem.shape, problem.model.k)
        solved.columns["error"][:] = TOO_FEW_CELLS
    return solved


def _first_estimate(problem: AnyProblem) -> float:
    """Estimate the dispersion about independence, which is too high if the table has any structure."""
    null = problem.with_k(0).with_ridge(np.zeros(1), "unit")
    null.model = null.model.with_terms((), null.model.shape)
    return _estimate(null, independence(null))


def _settled(
    problem: AnyProblem, dispersion: float, options: Options, start: Parameters | None, solve: Solve
) -> tuple[float, Parameters | None]:
    """Alternate short descents from one start with estimates, and return the last estimate and fit."""
    rough = options.for_rough_fit()
    for _ in range(_MOST_ROUGH_ROUNDS):
        if math.isnan(dispersion):
            break
        fitted = solve(problem.with_dispersion(np.array([dispersion])), rough, start).parameters
        if not fitted.is_finite[0]:
            break
        used, start = dispersion, fitted
        dispersion = _estimate(problem, fitted)
        if _agree(used, dispersion):
            break
    return dispersion, start


def _estimate(problem: AnyProblem, parameters: Parameters) -> float:
    """Estimate the dispersion of a single table from these fitted parameters."""
    return float(estimate_dispersion(problem, parameters, problem.total * problem.observations_per_count)[0])


def _agree(used: float, estimate: float) -> bool:
    """Say whether the dispersion that was used is within 2% of the new estimate."""
    return math.isclose(used, estimate, rel_tol=_SETTLED)
