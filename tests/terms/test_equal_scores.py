"""R values: gnm(Freq ~ row + col + Diag(row, col) + MultHomog(row, col), family = poisson)."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gslfast


def test_mobility_without_its_diagonal_matches_gnm(example):
    fit = gslfast.fit(example("occupational_status"), 1, equal_scores=True, exclude="diagonal")
    assert (fit.status, fit.df, fit.certified) == ("converged", 34, False)
    assert fit.deviance == pytest.approx(32.5609763)
    assert max(abs(fit.pythagorean_residual), fit.stationarity_residual) < 1e-9
    assert_allclose(fit.f, fit.g, atol=1e-12)
    distances = [0, 0.218294, 0.816460, 1.400340, 1.417508, 1.929265, 2.345408, 2.588981]
    assert_allclose(abs(fit.f[1] - fit.f[1].iloc[0]), distances, atol=1e-6)
    diagonal = [1.526667, 0.456005, -0.015978, 0.389184, 0.738516, 0.134743, 0.457636, 0.388468]
    assert_allclose(fit.excluded_cells()["log_ratio"], diagonal, atol=1e-6)


@pytest.mark.parametrize(("k", "deviance", "df"), [(1, 100.338216, 42), (2, 58.2982723, 36)])
def test_mobility_with_its_diagonal_matches_gnm(example, k, deviance, df):
    fit = gslfast.fit(example("occupational_status"), k, equal_scores=True)
    assert (fit.deviance, fit.df) == (pytest.approx(deviance), df)


def test_enough_dimensions_off_the_diagonal_give_quasi_symmetry():
    counts = np.random.default_rng(0).poisson(50, (4, 4)).astype(float)
    np.fill_diagonal(counts, 0)
    fitted = 1 - np.eye(4)
    for _ in range(500):  # iterative proportional fitting
        fitted *= counts.sum(axis=1, keepdims=True) / fitted.sum(axis=1, keepdims=True)
        fitted *= counts.sum(axis=0) / fitted.sum(axis=0)
        fitted *= (counts + counts.T) / (fitted + fitted.T + np.eye(4))
    fit = gslfast.fit(counts, 3, equal_scores=True, exclude="diagonal")
    assert fit.df == 3
    assert_allclose(fit.fitted().fillna(0), fitted, rtol=1e-6)


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(1, 2))
def test_planted_equal_scores_are_recovered(seed, k):
    random = np.random.default_rng(seed)
    u = 0.7 * random.normal(size=(6, k))
    table = np.exp(u @ u.T + random.normal(size=(6, 1)) + random.normal(size=6))
    fit = gslfast.fit(table, k, equal_scores=True)
    assert fit.status == "converged" and fit.kl < 1e-14
    assert_allclose(fit.f, fit.g, atol=1e-8)


def test_a_saddle_is_not_converged():
    at_independence = gslfast.assess([[4, 1], [1, 4]], [0, 0], [0, 0], equal_scores=True)
    assert at_independence.stationarity_residual < 1e-15 and at_independence.status == "stopped"


def test_the_order_of_the_categories_does_not_matter():
    table = np.array([[6, 2, 7, 3, 3, 11], [4, 6, 3, 5, 2, 6], [10, 3, 2, 1, 9, 3], [12, 18, 9, 15, 6, 18]])
    table = table[[0, 1, 2, 3, 2, 2]]
    for each in (table, table[::-1, ::-1]):
        fit = gslfast.fit(each, 2, equal_scores=True, exclude="diagonal", ridge=0)
        assert fit.kl == pytest.approx(0.035580, abs=1e-6)
        assert fit.optima == len(fit.local_optima) > 1 and 1 < fit.hits < fit.starts


@pytest.fixture
def nearly_empty():
    """Its best equal scores are as large as 57."""
    table = np.full((6, 6), 1e-6)
    rows, columns = [0, 0, 0, 1, 1, 2, 3, 3, 4, 5], [1, 2, 4, 0, 3, 5, 0, 3, 5, 5]
    table[rows, columns] += [20, 15, 22, 15, 22, 20, 24, 21, 23, 16]
    return table / table.sum()


def test_kl_does_not_rise_with_k(nearly_empty):
    one, two = (gslfast.fit(nearly_empty, k, equal_scores=True) for k in (1, 2))
    assert two.kl <= one.kl < 0.257599 and one.status == "converged"


def test_a_minimum_far_from_the_origin_converges_from_any_seed(nearly_empty):
    fits = [gslfast.fit(nearly_empty, 1, equal_scores=True, seed=seed) for seed in range(32)]
    assert {fit.status for fit in fits} == {"converged"}


def test_symmetric_optima_are_ties():
    fit = gslfast.fit(np.where(np.eye(4), 9, 2), 1, equal_scores=True, starts=64)
    assert fit.ties > 0 and fit.local_optima["tied"].sum() == fit.ties + 1


def test_the_status_is_true(example):
    mobility = example("occupational_status")
    assert gslfast.fit([[5, 0], [2, 4]], 1, ridge=0, equal_scores=True).status == "unbounded"
    assert (
        gslfast.fit(mobility, 2, equal_scores=True, exclude="diagonal", starts=1, ridge=0).status
        == "unbounded"
    )
    assert gslfast.fit(mobility, 1, equal_scores=True, max_iterations=2).status == "stopped"
    # Equal scores cannot make the diagonal lighter, so independence is the minimum.
    repelling = gslfast.fit([[1, 9], [9, 1]], 1, equal_scores=True)
    assert repelling.status == "converged" and repelling.kl == pytest.approx(repelling.mutual_information)


def test_a_table_does_not_depend_on_its_neighbours():
    stack = np.random.default_rng(1).gamma(2, size=(6, 5, 5))
    together = gslfast.fit_many(stack, 1, equal_scores=True)
    assert together["kl"][4] == gslfast.fit_many(stack[4:5], 1, equal_scores=True)["kl"][0]


def test_tables_that_cannot_have_equal_scores_are_refused(example):
    with pytest.raises(gslfast.InputError, match="square"):
        gslfast.fit(example("caith"), 1, equal_scores=True)
    with pytest.raises(gslfast.InputError, match="4,000 parameters"):
        gslfast.fit(np.ones((100, 100)), 50, equal_scores=True)
