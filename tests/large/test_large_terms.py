import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.optimize
import scipy.sparse
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import gslfast

pytestmark = pytest.mark.usefixtures("all_tables_are_large")


def least_objective(counts, k, ridge, Z, W, row_features, column_features):
    """By SciPy on the definition, with scores that are a design times weights."""
    p, (n, m), strength = counts / counts.sum(), counts.shape, ridge / counts.sum()
    designs = [
        np.eye(len(own)) if features is None else np.c_[np.ones(len(own)), own, features]
        for own, features in ((Z, row_features), (W, column_features))
    ]
    Z, W = np.c_[np.ones(n), Z], np.c_[np.ones(m), W]
    shapes = [(designs[0].shape[1], k), (designs[1].shape[1], k), (n, W.shape[1]), (m, Z.shape[1])]
    ends = np.cumsum([np.prod(shape) for shape in shapes])

    def objective(x):
        C, D, A, B = (part.reshape(shape) for part, shape in zip(np.split(x, ends[:-1]), shapes, strict=True))
        f, g = designs[0] @ C, designs[1] @ D
        log_q = f @ g.T + A @ W.T + Z @ B.T - np.log(n * m)
        residual = np.exp(log_q) - p
        value = residual.sum() - (p * log_q).sum() + strength / 2 * ((f**2).sum() + (g**2).sum())
        by_scores = (
            designs[0].T @ (residual @ g + strength * f),
            designs[1].T @ (residual.T @ f + strength * g),
        )
        return value, np.concatenate([each.ravel() for each in (*by_scores, residual @ W, residual.T @ Z)])

    start, options = np.random.default_rng(0).normal(0, 0.01, ends[-1]), {"ftol": 0, "gtol": 1e-10}
    found = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
    return found.fun + scipy.special.xlogy(p, p).sum()


@settings(max_examples=12)
@given(
    shape=st.sampled_from([(24, 18), (14, 36)]),
    k=st.integers(0, 2),
    ridge=st.sampled_from([0, 2]),
    covariates=st.sampled_from([(2, 0), (0, 1), (1, 2), (0, 0)]),
    features=st.sampled_from([(0, 0), (4, 0), (0, 3), (3, 4)]),
)
def test_the_optimum_is_that_of_scipy(planted, shape, k, ridge, covariates, features):
    rng, counts = np.random.default_rng(1), planted(*shape, 2, 20) + 1
    sizes = zip(shape * 2, covariates + features, strict=True)
    given = [rng.normal(1, 2, size) if size[1] else None for size in sizes]
    names = "row_covariates", "column_covariates", "row_features", "column_features"
    fit = gslfast.fit(counts, k, ridge=ridge, starts=4, **dict(zip(names, given, strict=True)))
    Z, W = (np.zeros((size, 0)) if own is None else own for size, own in zip(shape, given, strict=False))
    assert fit.status == "converged"
    assert fit.objective == pytest.approx(least_objective(counts, k, ridge, Z, W, *given[2:]), abs=1e-8)
    assert np.abs((fit.f.T * fit.row_marginal).to_numpy() @ Z).max(initial=0) < 1e-9
    assert np.abs((fit.g.T * fit.column_marginal).to_numpy() @ W).max(initial=0) < 1e-9


@pytest.mark.parametrize("ridge", [0, 3])
@pytest.mark.parametrize("side", ["row", "column"])
@pytest.mark.parametrize("absent_from", ["a", "c"])
def test_a_gene_absent_from_a_batch_counts_as_left_out_there(planted, ridge, side, absent_from):
    counts, batch = planted(90, 60, 2, 8) + 1, np.repeat(list("abc"), 30)
    absent = np.outer(batch == absent_from, np.arange(60) < 3)
    turn, options = np.asarray if side == "row" else np.transpose, {f"{side}_covariates": batch}
    options |= {"ridge": ridge, "starts": 1}
    present = gslfast.fit(turn(counts), 2, **options)
    with pytest.warns(gslfast.InputWarning, match=rf"\[{absent_from}\]"):
        fit = gslfast.fit(turn(counts * ~absent), 2, **options)
    assert fit.status == "converged" and fit.iterations < 2 * present.iterations
    assert turn(fit.joint().to_numpy())[absent].max() < 1e-15
    assert np.abs(np.corrcoef(fit.f.T, present.f.T)[[0, 1], [2, 3]]).min() > 0.98


