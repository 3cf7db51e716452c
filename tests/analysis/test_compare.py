"""Deviances are gnm's, with Diag(row, col) for an excluded diagonal."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.stats import nbinom, poisson

import gslfast
from benchmarks.inference import clumped_table

DIAGONAL = np.eye(8, dtype=bool)


def test_fits_with_and_without_the_diagonal_share_one_n(mobility):
    counts = np.asarray(mobility.table)
    blanked = gslfast.fit(np.where(DIAGONAL, np.nan, counts), 1, exclude="diagonal")
    table = gslfast.compare({"off": mobility, "whole": gslfast.fit(csr_array(counts), 0), "blank": blanked})
    assert table.index.tolist() == ["off", "whole", "blank"] and table["df"].tolist() == [28, 49, 28]
    assert_allclose(table["deviance"], [29.14915, 954.4892, 29.14915], rtol=1e-6)
    assert_allclose(table["bic"], table["deviance"] - np.array([28, 49, 28]) * np.log(3498))
    independent = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / 3498
    misplaced = [np.nansum(abs(mobility.residuals("raw"))), abs(counts - independent).sum()]
    assert_allclose(table["dissimilarity"][:2], np.divide(misplaced, 2 * 3498))


def test_alone_a_fit_keeps_its_own_statistics(mobility):
    names = ["deviance", "df", "p_value", "aic", "bic", "dissimilarity"]
    row = gslfast.compare({"only": mobility}).loc["only"]
    assert row[names].tolist() == pytest.approx([getattr(mobility, name) for name in names])
    assert row["n"] == 3498 - np.trace(mobility.table.values)


def test_all_margins_give_the_whole_tables_weights_and_n(mobility):
    fit, counts = (
        gslfast.fit(mobility.table, 1, exclude="diagonal", margins="all"),
        np.asarray(mobility.table),
    )
    rows, columns = counts.sum(axis=1) / 3498, counts.sum(axis=0) / 3498
    variances = np.cov(mobility.f[1], aweights=rows, ddof=0) * np.cov(mobility.g[1], aweights=columns, ddof=0)
    assert fit.phi[1] == pytest.approx(variances**0.5) and abs(rows @ fit.f[1]) < 1e-12
    assert fit.bic == pytest.approx(29.14915280 - 28 * np.log(3498))
    assert gslfast.compare({"only": fit})["bic"]["only"] == pytest.approx(fit.bic)
    assert_allclose(fit.fitted(), mobility.fitted())


def test_the_log_likelihood_is_that_of_the_kept_counts(mobility):
    counts, q = np.asarray(mobility.table)[~DIAGONAL], mobility.joint().to_numpy()[~DIAGONAL]
    assert mobility.log_likelihood == pytest.approx(counts @ np.log(q))


def test_a_penalised_fit_has_a_row_without_tests(health):
    table = gslfast.compare({"plain": health, "ridge": gslfast.fit(health.table, 1, ridge=1)})
    assert table.loc["ridge", ["df", "p_value", "aic", "bic"]].isna().all()
    assert table.loc["ridge", ["deviance", "dissimilarity"]].notna().all() and table["df"]["plain"] == 8


def test_fits_of_other_tables_are_refused(health, caith):
    counts = np.asarray(health.table)
    for other, cause in [
        (caith, "shape"),
        (gslfast.fit(counts[::-1], 0), "other counts"),
        (gslfast.fit(counts * (counts > 21), 0), "other counts"),
        (gslfast.fit(counts, 0, effective_n=100), "effective_n"),
        (counts, "'other' is a ndarray"),
    ]:
        with pytest.raises(gslfast.InputError, match=cause):
            gslfast.compare({"health": health, "other": other})
    with pytest.raises(gslfast.InputError, match="dictionary"):
        gslfast.compare([health])


def test_layers_are_compared_over_all_their_cells(mobility):
    counts = np.asarray(mobility.table)
    layers = np.array([counts, 2 * counts])
    fits = {
        "common": gslfast.fit_layers(layers, 1, "common", exclude="diagonal"),
        "separate": gslfast.fit_layers(layers, 0, "separate"),
    }
    table = gslfast.compare(fits)
    assert table["n"].tolist() == [3 * 3498] * 2 and table["df"].tolist() == [28 + 41, 2 * 49]
    assert_allclose(
        table["bic"], 3 * np.array([29.14915, 954.4892]) - [69, 98] * np.log([3 * 3498]), rtol=1e-6
    )
    misplaced = np.nansum(abs(mobility.residuals("raw"))) / 2 / 3498
    assert table["dissimilarity"]["common"] == pytest.approx(misplaced)
    with pytest.raises(gslfast.InputError, match="shape"):
        gslfast.compare(fits | {"one": mobility})
    with pytest.raises(gslfast.InputError, match="one layer of a joint fit"):
        gslfast.bootstrap(next(iter(fits["common"].fits.values())))


def test_all_margins_give_logmults_dissimilarity(mobility):
    fit = gslfast.fit(mobility.table, 1, exclude="diagonal", margins="all")
    assert fit.dissimilarity == pytest.approx(0.0241, abs=5e-5)
    assert gslfast.compare({"only": fit})["dissimilarity"]["only"] == pytest.approx(fit.dissimilarity)


def test_criteria_of_clumped_counts_are_those_of_the_negative_binomial():
    counts, mask = clumped_table(0, 0.3, (20, 20))[0], np.eye(20, dtype=bool)
    fits = {k: gslfast.fit(counts, k, starts=1, exclude=mask if k else None) for k in (0, 1)}
    table = gslfast.compare(fits)
    for k, fit in fits.items():
        means = fit.fitted().where(lambda fitted: fitted.notna(), counts)
        likelihood = nbinom.logpmf(counts, 1 / fit.dispersion, 1 / (1 + fit.dispersion * means))
        lost = 2 * (poisson.logpmf(counts, counts) - likelihood)
        assert table["aic"][k] == pytest.approx(lost.sum() - 2 * fit.df)
        assert table["bic"][k] == pytest.approx(lost.sum() - np.log(counts.sum()) * fit.df)
        assert fit.aic == pytest.approx(lost[~mask if k else ...].sum() - 2 * fit.df)
    assert table["p_value"].isna().all() and table["dispersion"][0] > table["dispersion"][1]
    assert gslfast.fit(counts * 1000, 0).bic == pytest.approx(fits[0].bic)


def test_a_dispersion_of_0_keeps_the_classical_tests_of_a_large_table():
    fit = gslfast.fit(clumped_table(0, 0)[0], 2, starts=1, dispersion=0)
    assert fit.aic == fit.deviance - 2 * fit.df and 0 < fit.p_value < 1
    assert gslfast.fit(fit.table, 2, starts=1, dispersion=1e-12).aic == pytest.approx(fit.aic)
