"""Fitting the same model to other counts in the same cells."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from gslfast.errors import InputError, InputWarning
from gslfast.fitting import fit as fit_table
from gslfast.interrupt import stop_requested
from gslfast.measures.measure import measure
from gslfast.model.model import Model
from gslfast.model.preparation import prepare_stack
from gslfast.records import PerTable
from gslfast.result.cells import parameters_of
from gslfast.result.data import kept_counts
from gslfast.result.fit import Fit
from gslfast.solvers.clock import running_clock
from gslfast.solvers.solve import solve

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
    size = max(_BATCH_CELLS // (n * m), 1) if Model.of((n, m), fit.k, fit.options).is_dense(n, m) else 1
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
    """The first start of each table is the fit."""
    options, found = fit.options.changed(starts=starts, certify="quick"), Replicates.failed(len(stack), fit)
    kept = np.ones(stack.shape, bool)
    kept[:, *fit.excluded.T] = False
    prepared = prepare_stack(stack, fit.k, options, kept)
    start = parameters_of(fit).map(np.nan_to_num)[np.zeros(len(stack), int)]
    with running_clock(None) as clock:
        fits = measure(prepared, solve(prepared, options, clock, start), options)
    found.status = fits.columns["status"]
    for block in prepared.blocks:
        problem, tables = block.problem, block.tables[:, None]
        own = fits.parameters[block.tables].restricted(block.rows, block.columns).trimmed(problem.model.k)
        gauged, phi = problem.model.gauge(own, *problem.marginals, options.weights)
        gauged = gauged.padded(fit.k)
        found.f[tables, block.rows], found.g[tables, block.columns] = gauged.f, gauged.g
        found.phi[block.tables] = np.pad(phi, ((0, 0), (0, fit.k - problem.model.k)))
    return found
