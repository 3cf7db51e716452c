"""Fitting the same model to other counts in the same cells."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gslfast.analysis.cells import kept_counts
from gslfast.errors import InputError, InputWarning
from gslfast.fitting import fit as fit_table
from gslfast.interrupt import stop_requested
from gslfast.labelling import parameters_of
from gslfast.result import Fit
from gslfast.solvers.contract import Parameters, PerTable
from gslfast.solvers.dense import fit_dense, normalised, smoothed
from gslfast.solvers.gauge import gauge, score_weights
from gslfast.solvers.limits import Clock
from gslfast.solvers.single import is_small

MAX_TOTAL = 2**62  # NumPy draws counts as 64-bit integers
MAX_SCORES = 100_000_000  # replicates × (rows + columns) × k, all of which are kept
_BATCH_CELLS = 100_000
_MOST_RIVALS = 7


@dataclass
class Replicates(PerTable):
    """Fits in the gauge of the fit that they repeat, with NaN for an empty row or column."""

    f: np.ndarray  # (replicates, n, k)
    g: np.ndarray
    phi: np.ndarray
    status: np.ndarray  # its name

    @classmethod
    def failed(cls, count: int, fit: Fit) -> "Replicates":
        f, g, phi = (np.full((count, *like.shape), np.nan) for like in (fit.f, fit.g, fit.phi))
        return cls(f, g, phi, np.full(count, "failed", object))


def refit(fit: Fit, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray, **changes: Any) -> Fit | None:
    """The fit, with the same options but for `changes`, of these cells alone. None if there is none."""
    table = fit.table
    values: Any
    if table.is_sparse:
        values = type(table.values)((counts.astype(float), (rows, columns)), shape=table.shape)
        values.eliminate_zeros()
    else:
        values = np.zeros(table.shape)
        values[rows, columns] = counts
    options: dict[str, Any] = vars(fit.options) | {"certify": "quick", "progress": False} | changes
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", InputWarning)  # a rare row is often empty in a resample
        try:
            return fit_table(replace(table, values=values), fit.k, **options)
        except InputError:
            return None


def fit_replicates(fit: Fit, count: int, random: np.random.Generator) -> Replicates:
    """Fits to `count` tables, each of N observations drawn from the kept cells."""
    rows, columns, counts = kept_counts(fit)
    (n, m), total = fit.table.shape, counts.sum()
    if not 2 <= total <= MAX_TOTAL:
        raise InputError(f"a bootstrap needs from 2 to {MAX_TOTAL:.1e} observations, not {total:g}")
    if count > (most := MAX_SCORES // ((n + m) * fit.k)):
        raise InputError(f"a bootstrap of this fit takes at most {most:,} replicates")
    found = Replicates.failed(count, fit)
    size = max(_BATCH_CELLS // (n * m), 1) if is_small(n, m, fit.k, fit.options) else 1
    for first in range(0, count, size):
        drawn = random.multinomial(round(total), counts / total, min(size, count - first))
        if size > 1:
            stack = np.zeros((len(drawn), n, m))
            stack[:, rows, columns] = drawn
            found[first : first + size] = _fit_stack(fit, stack)
        elif one := refit(fit, rows, columns, drawn[0], resume=fit, starts=1):
            found.f[first], found.g[first], found.phi[first] = one.f, one.g, one.phi
            found.status[first] = one.status
        if stop_requested.is_set():
            raise InputError("it was interrupted")
    return found


def _fit_stack(fit: Fit, stack: np.ndarray) -> Replicates:
    """Tables with the same empty rows and columns are fitted together, without those."""
    found, n = Replicates.failed(len(stack), fit), stack.shape[1]
    used = np.hstack([stack.any(axis=2), stack.any(axis=1)])
    groups: dict[bytes, list[int]] = {}
    for table, pattern in enumerate(used):
        groups.setdefault(pattern.tobytes(), []).append(table)
    for tables in map(np.array, groups.values()):
        rows, columns = np.flatnonzero(used[tables[0], :n]), np.flatnonzero(used[tables[0], n:])
        if not fit.options.equal_scores or np.array_equal(rows, columns):
            part = _fit_block(fit, stack[np.ix_(tables, rows, columns)], rows, columns)
            found.f[np.ix_(tables, rows)], found.g[np.ix_(tables, columns)] = part.f, part.g
            found.phi[tables], found.status[tables] = part.phi, part.status
    return found


def _fit_block(fit: Fit, stack: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> Replicates:
    """The best descent on each table of these rows and columns, from the fit and from each of its rivals."""
    options, k = replace(fit.options, starts=1, certify="quick"), min(fit.k, len(rows) - 1, len(columns) - 1)
    whole = np.ones(fit.table.shape, bool)
    whole[tuple(fit.excluded.T)] = False
    kept = np.broadcast_to(whole[np.ix_(rows, columns)], stack.shape)
    fits = []
    for start in _optima(fit):
        inside = Parameters(
            start.a[:, rows], start.b[:, columns], start.f[:, rows, :k], start.g[:, columns, :k]
        )
        fits.append(fit_dense(stack, kept, k, options, Clock(), inside[np.zeros(len(stack), int)]))
    best, *rivals = fits
    for rival in rivals:
        better = rival.columns["kl"] < best.columns["kl"] - 1e-12
        best.parameters[better] = rival.parameters[better]
        best.set_columns(better, {name: rival.columns[name][better] for name in ("kl", "status")})

    p = smoothed(normalised(stack), kept, options.smoothing)
    weights = score_weights(p.sum(axis=2), p.sum(axis=1), options.weights, options.equal_scores)
    gauged, phi = gauge(best.parameters, *weights)
    gauged = gauged.padded(fit.k)
    return Replicates(gauged.f, gauged.g, np.pad(phi, ((0, 0), (0, fit.k - k))), best.columns["status"])


def _optima(fit: Fit) -> list[Parameters]:
    """The fit, and the next best finite optima: on a resampled table one of them may win."""
    fits = [fit]
    if fit.local_optima is not None:
        rivals = fit.local_optima.iloc[1:]
        for rival in rivals[rivals["status"] == "converged"].head(_MOST_RIVALS).itertuples():
            arrays = {
                name: type(getattr(fit, name))(getattr(rival, name)) for name in ("f", "g", "alpha", "beta")
            }
            fits.append(replace(fit, **arrays))
    return [parameters_of(each) for each in fits]
