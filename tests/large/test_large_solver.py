import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
import scipy.optimize
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

from gslfast.interrupt import stop_requested
from gslfast.measures.diverging import diverging
from gslfast.model.gauge import gauge
from gslfast.model.parameters import Parameters
from gslfast.model.problems import SparseProblem
from gslfast.model.solved import Ending
from gslfast.options import Options
from gslfast.solvers import large
from gslfast.solvers.clock import Clock, running_clock
from gslfast.solvers.large.descent import Descent
from gslfast.solvers.large.merging import merge
from gslfast.solvers.large.monitor import Monitor
from gslfast.solvers.large.objective import working
from gslfast.solvers.large.run import Run
from gslfast.solvers.large.target import Target


def solve(table, k, resume=None, **options):
    with running_clock(options.get("max_seconds")) as clock:
        solutions = large.solve(table.problem, k, Options(**options), clock, resume)
    solutions.parameters, _ = gauge(
        solutions.parameters, table.p.sum(axis=1)[None], table.p.sum(axis=0)[None]
    )
    return solutions


def assert_converged(table, solutions):
    assert solutions.status[0] == Ending.MINIMUM
    assert max(np.abs(side).max() for side in table.gradient(solutions.parameters)) <= 1e-9
    assert abs(large.measure(table.problem, solutions.parameters).pythagorean_residual[0]) <= 1e-9
    assert solutions.history.trace["kl"][-1] == pytest.approx(table.kl(solutions.parameters), abs=1e-12)


@pytest.mark.parametrize(
    ("counts", "k", "kl"),
    [
        ([[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]], 0, 0.471972),
        ([[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]], 2, 0.002269),
        ([[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]], 3, 0.0),
        ([[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]], 1, 0.066816),
        ([[3, 16, 5, 444], [118, 6, 5, 94], [1, 4, 31, 2], [4, 5, 20, 10]], 1, 0.075505),
        (1 + 11 * np.eye(4), 1, 0.300269),  # the paper's example, with u = 0.2
    ],
)
def test_known_optima(dense, counts, k, kl):
    table = dense(np.array(counts))
    solutions = solve(table, k)
    assert_converged(table, solutions)
    assert table.kl(solutions.parameters) == pytest.approx(kl, abs=1e-6)
    assert solutions.certified[0] == (k == 0 or kl == 0)
    assert solutions.lower_bound[0] == pytest.approx(kl * (k == 0), abs=1e-6)


@settings(max_examples=25)
@given(
    n=st.integers(8, 70),
    m=st.integers(8, 70),
    k=st.integers(0, 4),
    smoothing=st.sampled_from([0.0, 0.05]),
    exclude=st.booleans(),
)
def test_converged_is_a_minimum_of_the_dense_hessian(dense, planted, n, m, k, smoothing, exclude):
    counts = planted(n, m, 4, 1 if smoothing else 300, seed=n * m) + (smoothing == 0)
    table = dense(counts, smoothing, np.eye(n, m, -1, dtype=bool) if exclude else None)
    solutions = solve(table, k, starts=1)
    if exclude and solutions.status[0] == Ending.UNBOUNDED:
        assert np.abs(solutions.parameters.log_q()[0][~table.kept]).max() > 20
    else:
        assert_converged(table, solutions)
        assert np.linalg.eigvalsh(table.hessian(solutions.parameters))[0] > -1e-8


def test_the_optimum_is_that_of_scipy(dense, planted):
    table = dense(planted(30, 25, 2, 3), 0.1, np.eye(30, 25, dtype=bool))

    def objective(x):
        rows, columns = np.split(x.reshape(1, 55, 3), [30], axis=1)
        parameters = Parameters(rows[..., 0], columns[..., 0], rows[..., 1:], columns[..., 1:])
        return table.kl(parameters), np.vstack(table.gradient(parameters)).ravel()

    start = np.random.default_rng(0).normal([-3, 0, 0], 0.1, (55, 3)).ravel()
    expected = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-15).fun
    assert table.kl(solve(table, 2).parameters) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("shape", "k"), [((1500, 12), 3), ((12, 1500), 3), ((130, 120), 100), ((600, 500), 4)]
)
def test_long_tables_large_k_and_float32_passes_converge(dense, planted, shape, k):
    table = dense(planted(*shape, k, 200) + 1)
    assert_converged(table, solve(table, k, starts=1))


