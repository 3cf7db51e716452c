import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.stats import spearmanr

import gslfast
from gslfast.solvers import solve

pytestmark = pytest.mark.filterwarnings("ignore:(empty|the counts have fractions):gslfast.InputWarning")
CORNER_ZERO = np.array([[1, 3, 10, 6], [2, 3, 10, 7], [1, 6, 14, 12], [0, 1, 9, 11]])


def planted(n, m, mean, deviation=0.8, rank=2):
    rng = np.random.default_rng(0)
    interaction = deviation**2 * rng.normal(size=(n, rank)) @ rng.normal(size=(rank, m))
    rates = mean * np.exp(interaction) / np.exp(interaction).mean()
    return rng.poisson(rates).astype(float), rates


def test_a_fit_that_would_diverge_gets_a_ridge_and_says_so():
    fit = gslfast.fit(CORNER_ZERO, 1)
    assert (fit.status, fit.df) == ("converged", None) and fit.ridge > 0
    assert fit.f.equals(gslfast.fit(CORNER_ZERO, 1, ridge=fit.ridge).f)
    with pytest.warns(gslfast.InputWarning, match="unbounded"):
        assert gslfast.fit(CORNER_ZERO, 1, ridge=0).status == "unbounded"


def test_a_finite_fit_has_no_ridge_even_with_zeros(example):
    fit = gslfast.fit(example("occupational_status"), 1)
    assert (fit.zero_cells, fit.ridge, fit.df) == (2, 0, 36)
    assert fit.deviance == pytest.approx(96.15009602)  # gnm


def test_large_counts_around_a_zero_are_hardly_shrunk():
    counts = np.array([[503, 0], [211, 407]])
    assert_allclose(gslfast.fit(counts, 1).fitted(), counts, atol=1.5)


def test_fit_many_keeps_the_papers_problem_unless_asked():
    stack = np.array([CORNER_ZERO, CORNER_ZERO + 1])
    assert gslfast.fit_many(stack, 1)["status"].tolist() == ["unbounded", "converged"]
    asked = gslfast.fit_many(stack, 1, ridge=None)
    assert asked["ridge"].tolist() == [gslfast.fit(CORNER_ZERO, 1).ridge, 0]
    assert asked["df"].tolist() == [pd.NA, 4] and set(asked["status"]) == {"converged"}


@pytest.mark.parametrize("weights", ["unit", "counts"])
@pytest.mark.parametrize(("n", "m", "mean"), [(12, 9, 1), (130, 90, 0.5)])
def test_the_unit_of_the_counts_does_not_matter(n, m, mean, weights):
    counts = planted(n, m, mean)[0]
    fit = gslfast.fit(counts, 2, ridge_weights=weights, starts=2)
    assert fit.ridge > 0 and fit.phi[1] > 0.1
    for factor in (0.001, 10_000, 1 / counts.sum()):
        assert_allclose(
            gslfast.fit(factor * counts, 2, ridge_weights=weights, starts=2).phi, fit.phi, rtol=1e-4
        )


def test_a_large_sparse_table_never_runs_off_first(monkeypatch):
    def record(problem, *arguments):
        ridges.append(problem.ridge[0])
        return solve_problem(problem, *arguments)

    ridges, solve_problem = [], solve.solve_problem
    monkeypatch.setattr(solve, "solve_problem", record)
    assert gslfast.fit(csr_array(planted(130, 90, 0.5)[0]), 2, starts=1).status == "converged"
    assert min(ridges) > 0


def gain_on_truth(fit, rates):
    independent = np.outer(fit.row_marginal, fit.column_marginal)
    used = independent > 0
    return rates[used] @ np.log(fit.joint().to_numpy()[used] / independent[used])


@pytest.mark.parametrize("k", [3, 8])
def test_the_default_is_near_the_best_ridge_for_the_truth(k):
    counts, rates = planted(200, 150, 0.5, rank=3)
    fits = [gslfast.fit(counts, k, ridge=ridge, starts=1, max_iterations=30) for ridge in (None, 2, 4, 8, 16)]
    default, *others = (gain_on_truth(fit, rates) for fit in fits)
    assert default > 0.85 * max(others)


def test_a_table_of_single_counts_keeps_its_scores():
    """Its deviance per count is so high that, unchecked, the ridge would switch every dimension off."""
    counts, rates = planted(500, 400, 0.03, 0.7, rank=3)
    fit = gslfast.fit(counts, 12, starts=1, max_iterations=30)
    assert fit.phi[3] > 0.1 and gain_on_truth(fit, rates) > 0


def test_a_coefficient_that_diverges_alone_brings_no_ridge():
    counts = planted(8, 6, 50, 0.4)[0]
    counts[0, 0] = 0
    with pytest.warns(gslfast.InputWarning, match="run to infinity"):
        fit = gslfast.fit(counts, 1, cell_covariates={"corner": np.outer(np.eye(8)[0], np.eye(6)[0])})
    assert fit.ridge == 0 and fit.diverging_effects == ["corner"]


@pytest.mark.parametrize(
    ("path", "k"), [("overdispersed/mite.csv", 2), ("models/hspider.csv", 2), ("large/bci.mtx.gz", 10)]
)
def test_real_counts_are_predicted_nearly_as_well_as_by_the_best_ridge(data_folder, path, k):
    path = data_folder / path
    counts = (
        scipy.io.mmread(path).toarray() if path.suffix == ".gz" else pd.read_csv(path, index_col=0).values
    )
    held = np.random.default_rng(0).binomial(counts, 0.2)

    def gain(fit):
        independent = np.outer(fit.row_marginal, fit.column_marginal)
        used = independent > 0
        return held[used] @ np.log(fit.joint().to_numpy()[used] / independent[used])

    fit = gslfast.fit(counts - held, k, starts=2)
    best = max(gain(gslfast.fit(counts - held, k, ridge=2.0**power, starts=1)) for power in range(5))
    assert fit.status == "converged" and gain(fit) >= 0.85 * best


def test_speeches_get_the_positions_of_wordfish(data_folder):
    fit = gslfast.fit(pd.read_csv(data_folder / "overdispersed/budget_speeches.csv.gz", index_col=0), 1)
    positions = pd.read_csv(data_folder / "overdispersed/budget_positions.csv", index_col=0)["theta"]
    assert abs(spearmanr(fit.f[1], positions[fit.f.index]).statistic) >= 0.95
