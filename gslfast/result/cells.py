"""What a fit says of each cell: probabilities, fitted counts and residuals."""

from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.model.parameters import Parameters
from gslfast.result.data import FitData, observations_per_count, total

MAX_DENSE_CELLS = 500_000_000
_CHUNK = 65_536
_LARGEST = np.finfo(float).max
_ALL = slice(None)


def parameters_of(fit: FitData) -> Parameters:
    """The parameters of a `Fit`, NaN in its empty rows and columns."""
    with np.errstate(divide="ignore"):
        a = np.log(fit.row_marginal.to_numpy()) - fit.alpha.to_numpy()
        b = np.log(fit.column_marginal.to_numpy()) - fit.beta.to_numpy()
    c = None if fit.coefficients is None else fit.coefficients["estimate"]
    others = fit.f, fit.g, fit.row_covariate_effects, fit.column_covariate_effects, c
    return Parameters(a[None], b[None], *(each if each is None else each.to_numpy()[None] for each in others))  # type: ignore[arg-type]


def log_q_at(fit: FitData, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The model's log Q in the cells (rows[i], columns[i]), excluded or not."""
    a, b, f, g, per_cell = _addends(fit)
    log_q = a[rows] + b[columns] + (0 if per_cell is None else per_cell[rows, columns])
    for first in range(0, len(rows), _CHUNK):
        part = slice(first, first + _CHUNK)
        log_q[part] += np.einsum("cd,cd->c", f[rows[part]], g[columns[part]])
    return log_q


def joint(fit: FitData) -> pd.DataFrame:
    return np.exp(_log_q(fit, _ALL, _ALL, -np.inf))


def conditional(fit: FitData, given: str, labels: Any = None) -> pd.DataFrame:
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
    return total(fit) * np.exp(_log_q(fit, _ALL, _ALL, np.nan))


def residuals(fit: FitData, kind: str, rows: Any = _ALL, columns: Any = _ALL) -> pd.DataFrame:
    """Residuals in the block of these row and column numbers."""
    if kind not in ("pearson", "deviance", "raw"):
        raise InputError(f"kind must be 'pearson', 'deviance' or 'raw', not {kind!r}")
    log_q = _log_q(fit, rows, columns, np.nan)
    counts = fit.table.values[rows][:, columns]
    log_total = np.log(total(fit))
    found, height = np.empty(log_q.shape), max(1, _CHUNK // log_q.shape[1])
    for top in range(0, len(found), height):
        part = slice(top, top + height)
        block = counts[part].toarray() if fit.table.is_sparse else counts[part]
        found[part] = _residuals(block, log_total + log_q.iloc[part].to_numpy(), kind)
    with np.errstate(over="ignore"):
        found *= 1 if kind == "raw" else observations_per_count(fit) ** 0.5
    # A count whose fitted count underflows can have a Pearson residual past what float64 holds.
    np.clip(found, -_LARGEST, _LARGEST, out=found)
    return pd.DataFrame(found, log_q.index, log_q.columns, copy=False)


def _residuals(counts: np.ndarray, log_fitted: np.ndarray, kind: str) -> np.ndarray:
    raw = counts - np.exp(log_fitted)
    if kind == "raw":
        return raw
    # From logs, since a fitted count can underflow.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if kind == "pearson":
            return np.where(counts > 0, np.exp(np.log(counts) - log_fitted / 2), 0) - np.exp(log_fitted / 2)
        half_deviance = np.where(counts > 0, counts * (np.log(counts) - log_fitted), 0) - raw
    return np.sign(raw) * np.sqrt(2 * np.maximum(half_deviance, 0))


def excluded_cells(fit: FitData) -> pd.DataFrame:
    rows, columns = fit.excluded.T
    counts = np.asarray(fit.table.values[rows, columns]) if len(rows) else np.empty(0)
    if fit.table.missing is not None:
        counts = np.where(fit.table.missing[rows, columns], np.nan, counts)
    log_predicted = np.log(total(fit)) + log_q_at(fit, rows, columns)
    log_predicted[np.isinf(log_predicted)] = np.nan  # nothing is known of a row with no kept count
    for given in (fit.options.offset, *(fit.options.cell_covariates or {}).values()):
        if given is not None:
            log_predicted[~np.isfinite(given[rows, columns])] = np.nan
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


def _addends(fit: FitData) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """log Q = a + b + f·g + per_cell, with covariates among the scores, and −inf in an empty line."""
    q, terms, per_cell = parameters_of(fit), fit.options.terms, None
    if terms is not None:
        per_cell = terms.per_cell(q).reshape(fit.table.shape) if terms.is_per_cell else None
        q = terms.folded(q)
    a, b = np.where(fit.row_marginal > 0, q.a[0], -np.inf), np.where(fit.column_marginal > 0, q.b[0], -np.inf)
    return a, b, np.nan_to_num(q.f[0]), np.nan_to_num(q.g[0]), per_cell


def _log_q(fit: FitData, rows: Any, columns: Any, if_excluded: float) -> pd.DataFrame:
    row_numbers, column_numbers = np.arange(len(fit.f))[rows], np.arange(len(fit.g))[columns]
    if len(row_numbers) * len(column_numbers) > MAX_DENSE_CELLS:
        raise InputError(
            f"a dense result of {len(row_numbers):,} × {len(column_numbers):,} cells is past the limit of "
            f"{MAX_DENSE_CELLS:,}; conditional(labels=...) gives chosen rows or columns"
        )
    a, b, f, g, per_cell = _addends(fit)
    log_q = f[rows] @ g[columns].T
    log_q += a[rows, None]
    log_q += b[columns]
    if per_cell is not None:
        log_q += per_cell[rows][:, columns]
    at_row = pd.Index(row_numbers).get_indexer(fit.excluded[:, 0])
    at_column = pd.Index(column_numbers).get_indexer(fit.excluded[:, 1])
    inside = (at_row >= 0) & (at_column >= 0)
    log_q[at_row[inside], at_column[inside]] = if_excluded
    return pd.DataFrame(log_q, index=fit.table.rows[rows], columns=fit.table.columns[columns], copy=False)


def _positions(index: pd.Index, labels: Any, side: str) -> Any:
    if labels is None:
        return _ALL
    labels = list(dict.fromkeys(labels)) if pd.api.types.is_list_like(labels) else [labels]
    positions = index.get_indexer(labels)
    if (positions < 0).any():
        raise InputError(f"the table has no {side} {labels[positions.argmin()]!r}")
    return positions
