"""Between the solvers' arrays and a labelled `Fit`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.measures.diverging import diverging
from gslfast.measures.fits import Fits
from gslfast.measures.verdict import status_of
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
    problem = replace(block.problem, ridge=fits.columns["ridge"])

    def reported(parameters: Parameters) -> dict[str, np.ndarray]:
        return _reported(parameters, problem, options.weights, k, (rows, columns), table.shape)

    best = fits.parameters.restricted(rows, columns)
    arrays = {name: values[0] for name, values in reported(best).items()}
    dimensions = pd.RangeIndex(1, k + 1)
    far_rows, far_columns = _diverging(best, problem) if scalars["status"] == "unbounded" else (rows[:0],) * 2
    optima = history.optima
    return Fit(
        table=table,
        k=k,
        options=options,
        f=pd.DataFrame(arrays["f"], table.rows, dimensions),
        g=pd.DataFrame(arrays["g"], table.columns, dimensions),
        alpha=pd.Series(arrays["alpha"], table.rows, name="alpha"),
        beta=pd.Series(arrays["beta"], table.columns, name="beta"),
        phi=pd.Series(arrays["phi"], dimensions, name="phi"),
        row_marginal=pd.Series(_spread(problem.marginals[0], rows, len(table.rows), 0)[0], table.rows),
        column_marginal=pd.Series(
            _spread(problem.marginals[1], columns, len(table.columns), 0)[0], table.columns
        ),
        excluded=excluded,
        local_optima=optima and _local_optima(optima, reported(optima.parameters), problem, scalars),
        trace=None if history.trace is None else pd.DataFrame(history.trace),
        ridge_path=None if history.ridge_path is None else pd.DataFrame(history.ridge_path),
        diverging_rows=table.rows[rows[far_rows]].tolist(),
        diverging_columns=table.columns[columns[far_columns]].tolist(),
        **scalars,
    )


def _reported(
    parameters: Parameters,
    problem: AnyProblem,
    weights: str,
    k: int,
    lines: tuple[np.ndarray, np.ndarray],
    shape: tuple[int, int],
) -> dict[str, np.ndarray]:
    """f, g, alpha, beta and phi of the whole table, from parameters of the lines that were fitted."""
    model, marginals, (rows, columns), (n, m) = problem.model, problem.marginals, lines, shape
    gauged, phi = model.gauge(parameters.trimmed(model.k), *marginals, weights)
    gauged = gauged.padded(k)
    alpha, beta = intercepts(gauged, *marginals, score_weights(*marginals, weights, model.equal_scores)[0])
    return {
        "f": _spread(gauged.f, rows, n),
        "g": _spread(gauged.g, columns, m),
        "alpha": _spread(alpha, rows, n),
        "beta": _spread(beta, columns, m),
        "phi": np.pad(phi, ((0, 0), (0, k - model.k))),
    }


def _spread(values: np.ndarray, places: np.ndarray, size: int, blank: float = np.nan) -> np.ndarray:
    whole = np.full((len(values), size, *values.shape[2:]), blank, np.float64)
    whole[:, places] = values
    return whole


def _local_optima(
    optima: LocalOptima, arrays: dict[str, np.ndarray], problem: AnyProblem, scalars: dict[str, Any]
) -> pd.DataFrame:
    """The first is the fit itself, so it has the measured values."""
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
    return diverging(p, best, sparse_mask(problem.excluded_cells(), p.shape))
