"""The oracle is Poisson regression on a design that is written out in full."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax, softmax

import gslfast
from gslfast.analysis.folder import write_analysis
from gslfast.analysis.options import AnalysisOptions

RANDOM = np.random.default_rng(1)
ROWS, COLUMNS = pd.Index(list("abcdefghi")), pd.Index(list("tuvwxyz"))
INTERACTION = 0.6 * RANDOM.normal(size=(9, 2)) @ RANDOM.normal(size=(2, 7))
COUNTS = pd.DataFrame(RANDOM.poisson(80 * np.exp(INTERACTION)), ROWS, COLUMNS)
GIVEN = {
    "offset": 0.3 * RANDOM.normal(size=(9, 7)),
    "row_covariates": pd.DataFrame({"age": RANDOM.normal(50, 9, 9), "site": list("npqnpqnpq")}, ROWS),
    "column_covariates": pd.Series(RANDOM.normal(size=7), COLUMNS, name="size"),
    "cell_covariates": {"noise": RANDOM.normal(size=(9, 7))},
    "row_features": pd.DataFrame(RANDOM.normal(3, 1, (9, 3)), ROWS, ["p", "q", "r"]),
    "column_features": pd.DataFrame(RANDOM.normal(size=(7, 2)), COLUMNS, ["s", "t"]),
}
LINEAR = ("offset", "row_covariates", "column_covariates", "cell_covariates")
Z = pd.get_dummies(GIVEN["row_covariates"], drop_first=True, dtype=float).to_numpy()
W = GIVEN["column_covariates"].to_numpy()[:, None]


def fit_with(k, *names, counts=COUNTS, **options):
    return gslfast.fit(counts, k, **{name: GIVEN[name] for name in names}, **options)


@pytest.fixture(scope="module")
def everything():
    return fit_with(1, *GIVEN)


@pytest.fixture(scope="module")
def samples():
    random = np.random.default_rng(0)
    inputs = pd.DataFrame(random.normal(size=(150, 3)), columns=["p", "q", "r"])
    classes = (inputs.to_numpy() @ random.normal(size=(3, 4)) + random.gumbel(size=(150, 4))).argmax(axis=1)
    return np.eye(4)[classes], inputs


def test_cells_and_coefficients_are_those_of_poisson_regression():
    by_column, by_row = np.column_stack([np.ones(9), Z]), np.column_stack([np.ones(7), W])
    noise, offset, counts = (
        GIVEN["cell_covariates"]["noise"],
        GIVEN["offset"].ravel(),
        COUNTS.to_numpy().ravel(),
    )
    design = np.column_stack([np.kron(by_column, np.eye(7)), np.kron(np.eye(9), by_row), noise.ravel()])
    means = counts + 0.5
    for _ in range(30):
        covariance = np.linalg.pinv(design.T * means @ design, rcond=1e-13)
        estimate = covariance @ design.T @ (means * (np.log(means) - offset) + counts - means)
        means = np.exp(offset + design @ estimate)
    fit = fit_with(0, *LINEAR)
    assert_allclose(fit.fitted(), means.reshape(9, 7), rtol=1e-6)
    assert_allclose(fit.coefficients.loc["noise"], [estimate[-1], covariance[-1, -1] ** 0.5], rtol=1e-5)
    assert fit.dissimilarity == pytest.approx(abs(counts - means).sum() / 2 / counts.sum())
    quartered = fit_with(0, *LINEAR, effective_n=counts.sum() / 4)
    assert_allclose(quartered.coefficients, fit.coefficients * [1, 2])


def test_the_reported_fields_make_up_q(everything):
    fit = everything
    assert fit.row_covariate_effects.columns.tolist() == ["age", "site[p]", "site[q]"]
    log_q = np.log(np.outer(fit.row_marginal, fit.column_marginal)) - np.add.outer(
        fit.alpha.values, fit.beta.values
    )
    log_q += GIVEN["offset"] + fit.coefficients["estimate"]["noise"] * GIVEN["cell_covariates"]["noise"]
    log_q += Z @ fit.row_covariate_effects.T.values + fit.column_covariate_effects.values @ W.T
    assert_allclose(np.exp(log_q + fit.f.values @ fit.g.T.values), fit.joint())
    assert (fit.residuals("deviance") ** 2).sum(axis=None) == pytest.approx(fit.deviance)
    assert_allclose(fit.conditional("row", ["c"]), softmax(np.log(fit.joint().loc[["c"]])))


def test_the_feature_weights_give_the_scores():
    fit = fit_with(2, "row_features", "column_features")
    for side, scores, marginal in (("row", fit.f, fit.row_marginal), ("column", fit.g, fit.column_marginal)):
        raw = GIVEN[f"{side}_features"] @ getattr(fit, f"{side}_feature_weights")
        assert_allclose(raw - marginal @ raw, scores, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"ridge": 20}, {"ridge": 0.02, "ridge_weights": "counts"}])
def test_the_tables_own_lines_get_their_scores_from_their_counts(options):
    fit = fit_with(2, "offset", "row_covariates", "column_covariates", **options)
    rows = fit.score_rows(COUNTS, covariates=GIVEN["row_covariates"][::-1], offset=GIVEN["offset"])
    columns = fit.score_columns(COUNTS, covariates=GIVEN["column_covariates"], offset=GIVEN["offset"])
    assert_allclose(rows, fit.f, atol=1e-5)
    assert_allclose(columns, fit.g, atol=1e-5)


def test_new_rows_are_coded_as_the_fits_own_were():
    fit, chosen = fit_with(2, "row_covariates", "row_features"), ["f", "c"]  # both of one site
    features, covariates = GIVEN["row_features"].loc[chosen], GIVEN["row_covariates"].loc[chosen]
    for given in (features, features.iloc[:, ::-1], features.assign(other=1), features.to_numpy()):
        assert_allclose(fit.score_rows(features=given, covariates=covariates), fit.f.loc[chosen], atol=1e-9)
    assert_allclose(fit.predict(features, covariates), fit.conditional("row", chosen), atol=1e-9)
    assert fit.predict(features, covariates).index.tolist() == chosen


def test_class_probabilities_are_those_of_softmax_regression(samples):
    classes, inputs = samples
    design = np.column_stack([np.ones(150), inputs])

    def loss(weights):
        log_q = log_softmax(design @ weights.reshape(4, 4), axis=1)
        return -(classes * log_q).sum(), (design.T @ (np.exp(log_q) - classes)).ravel()

    weights = minimize(loss, np.zeros(16), jac=True, tol=1e-10).x.reshape(4, 4)
    new = np.random.default_rng(1).normal(size=(5, 3))
    fit = gslfast.fit(csr_array(classes), 3, row_features=inputs)
    assert_allclose(fit.predict(new), softmax(weights[0] + new @ weights[1:], axis=1), atol=1e-6)


def test_choose_k_predicts_held_out_samples_from_their_features(samples):
    classes, inputs = samples
    choice = gslfast.choose_k(classes, row_features=inputs, folds=3)
    assert choice["k"].tolist() == [0, 1, 2, 3]
    # With a count a row, it is the cross-entropy of the class.
    entropy = -classes.mean(axis=0) @ np.log(classes.mean(axis=0))
    assert choice["held_out_kl"][0] == pytest.approx(entropy, abs=0.05)
    assert choice["kl"][2] < choice["held_out_kl"][2] < entropy - 0.2


def test_what_is_missing_or_cannot_be_done_is_said(everything, health):
    batch, featured = fit_with(1, "row_covariates"), fit_with(1, "row_features")
    covariates, features = GIVEN["row_covariates"], GIVEN["row_features"]
    for call, cause in [
        (lambda: batch.score_rows(COUNTS), "covariates="),
        (lambda: batch.score_rows(COUNTS, covariates=covariates.assign(site="z")), "lacks: 'z'"),
        (
            lambda: batch.score_rows(COUNTS, covariates=covariates.assign(age="old")),
            "'age' must hold numbers",
        ),
        (lambda: batch.score_rows(COUNTS, covariates=covariates[1:]), "absent: 'a'"),
        (lambda: fit_with(1, "offset").score_rows(COUNTS), "offset="),
        (lambda: fit_with(1, "cell_covariates").score_rows(COUNTS), "cannot score"),
        (lambda: featured.score_rows(COUNTS), "features="),
        (lambda: featured.score_rows(), "features="),
        (lambda: featured.predict(features[["p", "q"]]), "absent: 'r'"),
        (lambda: featured.predict(features.assign(q=np.nan)), "'q' is missing"),
        (lambda: featured.predict(features, covariates), "no row_covariates"),
        (lambda: everything.predict(features, covariates), "cannot predict"),
        (lambda: health.predict(features), "no row_features"),
    ]:
        with pytest.raises(gslfast.InputError, match=cause):
            call()


def test_a_bootstrap_agrees_with_the_information_where_the_model_holds():
    truth = fit_with(0, *LINEAR).fitted()
    fit = fit_with(0, *LINEAR, counts=truth.round())
    errors = gslfast.bootstrap(fit, 400)
    assert errors.coefficients["se"]["noise"] == pytest.approx(fit.coefficients["se"]["noise"], rel=0.12)
    effects = errors.row_covariate_effects["site[p]"]
    assert ((effects["low"] < effects["estimate"]) & (effects["estimate"] < effects["high"])).all()


def test_replicates_of_a_huge_table_repeat_every_effect():
    fit = fit_with(1, *GIVEN, counts=COUNTS * 1e8)
    for name, draws in gslfast.bootstrap(fit, 4).draws.items():
        estimate = fit.coefficients["estimate"] if name == "coefficients" else getattr(fit, name)
        assert_allclose(draws.mean(axis=0), estimate, atol=2e-3, rtol=1e-3, err_msg=name)


def test_an_excluded_cell_without_an_offset_is_not_predicted():
    mask, offset = np.eye(9, 7, dtype=bool), GIVEN["offset"].copy()
    offset[0, 0] = np.nan
    predicted = gslfast.fit(
        100 * np.exp(GIVEN["offset"]), 0, offset=offset, exclude=mask, effective_n=9
    ).excluded_cells()
    assert_allclose(predicted["predicted"], 100 * np.exp(offset[mask]), rtol=1e-6)


def test_the_summary_and_the_folder_have_every_term(tmp_path, everything):
    write_analysis([everything], tmp_path, AnalysisOptions(bootstrap=5))
    text = " ".join((tmp_path / "summary.txt").read_text().split())
    for part in (
        "an offset",
        "'age' (number), 'site' (factor: 'n', 'p', 'q')",
        "Coefficients",
        "se(size)",
        "no proof",
    ):
        assert part in text
    assert_allclose(
        pd.read_csv(tmp_path / "k1/row_covariate_effects.csv")["age"], everything.row_covariate_effects["age"]
    )
    record = json.loads((tmp_path / "k1/fit.json").read_text())
    assert record["coefficients"]["noise"] == everything.coefficients.loc["noise"].to_dict()
    again = gslfast.Fit.load(tmp_path / "k1/fit.npz")
    assert repr(again) == repr(everything) and again.fitted().equals(everything.fitted())
    scores = again.score_rows(features=GIVEN["row_features"], covariates=GIVEN["row_covariates"])
    assert_allclose(scores, everything.f, atol=1e-9)


def test_an_infinite_effect_is_named_in_the_summary():
    counts = COUNTS.copy()
    counts.loc[GIVEN["row_covariates"]["site"] == "q", "w"] = 0
    with pytest.warns(gslfast.InputWarning):
        fit = fit_with(1, "row_covariates", counts=counts)
    assert fit.diverging_effects == ["site[q] on 'w'"] and "site[q] on 'w'" in repr(fit)
    assert_allclose(fit.score_rows(counts, covariates=GIVEN["row_covariates"]), fit.f, atol=1e-5)


def test_a_number_with_two_values_diverges_under_the_name_of_its_slope():
    dose = pd.Series(np.arange(len(COUNTS)) % 2 * 5.0, COUNTS.index, name="dose")
    counts = COUNTS.copy()
    counts.loc[dose == 5, "w"] = 0
    with pytest.warns(gslfast.InputWarning, match="mean nothing: dose on 'w'$"):
        fit = gslfast.fit(counts, 0, row_covariates=dose)
    assert fit.diverging_effects == ["dose on 'w'"] and list(fit.row_covariate_effects) == ["dose"]


def test_a_large_table_follows_its_covariates_too(tmp_path):
    random = np.random.default_rng(0)
    batch = random.integers(2, size=(900, 1))
    scores = np.hstack([batch, 0.5 * random.normal(size=(900, 3))])
    counts = csr_array(random.poisson(0.3 * np.exp(scores @ random.normal(size=(4, 300)))))
    fit = gslfast.fit(counts, 3, ridge=3, row_covariates=batch, starts=1)
    assert fit.trace is not None  # so the large solver made it
    fit.save(tmp_path / "fit.npz")
    again, total = gslfast.Fit.load(tmp_path / "fit.npz"), counts.sum()
    assert_allclose(again.score_rows(counts, covariates=batch), fit.f, atol=1e-5)
    assert fit.dissimilarity == pytest.approx(abs(again.residuals("raw")).sum(axis=None) / 2 / total)
    assert fit.log_likelihood == pytest.approx((counts * np.log(again.joint().to_numpy())).sum())
    errors = gslfast.bootstrap(again, 2)
    assert_allclose(errors.draws["phi"].mean(axis=0), fit.phi, rtol=0.1)
    assert (
        np.corrcoef(errors.draws["row_covariate_effects"][0, :, 0], fit.row_covariate_effects["x1"])[0, 1]
        > 0.9
    )
