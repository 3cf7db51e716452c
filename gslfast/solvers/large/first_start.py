"""The first start. On a long table a sample of the rows gives the columns' parameters, at far less cost."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gslfast.model.problems import SparseProblem
from gslfast.solvers.large.lbfgs import Lbfgs
from gslfast.solvers.large.objective import Evaluation, Objective
from gslfast.solvers.large.preconditioner import Preconditioner
from gslfast.solvers.large.starts import null_start, spectral_start
from gslfast.solvers.large.target import Target

_ROWS_PER_COLUMN, _LEAST_ROWS = 5, 2000  # in a sample
_STRIDE = 6, 20  # the least and the most rows for each sampled one
_SMOOTHING = 0.01  # of a sample, which has zeros that the table has not
_SAMPLE_STEPS, _ROW_STEPS = 40, 2
_CANDIDATES = 1000  # sampled rows, from which the others start
_ROWS_AT_ONCE = 128


def first_start(
    objective: Objective, null: np.ndarray, k: int, rng: np.random.Generator, stopped: Callable[[], bool]
) -> np.ndarray:
    target, (n, m) = objective.target, objective.target.shape
    size = max(_ROWS_PER_COLUMN * m, _LEAST_ROWS, n // _STRIDE[1])
    if n < _STRIDE[0] * size or target.problem.model.terms or len(target.excluded[0]):
        return spectral_start(objective, null, k, rng, stopped)
    chances = np.minimum(size / 2 * (target.rows.mass + 1 / n), 1)
    rows = np.flatnonzero(rng.random(n) < chances)
    columns = np.flatnonzero(target.p[rows].sum(axis=0))
    if min(len(rows), len(columns)) <= k:
        return spectral_start(objective, null, k, rng, stopped)
    sample = objective.on(_sample(target, rows, columns, 1 / chances[rows]))
    path = Lbfgs(sample, first_start(sample, null_start(sample, stopped).x, k, rng, stopped))
    while path.steps < _SAMPLE_STEPS and not stopped() and path.step():
        pass
    point = objective(_extended(target, rows, columns, sample.target, path.point))
    # Until the rows have settled, the columns would only be misled by them.
    for _ in range(_ROW_STEPS * (not stopped())):
        blocks = Preconditioner(objective, point)
        step = blocks.confined(blocks.solve(-point.gradient))
        step[target.columns.lines] = 0
        del blocks
        point = min(point, objective(point.x + step), key=lambda each: each.value)
    return target.balanced(point.x, principal=True)


def _sample(target: Target, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray) -> Target:
    p = (target.p[rows][:, columns] * weights[:, None]).tocsr()
    model = replace(target.problem.model, smoothing=max(target.smoothing, _SMOOTHING), ridge_weights=None)
    by_row, by_column = (side.curvature for side in target.sides)
    curvatures = None if by_row is None or by_column is None else (by_row[rows] * weights, by_column[columns])
    return Target(SparseProblem(p / p.sum(), model=model), curvatures)


def _extended(
    target: Target, rows: np.ndarray, columns: np.ndarray, sample: Target, fit: Evaluation
) -> np.ndarray:
    """The sample's fit as a point of the whole table. Each other row copies the row that suits it best."""
    x, normalisers = np.zeros((sum(target.shape), fit.x.shape[1])), fit.intercepts - np.log(sample.rows.mass)
    left, right = x[target.rows.lines], x[target.columns.lines]
    right[:, 0] = np.log(target.columns.mass) - np.logaddexp.reduce(fit.intercepts)
    right[columns] = fit.x[sample.columns.lines]
    stride = -(-len(rows) // _CANDIDATES)
    candidates = fit.x[sample.rows.lines][::stride]
    # A row's share of the objective is linear in these sums.
    sums = target.share * (target.p @ right) + np.outer(target.rows.floor, target.columns.floor @ right)
    curvature = np.zeros(len(left)) if target.rows.curvature is None else target.rows.curvature
    sums = np.column_stack([sums, target.rows.mass, curvature])
    weights = np.vstack([candidates.T, normalisers[::stride], -np.square(candidates[:, 1:]).sum(axis=1) / 2])
    for top in range(0, len(left), _ROWS_AT_ONCE):
        part = slice(top, top + _ROWS_AT_ONCE)
        left[part] = candidates[(sums[part] @ weights).argmax(axis=1)]
    left[rows] = fit.x[sample.rows.lines]
    return x
