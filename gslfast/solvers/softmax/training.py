"""Train softmax regression as a network, by minibatch Adam on the pairs of a table of counts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from gslfast.common.records import PerTable
from gslfast.solvers.softmax.models import Models

MAX_CELLS = 2**16  # a pair is stored in 16 bits
MAX_PAIRS = MAX_STEPS = 50_000_000
_PAIRS_AT_ONCE = 30_000_000
_ENOUGH_STEPS = 20_000
_STEEPNESS = 4
START_SCALE = 0.1


@dataclass(frozen=True)
class Training:
    """Hold the settings of training by Adam. The learning rate falls to 0 along a parabola."""

    epochs: int | None = None  # the 30 of the paper's demo, or more where the pairs are few
    batch_size: int = 128
    learning_rate: float = 0.01
    fixed_features: bool = False  # train only the softmax layer, g and b
    precision: type = np.float64

    def steps(self, pairs: int) -> int:
        """Return the number of Adam steps in all the epochs, for a table with this many observed pairs."""
        batches = math.ceil(pairs / self.batch_size)
        return batches * (self.epochs or max(30, math.ceil(_ENOUGH_STEPS / batches)))

    def rates(self, pairs: int) -> np.ndarray:
        """Return the learning rate of each step, as an array (epochs, batches)."""
        batches = math.ceil(pairs / self.batch_size)
        steps = self.steps(pairs)
        return self.learning_rate * (1 - np.arange(steps) / steps).reshape(-1, batches) ** 2


@dataclass
class DenseLayers(PerTable):
    """Hold dense layers, with tanh between them, that compute f from real-valued inputs."""

    inputs: np.ndarray  # (tables, n, widths[0])
    weights: np.ndarray  # (tables, size): unit by unit, its bias and then its weights
    widths: tuple[int, ...]  # of the input, each hidden layer and f

    @classmethod
    def random(cls, rng: np.random.Generator, inputs: np.ndarray, hidden: tuple[int, ...], k: int) -> Self:
        """Draw layers of these `hidden` widths for standardised inputs, with k outputs that start small."""
        widths = (inputs.shape[2], *hidden, k)
        scales = []  # of each layer: for every unit, that of its bias and then those of its weights
        for below, above in pairwise(widths):
            scales.append(np.tile([0.5] + [below**-0.5] * below, above))
        if hidden:
            # Few inputs need steep units, spread over their range, or training is slow to part neighbours.
            steepness = max(1, _STEEPNESS / widths[0] ** 0.5)
            scales[0] = steepness * np.tile([1] + [widths[0] ** -0.5] * widths[0], hidden[0])
        scale = np.concatenate([*scales[:-1], START_SCALE * scales[-1]])
        return cls(inputs, scale * rng.standard_normal((len(inputs), len(scale))), widths)


def networks_at_once(pairs: int) -> int:
    """Return how many networks are trained together, which is limited by the memory of their pairs."""
    count = max(1, _PAIRS_AT_ONCE // pairs)
    return count - count % 16 if count > 16 else count  # whole vectors


def train(
    counts: np.ndarray,
    starts: Models,
    training: Training,
    rng: np.random.Generator,
    layers: DenseLayers | None = None,
) -> Models:
    """Train a network on each table of counts from its start, and return the trained models.

    The tables must all have the same total, and share their shuffles. With `layers`, f is their output, and
    that of `starts` is not used.
    """
    seed = int(rng.integers(2**63))
    at_once = networks_at_once(int(counts[0].sum()))
    trained = []
    for first in range(0, len(counts), at_once):
        part = slice(first, first + at_once)
        own_layers = None if layers is None else layers[part]
        [(_, models)] = training_steps(counts[part], starts[part], training, seed, own_layers)
        trained.append(models)
    return trained[0].followed_by(*trained[1:])


def training_steps(
    counts: np.ndarray,
    starts: Models,
    training: Training,
    seed: int,
    layers: DenseLayers | None = None,
    pauses: Sequence[int] = (),
) -> Iterator[tuple[int, Models]]:
    """Train a network on each table, and yield the step and the networks at each of `pauses` and at the end.

    The networks share each epoch's shuffle, which would otherwise cost more than their training.
    """
    # The studies import this module to read a config, which must not import Numba.
    from gslfast.kernels.softmax.network import train_batches

    tables, n, m = counts.shape
    k = starts.f.shape[2]
    groups = _lane_groups(counts, starts, training, layers)
    total = int(counts[0].sum())
    rng = np.random.default_rng(seed)
    stops = {*pauses, training.steps(total)}
    for epoch, rates in enumerate(training.rates(total)):
        shuffle = rng.permutation(total)
        before = epoch * len(rates)
        inside = sorted(step - before for step in stops if before < step < before + len(rates))
        for first, last in pairwise([0, *inside, len(rates)]):
            chosen = shuffle[first * training.batch_size : last * training.batch_size]
            for networks, pairs in groups:
                train_batches(networks, pairs, chosen, training.batch_size, rates[first:last], before + first)
            if before + last in stops:
                weights = np.concatenate([networks.weights[: (n + m) * (k + 1)].T for networks, _ in groups])
                scores = weights[:tables].astype(float).reshape(tables, n + m, k + 1)
                yield before + last, Models(scores[:, :n, :k], scores[:, n:, :k], scores[:, n:, k])


def _lane_groups(
    counts: np.ndarray, starts: Models, training: Training, layers: DenseLayers | None
) -> list[tuple[Any, np.ndarray]]:
    """Pack the networks in groups, with one in each vector lane, and return each group with its pairs."""
    from gslfast.kernels.lanes import VECTOR_BYTES, aligned_zeros
    from gslfast.kernels.softmax.network import LaneNetworks

    tables, n, m = counts.shape
    k = starts.f.shape[2]
    layers = layers or DenseLayers(np.zeros((tables, 0, 0)), np.zeros((tables, 0)), ())
    widths = np.array(layers.widths, np.intp)
    lanes = VECTOR_BYTES // np.dtype(training.precision).itemsize

    def zeros(*shape: int) -> np.ndarray:
        """Return aligned zeros of this shape, with a last axis of lanes, in the precision of training."""
        return aligned_zeros((*shape, lanes), training.precision)

    scores = np.zeros((tables, n + m, k + 1))
    scores[:, :n, :k] = starts.f
    scores[:, n:, :k] = starts.g
    scores[:, n:, k] = starts.b
    weights = np.hstack([scores.reshape(tables, -1), layers.weights])
    first_trained = n * (k + 1) if training.fixed_features or len(widths) else 0
    groups = []
    for first in range(0, tables, lanes):
        group = slice(first, first + lanes)
        size = len(weights[group])
        lane_weights, mean, square, gradient = zeros(4, weights.shape[1])
        lane_weights[:, :size] = weights[group].T
        layer_count = max(len(widths) - 1, 1)
        units, errors = zeros(2, layer_count, layers.inputs.shape[1], widths[:-1].max(initial=0))
        units[0, :, : layers.inputs.shape[2], :size] = np.moveaxis(layers.inputs[group], 0, -1)
        networks = LaneNetworks(
            k,
            first_trained,
            widths,
            lane_weights,
            mean,
            square,
            gradient,
            zeros(n * m),
            zeros(m),
            units,
            errors,
        )
        groups.append((networks, _pairs(counts[group])))
    return groups


def _pairs(counts: np.ndarray) -> np.ndarray:
    """Expand tables of counts to an array (observations, tables) with the cell number of each observation."""
    cells = np.arange(counts[0].size, dtype=np.uint16)
    return np.stack([cells.repeat(table.ravel().astype(np.intp)) for table in counts], axis=1)
