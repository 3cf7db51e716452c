import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import gslfast
from gslfast.model.model import Model

NB = {"likelihood": "negative_binomial"}


def clumped(seed, dispersion, n=30, m=20):
    """Draw overdispersed counts with one dimension."""
    random = np.random.default_rng(seed)
    mean = 10 * np.exp(np.outer(random.normal(size=n), random.normal(size=m)) * 0.6)
    return random.negative_binomial(1 / dispersion, 1 / (1 + dispersion * mean))


def test_every_reference_fit_is_reached(data_folder):
    for case in pd.read_csv(data_folder / "overdispersed" / "reference.csv").itertuples():
        fit = gslfast.fit(
            data_folder / case.table, case.k, ridge=case.ridge, dispersion=case.dispersion, **NB
        )
        assert (fit.status, fit.objective) == ("converged", pytest.approx(case.objective, rel=1e-6))
        assert fit.deviance == pytest.approx(case.deviance, rel=1e-5)


def test_the_deviance_is_that_of_gnm(example):
    # gnm(Freq ~ row + column + Mult(row, column), family = MASS::negative.binomial(1 / dispersion))
    for name, dispersion, deviance in (
        ("occupational_status", 0.02, 52.20726901),
        ("caith", 0.05, 3.779005885),
    ):
        assert gslfast.fit(example(name), 1, dispersion=dispersion, **NB).deviance == pytest.approx(deviance)


@pytest.mark.parametrize("dispersion", [0, 1e-12])
@pytest.mark.parametrize("options", [{}, {"ridge": 3, "exclude": "diagonal"}, {"equal_scores": True}])
def test_a_vanishing_dispersion_gives_the_poisson_fit(example, options, dispersion):
    table = example("occupational_status")
    fit, poisson = (
        gslfast.fit(table, 2, dispersion=dispersion, **NB, **options),
        gslfast.fit(table, 2, **options),
    )
    assert (fit.status, fit.objective) == ("converged", pytest.approx(poisson.objective, rel=1e-8))
    assert_allclose(fit.f, poisson.f, atol=1e-8)
    assert_allclose(fit.fitted(), poisson.fitted(), rtol=1e-8)


def test_the_measures_follow_their_definitions_and_poissons_own_are_null():
    counts = clumped(0, 0.5, 9, 7)
    fit = gslfast.fit(counts, 1, dispersion=0.5, ridge=1, **NB)
    mean, p = fit.fitted().to_numpy(), counts / counts.sum()
    q, positive = mean / mean.sum(), counts > 0
    assert abs(mean.sum() / counts.sum() - 1) > 1e-3
    assert_allclose(fit.joint(), q)
    assert fit.kl == pytest.approx(p[positive] @ np.log(p[positive] / q[positive]))
    assert fit.dissimilarity == pytest.approx(abs(p - q).sum() / 2)
    assert fit.mutual_information == pytest.approx(gslfast.fit(counts, 0).kl)
    assert fit.objective == pytest.approx(fit.deviance / (2 * counts.sum()) + fit.penalty)
    assert (fit.residuals("deviance") ** 2).sum(axis=None) == pytest.approx(fit.deviance)
    assert_allclose(fit.residuals(), (counts - mean) / np.sqrt(mean + 0.5 * mean**2))
    assert {fit.pythagorean_residual, fit.explained, fit.first_kl, fit.log_likelihood} == {None}
    assert (fit.certified, fit.lower_bound) == (False, 0)


def test_huge_counts_converge_to_the_gamma_fit():
    counts = clumped(1, 0.3, 9, 7) + 1
    fits = [gslfast.fit(counts * scale, 1, dispersion=0.3, **NB) for scale in (1e7, 1e13)]
    assert [fit.status for fit in fits] == ["converged"] * 2
    assert_allclose(fits[0].f, fits[1].f, atol=1e-6)
    relative = counts * 1e13 / fits[1].fitted().to_numpy() - 1
    assert_allclose([*relative.sum(axis=0), *(relative @ fits[1].g[1])], 0, atol=1e-9)


def test_weighted_counts_are_fitted_as_what_they_are_worth():
    counts = clumped(2, 0.5, 9, 7) + 1
    expected = gslfast.fit(counts, 1, dispersion=0.5, **NB)
    fit = gslfast.fit(counts / counts.sum(), 1, dispersion=0.5, effective_n=counts.sum(), **NB)
    assert fit.deviance == pytest.approx(expected.deviance)
    assert_allclose(fit.residuals(), expected.residuals(), atol=1e-8)
    with pytest.raises(gslfast.InputError, match="probabilities has none"):
        gslfast.fit(counts / counts.sum(), 1, dispersion=0.5, **NB)


