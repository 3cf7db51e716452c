import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import kl_div

import gslfast
from tests.terms.oracles import naive_fit

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.normal(size=(5, 2))
STRENGTHS = np.array([[0.9, 0.4], [0.6, 0.6], [1.2, 0.2]])
COUNTS = RANDOM.poisson(300 * np.exp(np.einsum("ld,xd,yd->lxy", STRENGTHS, SCORES, SCORES))) * 1.0
NAMES, CLASSES = ["north", "<b>$east$</b>", "south"], list("abcde")
TABLES = {name: pd.DataFrame(each, CLASSES, CLASSES) for name, each in zip(NAMES, COUNTS, strict=True)}
LONG = (
    pd.concat({name: each.stack() for name, each in TABLES.items()})
    .rename("n")
    .rename_axis(["land", "x", "y"])
    .reset_index()
)


def oracle(counts, kept, k, association, equal_scores=False):
    layers, n, m = counts.shape

    def formula(a, b, phi, mu, nu):
        pattern = np.einsum("xd,yd->dxy", mu, mu if equal_scores else nu) if k else mu[None]
        factors = np.ones((layers, len(pattern))) * (1 if association == "common" else 1 + phi)
        return 5 + a + b + np.einsum("ld,dxy->lxy", factors, pattern)

    shapes = {"a": (layers, n, 1), "b": (layers, 1, m), "phi": (layers, k if association == "scores" else 1)}
    return naive_fit(counts, kept, formula, shapes | {"mu": (n, k or m), "nu": (m, k or 0)}, starts=2)


@pytest.mark.parametrize(
    ("association", "k", "options"),
    [
        ("common", None, {}),
        ("common", 1, {"equal_scores": True, "exclude": "diagonal"}),
        ("unidiff", None, {"exclude": "diagonal"}),
        ("unidiff", 2, {}),
        ("unidiff", 1, {"equal_scores": True}),
        ("scores", 2, {}),
        ("scores", 2, {"equal_scores": True}),
    ],
)
def test_layers_match_plain_fisher_scoring(association, k, options):
    kept = np.broadcast_to(~np.eye(5, dtype=bool) | ("exclude" not in options), COUNTS.shape)
    fit = gslfast.fit_layers(COUNTS, k, association, **options)
    expected = oracle(COUNTS, kept, k, association, "equal_scores" in options)
    assert (fit.status, fit.df, fit.deviance) == ("converged", expected.df, pytest.approx(expected.deviance))
    assert_allclose(np.array([each.fitted() for each in fit.fits.values()])[kept], expected.fitted, rtol=1e-4)
    assert fit.certified == (association == "common" and k is None)
    if association == "unidiff":
        places = expected.places["phi"]
        phi = 1 + expected.estimate[places]
        gradients = (np.eye(3) - np.outer(phi / phi[0], [1, 0, 0])) / phi[0]
        errors = np.sqrt(np.diag(gradients @ expected.covariance[np.ix_(places, places)] @ gradients.T))
        assert_allclose(fit.layer_coefficients, np.column_stack([phi / phi[0], errors]), atol=1e-5)