@pytest.mark.parametrize(("rank", "k"), [(0, 2), (2, 2), (2, 5), (3, 24)])
def test_an_exact_fit_converges_with_dimensions_to_spare(dense, rank, k):
    rng = np.random.default_rng(0)
    table = dense(np.exp(rng.normal(size=(60, rank)) @ rng.normal(size=(rank, 50)) / 2 + rng.normal(size=50)))
    solutions = solve(table, k)
    assert_converged(table, solutions)
    assert table.kl(solutions.parameters) < 1e-12


@pytest.mark.parametrize("dimensions", [[0], [0, 2]])
def test_a_saddle_is_left(dense, dimensions):
    # Any choice among this table's three dimensions is a stationary point.
    signs = np.array([[1 - 2 * (line >> bit & 1) for bit in range(3)] for line in range(64)])
    table = dense(np.exp(signs * [0.6, 0.42, 0.4] @ signs.T))
    target, scores = Target(table.problem), np.zeros((1, 64, 2))
    scores[0, :, : len(dimensions)] = (signs * np.sqrt([0.6, 0.42, 0.4]))[:, dimensions]
    intercepts = np.full((1, 64), np.log(np.exp(scores[0] @ scores[0].T).sum()) / -2)
    with working(target, 1) as objectives:
        run = Run(
            objectives,
            target.point(Parameters(intercepts, intercepts, scores, scores)),
            Monitor(Clock(), False),
            None,
        )
        assert np.abs(run.point.gradient).max() < 1e-15
        saddle, run.status = run.point.kl, Ending.MINIMUM
        run.finish(50, np.random.default_rng(0))
    assert run.status == Ending.MINIMUM
    assert run.point.kl < saddle - 1e-3
    assert np.linalg.eigvalsh(table.hessian(target.parameters(run.point.x)))[0] > -1e-8


@pytest.mark.parametrize(("dtype", "rounding"), [(np.float32, 1e-7), (np.float64, 1e-14)])
def test_the_objective_never_rises(dense, planted, dtype, rounding):
    table = dense(planted(80, 70, 3, 0.3))
    target, values = Target(table.problem), []
    with working(target, 1) as objectives:
        descent = Descent(
            objectives.of(dtype), target.point(table.random_parameters(4, np.random.default_rng(0)))
        )
        while descent.steps < 100 and descent.step():
            values.append(table.kl(target.parameters(descent.point.x)))
    assert len(values) > 50 and np.diff(values).max() <= rounding


def separated(seed=0):
    """Row 7 occurs only in column 3, whose score is the most extreme."""
    rng = np.random.default_rng(seed)
    g = np.r_[rng.uniform(-1, 1, 3), 2, rng.uniform(-1, 1, 36)]
    counts = 1.0 + rng.poisson(50 * np.exp(np.outer(rng.normal(size=60) / 2, g)))
    counts[7] = 20 * (np.arange(40) == 3)
    return counts


def test_a_separated_row_is_unbounded_and_named_and_smoothing_cures_it(dense):
    table = dense(separated())
    solutions = solve(table, 1)
    assert solutions.status[0] == Ending.UNBOUNDED
    for p in (table.p, table.problem.p):
        rows, columns = diverging(p, solutions.parameters, None)
        assert rows.tolist() == [7] and columns.tolist() in ([], list(np.flatnonzero(table.p[7] == 0)))
    smoothed = dense(separated(), 0.01)
    assert_converged(smoothed, solve(smoothed, 1))


@pytest.mark.parametrize(
    ("counts", "k"),
    [([[5, 0], [2, 4]], 1), (np.kron(np.eye(2), 1 + np.arange(400).reshape(20, 20) % 7), 1), (np.eye(30), 2)],
)
def test_tables_with_no_optimum_are_unbounded(dense, counts, k):
    table = dense(np.array(counts))
    solutions = solve(table, k, starts=2)
    assert solutions.status[0] == Ending.UNBOUNDED
    assert np.isfinite(table.kl(solutions.parameters))
    assert sum(map(len, diverging(table.p, solutions.parameters, None))) > 0


