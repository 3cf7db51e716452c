import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gslfast
from gslfast.analysis import resampling
from gslfast.analysis.folder import write_analysis
from gslfast.analysis.options import AnalysisOptions


@pytest.fixture(scope="module")
def sparse_counts():
    random = np.random.default_rng(0)
    return random.poisson(1.2 * np.exp(0.7 * random.normal(size=(14, 2)) @ random.normal(size=(2, 10))))


@pytest.fixture(scope="module")
def chosen(sparse_counts):
    return gslfast.fit(sparse_counts, 3, ridge="auto")


def test_what_a_penalty_breaks_is_null_and_said(chosen):
    assert (chosen.df, chosen.p_value, chosen.aic, chosen.bic) == (None,) * 4
    text = " ".join(repr(chosen).split())
    for part in (
        f"ridge {chosen.ridge:g} with unit weights, chosen",
        "no df",
        "bound on objective",
        "Values tried",
    ):
        assert part in text
    assert "None" not in text


@pytest.mark.parametrize(
    "options",
    [
        {"ridge": 3},
        {"ridge": 12},  # which switches a dimension off
        {"ridge": 3, "weights": "uniform", "smoothing": 0.1},
        {"ridge": 0.1, "ridge_weights": "counts"},
    ],
)
def test_the_tables_own_lines_get_their_penalised_scores(sparse_counts, options):
    fit = gslfast.fit(sparse_counts, 3, **options)
    assert fit.phi[1] > 0.05
    assert_allclose(fit.score_rows(sparse_counts), fit.f, atol=1e-5)
    assert_allclose(fit.score_columns(sparse_counts), fit.g, atol=1e-5)


def test_a_ridge_gives_finite_scores_to_a_row_with_one_count(chosen):
    assert np.isfinite(chosen.score_rows(np.eye(10))).all(axis=None)


def test_a_huge_ridge_scores_everything_zero(sparse_counts):
    fit = gslfast.fit(sparse_counts, 2, ridge=1e300)
    assert_allclose(fit.score_rows(sparse_counts), 0, atol=1e-6)
    assert_allclose(gslfast.bootstrap(fit, 10).phi, 0, atol=1e-9)
    assert fit.biplot()._repr_png_()


def test_replicates_take_the_chosen_value(chosen, sparse_counts):
    drawn = resampling.sampler_for(chosen, 0).stack(3)
    for table, phi in zip(drawn, gslfast.bootstrap(chosen, 3, align="rotation").draws["phi"], strict=True):
        assert_allclose(phi, gslfast.fit(table, 3, ridge=chosen.ridge).phi, atol=1e-6)


def test_choose_k_with_a_ridge_goes_by_the_held_out_counts(sparse_counts):
    choice = gslfast.choose_k(sparse_counts, 2, ridge=2)
    assert choice[["df", "p_value", "aic", "bic"]][1:].isna().all(axis=None)
    assert choice["ridge"].tolist() == [2, 2, 2]
    assert choice["held_out_kl"].idxmax() == 0
    assert choice["held_out_kl"][2] < gslfast.choose_k(sparse_counts, [2], ridge=1e-3)["held_out_kl"][0]


def test_the_path_is_drawn_with_its_choice(chosen, health):
    path, mark = chosen.ridge_plot().axes[0].lines
    assert_allclose(path.get_xydata(), chosen.ridge_path[["ridge", "held_out_kl"]])
    assert mark.get_xdata()[0] == chosen.ridge == path.get_xdata()[path.get_ydata().argmin()]
    with pytest.raises(gslfast.InputError, match="auto"):
        health.ridge_plot()


def test_the_folder_has_the_path_and_the_saved_fit_its_ridge(tmp_path, chosen, sparse_counts):
    write_analysis([gslfast.fit(sparse_counts, 0, ridge="auto"), chosen], tmp_path, AnalysisOptions(folds=2))
    assert_allclose(pd.read_csv(tmp_path / "k3/ridge_path.csv"), chosen.ridge_path)
    assert (tmp_path / "k3/ridge_path.png").exists()
    assert "Lowest: held_out_kl at k = 3." in (tmp_path / "summary.txt").read_text()
    again = gslfast.Fit.load(tmp_path / "k3/fit.npz")
    assert again.options.ridge == "auto" and repr(again) == repr(chosen)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_empty_new_row_has_no_scores_under_a_ridge_either(chosen):
    with pytest.warns(gslfast.InputWarning, match="no finite scores"):
        assert chosen.score_rows([[0] * 10, [1] * 10])[1].isna().tolist() == [True, False]