@pytest.mark.parametrize(
    ("association", "k", "options"),
    [
        ("common", 1, {}),
        ("unidiff", 0, {}),
        ("unidiff", 1, {}),
        ("scores", 1, {}),
        ("unidiff", 1, {"ridge": 30.0}),
        ("scores", 1, {"likelihood": "negative_binomial", "dispersion": 0.01}),
    ],
)
def test_cell_covariates_are_common_or_scaled_as_the_association_is(association, k, options):
    s = np.eye(5) + 0.3 * np.random.default_rng(1).normal(size=(5, 5))
    counts = np.round(COUNTS * np.exp(0.3 * STRENGTHS[:, :1, None] * s))

    def factors(phi):
        return np.ones(3) if association == "common" else 1 + phi

    def formula(a, b, phi, c, mu, nu):
        slopes = c if association == "scores" else c[0] * factors(phi)
        return 5 + a + b + slopes[:, None, None] * s + factors(phi)[:, None, None] * (mu @ nu.T)

    def penalty(phi, mu, nu, **_):
        return np.sqrt(options["ridge"]) * np.concatenate(
            [np.outer(factors(phi), mu).ravel() / 3**0.5, nu.ravel()]
        )

    shapes = {"a": (3, 5, 1), "b": (3, 1, 5), "phi": (3,), "c": (3,), "mu": (5, k), "nu": (5, k)}
    ridged, dispersion = "ridge" in options, options.get("dispersion", 0)
    expected = naive_fit(counts, counts > -1, formula, shapes, 3, penalty if ridged else None, dispersion)
    fit = gslfast.fit_layers(counts, k, association, cell_covariates={"s": s}, **options)
    assert (fit.status, fit.df) == ("converged", None if ridged else expected.df)
    assert fit.deviance + 2 * counts.sum() * fit[0].penalty == pytest.approx(expected.deviance)
    assert_allclose(np.ravel([each.fitted() for each in fit.fits.values()]), expected.fitted, rtol=1e-4)

    phi, c = (expected.places[name] for name in ("phi", "c"))
    gradients = np.eye(len(expected.estimate))[c[:1] if association == "common" else c]
    estimates = gradients @ expected.estimate
    if association == "unidiff":
        scale = 1 + expected.estimate[phi]
        gradients = np.outer(scale, gradients[0]) + estimates[0] * np.eye(len(expected.estimate))[phi]
        estimates = estimates[0] * scale
    errors = np.sqrt(np.diag(gradients @ expected.covariance @ gradients.T)) * (np.nan if ridged else 1)
    assert_allclose(fit.coefficients, np.column_stack([estimates, errors]), atol=1e-5)
    assert_allclose(fit[2].coefficients.iloc[0], fit.coefficients.iloc[-1])


def test_an_offset_and_features_are_shared_and_the_effects_of_covariates_are_each_layers_own():
    normal = np.random.default_rng(2).normal
    offset, z, w, features = 0.1 * normal(size=(5, 5)), normal(size=(5, 1)), normal(size=5), SCORES + 0.1

    def formula(a, b, A, B, phi, C, nu):
        return 5 + offset + a + b + A * w + z * B + (1 + phi) * (features @ C @ nu)

    shapes = dict.fromkeys("aA", (3, 5, 1)) | dict.fromkeys("bB", (3, 1, 5))
    expected = naive_fit(COUNTS, COUNTS > -1, formula, shapes | {"phi": (3, 1, 1), "C": (2, 1), "nu": (1, 5)})
    terms = {"offset": offset, "row_covariates": z, "column_covariates": w, "row_features": features}
    fit = gslfast.fit_layers(COUNTS, 1, **terms)
    assert (fit.status, fit.df, fit.deviance) == ("converged", expected.df, pytest.approx(expected.deviance))
    assert_allclose(np.ravel([each.fitted() for each in fit.fits.values()]), expected.fitted, rtol=1e-4)


@pytest.mark.parametrize("association", ["common", "unidiff"])
@pytest.mark.parametrize("ridge", [{"ridge": 40}, {"ridge": 0.05, "ridge_weights": "counts"}])
def test_copies_of_a_table_get_the_ridge_fit_of_their_sum(association, ridge):
    fit, pooled = (
        gslfast.fit_layers([COUNTS[0]] * 3, 2, association, **ridge),
        gslfast.fit(3 * COUNTS[0], 2, **ridge),
    )
    assert (fit.status, fit[1].objective) == ("converged", pytest.approx(pooled.objective))
    assert_allclose(fit[1].f, pooled.f, atol=1e-7)


def test_lines_that_are_empty_in_a_layer_are_left_out_of_it():
    counts = np.pad(COUNTS, ((0, 0), (0, 1), (0, 0)))
    counts[1, 2] = counts[2, :, 0] = 0
    with pytest.warns(gslfast.InputWarning, match="empty (rows|columns) of layer"):
        fit = gslfast.fit_layers(counts, 1, "unidiff")
    expected = oracle(counts, counts > 0, 1, "unidiff")
    assert (fit.status, fit.df, fit.deviance) == ("converged", expected.df, pytest.approx(expected.deviance))
    assert (
        np.isnan(fit[1].f[1][2])
        and np.isnan(fit[2].g[1][0])
        and fit.layer_coefficients.notna().all(axis=None)
    )


