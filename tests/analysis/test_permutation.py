import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import gslfast
from benchmarks.inference import clumped_table


def sites(seed, effect=0.0):
    """Return clumped counts of 40 sites, and a sheet whose `shade` goes with `wet` and has this effect."""
    rng = np.random.default_rng(seed)
    wet, hidden = rng.normal(size=(2, 40))
    shade = wet + rng.normal(size=40)
    slopes = rng.normal(size=(3, 15)) * [[0.7], [0.7], [effect]]
    means = np.exp(2 + rng.normal(0, 0.7, (40, 1)) + np.column_stack([wet, hidden, shade]) @ slopes)
    sheet = pd.DataFrame({"wet": wet, "shade": shade, "soil": rng.permutation(list("abc") * 14)[:40]})
    return rng.poisson(rng.gamma(3, means / 3)), sheet


def test_a_variable_that_only_goes_with_a_real_one_passes_at_the_nominal_rate():
    p_values = []
    for seed in range(60):
        counts, sheet = sites(seed)
        fit = gslfast.fit(counts, 0, row_covariates=sheet, dispersion=0.3)
        p_values += [gslfast.permutation_test(fit, name, 99).p_value for name in ("shade", "soil")]
    assert np.mean(np.less_equal(p_values, 0.05)) <= 0.1 and 0.4 < np.mean(p_values) < 0.6


@pytest.mark.parametrize(("k", "option"), [(0, "row_covariates"), (1, "row_covariates"), (2, "row_features")])
def test_a_real_variable_is_found(k, option):
    counts, sheet = sites(0, effect=0.5)
    fit = gslfast.fit(counts, k, starts=1, **{option: sheet})
    assert all(gslfast.permutation_test(fit, name).p_value < 0.01 for name in ("wet", "shade"))


def test_free_scores_sharpen_the_test_of_a_weak_covariate():
    counts, sheet = sites(1, effect=0.15)
    blunt, sharp = (gslfast.fit(counts, k, starts=1, row_covariates=sheet[["wet", "shade"]]) for k in (0, 1))
    assert gslfast.permutation_test(sharp, "shade").p_value < gslfast.permutation_test(blunt, "shade").p_value


def test_the_statistic_and_p_value_are_those_of_all_the_permutations(health):
    counts, z = health.table.values, np.array([1.0, 3, 2, 9, 4, 4.5])
    means = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    residuals = (counts - means) / np.sqrt(means)

    def statistic(values):
        explained = sum(np.corrcoef(values, column)[0, 1] ** 2 for column in residuals.T)
        return explained / ((4 - explained) / (6 - 2))

    exact = np.mean([statistic(each) >= statistic(z) - 1e-12 for each in itertools.permutations(z)])
    test = gslfast.permutation_test(gslfast.fit(counts, 0, row_covariates=z), "x1", 20_000)
    assert test.statistic == pytest.approx(statistic(z)) and test.p_value == pytest.approx(exact, abs=0.01)
    assert "'x1'" in repr(test) and len(test.null_statistics) == 20_000


@pytest.mark.filterwarnings("ignore:empty")
def test_columns_sparse_tables_and_empty_lines_get_the_same_test():
    counts, sheet = sites(0, effect=0.1)
    mask = np.eye(40, 15, dtype=bool)
    expected = gslfast.permutation_test(gslfast.fit(counts, 0, row_covariates=sheet, exclude=mask), "shade")
    padded = csr_array(np.pad(counts.T + 50 * mask.T, (0, 1)))
    longer = pd.concat([sheet, sheet[:1]], ignore_index=True)
    fit = gslfast.fit(padded, 0, column_covariates=longer, exclude=np.pad(mask.T, (0, 1)))
    found = gslfast.permutation_test(fit, "shade")
    assert (found.statistic, found.p_value) == pytest.approx((expected.statistic, expected.p_value), rel=1e-4)


def test_a_feature_is_tested_through_the_other_sides_features():
    counts, means = clumped_table(0, 0)
    truth = gslfast.fit(means, 2, starts=1, dispersion=0)
    unrelated = np.random.default_rng(0).normal(size=(20, 1))
    unrelated -= truth.g.to_numpy() @ np.linalg.lstsq(truth.g, unrelated)[0]

    def statistic(traits):
        fit = gslfast.fit(counts, 1, row_features=truth.f[1].rename("z"), column_features=traits, starts=1)
        return gslfast.permutation_test(fit, "z", 9).statistic

    assert statistic(truth.g[1]) > 10 * statistic(unrelated)


def test_what_cannot_be_tested_is_refused(health):
    counts, sheet = sites(0)
    with pytest.warns(gslfast.InputWarning, match="left out"):
        fit = gslfast.fit(counts, 0, row_covariates=sheet.assign(dry=-sheet["wet"]))
    for arguments, cause in [
        ((fit, "dry"), "other variables hold it"),
        ((fit, "shad"), "did you mean 'shade'"),
        ((fit, "shade", 0), "permutations must be at least 1"),
        ((health, "wet"), "needs a fit with covariates"),
        ((counts, "wet"), "result of gslfast.fit"),
    ]:
        with pytest.raises(gslfast.InputError, match=cause):
            gslfast.permutation_test(*arguments)


def test_water_matters_to_mites_and_noise_does_not(data_folder):
    counts = pd.read_csv(data_folder / "overdispersed/mite.csv", index_col=0)
    water = pd.read_csv(data_folder / "overdispersed/mite_environment.csv", index_col=0)["WatrCont"]
    assert gslfast.permutation_test(gslfast.fit(counts, 0, row_covariates=water), "WatrCont").p_value == 0.001
    without = gslfast.fit(counts, 0)
    fits = [gslfast.fit(counts, 0, row_covariates=z) for z in np.random.default_rng(0).normal(size=(25, 70))]
    assert sum(gslfast.permutation_test(fit, "x1", 99).p_value <= 0.05 for fit in fits) <= 3
    assert sum(fit.aic < without.aic for fit in fits) <= 8
