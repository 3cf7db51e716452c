"""Train networks that have a softmax output by minibatch Adam, with one network in each vector lane.

A network's weights begin with its scores: a row (f(x), 0) for each input x, and then a row (g(y), b(y)) for
each output y. Either f is itself trained, as the layer after a one-hot input, or it is the output of dense
layers with tanh between them. Those layers' weights then follow: unit by unit, a bias and the unit's weights.

Pairs with the same input share one forward pass, so a batch is first counted into a table. The table's
gradient is exactly that of the pairs taken one by one.
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import maximum, prefetch, sqrt, vectors

# Kingma and Ba's constants.
_MEAN_DECAY = 0.9
_SQUARE_DECAY = 0.999
_EPSILON = 1e-8

_PREFETCH_DISTANCE = 16  # in pairs


class LaneNetworks(NamedTuple):
    """Holds networks of one architecture, one in each lane, with Adam's state and workspace of zeros."""

    k: int
    first_trained: int  # the weights before this index stay fixed, or are computed by the layers
    widths: np.ndarray  # of the input, each hidden layer and f; empty if there are no dense layers
    weights: np.ndarray  # (size, lanes)
    mean: np.ndarray  # (size, lanes): Adam's running mean of the gradient
    square: np.ndarray  # (size, lanes): its running mean of the squared gradient
    gradient: np.ndarray  # (size, lanes): workspace
    counts: np.ndarray  # (n·m, lanes): workspace for a batch's table
    outputs: np.ndarray  # (m, lanes): workspace for one input's softmax
    units: np.ndarray  # (layers, n, width, lanes): the inputs, and then workspace for each hidden layer
    errors: np.ndarray  # (layers, n, width, lanes): workspace for backpropagation


@kernel
def train_batches(
    networks: LaneNetworks,
    pairs: np.ndarray,
    order: np.ndarray,
    batch_size: int,
    rates: np.ndarray,
    steps_done: int,
) -> None:
    """Take one Adam step for each learning rate in `rates`, and update `networks` in place.

    `pairs` (N, networks) holds each network's examples (x, y), as x·m + y. `order` lists the rows of `pairs`
    to train on, `batch_size` to a step, and the last batch takes what is left. `steps_done` counts the
    earlier steps, for Adam's bias correction.
    """
    k, widths = networks.k, networks.widths
    weights, gradient = vectors(networks.weights), vectors(networks.gradient)
    mean, square = vectors(networks.mean), vectors(networks.square)
    units, errors = vectors(networks.units), vectors(networks.errors)
    counts, outputs = vectors(networks.counts), vectors(networks.outputs)
    lane_counts = networks.counts
    # These take the networks' precision from the counts, which are 0.
    zero = counts[0]
    one = lane_counts[0, 0] + np.float32(1)
    m = len(outputs)
    n = len(counts) // m
    first_layer = (n + m) * (k + 1)

    _forward(weights, widths, first_layer, units)
    for batch in range(len(rates)):
        first = batch * batch_size
        size = batch_size if batch + 1 < len(rates) else len(order) - first
        for place in range(first, first + size):
            if place + _PREFETCH_DISTANCE < len(order):
                prefetch(pairs, order[place + _PREFETCH_DISTANCE] * pairs.shape[1])
            pair = np.uintp(order[place])
            for network in range(pairs.shape[1]):
                lane_counts[pairs[pair, np.uintp(network)], np.uintp(network)] += one
        _add_softmax_gradient(counts, weights, outputs, gradient, k, zero)
        _backward(weights, widths, units, errors, gradient, zero)

        # Powers, not running products, so that no bit depends on where training pauses.
        step = float(steps_done + batch + 1)
        rate = rates[batch] / (1 - _MEAN_DECAY**step)
        square_correction = 1 / (1 - _SQUARE_DECAY**step)
        per_pair = 1 / size
        for i in range(networks.first_trained, len(weights)):
            slope = gradient[i] * per_pair
            gradient[i] = zero
            mean[i] = _MEAN_DECAY * mean[i] + (1 - _MEAN_DECAY) * slope
            square[i] = _SQUARE_DECAY * square[i] + (1 - _SQUARE_DECAY) * slope * slope
            weights[i] -= rate * mean[i] / (sqrt(square[i] * square_correction) + _EPSILON)
        _forward(weights, widths, first_layer, units)


@subroutine
def _add_softmax_gradient(counts: Any, weights: Any, outputs: Any, gradient: Any, k: int, zero: Any) -> None:
    """Add to `gradient` that of the batch's summed cross-entropy with respect to f, g and b.

    `counts` (n·m,) holds the batch, and is reset to `zero` on the way. `outputs` (m,) is workspace.
    """
    m = len(outputs)
    n = len(counts) // m
    for x in range(n):
        row = x * (k + 1)
        largest = zero - np.inf
        for y in range(m):
            column = (n + y) * (k + 1)
            logit = weights[column + k]
            for i in range(k):
                logit += weights[row + i] * weights[column + i]
            outputs[y] = logit
            largest = maximum(largest, logit)
        row_count = partition = zero
        for y in range(m):
            outputs[y] = exp(outputs[y] - largest)
            partition += outputs[y]
            row_count += counts[x * m + y]
        scale = row_count / partition
        for y in range(m):
            column = (n + y) * (k + 1)
            error = outputs[y] * scale - counts[x * m + y]
            counts[x * m + y] = zero
            gradient[column + k] += error
            for i in range(k):
                gradient[row + i] += error * weights[column + i]
                gradient[column + i] += error * weights[row + i]


@subroutine
def _forward(weights: Any, widths: np.ndarray, first: int, units: Any) -> None:
    """Run the dense layers on every input in `units[0]`, and store their output as the scores f in `weights`.

    The layers' own weights begin at index `first`. The hidden activations are left in `units[1:]`.
    """
    last = len(widths) - 2
    for layer in range(last + 1):
        for j in range(widths[layer + 1]):
            for x in range(units.shape[1]):
                total = weights[first]
                for i in range(widths[layer]):
                    total += weights[first + 1 + i] * units[layer, x, i]
                if layer < last:
                    units[layer + 1, x, j] = 1 - 2 / (exp(2 * total) + 1)  # tanh
                else:
                    weights[x * (widths[last + 1] + 1) + j] = total
            first += widths[layer] + 1


@subroutine
def _backward(weights: Any, widths: np.ndarray, units: Any, errors: Any, gradient: Any, zero: Any) -> None:
    """Backpropagate the part of `gradient` that belongs to f into the part for the dense layers' weights.

    The part for f is reset to `zero`. `errors` is workspace of zeros, of the same shape as `units`.
    """
    last = len(widths) - 2
    first = len(weights)
    for layer in range(last, -1, -1):
        for j in range(widths[layer + 1] - 1, -1, -1):
            first -= widths[layer] + 1
            for x in range(units.shape[1]):
                if layer < last:
                    unit = units[layer + 1, x, j]
                    error = errors[layer + 1, x, j] * (1 - unit * unit)
                    errors[layer + 1, x, j] = zero
                else:
                    score = x * (widths[last + 1] + 1) + j
                    error = gradient[score]
                    gradient[score] = zero
                gradient[first] += error
                for i in range(widths[layer]):
                    gradient[first + 1 + i] += error * units[layer, x, i]
                    errors[layer, x, i] += error * weights[first + 1 + i]
