"""Minibatch Adam on a network of one-hot input, a dense layer of width k and a softmax output.

Each vector lane holds its own network and its own pairs. `weights` has a row (f(x), 0) for each input and
then a row (g(y), b(y)) for each output. Pairs with the same input share one forward pass, so a batch is
first counted into a table; its gradient is exactly that of the pairs taken one by one.
"""

from typing import Any

import numpy as np

from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import LANES, maximum, splat, sqrt, vectors

# Kingma and Ba's constants.
_MEAN_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8


@subroutine
def _backpropagate(counts: Any, weights: Any, outputs: Any, gradient: Any) -> None:
    """Add the gradient of the summed cross-entropy of the counted pairs, and clear the counts."""
    m, k = len(outputs), weights.shape[1] - 1
    n = len(weights) - m
    for x in range(n):
        top = splat(-np.inf)
        for y in range(m):
            logit = weights[n + y, k]
            for i in range(k):
                logit += weights[x, i] * weights[n + y, i]
            outputs[y] = logit
            top = maximum(top, logit)
        pairs = partition = splat(0.0)
        for y in range(m):
            outputs[y] = exp(outputs[y] - top)
            partition += outputs[y]
            pairs += counts[x * m + y]
        scale = pairs / partition
        for y in range(m):
            error = outputs[y] * scale - counts[x * m + y]
            counts[x * m + y] = splat(0.0)
            gradient[n + y, k] += error
            for i in range(k):
                gradient[x, i] += error * weights[n + y, i]
                gradient[n + y, i] += error * weights[x, i]


@kernel
def train_epoch(pairs: np.ndarray, state: np.ndarray, layout: tuple, rates: np.ndarray, steps: int) -> None:
    """One pass over `pairs`, (N, networks), each stored as x·m + y, with a learning rate for each batch.

    `state` is (4, n + m, k + 1, LANES): the weights, Adam's two moments after `steps` steps, and zeros for
    the gradient. `layout` is the batch size, the first row of weights to train, and
    zeroed space for the counts, (n·m, LANES), and the outputs, (m, LANES).
    """
    batch_size, first_trained, counts, outputs = layout
    weights, mean, square, gradient = (
        vectors(state[0]),
        vectors(state[1]),
        vectors(state[2]),
        vectors(state[3]),
    )
    flat_counts = counts.reshape(-1)
    mean_bias, square_bias = _MEAN_DECAY ** float(steps), _SQUARE_DECAY ** float(steps)
    for batch in range(len(rates)):
        members = pairs[batch * batch_size : (batch + 1) * batch_size]
        for pair in range(len(members)):
            for network in range(pairs.shape[1]):
                flat_counts[np.uintp(members[pair, network] * LANES + network)] += 1.0
        _backpropagate(vectors(counts), weights, vectors(outputs), gradient)

        mean_bias *= _MEAN_DECAY
        square_bias *= _SQUARE_DECAY
        rate, unbias, share = rates[batch] / (1 - mean_bias), 1 / (1 - square_bias), 1 / len(members)
        for row in range(first_trained, len(weights)):
            for i in range(weights.shape[1]):
                slope = gradient[row, i] * share
                gradient[row, i] = splat(0.0)
                mean[row, i] = _MEAN_DECAY * mean[row, i] + (1 - _MEAN_DECAY) * slope
                square[row, i] = _SQUARE_DECAY * square[row, i] + (1 - _SQUARE_DECAY) * slope * slope
                weights[row, i] -= rate * mean[row, i] / (sqrt(square[row, i] * unbias) + _EPSILON)
