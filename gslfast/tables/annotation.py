"""Read the counts of an AnnData object, and write a fit's scores into one. Its observations are the rows."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.labels import is_unlabelled, made_unique
from gslfast.tables.messages import shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table, unchecked, with_valid_indices


def is_anndata(data: Any) -> bool:
    """Say whether `data` is an AnnData object, without importing anndata."""
    anndata = sys.modules.get("anndata")
    return anndata is not None and isinstance(data, anndata.AnnData)


def anndata_table(adata: Any, options: ReadOptions) -> Table:
    """Return the matrix that `sheet` names, or else the one that holds counts. Its cells are not copied."""
    stored = {"X": adata.X, "raw": None if adata.raw is None else adata.raw.X, **adata.layers}
    matrices = {name: _in_memory(matrix) for name, matrix in stored.items() if name and matrix is not None}
    name = options.sheet or _name_of_counts(matrices, is_logged="log1p" in adata.uns)
    if name not in matrices:
        raise InputError(f"there is no matrix {shown(name)}; `sheet` may be: {some_of(list(matrices))}")
    var = adata.raw.var if name == "raw" and name not in adata.layers else adata.var
    obs = adata.obs.set_axis(made_unique(adata.obs.index))
    var = var.set_axis(made_unique(var.index))
    values = with_valid_indices(matrices[name])
    return unchecked(values, obs.index, var.index, row_annotations=obs, column_annotations=var)


def annotate(adata: Any, key: str, f: pd.DataFrame, g: pd.DataFrame, details: Mapping[str, Any]) -> None:
    """Set `obsm["X_" + key]`, `varm[key]` and `uns[key]`, as plain arrays and numbers that AnnData can save.

    Scores are matched by label, so the table may have been transposed or have had other variables.
    """
    if not is_anndata(adata):
        raise InputError(f"annotate takes an AnnData object, not {type(adata).__name__}")
    if not isinstance(key, str) or not key or "/" in key:
        raise InputError(f"key must be a name without a slash, not {key!r}")
    if (_positions(g, adata.obs_names) >= 0).sum() > (_positions(f, adata.obs_names) >= 0).sum():
        f, g = g, f
    rows = _positions(f, adata.obs_names)
    columns = _positions(g, adata.var_names)
    if (rows < 0).any():
        raise InputError(f"the fit has no scores for the observations {some_of(adata.obs_names[rows < 0])}")
    if (columns < 0).all():
        raise InputError(f"the fit has no scores for any of the variables {some_of(adata.var_names)}")
    scores = f.to_numpy(np.float64)[rows]
    is_empty = np.isnan(scores).any(axis=1)
    if is_empty.any():
        warn(f"observations without counts get the scores 0: {some_of(adata.obs_names[is_empty])}")
    loadings = g.to_numpy(np.float64)[columns]
    loadings[columns < 0] = 0
    adata.obsm[f"X_{key}"] = np.nan_to_num(scores)
    adata.varm[key] = np.nan_to_num(loadings)
    adata.uns[key] = {
        name: np.array(value) if np.ndim(value) else value
        for name, value in details.items()
        if value is not None
    }


def _positions(scores: pd.DataFrame, names: pd.Index) -> np.ndarray:
    """Return where each name stands among the labels of the scores, or −1."""
    if not is_unlabelled(scores.index):
        return scores.index.astype(str).get_indexer(made_unique(names, quietly=True))
    if len(scores) == len(names):
        return np.arange(len(names))
    return np.full(len(names), -1)


def _name_of_counts(matrices: dict[str, Any], is_logged: bool) -> str:
    """Choose the matrix that holds counts: X if it does, or else the only other one, with a warning."""
    samples = {name: _sample_of_cells(matrix) for name, matrix in matrices.items()}
    non_negative = [name for name, cells in samples.items() if not (cells < 0).any()]
    whole = [name for name in non_negative if not (samples[name] % 1 > 0).any()]
    if "X" in whole:
        return "X"
    candidates = [name for name in non_negative if name.lower() == "counts"] or whole
    fault = "X does not hold counts, and may have been normalised"
    if len(candidates) == 1:
        warn(f"{fault}; {candidates[0]!r} is read instead, unless read_table is given another `sheet`")
        return candidates[0]
    if candidates:
        raise InputError(f"{fault}; give read_table the `sheet` that holds them, among {some_of(candidates)}")
    if "X" in non_negative and not is_logged:
        warn(f"{fault}; give read_table sheet='X' if its fractions are estimated counts")
        return "X"
    states = [f"{name} has {'fractions' if name in non_negative else 'negative cells'}" for name in samples]
    raise InputError(
        f"no matrix holds counts ({', '.join(states) or 'there is none'}), as after log-normalising or "
        "scaling; go back to the raw counts, and keep them as layers['counts']"
    )


def _sample_of_cells(matrix: Any) -> np.ndarray:
    """Return up to a million evenly spaced cells of a dense matrix, or non-zeros of a sparse one."""
    cells = matrix if isinstance(matrix, np.ndarray) else matrix.data
    return cells.flat[:: 1 + cells.size // 1_000_000]


def _in_memory(matrix: Any) -> Any:
    """Load a matrix that may be backed by a file as a NumPy array or a SciPy sparse matrix."""
    if hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()
    return matrix if hasattr(matrix, "tocoo") else np.asarray(matrix)
