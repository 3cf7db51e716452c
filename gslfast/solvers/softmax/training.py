"""Softmax regression as a network, trained by minibatch Adam on the pairs of a table of counts."""

from dataclasses import dataclass

import numpy as np

from gslfast.kernels.lanes import LANES, aligned_zeros
from gslfast.kernels.softmax.network import train_epoch
from gslfast.solvers.softmax.models import Models

MAX_CELLS = 2**16  # a pair is stored in 16 bits
_PAIRS_AT_ONCE = 30_000_000
_ENOUGH_STEPS = 20_000
START_SCALE = 0.1


@dataclass(frozen=True)
class Training:
    """Adam's schedule. The learning rate falls to 0 along a parabola."""

    epochs: int | None = None  # the 30 of the paper's demo, or more where the pairs are few
    batch_size: int = 128
    learning_rate: float = 0.01
    fixed_features: bool = False  # train only the softmax layer, g and b

    def rates(self, pairs: int) -> np.ndarray:
        """(epochs, batches)."""
        batches = -(-pairs // self.batch_size)
        steps = batches * (self.epochs or max(30, -(-_ENOUGH_STEPS // batches)))
        return self.learning_rate * (1 - np.arange(steps) / steps).reshape(-1, batches) ** 2


def train(counts: np.ndarray, starts: Models, training: Training, rng: np.random.Generator) -> Models:
    """Train a network on each table. All have the same total, and the same shuffles."""
    tables, n, m = counts.shape
    k = starts.f.shape[2]
    weights = np.zeros((tables, n + m, k + 1))
    weights[:, :n, :k], weights[:, n:, :k], weights[:, n:, k] = starts.f, starts.g, starts.b
    seed = rng.integers(2**63)
    at_once = LANES * max(1, _PAIRS_AT_ONCE // (LANES * int(counts[0].sum())))
    for first in range(0, tables, at_once):
        part = slice(first, first + at_once)
        weights[part] = _train_together(counts[part], weights[part], training, np.random.default_rng(seed))
    return Models(weights[:, :n, :k], weights[:, n:, :k], weights[:, n:, k])


def _train_together(
    counts: np.ndarray, weights: np.ndarray, training: Training, rng: np.random.Generator
) -> np.ndarray:
    """Networks share each epoch's shuffle, which would otherwise cost more than their training."""
    tables, n, m = counts.shape
    groups = [slice(first, first + LANES) for first in range(0, tables, LANES)]
    pairs = [_pairs(counts[group]) for group in groups]
    states = aligned_zeros((len(groups), 4, *weights.shape[1:], LANES))
    for state, group in zip(states, groups, strict=True):
        state[0, :, :, : len(weights[group])] = np.moveaxis(weights[group], 0, -1)
    space = aligned_zeros((n * m, LANES)), aligned_zeros((m, LANES))
    for epoch, rates in enumerate(training.rates(len(pairs[0]))):
        order = rng.permutation(len(pairs[0]))
        layout = (training.batch_size, n * training.fixed_features, *space)
        for own_pairs, state in zip(pairs, states, strict=True):
            train_epoch(own_pairs.take(order, axis=0), state, layout, rates, epoch * len(rates))
    return np.moveaxis(states[:, 0], -1, 1).reshape(-1, *weights.shape[1:])[:tables]


def _pairs(counts: np.ndarray) -> np.ndarray:
    cells = np.arange(counts[0].size, dtype=np.uint16)
    return np.stack([cells.repeat(table.ravel().astype(np.intp)) for table in counts], axis=1)
