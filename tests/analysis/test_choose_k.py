import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

import gslfast
from benchmarks.inference import clumped_table


def test_the_analysis_of_association_matches_gnm(example):
    choice = gslfast.choose_k(example("mental_health"))
    assert choice["k"].tolist() == [0, 1, 2, 3]
    assert choice["df"].tolist() == [15, 8, 3, 0]
    assert_allclose(choice["deviance"], [47.41784679, 3.570562451, 0.5225353071, 0], atol=1e-7)
    assert choice["p_value"][1] == pytest.approx(0.893644835)  # 1 - pchisq(deviance(rc), 8)
    assert np.isnan(choice["p_value"][3])
    assert choice["aic"][1] - choice["aic"][0] == pytest.approx(-29.8472843)  # AIC(rc) - AIC(independence)
    assert choice["bic"][1] == pytest.approx(3.570562451 - 8 * np.log(1660))
    assert_allclose(
        choice["explained"], [0, 1 - 3.570562451 / 47.41784679, 1 - 0.5225353071 / 47.41784679, 1], atol=1e-8
    )


def test_held_out_kl_finds_a_planted_rank():
    random = np.random.default_rng(0)
    weights = np.exp(0.5 * random.normal(size=(12, 2)) @ random.normal(size=(2, 10)))
    counts = random.poisson(20_000 * weights / weights.sum())
    choice = gslfast.choose_k(counts, range(4), starts=4)
    assert choice["held_out_kl"].idxmin() == choice["bic"].idxmin() == 2
    assert choice["kl"].is_monotonic_decreasing


def test_clumped_counts_do_not_pass_for_further_dimensions():
    tables = [clumped_table(seed, 0.1, (30, 15), level=3.5)[0] for seed in range(5)]
    choices = [gslfast.choose_k(counts, [1, 2, 4], starts=1, max_iterations=30) for counts in tables]
    chosen = [choice["k"][choice["held_out_kl"].idxmin()] for choice in choices]
    assert max(chosen) == 2 and chosen.count(2) >= 3
    assert choices[0]["p_value"].isna().all() and choices[0]["dispersion"][1] == pytest.approx(0.1, rel=0.3)


def test_a_dispersion_that_is_estimated_as_0_gives_no_p_value():
    counts = np.random.default_rng(0).binomial(40, 0.5, (16, 15))  # with half the variance of a Poisson
    estimated = gslfast.fit(counts, 0)
    assert (estimated.dispersion, estimated.p_value) == (0, None)
    assert gslfast.choose_k(counts, [0], folds=0)["p_value"].isna().all()
    for independent, df in ((gslfast.fit(counts, 0, dispersion=0), 210), (gslfast.fit(counts[:15], 0), 196)):
        assert independent.p_value == pytest.approx(chi2.sf(independent.deviance, df))


def test_taken_for_independent_the_same_counts_get_the_highest_k():
    counts = clumped_table(0, 0.1, (30, 15), level=3.5)[0]
    choice = gslfast.choose_k(counts, [2, 4], folds=2, starts=1, max_iterations=30, dispersion=0)
    assert choice["held_out_kl"].idxmin() == choice["aic"].idxmin() == 1 and "dispersion" not in choice


def test_zeros_do_not_make_the_held_out_kl_leap(example):
    losses = gslfast.choose_k(example("occupational_status"), range(1, 6), starts=2)["held_out_kl"]
    assert losses.max() < 1.2 * losses.min()


def test_statistics_that_need_counts_are_null_for_probabilities(example):
    counts = np.asarray(example("caith"))
    choice = gslfast.choose_k(counts / counts.sum(), 2)
    assert choice[["deviance", "p_value", "aic", "bic", "held_out_kl"]].isna().all(axis=None)
    assert choice[["kl", "df", "explained"]].notna().all(axis=None)


def test_excluded_cells_count_in_neither_df_nor_n(example):
    table = example("occupational_status")
    choice = gslfast.choose_k(table, 1, exclude="diagonal", folds=0)
    assert choice["df"].tolist() == [41, 28]
    off_diagonal = 3498 - np.trace(table.values)
    assert choice["bic"][1] == pytest.approx(29.14915280 - 28 * np.log(off_diagonal))


@pytest.mark.parametrize("arguments", [{"k": []}, {"k": -1}, {"k": [1.5]}, {"k": "two"}, {"folds": 1}])
def test_bad_arguments_are_refused(example, arguments):
    with pytest.raises(gslfast.InputError):
        gslfast.choose_k(example("caith"), **arguments)


def test_held_out_kl_follows_effective_n(example):
    counts = np.asarray(example("hair_eye"))
    plain, weighted = gslfast.choose_k(counts, 1), gslfast.choose_k(counts / 4, 1, effective_n=counts.sum())
    assert_allclose(weighted[["deviance", "bic", "held_out_kl"]], plain[["deviance", "bic", "held_out_kl"]])
