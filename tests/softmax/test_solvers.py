"""The kernels against a network written out pair by pair, and against finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gslfast.solvers.softmax import regression, training
from gslfast.solvers.softmax.models import Models


def loss(f, g, b, x, y):
    logits = np.eye(len(f))[x] @ f @ g.T + b
    return np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(y)), y])


def finite_differences(function, point, step=1e-5):
    return np.array(
        [(function(point + h) - function(point - h)) / (2 * step) for h in step * np.eye(len(point))]
    )


def split(point, n, m, k):
    return point[: n * k].reshape(n, k), point[n * k : -m].reshape(m, k), point[-m:]


def flat(models, table=0):
    return np.concatenate([models.f[table].ravel(), models.g[table].ravel(), models.b[table]])


def pairs_of(counts):
    return np.divmod(np.arange(counts.size).repeat(counts.ravel()), counts.shape[1])


@given(st.integers(2, 5), st.integers(2, 5), st.integers(0, 3), st.integers(0, 10**6))
def test_newton_derivatives_match_finite_differences(n, m, k, seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 4, (n, m)) + np.eye(n, m, dtype=int)
    p, point = counts[None] / counts.sum(), rng.standard_normal(n * k + m * (k + 1))

    def value(point):
        models = regression.unpack(point[None], p.shape, k)
        return loss(models.f[0], models.g[0], models.b[0], *pairs_of(counts))

    gradient, hessian = regression.derivatives(p, point[None], k)
    np.testing.assert_allclose(gradient[0], finite_differences(value, point), atol=1e-8)
    slopes = finite_differences(lambda at: regression.derivatives(p, at[None], k)[0][0], point)
    np.testing.assert_allclose(hessian[0], slopes, atol=1e-8)


@pytest.mark.parametrize("fixed_features", [False, True])
@pytest.mark.parametrize(("n", "m", "k"), [(4, 3, 1), (3, 5, 2)])
def test_the_network_follows_adam_on_finite_difference_gradients(n, m, k, fixed_features):
    rng = np.random.default_rng(0)
    counts = rng.multinomial(50, np.full(n * m, 1 / (n * m)), 11).reshape(11, n, m)
    start = Models.random(rng, counts.shape, k, scale=0.5)
    schedule = training.Training(epochs=3, batch_size=16, learning_rate=0.05, fixed_features=fixed_features)
    trained = training.train(counts, start, schedule, np.random.default_rng(1))

    for table in (0, 10):
        shuffler = np.random.default_rng(np.random.default_rng(1).integers(2**63))
        batches = [batch for _ in range(3) for batch in np.split(shuffler.permutation(50), [16, 32, 48])]
        (x, y), point, mean, square = pairs_of(counts[table]), flat(start, table), 0, 0
        for step, batch in enumerate(batches, start=1):
            pairs = x[batch], y[batch]
            gradient = finite_differences(lambda at, pairs=pairs: loss(*split(at, n, m, k), *pairs), point)
            gradient[: n * k * fixed_features] = 0
            mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
            rate = 0.05 * (1 - (step - 1) / len(batches)) ** 2
            point = point - rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
        np.testing.assert_allclose(flat(trained, table), point, atol=1e-7)


def test_the_networks_gradient_has_the_right_size():
    """Adam hides a gradient's scale from the test above, so this one reads it from the first moment."""
    from gslfast.kernels.lanes import LANES, aligned_zeros
    from gslfast.kernels.softmax.network import train_epoch

    rng, (n, m, k) = np.random.default_rng(2), (4, 3, 2)
    x, y, state = rng.integers(n, size=40), rng.integers(m, size=40), aligned_zeros((4, n + m, k + 1, LANES))
    state[0, :, :, 0] = rng.standard_normal((n + m, k + 1))

    def packed(rows):
        return np.concatenate([rows[:n, :k].ravel(), rows[n:, :k].ravel(), rows[n:, k]])

    expected = finite_differences(lambda at: loss(*split(at, n, m, k), x, y), packed(state[0, :, :, 0]))
    layout = (40, 0, aligned_zeros((n * m, LANES)), aligned_zeros((m, LANES)))
    train_epoch((x * m + y).astype(np.uint16)[:, None], state, layout, np.zeros(1), 0)
    np.testing.assert_allclose(packed(state[1, :, :, 0]) / 0.1, expected, atol=1e-9)


def test_a_network_does_not_depend_on_its_neighbours():
    rng = np.random.default_rng(3)
    counts = rng.multinomial(500, np.full(12, 1 / 12), 11).reshape(11, 4, 3)
    start = Models.random(rng, counts.shape, 1, scale=0.1)
    together = training.train(counts, start, training.Training(epochs=5), np.random.default_rng(0))
    alone = training.train(counts[9:10], start[9:10], training.Training(epochs=5), np.random.default_rng(0))
    assert (flat(together, 9) == flat(alone)).all()
