"""The analysis of association: how the fit improves with k."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gslfast.analysis.options import AnalysisOptions, checked_ks
from gslfast.analysis.resampling import MAX_TOTAL, refit
from gslfast.errors import InputWarning
from gslfast.fitting import fit as fit_table
from gslfast.interrupt import stop_requested
from gslfast.options import checked_k
from gslfast.randomness import counts_generator
from gslfast.result.cells import log_q_at
from gslfast.result.data import STATISTICS, kept_counts
from gslfast.result.fit import Fit
from gslfast.tables.convert import as_table

_DEFAULT_HIGHEST_K = 5
_NULLABLE = ["deviance", "p_value", "aic", "bic", "explained", "held_out_kl"]


def choose_k(
    table: Any, k: Iterable[int] | int | None = None, *, folds: int = 5, **options: Any
) -> pd.DataFrame:
    """A row for each k: status, kl, deviance, df, p_value, aic, bic, explained and held_out_kl.

    `k` lists the values, or is the highest, counting from 0. By default that is 5, or less where the table
    is saturated sooner. `options` are those of `fit`. `folds=0` skips the held-out KL, which costs that many
    more fits of each k. Statistics that need counts are NaN for a table of probabilities.
    """
    folds = AnalysisOptions(folds=folds).folds
    table = as_table(table, options.get("exclude"))
    if k is None:
        k = min(_DEFAULT_HIGHEST_K, min(table.shape) - 1)
    first, *others = checked_ks(k if isinstance(k, Iterable) else range(checked_k(k) + 1))
    fits = [fit_table(table, first, **options)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # the first fit has said it
        fits += [fit_table(table, each, **options) for each in others]
    return compare(fits, folds)


def compare(fits: Sequence[Fit], folds: int) -> pd.DataFrame:
    """The table of `choose_k` for fits of one table."""
    rows = [
        {name: getattr(fit, name) for name in ("k", "status", "kl", "deviance", "df", *STATISTICS)}
        | {"held_out_kl": held_out_kl(fit, folds)}
        for fit in fits
    ]
    return pd.DataFrame(rows).astype(dict.fromkeys(_NULLABLE, float))


def held_out_kl(fit: Fit, folds: int) -> float:
    """The mean, over folds of the observations, of D(the fold ‖ the fit to the other folds).

    Every k gets the same folds. Observations in a row or column that the other folds lack are passed over.
    """
    rows, columns, counts = kept_counts(fit)
    if not folds or fit.deviance is None or not folds <= counts.sum() <= MAX_TOTAL:
        return math.nan
    divergences = []
    for held in split(counts, folds, counts_generator(fit.options.seed)):
        trained = refit(fit, rows, columns, counts - held)
        if stop_requested.is_set():
            return math.nan
        if trained is not None:
            log_q = log_q_at(trained, rows, columns)
            scored = (held > 0) & np.isfinite(log_q)
            if scored.any():
                p = held[scored] / held[scored].sum()
                divergences.append(p @ (np.log(p) - log_q[scored]))
    return float(np.mean(divergences)) if divergences else math.nan


def split(counts: np.ndarray, folds: int, random: np.random.RandomState) -> Iterable[np.ndarray]:
    """Deal each observation to a fold at random. What a weighted count has beyond a whole number is one."""
    left = np.floor(counts).astype(np.int64)
    fraction, fold_of_fraction = counts - left, random.randint(folds, size=len(counts))
    for fold in range(folds):
        dealt = random.binomial(left, 1 / (folds - fold))
        left -= dealt
        yield dealt + fraction * (fold_of_fraction == fold)