def test_separate_layers_and_layers_without_association_are_plain_fits():
    for k, association in (1, "separate"), (0, "unidiff"):
        fit, apart = gslfast.fit_layers(TABLES, k, association), [gslfast.fit(each, k) for each in COUNTS]
        assert fit.deviance == pytest.approx(sum(each.deviance for each in apart))
        assert fit.df == sum(each.df for each in apart) and fit.layer_coefficients is None


def test_every_form_of_the_layers_gives_one_fit(tmp_path):
    expected, variables = gslfast.fit_layers(COUNTS, 1, exclude="diagonal"), ["land", "x", "y", "n"]
    LONG.to_csv(tmp_path / "long.csv", index=False)
    shuffled = TABLES | {"south": TABLES["south"].iloc[::-1, [1, 0, 4, 2, 3]]}
    unknown = np.where(np.eye(5), np.nan, COUNTS)
    for layers, options in [
        (shuffled, {}),
        (LONG, {"variables": variables}),
        (tmp_path / "long.csv", {"variables": variables}),
        (LONG.loc[LONG.index.repeat(LONG["n"])], {"variables": variables[:3]}),
        (unknown, {"exclude": np.isnan(unknown)}),
    ]:
        fit = gslfast.fit_layers(layers, 1, **{"exclude": "diagonal"} | options)
        assert list(fit.fits) == ([0, 1, 2] if layers is unknown else NAMES)
        assert_allclose(fit.layer_coefficients, expected.layer_coefficients, atol=1e-9)


def test_effective_n_is_that_of_all_layers():
    expected, fit = (
        gslfast.fit_layers(COUNTS, 1),
        gslfast.fit_layers(0.37 * COUNTS, 1, effective_n=COUNTS.sum()),
    )
    assert_allclose([fit.deviance, fit.bic], [expected.deviance, expected.bic])
    assert_allclose(fit.layer_coefficients, expected.layer_coefficients, atol=1e-9)


def test_a_cell_that_is_empty_in_all_layers_has_no_finite_fit_until_it_is_smoothed():
    counts = COUNTS * (np.arange(25).reshape(5, 5) != 1)
    assert gslfast.fit_layers(counts, None, "common", ridge=0).status == "unbounded"
    smoothed = gslfast.fit_layers(counts, None, "common", smoothing=0.01)
    assert (smoothed.status, smoothed.p_value) == ("converged", None)
    assert gslfast.fit_layers(COUNTS, 1, max_iterations=1).status == "stopped"


def test_the_summary_and_the_figure_show_the_coefficients():
    fit = gslfast.fit_layers(TABLES, 2, "scores")
    estimate, error = fit.layer_coefficients.loc[2, "south"]
    assert f"{estimate:.4f}  {error:.4f}" in repr(fit) and f"on {fit.df} df" in repr(fit)
    assert "&lt;b&gt;$east$" in fit._repr_html_() and "<b>" not in fit._repr_html_()
    _, second = fit.plot().axes
    [bars] = second.collections
    assert_allclose(bars.get_segments()[2][:, 0], estimate + np.array([-1.96, 1.96]) * error, atol=1e-4)
    assert second.get_yticklabels() == [] and not fit.plot().axes[0].get_yticklabels()[1].get_parse_math()


