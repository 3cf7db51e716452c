"""Minibatch Adam on a network with a softmax output.

Each vector lane holds its own network and pairs. The scores are a row (f(x), 0) for each input and then
a row (g(y), b(y)) for each output. Either f is itself trained, as the layer after a one-hot input, or it is
the output of dense layers with tanh between them. Pairs with the same input share one forward pass, so a
batch is first counted into a table; its gradient is exactly that of the pairs taken one by one.
"""

from typing import Any

import numpy as np

from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import maximum, prefetch, sqrt, vectors

# Kingma and Ba's constants.
_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8
_AHEAD = 16  # pairs between a prefetch and its use


@subroutine
def _softmax_gradient(counts: Any, weights: Any, outputs: Any, gradient: Any, k: int, zero: Any) -> None:
    """Add the gradient of the summed cross-entropy of the counted pairs, and clear the counts."""
    m = len(outputs)
    n = len(counts) // m
    for x in range(n):
        row, top = x * (k + 1), zero - np.inf
        for y in range(m):
            column = (n + y) * (k + 1)
            logit = weights[column + k]
            for i in range(k):
                logit += weights[row + i] * weights[column + i]
            outputs[y] = logit
            top = maximum(top, logit)
        pairs = partition = zero
        for y in range(m):
            outputs[y] = exp(outputs[y] - top)
            partition += outputs[y]
            pairs += counts[x * m + y]
        scale = pairs / partition
        for y in range(m):
            column, error = (n + y) * (k + 1), outputs[y] * scale - counts[x * m + y]
            counts[x * m + y] = zero
            gradient[column + k] += error
            for i in range(k):
                gradient[row + i] += error * weights[column + i]
                gradient[column + i] += error * weights[row + i]


@subroutine
def _forward(weights: Any, widths: np.ndarray, first: int, units: Any) -> None:
    """Set f from the inputs in `units[0]`. From `first` on, `weights` has each unit's bias and weights."""
    last = len(widths) - 2
    for layer in range(last + 1):
        for j in range(widths[layer + 1]):
            for x in range(units.shape[1]):
                total = weights[first]
                for i in range(widths[layer]):
                    total += weights[first + 1 + i] * units[layer, x, i]
                if layer < last:
                    units[layer + 1, x, j] = 1 - 2 / (exp(2 * total) + 1)
                else:
                    weights[x * (widths[last + 1] + 1) + j] = total
            first += widths[layer] + 1


@subroutine
def _backward(weights: Any, widths: np.ndarray, units: Any, errors: Any, gradient: Any, zero: Any) -> None:
    """Move the gradient by f to the layers. `errors` is zeroed space of the shape of `units`."""
    last, first = len(widths) - 2, len(weights)
    for layer in range(last, -1, -1):
        for j in range(widths[layer + 1] - 1, -1, -1):
            first -= widths[layer] + 1
            for x in range(units.shape[1]):
                if layer < last:
                    unit = units[layer + 1, x, j]
                    error = errors[layer + 1, x, j] * (1 - unit * unit)
                    errors[layer + 1, x, j] = zero
                else:
                    error = gradient[x * (widths[last + 1] + 1) + j]
                    gradient[x * (widths[last + 1] + 1) + j] = zero
                gradient[first] += error
                for i in range(widths[layer]):
                    gradient[first + 1 + i] += error * units[layer, x, i]
                    errors[layer, x, i] += error * weights[first + 1 + i]


@kernel
def train_epoch(
    pairs: np.ndarray, shuffle: np.ndarray, state: np.ndarray, layout: tuple, rates: np.ndarray, steps: int
) -> None:
    """Train on the `pairs`, (N, networks), that `shuffle` lists, with a learning rate for each batch.

    A pair is stored as x·m + y. `state` is (4, size, lanes): the scores and then the layers' weights, Adam's
    two moments after `steps` steps, and zeros for the gradient. `layout` has the batch size, k, the first
    weight to train, the widths from input to f (none without layers), and zeroed space for the counts
    (n·m, lanes), the outputs (m, lanes), and the units and their errors (layers, n, width, lanes). The first
    layer of units holds the inputs.
    """
    batch_size, k, first_trained, widths, flat_counts, outputs, units, errors = layout
    weights, mean, square = vectors(state[0]), vectors(state[1]), vectors(state[2])
    gradient, counts = vectors(state[3]), vectors(flat_counts)
    zero, one, m = counts[0], flat_counts[0, 0] + np.float32(1), len(outputs)
    first_layer = (len(counts) // m + m) * (k + 1)
    _forward(weights, widths, first_layer, vectors(units))
    for batch in range(len(rates)):
        first = batch * batch_size
        size = batch_size if batch + 1 < len(rates) else len(shuffle) - first
        for place in range(first, first + size):
            if place + _AHEAD < len(shuffle):
                prefetch(pairs, shuffle[place + _AHEAD] * pairs.shape[1])
            pair = np.uintp(shuffle[place])
            for network in range(pairs.shape[1]):
                flat_counts[pairs[pair, np.uintp(network)], np.uintp(network)] += one
        _softmax_gradient(counts, weights, vectors(outputs), gradient, k, zero)
        _backward(weights, widths, vectors(units), vectors(errors), gradient, zero)

        # Powers, not running products, so that no bit depends on where training pauses.
        step = float(steps + batch + 1)
        mean_bias, square_bias = _MEAN_DECAY**step, _SQUARE_DECAY**step
        rate, unbias, share = rates[batch] / (1 - mean_bias), 1 / (1 - square_bias), 1 / size
        for i in range(first_trained, len(weights)):
            slope = gradient[i] * share
            gradient[i] = zero
            mean[i] = _MEAN_DECAY * mean[i] + (1 - _MEAN_DECAY) * slope
            square[i] = _SQUARE_DECAY * square[i] + (1 - _SQUARE_DECAY) * slope * slope
            weights[i] -= rate * mean[i] / (sqrt(square[i] * unbias) + _EPSILON)
        _forward(weights, widths, first_layer, vectors(units))
