from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gslfast.kernels.lbfgs.cells import OBSERVED_SHARE
from gslfast.model.likelihood import NEGATIVE_BINOMIAL
from gslfast.model.problems import Problems
from gslfast.solvers.clock import Clock
from gslfast.solvers.closed_forms import independence
from gslfast.solvers.lbfgs.runner import FLOAT32, FLOAT64, SAMPLED, Paths, Runner
from gslfast.solvers.lbfgs.starts import starting_scores
from gslfast.solvers.lbfgs.tiling import Tiling
from gslfast.solvers.monitor import Monitor

FIRST = np.zeros(1, int)


def as_dense(table):
    sparse = table.problem
    return Problems(
        table.p[None], table.kept[None], model=sparse.model, total=sparse.total, ridge=sparse.ridge
    )


def runner_on(problem):
    return Runner(Tiling(problem, 2), problem.penalty and problem.penalty.curvatures, Monitor(Clock()))


def one_pass(problem, parameters, dtype):
    """Return the loss, and the gradient with a row for each line."""
    tiling = Tiling(problem, 2)
    layout, point = tiling.layout, tiling.layout.points(FIRST, parameters)
    slots = point.shape[2]
    sums, loss = tiling.sum_residuals(0, point, point.astype(dtype), slots, slots)
    loss += np.vdot(sums[:, : layout.strips], point[:, : layout.strips]) + tiling.loss_constant[0]
    gradient = layout.gradient(sums)
    return loss, np.block([[gradient.a.T, gradient.f[0]], [gradient.b.T, gradient.g[0]]])


def assert_pass_matches(table, problem, k, dtype, dispersion=0.0):
    parameters = table.random_parameters(k, np.random.default_rng(k))
    parameters.a += np.random.default_rng(0).normal(0, 0.1, parameters.a.shape)
    p, q, (by_column, by_row) = table.p, table.q(parameters), table.features(parameters)
    expected, residuals = table.kl(parameters), q - p
    if dispersion:
        model = replace(problem.model, likelihood=NEGATIVE_BINOMIAL)
        problem = replace(problem, model=model, dispersion=np.array([dispersion]))
        scaled = dispersion * problem.total[0]
        expected += 1 - q.sum() + np.sum((p + 1 / scaled) * (np.log1p(scaled * q) - np.log1p(scaled * p)))
        residuals /= 1 + scaled * q
    loss, gradient = one_pass(problem, parameters, dtype)
    rounding = 50 * float(np.finfo(dtype).eps)
    assert loss == pytest.approx(expected, abs=max(2 * rounding, 2e-13))
    largest = max(q.sum(axis=0).max(), q.sum(axis=1).max())
    expected_gradient = np.vstack([residuals @ by_column, residuals.T @ by_row])
    np.testing.assert_allclose(gradient, expected_gradient, rtol=0, atol=rounding * largest)


