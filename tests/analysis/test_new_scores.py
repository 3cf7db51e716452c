import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import gslfast


def frame(fit):
    return pd.DataFrame(np.asarray(fit.table), fit.table.rows, fit.table.columns)


@pytest.mark.parametrize("options", [{}, {"smoothing": 0.05}, {"weights": "none"}])
def test_the_tables_own_rows_and_columns_get_their_scores(example, options):
    fit = gslfast.fit(example("caith"), 2, **options)
    assert_allclose(fit.score_rows(fit.table), fit.f, atol=1e-6)
    assert_allclose(fit.score_columns(csr_array(fit.table.values)), fit.g, atol=1e-6)


@pytest.mark.filterwarnings("error")
@given(st.lists(st.floats(-4, 4), min_size=2, max_size=2))
def test_a_row_made_from_scores_gives_them_back(caith, scores):
    row = caith.column_marginal * np.exp(caith.g @ np.array(scores) - caith.beta)
    assert_allclose(caith.score_rows(row).iloc[0], scores, atol=1e-6)


def test_columns_are_matched_by_label(caith):
    shuffled = frame(caith).iloc[:, ::-1].assign(green=7)
    with pytest.warns(gslfast.InputWarning, match="green"):
        assert_allclose(caith.score_rows(shuffled), caith.f, atol=1e-6)
    with pytest.raises(gslfast.InputError, match="absent: 'fair'"):
        caith.score_rows(frame(caith).add_suffix("!"))
    with pytest.raises(gslfast.InputError, match="5 columns, not 3"):
        caith.score_rows([1, 2, 3])


def test_unknown_cells_are_left_out(mobility):
    counts = frame(mobility).mask(np.eye(8, dtype=bool))
    assert_allclose(mobility.score_rows(counts), mobility.f, atol=1e-6)
    assert_allclose(mobility.score_columns(counts), mobility.g, atol=1e-6)


def test_rows_without_finite_scores_are_nan(health):
    with pytest.warns(gslfast.InputWarning, match="'0', '1'"):
        scores = health.score_rows([[9, 0, 0, 0], [0, 0, 0, 0], [0, 9, 0, 0]])
    assert scores[1].isna().tolist() == [True, True, False]


def test_dimensions_that_the_fit_does_not_use_score_zero(example):
    fit = gslfast.fit(example("caith"), 4)
    assert_allclose(fit.score_rows(fit.table), fit.f, atol=1e-6)
    assert gslfast.fit(example("caith"), 0).score_rows([1, 2, 3, 4, 5]).shape == (1, 0)


@pytest.mark.parametrize("options", [{}, {"smoothing": 0.1}, {"smoothing": 0.1, "ridge": 5}])
@pytest.mark.parametrize("form", [np.asarray, csr_array, lambda table: table])
def test_the_tables_own_lines_keep_their_excluded_cells_out(mobility, form, options):
    table = form(mobility.table.values) if form is csr_array else form(mobility.table)
    fit = gslfast.fit(table, 1, exclude="diagonal", **options)
    assert_allclose(fit.score_rows(table), fit.f, atol=1e-6)
    assert_allclose(fit.score_columns(table), fit.g, atol=1e-6)
    assert_allclose(fit.score_rows(mobility.table.values[[5, 2]]), fit.f.iloc[[5, 2]], atol=1e-6)


def test_other_rows_of_the_same_shape_lose_no_cell(mobility):
    fit, new = gslfast.fit(mobility.table.values, 1, exclude="diagonal"), mobility.table.values + 1
    assert_allclose(fit.score_rows(new), np.vstack([fit.score_rows(row) for row in new]), atol=1e-9)


def test_what_anndata_lacks_is_unknown_but_an_absent_word_is_zero(caith):
    whole = frame(caith)
    part, absent = whole.drop(columns="dark"), whole.columns == "dark"
    with pytest.warns(gslfast.InputWarning, match="unknown: 'dark'"):
        cells = caith.score_rows(anndata.AnnData(part))
    with pytest.warns(gslfast.InputWarning, match="zero: 'dark'"):
        documents = caith.score_rows(part)
    assert_allclose(cells, caith.score_rows(whole.assign(dark=np.nan)))
    assert_allclose(documents, caith.score_rows(whole * ~absent))
    assert abs(cells - documents).max(axis=None) > 0.1


@pytest.mark.parametrize("options", [{}, {"ridge": 3, "effective_n": 900}])
def test_a_negative_binomial_fit_scores_by_its_own_likelihood(example, options):
    fit = gslfast.fit(example("caith"), 1, likelihood="negative_binomial", dispersion=0.05, **options)
    assert_allclose(fit.score_rows(fit.table), fit.f, atol=1e-5)
    assert_allclose(fit.score_columns(fit.table), fit.g, atol=1e-5)
