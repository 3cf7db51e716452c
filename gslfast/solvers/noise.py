"""Draw random numbers that depend on a table's seed alone, and perturb starting points with them."""

import math
from dataclasses import replace

import numpy as np

from gslfast.model.parameters import Parameters


def scramble(bits: np.ndarray) -> np.ndarray:
    """Hash each uint64 of an array by the SplitMix64 finaliser."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def noise(seeds: np.ndarray, numbers: range, shape: tuple[int, ...]) -> np.ndarray:
    """Return nearly standard normal draws (tables, starts, *shape) for the starts with these numbers.

    Each draw depends only on its table's seed, its start's number and its place in `shape`.
    """
    size = math.prod(shape)
    counters = np.arange(numbers.start * size, numbers.stop * size, dtype=np.uint64)
    # Each draw is the sum of the four 16-bit quarters of a hash, scaled to variance 1.
    quarters = scramble(seeds[:, None] + scramble(counters)).view(np.int16)
    total = quarters[:, 0::4].astype(np.float64) + quarters[:, 1::4] + quarters[:, 2::4] + quarters[:, 3::4]
    return (total * (math.sqrt(3) / 2**16)).reshape(len(seeds), len(numbers), *shape)


def extended(lower: Parameters, k: int, seeds: np.ndarray) -> Parameters:
    """Pad an earlier fit to k dimensions without changing Q, so that a descent from it can only do better.

    Each dimension whose f is 0 gets a random g.
    """
    start = lower.padded(k)
    unused = ~start.f.any(axis=1, keepdims=True)
    draws = noise(~seeds, range(1), start.g.shape[1:])[:, 0]
    return replace(start, g=np.where(unused, draws, start.g))


def nudged(saddles: Parameters, seeds: np.ndarray, attempt: int) -> Parameters:
    """Return saddle points with noise added to g, three times as much at each further `attempt`.

    That moves them off any line of symmetry that led there, and off 0 in unused dimensions.
    """
    g = saddles.g
    size = np.sqrt((g * g).mean(axis=1, keepdims=True))
    nudge = noise(~seeds, range(attempt + 1, attempt + 2), g.shape[1:])[:, 0]
    return replace(saddles, g=g + 0.1 * 3**attempt * np.maximum(size, 0.1) * nudge)