def test_the_dispersion_is_estimated_for_each_table_and_gives_its_fit():
    dispersions = [0.3, 0.3, 1.5, 1.5]
    stack = np.array([clumped(seed, each) for seed, each in enumerate(dispersions)])
    rows = gslfast.fit_many(stack, 1, ridge=1, **NB)
    assert_allclose(rows["dispersion"], dispersions, rtol=0.25)
    fit = gslfast.fit(stack[2], 1, ridge=1, **NB)
    given = gslfast.fit(stack[2], 1, ridge=1, dispersion=fit.dispersion, **NB)
    assert [fit.dispersion, given.objective] == pytest.approx(
        rows.loc[2, ["dispersion", "objective"]].tolist()
    )


def test_a_table_in_sparse_memory_gets_the_fit_of_the_dense_one(monkeypatch):
    counts, dose = clumped(8, 0.5), np.linspace(-1, 1, 30)
    excluded = np.eye(30, 20, dtype=bool)
    options = {"ridge": 1, "exclude": excluded, "row_covariates": dose, "starts": 1, **NB}
    dense = gslfast.fit(counts, 1, **options)
    monkeypatch.setattr(Model, "is_dense", False)
    monkeypatch.setattr(Model, "suits_newton", False)
    sparse = gslfast.fit(csr_array(counts), 1, **options)
    assert (dense.status, sparse.status) == ("converged", "converged")
    assert dense.trace is None and sparse.trace is not None, "only L-BFGS leaves a trace"
    assert sparse.dispersion == pytest.approx(0.5, rel=0.25)
    assert sparse.dispersion == pytest.approx(dense.dispersion, rel=1e-4)
    assert sparse.deviance == pytest.approx(dense.deviance, rel=1e-4)
    assert_allclose(sparse.f, dense.f, atol=1e-4)
    assert_allclose(sparse.row_covariate_effects, dense.row_covariate_effects, atol=1e-4)
    # The likelihood equations of the unpenalised parameters hold in the kept cells.
    mean = sparse.fitted().to_numpy()
    slopes = np.where(excluded, 0, (counts - mean) / (1 + sparse.dispersion * mean))
    assert_allclose([*slopes.sum(axis=0), *slopes.sum(axis=1), *(dose @ slopes)], 0, atol=1e-5)


def test_a_table_too_small_to_estimate_it_asks_for_the_dispersion(example):
    with pytest.raises(gslfast.InputError, match="too few degrees of freedom to estimate the dispersion"):
        gslfast.fit(example("caith"), 1, **NB)
    assert gslfast.fit_many([example("caith")], 1, **NB)["status"][0] == "failed"


def test_a_saved_fit_keeps_its_likelihood(tmp_path):
    fit = gslfast.fit(clumped(3, 1), 1, **NB)
    fit.save(tmp_path / "fit.npz")
    loaded = gslfast.Fit.load(tmp_path / "fit.npz")
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.residuals("deviance"), fit.residuals("deviance"))


def test_the_summary_names_the_likelihood_and_common_zeros_get_the_ridge_at_once():
    counts = clumped(4, 3)
    fit = gslfast.fit(counts, 1, **NB)
    assert (counts == 0).mean() > 0.1 and fit.ridge > 0 and fit.status == "converged"
    assert "negative binomial" in repr(fit) and "Pythagorean" not in repr(fit)


@pytest.mark.parametrize("ridge", [0, 2])
def test_a_tables_own_lines_get_their_scores(ridge):
    counts, covariates = clumped(5, 0.4) + 1, np.arange(30) % 4
    fit = gslfast.fit(counts, 1, dispersion=0.4, ridge=ridge, row_covariates=covariates, **NB)
    assert_allclose(fit.score_rows(counts, covariates=covariates), fit.f, atol=1e-7)
    assert_allclose(fit.score_columns(counts), fit.g, atol=1e-7)


def test_choose_k_finds_the_rank_and_the_bootstrap_the_errors():
    counts, noise = clumped(6, 0.3), {"noise": np.random.default_rng(0).normal(size=(30, 20))}
    choice = gslfast.choose_k(counts, 2, starts=2, **NB)
    assert choice["held_out_kl"].idxmin() == 1 and choice["p_value"].isna().all()
    fit = gslfast.fit(counts, 1, cell_covariates=noise, starts=2, **NB)
    assert_allclose(gslfast.bootstrap(fit, 150).coefficients["se"], fit.coefficients["se"], rtol=0.2)


def test_the_ridge_can_be_chosen_and_parameters_assessed():
    counts = clumped(7, 0.5)
    fit = gslfast.fit(counts, 1, ridge="auto", starts=2, **NB)
    assert fit.status == "converged" and fit.ridge in fit.ridge_path["ridge"].to_numpy()
    a, b = np.log(fit.row_marginal) - fit.alpha, np.log(fit.column_marginal) - fit.beta
    assessed = gslfast.assess(counts, fit.f, fit.g, a, b, ridge=fit.ridge, dispersion=fit.dispersion, **NB)
    assert (assessed.status, assessed.objective) == ("converged", pytest.approx(fit.objective))
    estimated = gslfast.assess(counts, fit.f, fit.g, a, b, ridge=fit.ridge, **NB)
    assert estimated.dispersion == pytest.approx(fit.dispersion, rel=0.02)
