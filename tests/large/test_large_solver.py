import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.io
import scipy.optimize
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import gslfast
from gslfast.common.interrupt import stop_requested
from gslfast.common.options import Options
from gslfast.model.diverging import diverging
from gslfast.model.parameters import Parameters
from gslfast.solvers.clock import Clock
from gslfast.solvers.lbfgs.descent import LbfgsDescent
from gslfast.solvers.lbfgs.merging import Merged
from gslfast.solvers.monitor import Monitor

pytestmark = [
    pytest.mark.usefixtures("all_tables_are_large"),
    pytest.mark.filterwarnings("ignore::gslfast.InputWarning"),
]

TWO_OPTIMA = [[3, 16, 5, 444], [118, 6, 5, 94], [1, 4, 31, 2], [4, 5, 20, 10]]


@pytest.mark.parametrize(
    ("counts", "k", "kl"),
    [
        ([[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]], 2, 0.002269),
        ([[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]], 3, 0.0),
        ([[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]], 1, 0.066816),
        (TWO_OPTIMA, 1, 0.075505),
        (1 + 11 * np.eye(4), 1, 0.300269),  # the paper's example, with u = 0.2
    ],
)
def test_known_optima(dense, counts, k, kl):
    table = dense(counts)
    table.assert_converged(fit := table.fit(k))
    assert fit.kl == pytest.approx(kl, abs=1e-6)
    assert fit.certified == (kl == 0)


@settings(max_examples=25)
@given(
    n=st.integers(8, 70),
    m=st.integers(8, 70),
    k=st.integers(1, 4),
    smoothing=st.sampled_from([0.0, 0.05]),
    exclude=st.booleans(),
)
def test_converged_is_a_minimum_of_the_dense_hessian(dense, planted, n, m, k, smoothing, exclude):
    counts = planted(n, m, 4, 1 if smoothing else 300, seed=n * m) + (smoothing == 0)
    table = dense(counts, smoothing, np.eye(n, m, -1, dtype=bool) if exclude else None)
    parameters = table.parameters(fit := table.fit(k, starts=1))
    if exclude and fit.status == "unbounded":
        assert np.abs(parameters.log_q()[0][~table.kept]).max() > 20
    else:
        table.assert_converged(fit)
        assert np.linalg.eigvalsh(table.hessian(parameters))[0] > -1e-8


@pytest.mark.parametrize(("k", "ridge"), [(0, 0), (2, 0), (2, 3)])
def test_the_optimum_is_that_of_scipy(dense, planted, k, ridge):
    table = dense(planted(30, 25, 2, 3), 0.1, np.eye(30, 25, dtype=bool), ridge)

    def objective(x):
        rows, columns = np.split(x.reshape(1, 55, 1 + k), [30], axis=1)
        parameters = Parameters(rows[..., 0], columns[..., 0], rows[..., 1:], columns[..., 1:])
        return table.objective(parameters), table.gradient(parameters).ravel()

    start = np.random.default_rng(0).normal([-3] + [0] * k, 0.1, (55, 1 + k)).ravel()
    expected = scipy.optimize.minimize(objective, start, jac=True, method="L-BFGS-B", tol=1e-15).fun
    assert table.fit(k, starts=2).objective == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("shape", "k"), [((1500, 12), 3), ((12, 1500), 3), ((130, 120), 100), ((900, 600), 4)]
)
def test_long_tables_large_k_and_float32_passes_converge(dense, planted, shape, k):
    table = dense(planted(*shape, k, 200) + 1)
    table.assert_converged(table.fit(k, starts=1))


@pytest.mark.parametrize(("rank", "k"), [(0, 2), (2, 2), (2, 5), (3, 24)])
def test_an_exact_fit_converges_with_dimensions_to_spare(dense, rank, k):
    rng = np.random.default_rng(0)
    table = dense(np.exp(rng.normal(size=(60, rank)) @ rng.normal(size=(rank, 50)) / 2 + rng.normal(size=50)))
    table.assert_converged(fit := table.fit(k))
    assert fit.kl < 1e-12 and fit.certified


