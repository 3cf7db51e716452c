import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gslfast
from tests.terms.oracles import naive_fit

TERMS = (
    "offset",
    "row_covariates",
    "column_covariates",
    "cell_covariates",
    "row_features",
    "column_features",
)


def planted(seed, n=7, m=6):
    """Counts with two clear dimensions, and a value for each term. The features know the scores roughly."""
    normal = np.random.default_rng(seed).normal
    f, g = normal(size=(n, 2)) * [0.8, 0.5], normal(size=(m, 2))
    g = f if n == m else g
    terms = {
        "offset": 0.2 * normal(size=(n, m)),
        "row_covariates": normal(size=(n, 1)),
        "column_covariates": normal(size=(m, 1)),
        "cell_covariates": {"s": normal(size=(n, m))},
        "row_features": np.hstack([f, normal(size=(n, 1))]) + 0.1 * normal(size=(n, 3)),
        "column_features": np.hstack([g, normal(size=(m, 1))]) + 0.1 * normal(size=(m, 3)),
    }
    return np.random.default_rng(seed).poisson(40 * np.exp(0.6 * f @ g.T)) + 1.0, terms


def oracle(counts, k, terms, exclude=None, ridge=0.0, equal_scores=False, likelihood=None, dispersion=0.0):
    (n, m), kept = counts.shape, np.ones(counts.shape, bool) if exclude is None else ~exclude
    Z, W = terms.get("row_covariates", np.zeros((n, 0))), terms.get("column_covariates", np.zeros((m, 0)))
    S = terms.get("cell_covariates", {"s": np.zeros((n, m))})["s"]
    # An orthonormal basis keeps the ridge on the scores themselves.
    left, right = (
        np.linalg.qr(np.hstack([np.ones((size, 1)), covariates, terms[name]]))[0]
        if name in terms
        else np.eye(size)
        for name, size, covariates in (("row_features", n, Z), ("column_features", m, W))
    )

    def formula(a, b, A, B, c, f, g):
        scores = left @ f @ (left @ f if equal_scores else right @ g).T
        return 4 + terms.get("offset", 0) + a + b + Z @ B + A @ W.T + c * S + scores

    shapes = {"a": (n, 1), "b": (m,), "A": (n, W.shape[1]), "B": (Z.shape[1], m), "c": (1,)}
    shapes |= {"f": (left.shape[1], k), "g": (right.shape[1], k)}

    def penalty(f, g, **_):
        return np.sqrt(ridge * (1 + equal_scores)) * np.concatenate([f.ravel(), g.ravel()])

    return naive_fit(counts, kept, formula, shapes, 3 if k else 1, penalty if ridge else None, dispersion)


def assert_agrees(counts, k, terms, **options):
    fit, expected = gslfast.fit(counts, k, **terms, **options), oracle(counts, k, terms, **options)
    kept = ~options.get("exclude", np.zeros(counts.shape, bool))
    assert fit.status == "converged"
    assert 2 * counts[kept].sum() * fit.objective == pytest.approx(expected.deviance, rel=1e-7, abs=1e-7)
    assert_allclose(fit.fitted().to_numpy()[kept], expected.fitted, rtol=1e-4)
    assert fit.df == (None if options.get("ridge") else expected.df)
    if "cell_covariates" in terms and not options.get("ridge"):
        [c] = expected.places["c"]
        assert_allclose(
            fit.coefficients.loc["s"], [expected.estimate[c], expected.covariance[c, c] ** 0.5], atol=1e-5
        )
    return fit


@pytest.mark.parametrize("k", [0, 1, 2])
@pytest.mark.parametrize("names", [*itertools.combinations(TERMS, 1), TERMS], ids="+".join)
def test_each_term_and_all_together_match_plain_fisher_scoring(names, k):
    counts, terms = planted(1)
    assert_agrees(counts, k, {name: terms[name] for name in names})


@pytest.mark.parametrize("ridge", [0.0, 2.0])
@pytest.mark.parametrize("names", [(), TERMS], ids=["plain", "all"])
def test_the_negative_binomial_takes_terms_excluded_cells_and_a_ridge(names, ridge):
    counts, terms = planted(1)
    options = {"likelihood": "negative_binomial", "dispersion": 0.05, "exclude": np.eye(7, 6, 3, dtype=bool)}
    assert_agrees(counts, 1, {name: terms[name] for name in names}, ridge=ridge, **options)


@settings(max_examples=8, phases=[Phase.generate])
@given(
    st.sets(st.sampled_from(TERMS), min_size=1),
    st.sampled_from([0.0, 5.0]),
    st.sampled_from([(8, 6), (6, 9)]),
)
def test_any_terms_with_excluded_cells_and_a_ridge_match_it(names, ridge, shape):
    counts, terms = planted(2, *shape)
    exclude = np.eye(*shape, 3, dtype=bool)
    assert_agrees(counts, 1, {name: terms[name] for name in names}, exclude=exclude, ridge=ridge)


