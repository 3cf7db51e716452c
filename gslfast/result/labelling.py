"""Turn the solvers' arrays into a labelled `Fit`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.options import Options
from gslfast.measures.effects import coefficient_errors, infinite_effects
from gslfast.measures.fits import Fits
from gslfast.measures.verdict import status_of
from gslfast.model.diverging import diverging
from gslfast.model.gauge import intercepts
from gslfast.model.masks import sparse_mask
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import Block
from gslfast.model.problems import AnyProblem
from gslfast.model.solved import ENDING_NAMES, LocalOptima
from gslfast.model.terms.term import Estimates
from gslfast.result.fit import Fit
from gslfast.tables.table import Table

_ESTIMATE_AND_ERROR = pd.Index(["estimate", "se"])


def labelled_fit(
    table: Table,
    k: int,
    options: Options,
    excluded: np.ndarray,
    block: Block,
    fits: Fits,
    is_layer: bool = False,
) -> Fit:
    """Make the `Fit` of a table. `block` is the part that was fitted, under the ridge that was used."""
    scalars, history, problem = fits.row(0), fits.history, block.problem
    if scalars["status"] == "failed":
        raise InputError(scalars["error"])
    (n, m), [rows], [columns] = table.shape, block.rows, block.columns
    best = fits.parameters.restricted(rows, columns).trimmed(problem.model.k)
    arrays, estimates = _reported(best, block, table.values, k, options)
    dimensions = pd.RangeIndex(1, k + 1)
    fields = {name: _frame(each, table, dimensions) for name, each in estimates.items()}
    if "coefficients" in arrays:
        [errors] = coefficient_errors(problem.with_dispersion(fits.columns["dispersion"]), best, options)
        if scalars["deviance"] is None:  # probabilities have no errors
            errors[:] = np.nan
        values = np.column_stack([arrays["coefficients"][0], errors])
        fields["coefficients"] = pd.DataFrame(
            values, problem.model.coefficient_names, _ESTIMATE_AND_ERROR.view()
        )
    if history.optima is not None:
        each_optimum = arrays  # the first is the fit itself
        if len(history.optima.objective) > 1:
            each_optimum = reported(history.optima.parameters, block, table.values, k, options)
        fields["local_optima"] = _local_optima(history.optima, each_optimum, problem, scalars)
    if scalars["status"] == "unbounded":
        x, y = _diverging(best, problem)
        fields["diverging_rows"] = table.rows[rows[x]].tolist()
        fields["diverging_columns"] = table.columns[columns[y]].tolist()
    if problem.model.has_effects:
        fields["diverging_effects"] = infinite_effects(
            problem, best, (table.rows[rows], table.columns[columns])
        )
        fields["_log_q_parts"] = _log_q_parts(best, block, n, m)
    row_marginal, column_marginal = problem.marginals
    return Fit(
        table=table,
        k=k,
        options=options,
        f=pd.DataFrame(arrays["f"][0], table.rows, dimensions),
        g=pd.DataFrame(arrays["g"][0], table.columns, dimensions),
        alpha=pd.Series(arrays["alpha"][0], table.rows, name="alpha"),
        beta=pd.Series(arrays["beta"][0], table.columns, name="beta"),
        phi=pd.Series(arrays["phi"][0], dimensions, name="phi"),
        row_marginal=pd.Series(_spread(row_marginal, block.rows, n, 0)[0], table.rows),
        column_marginal=pd.Series(_spread(column_marginal, block.columns, m, 0)[0], table.columns),
        excluded=excluded,
        is_layer=is_layer,
        trace=None if history.trace is None else pd.DataFrame(history.trace),
        ridge_path=None if history.ridge_path is None else pd.DataFrame(history.ridge_path),
        **fields,
        **scalars,
    )


def reported(
    parameters: Parameters, block: Block, counts: Any, k: int, options: Options
) -> dict[str, np.ndarray]:
    """Return the arrays of a `Fit` by name, from parameters of the fitted lines. Empty lines get NaN.

    `counts` is the one table, or the stack, that the block is a part of.
    """
    return _reported(parameters, block, counts, k, options)[0]


def _reported(
    parameters: Parameters, block: Block, counts: Any, k: int, options: Options
) -> tuple[dict[str, np.ndarray], dict[str, Estimates]]:
    """Return a `Fit`'s gauged arrays by name and, apart, the terms' `Estimates` by name."""
    model, (n, m) = block.problem.model, counts.shape[-2:]
    marginals = block.problem.marginals if options.margins == "kept" else _whole_marginals(counts, block)
    weights = model.score_weights(*marginals, options.weights)
    gauged, phi = model.gauge(parameters.trimmed(model.k), *marginals, options.weights)
    given = model.in_given_units(gauged, weights).padded(k)
    alpha, beta = intercepts(given, *block.problem.marginals, weights[0])
    arrays = {
        "f": _spread(given.f, block.rows, n),
        "g": _spread(given.g, block.columns, m),
        "alpha": _spread(alpha, block.rows, n),
        "beta": _spread(beta, block.columns, m),
        "phi": np.hstack([phi, np.zeros((len(phi), k - model.k))]),
    }
    if model.coefficients:
        arrays["coefficients"] = np.hstack([given.blocks[each.block] for each in model.coefficients])
    estimates, lines = {}, {"row": (block.rows, n), "column": (block.columns, m)}
    for term in model.terms:
        for name, own in term.report(given, model.predictor).items():
            arrays[name] = own.values if own.side is None else _spread(own.values, *lines[own.side])
            estimates[name] = own._replace(values=arrays[name])
    return arrays, estimates


def _frame(estimates: Estimates, table: Table, dimensions: pd.Index) -> Any:
    """Label one fit's estimates as a data frame: lines by names, or names by dimensions."""
    if estimates.side is None:
        return pd.DataFrame(estimates.values[0], list(estimates.names), dimensions)
    labels = table.rows if estimates.side == "row" else table.columns
    return pd.DataFrame(estimates.values[0], labels, list(estimates.names))


