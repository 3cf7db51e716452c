"""Compute what a fit says of each cell: probabilities, fitted counts and residuals."""

from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.result.data import FitData, effective_n_per_count, model_of, total

MAX_DENSE_CELLS = 500_000_000
_CELLS_AT_ONCE = 65_536
_LARGEST = np.finfo(float).max
_ALL = slice(None)


def parameters_of(fit: FitData) -> Parameters:
    """Return the parameters of a `Fit`, with NaN in its empty rows and columns."""
    model = model_of(fit)
    return model.in_own_units(given_parameters(fit, model))


def given_parameters(fit: FitData, model: Model) -> Parameters:
    """Return those of a fit's reported parameters that this model has, in the units that the user gave."""
    with np.errstate(divide="ignore"):
        a = np.log(fit.row_marginal.to_numpy()) - fit.alpha.to_numpy()
        b = np.log(fit.column_marginal.to_numpy()) - fit.beta.to_numpy()
    given = Parameters(a[None], b[None], fit.f.to_numpy()[None], fit.g.to_numpy()[None])
    for term in model.terms:
        given.blocks |= term.reported_blocks(vars(fit))
    return given


def log_q_at(fit: FitData, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the log of the fitted count over N in the cells (rows[i], columns[i]), excluded or not."""
    parts = _log_q_parts(fit)
    log_q = parts["a"][rows] + parts["b"][columns]
    if "cells" in parts:
        log_q += parts["cells"][rows, columns]
    for first in range(0, len(rows), _CELLS_AT_ONCE):
        some = slice(first, first + _CELLS_AT_ONCE)
        log_q[some] += np.einsum("cd,cd->c", parts["f"][rows[some]], parts["g"][columns[some]])
    return log_q


def joint(fit: FitData) -> pd.DataFrame:
    """Return the fitted distribution."""
    q = np.exp(_log_q(fit, _ALL, _ALL, -np.inf))
    return q if model_of(fit).likelihood.is_poisson else q / q.to_numpy().sum()


def conditional(fit: FitData, given: str, labels: Any = None) -> pd.DataFrame:
    """Return the fitted distribution within each "row" or "column", or within those with these labels."""
    if given not in ("row", "column"):
        raise InputError(f"given must be 'row' or 'column', not {given!r}")
    if given == "row":
        log_q = _log_q(fit, _positions(fit.table.rows, labels, given), _ALL, -np.inf)
    else:
        log_q = _log_q(fit, _ALL, _positions(fit.table.columns, labels, given), -np.inf).T
    q = np.exp(log_q.sub(log_q.max(axis=1), axis=0))
    q = q.div(q.sum(axis=1), axis=0)
    return q if given == "row" else q.T


def fitted(fit: FitData) -> pd.DataFrame:
    """Return the fitted counts, with NaN in excluded cells."""
    return total(fit) * np.exp(_log_q(fit, _ALL, _ALL, np.nan))


def counts(fit: FitData, rows: Any = _ALL, columns: Any = _ALL) -> np.ndarray:
    """Return the table's counts in the block of these row and column numbers, as a dense array."""
    block = fit.table.values[rows][:, columns]
    return block.toarray() if fit.table.is_sparse else block


def log_fitted(fit: FitData, rows: Any = _ALL, columns: Any = _ALL) -> np.ndarray:
    """Return the log fitted counts in the block of these rows and columns, with NaN in excluded cells."""
    return np.log(total(fit)) + _log_q(fit, rows, columns, np.nan).to_numpy()


def residuals(fit: FitData, kind: str, rows: Any = _ALL, columns: Any = _ALL) -> pd.DataFrame:
    """Return the residuals, under the fit's likelihood, in the block of these row and column numbers."""
    if kind not in ("pearson", "deviance", "raw"):
        raise InputError(f"kind must be 'pearson', 'deviance' or 'raw', not {kind!r}")
    log_q, counts = _log_q(fit, rows, columns, np.nan), fit.table.values[rows][:, columns]
    likelihood, log_total, worth = model_of(fit).likelihood, np.log(total(fit)), effective_n_per_count(fit)
    dispersion = 0.0 if likelihood.is_poisson else (fit.dispersion or 0.0) * worth
    found, height = np.empty(log_q.shape), max(1, _CELLS_AT_ONCE // log_q.shape[1])
    # They come from logs, since a fitted count can underflow.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for top in range(0, len(found), height):
            some = slice(top, top + height)
            observed = counts[some].toarray() if fit.table.is_sparse else counts[some]
            log_fitted = log_total + log_q.iloc[some].to_numpy()
            raw = observed - np.exp(log_fitted)
            if kind == "raw":
                found[some] = raw
            elif kind == "pearson":
                scaled = np.where(observed > 0, np.exp(np.log(observed) - log_fitted / 2), 0)
                inflation = 1 + dispersion * np.exp(log_fitted)
                found[some] = (scaled - np.exp(log_fitted / 2)) * np.sqrt(worth / inflation)
            else:
                loss = np.maximum(likelihood.loss(observed, log_fitted, dispersion), 0)
                found[some] = np.sign(raw) * np.sqrt(2 * worth * loss)
    # A count whose fitted count underflows can have a Pearson residual past what float64 holds.
    np.clip(found, -_LARGEST, _LARGEST, out=found)
    return pd.DataFrame(found, log_q.index, log_q.columns, copy=False)


def excluded_cells(fit: FitData) -> pd.DataFrame:
    """Return a row for each excluded cell, with its count and the count that the other cells predict."""
    rows, columns = fit.excluded.T
    counts = np.asarray(fit.table.values[rows, columns]) if len(rows) else np.empty(0)
    if fit.table.missing is not None:
        counts = np.where(fit.table.missing[rows, columns], np.nan, counts)
    log_predicted = np.log(total(fit)) + log_q_at(fit, rows, columns)
    log_predicted[np.isinf(log_predicted)] = np.nan  # nothing is known of a row with no kept count
    if (unknown := model_of(fit).predictor.unknown) is not None:
        log_predicted[unknown[rows, columns]] = np.nan
    labels = [fit.table.rows[rows].to_flat_index(), fit.table.columns[columns].to_flat_index()]
    with np.errstate(divide="ignore", over="ignore"):
        return pd.DataFrame(
            {
                "count": counts,
                "predicted": np.exp(log_predicted),
                "log_ratio": np.log(counts) - log_predicted,
            },
            index=pd.MultiIndex.from_arrays(labels, names=["row", "column"]),
        )


def _log_q_parts(fit: FitData) -> dict[str, np.ndarray]:
    """Return the arrays of log Q = a + b + f·g + cells, with covariates among the scores.

    An empty line has an intercept of −inf.
    """
    parts = fit._log_q_parts
    if parts is None:
        predictor, parameters = model_of(fit).predictor, parameters_of(fit)
        parts = {name: values[0] for name, values in predictor.folded(parameters).arrays().items()}
        if predictor.is_per_cell:
            parts["cells"] = predictor.per_cell(parameters)[0]
    return parts | {
        "a": np.where(fit.row_marginal > 0, parts["a"], -np.inf),
        "b": np.where(fit.column_marginal > 0, parts["b"], -np.inf),
        "f": np.nan_to_num(parts["f"]),
        "g": np.nan_to_num(parts["g"]),
    }


def _log_q(fit: FitData, rows: Any, columns: Any, if_excluded: float) -> pd.DataFrame:
    """Return the log of the fitted count over N in the block of these row and column numbers."""
    row_numbers, column_numbers = np.arange(len(fit.f))[rows], np.arange(len(fit.g))[columns]
    if len(row_numbers) * len(column_numbers) > MAX_DENSE_CELLS:
        raise InputError(
            f"a dense result of {len(row_numbers):,} × {len(column_numbers):,} cells is past the limit of "
            f"{MAX_DENSE_CELLS:,}; conditional(labels=...) gives chosen rows or columns"
        )
    parts = _log_q_parts(fit)
    log_q = parts["f"][rows] @ parts["g"][columns].T
    log_q += parts["a"][rows, None]
    log_q += parts["b"][columns]
    if "cells" in parts:
        log_q += parts["cells"][rows][:, columns]
    at_row = pd.Index(row_numbers).get_indexer(fit.excluded[:, 0])
    at_column = pd.Index(column_numbers).get_indexer(fit.excluded[:, 1])
    inside = (at_row >= 0) & (at_column >= 0)
    log_q[at_row[inside], at_column[inside]] = if_excluded
    return pd.DataFrame(log_q, index=fit.table.rows[rows], columns=fit.table.columns[columns], copy=False)


def _positions(index: pd.Index, labels: Any, side: str) -> Any:
    """Return the positions of these labels in an index, or a full slice for None. Unknown ones raise."""
    if labels is None:
        return _ALL
    labels = list(dict.fromkeys(labels)) if pd.api.types.is_list_like(labels) else [labels]
    positions = index.get_indexer(labels)
    if (positions < 0).any():
        raise InputError(f"the table has no {side} {labels[positions.argmin()]!r}")
    return positions
