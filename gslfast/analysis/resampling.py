"""Fitting the same model to other counts in the same cells."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from gslfast.errors import InputError, InputWarning
from gslfast.fitting import fit as fit_table
from gslfast.interrupt import stop_requested
from gslfast.result.cells import kept_counts, parameters_of
from gslfast.result.fit import Fit
from gslfast.solvers.clock import running_clock
from gslfast.solvers.contract import PerTable
from gslfast.solvers.dense import fit_dense
from gslfast.solvers.distributions import normalised, smoothed
from gslfast.solvers.gauge import gauge, score_weights
from gslfast.solvers.sizing import is_small

MAX_TOTAL = 2**62  # NumPy draws counts as 64-bit integers
MAX_SCORES = 100_000_000  # replicates × (rows + columns) × k, all of which are kept
_BATCH_CELLS = 100_000
_PILOT = 48  # replicates that get a full search, to learn whether the others need one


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


def fit_replicates(fit: Fit, count: int, random: np.random.RandomState) -> Replicates:
    """Fits to `count` tables, each of N observations drawn from the kept cells."""
    rows, columns, counts = kept_counts(fit)
    (n, m), total = fit.table.shape, counts.sum()
    if not 2 <= total <= MAX_TOTAL:
        raise InputError(f"a bootstrap needs from 2 to {MAX_TOTAL:.1e} observations, not {total:g}")
    if count > (most := MAX_SCORES // ((n + m) * fit.k)):
        raise InputError(f"a bootstrap of this fit takes at most {most:,} replicates")
    found = Replicates.failed(count, fit)
    size = max(_BATCH_CELLS // (n * m), 1) if is_small(n, m, fit.k, fit.options.equal_scores) else 1
    starts: int | None = 1
    for first in tqdm(range(0, count, size), "bootstrap", disable=None, delay=2, leave=False):
        drawn = random.multinomial(round(total), counts / total, min(size, count - first))
        if size > 1:
            stack = np.zeros((len(drawn), n, m))
            stack[:, rows, columns] = drawn
            if first == 0 and _search_matters(fit, stack[:_PILOT]):
                starts = fit.options.starts
            found[first : first + size] = _fit_stack(fit, stack, starts)
        elif one := refit(fit, rows, columns, drawn[0], resume=fit, starts=1):
            found.f[first], found.g[first], found.phi[first] = one.f, one.g, one.phi
            found.status[first] = one.status
        if stop_requested.is_set():
            raise InputError("it was interrupted")
    return found


def _search_matters(fit: Fit, stack: np.ndarray) -> bool:
    """Whether a search over starts ends elsewhere than a descent from the fit, on any of these tables."""
    near, best = _fit_stack(fit, stack, 1), _fit_stack(fit, stack, fit.options.starts)
    moved = (best.status == "converged") & ~np.isclose(near.phi, best.phi, rtol=1e-5).all(axis=1)
    return bool((moved | (near.status != best.status)).any())


def _fit_stack(fit: Fit, stack: np.ndarray, starts: int | None) -> Replicates:
    """Tables with the same empty rows and columns are fitted together, without those."""
    found, n = Replicates.failed(len(stack), fit), stack.shape[1]
    used = np.hstack([stack.any(axis=2), stack.any(axis=1)])
    groups: dict[bytes, list[int]] = {}
    for table, pattern in enumerate(used):
        groups.setdefault(pattern.tobytes(), []).append(table)
    for tables in map(np.array, groups.values()):
        rows, columns = np.flatnonzero(used[tables[0], :n]), np.flatnonzero(used[tables[0], n:])
        if not fit.options.equal_scores or np.array_equal(rows, columns):
            part = _fit_block(fit, stack[np.ix_(tables, rows, columns)], rows, columns, starts)
            found.f[np.ix_(tables, rows)], found.g[np.ix_(tables, columns)] = part.f, part.g
            found.phi[tables], found.status[tables] = part.phi, part.status
    return found


def _fit_block(
    fit: Fit, stack: np.ndarray, rows: np.ndarray, columns: np.ndarray, starts: int | None
) -> Replicates:
    """Fit tables of these rows and columns. The first start is the fit."""
    options, k = (
        replace(fit.options, starts=starts, certify="quick"),
        min(fit.k, len(rows) - 1, len(columns) - 1),
    )
    whole = np.ones(fit.table.shape, bool)
    whole[tuple(fit.excluded.T)] = False
    kept = np.broadcast_to(whole[np.ix_(rows, columns)], stack.shape)
    start = parameters_of(fit).restricted(rows, columns, k)
    with running_clock(None) as clock:
        fits = fit_dense(stack, kept, k, options, clock, start[np.zeros(len(stack), int)])

    p = smoothed(normalised(stack), kept, options.smoothing)
    weights = score_weights(p.sum(axis=2), p.sum(axis=1), options.weights, options.equal_scores)
    gauged, phi = gauge(fits.parameters, *weights)
    gauged = gauged.padded(fit.k)
    return Replicates(gauged.f, gauged.g, np.pad(phi, ((0, 0), (0, fit.k - k))), fits.columns["status"])
