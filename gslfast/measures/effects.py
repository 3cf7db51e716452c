"""The errors of the cell covariates' coefficients, and the effects of covariates that are infinite."""

from itertools import compress
from typing import Any

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem, Problems
from gslfast.model.terms import Side

_VANISHED = 1e-10  # a zero cell with a smaller Q is on its way to 0
_MOVING = 1e-6  # the share of a way to infinity that makes a coefficient part of it
_STEEP = 8.0  # in log Q: an effect on its way to infinity has a wider range


def coefficient_errors(problem: AnyProblem, parameters: Parameters) -> np.ndarray:
    """Standard errors (tables, cell covariates) for N = 1, from the expected information.

    They are NaN for a coefficient that is infinite or that the scores can stand in for, and under a ridge.
    """
    (tables, n, m), model = problem.shape, problem.model
    errors = np.full((tables, len(model.terms.cell_names) if model.terms else 0), np.nan)
    if isinstance(problem, Problems) and errors.size and not (model.ridge_weights and model.k):
        design, parameters = model.design(n, m), parameters.trimmed(model.k)
        gradients = np.equal.outer(design.coefficients, np.arange(design.shared)) / design.cell_scale[:, None]
        weights = information_weights(problem, parameters)
        for table, point in enumerate(design.points(parameters)):
            errors[table] = design.errors(weights[table], point, gradients)
    return errors


def information_weights(problems: Problems, parameters: Parameters) -> np.ndarray:
    """Q, with 0 in the cells that are excluded or that vanish."""
    q = np.exp(np.where(problems.kept, problems.model.log_q(parameters), -np.inf))
    return np.where((problems.p == 0) & (q < _VANISHED), 0, q)


def absent_levels(problem: AnyProblem, rows: Any, columns: Any) -> list[str]:
    """As "batch[b] on 'gene'": each level of a factor, with a line in whose kept cells it has no count."""
    if (terms := problem.model.terms) is None or problem.model.smoothing:
        return []
    p, names = problem.p[0] if isinstance(problem, Problems) else problem.p, []
    excluded = problem.excluded_cells()
    for side, table, cells, labels in (
        (terms.rows, p, excluded, columns),
        (terms.columns, p.T, excluded[:, ::-1], rows),
    ):
        lost = np.zeros((table.shape[1], side.levels.shape[1]))
        np.add.at(lost, cells[:, 1], side.levels[cells[:, 0]])
        levels, lines = np.nonzero(side.absent(table) & (lost < side.levels.sum(axis=0)).T)
        spelt = labels[lines].tolist()
        names += [
            f"{side.level_names[level]} on {label!r}" for level, label in zip(levels, spelt, strict=True)
        ]
    return names


def infinite_effects(problem: AnyProblem, parameters: Parameters, rows: Any, columns: Any) -> list[str]:
    """The coefficients of one fit that run to infinity. `rows` and `columns` label the problem's lines."""
    if isinstance(problem, Problems) and not problem.has_zeros[0]:
        return []
    names, terms = absent_levels(problem, rows, columns), problem.model.terms
    if terms is None or terms.has_only_features:
        return names
    if not isinstance(problem, Problems):
        if not problem.model.smoothing:
            B, A, _ = terms.effects(parameters)
            names += _separating_effects(terms.rows, problem.p, B[0], columns)
            names += _separating_effects(terms.columns, problem.p.T, A[0], rows)
        return names
    parameters, null = parameters.trimmed(problem.model.k), problem.with_k(0).model
    q = information_weights(problem, parameters)[0]
    left, kept = q > 0, problem.kept[0] & ~terms.absent_cells(problem.p)[0]
    if not ((q == 0) & kept).any():
        return names
    # An effect is infinite if the kept cells determine it, but those in which Q has not vanished do not.
    names += _undetermined_effects(terms.rows, left, kept, columns)
    names += _undetermined_effects(terms.columns, left.T, kept.T, rows)
    design = null.design(*q.shape)
    gradients = np.equal.outer(design.coefficients, np.arange(design.shared)) * 1.0
    undetermined = np.isnan(design.errors(left * 1.0, np.zeros(design.size), gradients))
    return names + list(compress(terms.cell_names, undetermined))


def _undetermined_effects(side: Side, left: np.ndarray, kept: np.ndarray, labels: Any) -> list[str]:
    """The effects on each column that its `kept` cells determine, and those that are `left` do not."""
    names, vectors, recipe = [], side.basis.vectors, side.basis.recipe[1:]
    directions = recipe / np.maximum(np.linalg.norm(recipe, axis=1, keepdims=True), 1e-300)

    def is_undetermined(cells: np.ndarray) -> np.ndarray:
        values, axes = np.linalg.eigh(vectors[cells].T @ vectors[cells] / len(vectors))
        return np.linalg.norm(directions @ axes[:, values < 1e-13], axis=1) > _MOVING

    for line in np.flatnonzero((left != kept).any(axis=0)):
        [label] = labels[[line]].tolist()
        moving = is_undetermined(left[:, line]) & ~is_undetermined(kept[:, line])
        names += [f"{side.covariate_names[number]} on {label!r}" for number in np.flatnonzero(moving)]
    return names


def _separating_effects(side: Side, p: Any, effects: np.ndarray, labels: Any) -> list[str]:
    """The numeric effects on each column of a sparse table that can lower its zeros and leave its counts."""
    values, width = side.covariates, np.ptp(side.covariates, axis=0)
    numeric = ((values > values.min(axis=0)) & (values < values.max(axis=0))).any(axis=0)
    names, lines = [], np.flatnonzero(np.abs(effects) @ (width * numeric) > _STEEP)
    if not len(lines):
        return []
    steep = p[:, lines].tocsc()
    for number, (line, label) in enumerate(zip(lines, labels[lines].tolist(), strict=True)):
        counted = steep.indices[steep.indptr[number] : steep.indptr[number + 1]]
        moves, way = (values - values[counted[0]]) / width, effects[line] * width
        way = way - np.linalg.lstsq(moves[counted], moves[counted] @ way, rcond=1e-9)[0]
        if (moves @ way).max() < 1e-9:
            names += [
                f"{name} on {label!r}" for name in compress(side.covariate_names, numeric & (abs(way) > 1e-3))
            ]
    return names