def test_a_saddle_is_left(dense):
    # Any choice among this table's three dimensions is a stationary point.
    signs = np.array([[1 - 2 * (line >> bit & 1) for bit in range(3)] for line in range(64)])
    table = dense(np.exp(signs * [0.6, 0.42, 0.4] @ signs.T))
    scores = (signs * np.sqrt([0.6, 0.42, 0.4]))[None, :, [0, 2]]
    saddle = table.with_row_totals(Parameters(np.zeros((1, 64)), np.zeros((1, 64)), scores, scores))
    assert np.abs(table.gradient(saddle)).max() < 1e-15
    descent = LbfgsDescent(table.problem.with_k(2), np.zeros(1, np.uint64), Options(), Clock())
    ends = descent.descend(np.arange(1), saddle, None)
    assert ends.objective[0] < table.kl(saddle) - 1e-3
    assert np.linalg.eigvalsh(table.hessian(ends.parameters))[0] > -1e-8


def separated(seed=0):
    """Row 7 occurs only in column 3, whose score is the most extreme."""
    rng = np.random.default_rng(seed)
    g = np.r_[rng.uniform(-1, 1, 3), 2, rng.uniform(-1, 1, 36)]
    counts = 1.0 + rng.poisson(50 * np.exp(np.outer(rng.normal(size=60) / 2, g)))
    counts[7] = 20 * (np.arange(40) == 3)
    return counts


def test_a_separated_row_is_unbounded_and_named_and_smoothing_or_a_ridge_cures_it(dense):
    fit = dense(separated()).fit(1, starts=2)
    assert (fit.status, fit.diverging_rows) == ("unbounded", [7])
    for table in (dense(separated(), 0.01), dense(separated(), ridge=1)):
        table.assert_converged(table.fit(1, starts=1))


@pytest.mark.parametrize(
    ("counts", "k"),
    [([[5, 0], [2, 4]], 1), (np.kron(np.eye(2), 1 + np.arange(400).reshape(20, 20) % 7), 1), (np.eye(30), 2)],
)
def test_tables_with_no_optimum_are_unbounded(dense, counts, k):
    fit = dense(counts).fit(k, starts=2)
    assert fit.status == "unbounded" and np.isfinite(fit.kl)
    assert fit.diverging_rows or fit.diverging_columns


@pytest.mark.parametrize("seed", range(12))
def test_a_line_with_one_extreme_cell_is_never_converged(dense, seed):
    counts = separated(seed).T if seed % 2 else separated(seed)
    assert dense(counts).fit(1 + seed % 3, starts=1).status == "unbounded"


@pytest.mark.parametrize("options", [(), (1e-6, np.eye(50, dtype=bool))])
def test_tiny_fitted_cells_alone_are_not_unbounded(dense, options):
    scores = np.linspace(-4, 4, 50)
    table = dense(np.round(1000 * np.exp(-(np.subtract.outer(scores, scores) ** 2))), *options)
    table.assert_converged(fit := table.fit(1, starts=2))
    assert table.parameters(fit).log_q().min() < -60


def test_one_vanishing_cell_names_its_row_and_its_column():
    p = np.ones((4, 30))
    p[2, 5] = 0
    f, g = 10 * np.eye(4)[None, :, 2:3], -10 * np.eye(30)[None, :, 5:6]
    parameters = Parameters(np.zeros((1, 4)), np.full((1, 30), -np.log(119)), f, g)
    assert [each.tolist() for each in diverging(p / 119, parameters, None)] == [[2], [5]]
    overflowing = replace(parameters, g=-g)
    assert [each.tolist() for each in diverging(p / 119, overflowing, p == 0)] == [[2], [5]]


