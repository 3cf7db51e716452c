import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax

import gslfast
from gslfast import softmax
from gslfast.pipeline.points import EXAMPLES

TABLE = [[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]]
DIRECTIONS = ["columns", "rows"]


@pytest.fixture(scope="module")
def health():
    return pd.read_csv(EXAMPLES / "mental_health.csv", index_col=0)


@pytest.mark.parametrize("predict", DIRECTIONS)
@pytest.mark.parametrize(
    ("table", "k", "kl"),
    [
        (TABLE, 0, 0.471972),
        (TABLE, 1, 0.030548),
        (TABLE, 2, 0.002269),
        (TABLE, 4, 0),
        ([[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]], 1, 0.066816),
    ],
)
def test_regression_reaches_the_known_optimum(table, k, kl, predict):
    assert softmax.regress(table, k, predict=predict).kl == pytest.approx(kl, abs=1e-6)


@pytest.mark.parametrize("predict", DIRECTIONS)
def test_conversion_to_gsl_gives_logmults_scores(health, predict):
    f, g, alpha, beta, phi = softmax.regress(health, 1, predict=predict).to_gsl()
    assert phi[1] == pytest.approx(0.1664874, abs=1e-6)
    scale = np.sign(f.loc["A", 1]) * np.sqrt(phi[1])
    np.testing.assert_allclose(f[1] / scale, [1.1123, 1.1214, 0.3711, -0.0270, -1.0104, -1.8182], atol=1e-4)
    np.testing.assert_allclose(g[1] / scale, [1.6775, 0.1404, -0.1370, -1.4137], atol=1e-4)
    fit = gslfast.fit(health, 1)
    np.testing.assert_allclose([*alpha, *beta], [*fit.alpha, *fit.beta], atol=1e-8)


@pytest.mark.parametrize("predict", DIRECTIONS)
def test_conversion_from_gsl_keeps_the_conditional(health, predict):
    fit = gslfast.fit(health, 2)
    model, q = softmax.from_gsl(fit, predict=predict), fit.joint() if predict == "columns" else fit.joint().T
    pd.testing.assert_frame_equal(model.conditional(), q.div(q.sum(axis=1), axis=0), atol=1e-12)
    assert model.kl == pytest.approx(fit.kl, abs=1e-12)


def test_section_v_by_hand(health):
    forward = softmax.train(health, 1)
    backward = softmax.train(health, 1, predict="rows", features=forward.weights[::-1])
    assert backward.features.equals(forward.weights)
    f, f_hat = (scores - scores.mean() for scores in (forward.features, backward.weights))
    assert np.linalg.norm(f_hat - f) < 0.01 * np.linalg.norm(f)


