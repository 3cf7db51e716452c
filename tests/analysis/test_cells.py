"""R values: gnm(Freq ~ row + col + Mult(row, col), family = poisson, tolerance = 1e-10)."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import gslfast


def test_fitted_counts_and_residuals_match_gnm(health):
    assert_allclose(health.fitted().loc["A"], [63.4243391, 97.1761888, 55.5275309, 45.8719411], rtol=1e-7)
    assert_allclose(health.residuals().loc["A"], [0.07228343, -0.32220063, 0.33180023, 0.01890759], atol=1e-7)
    deviance_residuals = [0.07217449, -0.32398015, 0.32938248, 0.01889880]
    assert_allclose(health.residuals("deviance").loc["A"], deviance_residuals, atol=1e-7)
    assert_allclose(health.residuals("raw").loc["A", "well"], 64 - 63.4243391, atol=1e-6)


def test_conditionals_are_the_joint_over_a_marginal(caith):
    q = caith.joint().to_numpy()
    assert_allclose(caith.conditional("row"), q / q.sum(axis=1, keepdims=True))
    assert_allclose(caith.conditional("column"), q / q.sum(axis=0))
    assert caith.conditional("row", ["dark", "blue"]).index.tolist() == ["dark", "blue"]
    assert_allclose(caith.conditional("column", "red")["red"], q[:, 1] / q[:, 1].sum())


def test_excluded_cells_are_left_out_of_counts_and_residuals(mobility):
    counts, diagonal = np.asarray(mobility.table), np.eye(8, dtype=bool)
    assert (mobility.joint().to_numpy()[diagonal] == 0).all()
    assert (mobility.fitted().isna().to_numpy() == diagonal).all()
    assert_allclose(mobility.fitted().sum(axis=1), (counts * ~diagonal).sum(axis=1))
    # gnm with Diag(row, col); the table has zero cells
    assert np.nansum(mobility.residuals("deviance") ** 2) == pytest.approx(29.14915280)


def test_weights_change_the_scores_and_not_the_fit(example, caith):
    unweighted = gslfast.fit(example("caith"), 2, weights="none")
    assert_allclose(caith.phi, [0.4943, 0.1099], atol=5e-5)
    assert_allclose(unweighted.phi, [3.0669, 0.3755], atol=5e-5)
    assert_allclose(unweighted.fitted(), caith.fitted())


@pytest.mark.parametrize("store", [np.array, csr_array])
def test_an_empty_row_has_no_mass(store):
    with pytest.warns(gslfast.InputWarning):
        fit = gslfast.fit(store(np.array([[9, 2, 1], [0, 0, 0], [3, 8, 2], [1, 3, 9]])), 1)
    assert fit.fitted().loc[1].tolist() == fit.residuals().loc[1].tolist() == [0, 0, 0]
    assert fit.conditional().loc[1].isna().all()
    assert (fit.residuals("deviance") ** 2).sum().sum() == pytest.approx(fit.deviance)


def test_a_missing_cell_is_predicted():
    counts = np.outer([1.0, 2, 3], [10, 20, 30])
    counts[1, 2] = np.nan
    cell = gslfast.fit(counts, 0, exclude=np.isnan(counts)).excluded_cells().loc[1, 2]
    assert np.isnan(cell["count"]) and cell["predicted"] == pytest.approx(60)


def test_unknown_names_are_refused(health):
    for call, cause in [
        (lambda: health.residuals("student"), "pearson"),
        (lambda: health.conditional("x"), "given"),
        (lambda: health.conditional("row", "Z"), "no row 'Z'"),
    ]:
        with pytest.raises(gslfast.InputError, match=cause):
            call()


def test_residuals_are_finite_where_fitted_counts_underflow():
    fit = gslfast.assess([[9, 1], [1, 9]], [[40], [-40]], [[40], [-40]])
    assert fit.residuals().iloc[0, 1] == np.finfo(float).max
    # 1 log(1 / (10 exp(−3200))) − 1, doubled
    assert fit.residuals("deviance").iloc[0, 1] ** 2 == pytest.approx(2 * (3200 - np.log(10) - 1))


@pytest.mark.filterwarnings("ignore:the counts have fractions")
def test_residuals_are_finite_for_counts_of_any_range(data_folder):
    fit = gslfast.fit(np.loadtxt(data_folder / "files/numerics/inf-residual.csv", delimiter=","), 1)
    assert all(np.isfinite(fit.residuals(kind)).all(axis=None) for kind in ("pearson", "deviance", "raw"))