@pytest.mark.parametrize(
    ("shape", "exclude", "ridge"), [((40, 33), False, 0), ((40, 33), True, 2), ((12, 40), True, 0)]
)
def test_measures_follow_their_definitions(dense, planted, shape, exclude, ridge):
    table, rng = (
        dense(planted(*shape, 2, 1), 0.1, np.eye(*shape, dtype=bool) if exclude else None, ridge),
        np.random.default_rng(0),
    )
    given = table.random_parameters(3, rng)
    fit = gslfast.assess(
        table.counts, given.f[0], given.g[0], rng.normal(size=shape[0]), given.b[0], **table.options
    )
    parameters = table.parameters(fit)
    independent, q, kept, kl = table.kept * 1.0, table.q(parameters), table.kept, table.kl(parameters)
    for axis in [0, 1] * 50:
        independent *= table.p.sum(axis, keepdims=True) / independent.sum(axis, keepdims=True)
    information = table.p[kept] @ np.log(table.p[kept] / independent[kept])
    pythagorean = table.objective(parameters) + q[kept] @ np.log(q[kept] / independent[kept]) - information
    assert q.sum() == pytest.approx(1, abs=1e-13)
    assert (fit.kl, fit.objective) == pytest.approx((kl, table.objective(parameters)), abs=1e-13)
    assert fit.unsmoothed_kl == pytest.approx(table.kl(parameters, table.unsmoothed), abs=1e-13)
    assert fit.mutual_information == pytest.approx(information, abs=1e-13)
    assert fit.pythagorean_residual == pytest.approx(pythagorean, abs=1e-7 if exclude else 1e-13)
    assert fit.stationarity_residual == pytest.approx(np.abs(table.gradient(parameters)).max())
    assert fit.dissimilarity == pytest.approx(np.abs(table.unsmoothed - q).sum() / 2)
    assert fit.log_likelihood == pytest.approx(table.counts[kept] @ np.log(q[kept]))


@pytest.mark.parametrize(
    "options", [{"smoothing": 0.3}, {"ridge": 0.5}, {"ridge": 0.4, "ridge_weights": "counts"}]
)
def test_like_lines_are_merged_and_the_fit_is_that_of_the_whole_table(dense, planted, options):
    distinct = planted(120, 110, 1, 0.02)
    counts = np.r_[distinct, distinct[:50] * np.random.default_rng(0).integers(1, 3, (50, 1))]
    table = dense(np.c_[counts, 3 * counts[:, :20], counts[:, 20:30]], **options)
    # Under unit weights only equal lines have equal scores.
    sides = (
        t if options == {"ridge": 0.5} else t / t.sum(axis=1, keepdims=True)
        for t in (table.counts, table.counts.T)
    )
    assert Merged.of(table.problem).problem.shape[1:] == tuple(
        len(np.unique(t.round(12), axis=0)) for t in sides
    )
    table.assert_converged(fit := table.fit(2, starts=1))
    resumed = table.fit(2, resume=fit)
    assert resumed.trace.objective[0] == pytest.approx(fit.objective, abs=1e-11)


def test_the_fit_ignores_the_thread_count(dense, planted):
    table = dense(planted(1700, 1000, 3, 0.3), ridge=3)
    one, three = (table.fit(3, threads=threads) for threads in (1, 3))
    assert one.f.equals(three.f) and one.beta.equals(three.beta) and one.lower_bound == three.lower_bound


def test_starts_are_counted_and_more_never_do_worse(dense):
    one, many = (dense(TWO_OPTIMA).fit(1, starts=starts) for starts in (1, 15))
    assert (one.starts, one.hits, one.optima, many.starts, many.ties) == (1, 1, 1, 15, 0)
    assert many.first_kl == pytest.approx(one.kl, abs=1e-12) and many.kl <= many.first_kl
    assert one.miss_chance is None and 0 < many.miss_chance < 0.1
    assert len(many.local_optima) == many.optima > 1
    assert sorted(np.concatenate(many.local_optima["starts"])) == list(range(15))
    assert len(many.local_optima["starts"][0]) == many.hits