@pytest.mark.parametrize("ridge", [0.0, 5.0])
@pytest.mark.parametrize("names", [(), ("offset", "cell_covariates"), ("row_features",), ("row_covariates",)])
def test_equal_scores_take_terms_and_a_ridge(names, ridge):
    counts, terms = planted(3, 6, 6)
    fit = assert_agrees(counts, 2, {name: terms[name] for name in names}, equal_scores=True, ridge=ridge)
    assert_allclose(fit.f, fit.g, atol=1e-9)


def test_the_scores_show_only_what_the_covariates_leave():
    counts, terms = planted(4)
    fit = gslfast.fit(counts, 2, **terms)
    null = gslfast.fit(counts, 0, **terms)
    for scores, marginal, name in (fit.f, fit.row_marginal, "row"), (fit.g, fit.column_marginal, "column"):
        weighted = scores.to_numpy().T * marginal.to_numpy()
        assert_allclose(
            weighted @ np.column_stack([np.ones(len(scores)), terms[f"{name}_covariates"]]), 0, atol=1e-12
        )
        assert_allclose(weighted @ scores.to_numpy(), np.diag(fit.phi), atol=1e-12)
    assert fit.mutual_information == pytest.approx(null.kl) and abs(fit.pythagorean_residual) < 1e-11


def test_units_origins_and_order_do_not_matter():
    counts, terms = planted(5)
    fit = gslfast.fit(counts, 1, **terms)
    moved = {name: 1e6 * terms[name] + 1e9 for name in TERMS if name.startswith(("row", "column"))}
    moved |= {
        "offset": terms["offset"] + 900,
        "cell_covariates": {"s": 1e-6 * terms["cell_covariates"]["s"] + 0.001},
    }
    other = gslfast.fit(counts, 1, **moved)
    assert (other.status, other.df, other.kl) == ("converged", fit.df, pytest.approx(fit.kl, rel=1e-8))
    assert_allclose(other.coefficients, 1e6 * fit.coefficients, rtol=1e-6)
    turned = gslfast.fit(
        counts.T[::-1], 1, row_covariates=terms["column_covariates"][::-1], offset=terms["offset"].T[::-1]
    )
    assert turned.kl == pytest.approx(
        gslfast.fit(counts, 1, column_covariates=terms["column_covariates"], offset=terms["offset"]).kl
    )


def test_only_convex_and_exact_fits_are_certified():
    counts, terms = planted(6)
    covariates, one_feature = {"row_covariates": terms["row_covariates"]}, terms["row_features"][:, 0]
    for convex in gslfast.fit(counts, 0, **covariates), gslfast.fit(counts, 3, row_features=one_feature):
        assert convex.certified and convex.lower_bound == pytest.approx(convex.kl, abs=1e-10)
    saturated = gslfast.fit(counts, 9, **covariates)
    assert (saturated.certified, saturated.df, saturated.kl) == (True, 0, pytest.approx(0, abs=1e-14))
    unproved = gslfast.fit(counts, 1, **covariates, certify="thorough")
    assert (unproved.certified, unproved.lower_bound) == (False, 0)
    stopped = gslfast.fit(counts, 0, **covariates, max_iterations=1)
    assert (stopped.status, stopped.certified) == ("stopped", False)


@pytest.mark.parametrize("equal_scores", [False, True])
@pytest.mark.parametrize("names", [(), TERMS[:4], ("offset", "row_features")])
def test_a_ridge_bounds_every_k_and_proves_the_fit_at_its_rank(names, equal_scores):
    counts, terms = planted(3, 6, 6)
    terms = {name: terms[name] for name in names}
    best = oracle(counts, 3, terms, ridge=25.0, equal_scores=equal_scores).deviance / (2 * counts.sum())
    fits = [
        gslfast.fit(counts, k, ridge=25, equal_scores=equal_scores, max_iterations=limit, **terms)
        for k, limit in ((1, 1), (1, 3), (2, 2), (1, None), (3, None))
    ]
    assert all(each.lower_bound <= best + 1e-12 for each in fits)
    assert all(each.objective <= best + 1e-9 for each in fits if each.certified)
    assert fits[-2].lower_bound > 0 and fits[-1].certified
    assert fits[-1].lower_bound == pytest.approx(best, abs=1e-9)


def test_fit_many_gives_what_fit_gives():
    _, terms = planted(7)
    stack = np.stack([planted(seed)[0] for seed in range(4)])
    stack[1, 2], stack[3] = 0, -1
    options = {name: terms[name] for name in ("offset", "column_covariates", "cell_covariates")}
    many = gslfast.fit_many(stack, 1, **options)
    assert many["status"].tolist() == ["converged"] * 3 + ["failed"]
    for row, counts in zip(many.to_dict("records"), stack[:3], strict=False):
        with pytest.warns(gslfast.InputWarning) if not counts.all() else np.errstate():
            fit = gslfast.fit(counts, 1, **options)
        assert [row["deviance"], row["df"], row["coefficient[s]"], row["se[s]"]] == pytest.approx(
            [fit.deviance, fit.df, *fit.coefficients.loc["s"]]
        )


