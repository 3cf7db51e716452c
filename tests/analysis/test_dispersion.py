import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array
from scipy.stats import nbinom

import gslfast
from gslfast.model import dispersion as estimator

pytestmark = pytest.mark.filterwarnings("ignore:empty:gslfast.InputWarning")


def draw(n, m, level, dispersion, seed=0):
    rng = np.random.default_rng(seed)
    f, g = rng.normal(size=(n, 2)) * [0.8, 0.55], rng.normal(size=(m, 2)) * [0.8, 0.55]
    means = np.exp(rng.normal(0, 0.3, (n, 1)) + rng.normal(level, 0.5, m) + f @ g.T)
    return rng.poisson(rng.gamma(1 / dispersion, dispersion * means) if dispersion else means).astype(float)


@pytest.mark.parametrize(
    ("n", "m", "level", "truth"),
    [(40, 20, 2.3, 0), (40, 20, 2.3, 0.1), (40, 20, 2.3, 0.5), (90, 120, -1.5, 1), (400, 300, 0, 0.3)],
)
def test_the_estimate_is_near_the_truth_however_sparse_the_table(n, m, level, truth):
    estimates = [gslfast.fit(draw(n, m, level, truth, seed), 2, starts=1).dispersion for seed in range(3)]
    assert np.mean(estimates) == pytest.approx(truth, rel=0.2, abs=0.01)


def test_at_k_0_it_is_cox_and_reids_estimate_with_the_full_information():
    counts = draw(30, 20, 2, 0.4)
    means = np.outer(counts.sum(axis=1), counts.sum(axis=0)).ravel() / counts.sum()
    design = np.hstack([np.eye(30).repeat(20, axis=0), np.tile(np.eye(20), (30, 1))[:, 1:]])

    def loss(a):
        information = design.T * (means / (1 + a * means)) @ design
        likelihood = nbinom.logpmf(counts.ravel(), 1 / a, 1 / (1 + a * means)).sum()
        return np.linalg.slogdet(information)[1] / 2 - likelihood

    expected = minimize_scalar(loss, bounds=(0.01, 10)).x
    assert gslfast.fit(counts, 0).dispersion == pytest.approx(expected, rel=2e-3)


def test_a_block_stands_for_a_large_table(monkeypatch):
    counts = csr_array(draw(700, 500, -1, 0.5))
    from_block = gslfast.fit(counts, 0).dispersion
    monkeypatch.setattr(estimator, "_LEAST_BLOCK_CELLS", 700 * 700)
    assert from_block == pytest.approx(gslfast.fit(counts, 0).dispersion, rel=0.15)


def test_excluded_cells_and_the_unit_of_the_counts_do_not_matter():
    counts, mask = draw(30, 30, 2, 0.2), np.eye(30, dtype=bool)
    expected = gslfast.fit(counts, 2, exclude=mask, starts=1).dispersion
    assert expected == pytest.approx(0.2, rel=0.25)
    for table in (counts + 5000 * mask, counts / 1000, counts * 10_000):
        assert gslfast.fit(table, 2, exclude=mask, starts=1).dispersion == pytest.approx(expected, rel=1e-3)
    weighted = gslfast.fit(counts * 0.37, 2, exclude=mask, starts=1, effective_n=counts.sum())
    assert weighted.dispersion == pytest.approx(expected, rel=1e-3)


def test_it_is_estimated_only_where_it_can_be():
    counts = draw(100, 3, 4, 0.5)
    assert gslfast.fit(counts[:70], 1).dispersion == 0
    assert gslfast.fit(counts, 1).dispersion > 0.1
    assert gslfast.fit(counts, 2).dispersion is None  # the fit is exact
    assert gslfast.fit(counts / counts.sum(), 1).dispersion is None
    assert gslfast.fit(counts, 1, dispersion=0.25).dispersion == 0.25
    assert gslfast.fit_many([counts], 1)["dispersion"].tolist() == [0]


@pytest.mark.parametrize(
    ("cells", "unit"), [([2, 3, 70], 1), ([503, 211, 407], 1), ([0.06, 0.15, 0.21], 0.03), ([4e4, 6e4], 2e4)]
)
def test_the_unit_is_the_greatest_common_divisor(cells, unit):
    assert estimator.count_unit(np.array(cells, float), 0.5) == pytest.approx(unit)


def test_errors_of_coefficients_are_the_sandwich_at_the_dispersion():
    counts, covariate = draw(20, 15, 2, 0.4), np.random.default_rng(1).normal(size=(20, 15))
    fit = gslfast.fit(counts, 0, cell_covariates={"s": covariate})
    design = np.column_stack(
        [np.eye(20).repeat(15, axis=0), np.tile(np.eye(15), (20, 1))[:, 1:], covariate.flat]
    )
    means = fit.fitted().to_numpy().ravel()
    bread = np.linalg.inv(design.T * means @ design)
    sandwich = bread @ (design.T * (means + fit.dispersion * means**2) @ design) @ bread
    assert fit.coefficients["se"]["s"] == pytest.approx(sandwich[-1, -1] ** 0.5, rel=1e-4)
    scaled = gslfast.fit(counts / 64, 0, cell_covariates={"s": covariate})
    assert scaled.coefficients["se"]["s"] == pytest.approx(fit.coefficients["se"]["s"])
