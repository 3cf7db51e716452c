"""Check what `certify` promises, on points that are known to be optimal or not without a solver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import entropy

from gslfast.common.interrupt import stop_requested
from gslfast.model.parameters import Parameters
from gslfast.model.problems import OPTIMALITY_TOLERANCE, Problems
from gslfast.solvers.certificate import certify
from gslfast.solvers.certificate.confinement import ProofTask, confined_bound
from gslfast.solvers.clock import Clock
from tests.certificate import oracles
from tests.certificate.planting import stationary_points

QUICK_AND_THOROUGH = pytest.mark.parametrize("is_thorough", [False, True], ids=["quick", "thorough"])


def kl_of(problems, parameters):
    """Return each table's objective at these parameters, by the oracle."""
    cases = zip(problems.p, parameters.log_q(), problems.kept, strict=True)
    return np.array([oracles.objective(*case) for case in cases])


def independence(p, k):
    """Return the parameters of P_X P_Y, with k dimensions of zero scores."""
    tables, n, m = p.shape
    a, b = np.log(p.sum(axis=2)), np.log(p.sum(axis=1))
    return Parameters(a, b, np.zeros((tables, n, k)), np.zeros((tables, m, k)))


@pytest.mark.parametrize(
    ("shape", "k"), [((8, 6), 1), ((6, 8), 1), ((9, 9), 3), ((80, 60), 2), ((200, 3), 1)]
)
def test_a_strong_fit_is_certified_in_any_gauge(shape, k):
    problems, best = stationary_points(np.random.default_rng(0), 5, shape, k, noise=0.01)
    kl = kl_of(problems, best)
    shifted = Parameters(best.a - 3 * best.f.sum(axis=2) + 2, best.b - 2, best.f * 50, (best.g + 3) / 50)
    for parameters in (best, shifted):
        certified, bound = certify(problems, parameters)
        assert certified.all()
        assert ((kl - OPTIMALITY_TOLERANCE <= bound) & (bound <= kl)).all()


@QUICK_AND_THOROUGH
@pytest.mark.parametrize(("excess", "expected"), [(0.02, True), (1.1, False), (1e4, False)])
def test_the_tolerance_is_the_one_promised(is_thorough, excess, expected):
    problems, parameters = stationary_points(np.random.default_rng(1), 6, (6, 4), 1, noise=0.02)
    optimum = kl_of(problems, parameters)
    parameters.a += np.sqrt(2 * excess * OPTIMALITY_TOLERANCE)  # costs e^t − 1 − t
    certified, bound = certify(problems, parameters, thorough=is_thorough)
    assert (certified == expected).all()
    assert (bound <= optimum).all()


@QUICK_AND_THOROUGH
def test_a_saddle_is_not_certified(is_thorough):
    problems, best = stationary_points(np.random.default_rng(2), 6, (6, 4), 1, noise=0.1)
    certified, bound = certify(problems, independence(problems.p, 1), thorough=is_thorough)
    assert not certified.any()
    assert (bound <= kl_of(problems, best)).all()


def test_thorough_bounds_the_optimum_from_no_fit_at_all():
    problems, best = stationary_points(np.random.default_rng(3), 3, (6, 4), 1, noise=0.1)
    nothing = independence(problems.p, 1)
    nothing.f[:] = np.nan
    certified, bound = certify(problems, nothing, thorough=True)
    assert not certified.any()
    assert ((0.98 * kl_of(problems, best) < bound) & (bound <= kl_of(problems, best))).all()


@QUICK_AND_THOROUGH
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e308, -1e308, 1e17, 800.0, -800.0])
@pytest.mark.parametrize("name", ["a", "f"])
def test_wild_parameters_prove_nothing_false(is_thorough, value, name):
    problems, parameters = stationary_points(np.random.default_rng(4), 2, (4, 3), 1, noise=0.1)
    optimum = kl_of(problems, parameters)
    getattr(parameters, name)[:, 0] = value
    certified, bound = certify(problems, parameters, thorough=is_thorough)
    assert not certified.any()
    assert ((bound >= 0) & (bound <= optimum)).all()


def test_a_fit_that_only_rounding_makes_good_is_not_certified():
    problems, parameters = stationary_points(np.random.default_rng(5), 4, (5, 4), 1, noise=1e-9)
    parameters.a += 1e13
    parameters.b -= 1e13
    assert not certify(problems, parameters)[0].any()