@given(
    m=st.integers(3, 150),
    n=st.integers(3, 90),
    k=st.integers(0, 13),
    smoothing=st.sampled_from([0.0, 0.2]),
    exclude=st.booleans(),
    is_dense=st.booleans(),
    dispersion=st.sampled_from([0.0, 0.7]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_a_pass_matches_numpy(dense, planted, m, n, k, smoothing, exclude, is_dense, dispersion, dtype):
    counts = planted(n, m, 1, 0.2)
    counts[0], counts[:, 0] = 1, 1
    excluded = np.eye(n, m, dtype=bool) if exclude else None
    if exclude:
        excluded[0, 0] = False
    table = dense(counts, smoothing, excluded)
    assert_pass_matches(table, as_dense(table) if is_dense else table.problem, k, dtype, dispersion)


@pytest.mark.parametrize("shape", [(801, 1536), (7000, 130)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_pass_over_several_chunks_matches_numpy(dense, planted, shape, dtype):
    table = dense(planted(*shape, 2, 0.2), 0.1)
    assert_pass_matches(table, table.problem, 5, dtype)


def test_an_excluded_cell_counts_for_nothing_however_large_its_q(dense, planted):
    table = dense(planted(9, 9, 1, 0.2), excluded=np.eye(9, dtype=bool))
    parameters = table.random_parameters(1, np.random.default_rng(0))
    parameters.f[:] = parameters.g[:] = 100 * np.eye(9)[:, :1]
    assert one_pass(table.problem, parameters, np.float64)[0] == pytest.approx(
        table.kl(parameters), abs=1e-13
    )


@pytest.mark.parametrize("shift", [0, -900, 900])
@pytest.mark.parametrize(("precision", "rounding"), [(FLOAT32, 1e-4), (FLOAT64, 1e-12)])
def test_a_descent_gives_the_rows_their_totals_from_any_intercepts(
    dense, planted, shift, precision, rounding
):
    table = dense(planted(40, 30, 2, 3), ridge=2)
    parameters, runner = table.random_parameters(2, np.random.default_rng(0)), runner_on(table.problem)
    path = Paths.starting_at(FIRST, runner.layout.points(FIRST, replace(parameters, a=parameters.a + shift)))
    runner.run(path, precision, 0)
    found = runner.layout.parameters(FIRST, path.points)
    np.testing.assert_allclose(found.log_q(), parameters.log_q(), atol=10 * rounding)
    assert path.objective[0] == pytest.approx(table.objective(found), abs=rounding)


def test_balancing_keeps_q_and_lowers_the_penalty_to_the_nuclear_norm(dense, planted):
    table = dense(planted(40, 30, 2, 3), ridge=2)
    parameters, runner = table.random_parameters(3, np.random.default_rng(0)), runner_on(table.problem)
    mixing = np.array([[3, 1, 0], [0, 0.5, 2], [1, 0, 1]])
    parameters = replace(parameters, f=(parameters.f + 1) @ mixing, g=parameters.g @ np.linalg.inv(mixing).T)
    parameters = table.with_row_totals(parameters)
    path, penalties = Paths.starting_at(FIRST, runner.layout.points(FIRST, parameters)), []
    for _ in range(40):
        runner.run(path, FLOAT64, 0)
        penalties.append(path.penalty[0])
    np.testing.assert_allclose(
        runner.layout.parameters(FIRST, path.points).log_q(), parameters.log_q(), atol=1e-11
    )
    f, g = (scores[0] - scores[0].mean(axis=0) for scores in (parameters.f, parameters.g))
    assert np.diff(penalties).max() < 1e-15
    assert penalties[-1] == pytest.approx(2 / table.counts.sum() * np.linalg.norm(f @ g.T, "nuc"), rel=1e-9)


@pytest.mark.parametrize("keeps_covariances", [True, False])
def test_the_first_step_is_half_of_each_lines_own_newton_step(dense, planted, keeps_covariances):
    table = dense(planted(40, 30, 3, 5), ridge=2)
    parameters, runner = table.parameters(table.fit(3, starts=1)), runner_on(table.problem)
    parameters.f += np.random.default_rng(0).normal(0, 1e-7, parameters.f.shape)
    path = Paths.starting_at(FIRST, runner.layout.points(FIRST, parameters))
    runner.run(path, FLOAT64, 0)
    before = runner.layout.parameters(FIRST, path.points)
    runner.run(path, FLOAT64._replace(keeps_covariances=keeps_covariances), 1)

    weights = (1 - OBSERVED_SHARE) * table.q(before) + OBSERVED_SHARE * table.p
    steps, gradients = [], iter(table.gradient(before))
    for side, values, ridges in zip(
        (weights, weights.T), table.features(before), table.curvatures, strict=True
    ):
        for line, ridge in zip(side, ridges, strict=True):
            mean = line @ values / line.sum()
            covariance = (values - mean).T * line @ (values - mean) + ridge * np.diag([0, 1, 1, 1])
            block = line.sum() * np.outer(mean, mean) + (
                covariance if keeps_covariances else np.diag(np.diag(covariance))
            )
            steps.append(-0.5 * np.linalg.solve(block, next(gradients)))
    rows, columns = np.split(np.array(steps)[None], [40], axis=1)
    expected = replace(
        before, b=before.b + columns[..., 0], f=before.f + rows[..., 1:], g=before.g + columns[..., 1:]
    )
    change = runner.layout.parameters(FIRST, path.points).log_q() - before.log_q()
    np.testing.assert_allclose(change, table.with_row_totals(expected).log_q() - before.log_q(), atol=1e-11)
    assert np.abs(change).max() > 1e-8


@pytest.mark.parametrize(("precision", "rounding"), [(FLOAT32, 1e-6), (FLOAT64, 1e-14)])
def test_the_objective_never_rises(dense, planted, precision, rounding):
    table = dense(planted(80, 70, 3, 0.3))
    runner = runner_on(table.problem)
    start = table.random_parameters(4, np.random.default_rng(0))
    path = Paths.starting_at(FIRST, runner.layout.points(FIRST, start))
    runner.run(path, precision, 60)
    objective = path.trace[0][:, 1]
    assert len(objective) == 61 and np.diff(objective).max() <= rounding
    assert objective[[0, -1]] == pytest.approx(
        [table.kl(start), table.kl(runner.layout.parameters(FIRST, path.points))], abs=10 * rounding
    )


def test_a_sample_of_the_empty_tiles_stands_for_them_all(dense):
    rng, counts = np.random.default_rng(0), np.zeros((2200, 2000))
    counts[:, :3], counts[:3] = rng.integers(1, 4, (2200, 3)), rng.integers(1, 4, (3, 2000))
    table = dense(counts)
    runner, parameters = runner_on(table.problem), table.random_parameters(1, rng)
    multiples = np.kron(runner.tiling.sampled_tiles, np.ones((16, 64)))[:2200, :2000]
    assert (multiples[counts > 0] == 1).all() and (multiples > 0).mean() < 0.2
    assert multiples.mean() == pytest.approx(1, abs=0.05)

    path = Paths.starting_at(FIRST, runner.layout.points(FIRST, parameters))
    runner.run(path, SAMPLED, 0)
    totals = (multiples * table.q(parameters)).sum(axis=1)
    expected = table.kl(parameters) + table.marginals[0] @ np.log(totals / table.marginals[0])
    assert path.objective[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("is_dense", [False, True])
def test_the_first_start_is_near_the_svd_of_the_log_ratios(dense, planted, is_dense):
    table = dense(planted(90, 70, 2, 500))
    r, c = table.marginals
    logs, roots = np.log1p(table.p / np.outer(r, c)), np.sqrt(np.outer(r, c))
    u, values, vt = np.linalg.svd((logs - r @ logs - (logs @ c)[:, None] + r @ logs @ c) * roots)
    problem = as_dense(table) if is_dense else table.problem
    [[f]], [[g]] = starting_scores(problem, independence(problem), np.zeros(1, np.uint64), range(1), 2)
    expected = u[:, :2] * values[:2] @ vt[:2] / roots
    assert np.corrcoef((f @ g.T).ravel(), expected.ravel())[0, 1] > 0.999
    assert np.std(f @ g.T) == pytest.approx(1.96 * np.std(expected), rel=0.02)
