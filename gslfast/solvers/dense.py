"""From a stack of small dense tables to their fits: check, normalise, solve, gauge and measure."""

import numpy as np

from gslfast.options import Options
from gslfast.solvers import closed_forms
from gslfast.solvers.clock import Clock
from gslfast.solvers.contract import Parameters, Problems, Solutions, Status
from gslfast.solvers.distributions import faults, normalised, smoothed
from gslfast.solvers.fits import Fits, deviance, report
from gslfast.solvers.freedom import degrees_of_freedom_of_stack
from gslfast.solvers.gauge import gauge, score_weights
from gslfast.solvers.measures import measure
from gslfast.solvers.ranks import ranks
from gslfast.solvers.small import search


def fit_dense(
    stack: np.ndarray,
    kept: np.ndarray,
    k: int,
    options: Options,
    clock: Clock,
    resume: Parameters | None = None,
) -> Fits:
    """Fit each table of a float64 stack (tables, n, m) on its kept cells.

    `resume` has a start for each table; then none may have a fault or an empty row or column.
    """
    _, n, m = stack.shape
    fits = Fits.failed(len(stack), n, m, k)
    fits.columns["error"] = errors = faults(stack, kept, options.equal_scores)
    tables = np.flatnonzero(errors == None)  # noqa: E711
    counts, kept = np.where(kept, stack, 0)[tables], kept[tables]
    with np.errstate(over="ignore"):
        total, kept_total = np.nansum(stack[tables], axis=(1, 2)), counts.sum(axis=(1, 2))
    unsmoothed = normalised(counts)
    p = smoothed(unsmoothed, kept, options.smoothing)
    fits.set_columns(tables, vars(ranks(p, k)) | {"zero_cells": ((counts == 0) & kept).sum(axis=(1, 2))})

    used_rows, used_columns = unsmoothed.sum(axis=2) > 0, unsmoothed.sum(axis=1) > 0
    kind = np.stack([used_rows.sum(axis=1), used_columns.sum(axis=1), kept.all(axis=(1, 2))], axis=1)
    for group in _groups(kind):
        rows, columns = (
            np.nonzero(used[group])[1].reshape(len(group), -1) for used in (used_rows, used_columns)
        )
        whole = (rows.shape[1], columns.shape[1]) == stack.shape[1:]
        cells = group if whole else (group[:, None, None], rows[:, :, None], columns[:, None, :])
        problems = Problems(p[cells], kept[cells])
        solutions, df = _solve(problems, k, options, clock, resume)
        _match_row_totals(problems, solutions)
        weights = score_weights(
            problems.p.sum(axis=2), problems.p.sum(axis=1), "marginal", options.equal_scores
        )
        parameters, _ = gauge(solutions.parameters, *weights)
        measures = measure(
            problems, parameters, unsmoothed[cells] if options.smoothing else None, options.equal_scores
        )
        fits.set_columns(tables[group], report(solutions, measures) | {"df": df})
        fits.set_parameters(tables[group], rows, columns, parameters)
        if len(stack) == 1:
            fits.history = solutions.history
    fits.columns["deviance"][tables] = deviance(fits.columns["kl"][tables], total, kept_total)
    return fits


def _match_row_totals(problems: Problems, solutions: Solutions) -> None:
    """Give each fit that is not stationary its best a, so that its Q sums to 1 too."""
    if len(tables := np.flatnonzero(solutions.status != Status.CONVERGED)):
        log_q = np.where(problems.kept[tables], solutions.parameters[tables].log_q(), -np.inf)
        solutions.parameters.a[tables] += np.log(problems.p[tables].sum(axis=2)) - np.logaddexp.reduce(
            log_q, axis=2
        )


def _groups(keys: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct row of keys."""
    code = np.ravel_multi_index(tuple(keys.T), tuple(keys.max(axis=0, initial=0) + 1))
    return [np.flatnonzero(code == each) for each in set(code.tolist())]


def _solve(
    problems: Problems, k: int, options: Options, clock: Clock, resume: Parameters | None
) -> tuple[Solutions, np.ndarray]:
    _, n, m = problems.p.shape
    k = min(k, n - 1, m - 1)
    if options.equal_scores and k > 0:
        from gslfast.solvers import equal_scores

        return equal_scores.solve(problems, k, options, clock, resume), equal_scores.degrees_of_freedom(
            problems.kept, k
        )
    df = degrees_of_freedom_of_stack(problems.kept, k)
    if closed_forms.has_closed_form(problems, k).all():
        return closed_forms.solve(problems, k), df
    return search.solve(problems, k, options, clock, resume), df