@pytest.mark.parametrize(
    ("layers", "k", "options", "message"),
    [
        (COUNTS[0], 1, {}, "must be an array"),
        (COUNTS[:1], 1, {}, "at least two layers"),
        (COUNTS, 1, {"association": "uniform"}, "one of common, unidiff, scores, separate"),
        (COUNTS, None, {"association": "scores"}, "needs a number of dimensions"),
        (COUNTS * np.array([1, -1, 1])[:, None, None], 1, {}, "layer 1: .*negative"),
        ([COUNTS[0], COUNTS[1, :4]], 1, {}, "layer 1 has 4 rows, and the first has 5"),
        (
            TABLES | {"south": TABLES["south"].rename({"a": "A"})},
            1,
            {},
            "'south'.*same rows; only one has 'A', 'a'",
        ),
        (LONG, 1, {}, "give variables="),
        (LONG, 1, {"variables": ["lands", "x", "y", "n"]}, "no column 'lands'.*'land'"),
        (LONG.replace("north", None), 1, {"variables": ["land", "x", "y", "n"]}, "'land' is missing in 25"),
    ],
)
def test_bad_layers_are_refused(layers, k, options, message):
    with pytest.raises(gslfast.InputError, match=message):
        gslfast.fit_layers(layers, k, **options)


def test_a_labelled_mask_in_another_order_is_refused_wherever_it_stands():
    mask, tables = pd.DataFrame(np.eye(5, k=1, dtype=bool), CLASSES, CLASSES), list(TABLES.values())
    numbered = gslfast.Table(COUNTS[0], list("12345"), list("12345"))
    for call in (
        lambda: gslfast.fit_layers(TABLES, 1, exclude=[mask, mask[::-1], mask]),
        lambda: gslfast.fit_many(tables, 1, exclude=[mask, mask[::-1], mask]),
        lambda: gslfast.fit(numbered, 1, exclude=mask.set_axis([5, 4, 3, 2, 1])),
    ):
        with pytest.raises(gslfast.InputError, match="labels in another order"):
            call()
    alike = gslfast.fit_many([tables[0], tables[0][::-1]], 1, exclude=[mask, mask[::-1]])
    assert alike["kl"][0] == pytest.approx(alike["kl"][1])


def test_a_coefficient_that_nothing_determines_is_named():
    with pytest.warns(gslfast.InputWarning, match=r"do not determine these layer coefficients.*'b'"):
        gslfast.fit_layers({"a": np.full((4, 4), 5), "b": np.full((4, 4), 7)}, 1)


def test_scores_that_run_off_in_a_layers_empty_column_do_not_fail_the_fit():
    rows = "532041 232021 005333 322712 2129a5 412218", "210333 0a5022 018420 000000 500g51 013217"
    counts = np.array([[[int(digit, 17) for digit in row] for row in each.split()] for each in rows]).mT
    mask = np.zeros(counts.shape, bool)
    mask[[0, 0, 0, 1, 1, 1, 1, 1], [3, 0, 3, 2, 4, 5, 3, 4], [1, 2, 5, 3, 3, 3, 4, 5]] = True
    with pytest.warns(gslfast.InputWarning):
        result = gslfast.fit_layers(counts, 2, "scores", exclude=mask, ridge=0)
    assert result.status == "unbounded"
    assert [each.joint().sum(axis=None) for each in result.fits.values()] == pytest.approx([1, 1])


@pytest.mark.parametrize("association", ["common", "unidiff", "scores"])
@pytest.mark.parametrize("strength", [0, 1])
def test_the_chosen_ridge_comes_as_near_the_truth_as_the_best_fixed_one(association, strength):
    """The choice is random, so it is judged over several draws. Noise alone calls for the heaviest ridge."""
    distances = dict.fromkeys(["auto", 1, 8, 64], 0.0)
    for random in map(np.random.default_rng, range(10)):
        pattern = strength * np.outer(random.normal(size=10), random.normal(size=8))
        means = 5 * np.exp(np.multiply.outer([0.4, 0.6, 0.8], pattern))
        counts = random.poisson(means)
        for ridge in distances:
            fit = gslfast.fit_layers(counts, 2, association, ridge=ridge, starts=1)
            assert fit.status == "converged"
            assert [layer.ridge for layer in fit.fits.values()] == [fit.ridge] * 3
            distances[ridge] += kl_div(means, [layer.fitted() for layer in fit.fits.values()]).sum()
    assert distances.pop("auto") < 1.1 * min(distances.values())


