"""Test and compare models by their deviance, in a way that follows the dispersion of the counts.

Each function takes the fit of one table, or the fits of the layers of one model, as a sequence.
"""

import math
from collections.abc import Sequence

import numpy as np

from gslfast.model.likelihood import NEGATIVE_BINOMIAL
from gslfast.result import cells
from gslfast.result.data import (
    FitData,
    assumes_independence,
    counted_total,
    kept_counts,
    observations_per_count,
)

_CELLS_AT_ONCE = 2**20


def p_value(fits: Sequence[FitData], df: int | None) -> float | None:
    """Return the chance of so large a deviance, if it is chi-squared on `df`.

    That needs independent counts. A dispersion that is estimated takes up all lack of fit, and a smoothed
    table is no sample.
    """
    from scipy.special import chdtrc  # SciPy takes longer to import than a small table takes to fit

    deviances = [fit.deviance for fit in fits if fit.deviance is not None]
    is_sample = all(assumes_independence(fit) and not fit.options.smoothing for fit in fits)
    if not (df and is_sample and len(deviances) == len(fits)):
        return None
    return float(chdtrc(df, max(sum(deviances), 0)))


def aic(fits: Sequence[FitData], df: int | None) -> float | None:
    """Return Akaike's criterion, less that of a Poisson model that fits every cell exactly."""
    return information_criterion(fits, df, 2)


def bic(fits: Sequence[FitData], df: int | None) -> float | None:
    """Return the Bayesian criterion, less that of a Poisson model that fits every cell exactly."""
    observations = sum(counted_total(fit) * observations_per_count(fit) for fit in fits)
    return information_criterion(fits, df, math.log(observations))


def information_criterion(fits: Sequence[FitData], df: int | None, cost: float) -> float | None:
    """Return twice the log-likelihood that the fits lose, less `cost` for each degree of freedom.

    For independent counts the loss is the deviance. Otherwise the likelihood is negative binomial, at each
    fit's own means and dispersion, so that fits with different dispersions can be compared.
    """
    if df is None:
        return None
    criterion = -cost * df
    for fit in fits:
        if fit.deviance is None or fit.dispersion is None:
            return None
        if assumes_independence(fit):
            criterion += fit.deviance
        else:
            criterion += _dispersed_deviance(fit) + cost_of_dispersion(fit, kept_counts(fit)[2])
    return criterion


def cost_of_dispersion(fit: FitData, counts: np.ndarray) -> float:
    """Return twice the saturated log-likelihood of the Poisson less that of the negative binomial.

    Both are taken at these counts, the second with the fit's dispersion.
    """
    from scipy.special import betaln, gammaln

    if not fit.dispersion:
        return 0.0
    counts, shape = counts * observations_per_count(fit), 1 / fit.dispersion
    # This is log Γ(counts + shape) − log Γ(shape), without the cancellation at a tiny dispersion.
    log_rising = gammaln(counts) - betaln(counts, shape)
    log_ratio = log_rising - counts * math.log(shape) - (counts + shape) * np.log1p(counts / shape) + counts
    return -2 * float(log_ratio.sum())


def _dispersed_deviance(fit: FitData) -> float:
    """Return the negative-binomial deviance of the fitted counts, in observations, a few rows at a time."""
    (n, m), worth, deviance = fit.table.shape, observations_per_count(fit), 0.0
    height = max(1, _CELLS_AT_ONCE // m)
    for top in range(0, n, height):
        rows = slice(top, top + height)
        counts = cells.counts(fit, rows) * worth
        log_means = cells.log_fitted(fit, rows) + math.log(worth)
        deviance += 2 * np.nansum(NEGATIVE_BINOMIAL.loss(counts, log_means, fit.dispersion or 0.0))
    return float(deviance)
