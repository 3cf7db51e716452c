"""Scores for new rows or columns. With the other side fixed, each is a convex softmax regression."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputWarning
from gslfast.model.masks import sparse_mask
from gslfast.result.cells import offsets
from gslfast.result.data import NEGLIGIBLE_PHI, FitData
from gslfast.tables.convert import as_table
from gslfast.tables.matching import is_unlabelled, label_positions
from gslfast.tables.table import Table, transposed
from gslfast.text import some_of

_CHUNK_NUMBERS = 4_000_000
_MAX_ITERATIONS = 200
_LONGEST_STEP = 5.0  # in log Q, at first; a step that is accepted at full length doubles it
_SETTLED = 1e-7


def score_rows(fit: FitData, rows: Any) -> pd.DataFrame:
    return _score(_new_table(rows, "row"), fit.g, offsets(fit)[1], fit.column_marginal, fit, "row")


def score_columns(fit: FitData, columns: Any) -> pd.DataFrame:
    return _score(_new_table(columns, "column"), fit.f, offsets(fit)[0], fit.row_marginal, fit, "column")


def _new_table(data: Any, side: str) -> Table:
    """`data` with each new row or column as a row. NaN marks an unknown cell."""
    if isinstance(data, pd.Series):
        data = data.to_frame().T if side == "row" else data.to_frame()
    elif isinstance(data, list | tuple | np.ndarray) and len(data) and np.ndim(data[0]) == 0:
        data = [list(data)] if side == "row" else [[count] for count in data]
    unknown = pd.DataFrame(data).isna().to_numpy() if _is_grid(data) else None
    table = as_table(data, unknown if unknown is not None and unknown.any() else None)
    return table if side == "row" else transposed(table)


def _is_grid(data: Any) -> bool:
    if isinstance(data, list | tuple):
        return all(np.ndim(row) == 1 and len(row) == len(data[0]) for row in data)
    return isinstance(data, pd.DataFrame | np.ndarray) and data.ndim == 2


def _score(
    new: Table, fixed: pd.DataFrame, offset: np.ndarray, marginal: pd.Series, fit: FitData, side: str
) -> pd.DataFrame:
    other = "column" if side == "row" else "row"
    used, dimensions = np.isfinite(offset), fit.phi.to_numpy() > NEGLIGIBLE_PHI
    positions = label_positions(new.columns, fixed.index, other, f"the new {side}s", partial=True)[used]
    g = fixed.to_numpy()[used][:, dimensions] / np.sqrt(fit.phi.to_numpy()[dimensions])
    scores, own = np.zeros((new.shape[0], fit.k)), _excluded_cells(new.rows, fit, side)
    step = max(1, _CHUNK_NUMBERS // max(g.size, len(g)))
    for first in range(0, new.shape[0], step):
        part = slice(first, first + step)
        counts = (new.values[part].toarray() if new.is_sparse else new.values[part])[:, positions]
        known = np.ones(counts.shape, bool) if new.missing is None else ~new.missing[part][:, positions]
        counts[:, positions < 0], known[:, positions < 0] = 0, True
        if own is not None:
            known &= ~own[part].toarray()[:, used]
            counts = counts * known
        prior, smoothing = known * marginal.to_numpy()[used], fit.options.smoothing
        with np.errstate(invalid="ignore"):
            p = (1 - smoothing) * counts / counts.sum(1, keepdims=True)
            p += smoothing * prior / prior.sum(1, keepdims=True)
        found = _regress(p, np.where(known, offset[used], -np.inf), g)
        scores[part, dimensions] = found / np.sqrt(fit.phi.to_numpy()[dimensions])
    unscored = np.isnan(scores).any(axis=1)
    scores[unscored] = np.nan
    if unscored.any():
        warnings.warn(
            f"no finite scores for the new {side}s {some_of(new.rows[unscored])}: they are empty, mostly NaN "
            f"(unknown), or have their counts in too few {other}s, which a fit with smoothing cures",
            InputWarning,
            3,
        )
    return pd.DataFrame(scores, index=new.rows, columns=fixed.columns)


def _excluded_cells(labels: pd.Index, fit: FitData, side: str) -> Any:
    """A sparse mask of the cells that the fit excludes from its lines with these labels, or None."""
    own = fit.table.rows if side == "row" else fit.table.columns
    if not len(fit.excluded) or is_unlabelled(labels) or is_unlabelled(own):
        return None
    shape = fit.table.shape if side == "row" else fit.table.shape[::-1]
    cells = fit.excluded if side == "row" else fit.excluded[:, ::-1]
    # A label that the table lacks gets −1, the empty line at the end.
    lines = pd.Index(map(str, own)).get_indexer(list(map(str, labels)))
    return sparse_mask(cells, (shape[0] + 1, shape[1]))[lines]


def _regress(p: np.ndarray, offset: np.ndarray, g: np.ndarray) -> np.ndarray:
    """For each row of p, the f that brings softmax(offset + g f) nearest to it; NaN if none does."""
    f, found = np.zeros((len(p), g.shape[1])), np.full((len(p), g.shape[1]), np.nan)
    if not g.size:
        return f
    reach = np.full(len(p), _LONGEST_STEP)
    active = np.flatnonzero(np.isfinite(p).all(axis=1) & (np.isfinite(offset).sum(axis=1) > g.shape[1]))
    for _ in range(_MAX_ITERATIONS):
        if not len(active):
            break
        loss, q = _loss(p[active], offset[active], f[active] @ g.T)
        centred = g - (q @ g)[:, None, :]
        curvatures, axes = np.linalg.eigh((q[:, :, None] * centred).mT @ centred)
        slope = axes.mT @ (p[active, None, :] @ centred).mT
        step = (axes @ (slope / np.maximum(curvatures, 1e-100)[:, :, None]))[:, :, 0]
        length = np.abs(step @ g.T).max(axis=1)
        step *= np.minimum(1, reach[active] / np.maximum(length, _SETTLED))[:, None]
        better = _loss(p[active], offset[active], (f[active] + step) @ g.T)[0] <= loss + 1e-13
        f[active[better]] += step[better]
        reach[active] = np.minimum(reach[active], length) * np.where(better, 2, 0.25)
        # Scores that run off to infinity lose their curvature before their steps shrink.
        settled, curved = length < _SETTLED, curvatures[:, 0] > 1e-13
        found[active[settled & curved]] = f[active[settled & curved]]
        active = active[~settled]
    return found


def _loss(p: np.ndarray, offset: np.ndarray, interaction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cross-entropy, up to a constant, and its softmax."""
    logits = offset + interaction
    top = logits.max(axis=1, keepdims=True)
    q = np.exp(logits - top)
    mass = q.sum(axis=1, keepdims=True)
    return np.log(mass[:, 0]) + (p * (top - interaction)).sum(axis=1), q / mass
