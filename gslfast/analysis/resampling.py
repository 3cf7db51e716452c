"""Fitting the same model to other counts in the same cells."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gslfast.analysis.cells import kept_counts
from gslfast.errors import InputError, InputWarning
from gslfast.fitting import fit as fit_table
from gslfast.interrupt import stop_requested
from gslfast.result import Fit
from gslfast.solvers.batch import fit_stack
from gslfast.solvers.contract import PerTable
from gslfast.solvers.gauge import gauge, score_weights
from gslfast.tables.table import Table

MAX_TOTAL = 2**62  # NumPy draws counts as 64-bit integers
MAX_SCORES = 100_000_000  # replicates × (rows + columns) × k, all of which are kept
_STACKED_CELLS = 1_000  # a larger table's replicates are fitted one by one, each from the fit
_BATCH_CELLS = 1_000_000


@dataclass
class Replicates(PerTable):
    """Fits in the gauge of the fit that they repeat, with NaN for an empty row or column."""

    f: np.ndarray  # (replicates, n, k)
    g: np.ndarray
    phi: np.ndarray
    status: np.ndarray  # its name


def fit_replicates(fit: Fit, count: int, random: np.random.Generator) -> Replicates:
    """Fits to `count` tables, each of N observations drawn from the kept cells."""
    rows, columns, counts = kept_counts(fit)
    (n, m), k, total = fit.table.shape, fit.k, counts.sum()
    if not 2 <= total <= MAX_TOTAL:
        raise InputError(f"a bootstrap needs from 2 to {MAX_TOTAL:.1e} observations, not {total:g}")
    if count * (n + m) * k > MAX_SCORES:
        raise InputError(f"a bootstrap of this fit takes at most {MAX_SCORES // ((n + m) * k):,} replicates")
    blanks = (np.full((count, *shape), np.nan) for shape in ((n, k), (m, k), (k,)))
    found = Replicates(*blanks, np.full(count, "failed", object))
    size = _BATCH_CELLS // (n * m) if n * m <= _STACKED_CELLS else 1
    for first in range(0, count, size):
        drawn = random.multinomial(round(total), counts / total, min(size, count - first))
        if size > 1:
            stack = np.zeros((len(drawn), n, m))
            stack[:, rows, columns] = drawn
            found[first : first + size] = _fit_stacked(fit, stack)
        elif (one := refit(fit, rows, columns, drawn[0], resume=True)) is not None:
            found[first] = Replicates(
                one.f.to_numpy(), one.g.to_numpy(), one.phi.to_numpy(), np.array(one.status)
            )
        if stop_requested.is_set():
            raise InputError("it was interrupted")
    return found


def _fit_stacked(fit: Fit, stack: np.ndarray) -> Replicates:
    kept = np.ones(fit.table.shape, bool)
    kept[tuple(fit.excluded.T)] = False
    options = replace(fit.options, exclude=None, certify="quick")
    fits = fit_stack(stack, fit.k, options, kept)
    used_rows, used_columns = np.isfinite(fits.parameters.a), np.isfinite(fits.parameters.b)
    parameters = fits.parameters.map(np.nan_to_num)
    q = np.exp(np.where(kept & used_rows[:, :, None] & used_columns[:, None, :], parameters.log_q(), -np.inf))
    weights = score_weights(q.sum(axis=2), q.sum(axis=1), options.weights, options.equal_scores)
    with np.errstate(invalid="ignore"):  # a replicate that failed has no weights
        gauged, phi = gauge(parameters, weights[0] * used_rows, weights[1] * used_columns)
    gauged.f[~used_rows], gauged.g[~used_columns], phi[~used_rows.any(axis=1)] = np.nan, np.nan, np.nan
    return Replicates(gauged.f, gauged.g, phi, fits.columns["status"])


def refit(
    fit: Fit, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray, resume: bool = False
) -> Fit | None:
    """The fit of a table with these cells alone, or None if it has none. `resume` starts it from `fit`."""
    table = fit.table
    values: Any
    if table.is_sparse:
        values = type(table.values)((counts.astype(float), (rows, columns)), shape=table.shape)
        values.eliminate_zeros()
    else:
        values = np.zeros(table.shape)
        values[rows, columns] = counts
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # a rare row is often empty in a resample
        try:
            resampled = Table(values, table.rows, table.columns, table.missing)
            result = fit_table(
                resampled, fit.k, resume=fit if resume else None, progress=False, **vars(fit.options)
            )
        except InputError:
            return None
    return None if result.status == "failed" else result
