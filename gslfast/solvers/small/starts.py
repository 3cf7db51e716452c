"""Where descents begin.

A start is the independent model with f = 0 and some g. The descent's first row step then finds the f that
goes with that g, so a start is no more than a guess at the span of the column scores.
"""

from dataclasses import replace

import numpy as np

from gslfast.kernels.small.svd import thin_svd
from gslfast.solvers.contract import Parameters, Problems
from gslfast.solvers.small.canonical import scramble


def numbered_starts(problems: Problems, k: int, seeds: np.ndarray, numbers: range) -> Parameters:
    """These starts of each table, with axes (tables, starts). Start 0 is correspondence analysis."""
    p = problems.p
    (tables, n, m), count = p.shape, len(numbers)
    rows, columns = p.sum(axis=2), p.sum(axis=1)
    g = noise(seeds, numbers, (m, k))
    if 0 in numbers:
        g[:, 0] = _correspondence_scores(problems, rows, columns)[:, :, :k]
    a, b = np.log(rows)[:, None].repeat(count, axis=1), np.log(columns)[:, None].repeat(count, axis=1)
    return Parameters(a, b, np.zeros((tables, count, n, k)), g)


def extended(lower: Parameters, k: int, seeds: np.ndarray) -> Parameters:
    """An earlier fit with k dimensions and the same Q, so that a descent from it can only do better."""
    start = lower.padded(k)
    unused = ~start.f.any(axis=1, keepdims=True)
    return replace(start, g=np.where(unused, noise(~seeds, range(1), start.g.shape[1:])[:, 0], start.g))


def nudged(saddles: Parameters, seeds: np.ndarray, attempt: int) -> Parameters:
    """Points near saddles, off any line of symmetry that led to them."""
    g = saddles.g
    size = np.sqrt((g * g).mean(axis=1, keepdims=True))
    nudge = noise(~seeds, range(attempt + 1, attempt + 2), g.shape[1:])[:, 0]
    return Parameters(saddles.a, saddles.b, saddles.f, g + 0.1 * 3**attempt * size * nudge)


def noise(seeds: np.ndarray, numbers: range, shape: tuple[int, ...]) -> np.ndarray:
    """Standard normal draws (tables, starts, *shape), each a function of its seed, start number and place."""
    size = int(np.prod(shape))
    counters = np.arange(numbers.start * size, numbers.stop * size, dtype=np.uint64)
    bits = scramble(seeds[:, None] + scramble(counters))
    uniform = ((bits >> np.uint64(40)).astype(np.float32) + np.float32(0.5)) * np.float32(2.0**-24)
    angle = bits.astype(np.uint32).astype(np.float32) * np.float32(2 * np.pi / 2**32)
    normal = np.sqrt(-2 * np.log(uniform)) * np.cos(angle)
    return normal.astype(np.float64).reshape(len(seeds), len(numbers), *shape)


def _correspondence_scores(problems: Problems, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    scale = np.sqrt(rows)[:, :, None] * np.sqrt(columns)[:, None, :]
    _, right = thin_svd((problems.p / scale - scale) * problems.kept)
    return right / np.sqrt(columns)[:, :, None]
