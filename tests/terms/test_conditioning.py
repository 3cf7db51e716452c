"""No origin, unit or correlation of a term's values may cost the fit its digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gslfast

RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(40 * np.exp(0.5 * RANDOM.normal(size=(8, 7))))
# Small whole numbers, so that the transformed values below are exact.
VALUES = {
    "row_covariates": RANDOM.integers(-2, 3, (8, 2)) * 1.0,
    "column_covariates": RANDOM.integers(-2, 3, (7, 2)) * 1.0,
    "row_features": RANDOM.integers(-2, 3, (8, 2)) * 1.0,
    "cell_covariates": RANDOM.integers(-2, 3, (8, 7, 2)) * 1.0,
}
TRANSFORMS = {
    "far origin": lambda values: values + 1.7e9,
    "collinear": lambda values: values @ [[1, 1], [0, 2.0**-23]],
}


def options_of(values):
    return values | {
        "cell_covariates": dict(zip("st", np.moveaxis(values["cell_covariates"], 2, 0), strict=True))
    }


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("k", [0, 1])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_values_with_the_same_span_give_the_same_fit(transform, k, tmp_path):
    options = options_of({name: TRANSFORMS[transform](values) for name, values in VALUES.items()})
    expected, fit = gslfast.fit(COUNTS, k, **options_of(VALUES)), gslfast.fit(COUNTS, k, **options)
    assert (fit.status, fit.certified, fit.df) == ("converged", expected.certified, expected.df)
    assert fit.kl == pytest.approx(expected.kl, rel=1e-7)
    assert_allclose(fit.f, expected.f, atol=1e-6)
    fit.save(tmp_path / "fit.npz")
    for each in fit, gslfast.Fit.load(tmp_path / "fit.npz"):
        assert_allclose(each.fitted(), expected.fitted(), rtol=1e-6)
        assert each.joint().sum(axis=None) == pytest.approx(1, abs=1e-12)
    [row] = gslfast.fit_many([COUNTS], k, **options).to_dict("records")
    assert (row["status"], row["kl"]) == ("converged", pytest.approx(expected.kl, rel=1e-7))


def test_the_reported_parameters_give_the_fit_in_the_users_units():
    values = {name: 3 * each + 5 for name, each in VALUES.items()}
    fit = gslfast.fit(COUNTS, 1, **options_of(values), exclude=np.eye(8, 7, dtype=bool))
    Z, W = values["row_covariates"], values["column_covariates"]
    B, A = fit.row_covariate_effects.to_numpy(), fit.column_covariate_effects.to_numpy()
    log_ratio = fit.f.to_numpy() @ fit.g.to_numpy().T - np.add.outer(
        fit.alpha.to_numpy(), fit.beta.to_numpy()
    )
    log_ratio += Z @ B.T + A @ W.T + values["cell_covariates"] @ fit.coefficients["estimate"].to_numpy()
    q = np.outer(fit.row_marginal, fit.column_marginal) * np.exp(log_ratio)
    assert_allclose(q * (1 - np.eye(8, 7)), fit.joint())
    assert_allclose(np.column_stack([np.ones(8), Z]).T * fit.row_marginal.to_numpy() @ A, 0, atol=1e-10)
    assert_allclose(fit.column_marginal.to_numpy() @ B, 0, atol=1e-10)


def test_a_copy_at_another_origin_is_redundant_though_rounding_parts_them():
    times = 1.7e9 + RANDOM.normal(size=8)
    noisy_copy = times - 1.7e9 + 1e-7 * RANDOM.normal(size=8)
    with pytest.warns(gslfast.InputWarning, match="left out of row_covariates.*: 'x2'"):
        gslfast.fit(COUNTS, 0, row_covariates=np.column_stack([times, noisy_copy]))


@pytest.mark.parametrize("ridge", [0, 0.01])
def test_a_tables_own_rows_get_their_scores_far_from_the_origin(ridge):
    covariates, offset = VALUES["row_covariates"] + 1e5, 1000 + 4 * VALUES["cell_covariates"][:, :, 0]
    fit = gslfast.fit(COUNTS, 1, row_covariates=covariates, offset=offset, ridge=ridge)
    assert_allclose(fit.score_rows(COUNTS, covariates=covariates, offset=offset), fit.f, atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_scores_that_must_undo_a_wide_offset_are_found_in_either_orientation(seed):
    random = np.random.default_rng(seed)
    offset = 20 * random.normal(size=(5, 2)) @ random.normal(size=(2, 7))
    table = np.outer(random.integers(1, 9, 5), random.integers(1, 9, 7))  # the exact fit cancels the offset
    for turn in np.asarray, np.transpose:
        assert gslfast.fit(turn(table), 2, offset=turn(offset), starts=2).kl < 1e-12
