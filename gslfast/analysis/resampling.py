"""Fitting the same model to other counts in the same cells."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from gslfast.errors import InputError
from gslfast.interrupt import stop_requested
from gslfast.measures.fits import Fits
from gslfast.measures.measure import measure
from gslfast.model.masks import kept_mask
from gslfast.model.model import Model
from gslfast.model.preparation import Prepared, prepare_table
from gslfast.options import Options
from gslfast.result.cells import parameters_of
from gslfast.result.data import EFFECTS, FitData, counted_cells, observations_per_count
from gslfast.result.labelling import reported
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.chunks import in_chunks
from gslfast.solvers.clock import Clock, running_clock
from gslfast.solvers.solve import solve

MAX_TOTAL = 2**62  # NumPy draws counts as 64-bit integers
_MAX_DRAWS = 100_000_000  # replicates × the scores and effects of each, all of which are kept
_BATCH_CELLS = 100_000
_PILOT = 48  # replicates that get a full search, to learn whether the others need one


@dataclass
class ReplicateFits:
    """Fits in the gauge of the fit that they repeat, with NaN for an empty row or column."""

    draws: dict[str, np.ndarray]  # phi, f, g and the fit's effects, with a first axis of replicates
    status: np.ndarray

    @classmethod
    def unfitted(cls, count: int, fit: FitData) -> "ReplicateFits":
        draws = {name: np.full((count, *like.shape), np.nan) for name, like in estimates(fit).items()}
        return cls(draws, np.full(count, "stopped", object))

    def view(self, part: slice) -> "ReplicateFits":
        return ReplicateFits({name: values[part] for name, values in self.draws.items()}, self.status[part])


def estimates(fit: FitData) -> dict[str, Any]:
    """What each replicate estimates anew, by name."""
    named = {
        name: getattr(fit, name) for name in ("phi", "f", "g", *EFFECTS) if getattr(fit, name) is not None
    }
    return named if fit.coefficients is None else named | {"coefficients": fit.coefficients["estimate"]}


def table_like(fit: FitData, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> Any:
    """A table of the fit's shape with counts in these cells alone. It is sparse if the fit's is."""
    if fit.table.is_sparse:
        values = type(fit.table.values)((counts.astype(float), (rows, columns)), shape=fit.table.shape)
        values.eliminate_zeros()
    else:
        values = np.zeros(fit.table.shape)
        values[rows, columns] = counts
    return values


def fit_replicates(
    fit: FitData, count: int, random: np.random.RandomState, options: Options
) -> ReplicateFits:
    """Fits to `count` tables, each of N observations drawn from the fit's.

    As in `fit_many`, small tables share one `max_seconds`. Each large table has its own.
    """
    (rows, columns, counts), scale = counted_cells(fit), observations_per_count(fit)
    (n, m), total = fit.table.shape, counts.sum() * scale
    if not 2 <= total <= MAX_TOTAL:
        raise InputError(f"a bootstrap needs from 2 to {MAX_TOTAL:.1e} observations, not {total:g}")
    if count > (most := _MAX_DRAWS // sum(each.size for each in estimates(fit).values())):
        raise InputError(f"a bootstrap of this fit takes at most {most:,} replicates")
    found, near = ReplicateFits.unfitted(count, fit), options.changed(starts=1)
    is_small = Model.of((n, m), fit.k, options).is_dense
    size = max(_BATCH_CELLS // (n * m), 1) if is_small else 1
    with running_clock(options.max_seconds if is_small else None) as clock:
        for first in tqdm(range(0, count, size), "bootstrap", disable=None, delay=2, leave=False):
            drawn = random.multinomial(round(total), counts / counts.sum(), min(size, count - first)) / scale
            part = found.view(slice(first, first + size))
            if size == 1:
                _fit_table(fit, table_like(fit, rows, columns, drawn[0]), near, part)
            else:
                stack = np.zeros((len(drawn), n, m))
                stack[:, rows, columns] = drawn
                if first == 0 and fit.k and _search_matters(fit, stack[:_PILOT], options, clock):
                    near = options
                _fit_stack(fit, stack, near, clock, part)
            if stop_requested.is_set():
                raise InputError("it was interrupted")
            if clock.expired:
                # Stopped replicates are still near the fit, and would narrow the intervals.
                for values in part.draws.values():
                    values[part.status == "stopped"] = np.nan
                break
    return found


def _search_matters(fit: FitData, stack: np.ndarray, options: Options, clock: Clock) -> bool:
    """Whether a search over starts ends elsewhere than a descent from the fit, on any of these tables."""
    near, best = ReplicateFits.unfitted(len(stack), fit), ReplicateFits.unfitted(len(stack), fit)
    _fit_stack(fit, stack, options.changed(starts=1), clock, near)
    _fit_stack(fit, stack, options, clock, best)
    moved = ~np.isclose(near.draws["phi"], best.draws["phi"], rtol=1e-5).all(axis=1)
    return bool((moved & (best.status == "converged") | (near.status != best.status)).any())


def _fit_stack(fit: FitData, stack: np.ndarray, options: Options, clock: Clock, found: ReplicateFits) -> None:
    def work(prepared: Prepared, chunk: slice, own: Options) -> Fits:
        return _descend(fit, stack[chunk], prepared, own, clock, found.view(chunk))

    kept = kept_mask(fit.excluded, stack.shape)
    in_chunks(work, Fits.failed(*stack.shape, fit.k), stack, fit.k, options, kept)  # type: ignore[call-arg]


def _fit_table(fit: FitData, values: Any, options: Options, found: ReplicateFits) -> None:
    found.status[:] = "failed"
    with suppress(InputError), one_blas_thread(), running_clock(options.max_seconds) as clock:
        _descend(fit, values, prepare_table(values, fit.excluded, fit.k, options), options, clock, found)


def _descend(
    fit: FitData, counts: Any, prepared: Prepared, options: Options, clock: Clock, found: ReplicateFits
) -> Fits:
    """Fill `found`. The first start of each table is the fit."""
    start = parameters_of(fit).map(np.nan_to_num)[np.zeros(prepared.shape[0], int)]
    fits = measure(prepared, solve(prepared, options, clock, start), options)
    found.status[:] = fits.columns["status"]
    for block, parameters in fits.fitted_blocks(prepared):
        arrays = reported(parameters, block, counts, fit.k, options)
        for name, values in found.draws.items():
            values[block.tables] = arrays[name]
    return fits
