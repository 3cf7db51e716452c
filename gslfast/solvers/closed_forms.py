"""Give the fits that need no search: independence, and a k so large that it fits the table exactly."""

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem
from gslfast.model.solved import Solved

_ZERO_DEPTH = 50.0  # how far, in logarithms, a zero cell is put below the least positive one


def is_independence(problem: AnyProblem) -> bool:
    """Say whether the best fit of every table is P_X P_Y."""
    return problem.model.k == 0 and problem.model.is_plain and not problem.has_excluded.any()


def applies(problem: AnyProblem) -> bool:
    """Say whether the problem has a closed form."""
    return _is_saturated(problem) or is_independence(problem)


def independence(problem: AnyProblem) -> Parameters:
    """Return the parameters of P_X P_Y."""
    (tables, n, m), (rows, columns) = problem.shape, problem.marginals
    return Parameters(np.log(rows), np.log(columns), np.zeros((tables, n, 0)), np.zeros((tables, m, 0)))


def solve(problem: AnyProblem, null: Parameters) -> Solved:
    """Solve a problem to which a closed form applies. `null` is its fit at k = 0."""
    solved, everywhere = Solved.of(null), slice(None)
    evidence = {"ending": "minimum", "hits": 1, "optima": 1, "miss_chance": 0, "certified": True}
    # The verdict lowers a bound to the objective, which is the optimum here.
    solved.set_columns(everywhere, evidence | {"lower_bound": np.inf})
    if _is_saturated(problem):
        solved.parameters = _saturated(problem, null)
        solved.set_columns(everywhere, {"lower_bound": 0})
        solved.set_columns(problem.has_zeros, {"ending": "unbounded"})
    return solved


def _is_saturated(problem: AnyProblem) -> bool:
    return problem.is_dense and problem.model.is_saturated


def _saturated(problem: AnyProblem, null: Parameters) -> Parameters:
    """Return log Q = log P, with a dimension for each line of the shorter side but the first."""
    p, (tables, n, m) = problem.dense_p(), problem.shape
    log_p = np.log(p, out=np.zeros_like(p), where=p > 0)
    log_p = np.where(p > 0, log_p, log_p.min(axis=(1, 2), keepdims=True) - _ZERO_DEPTH)
    log_p = np.where(problem.kept_in(np.arange(n)), log_p, null.log_q())
    if n < m:
        log_p = log_p.mT
    width = min(n, m)
    g = np.tile(np.eye(width)[:, 1:], (tables, 1, 1))
    tall = Parameters(log_p[:, :, 0].copy(), np.zeros((tables, width)), log_p[:, :, 1:] - log_p[:, :, :1], g)
    return tall.transposed() if n < m else tall
