"""Draw tables like a fit's own, and fit the same model to each."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse
from tqdm import tqdm

from gslfast.common.errors import InputError
from gslfast.common.interrupt import stop_requested
from gslfast.common.options import Options
from gslfast.common.randomness import counts_generator
from gslfast.measures.fits import Fits
from gslfast.measures.measure import measure
from gslfast.model.dispersion import MOST_OBSERVATIONS
from gslfast.model.masks import kept_mask
from gslfast.model.preparation import Prepared, prepare_table
from gslfast.result import cells
from gslfast.result.data import (
    EFFECTS,
    FitData,
    assumes_independence,
    counted_cells,
    model_of,
    observations_per_count,
    total,
)
from gslfast.result.labelling import reported
from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.chunks import in_chunks
from gslfast.solvers.clock import Clock, running_clock
from gslfast.solvers.solve import solve

_MOST_NUMBERS = 100_000_000  # replicates × the scores and effects of each, all of which are kept
_BATCH_CELLS = 100_000  # smaller tables are fitted in stacks of about this many cells
_CELLS_AT_ONCE = 2**21
_PILOT_REPLICATES = 48  # these get a full search, to learn whether the others need one
LEAST_LINE_TOTAL = 10  # of observations, for a line's own counts to show how they could have fallen


@dataclass
class ReplicateFits:
    """Fits in the gauge of the fit that they repeat, with NaN for an empty row or column."""

    draws: dict[str, np.ndarray]  # phi, f, g and the fit's effects, with a first axis of replicates
    status: np.ndarray

    @classmethod
    def unfitted(cls, count: int, fit: FitData) -> "ReplicateFits":
        """Allocate `count` replicates of the fit, with NaN draws and the status `stopped`."""
        draws = {name: np.full((count, *like.shape), np.nan) for name, like in estimates(fit).items()}
        return cls(draws, np.full(count, "stopped", object))

    def view(self, part: slice) -> "ReplicateFits":
        """Return some of the replicates, in the same memory."""
        return ReplicateFits({name: values[part] for name, values in self.draws.items()}, self.status[part])


def estimates(fit: FitData) -> dict[str, Any]:
    """Return, by name, the fit's estimates that a bootstrap covers: phi, f, g and any effects."""
    named = {name: getattr(fit, name) for name in ("phi", "f", "g", *EFFECTS)}
    if fit.coefficients is not None:
        named["coefficients"] = fit.coefficients["estimate"]
    return {name: values for name, values in named.items() if values is not None}


class TableSampler(Protocol):
    """A way to draw tables like a fit's own."""

    def stack(self, count: int) -> np.ndarray:
        """Draw an array (count, n, m) of small tables."""

    def table(self) -> Any:
        """Draw one table, which is sparse if the fit's is."""


def sampler_for(fit: FitData, seed: int) -> TableSampler:
    """Choose between resampling the table's observations and drawing from the fit.

    Resampling assumes no model, and serves for independent counts that fill every row and column. Elsewhere
    it would mislead: it has no dispersion, and it keeps the single count of a rare column in the same row.
    """
    observations = total(fit) * observations_per_count(fit)
    if not 2 <= observations <= MOST_OBSERVATIONS:
        raise InputError(
            f"a bootstrap needs from 2 to {MOST_OBSERVATIONS:.0e} observations, not {observations:g}"
        )
    marginals = np.concatenate([fit.row_marginal, fit.column_marginal])
    is_filled = observations * marginals[marginals > 0].min() >= LEAST_LINE_TOTAL
    if assumes_independence(fit) and is_filled and not fit.ridge:
        return _Resampler(fit, seed)
    return _Simulator(fit, seed)


class _Resampler:
    """Draw the table's N observations again, with replacement."""

    def __init__(self, fit: FitData, seed: int) -> None:
        """Collect the fit's positive cells, and seed the generator."""
        self._table, self._rng, self._worth = fit.table, counts_generator(seed), observations_per_count(fit)
        self._rows, self._columns, self._counts = counted_cells(fit)

    def stack(self, count: int) -> np.ndarray:
        """Resample the table's observations `count` times, as an array (count, n, m)."""
        stack = np.zeros((count, *self._table.shape))
        stack[:, self._rows, self._columns] = self._draw(count)
        return stack

    def table(self) -> Any:
        """Resample the table's observations once, as a table that is sparse if the original is."""
        if not self._table.is_sparse:
            return self.stack(1)[0]
        table = sparse.csr_array((self._draw(1)[0], (self._rows, self._columns)), shape=self._table.shape)
        table.eliminate_zeros()
        return table

    def _draw(self, count: int) -> np.ndarray:
        """Draw `count` multinomial samples over the positive cells, in the table's own units."""
        size = self._counts.sum()
        return self._rng.multinomial(round(size * self._worth), self._counts / size, count) / self._worth


