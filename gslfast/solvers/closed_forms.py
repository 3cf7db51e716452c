"""Give the fits that need no search: independence, and a k so large that it fits the table exactly."""

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem
from gslfast.model.solved import Solved

_ZERO_DEPTH = 50.0  # how far, in logarithms, a zero cell is put below the least positive one


def applies(problem: AnyProblem) -> bool:
    """Say whether the best fit of every table has a closed form, because it is exact or is independence."""
    return _is_saturated(problem) or is_independence(problem)


def is_independence(problem: AnyProblem) -> bool:
    """Say whether the best fit of every table is the product of its marginals, P_X P_Y."""
    return problem.model.k == 0 and problem.model.is_plain and not problem.has_excluded.any()


def independence(problem: AnyProblem) -> Parameters:
    """Return parameters with k = 0 whose Q is the product of each table's marginals, P_X P_Y."""
    tables, n, m = problem.shape
    rows, columns = problem.marginals
    return Parameters(np.log(rows), np.log(columns), np.zeros((tables, n, 0)), np.zeros((tables, m, 0)))


def solve(problem: AnyProblem, null: Parameters) -> Solved:
    """Return the certified solution of a problem that has a closed form. `null` is its fit at k = 0."""
    solved = Solved.of(null)
    every_table = slice(None)
    evidence = {"ending": "minimum", "hits": 1, "optima": 1, "miss_chance": 0, "certified": True}
    # The verdict lowers a bound to the objective, which is the optimum here.
    solved.set_columns(every_table, evidence | {"lower_bound": np.inf})
    if _is_saturated(problem):
        solved.parameters = _exact_fit(problem, null)
        solved.set_columns(every_table, {"lower_bound": 0})
        solved.set_columns(problem.has_zeros, {"ending": "unbounded"})
    return solved


def _is_saturated(problem: AnyProblem) -> bool:
    """Say whether the tables are dense and the model has enough dimensions to fit every cell exactly."""
    return problem.is_dense and problem.model.is_saturated


def _exact_fit(problem: AnyProblem, null: Parameters) -> Parameters:
    """Return parameters with min(n, m) − 1 dimensions for which log Q = log P.

    A zero cell gets a log Q far below all the others. An excluded cell keeps its value in the fit `null`.
    """
    p = problem.dense_p()
    tables, n, m = problem.shape
    log_p = np.log(p, out=np.zeros_like(p), where=p > 0)
    log_p = np.where(p > 0, log_p, log_p.min(axis=(1, 2), keepdims=True) - _ZERO_DEPTH)
    log_p = np.where(problem.kept_in(np.arange(n)), log_p, null.log_q())
    if n < m:
        log_p = log_p.mT

    # The first column is the baseline, and each of the others has a dimension of its own.
    columns = min(n, m)
    tall = Parameters(
        a=log_p[:, :, 0].copy(),
        b=np.zeros((tables, columns)),
        f=log_p[:, :, 1:] - log_p[:, :, :1],
        g=np.tile(np.eye(columns)[:, 1:], (tables, 1, 1)),
    )
    return tall.transposed() if n < m else tall