def test_fixed_features_get_the_layer_of_a_plain_minimiser_whatever_their_units(health):
    status, p = np.arange(6.0), health.to_numpy() / 1660

    def cross_entropy(layer):
        return -(p * log_softmax(np.outer(status, layer[:4]) + layer[4:], axis=1)).sum()

    layer = minimize(cross_entropy, np.zeros(8), method="BFGS", tol=1e-10).x
    expected = np.exp(log_softmax(np.outer(status, layer[:4]) + layer[4:], axis=1))
    redundant = np.column_stack([1e4 + status, -1e-6 * status, np.full(6, 0.1)])
    for k, features in ((1, status), (3, redundant)):
        model = softmax.regress(health, k, features=features)
        np.testing.assert_allclose(model.conditional(), expected, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_large_sharp_table_gives_its_features_back_in_reverse():
    rng = np.random.default_rng(0)
    f, g = rng.normal(0, 1.5, (200, 3)), rng.normal(0, 1.5, (500, 3))
    table = np.exp(log_softmax(f @ g.T + rng.normal(size=500), axis=1))
    backward = softmax.regress(table, 3, predict="rows", features=g)
    np.testing.assert_allclose(backward.weights, f - f.mean(axis=0), atol=1e-7)
    assert backward.kl == pytest.approx(0, abs=1e-12)


def test_hidden_layers_learn_scores_that_are_not_linear_in_the_input(health):
    status = np.arange(6.0)
    linear, deep = (softmax.train(health, 1, inputs=status, hidden=hidden) for hidden in ((), (8, 8)))
    assert np.abs(np.diff(linear.features[1], 2)).max() < 1e-12
    p = health.to_numpy() / 1660

    def linear_kl(weights):
        log_q = log_softmax(np.outer(status, weights[:4]) + weights[4:], axis=1)
        return (p * (np.log(p / p.sum(1, keepdims=True)) - log_q)).sum()

    assert 2 * 1660 * linear.kl == pytest.approx(2 * 1660 * minimize(linear_kl, np.zeros(8)).fun, abs=0.01)
    # The deviance of RC(1), as gnm gives it.
    assert 2 * 1660 * deep.kl == pytest.approx(3.57, abs=0.01)


def test_the_units_of_the_inputs_do_not_matter():
    inputs = np.column_stack([[0.0, 1, 2, 5], np.full(4, 0.1)])
    one, other = (
        softmax.train(TABLE, 1, inputs=each, hidden=3, epochs=50) for each in (inputs, 1e6 * inputs + 7)
    )
    np.testing.assert_allclose(one.conditional(), other.conditional(), atol=1e-9)


@pytest.mark.parametrize(
    "solve", [softmax.regress, softmax.train, lambda *args: softmax.from_gsl(gslfast.fit(*args))]
)
def test_an_empty_row_and_column_keep_their_place(solve):
    with pytest.warns(gslfast.InputWarning):
        model = solve(100 * np.pad(TABLE, ((1, 0), (0, 1))), 1)
    assert model.kl == pytest.approx(0.030548, abs=1e-4)
    assert list(model.to_gsl().f[1].isna()) == [True, False, False, False, False]
    np.testing.assert_allclose(model.conditional().sum(axis=1, min_count=1), [np.nan, 1, 1, 1, 1])
    assert (model.conditional().iloc[1:, -1] == 0).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: softmax.regress([[1, -1], [1, 1]], 1), "negative"),
        (lambda: softmax.regress(TABLE, -1), "k must be"),
        (lambda: softmax.regress(TABLE, 1, predict="y"), "predict must be"),
        (lambda: softmax.regress(TABLE, 1, starts=0), "starts must be"),
        (lambda: softmax.regress(np.ones((200, 200)), 5), "2,200 parameters"),
        (lambda: softmax.regress(np.ma.masked_equal(TABLE, 40), 1), "every cell"),
        (lambda: softmax.train(np.ones((300, 300)), 1), "65,536 cells"),
        (lambda: softmax.train(np.array(TABLE) / 221, 1), "whole counts"),
        (lambda: softmax.train(np.array(TABLE) * 1e9, 1), "at most 50,000,000 pairs"),
        (lambda: softmax.train(TABLE, 1, learning_rate=np.nan), "learning_rate"),
        (lambda: softmax.train(TABLE, 1, features=np.ones((3, 1))), "the table's 4 rows"),
        (lambda: softmax.train(TABLE, 1, features=np.ones((4, 3))), "4×1.* give k=3, or pass them as inputs"),
        (lambda: softmax.train(TABLE[:3], 1, features=np.ones(4)), "give predict='rows'"),
        (lambda: softmax.train(TABLE, 1, features=[1, 2, np.nan, 4]), "finite, but are not for '2'"),
        (lambda: softmax.train(np.ones((300, 300)), 1, features=np.ones(300)), "use softmax.regress"),
        (
            lambda: softmax.train(np.eye(4) / 8, 1, inputs=range(4), predict="rows"),
            "column_features=inputs",
        ),
        (lambda: softmax.regress(TABLE, 1, features=np.ones((4, 3))), "give k=3"),
        (lambda: softmax.regress(TABLE, 4000, features=np.ones((4, 4000))), "row_features=features"),
        (lambda: softmax.train(TABLE, 1, features=range(4), hidden=3), "pass them as inputs"),
        (lambda: softmax.train(TABLE, 1, hidden=[3, 0]), "a width in hidden"),
        (lambda: softmax.train(TABLE, 1, hidden=[4000] * 3), "narrower layers"),
        (lambda: softmax.train(TABLE, 1, inputs=list("abcd")), "inputs must be numbers"),
        (lambda: softmax.train(TABLE, 1, features=pd.Series([1.0], ["a"])), "a row for each input"),
        (lambda: softmax.from_gsl(gslfast.fit(TABLE, 1, exclude="diagonal")), "excluded"),
        (lambda: softmax.from_gsl(gslfast.fit(TABLE, 0, row_covariates=range(4))), "covariates"),
        (lambda: softmax.from_gsl(gslfast.fit(TABLE, 0, cell_covariates="uniform")), "covariates"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(gslfast.InputError, match=message):
        call()
