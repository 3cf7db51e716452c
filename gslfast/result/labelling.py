"""From the solvers' arrays to a labelled `Fit`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.measures.effects import coefficient_errors, infinite_effects
from gslfast.measures.fits import Fits
from gslfast.measures.verdict import status_of
from gslfast.model.distributions import sample_size
from gslfast.model.diverging import diverging
from gslfast.model.gauge import intercepts, score_weights
from gslfast.model.masks import sparse_mask
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import Block
from gslfast.model.problems import AnyProblem
from gslfast.model.solved import ENDING_NAMES, LocalOptima
from gslfast.options import Options
from gslfast.result.fit import Fit
from gslfast.tables.table import Table


def labelled_fit(
    table: Table, k: int, options: Options, excluded: np.ndarray, block: Block, fits: Fits
) -> Fit:
    """`block` is the part of the table that was fitted."""
    scalars, history = fits.row(0), fits.history
    if scalars["status"] == "failed":
        raise InputError(scalars["error"])
    rows, columns = block.rows[0], block.columns[0]
    problem = replace(block.problem, ridge=fits.columns["ridge"], dispersion=fits.columns["dispersion"])
    best, optima = fits.parameters.restricted(rows, columns), history.optima
    arrays = {name: each[0] for name, each in reported(best, block, table.values, k, options).items()}
    dimensions = pd.RangeIndex(1, k + 1)
    far_rows, far_columns = [], []
    if scalars["status"] == "unbounded":
        x, y = _diverging(best, problem)
        far_rows, far_columns = table.rows[rows[x]].tolist(), table.columns[columns[y]].tolist()
    row_marginal, column_marginal = problem.marginals
    local_optima, effects = None, {}
    if optima is not None:
        each_optimum = reported(optima.parameters, block, table.values, k, options)
        local_optima = _local_optima(optima, each_optimum, problem, scalars)
    if options.terms is not None:
        effects = _effects(arrays, best, replace(block, problem=problem), table, options)
    return Fit(
        table=table,
        k=k,
        options=options,
        f=pd.DataFrame(arrays["f"], table.rows, dimensions),
        g=pd.DataFrame(arrays["g"], table.columns, dimensions),
        alpha=pd.Series(arrays["alpha"], table.rows, name="alpha"),
        beta=pd.Series(arrays["beta"], table.columns, name="beta"),
        phi=pd.Series(arrays["phi"], dimensions, name="phi"),
        row_marginal=pd.Series(_spread(row_marginal, block.rows, len(table.rows), 0)[0], table.rows),
        column_marginal=pd.Series(
            _spread(column_marginal, block.columns, len(table.columns), 0)[0], table.columns
        ),
        excluded=excluded,
        local_optima=local_optima,
        trace=None if history.trace is None else pd.DataFrame(history.trace),
        ridge_path=None if history.ridge_path is None else pd.DataFrame(history.ridge_path),
        diverging_rows=far_rows,
        diverging_columns=far_columns,
        **effects,
        **scalars,
    )


def reported(
    parameters: Parameters, block: Block, counts: Any, k: int, options: Options
) -> dict[str, np.ndarray]:
    """The arrays of a `Fit` by name, from parameters of the lines that were fitted. Empty lines get NaN.

    `counts` is the one table, or the stack, that the block is a part of.
    """
    model, (n, m) = block.problem.model, counts.shape[-2:]
    marginals = block.problem.marginals if options.margins == "kept" else _whole_marginals(counts, block)
    weights = score_weights(*marginals, options.weights, model.equal_scores)
    gauged, phi = model.gauge(parameters.trimmed(model.k), *marginals, options.weights)
    alpha, beta = intercepts(gauged, *block.problem.marginals, weights[0])
    gauged = gauged.padded(k)
    arrays = {
        "f": _spread(gauged.f, block.rows, n),
        "g": _spread(gauged.g, block.columns, m),
        "alpha": _spread(alpha, block.rows, n),
        "beta": _spread(beta, block.columns, m),
        "phi": np.hstack([phi, np.zeros((len(phi), k - model.k))]),
    }
    if (terms := model.terms) is None:
        return arrays
    B, A, c = terms.effects(gauged)
    effects = {
        "coefficients": c,
        "row_covariate_effects": _spread(B, block.columns, m),
        "column_covariate_effects": _spread(A, block.rows, n),
    }
    for name, side, scores in (("row", terms.rows, gauged.f), ("column", terms.columns, gauged.g)):
        if side.score_basis is not None:
            solution = side.score_basis.regress(scores, np.ones(scores.shape[:2]))[0]
            arrays[f"{name}_feature_weights"] = solution[:, 1 + side.covariates.shape[1] :]
    return arrays | {name: values for name, values in effects.items() if values.size}


def _whole_marginals(counts: Any, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The marginals of the block's rows and columns, counting their excluded cells."""
    rows, columns = (
        np.atleast_2d(counts.sum(axis=counts.ndim - axis))[block.tables[:, None], lines]
        for axis, lines in ((1, block.rows), (2, block.columns))
    )
    return rows / rows.sum(axis=1, keepdims=True), columns / columns.sum(axis=1, keepdims=True)