class _Simulator:
    """Draw each cell around its fitted count, with the fit's dispersion."""

    def __init__(self, fit: FitData, seed: int) -> None:
        """Keep the fit to simulate from, and seed the generator."""
        self._fit, self._rng, self._worth = fit, np.random.default_rng(seed), observations_per_count(fit)

    def stack(self, count: int) -> np.ndarray:
        """Simulate `count` tables from the fit, as an array (count, n, m)."""
        means = self._means(slice(None))
        return self._draw(np.broadcast_to(means, (count, *means.shape)))

    def table(self) -> Any:
        """Simulate one table from the fit, a few rows at a time. It is sparse if the original is."""
        n, m = self._fit.table.shape
        height = max(1, _CELLS_AT_ONCE // m)
        parts = (self._draw(self._means(slice(top, top + height))) for top in range(0, n, height))
        if self._fit.table.is_sparse:
            return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
        return np.vstack(list(parts))

    def _means(self, rows: slice) -> np.ndarray:
        """Return the fitted counts of these rows, with the observed counts in the excluded cells."""
        fitted = np.exp(cells.log_fitted(self._fit, rows))
        is_excluded = np.isnan(fitted)
        return np.where(is_excluded, cells.counts(self._fit, rows), fitted)

    def _draw(self, means: np.ndarray) -> np.ndarray:
        """Draw counts with these means and the fit's dispersion, in the table's own units."""
        likelihood = model_of(self._fit).likelihood
        return likelihood.draw(self._rng, means * self._worth, self._fit.dispersion or 0.0) / self._worth


def check_replicate_count(count: int, size: int) -> None:
    """Refuse more replicates, of `size` estimates each, than can be kept."""
    most = _MOST_NUMBERS // max(size, 1)
    if count > most:
        raise InputError(f"a bootstrap of this fit takes at most {most:,} replicates")


def fit_replicates(fit: FitData, count: int, options: Options) -> ReplicateFits:
    """Draw `count` tables and fit each, starting from the fit.

    As in `fit_many`, small tables share one `max_seconds`. Each large table has its own.
    """
    sampler = sampler_for(fit, options.seed)
    check_replicate_count(count, sum(each.size for each in estimates(fit).values()))
    found, (n, m) = ReplicateFits.unfitted(count, fit), fit.table.shape
    batch = max(_BATCH_CELLS // (n * m), 1)
    replicate_options = options.changed(starts=1)
    with running_clock(options.max_seconds if batch > 1 else None) as clock:
        for first in tqdm(range(0, count, batch), "bootstrap", disable=None, delay=2, leave=False):
            part = found.view(slice(first, first + batch))
            if batch == 1:
                _fit_table(fit, sampler.table(), replicate_options, part)
            else:
                stack = sampler.stack(len(part.status))
                if first == 0 and _search_matters(fit, stack[:_PILOT_REPLICATES], options, clock):
                    replicate_options = options
                _fit_stack(fit, stack, replicate_options, clock, part)
            if stop_requested.is_set():
                raise InputError("it was interrupted")
            if clock.expired:
                # Stopped replicates are still near the fit, and would narrow the intervals.
                for values in part.draws.values():
                    values[part.status == "stopped"] = np.nan
                break
    return found


def _search_matters(fit: FitData, stack: np.ndarray, options: Options, clock: Clock) -> bool:
    """Return whether a search over starts ends elsewhere than a descent from the fit, on any table."""
    if not fit.k or options.starts == 1:
        return False
    near, best = ReplicateFits.unfitted(len(stack), fit), ReplicateFits.unfitted(len(stack), fit)
    _fit_stack(fit, stack, options.changed(starts=1), clock, near)
    _fit_stack(fit, stack, options, clock, best)
    has_moved = ~np.isclose(near.draws["phi"], best.draws["phi"], rtol=1e-3).all(axis=1)
    return bool((has_moved & (best.status == "converged")).any() or (near.status != best.status).any())


def _fit_stack(fit: FitData, stack: np.ndarray, options: Options, clock: Clock, found: ReplicateFits) -> None:
    """Fit a stack of replicate tables, starting from `fit`, and write the results to `found`."""

    def work(prepared: Prepared, chunk: slice, own: Options) -> Fits:
        """Fit one chunk of the stack, write it to its part of `found`, and return its fits."""
        return _descend(fit, stack[chunk], prepared, own, clock, found.view(chunk))

    tables, n, m = stack.shape
    in_chunks(
        work, Fits.failed(tables, n, m, fit.k), stack, fit.k, options, kept_mask(fit.excluded, stack.shape)
    )


def _fit_table(fit: FitData, values: Any, options: Options, found: ReplicateFits) -> None:
    """Fit one large replicate table, starting from `fit`, and write the result or `failed` to `found`."""
    found.status[:] = "failed"
    with suppress(InputError), one_blas_thread(), running_clock(options.max_seconds) as clock:
        _descend(fit, values, prepare_table(values, fit.excluded, fit.k, options), options, clock, found)


def _descend(
    fit: FitData, counts: Any, prepared: Prepared, options: Options, clock: Clock, found: ReplicateFits
) -> Fits:
    """Fit the prepared tables, with the fit as the first start of each, and write the results to `found`."""
    start = cells.parameters_of(fit).map(np.nan_to_num)[np.zeros(prepared.shape[0], int)]
    fits = measure(prepared, solve(prepared, options, clock, start), options)
    found.status[:] = fits.columns["status"]
    for block, parameters in fits.fitted_blocks(prepared):
        arrays = reported(parameters, block, counts, fit.k, options)
        for name, values in found.draws.items():
            values[block.tables] = arrays[name]
    return fits
