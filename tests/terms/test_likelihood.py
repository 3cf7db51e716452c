import numpy as np
import pytest
from scipy import stats

from gslfast.model.likelihood import NEGATIVE_BINOMIAL, POISSON

COUNTS = np.array([0, 0, 1, 3, 40, 1000, 7])
MEANS = np.array([0.01, 30, 1, 0.002, 55, 1e-3, 1e5])


def log_pmf(likelihood, mean, dispersion):
    if likelihood.is_poisson:
        return stats.poisson.logpmf(COUNTS, mean)
    return stats.nbinom.logpmf(COUNTS, 1 / dispersion, 1 / (1 + dispersion * mean))


@pytest.mark.parametrize("likelihood", [POISSON, NEGATIVE_BINOMIAL])
@pytest.mark.parametrize("dispersion", [0.01, 1, 30])
def test_deviance_residual_and_weight_follow_scipys_distribution(likelihood, dispersion):
    expected = 2 * (log_pmf(likelihood, COUNTS, dispersion) - log_pmf(likelihood, MEANS, dispersion))
    assert likelihood.deviance(COUNTS, MEANS, dispersion) == pytest.approx(expected, rel=1e-9, abs=1e-12)

    up, down = MEANS * np.exp(1e-4), MEANS * np.exp(-1e-4)
    slope = (log_pmf(likelihood, down, dispersion) - log_pmf(likelihood, up, dispersion)) / 2e-4
    assert likelihood.residual(COUNTS, MEANS, dispersion) == pytest.approx(slope, rel=1e-6, abs=1e-7)
    change = likelihood.residual(MEANS, up, dispersion) - likelihood.residual(MEANS, down, dispersion)
    assert likelihood.weight(MEANS, dispersion) == pytest.approx(change / 2e-4, rel=1e-6)


@pytest.mark.parametrize("dispersion", [0, 1e-18])
def test_a_vanishing_dispersion_gives_the_poisson_deviance(dispersion):
    poisson = POISSON.deviance(COUNTS, MEANS, 0)
    assert NEGATIVE_BINOMIAL.deviance(COUNTS, MEANS, dispersion) == pytest.approx(poisson, rel=1e-12)


@pytest.mark.parametrize(("mean", "dispersion"), [(4, 0), (4, 0.7), (1e20, 0)])
def test_draws_have_the_stated_mean_and_variance(mean, dispersion):
    counts = POISSON.draw(np.random.default_rng(0), np.full(100_000, mean), dispersion)
    assert counts.mean() == pytest.approx(mean, rel=0.02)
    assert counts.var() == pytest.approx(mean + dispersion * mean**2, rel=0.04)
    assert POISSON.variance(mean, dispersion) == pytest.approx(mean + dispersion * mean**2)
