"""Check each kernel against plain NumPy, and check the inequalities that the proofs use."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gslfast.kernels.certificate.boxes import BOUND, CENTRE_KL, CENTRES, ChartedTable, bound_boxes
from gslfast.kernels.certificate.centre import new_centre_fit
from gslfast.kernels.certificate.enclosure import new_enclosure
from gslfast.solvers.certificate import certify
from tests.certificate import oracles
from tests.certificate.planting import stationary_points


@pytest.mark.parametrize(("shape", "k"), [((8, 6), 1), ((8, 6), 2), ((5, 5), 1), ((30, 20), 4)])
@pytest.mark.parametrize("noise", [0.02, 0.3])
def test_spectral_bound_matches_numpy(shape, k, noise):
    problems, parameters = stationary_points(np.random.default_rng(0), 19, shape, k, noise)
    parameters.f *= 1 + 0.05 * noise
    _, bound = certify(problems, parameters)
    expected = [oracles.spectral_bound(*pair, k) for pair in zip(problems.p, parameters.log_q(), strict=True)]
    assert np.count_nonzero(expected) >= 3
    np.testing.assert_allclose(bound, expected, rtol=1e-5, atol=1e-10)


def test_a_bound_does_not_depend_on_its_neighbours():
    problems, parameters = stationary_points(np.random.default_rng(1), 21, (7, 5), 1, 0.1)
    problems.p[::4, 0, 0], parameters.f[1::5] = 0, np.nan
    _, together = certify(problems, parameters)
    alone = [certify(problems[[table]], parameters[[table]])[1][0] for table in range(21)]
    assert together.any()
    np.testing.assert_array_equal(together, alone)


def bound_box(p, kept, centres, radii, target=0.0):
    """Run the kernel on one box, with the columns in their given order, and return the box's record."""
    (n, m), k = p.shape, centres.shape[1]
    start = np.r_[np.full(n * (k + 1), -np.log(n * m)), np.zeros(m - k - 1)]
    boxes = np.r_[np.zeros(CENTRES), centres.ravel(), radii.ravel(), start][None]
    table = ChartedTable(p, np.log(np.where(p > 0, p, 1)), kept, np.arange(m)[None])
    bound_boxes(table, boxes, target, new_centre_fit(n, m, k), new_enclosure(n, m, k))
    return boxes[0]


@pytest.mark.parametrize(("shape", "k"), [((8, 6), 1), ((6, 5), 2), ((7, 6), 3)])
@pytest.mark.parametrize("radius", [1e-4, 0.03])
def test_box_bound_matches_numpy(shape, k, radius):
    rng = np.random.default_rng(2)
    for _ in range(5):
        p = rng.dirichlet(np.full(np.prod(shape), 2.0)).reshape(shape)
        centres = rng.dirichlet(np.ones(k + 1), shape[1] - k - 1)[:, 1:]
        radii = radius * rng.uniform(0.3, 1, centres.shape)
        box = bound_box(p, p > 0, centres, radii)
        expected = oracles.box_bound(p, centres, radii, box[CENTRES + 2 * centres.size :])
        assert expected > 0
        # The kernel sums a series by a geometric bound, where the oracle inverts a matrix.
        assert expected - 1e-3 * (box[CENTRE_KL] - expected) - 1e-11 <= box[BOUND] <= expected


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("kind", ["positive", "zeros", "excluded"])
def test_no_point_of_a_box_is_below_its_bound(k, kind):
    rng = np.random.default_rng(3)
    shares = []
    for _ in range(40):
        p = rng.dirichlet(np.full(30, 0.7)).reshape(6, 5)
        kept = ~np.eye(6, 5, dtype=bool) if kind == "excluded" else p > 0
        p = p * kept * ((p > 0.003) | (kind != "zeros"))
        centres = rng.dirichlet(np.ones(k + 1), 4 - k)[:, 1:]
        radii = 2.0 ** -rng.uniform(2, 7) * rng.uniform(0.3, 1, centres.shape)
        at_centre = oracles.best_given_scores(p, kept, oracles.barycentric(centres))
        bound = bound_box(p, kept, centres, radii, target=0.9 * at_centre)[BOUND]
        corners = centres + radii * rng.choice([-1, 1], (6, *centres.shape))
        least = min(oracles.best_given_scores(p, kept, oracles.barycentric(corner)) for corner in corners)
        assert bound <= min(least, at_centre)
        shares.append(bound / least)
    assert np.median(shares) > 0.7


@given(st.floats(1e-9, 1), st.floats(0, 5))
def test_weight_by_range(ratio, above):
    u = ratio + above
    assert u * np.log(u) - u + 1 <= (u - 1) ** 2 / 2 * (2 + ratio) / (1 + 2 * ratio) + 1e-15


@given(st.floats(0, 700), st.floats(0, 50))
def test_weight_by_confinement(drop, above):
    change = above - drop
    assert np.expm1(change) - change >= change**2 / (2 + drop) - 1e-15
