"""Drawing tables so that each depends on its source and its replicate number alone.

Replicates are drawn in blocks whose size depends only on the shape. Each block has its own generator and is
always drawn whole, so NumPy does the work and no table depends on which others are asked for.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gslfast.errors import InputError
from gslfast.families.family import load_family
from gslfast.randomness import counts_generator, seed_from

_BLOCK_CELLS = 2**14  # changing this changes every table


@dataclass(frozen=True)
class Source:
    """An endless, numbered sequence of random tables."""

    seed: int
    family: str
    rows: int
    columns: int
    keys: Mapping[str, Any] = field(default_factory=dict)
    samples: int | None = None  # pairs drawn from each distribution; None for the distribution itself

    def draw(self, replicates: range) -> tuple[np.ndarray, np.ndarray]:
        """The distributions and the tables of consecutive replicates: (replicates, rows, columns) each."""
        size = max(1, _BLOCK_CELLS // (self.rows * self.columns))
        first = replicates.start // size
        numbers = range(first, max(first + 1, -(-replicates.stop // size)))
        wanted = slice(replicates.start - first * size, replicates.stop - first * size)
        blocks = [self._distributions(number, size) for number in numbers]
        distributions = np.concatenate(blocks)[wanted]
        if self.samples is None:
            return distributions, distributions
        counts = [self._counts(number, block) for number, block in zip(numbers, blocks, strict=True)]
        return distributions, np.concatenate(counts, dtype=float)[wanted]

    def _distributions(self, block: int, size: int) -> np.ndarray:
        family, shape = load_family(self.family), (size, self.rows, self.columns)
        if family.square and self.rows != self.columns:
            raise InputError(f"{family.name} tables are square, not {self.rows}×{self.columns}")
        rng = np.random.default_rng(self._seed(block))
        weights = np.asarray(family.function(rng, shape, **family.completed(self.keys)))
        if weights.shape != shape:
            raise InputError(f"{family.name} gave weights of shape {weights.shape} when asked for {shape}")
        weights = np.ascontiguousarray(weights, dtype=float)
        totals = weights.sum(axis=(1, 2), keepdims=True)
        if not (weights.min() >= 0 and totals.min() > 0 and np.isfinite(totals).all()):
            raise InputError(f"{family.name} gave weights that are negative, not finite or all zero")
        return weights / totals

    def _counts(self, block: int, distributions: np.ndarray) -> np.ndarray:
        cells, pairs = distributions.reshape(len(distributions), -1), int(self.samples or 0)
        draw = counts_generator(self._seed(block, pairs)).multinomial
        return np.array([draw(pairs, each) for each in cells]).reshape(distributions.shape)

    def _seed(self, *stream: int) -> int:
        family = load_family(self.family)
        identity = [
            int(self.seed),
            family.name,
            family.completed(self.keys),
            int(self.rows),
            int(self.columns),
        ]
        return seed_from(json.dumps([identity, stream], sort_keys=True))


def sample(
    family: str,
    shape: tuple[int, int],
    replicates: int | range,
    *,
    seed: int = 0,
    samples: int | None = None,
    **keys: Any,
) -> np.ndarray:
    """A stack of distributions or, given `samples`, of counts drawn from those same distributions."""
    numbers = replicates if isinstance(replicates, range) else range(replicates)
    return Source(seed, family, *shape, keys, samples).draw(numbers)[1]