def test_a_fit_resumes_from_one_with_other_terms():
    counts, terms = planted(8)
    best, plain = gslfast.fit(counts, 2, **terms), gslfast.fit(counts, 1)
    for earlier in plain, gslfast.fit(counts, 1, **terms), best:
        assert gslfast.fit(counts, 2, resume=earlier, starts=1, **terms).kl == pytest.approx(best.kl)
    with pytest.warns(gslfast.InputWarning, match="offset and row_covariates"):
        assert gslfast.fit(counts, 2, resume=best).kl == pytest.approx(gslfast.fit(counts, 2).kl)


def test_the_ridge_can_be_chosen_under_terms():
    counts, terms = planted(9)
    chosen = gslfast.fit(counts, 2, ridge="auto", **terms)
    assert chosen.objective == pytest.approx(gslfast.fit(counts, 2, ridge=chosen.ridge, **terms).objective)


@pytest.mark.parametrize("ridge", [0, 2])
def test_a_gene_absent_from_a_batch_is_named_and_spoils_nothing(ridge):
    counts = pd.DataFrame(planted(10, 10, 6)[0], columns=list("uvwxyz"))
    batch = pd.Series(["early", "late"] * 5, name="batch")
    absent = np.outer(batch == "early", counts.columns == "w")
    with pytest.warns(gslfast.InputWarning, match=r"run to infinity.*batch\[early\] on 'w'"):
        fit = gslfast.fit(counts * ~absent, 1, row_covariates=batch, ridge=ridge)
    with pytest.warns(gslfast.InputWarning, match="too many cells are excluded"):
        limit = gslfast.fit(counts, 1, row_covariates=batch, ridge=ridge, exclude=absent)
    assert (fit.status, fit.diverging_effects, limit.diverging_effects) == (
        "converged",
        ["batch[early] on 'w'"],
        [],
    )
    assert fit.objective == pytest.approx(limit.objective) and fit.iterations < 30
    assert_allclose(fit.f, limit.f, atol=1e-7)


@pytest.mark.parametrize("k", [0, 1])
def test_an_infinite_cell_coefficient_is_named_and_has_no_error(k):
    counts = planted(11, 6, 6)[0] * (1 - np.eye(6))
    with pytest.warns(gslfast.InputWarning, match=r"run to infinity \(1\).*: diagonal"):
        fit = gslfast.fit(counts, k, cell_covariates=["uniform", "diagonal"])
    limit = gslfast.fit(counts, k, cell_covariates="uniform", exclude="diagonal")
    assert fit.status == "unbounded" and np.isnan(fit.coefficients["se"]["diagonal"])
    assert_allclose(fit.coefficients.loc["uniform"], limit.coefficients.loc["uniform"], rtol=1e-5)


def test_a_coefficient_that_the_scores_can_replace_costs_no_df_and_has_no_error():
    counts, options = planted(12)[0], {"row_features": np.arange(7)}
    with pytest.warns(gslfast.InputWarning, match="can stand in for 'uniform'"):
        fit = gslfast.fit(counts, 1, cell_covariates="uniform", **options)
    assert fit.df == gslfast.fit(counts, 1, **options).df == 25 and np.isnan(
        fit.coefficients["se"]["uniform"]
    )


def test_too_large_a_table_is_refused():
    with pytest.raises(gslfast.InputError, match="for small tables"):
        gslfast.fit(np.ones((300, 300)), 20, cell_covariates="distance")


@pytest.mark.parametrize("side", ["row", "column"])
def test_an_infinite_effect_does_not_shift_the_others(side):
    counts, batch = planted(10, 10, 6)[0], np.array(["early", "late"] * 5)
    counts[::2, 2] = 0
    turn = np.asarray if side == "row" else np.transpose
    with pytest.warns(gslfast.InputWarning, match="run to infinity"):
        fit = gslfast.fit(turn(counts), 0, **{f"{side}_covariates": batch})
    others = np.delete(counts, 2, axis=1)
    ratios = np.log(others[1::2].sum(axis=0) / others[::2].sum(axis=0))
    effects = getattr(fit, f"{side}_covariate_effects").drop(2).to_numpy()[:, 0]
    assert_allclose(effects, ratios - np.average(ratios, weights=others.sum(axis=0)), atol=1e-8)


@pytest.mark.filterwarnings("ignore::gslfast.InputWarning")
def test_a_zero_that_is_fitted_exactly_is_unbounded_whatever_the_covariates():
    counts = np.array([[1, 4, 3, 2], [1, 1, 11, 1], [1, 7, 6, 0]])
    # Two close values make the last row's own system nearly singular.
    for covariate in [28, 19, 27, 11], [18, 8, 19, 4], [14, 29, 15, 21]:
        fit = gslfast.fit(counts, 2, column_covariates=covariate, ridge=0)
        assert (fit.status, fit.df) == ("unbounded", 0)
