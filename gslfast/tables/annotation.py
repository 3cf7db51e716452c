"""Writing a fit's scores into an AnnData object."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.formats.annotated import is_anndata
from gslfast.tables.labels import is_unlabelled, made_unique
from gslfast.tables.messages import warn
from gslfast.text import some_of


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
    rows, columns = _positions(f, adata.obs_names), _positions(g, adata.var_names)
    if (rows < 0).any():
        raise InputError(f"the fit has no scores for the observations {some_of(adata.obs_names[rows < 0])}")
    if (columns < 0).all():
        raise InputError(f"the fit has no scores for any of the variables {some_of(adata.var_names)}")
    scores = f.to_numpy(np.float64)[rows]
    if (empty := np.isnan(scores).any(axis=1)).any():
        warn(f"observations without counts get the scores 0: {some_of(adata.obs_names[empty])}")
    adata.obsm[f"X_{key}"] = np.nan_to_num(scores)
    adata.varm[key] = np.nan_to_num(g.to_numpy(np.float64)[columns]) * (columns >= 0)[:, None]
    adata.uns[key] = {
        name: np.array(value) if np.ndim(value) else value
        for name, value in details.items()
        if value is not None
    }


def _positions(scores: pd.DataFrame, names: pd.Index) -> np.ndarray:
    """Where each name stands among the scores, or −1."""
    if is_unlabelled(scores.index):
        return np.arange(len(names)) if len(scores) == len(names) else np.full(len(names), -1)
    return scores.index.astype(str).get_indexer(made_unique(names, quietly=True))
