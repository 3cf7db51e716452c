"""The analysis of association: how the fit improves with k."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from gslfast.analysis.options import AnalysisOptions, checked_ks
from gslfast.analysis.resampling import MAX_TOTAL, table_like
from gslfast.errors import InputError, InputWarning
from gslfast.fitting import fit as fit_table
from gslfast.interrupt import stop_requested
from gslfast.keywords import OptionKeywords, shows_options
from gslfast.options import checked_k
from gslfast.randomness import counts_generator
from gslfast.result.cells import log_q_at
from gslfast.result.data import STATISTICS, kept_counts, model_of, observations_per_count
from gslfast.result.fit import Fit
from gslfast.tables.convert import as_table

_DEFAULT_HIGHEST_K = 5
_FAINT = 1e-4  # the weight of a held-out line that stays in the table, so that its features give it scores
_NULLABLE = ["deviance", "p_value", "aic", "bic", "explained", "held_out_kl"]


@shows_options
def choose_k(
    table: Any, k: Iterable[int] | int | None = None, *, folds: int = 5, **options: Unpack[OptionKeywords]
) -> pd.DataFrame:
    """A row for each k: status, kl, deviance, df, p_value, aic, bic, explained and held_out_kl.

    `k` lists the values, or is the highest, counting from 0. By default that is 5, or less where the table
    is saturated sooner. `options` are those of `fit`. `folds=0` skips the held-out KL, which costs that many
    more fits of each k. Statistics that need counts are NaN for a table of probabilities, and those
    that need df are NaN with a ridge, whose value is then a column too.
    """
    folds = AnalysisOptions(folds=folds).folds
    table = as_table(table, options.get("exclude"))
    highest = min(_DEFAULT_HIGHEST_K, min(table.shape) - 1) if k is None else k
    first, *others = checked_ks(highest if isinstance(highest, Iterable) else range(checked_k(highest) + 1))
    fits = [fit_table(table, first, **options)]
    if k is None:
        predictor = model_of(fits[0]).predictor
        others = others[: min(predictor.rows.dimensions, predictor.columns.dimensions)]
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # the first fit has said it
        fits += [fit_table(table, each, **options) for each in others]
    return choice_table(fits, folds)


def choice_table(fits: Sequence[Fit], folds: int) -> pd.DataFrame:
    """The table of `choose_k` for fits of one table."""
    names = ["k", "status", "kl", "deviance", "df", *STATISTICS] + ["ridge"] * bool(fits[0].options.ridge)
    rows = [
        {name: getattr(fit, name) for name in names} | {"held_out_kl": held_out_kl(fit, folds)}
        for fit in fits
    ]
    table = pd.DataFrame(rows).astype(dict.fromkeys(_NULLABLE, float))
    return table.astype({"df": "Int64"}) if table["df"].isna().any() else table


def held_out_kl(fit: Fit, folds: int) -> float:
    """The mean, over folds of the observations, of D(the fold ‖ the fit to the other folds).

    Every k gets the same folds. Observations in a row or column that the other folds lack are passed over,
    unless its features predict them.
    """
    (rows, columns, counts), scale = kept_counts(fit), observations_per_count(fit)
    if not folds or fit.deviance is None or not folds <= counts.sum() * scale <= MAX_TOTAL:
        return math.nan
    divergences = []
    for held in split(counts * scale, folds, counts_generator(fit.options.seed)):
        log_q = _predicted(fit, rows, columns, np.maximum(counts * scale - held, 0) / scale, held)
        if stop_requested.is_set():
            return math.nan
        if (scored := (held > 0) & np.isfinite(log_q)).any():
            p = held[scored] / held[scored].sum()
            divergences.append(p @ (np.log(p) - log_q[scored]))
    return float(np.mean(divergences)) if divergences else math.nan


def _predicted(
    fit: Fit, rows: np.ndarray, columns: np.ndarray, training: np.ndarray, held: np.ndarray
) -> np.ndarray:
    """log Q in these cells by the same model and ridge on the training counts. NaN if they have no fit."""
    factor = np.ones(len(held))
    for lines, features in ((rows, fit.options.row_features), (columns, fit.options.column_features)):
        if features is not None and (absent := np.bincount(lines, training)[lines] == 0).any():
            shares, mass = held[absent] / held.sum(), _FAINT * training.sum()
            training[absent], factor[absent] = mass * shares, 1 / _FAINT
    options: dict[str, Any] = vars(fit.options) | {"ridge": fit.ridge, "certify": "quick", "progress": False}
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # a rare row is often empty
        try:
            trained = fit_table(
                replace(fit.table, values=table_like(fit, rows, columns, training)), fit.k, **options
            )
        except InputError:
            return np.full(len(held), np.nan)
    return log_q_at(trained, rows, columns) + np.log(factor * (training.sum() / training[factor == 1].sum()))


def split(counts: np.ndarray, folds: int, random: np.random.RandomState) -> Iterable[np.ndarray]:
    """Deal each observation to a fold at random. The fraction of a weighted count goes whole to one fold."""
    left = np.floor(counts).astype(np.int64)
    fraction, fold_of_fraction = counts - left, random.randint(folds, size=len(counts))
    for fold in range(folds):
        dealt = random.binomial(left, 1 / (folds - fold))
        left -= dealt
        yield dealt + fraction * (fold_of_fraction == fold)
