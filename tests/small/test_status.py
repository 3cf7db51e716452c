import numpy as np
import pytest

import gslfast
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.model.solved import Ending
from gslfast.solvers.small.newton import descend
from tests.small import oracles

CORNER_ZERO = np.array([[1, 3, 10, 6], [2, 3, 10, 7], [1, 6, 14, 12], [0, 1, 9, 11]])


def least_curvature(fit):
    p = np.asarray(fit.table) / np.sum(np.asarray(fit.table))
    return np.linalg.eigvalsh(oracles.hessian(oracles.vector_of(fit), p, fit.k))[0]


@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_converged_fits_are_stationary_minima(k):
    for table in oracles.dirichlet(10, concentration=0.7, seed=k):
        fit = gslfast.fit(table, k, starts=1)
        assert fit.status == "converged"
        assert np.abs(oracles.objective_and_gradient(oracles.vector_of(fit), table, k)[1]).max() < 1e-9
        assert abs(fit.pythagorean_residual) < 1e-9
        assert least_curvature(fit) > -1e-9


@pytest.mark.parametrize(
    "table", [oracles.diagonal_example(0.15), np.eye(5) * 9 + 1, np.kron(np.eye(3), np.ones((2, 2))) + 0.2]
)
def test_one_start_leaves_the_saddles_of_a_symmetric_table(table):
    fit = gslfast.fit(table, 1, starts=1)
    assert fit.status == "converged"
    assert least_curvature(fit) > -1e-9


@pytest.mark.parametrize("lower_k", [0, 1])
def test_a_padded_lower_fit_is_never_called_converged(lower_k):
    p = oracles.dirichlet(1)
    lower = gslfast.fit(p[0], lower_k)
    start = Parameters(*(each[None] for each in oracles.unpack(oracles.vector_of(lower), 8, 6, lower_k)))
    end = descend(Problems(p, p > 0), np.zeros(1, int), start.padded(lower_k + 1))
    assert end.ending[0] != Ending.MINIMUM or end.objective[0] < lower.kl - 1e-6


@pytest.mark.parametrize(
    ("table", "k"), [([[5, 0], [2, 4]], 1), (CORNER_ZERO, 1), (CORNER_ZERO, 2), (np.eye(4), 1)]
)
def test_a_fit_at_infinity_is_unbounded_with_a_finite_kl(table, k):
    fit = gslfast.fit(table, k, ridge=0)
    assert fit.status == "unbounded"
    assert 0 <= fit.kl <= oracles.best_kl(table, k, starts=4) + 1e-7
    assert np.isfinite(fit.f).all(axis=None)
    assert fit.diverging_rows or fit.diverging_columns


def test_a_line_that_is_free_to_run_off_is_unbounded_from_every_start():
    # Two cells cannot pin the three unknowns of the third row, and its zeros all lie to one side.
    table = [[16, 63, 29, 25, 24], [4, 114, 19, 18, 55], [2, 0, 2, 0, 0], [1, 29, 24, 8, 3], [0, 1, 0, 1, 1]]
    assert gslfast.fit(table, 2, starts=1000, ridge=0).status == "unbounded"


def test_a_vanished_zero_cell_can_belong_to_a_finite_optimum():
    table = np.exp(-(np.subtract.outer(np.arange(7), np.arange(7)) ** 2.0))
    table[0, 6] = 0
    fit = gslfast.fit(table * np.random.default_rng(0).uniform(0.9, 1.1, (7, 7)), 1)
    assert fit.status == "converged"
    assert fit.joint().iloc[0, 6] < 1e-13


@pytest.mark.parametrize("cell", [1e-6, 1e-10, 1e-30, 1e-300])
def test_a_positive_table_is_never_unbounded(cell):
    fit = gslfast.fit(np.maximum(CORNER_ZERO, cell), 1)
    assert fit.status == ("converged" if cell >= 1e-10 else "stopped")
    assert fit.kl == pytest.approx(gslfast.fit(CORNER_ZERO, 1, ridge=0).kl, abs=2e-5)


@pytest.mark.parametrize("k", [3, 4, 50])
def test_a_saturating_k_fits_exactly(k):
    table = oracles.dirichlet(1, 4, 7)[0]
    fit = gslfast.fit(table, k)
    assert (fit.status, fit.kl, fit.df, fit.f.shape) == ("converged", 0, 0, (4, k))
    assert (fit.phi.to_numpy()[3:] == 0).all()
    np.testing.assert_allclose(fit.joint(), table, rtol=1e-12)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_spare_dimensions_still_reach_an_exact_fit(k):
    frame = gslfast.fit_many(oracles.dirichlet(100, 2, 2).repeat(4, 1).repeat(3, 2), k)
    assert (frame.status == "converged").all()
    assert frame.kl.max() < 1e-18


@pytest.mark.parametrize("limit", [{"max_iterations": 2}, {"max_seconds": 1e-9, "starts": 100_000}])
def test_a_limit_gives_the_best_so_far_as_stopped(limit):
    fit = gslfast.fit(oracles.dirichlet(1, 20, 15)[0], 2, **limit)
    assert fit.status == "stopped"
    assert np.isfinite(fit.kl)


def test_an_unfinished_fit_is_still_a_distribution():
    p = oracles.dirichlet(1)[0]
    fit = gslfast.fit(p, 1, max_iterations=1)
    assert fit.joint().to_numpy().sum() == pytest.approx(1, abs=1e-14)
    assert fit.kl == pytest.approx(oracles.kl(p, fit.joint().to_numpy()), abs=1e-14)
    assert (fit.local_optima.kl[0], fit.local_optima.status[0]) == (fit.kl, "stopped")


def test_a_basin_at_infinity_is_found_beside_a_finite_optimum():
    table = [[2, 1, 3, 3, 0], [1, 2, 0, 0, 0], [1, 0, 2, 4, 0], [2, 2, 0, 1, 4], [1, 0, 2, 1, 1]]
    fit = gslfast.fit(table, 1, starts=500, ridge=0)
    assert fit.status == "unbounded"
    assert "converged" in list(fit.local_optima.status)
    assert fit.kl <= gslfast.fit(table, 1, smoothing=1e-8).unsmoothed_kl


@pytest.mark.parametrize("starts", [None, 1, 8])
def test_spare_dimensions_reach_an_exact_fit_on_tables_that_get_sweeps(starts):
    rng = np.random.default_rng(0)
    stack = np.exp(rng.normal(size=(60, 8, 1)) * rng.normal(size=(60, 1, 8)) / 2)
    assert (gslfast.fit_many(stack, 4, starts=starts).status == "converged").all()
