import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import gslfast
from gslfast.analysis.choose_k import split
from gslfast.randomness import counts_generator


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


def test_held_out_kl_of_independence_has_a_closed_form(example):
    counts = np.asarray(example("hair_eye"))
    expected = []
    for fold in split(counts.ravel(), 3, counts_generator(7)):
        held, rest = fold.reshape(4, 4) / fold.sum(), counts - fold.reshape(4, 4)
        q = np.outer(rest.sum(axis=1), rest.sum(axis=0)) / rest.sum() ** 2
        expected.append(sum(p * np.log(p / each) for p, each in zip(held.flat, q.flat, strict=True) if p))
    for table in (counts, csr_array(counts)):
        assert gslfast.choose_k(table, [0], folds=3, seed=7)["held_out_kl"][0] == pytest.approx(
            np.mean(expected)
        )


def test_folds_share_out_every_observation_evenly():
    counts = np.array([100_000, 0.5, 7.25])
    folds = np.array(list(split(counts, 4, counts_generator(0))))
    assert folds.sum(axis=0).tolist() == counts.tolist() and (folds >= 0).all()
    assert_allclose(folds[:, 0], 25_000, rtol=0.02)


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
