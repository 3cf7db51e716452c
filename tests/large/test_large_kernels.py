import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from gslfast.kernels.lanes import aligned_zeros
from gslfast.kernels.large import blocks, history, sparse
from gslfast.solvers.large.objective import in_vectors, working
from gslfast.solvers.large.spectrum import spectral_scores
from gslfast.solvers.large.target import Target


def assert_pass_matches(table, k, dtype, threads=1):
    parameters, target = table.random_parameters(k, np.random.default_rng(k)), Target(table.problem)
    pairs = blocks.pairs(k, 3)
    with working(target, threads) as objectives:
        objective = objectives.of(dtype)
        point = objective(target.point(parameters))
        moments = objective.moments(point.x, pairs)
    tolerance = 20 * float(np.finfo(dtype).eps)
    assert point.kl == pytest.approx(table.kl(parameters), abs=2 * objective.noise)
    q, features = table.q(parameters), table.features(parameters)
    for side, weights in enumerate((q, q.T)):
        scores = features[side][:, 1:]
        products = np.c_[features[side], scores[:, pairs[:, 0]] * scores[:, pairs[:, 1]]]
        close = {"rtol": 0, "atol": 5 * tolerance * weights.sum(axis=1).max()}
        np.testing.assert_allclose(target.unblocked(moments)[side], weights @ products, **close)
        np.testing.assert_allclose(
            target.unblocked(point.gradient)[side], table.gradient(parameters)[side], **close
        )


@given(
    n=st.integers(3, 150),
    m=st.integers(3, 150),
    k=st.integers(0, 13),
    smoothing=st.sampled_from([0.0, 0.2]),
    exclude=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_a_pass_matches_numpy(dense, planted, n, m, k, smoothing, exclude, dtype):
    excluded = np.eye(n, m, dtype=bool) if exclude else None
    assert_pass_matches(
        dense(planted(n, m, 1, 0.5) + np.eye(n, m, 1) + np.eye(n, m, -1), smoothing, excluded), k, dtype
    )


@pytest.mark.parametrize("shape", [(301, 1700), (3300, 130)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_pass_over_several_panels_and_threads_matches_numpy(dense, planted, shape, dtype):
    assert_pass_matches(dense(planted(*shape, 2, 0.2), 0.1), 5, dtype, threads=2)


def test_an_excluded_cell_counts_for_nothing_however_large_its_q(dense, planted):
    table = dense(planted(9, 9, 1, 5), excluded=np.eye(9, dtype=bool))
    parameters, target = table.random_parameters(1, np.random.default_rng(0)), Target(table.problem)
    parameters.f[:] = parameters.g[:] = 100 * np.eye(9)[:, :1]
    with working(target, 1) as objectives:
        assert objectives.fine(target.point(parameters)).kl == pytest.approx(table.kl(parameters), abs=1e-13)


@given(k=st.integers(0, 9), group=st.integers(1, 9))
def test_blocks_solve_as_numpy_does(k, group):
    rng, pairs = np.random.default_rng(k), blocks.pairs(k, group)
    weights, scores = rng.random((64, 40)), rng.normal(1, 1, (40, k))
    moments, right = aligned_zeros((1, 1 + k + len(pairs), 64)), rng.normal(size=(1, 1 + k, 64))
    moments[0] = (weights @ np.c_[np.ones(40), scores, scores[:, pairs[:, 0]] * scores[:, pairs[:, 1]]]).T
    solution = right.copy()
    blocks.factor(in_vectors(moments), k, group, 1e-15)
    blocks.solve(in_vectors(moments), group, in_vectors(solution))
    same_group = np.equal.outer(np.arange(k) // group, np.arange(k) // group)
    for line, w in enumerate(weights):
        mean = np.r_[1, w @ scores / w.sum()]
        block = w.sum() * np.outer(mean, mean)
        block[1:, 1:] += same_group * ((scores - mean[1:]).T * w @ (scores - mean[1:]))
        np.testing.assert_allclose(block @ solution[0, :, line], right[0, :, line], atol=1e-10)


def test_only_long_steps_are_confined():
    rng = np.random.default_rng(0)
    step, x, variances = rng.normal(size=(2, 4, 64)), rng.normal(size=(2, 4, 64)), rng.random((2, 4))
    variances[:, 0] = 1
    length = np.sqrt(np.einsum("bdl,bd->bl", step**2, variances))
    limit = 1 + 0.3 * np.sqrt(np.einsum("bdl,bd->bl", x[:, 1:] ** 2, variances[:, 1:]))
    assert (length > limit).any() and (length < limit).any()
    expected = step * np.minimum(1, limit / length)[:, None]
    blocks.confine(in_vectors(step), in_vectors(x), variances, 1.0, 0.3)
    np.testing.assert_allclose(step, expected)


def test_the_two_loops_apply_the_bfgs_inverse():
    rng, order = np.random.default_rng(0), np.array([2, 0, 1])
    steps, x = rng.normal(size=(3, 16)), rng.normal(size=16)
    changes = steps * rng.uniform(1, 3, 16)
    curvatures, inverse = (steps * changes).sum(axis=1), 0.7 * np.eye(16)
    for s, y, curvature in zip(steps[order], changes[order], curvatures[order], strict=True):
        projection = np.eye(16) - np.outer(s, y) / curvature
        inverse = projection @ inverse @ projection.T + np.outer(s, s) / curvature
    expected, weights = inverse @ x, np.empty(3)
    stored = steps.reshape(3, 2, 8), changes.reshape(3, 2, 8), curvatures
    history.unwind(x.reshape(2, 8), stored, order, weights)
    x *= 0.7
    history.rewind(x.reshape(2, 8), stored, order, weights)
    np.testing.assert_allclose(x, expected)


def test_sparse_products_match_scipy():
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.csr_array(rng.poisson(0.3, (20, 30)).astype(np.float32))
    for operation, expected in ((sparse.multiply, matrix), (sparse.multiply_transposed, matrix.T)):
        right = rng.normal(size=(expected.shape[1], 2, 16)).astype(np.float32)
        out = np.zeros((expected.shape[0], 2, 16), np.float32)
        operation((matrix.indptr, matrix.indices, matrix.data), right, out)
        np.testing.assert_allclose(out.reshape(-1, 32), expected @ right.reshape(-1, 32), atol=1e-5)


def test_spectral_scores_match_a_dense_svd(dense, planted):
    table = dense(planted(90, 70, 2, 500))
    r, c = table.p.sum(axis=1), table.p.sum(axis=0)
    logs, roots = np.log1p(table.p / np.outer(r, c)), np.sqrt(np.outer(r, c))
    u, values, vt = np.linalg.svd((logs - r @ logs - (logs @ c)[:, None] + r @ logs @ c) * roots)
    f, g = spectral_scores(Target(table.problem), 2, np.random.default_rng(0))
    np.testing.assert_allclose(f[:, :2] @ g[:, :2].T, u[:, :2] * values[:2] @ vt[:2] / roots, atol=1e-3)
