"""How well parameters fit a large table, in one or two float64 passes."""

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import SparseProblem
from gslfast.options import Options
from gslfast.solvers.closed_forms import is_independence
from gslfast.solvers.large.objective import Objective, working
from gslfast.solvers.large.target import Target, entropy

_MATCHED = 1e-13  # a row's total this near P's, in logarithms, is P's


def measures(
    problem: SparseProblem, parameters: Parameters, null: Parameters, options: Options
) -> dict[str, np.ndarray]:
    """As `dense.measures`."""
    target, penalty = Target(problem), 0.0
    if (ridge := problem.penalty) is not None:
        parameters, [penalty] = ridge.balanced(parameters)
    (x, intercepts), (base, base_intercepts) = target.point(parameters), target.point(null)
    with working(target, options.thread_count) as objectives:
        kl, totals, gradient = _divergence(objectives.fine, x, intercepts)
        independent = is_independence(problem.with_k(0))
        information = (
            target.information if independent else _divergence(objectives.fine, base, base_intercepts)[0]
        )
    # kl + D(Q‖Q₀) − I is Σ (Q − P) log(Q/Q₀), and the gradient has the penalty's part.
    surplus = totals - target.rows.mass
    pythagorean = target.against_log_ratio(gradient, x, base) + surplus @ (intercepts - base_intercepts)
    mean_log_q, dissimilarity = _in_stored_cells(target, x, intercepts)
    unsmoothed = surplus.sum() - entropy(target.p.data) - mean_log_q if target.smoothing else kl
    values = {
        "kl": max(kl, 0.0),
        "unsmoothed_kl": max(unsmoothed, 0.0),
        "dissimilarity": dissimilarity,
        "mean_log_q": mean_log_q,
        "mutual_information": max(information, 0.0),
        "penalty": penalty,
        "pythagorean_residual": pythagorean + surplus.sum(),
        "stationarity_residual": np.maximum(target.largest_residual(x, gradient), np.abs(surplus).max()),
    }
    return {name: np.array([value]) for name, value in values.items()}


def log_total(problem: SparseProblem, parameters: Parameters, options: Options) -> np.ndarray:
    """log Σ Q over the kept cells."""
    target = Target(problem)
    x, intercepts = target.point(parameters)
    with working(target, options.thread_count) as objectives:
        logs = np.log(target.rows.mass) + intercepts - objectives.fine(x).intercepts
    return np.array([np.logaddexp.reduce(logs)])


def _divergence(
    objective: Objective, x: np.ndarray, intercepts: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Σ P log(P/Q) − P + Q, the row totals of Q, and the gradient, with these intercepts of the rows."""
    target, point = objective.target, objective(x)
    gaps, mass = intercepts - point.intercepts, target.rows.mass
    kl, totals = point.kl + mass @ (np.expm1(gaps) - gaps), mass * np.exp(gaps)
    if np.abs(gaps).max() <= _MATCHED:
        return kl, totals, point.gradient
    rows, columns = x[target.rows.lines], x[target.columns.lines, target.free_slots(x)[0]]
    return (
        kl,
        totals,
        objective.gradient(x, objective.residual_sums(x, rows, columns, np.maximum(totals, 1e-200)))[0],
    )


def _in_stored_cells(target: Target, x: np.ndarray, intercepts: np.ndarray) -> np.ndarray:
    """Σ P log Q and Σ max(P − Q, 0), before smoothing."""
    cells = target.stored_log_q(x, intercepts)
    return np.sum([(p @ log_q, np.maximum(p - np.exp(log_q), 0).sum()) for _, _, p, log_q in cells], axis=0)