@pytest.mark.parametrize("side", ["row", "column"])
def test_a_number_that_separates_counts_from_zeros_is_named(planted, side):
    counts, dose = planted(60, 30, 1, 8) + 1, np.r_[np.zeros(20), np.linspace(1, 2, 40)]
    counts[20:, 0] = 0  # only without the drug
    counts[:, 1:4] = np.eye(60)[:, [59, 58, 30]]  # of these only the first is at the edge
    turn = np.asarray if side == "row" else np.transpose
    with pytest.warns(gslfast.InputWarning, match="run to infinity"):
        fit = gslfast.fit(turn(counts), 1, ridge=3, starts=1, **{f"{side}_covariates": dose})
    assert fit.diverging_effects == ["x1 on 0", "x1 on 1"]
    assert "There is no proof" in " ".join(repr(fit).split())


def test_smoothing_leaves_no_gene_absent(planted):
    counts, batch = planted(40, 30, 1, 8), np.repeat(["a", "b"], 20)
    counts[:20, 0] = 0
    fit = gslfast.fit(counts, 1, row_covariates=batch, smoothing=0.1, starts=1)
    assert fit.status == "converged" and not fit.diverging_effects


@pytest.fixture(scope="module")
def samples():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(3000, 6)) * [1, 10, 0.1, 1, 1, 1] + 5
    logits = (z - 5) / z.std(axis=0) @ rng.normal(size=(6, 2)) @ rng.normal(size=(2, 5)) / 2
    classes = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    return z, scipy.sparse.csr_array(np.eye(5)[classes])


def test_a_row_for_each_sample_at_full_rank_is_softmax_regression(samples):
    z, classes = samples
    design, weights, y = np.c_[np.ones(len(z)), z], np.zeros((7, 5)), classes.toarray()
    for _ in range(12):  # Newton's method, with the last class as the reference
        q = scipy.special.softmax(design @ weights, axis=1)[:, :4]
        hessian = np.einsum("xi,xj,xab->iajb", design, design, q[:, :, None] * (np.eye(4) - q[:, None]))
        gradient = design.T @ (q - y[:, :4])
        weights[:, :4] -= np.linalg.solve(hessian.reshape(28, 28), gradient.ravel()).reshape(7, 4)
    fit = gslfast.fit(classes, 4, row_features=z, starts=1)
    assert fit.status == "converged"
    np.testing.assert_allclose(
        fit.predict(z[:50]), scipy.special.softmax(design[:50] @ weights, axis=1), atol=1e-6
    )


def test_a_row_for_each_sample_at_a_lower_rank(samples):
    z, classes = samples
    fit = gslfast.fit(classes, 2, row_features=z, ridge="auto", starts=1)
    assert fit.status == "converged" and fit.phi.min() > 0.1
    plain = gslfast.fit(classes, 2, row_features=z, starts=1)
    assert plain.status == "converged" and plain.kl <= fit.kl < plain.kl + 0.01


@pytest.mark.parametrize(("k", "noise"), [(1, 0), (2, 0), (2, 1)])
def test_classes_that_the_features_separate_are_unbounded(k, noise):
    rng = np.random.default_rng(2)
    z = rng.normal(size=(400, 6))
    others = z[:, 1] + rng.logistic(size=400) > 0 if noise else z[:, 0] < -0.5
    classes = np.eye(3)[np.where(z[:, 0] > 0.7, 0, 1 + others)]
    with pytest.warns(gslfast.InputWarning, match="unbounded"):
        assert gslfast.fit(classes, k, row_features=z, starts=1, ridge=0).status == "unbounded"
    assert gslfast.fit(classes, k, row_features=z, starts=1, ridge=0.1).status == "converged"


def test_mixology_shows_the_cell_lines_and_not_the_batches(data_folder):
    counts = scipy.io.mmread(data_folder / "large" / "mixology.mtx.gz")
    cells = pd.read_csv(data_folder / "large" / "mixology.cells.csv")
    fit = gslfast.fit(counts, 10, ridge=3, row_covariates=cells["batch"].to_numpy())
    assert fit.status == "converged"
    assert fit.objective == pytest.approx(0.1057371, abs=1e-7)  # by SciPy's L-BFGS-B
