"""Put models of one table side by side."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.result import criteria
from gslfast.result.data import FitData, counted_cells, counted_total, observations_per_count

_FLOAT_COLUMNS = ("deviance", "p_value", "aic", "bic", "dissimilarity", "n", "dispersion")


def compare(fits: Mapping[Any, Any]) -> pd.DataFrame:
    """Return a row for each named result of `fit` or `fit_layers`: status, deviance, df, p_value, aic, bic,
    dissimilarity and n, and the dispersion if any has one.

    All must be of one table. A cell that only some exclude, such as one of the diagonal, counts as fitted
    exactly by those. So every BIC and dissimilarity has the same n: the total of the cells that any keeps.
    """
    if not isinstance(fits, Mapping) or not fits:
        raise InputError("compare takes a dictionary from names to fits, as in {'one dimension': fit}")
    layers = {name: _layers(name, fit) for name, fit in fits.items()}
    _check_alike(layers)
    counts = [
        _shared_counts(dict(zip(layers, own, strict=True))) for own in zip(*layers.values(), strict=True)
    ]
    rows = [_row(fits[name], layers[name], counts) for name in fits]
    table = pd.DataFrame(rows, pd.Index(list(fits), name="model", tupleize_cols=False))
    table = table.astype({"df": "Int64"} | dict.fromkeys(_FLOAT_COLUMNS, float))
    return table if table["dispersion"].any() else table.drop(columns="dispersion")


def _row(fit: Any, layers: list[FitData], counts: list[pd.Series]) -> dict[str, Any]:
    """Compute one model's row of the comparison. `counts` has each layer's cells that any model keeps."""
    total = sum(each.sum() for each in counts)
    observations = total * observations_per_count(layers[0])
    misplaced = sum((layer.dissimilarity or 0) * counted_total(layer) for layer in layers)
    dispersions = {layer.dispersion for layer in layers}
    row = {
        "status": fit.status,
        "deviance": fit.deviance,
        "df": fit.df,
        "p_value": criteria.p_value(layers, fit.df),
        "aic": None,
        "bic": None,
        "dissimilarity": misplaced / total,
        "n": None if fit.deviance is None else observations,
        "dispersion": dispersions.pop() if len(dispersions) == 1 else None,
    }
    if (aic := criteria.aic(layers, fit.df)) is not None:
        # A cell that is fitted exactly still has the model's dispersion.
        for layer, own in zip(layers, counts, strict=True):
            aic += criteria.cost_of_dispersion(
                layer, own[own.index.isin(_excluded_numbers(layer))].to_numpy()
            )
        row |= {"aic": aic, "bic": aic - (math.log(observations) - 2) * fit.df}
    return row


def _layers(name: Any, fit: Any) -> list[FitData]:
    """Return the fit of each layer of a result, which has one if it is a plain fit."""
    layers = list(fit.fits.values()) if isinstance(getattr(fit, "fits", None), Mapping) else [fit]
    if not all(isinstance(each, FitData) for each in layers):
        raise InputError(
            f"compare takes results of fit or fit_layers, but {name!r} is a {type(fit).__name__}"
        )
    return layers


def _check_alike(layers: dict[Any, list[FitData]]) -> None:
    """Refuse models whose tables differ in shape, or in the number of observations that a count is worth."""
    (first, reference), *others = layers.items()
    for name, own in others:
        if [each.table.shape for each in own] != [each.table.shape for each in reference]:
            raise InputError(f"compare needs fits of one table, but {first!r} and {name!r} differ in shape")
        if not math.isclose(observations_per_count(own[0]), observations_per_count(reference[0])):
            raise InputError(
                f"compare needs one effective_n, but {first!r} and {name!r} differ in what a count is worth"
            )


def _shared_counts(fits: dict[Any, FitData]) -> pd.Series:
    """Return the positive cells that any of the fits counts, by their numbers, if the fits agree on them."""
    shared, own = pd.Series([], pd.Index([], np.int64), float), {}
    for name, fit in fits.items():
        rows, columns, counts = counted_cells(fit)
        own[name] = pd.Series(counts, np.ravel_multi_index((rows, columns), fit.table.shape))
        shared = shared.combine_first(own[name])
    for name, fit in fits.items():
        kept = shared.drop(_excluded_numbers(fit), errors="ignore")
        if not np.allclose(own[name].reindex(kept.index), kept, rtol=1e-12, atol=0):
            raise InputError(f"compare needs fits of one table, but {name!r} has other counts than the rest")
    return shared


def _excluded_numbers(fit: FitData) -> np.ndarray:
    """Return the flat indices of the cells that a fit excludes."""
    return np.ravel_multi_index(tuple(fit.excluded.T), fit.table.shape)