def test_tied_optima_are_told_apart(dense):
    fit = dense(1 + 2 * np.eye(4)).fit(1, starts=60)  # the paper's example with u = 1/8 has six
    assert fit.ties == 5


@pytest.mark.parametrize("limit", [{"max_iterations": 2}, {"max_seconds": 1e-9}, {}])
def test_a_limit_or_ctrl_c_gives_the_best_so_far(dense, planted, limit, monkeypatch):
    table = dense(planted(90, 80, 3, 1))
    if not limit:
        monkeypatch.setattr("gslfast.solvers.lbfgs.runner._WORK_PER_CALL", 1)
        monkeypatch.setattr(Monitor, "show", lambda *_: stop_requested.set())
    try:
        fit = table.fit(3, **limit)
    finally:
        stop_requested.clear()
    assert fit.status == "stopped" and (len(fit.trace) <= 3 or "max_seconds" in limit)
    assert fit.miss_chance is None
    assert table.q(table.parameters(fit)).sum() == pytest.approx(1)
    assert fit.trace["kl"].iloc[-1] == pytest.approx(table.kl(table.parameters(fit)))
    assert fit.kl <= fit.mutual_information + 1e-12


@pytest.mark.parametrize("earlier_k", [0, 2, 3])
def test_a_fit_continues_from_an_earlier_one(dense, planted, earlier_k):
    table = dense(planted(90, 80, 3, 5))
    earlier = table.fit(earlier_k, max_iterations=3, starts=1)
    resumed = table.fit(3, resume=earlier, starts=None if earlier_k == 3 else 1)
    assert resumed.starts == 1 and resumed.iterations < 100
    assert resumed.trace["kl"][0] == pytest.approx(earlier.kl, abs=1e-6)  # it is computed in float32
    table.assert_converged(resumed)
    assert resumed.kl == pytest.approx(table.fit(3, starts=1).kl, abs=1e-12)


def test_progress_shows_the_objective_on_standard_error(capsys, monkeypatch):
    monkeypatch.setattr("gslfast.solvers.monitor._DELAY", 0)
    with Monitor(Clock(), progress=True) as monitor:
        monitor._bar.mininterval = 0
        monitor.show(1, 0.25)
    captured = capsys.readouterr()
    assert captured.out == "" and "iteration 1, objective 0.25" in captured.err


def peak_memory(n):
    rng = np.random.default_rng(0)
    cells = np.tile(np.arange(n), 4), np.concatenate([rng.permutation(n) for _ in range(4)])
    counts = scipy.sparse.csr_array((np.ones(4 * n), cells))
    tracemalloc.start()
    try:
        gslfast.fit(counts, 2, ridge=1, row_covariates=rng.normal(size=n), max_iterations=1, threads=1)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_grows_with_the_lines_and_not_with_the_cells():
    _, small, doubled = (peak_memory(n) for n in (800, 1500, 3000))  # the first loads the kernels
    assert doubled < 2.3 * small


def test_kjv_cooc_reaches_its_best_known_optimum(data_folder):
    fit = gslfast.fit(scipy.io.mmread(data_folder / "large" / "kjv_cooc.mtx.gz"), 10, ridge=0)
    assert fit.status == "converged" and fit.kl <= 0.2237415
    assert fit.mutual_information == pytest.approx(0.354856, abs=1e-6)


@pytest.mark.parametrize("options", [{"smoothing": 0.01}, {"ridge": 3}])
def test_a_long_table_with_a_rare_column_converges_from_any_start(dense, planted, options):
    counts = planted(13_000, 24, 2, 4)
    counts[:, 0] = 3 * (np.arange(13_000) < 2)
    table = dense(counts, **options)
    table.assert_converged(fit := table.fit(2, starts=1))
    assert fit.objective == pytest.approx(table.fit(2, starts=2, seed=1).objective, abs=1e-6)