def _spread(values: np.ndarray, places: np.ndarray, size: int, blank: float = np.nan) -> np.ndarray:
    whole = np.full((len(values), size, *values.shape[2:]), blank, np.float64)
    whole[np.arange(len(values))[:, None], places] = values
    return whole


def _effects(
    arrays: dict[str, np.ndarray], best: Parameters, block: Block, table: Table, options: Options
) -> dict[str, Any]:
    """The fields of the terms that the model has."""
    terms, problem, dimensions = options.terms, block.problem, pd.RangeIndex(1, len(arrays["phi"]) + 1)
    labels = {
        "row_covariate_effects": (table.columns, list(terms.rows.covariate_names)),
        "column_covariate_effects": (table.rows, list(terms.columns.covariate_names)),
        "row_feature_weights": (list(terms.rows.feature_names), dimensions),
        "column_feature_weights": (list(terms.columns.feature_names), dimensions),
    }
    fields: dict[str, Any] = {
        name: pd.DataFrame(arrays[name], *labels[name]) for name in labels.keys() & arrays
    }
    best = best.trimmed(problem.model.k)
    if "coefficients" in arrays:
        size = sample_size(problem.total[0], table.values.sum(), options.effective_n)
        errors = coefficient_errors(problem, best)[0] / np.sqrt(size)
        fields["coefficients"] = pd.DataFrame(
            {"estimate": arrays["coefficients"], "se": errors}, list(terms.cell_names)
        )
    lines = table.rows[block.rows[0]], table.columns[block.columns[0]]
    return fields | {"diverging_effects": infinite_effects(problem, best, *lines)}


def _local_optima(
    optima: LocalOptima, arrays: dict[str, np.ndarray], problem: AnyProblem, scalars: dict[str, Any]
) -> pd.DataFrame:
    """The table `Fit.local_optima`. Its first row is the fit itself, so it takes the measured values."""
    ridge = problem.penalty
    kl = optima.objective - (0 if ridge is None else ridge.balanced(optima.parameters)[1])
    return pd.DataFrame(
        {
            "kl": [scalars["kl"], *kl[1:]],
            "status": [scalars["status"], *status_of(ENDING_NAMES[optima.ending[1:]])],
            "starts": optima.starts,
            "tied": optima.at_best_value & (scalars["ties"] > 0),
            **{name: list(values) for name, values in arrays.items()},
            "objective": [scalars["objective"], *optima.objective[1:]],
        }
    )


def _diverging(best: Parameters, problem: AnyProblem) -> tuple[np.ndarray, np.ndarray]:
    p = problem.p[0] if isinstance(problem.p, np.ndarray) else problem.p
    if (terms := problem.model.terms) is not None:
        fitted, best = replace(terms, offset=None).per_cell(best), terms.folded(best)
        if terms.cells is not None:  # as one more dimension for each column
            best = replace(
                best, f=np.dstack([best.f, fitted]), g=np.dstack([best.g, np.eye(p.shape[1])[None]])
            )
    return diverging(p, best, sparse_mask(problem.excluded_cells(), p.shape))
