"""Parameters from elsewhere are judged as gslfast's own are."""

import numpy as np
import pandas as pd
import pytest

import gslfast
from tests.small import oracles

TABLE = pd.DataFrame(
    [[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]], list("abcd"), list("wxyz")
)
P = TABLE.to_numpy() / TABLE.to_numpy().sum()


@pytest.mark.parametrize("k", [0, 1, 2, 3, 6])
def test_kl_is_that_of_the_given_parameters_at_any_k(k):
    rng = np.random.default_rng(k)
    f, g, a, b = rng.normal(size=(4, k)), rng.normal(size=(4, k)), rng.normal(size=4), rng.normal(size=4)
    q = np.exp(f @ g.T + a[:, None] + b)
    joint, softmax = gslfast.assess(TABLE, f, g, a, b), gslfast.assess(TABLE, f, g, b=b)
    assert (joint.status, joint.certified, joint.k) == ("stopped", False, k)
    np.testing.assert_allclose(joint.joint(), q / q.sum())
    assert joint.kl == pytest.approx(oracles.kl(P, q / q.sum()))
    assert softmax.kl == pytest.approx(oracles.kl(P, q * (P.sum(1) / q.sum(1))[:, None]))


@pytest.mark.parametrize("ridge", [0, 2])
@pytest.mark.parametrize("k", [0, 1, 3])
def test_an_optimum_in_another_gauge_and_order_is_converged(k, ridge):
    fit = gslfast.fit(TABLE, k, ridge=ridge)
    bias = np.log(fit.column_marginal) - fit.beta
    judged = gslfast.assess(TABLE, -3 * fit.f[::-1], 1 - fit.g / 3, b=bias[::-1], ridge=ridge)
    assert (judged.status, judged.certified) == ("converged", fit.certified)
    assert judged.objective == pytest.approx(fit.objective, abs=1e-13)
    np.testing.assert_allclose(judged.f, fit.f, atol=1e-7)


@pytest.mark.parametrize(("lower_k", "k"), [(0, 1), (1, 2), (1, 3)])
def test_a_saddle_is_not_converged(lower_k, k):
    fit = gslfast.fit(TABLE, lower_k)
    f, g = (np.pad(scores, ((0, 0), (0, k - lower_k))) for scores in (fit.f, fit.g))
    judged = gslfast.assess(TABLE, f, g, b=np.log(fit.column_marginal) - fit.beta)
    assert judged.stationarity_residual < 1e-12
    assert (judged.status, judged.certified) == ("stopped", False)


@pytest.mark.parametrize(
    ("f", "g", "cause"),
    [
        (np.ones((3, 1)), np.ones((4, 1)), "4 rows"),
        (np.ones((4, 2)), np.ones((4, 1)), "2 dimensions"),
        ([1, 2, np.nan, 4], np.ones(4), "finite"),
        (list("abcd"), np.ones(4), "numbers"),
        (pd.Series(1.0, list("abce")), np.ones(4), "'[de]'"),
    ],
)
def test_bad_parameters_are_named(f, g, cause):
    with pytest.raises(gslfast.InputError, match=cause):
        gslfast.assess(TABLE, f, g)


@pytest.mark.filterwarnings("ignore:empty")
@pytest.mark.parametrize("a", [None, [0.3, -0.2, 0.1]])
def test_a_class_without_samples_keeps_its_probability(a):
    counts = np.array([[4, 1, 0], [1, 6, 0], [0, 0, 0]])
    f, g, b = np.array([[1.0], [-1], [0]]), np.array([[2.0], [-2], [0]]), np.array([0, 0, 9.0])
    q = np.exp(f @ g.T + b)
    if a is None:
        q *= counts.sum(axis=1, keepdims=True) / q.sum(axis=1, keepdims=True)
    else:
        q *= np.exp(a)[:, None]
    p, q = counts / 12, q / q.sum()
    fit = gslfast.assess(counts, f, g, a, b)
    assert fit.kl == pytest.approx(p[p > 0] @ np.log(p[p > 0] / q[p > 0])) and fit.kl > 5
    assert fit.log_likelihood == pytest.approx(counts[p > 0] @ np.log(q[p > 0]))
    assert fit.dissimilarity == pytest.approx(abs(p - q).sum() / 2)
    assert (fit.status, fit.certified) == ("stopped", False) and "search" not in repr(fit)
