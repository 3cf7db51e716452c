"""Sum the losses and residuals of a sparse table, by the large solver's pass."""

from dataclasses import replace

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import CellSums, SparseProblem
from gslfast.solvers.closed_forms import is_independence
from gslfast.solvers.large.objective import working
from gslfast.solvers.large.target import Target, entropy

_MATCHED = 1e-13  # a row's total this near P's, in logarithms, is P's


def sums(problem: SparseProblem, parameters: Parameters, threads: int) -> CellSums:
    """Do for a sparse table what `Problems.sums` does for dense ones."""
    target = Target(replace(problem, model=replace(problem.model, ridge_weights=None)))
    x, intercepts = target.point(parameters)
    rows, columns = target.rows, target.columns
    with working(target, threads) as objectives:
        point = objectives.fine(x)
        gaps, gradient = intercepts - point.intercepts, point.gradient
        totals = rows.mass * np.exp(gaps)
        if np.abs(gaps).max() > _MATCHED:
            free_columns = x[columns.lines, target.free_slots(x)[0]]
            by_line = objectives.fine.residual_sums(
                x, x[rows.lines], free_columns, np.maximum(totals, 1e-200)
            )
            gradient = objectives.fine.gradient(x, by_line)[0]
    kl, surplus, scores = point.kl + rows.mass @ (np.expm1(gaps) - gaps), totals - rows.mass, target.scores(x)

    of_rows = (
        np.column_stack([surplus, gradient[rows.lines, scores.stop :]]) @ columns.given.basis.coordinates.T
    )
    of_columns = gradient[columns.lines, : scores.start] @ rows.given.basis.coordinates.T
    by_f, by_g = gradient[None, rows.lines, scores], gradient[None, columns.lines, scores]
    if target.transposed:
        of_rows, of_columns, by_f, by_g = of_columns, of_rows, by_g, by_f
    by_scores = Parameters(parameters.a, parameters.b, by_f, by_g)
    by_block = problem.model.predictor.with_effects(by_scores, of_rows[None], of_columns[None])

    cells = target.stored_log_q(x, intercepts)
    parts = [(p @ log_q, np.maximum(p - np.exp(log_q), 0).sum()) for _, _, p, log_q in cells]
    mean_log_q, shortfall = np.sum(parts, axis=0)[:, None]
    loss = np.maximum([kl], 0)
    unsmoothed = (
        np.maximum(surplus.sum() - entropy(target.p.data) - mean_log_q, 0) if target.smoothing else loss
    )
    return CellSums(loss, by_block, unsmoothed, mean_log_q, shortfall)


def null_loss(problem: SparseProblem, null: Parameters, threads: int) -> np.ndarray:
    """Return the loss of the fit at k = 0, which for independence needs no pass."""
    if is_independence(problem.with_k(0)):
        return np.maximum([Target(problem).information], 0)
    return sums(problem, null, threads).loss
