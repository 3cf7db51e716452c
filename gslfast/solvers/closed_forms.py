"""The fits that need no search: independence, and a k so large that it fits the table exactly."""

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem, Problems
from gslfast.model.solved import Solved

_VANISHING = 50.0  # how far, in logarithms, a zero cell is put below the least positive one


def is_independence(problem: AnyProblem) -> bool:
    model = problem.model
    return (
        model.k == 0
        and (model.terms is None or model.terms.has_only_features)
        and not problem.has_excluded.any()
    )


def applies(problem: AnyProblem) -> bool:
    saturated = isinstance(problem, Problems) and problem.model.is_saturated(*problem.shape[1:])
    return saturated or is_independence(problem)


def independence(problem: AnyProblem) -> Parameters:
    """P_X P_Y."""
    (tables, n, m), (rows, columns) = problem.shape, problem.marginals
    return Parameters(np.log(rows), np.log(columns), np.zeros((tables, n, 0)), np.zeros((tables, m, 0)))


def solve(problem: AnyProblem, null: Parameters) -> Solved:
    """For a problem to which a closed form applies. `null` is its fit at k = 0."""
    solved, everywhere = Solved.of(null), slice(None)
    counts = {"hits": 1, "optima": 1, "miss_chance": 0, "certified": True}
    # The verdict lowers a bound to the objective, which is the optimum here.
    solved.set_columns(everywhere, counts | {"ending": "minimum", "lower_bound": np.inf})
    if isinstance(problem, Problems) and problem.model.is_saturated(*problem.shape[1:]):
        solved.parameters = _saturated(problem, null)
        solved.set_columns(everywhere, {"lower_bound": 0})
        solved.set_columns(problem.has_zeros, {"ending": "unbounded"})
    return solved


def _saturated(problems: Problems, null: Parameters) -> Parameters:
    """Parameters with log Q = log P, where each line on the shorter side but the first is a dimension."""
    p, (tables, n, m) = problems.p, problems.shape
    log_p = np.log(p, out=np.zeros_like(p), where=p > 0)
    log_p = np.where(p > 0, log_p, log_p.min(axis=(1, 2), keepdims=True) - _VANISHING)
    log_p = np.where(problems.kept, log_p, null.log_q())
    log_p, short = log_p.mT if n < m else log_p, min(n, m)
    g = np.tile(np.eye(short)[:, 1:], (tables, 1, 1))
    tall = Parameters(log_p[:, :, 0].copy(), np.zeros((tables, short)), log_p[:, :, 1:] - log_p[:, :, :1], g)
    return tall.transposed() if n < m else tall
