"""Softmax regression as a network, trained by minibatch Adam on the pairs of a table of counts."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from gslfast.records import PerTable
from gslfast.solvers.softmax.models import Models

MAX_CELLS = 2**16  # a pair is stored in 16 bits
MAX_PAIRS = MAX_STEPS = 50_000_000
_PAIRS_AT_ONCE = 30_000_000
_ENOUGH_STEPS = 20_000
_STEEPNESS = 4
START_SCALE = 0.1


@dataclass(frozen=True)
class Training:
    """Adam's schedule. The learning rate falls to 0 along a parabola."""

    epochs: int | None = None  # the 30 of the paper's demo, or more where the pairs are few
    batch_size: int = 128
    learning_rate: float = 0.01
    fixed_features: bool = False  # train only the softmax layer, g and b
    precision: type = np.float64

    def steps(self, pairs: int) -> int:
        batches = -(-pairs // self.batch_size)
        return batches * (self.epochs or max(30, -(-_ENOUGH_STEPS // batches)))

    def rates(self, pairs: int) -> np.ndarray:
        """(epochs, batches)."""
        batches, steps = -(-pairs // self.batch_size), self.steps(pairs)
        return self.learning_rate * (1 - np.arange(steps) / steps).reshape(-1, batches) ** 2


@dataclass
class DenseLayers(PerTable):
    """Dense layers, with tanh between them, that compute f from real-valued inputs."""

    inputs: np.ndarray  # (tables, n, widths[0])
    weights: np.ndarray  # (tables, size): unit by unit, its bias and then its weights
    widths: tuple[int, ...]  # of the input, each hidden layer and f

    @classmethod
    def random(cls, rng: np.random.Generator, inputs: np.ndarray, hidden: tuple[int, ...], k: int) -> Self:
        """Random weights for standardised inputs, with which f is small."""
        widths = (inputs.shape[2], *hidden, k)
        scales = [np.tile([0.5] + [below**-0.5] * below, above) for below, above in pairwise(widths)]
        if hidden:
            # Few inputs need steep units, spread over their range, or training is slow to part neighbours.
            steepness = max(1, _STEEPNESS / widths[0] ** 0.5)
            scales[0] = steepness * np.tile([1] + [widths[0] ** -0.5] * widths[0], hidden[0])
        scale = np.concatenate([*scales[:-1], START_SCALE * scales[-1]])
        return cls(inputs, scale * rng.standard_normal((len(inputs), len(scale))), widths)


def train(
    counts: np.ndarray,
    starts: Models,
    training: Training,
    rng: np.random.Generator,
    layers: DenseLayers | None = None,
) -> Models:
    """Train a network on each table. All have the same total, and the same shuffles.

    With `layers`, f is their output, and that of `starts` is not used.
    """
    (tables, n, m), k = counts.shape, starts.f.shape[2]
    scores = np.zeros((tables, n + m, k + 1))
    scores[:, :n, :k], scores[:, n:, :k], scores[:, n:, k] = starts.f, starts.g, starts.b
    layers = layers or DenseLayers(np.zeros((tables, 0, 0)), np.zeros((tables, 0)), ())
    seed, at_once = rng.integers(2**63), max(1, _PAIRS_AT_ONCE // int(counts[0].sum()))
    at_once -= at_once % 16 if at_once > 16 else 0  # whole vectors
    for first in range(0, tables, at_once):
        part = slice(first, first + at_once)
        _train_together(counts[part], scores[part], layers[part], training, np.random.default_rng(seed))
    return Models(scores[:, :n, :k], scores[:, n:, :k], scores[:, n:, k])


def _train_together(
    counts: np.ndarray, scores: np.ndarray, layers: DenseLayers, training: Training, rng: np.random.Generator
) -> None:
    """In place. Networks share each epoch's shuffle, which would otherwise cost more than their training."""
    # The studies import this module to read a config, which must not import Numba.
    from gslfast.kernels.lanes import VECTOR_BYTES, aligned_zeros
    from gslfast.kernels.softmax.network import train_epoch

    (tables, n, m), k, widths = counts.shape, scores.shape[2] - 1, np.array(layers.widths, np.intp)
    lanes = VECTOR_BYTES // np.dtype(training.precision).itemsize

    def zeros(*shape: int) -> np.ndarray:
        return aligned_zeros((*shape, lanes), training.precision)

    weights = np.hstack([scores.reshape(tables, -1), layers.weights])
    first_trained = n * (k + 1) if training.fixed_features or len(widths) else 0
    groups = []
    for group in (slice(first, first + lanes) for first in range(0, tables, lanes)):
        state, size = zeros(4, weights.shape[1]), len(weights[group])
        units, errors = zeros(2, max(len(widths) - 1, 1), layers.inputs.shape[1], widths[:-1].max(initial=0))
        state[0, :, :size], units[0, :, : layers.inputs.shape[2], :size] = (
            np.moveaxis(each[group], 0, -1) for each in (weights, layers.inputs)
        )
        layout = (training.batch_size, k, first_trained, widths, zeros(n * m), zeros(m), units, errors)
        groups.append((_pairs(counts[group]), state, layout))
    total = len(groups[0][0])
    for epoch, rates in enumerate(training.rates(total)):
        shuffle = rng.permutation(total)
        for pairs, state, layout in groups:
            train_epoch(pairs, shuffle, state, layout, rates, epoch * len(rates))
    trained = np.concatenate([state[0, : scores[0].size].T for _, state, _ in groups])
    scores[:] = trained[:tables].reshape(scores.shape)


def _pairs(counts: np.ndarray) -> np.ndarray:
    cells = np.arange(counts[0].size, dtype=np.uint16)
    return np.stack([cells.repeat(table.ravel().astype(np.intp)) for table in counts], axis=1)