@QUICK_AND_THOROUGH
@given(seed=st.integers(0, 10**6), tiny=st.sampled_from([0.0, 1e-300, 1e-30, 1e-12]), k=st.integers(0, 4))
def test_odd_cells_never_give_a_bound_above_a_fit(is_thorough, seed, tiny, k):
    rng = np.random.default_rng(seed)
    p = rng.dirichlet(np.ones(12)).reshape(1, 4, 3)
    p[0, rng.integers(4, size=2), rng.integers(3, size=2)] = tiny
    kept = np.ones_like(p, bool)
    kept[0, 0, 0] = seed % 3 > 0
    p = p * kept / (p * kept).sum()
    certified, bound = certify(Problems(p, kept), independence(np.maximum(p, 1e-9), k), thorough=is_thorough)
    scores = (oracles.barycentric(rng.normal(size=(2 - min(k, 2), min(k, 2)))) for _ in range(3))
    assert 0 <= bound[0] <= min(oracles.best_given_scores(p[0], kept[0], h) for h in scores) + 1e-15
    assert k == 0 or not certified[0]


def test_independence_is_the_optimum_at_k_0():
    p = np.random.default_rng(6).multinomial(60, np.full(20, 0.05), 9).reshape(9, 5, 4) / 60
    information = entropy(p.sum(axis=2), axis=1) + entropy(p.sum(axis=1), axis=1) - entropy(p, axis=(1, 2))
    certified, bound = certify(Problems(p, p >= 0), independence(p, 0))
    assert (p == 0).any()
    assert certified.all()
    np.testing.assert_allclose(bound, information, atol=1e-12)


def test_quasi_independence_is_the_optimum_at_k_0():
    kept = ~np.eye(5, dtype=bool)
    p = np.random.default_rng(7).gamma(1, size=(5, 5)) * kept
    p /= p.sum()
    rows, columns = np.ones(5), np.ones(5)
    for _ in range(500):
        rows = p.sum(axis=1) / (kept @ columns)
        columns = p.sum(axis=0) / (rows @ kept)
    fitted = Parameters(np.log(rows)[None], np.log(columns)[None], np.zeros((1, 5, 0)), np.zeros((1, 5, 0)))
    problems = Problems(p[None], kept[None])
    assert certify(problems, fitted)[0].all()
    assert not certify(problems, independence(p[None], 0))[0].any()


@QUICK_AND_THOROUGH
def test_a_saturated_fit_is_certified_at_0(is_thorough):
    p = np.random.default_rng(8).dirichlet(np.ones(12)).reshape(1, 4, 3)
    exact = Parameters(np.zeros((1, 4)), np.zeros((1, 3)), np.log(p), np.eye(3)[None])
    certified, bound = certify(Problems(p, p > 0), exact, thorough=is_thorough)
    assert (certified[0], bound[0]) == (True, 0)


@QUICK_AND_THOROUGH
def test_no_tables(is_thorough):
    p = np.ones((0, 4, 3))
    for k in (0, 1):
        certified, bound = certify(Problems(p, p > 0), independence(p, k), thorough=is_thorough)
        assert certified.shape == bound.shape == (0,)


def test_confinement_proves_what_the_quick_bound_cannot():
    problems, parameters = stationary_points(np.random.default_rng(9), 30, (20, 15), 1, noise=0.9)
    quick, _ = certify(problems, parameters)
    cases = zip(problems.p, problems.kept, kl_of(problems, parameters), parameters.log_q(), strict=True)
    gaps = [kl - confined_bound(ProofTask(p, kept, 1, kl), theta) for p, kept, kl, theta in cases]
    assert min(gaps) >= 0
    assert (np.array(gaps)[~quick] <= OPTIMALITY_TOLERANCE).any()


def table_too_wide_to_search():
    """Return a rough 12 × 10 table and a poor fit of it at k = 1."""
    p = np.random.default_rng(10).dirichlet(np.ones(120)).reshape(1, 12, 10)
    return Problems(p, p > 0), independence(p, 1)


def test_blocks_bound_a_table_too_wide_to_search_and_the_result_repeats():
    problems, parameters = table_too_wide_to_search()
    first, second = (certify(problems, parameters, thorough=True)[1] for _ in range(2))
    assert first == second
    assert 0.2 * kl_of(problems, parameters) < first < kl_of(problems, parameters)


def test_a_deadline_or_an_interrupt_leaves_the_quick_bound():
    assert certify(*table_too_wide_to_search(), thorough=True, clock=Clock(halt=np.ones(1, bool)))[1] == 0
    stop_requested.set()
    try:
        assert certify(*table_too_wide_to_search(), thorough=True)[1] == 0
    finally:
        stop_requested.clear()
