"""The kernels against a network written out pair by pair, and against finite differences."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gslfast.kernels.lanes import LANES, aligned_zeros
from gslfast.kernels.softmax.network import LaneNetworks, train_batches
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


def through_layers(weights, inputs, widths):
    for number, (below, above) in enumerate(pairwise(widths)):
        layer, weights = np.split(weights, [above * (below + 1)])
        layer = layer.reshape(above, below + 1)
        inputs = (np.tanh(inputs) if number else inputs) @ layer[:, 1:].T + layer[:, 0]
    return inputs


@pytest.mark.parametrize("hidden", [(), (3,), (4, 2)])
def test_hidden_layers_follow_adam_on_finite_difference_gradients(hidden):
    rng, (n, m, k) = np.random.default_rng(0), (5, 3, 2)
    counts = rng.multinomial(60, np.full(n * m, 1 / (n * m)), 9).reshape(9, n, m)
    start = Models.random(rng, counts.shape, k, scale=0.5)
    layers = training.DenseLayers.random(rng, rng.standard_normal((9, n, 2)), hidden, k)
    schedule = training.Training(epochs=6, batch_size=60, learning_rate=0.05)
    trained = training.train(counts, start, schedule, rng, layers)

    def parts(point):
        f = through_layers(point[m * (k + 1) :], layers.inputs[8], layers.widths)
        return f, point[: m * k].reshape(m, k), point[m * k : m * (k + 1)]

    point, mean, square = np.concatenate([start.g[8].ravel(), start.b[8], layers.weights[8]]), 0, 0
    for step in range(1, 7):
        gradient = finite_differences(lambda at: loss(*parts(at), *pairs_of(counts[8])), point)
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        rate = 0.05 * (1 - (step - 1) / 6) ** 2
        point = point - rate * mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
    np.testing.assert_allclose(flat(trained, 8), np.concatenate([*map(np.ravel, parts(point))]), atol=1e-7)


def test_the_networks_gradient_has_the_right_size():
    """Adam hides a gradient's scale from the tests above, so this one reads it from the first moment."""
    rng, (n, m, k), widths = np.random.default_rng(2), (4, 3, 2), np.array([2, 3, 2])
    x, y, inputs = rng.integers(n, size=40), rng.integers(m, size=40), rng.standard_normal((n, 2))
    first = n * (k + 1)
    weights, mean, square, gradient = aligned_zeros((4, first + m * (k + 1) + 17, LANES))
    units, errors = aligned_zeros((2, 2, n, 3, LANES))
    weights[:, 0] = rng.standard_normal(len(weights))
    units[0, :, :2, 0] = inputs

    def value(point):
        outputs = point[: m * (k + 1)].reshape(m, k + 1)
        return loss(through_layers(point[-17:], inputs, widths), outputs[:, :k], outputs[:, k], x, y)

    counts, outputs = aligned_zeros((n * m, LANES)), aligned_zeros((m, LANES))
    networks = LaneNetworks(k, first, widths, weights, mean, square, gradient, counts, outputs, units, errors)
    pairs = (x * m + y).astype(np.uint16)[:, None]
    train_batches(networks, pairs, np.arange(40), batch_size=40, rates=np.zeros(1), steps_done=0)
    expected = finite_differences(value, weights[first:, 0])
    np.testing.assert_allclose(mean[first:, 0] / 0.1, expected, atol=1e-9)


def test_float32_follows_float64():
    rng = np.random.default_rng(4)
    counts = rng.multinomial(500, np.full(12, 1 / 12), 19).reshape(19, 4, 3)
    start = Models.random(rng, counts.shape, 1, scale=0.5)
    single, double = (
        training.train(counts, start, training.Training(epochs=5, precision=kind), np.random.default_rng(0))
        for kind in (np.float32, np.float64)
    )
    np.testing.assert_allclose(single.logits(), double.logits(), atol=1e-5)


def test_a_network_does_not_depend_on_its_neighbours():
    rng = np.random.default_rng(3)
    counts = rng.multinomial(500, np.full(12, 1 / 12), 11).reshape(11, 4, 3)
    start = Models.random(rng, counts.shape, 1, scale=0.1)
    together = training.train(counts, start, training.Training(epochs=5), np.random.default_rng(0))
    alone = training.train(counts[9:10], start[9:10], training.Training(epochs=5), np.random.default_rng(0))
    assert (flat(together, 9) == flat(alone)).all()
