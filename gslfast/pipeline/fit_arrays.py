"""Compute the arrays that a metric gets, and that `load_fits` gives, from measured fits."""

from functools import cache

import numpy as np

from gslfast.common.options import Options
from gslfast.measures.fits import Fits
from gslfast.model.distributions import is_probabilities, normalised, smoothed
from gslfast.model.masks import kept_mask
from gslfast.model.model import Model
from gslfast.model.preparation import kept_cells, prepare_stack
from gslfast.pipeline.metrics import FitArrays
from gslfast.result.fit import Fit
from gslfast.result.labelling import reported


def arrays_of_stack(stack: np.ndarray, truth: np.ndarray, k: int, options: Options, fits: Fits) -> FitArrays:
    """Wrap the measured fits of sampled tables as `FitArrays`, which computes each array on demand."""
    scores = cache(lambda: _scores(stack, k, options, fits))

    def compute(name: str) -> np.ndarray:
        """Compute the array of this name, such as `p`, `q` or `f`, for every table of the stack."""
        if name in ("p", "total"):
            return _table_array(name, stack, kept_cells(stack.shape, options), options)
        if name == "q":
            return np.exp(fitted_log_q(options, fits))
        return truth if name == "truth" else scores()[name]

    return FitArrays(len(stack), k, compute)


def arrays_of_fit(fit: Fit) -> FitArrays:
    """Wrap the `Fit` of a user's table as `FitArrays` of length 1."""

    def compute(name: str) -> np.ndarray:
        """Compute the fit's array of this name, such as `p`, `q` or `f`, with a first axis of length 1."""
        shape = (1, *fit.table.shape)
        if name in ("p", "total"):
            stack = np.asarray(fit.table)[None]
            return _table_array(name, stack, kept_mask(fit.excluded, shape), fit.options)
        if name == "truth":
            return np.broadcast_to(np.nan, shape)
        labelled = fit.joint() if name == "q" else getattr(fit, name)
        return labelled.to_numpy()[None]

    return FitArrays(1, fit.k, compute)


def fitted_log_q(options: Options, fits: Fits) -> np.ndarray:
    """Compute log Q of each fit. Q is 0 in excluded cells and empty lines, and NaN for a failed fit."""
    parameters = fits.parameters
    shape = (parameters.a.shape[1], parameters.b.shape[1])
    log_q = Model.of(shape, parameters.k, options).log_q(parameters)
    log_q[np.isnan(log_q) | ~kept_cells(log_q.shape, options)] = -np.inf
    if options.likelihood != "poisson":  # its means need not have the table's total
        with np.errstate(invalid="ignore"):
            log_q -= np.logaddexp.reduce(log_q.reshape(len(log_q), -1), axis=1)[:, None, None]
    log_q[fits.columns["status"] == "failed"] = np.nan
    return log_q


def _table_array(name: str, stack: np.ndarray, kept: np.ndarray, options: Options) -> np.ndarray:
    """Compute, for each table, `p` (its smoothed distribution) or `total` (the sum of its kept cells)."""
    counts = stack * kept
    if name == "total":
        totals = counts.sum(axis=(1, 2))
        return np.where(is_probabilities(totals), 1.0, totals)
    with np.errstate(invalid="ignore"):
        return smoothed(normalised(counts), kept, options.smoothing)


def _scores(stack: np.ndarray, k: int, options: Options, fits: Fits) -> dict[str, np.ndarray]:
    """Compute f, g, alpha, beta and phi of each table, as a `Fit` has them."""
    tables, n, m = stack.shape
    shapes = {"f": (n, k), "g": (m, k), "alpha": (n,), "beta": (m,), "phi": (k,)}
    scores = {name: np.full((tables, *shape), np.nan) for name, shape in shapes.items()}
    for block, parameters in fits.fitted_blocks(prepare_stack(stack, k, options)):
        arrays = reported(parameters, block, stack, k, options)
        for name, values in scores.items():
            values[block.tables] = arrays[name]
    return scores
