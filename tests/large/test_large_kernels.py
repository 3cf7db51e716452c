import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gslfast.kernels.lanes import LANES, aligned_zeros
from gslfast.kernels.large import blocks
from gslfast.solvers.large.objective import Objective
from gslfast.solvers.large.starts import spectral_scores
from gslfast.solvers.large.target import Target


def assert_pass_matches(table, k, dtype):
    parameters, target = table.random_parameters(k, np.random.default_rng(k)), Target(table.problem)
    objective, pairs, (x, intercepts) = Objective(target, dtype), blocks.pairs(k, 3), target.point(parameters)
    point, q, (g, f) = objective(x), table.q(parameters), table.features(parameters)
    g, f = (each[:, pairs[:, 0]] * each[:, pairs[:, 1]] for each in (g, f))
    moments = objective.sums(x, x, pairs, g)
    tolerance = 100 * float(np.finfo(dtype).eps)
    assert point.kl == pytest.approx(table.kl(parameters), abs=2 * objective.noise)
    assert point.value == pytest.approx(table.objective(parameters), abs=2 * objective.noise)
    np.testing.assert_allclose(point.intercepts, intercepts, rtol=0, atol=tolerance)
    close = {"rtol": 0, "atol": tolerance * max(q.sum(axis=0).max(), q.sum(axis=1).max())}
    np.testing.assert_allclose(moments.rows, q @ g, **close)
    np.testing.assert_allclose(moments.columns, q.T @ f, **close)
    np.testing.assert_allclose(point.gradient, table.gradient(parameters), **close)


@given(
    m=st.integers(3, 150),
    extra_rows=st.integers(0, 70),
    k=st.integers(0, 13),
    smoothing=st.sampled_from([0.0, 0.2]),
    exclude=st.booleans(),
    ridge=st.sampled_from([0.0, 0.5]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_a_pass_matches_numpy(dense, planted, m, extra_rows, k, smoothing, exclude, ridge, dtype):
    n = m // 2 + 2 + extra_rows
    counts = planted(n, m, 1, 0.5) + np.eye(n, m, 1) + np.eye(n, m, -1) + np.eye(n, m, 2)
    assert_pass_matches(
        dense(counts, smoothing, np.eye(n, m, dtype=bool) if exclude else None, ridge), k, dtype
    )


@pytest.mark.parametrize("shape", [(801, 1536), (7000, 130)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_pass_over_several_chunks_matches_numpy(dense, planted, shape, dtype):
    assert_pass_matches(dense(planted(*shape, 2, 0.2), 0.1), 5, dtype)


def test_an_excluded_cell_counts_for_nothing_however_large_its_q(dense, planted):
    table = dense(planted(9, 9, 1, 5), excluded=np.eye(9, dtype=bool))
    parameters, target = table.random_parameters(1, np.random.default_rng(0)), Target(table.problem)
    parameters.f[:] = parameters.g[:] = 100 * np.eye(9)[:, :1]
    kl = Objective(target, np.float64)(target.point(parameters)[0]).kl
    assert kl == pytest.approx(table.kl(table.with_row_totals(parameters)), abs=1e-13)


@given(k=st.integers(0, 9), group=st.integers(1, 9))
def test_blocks_solve_as_numpy_does(k, group):
    rng, pairs, lines = np.random.default_rng(k), blocks.pairs(k, group), 2 * LANES
    weights, values = rng.random((lines, 40)), np.c_[np.ones(40), rng.normal(1, 1, (40, k))]
    moments, right = aligned_zeros((2, len(pairs), LANES)), rng.normal(size=(lines - 3, 2 + k))
    moments[:] = (weights @ (values[:, pairs[:, 0]] * values[:, pairs[:, 1]])).reshape(2, LANES, -1).mT
    both, scores = np.array([right, 2 * right]), values[:, 1:]
    blocks.factor(moments, k, group, 1e-15)
    slots, work = np.arange(1, 2 + k, dtype=np.uint64), aligned_zeros((1 + k, LANES))
    blocks.solve(moments, group, slots, both, 0, len(right), work)
    solution = both[0]
    assert np.array_equal(both[1], 2 * solution)
    assert np.array_equal(solution[:, 0], right[:, 0])
    same_group = np.equal.outer(np.arange(k) // group, np.arange(k) // group)
    for w, own, wanted in zip(weights, solution, right, strict=False):
        mean = w @ values / w.sum()
        block = w.sum() * np.outer(mean, mean)
        block[1:, 1:] += same_group * ((scores - mean[1:]).T * w @ (scores - mean[1:]))
        np.testing.assert_allclose(block @ own[1:], wanted[1:], atol=1e-10)


def test_spectral_scores_match_a_dense_svd(dense, planted):
    table = dense(planted(90, 70, 2, 500))
    r, c = table.marginals
    logs, roots = np.log1p(table.p / np.outer(r, c)), np.sqrt(np.outer(r, c))
    u, values, vt = np.linalg.svd((logs - r @ logs - (logs @ c)[:, None] + r @ logs @ c) * roots)
    f, g = np.split(spectral_scores(Target(table.problem), 7, np.random.default_rng(0))[:, :2], [90])
    np.testing.assert_allclose(f @ g.T, u[:, :2] * values[:2] @ vt[:2] / roots, atol=1e-3)