def _whole_marginals(counts: Any, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return the marginals of the block's rows and columns, counting their excluded cells."""
    tables = block.tables[:, None]
    rows = np.atleast_2d(counts.sum(axis=counts.ndim - 1))[tables, block.rows]
    columns = np.atleast_2d(counts.sum(axis=counts.ndim - 2))[tables, block.columns]
    return rows / rows.sum(axis=1, keepdims=True), columns / columns.sum(axis=1, keepdims=True)


def _spread(values: np.ndarray, places: np.ndarray, size: int, blank: float = np.nan) -> np.ndarray:
    """Put values (tables, lines, ...) at their places among `size` lines."""
    whole = np.full((len(values), size, *values.shape[2:]), blank, np.float64)
    whole[np.arange(len(values))[:, None], places] = values
    return whole


def _log_q_parts(best: Parameters, block: Block, n: int, m: int) -> dict[str, np.ndarray]:
    """Return log Q as a + b + f·g + cells, for the whole table, with the covariates among the scores."""
    predictor = block.problem.model.predictor
    whole = Parameters.filled(np.nan, 1, n, m, (folded := predictor.folded(best)).k)
    whole.place(np.zeros(1, int), block.rows, block.columns, folded)
    parts = whole.arrays()
    if predictor.is_per_cell:
        parts["cells"] = np.zeros((1, n, m))
        parts["cells"][0][np.ix_(block.rows[0], block.columns[0])] = predictor.per_cell(best)[0]
    return {name: values[0] for name, values in parts.items()}


def _local_optima(
    optima: LocalOptima, arrays: dict[str, np.ndarray], problem: AnyProblem, scalars: dict[str, Any]
) -> pd.DataFrame:
    """Make the table `Fit.local_optima`. Its first row is the fit itself, so it takes the measured values."""
    objective, kl = optima.objective.copy(), optima.objective.copy()
    if not problem.model.likelihood.is_poisson:
        kl[:] = np.nan  # the search knows only the loss
    elif len(kl) > 1 and (ridge := problem.penalty) is not None:
        kl -= ridge.balanced(optima.parameters)[1]
    status = status_of(ENDING_NAMES[optima.ending])
    kl[0], objective[0], status[0] = scalars["kl"], scalars["objective"], scalars["status"]
    columns = {
        "kl": kl,
        "status": status,
        "starts": _objects(optima.starts),
        "tied": optima.at_best_value & (scalars["ties"] > 0),
        **{name: _objects(values) for name, values in arrays.items()},
        "objective": objective,
    }
    return pd.DataFrame(columns, copy=False)


def _objects(values: Any) -> np.ndarray:
    """Return a column whose entries are these lists or arrays."""
    return np.fromiter(values, object, len(values))


def _diverging(best: Parameters, problem: AnyProblem) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows and of the columns whose parameters diverge in an unbounded fit."""
    predictor, p = problem.model.predictor, problem.table()
    folded = predictor.folded(best)
    if predictor.cells:  # as one more dimension for each column
        fitted = replace(predictor, offset=None).per_cell(best)
        folded = replace(
            folded, f=np.dstack([folded.f, fitted]), g=np.dstack([folded.g, np.eye(p.shape[1])[None]])
        )
    return diverging(p, folded, sparse_mask(problem.excluded_cells(), p.shape))