@pytest.mark.parametrize("seed", range(12))
def test_a_row_with_one_extreme_cell_is_never_converged(dense, seed):
    assert solve(dense(separated(seed)), 1 + seed % 3, starts=1).status[0] == Ending.UNBOUNDED


def test_zeros_and_tiny_fitted_cells_alone_are_not_unbounded(dense):
    scores = np.linspace(-4, 4, 50)
    table = dense(np.round(1000 * np.exp(-(np.subtract.outer(scores, scores) ** 2))))
    solutions = solve(table, 1)
    assert solutions.parameters.log_q().min() < -60
    assert_converged(table, solutions)


def test_tiny_smoothed_cells_beside_excluded_ones_are_not_unbounded(dense):
    scores = np.linspace(-4, 4, 50)
    counts = np.round(1000 * np.exp(-(np.subtract.outer(scores, scores) ** 2)))
    table = dense(counts, 1e-6, np.eye(50, dtype=bool))
    solutions = solve(table, 1)
    assert solutions.parameters.log_q().min() < -60
    assert_converged(table, solutions)


def test_one_vanishing_cell_names_its_row_and_its_column():
    p = np.ones((4, 30))
    p[2, 5] = 0
    f, g = 10 * np.eye(4)[None, :, 2:3], -10 * np.eye(30)[None, :, 5:6]
    parameters = Parameters(np.zeros((1, 4)), np.full((1, 30), -np.log(119)), f, g)
    assert [each.tolist() for each in diverging(p / 119, parameters, None)] == [[2], [5]]
    overflowing = replace(parameters, g=-g)
    assert [each.tolist() for each in diverging(p / 119, overflowing, p == 0)] == [[2], [5]]


@pytest.mark.parametrize("exclude", [False, True])
def test_measures_follow_their_definitions(dense, planted, exclude):
    table = dense(planted(40, 33, 2, 1), 0.1, np.eye(40, 33, dtype=bool) if exclude else None)
    parameters = table.random_parameters(3, np.random.default_rng(0))
    parameters.a -= np.log(table.q(parameters).sum())
    independent, q, kept = table.kept * 1.0, table.q(parameters), table.kept
    for axis in [0, 1] * 50:
        independent *= table.p.sum(axis, keepdims=True) / independent.sum(axis, keepdims=True)
    information = table.p[kept] @ np.log(table.p[kept] / independent[kept])
    pythagorean = table.kl(parameters) + q[kept] @ np.log(q[kept] / independent[kept]) - information
    measures = large.measure(table.problem, parameters)
    assert measures.kl[0] == pytest.approx(table.kl(parameters), abs=1e-13)
    assert measures.unsmoothed_kl[0] == pytest.approx(table.kl(parameters, table.unsmoothed), abs=1e-13)
    assert measures.mutual_information[0] == pytest.approx(information, abs=1e-13)
    assert measures.pythagorean_residual[0] == pytest.approx(pythagorean, abs=1e-10)
    assert measures.stationarity_residual[0] == pytest.approx(
        np.abs(np.vstack(table.gradient(parameters))).max()
    )


def test_proportional_lines_are_merged_and_the_fit_is_that_of_the_whole_table(dense, planted):
    rng = np.random.default_rng(0)
    distinct = planted(120, 110, 1, 0.02)
    counts = np.r_[distinct, distinct[:50] * rng.uniform(1, 3, (50, 1))]
    table = dense(np.c_[counts, 3 * counts[:, :20]], 0.3)
    rows, columns = (len(np.unique(t / t.sum(axis=1, keepdims=True), axis=0)) for t in (distinct, distinct.T))
    assert merge(table.problem, 2)[0].p.shape == (rows, columns)
    solutions = solve(table, 2, starts=1)
    assert_converged(table, solutions)
    assert len(solve(table, 2, solutions.parameters).history.trace["kl"]) < 10


