import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import gslfast

pytestmark = [
    pytest.mark.usefixtures("all_tables_are_large"),
    pytest.mark.filterwarnings("ignore::gslfast.InputWarning"),
]


def entropy(p):
    return -p[p > 0] @ np.log(p[p > 0])


def dual(table, fit):
    """‖R‖₂ and the bound that it gives, by a dense SVD."""
    residual = table.q(table.parameters(fit)) - table.p
    norm = np.linalg.norm(residual / np.sqrt(np.outer(*table.curvatures)), 2)
    return norm, entropy(table.p + residual / max(norm, 1)) - entropy(table.p)


@settings(max_examples=30)
@given(
    n=st.integers(6, 60),
    m=st.integers(6, 60),
    k=st.integers(1, 5),
    smoothing=st.sampled_from([0.0, 0.0, 0.1]),
    exclude=st.booleans(),
    ridge=st.sampled_from([(1, "unit"), (5, "unit"), (12, "unit"), (0.1, "counts"), (0.3, "counts")]),
)
def test_a_fit_is_a_minimum_with_the_bound_of_a_dense_svd(dense, planted, n, m, k, smoothing, exclude, ridge):
    counts = planted(n, m, 2, 1, seed=n * m) + np.eye(n, m, 2)
    table = dense(counts, smoothing, np.eye(n, m, dtype=bool) if exclude else None, *ridge)
    table.assert_converged(fit := table.fit(k, starts=1))
    assert np.linalg.eigvalsh(table.hessian(table.parameters(fit)))[0] > -1e-8
    norm, bound = dual(table, fit)
    assert (0.7 if smoothing else 0.99) * bound <= fit.lower_bound <= bound + 1e-6
    assert fit.certified == (norm < 1 + 1e-5)


@pytest.mark.parametrize("max_iterations", [1, 4, 12, None])
@pytest.mark.parametrize("k", [1, 8])
def test_no_bound_exceeds_the_optimum(dense, planted, k, max_iterations):
    table = dense(planted(400, 300, 3, 0.5), ridge=40)
    best, fit = table.fit(8), table.fit(k, max_iterations=max_iterations, starts=1)
    assert best.certified and best.starts == 1 and dual(table, best)[0] == pytest.approx(1, abs=1e-5)
    assert fit.lower_bound <= best.objective
    assert fit.certified <= (fit.objective <= best.objective + 1e-10)
    assert max_iterations or fit.lower_bound > 0.7 * dual(table, fit)[1]


def test_parameters_from_elsewhere_are_certified_only_if_they_are_best(dense, planted):
    table = dense(np.repeat(planted(30, 40, 2, 0.3), 2, axis=0), ridge=7.5)
    best = table.parameters(fit := table.fit(6))
    f, g, a, b = best.f[0], best.g[0], best.a[0], best.b[0]
    assert fit.certified and gslfast.assess(table.counts, f, g, a, b, ridge=7.5).certified
    f[1] += 0.01  # the twin of row 0, which stands for both in the solver
    worse = gslfast.assess(table.counts, f, g, a, b, ridge=7.5)
    assert not worse.certified and worse.lower_bound <= fit.objective < worse.objective


@pytest.mark.parametrize("turn", [np.asarray, np.transpose])
def test_a_row_for_each_sample_collapses_to_a_simplex(dense, turn):
    table = dense(turn(np.repeat(np.eye(10), 100, axis=0)), ridge=3)
    table.assert_converged(fit := table.fit(9))
    logits = turn(table.parameters(fit).log_q()[0])
    assert logits[0, 0] - logits[0, 1:] == pytest.approx(np.log(1000 / 30 - 9), abs=1e-5)
    assert fit.certified


def test_a_huge_ridge_gives_independence(dense, planted):
    fit = dense(planted(50, 40, 2, 1), ridge=1e300).fit(3)
    assert fit.status == "converged" and fit.certified and fit.phi.max() < 1e-9
    assert fit.kl == pytest.approx(fit.mutual_information, abs=1e-12)


def test_a_dimension_that_a_ridge_switched_off_comes_back(dense, planted):
    counts = planted(50, 40, 3, 3)
    earlier, table = dense(counts, ridge=1e6).fit(3), dense(counts, ridge=2)
    assert table.fit(3, resume=earlier).objective == pytest.approx(table.fit(3).objective, abs=1e-11)


@pytest.mark.parametrize(("ridge", "rank"), [(3.1, 9), (3.2, 5), (5, 4), (6, 4), (7.1, 0)])
def test_small_classes_collapse_first_and_unused_dimensions_leave_no_residual(ridge, rank):
    fit = gslfast.fit(np.eye(10)[np.arange(10).repeat([50] * 5 + [10] * 5)], 9, ridge=ridge, starts=1)
    assert fit.status == "converged" and fit.certified and (fit.phi > 1e-6).sum() == rank


@pytest.mark.parametrize("ridge", [1e-12, 1e-300])
def test_a_tiny_ridge_stops_where_none_would_be_unbounded(dense, planted, ridge):
    none, tiny = (dense(planted(60, 50, 2, 0.1), ridge=each).fit(3, starts=1) for each in (0, ridge))
    assert (none.status, tiny.status) == ("unbounded", "stopped")
    assert tiny.iterations < 5_000 and not tiny.certified and tiny.lower_bound <= none.kl


@pytest.mark.parametrize("ridge", [0.5, 3.1, 7.1])
def test_a_table_of_many_equal_rows_converges_and_is_proved(ridge):
    """Equal rows round alike in float32. The margin is that of neural collapse, for 10 classes of 100."""
    counts = np.eye(10).repeat(100, axis=0)
    fit = gslfast.fit(counts, 9, ridge=ridge, ridge_weights="unit", dispersion=0, starts=1, seed=1)
    assert (fit.status, fit.certified) == ("converged", True)
    log_q = np.log(np.asarray(fit.joint()))
    assert log_q[0, 0] - log_q[0, 1] == pytest.approx(np.log(100 / ridge - 9), abs=1e-6)


def test_a_sparse_table_with_rare_words_has_a_bootstrap_under_a_ridge():
    rng = np.random.default_rng(0)
    f, g = rng.normal(size=(2, 400)) * 0.7
    frequencies = np.geomspace(3, 0.003, 400)
    counts = rng.poisson(frequencies * np.exp(np.outer(f, g)))
    counts = counts[:, counts.any(axis=0)]
    fit = gslfast.fit(scipy.sparse.csr_array(counts), 1, ridge=1, starts=1)
    errors = gslfast.bootstrap(fit, 20)
    assert set(errors.status) == {"converged"}
    assert np.isnan(errors.draws["g"]).any(), "some replicates lack a rare word"
    assert np.isfinite(errors.g).all(axis=None)
    # Given the columns' scores, a row's score has the Fisher information of a multinomial logit.
    means, scores = fit.fitted().to_numpy(), fit.g[1].to_numpy()
    information = means @ scores**2 - (means @ scores) ** 2 / means.sum(axis=1)
    assert np.median(errors.draws["f"][:, :, 0].std(axis=0, ddof=1) * information**0.5) == pytest.approx(
        1, rel=0.15
    )