def test_dimensions_that_cancel_are_unbounded_until_the_default_ridge_holds_them():
    # Rotations of a plane have no common real axes, so the best fit in two dimensions is a limit.
    plane = np.column_stack([np.linspace(-1, 1, 5), np.cos(np.arange(5) * 2)])
    turns = [[[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]] for angle in (0, 0.4, 0.9)]
    counts = np.round(1e3 * np.exp(0.5 * plane @ turns @ plane.T))
    with pytest.warns(gslfast.InputWarning, match="unbounded|do not determine"):
        assert gslfast.fit_layers(counts, 2, "scores", ridge=0, starts=2).status == "unbounded"
    held = gslfast.fit_layers(counts, 2, "scores", starts=2)
    assert held.status == "converged" and held.ridge > 0


@pytest.mark.parametrize(
    ("association", "k"), [("unidiff", 1), ("scores", 2), ("common", 1), ("separate", 1)]
)
def test_a_bootstrap_agrees_with_the_information_where_the_model_holds(association, k):
    fitted = gslfast.fit_layers(COUNTS, k, association, cell_covariates="diagonal").fits.values()
    counts = np.round([each.fitted() for each in fitted])
    fit = gslfast.fit_layers(
        dict(zip(NAMES, counts, strict=True)), k, association, cell_covariates="diagonal"
    )
    errors = gslfast.bootstrap(fit, 300)
    assert set(errors.status) == {"converged"} and f"{errors.coefficients['se'].iloc[0]:.5g}" in repr(errors)
    for name in ["coefficients"] if association == "separate" else ["coefficients", "layer_coefficients"]:
        assert_allclose(getattr(errors, name)[["estimate", "se"]], getattr(fit, name), rtol=0.15)
    assert_allclose(errors["south"].draws["f"].mean(axis=0), fit["south"].f, atol=0.02)
    assert_allclose(errors["south"].coefficients.iloc[0], errors.coefficients.iloc[-1])


def test_overdispersed_layers_get_their_dispersion_and_wider_errors():
    random = np.random.default_rng(3)
    mean = 30 * np.exp(
        np.multiply.outer([0.5, 0.8, 0.3], np.outer(random.normal(size=18), random.normal(size=16)))
    )
    counts = random.negative_binomial(1 / 0.2, 1 / (1 + 0.2 * mean))
    naive = gslfast.fit_layers(counts, 1, dispersion=0, starts=2).layer_coefficients["se"][1]
    for likelihood in "poisson", "negative_binomial":
        fit = gslfast.fit_layers(counts, 1, likelihood=likelihood, starts=2)
        assert fit.dispersion == pytest.approx(0.2, rel=0.2)
        error = fit.layer_coefficients["se"][1]
        assert error > 3 * naive
        assert gslfast.bootstrap(fit, 100).layer_coefficients["se"][1] == pytest.approx(error, rel=0.35)


@pytest.mark.parametrize("association", ["unidiff", "separate"])
def test_a_saved_result_opens_whole_and_gives_the_same_bootstrap(association, tmp_path):
    layers = dict(zip([1990, "late", (1, 2)], TABLES.values(), strict=True))
    options = {"cell_covariates": ["diagonal", {"band": np.where(np.eye(5, k=1), "up", "other")}], "ridge": 2}
    fit = gslfast.fit_layers(layers, 1, association, **options)
    fit.save(tmp_path / "layers.npz")
    loaded = gslfast.LayeredFit.load(tmp_path / "layers.npz")
    assert repr(loaded) == repr(fit) and list(loaded.fits) == list(layers)
    assert repr(loaded[1, 2]) == repr(fit[1, 2])
    pd.testing.assert_frame_equal(loaded[1990].fitted(), fit[1990].fitted())
    again, errors = gslfast.bootstrap(loaded, 5), gslfast.bootstrap(fit, 5)
    pd.testing.assert_frame_equal(again.coefficients, errors.coefficients)
    with pytest.raises(gslfast.InputError, match=r"holds no Fit: open it with gslfast\.LayeredFit\.load"):
        gslfast.Fit.load(tmp_path / "layers.npz")