def test_the_fit_ignores_the_thread_count(dense, planted):
    table = dense(planted(500, 1600, 3, 0.3), 0.05)
    one, three = (solve(table, 3, threads=threads).parameters for threads in (1, 3))
    assert all(np.array_equal(getattr(one, name), getattr(three, name)) for name in "abfg")


def test_starts_are_counted_and_more_never_do_worse(dense):
    table = dense(np.array([[3, 16, 5, 444], [118, 6, 5, 94], [1, 4, 31, 2], [4, 5, 20, 10]]))
    one, many = solve(table, 1, starts=1), solve(table, 1, starts=15)
    assert (one.starts[0], one.hits[0], one.optima[0], many.starts[0]) == (1, 1, 1, 15)
    assert many.first_kl[0] == pytest.approx(table.kl(one.parameters), abs=1e-12)
    assert table.kl(many.parameters) <= many.first_kl[0] + 1e-12
    assert np.isnan(one.miss_chance[0]) and 0 < many.miss_chance[0] < 0.1
    assert many.optima[0] > 1 and many.hits[0] + many.optima[0] - 1 <= 15


@pytest.mark.parametrize("limit", [{"max_iterations": 2}, {"max_seconds": 1e-9}, {}])
def test_a_limit_or_ctrl_c_gives_the_best_so_far(dense, planted, limit):
    table = dense(planted(90, 80, 3, 1))
    if not limit:
        stop_requested.set()
    try:
        solutions = solve(table, 3, **limit)
    finally:
        stop_requested.clear()
    trace = solutions.history.trace["kl"]
    assert solutions.status[0] == Status.STOPPED and len(trace) <= 3
    assert table.q(solutions.parameters).sum() == pytest.approx(1)
    assert trace[-1] == pytest.approx(table.kl(solutions.parameters))
    assert trace[-1] <= table.kl(solve(table, 0).parameters) + 1e-12


@pytest.mark.parametrize("earlier_k", [0, 2, 3])
def test_a_fit_continues_from_an_earlier_one(dense, planted, earlier_k):
    table = dense(planted(90, 80, 3, 5))
    earlier = solve(table, earlier_k, max_iterations=3).parameters
    resumed = solve(table, 3, earlier, starts=1)
    assert resumed.history.trace["kl"][0] == pytest.approx(table.kl(earlier), abs=1e-12)
    assert_converged(table, resumed)
    assert table.kl(resumed.parameters) == pytest.approx(table.kl(solve(table, 3).parameters), abs=1e-12)


def test_progress_shows_kl_on_standard_error(capsys, monkeypatch):
    monkeypatch.setattr("gslfast.solvers.large.monitor._DELAY", 0)
    monitor = Monitor(Clock(), progress=True)
    monitor._bar.mininterval = 0
    monitor.show(0.25)
    monitor.close()
    captured = capsys.readouterr()
    assert captured.out == "" and "iteration 1, kl 0.25" in captured.err


def peak_memory(n):
    rng = np.random.default_rng(0)
    cells = np.tile(np.arange(n), 4), np.concatenate([rng.permutation(n) for _ in range(4)])
    problem = SparseProblem(scipy.sparse.csr_array((np.full(4 * n, 0.25 / n), cells)), 0.01)
    tracemalloc.start()
    try:
        parameters = large.solve(problem, 2, Options(max_iterations=1), Clock()).parameters
        large.measure(problem, parameters)
        diverging(problem.p, parameters, None)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_grows_with_the_lines_and_not_with_the_cells():
    _, small, doubled = (peak_memory(n) for n in (500, 2000, 4000))  # the first loads the kernels
    assert doubled < 2.3 * small


def test_kjv_cooc_reaches_its_best_known_optimum(data_folder):
    counts = scipy.sparse.csr_array(scipy.io.mmread(data_folder / "large" / "kjv_cooc.mtx.gz"))
    problem = SparseProblem(counts / counts.sum())
    solutions = large.solve(problem, 10, Options(), Clock())
    measures = large.measure(problem, solutions.parameters)
    assert solutions.status[0] == Ending.MINIMUM
    assert measures.mutual_information[0] == pytest.approx(0.354856, abs=1e-6)
    assert measures.kl[0] <= 0.2237415
