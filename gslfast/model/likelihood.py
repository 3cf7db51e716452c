"""Define the likelihoods of a cell's count, as functions of the counts, their means and the dispersion.

Under both, a count has the variance mean + dispersion · mean². The Poisson fit ignores the dispersion, which
then matters only to its errors. The negative-binomial fit weighs the cells by it.

Scaling counts and means by 1/N and the dispersion by N scales the loss, residual and weight by 1/N. So the
same functions serve for P and Q.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

# Below this, a dispersion has no effect beyond rounding, and its reciprocal could overflow.
_NEGLIGIBLE_DISPERSION = 1e-100
_ROUNDING_LOSS = 1e-24  # the square of the rounding error in log Q
_LARGEST_POISSON_MEAN = 1e12  # NumPy's Poisson draws lose their accuracy past this


@dataclass(frozen=True)
class Likelihood:
    """A likelihood for the cells of a table. The arguments of its methods broadcast against each other."""

    name: str
    # Only the Poisson (KL) fit has matched marginals, closed forms, a Pythagorean identity and certificates.
    is_poisson: bool

    def loss(self, counts: ArrayLike, log_mean: ArrayLike, dispersion: ArrayLike) -> np.ndarray:
        """Return half of each cell's deviance, from the log of its mean, since a mean can underflow."""
        counts, log_mean = np.asarray(counts, np.float64), np.asarray(log_mean, np.float64)
        positive = counts > 0
        log_ratio = np.where(positive, log_mean - np.log(np.where(positive, counts, 1)), 0)
        # Near a perfect fit, expm1 keeps the digits that mean − counts would lose.
        close = positive & (log_ratio < 1)
        excess = np.where(close, counts * np.expm1(np.minimum(log_ratio, 1)), np.exp(log_mean) - counts)
        if self.is_poisson:
            return excess - counts * log_ratio
        # With r = (1 + dispersion · mean) / (1 + dispersion · counts), the loss is
        # log(r)/dispersion + counts · log(r · counts/mean). Each log takes the form that keeps its digits.
        dispersion = np.maximum(dispersion, _NEGLIGIBLE_DISPERSION)
        inflation = 1 + dispersion * counts
        change = dispersion * excess / inflation
        far_log_r = np.log1p(dispersion * np.exp(log_mean)) - np.log(inflation)
        log_r = np.where(change > -0.5, np.log1p(np.maximum(change, -0.5)), far_log_r)
        relative = np.expm1(-np.maximum(log_ratio, -600)) / inflation
        is_moderate = (relative > -0.5) & (log_ratio > -600)
        log_product = np.where(is_moderate, np.log1p(np.maximum(relative, -0.5)), log_r - log_ratio)
        return log_r / dispersion + counts * log_product

    def total_loss(self, p: np.ndarray, log_q: np.ndarray, dispersion: ArrayLike) -> np.ndarray:
        """Return the summed loss of each distribution of a stack (tables, n, m), with rounding noise as 0."""
        total = self.loss(p, log_q, dispersion).sum(axis=(1, 2))
        return np.where(total < _ROUNDING_LOSS, 0.0, total)

    def deviance(self, counts: ArrayLike, mean: ArrayLike, dispersion: ArrayLike) -> np.ndarray:
        """Return each cell's deviance: twice the log-likelihood that it loses against a perfect fit."""
        with np.errstate(divide="ignore"):
            return 2 * self.loss(counts, np.log(mean), dispersion)

    def residual(self, counts: ArrayLike, mean: ArrayLike, dispersion: ArrayLike) -> np.ndarray:
        """Return the derivative of each cell's loss by the log of its mean."""
        difference = np.subtract(mean, counts)
        if self.is_poisson:
            return difference
        return difference / (1 + np.multiply(dispersion, mean))

    def weight(self, mean: ArrayLike, dispersion: ArrayLike) -> np.ndarray:
        """Return the expected second derivative of each cell's loss by the log of its mean."""
        if self.is_poisson:
            return np.asarray(mean)
        return mean / (1 + np.multiply(dispersion, mean))

    def variance(self, mean: ArrayLike, dispersion: ArrayLike) -> np.ndarray:
        """Return the variance of each count."""
        return np.multiply(mean, 1 + np.multiply(dispersion, mean))

    def draw(self, rng: np.random.Generator, mean: ArrayLike, dispersion: ArrayLike) -> np.ndarray:
        """Draw independent counts with these means and this dispersion, as floats."""
        mean = np.asarray(mean, np.float64)
        if np.any(dispersion):
            dispersion = np.maximum(dispersion, _NEGLIGIBLE_DISPERSION)
            mean = rng.gamma(1 / dispersion, mean * dispersion)
        huge = mean > _LARGEST_POISSON_MEAN
        counts = rng.poisson(np.where(huge, 0, mean)).astype(np.float64)
        counts[huge] = np.rint(rng.normal(mean[huge], np.sqrt(mean[huge])))
        return counts


POISSON = Likelihood("poisson", is_poisson=True)
NEGATIVE_BINOMIAL = Likelihood("negative_binomial", is_poisson=False)
LIKELIHOODS = {likelihood.name: likelihood for likelihood in (POISSON, NEGATIVE_BINOMIAL)}
