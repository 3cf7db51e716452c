"""Models of one table, side by side."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.result.data import (
    FitData,
    chi_squared_p,
    counted_cells,
    observations_per_count,
    penalised_deviance,
    total,
)

_FLOATS = ("deviance", "p_value", "aic", "bic", "dissimilarity", "n")


def compare(fits: Mapping[Any, Any]) -> pd.DataFrame:
    """A row for each named result of `fit` or `fit_layers`: status, deviance, df, p_value, aic, bic,
    dissimilarity and n.

    All must be of one table. A cell that only some exclude, such as one of the diagonal, counts as fitted
    exactly by those. So every BIC and dissimilarity has the same n: the total of the cells that any keeps.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise InputError("compare takes a dictionary from names to fits, as in {'one dimension': fit}")
    layers = {name: _layers(name, fit) for name, fit in fits.items()}
    counts, rows = _shared_total(layers), []
    for fit, own in zip(fits.values(), layers.values(), strict=True):
        size = counts * observations_per_count(own[0])
        rows.append(
            {
                "status": fit.status,
                "deviance": fit.deviance,
                "df": fit.df,
                "p_value": chi_squared_p(fit.deviance, fit.df, own[0].options),
                "aic": penalised_deviance(fit.deviance, fit.df, 2),
                "bic": penalised_deviance(fit.deviance, fit.df, math.log(size)),
                "dissimilarity": np.array([each.dissimilarity for each in own], float)
                @ list(map(total, own))
                / counts,
                "n": None if fit.deviance is None else size,
            }
        )
    names = pd.Index(list(fits), name="model", tupleize_cols=False)
    return pd.DataFrame(rows, names).astype({"df": "Int64"} | dict.fromkeys(_FLOATS, float))


def _layers(name: Any, fit: Any) -> list[FitData]:
    layers = list(fit.fits.values()) if isinstance(getattr(fit, "fits", None), Mapping) else [fit]
    if not all(isinstance(each, FitData) for each in layers):
        raise InputError(
            f"compare takes results of fit or fit_layers, but {name!r} is a {type(fit).__name__}"
        )
    return layers


def _shared_total(layers: dict[Any, list[FitData]]) -> float:
    """Of the cells that any fit counts, in all layers."""
    (first, reference), *others = layers.items()
    for name, own in others:
        if [each.table.shape for each in own] != [each.table.shape for each in reference]:
            raise InputError(f"compare needs fits of one table, but {first!r} and {name!r} differ in shape")
        if not math.isclose(observations_per_count(own[0]), observations_per_count(reference[0])):
            raise InputError(f"compare needs one effective_n, but {first!r} and {name!r} differ in it")
    return sum(
        _union_total(dict(zip(layers, fits, strict=True))) for fits in zip(*layers.values(), strict=True)
    )


def _union_total(fits: dict[Any, FitData]) -> float:
    width = np.int64(next(iter(fits.values())).table.shape[1])
    union = pd.Series([], pd.Index([], np.int64), float)
    own = {}
    for name, fit in fits.items():
        rows, columns, counts = counted_cells(fit)
        own[name] = pd.Series(counts, rows * width + columns)
        union = union.combine_first(own[name])
    for name, fit in fits.items():
        kept = union.drop(fit.excluded @ [width, 1], errors="ignore")
        if not np.allclose(own[name].reindex(kept.index), kept, rtol=1e-12, atol=0):
            raise InputError(f"compare needs fits of one table, but {name!r} has other counts than the rest")
    return float(union.sum())
