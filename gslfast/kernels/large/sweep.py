"""One pass over all cells, which sums Q − P along rows and columns without ever storing Q.

Each row of Q is its mass times a softmax, so the rows' intercepts are always at their best and nothing
overflows. A tile is a strip of whole rows. Unsigned indices spare Numba its test for negative ones.
"""

import math

import numpy as np
from numpy import uint64

from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import kernel
from gslfast.kernels.lanes import lane, lane_sum, maximum, prefetch, splat, vectors
from gslfast.kernels.large.products import add_dots, add_product, multiply

ABSENT = -1e30  # the logit of an excluded cell, or of padding


@kernel
def sweep(
    first: int,
    last: int,
    mass: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    cells: tuple,
    share: float,
    excluded: tuple,
    row_values: np.ndarray,
    pairs: np.ndarray,
    column_values: np.ndarray,
    row_sums: np.ndarray,
    column_sums: np.ndarray,
    log_totals: np.ndarray,
    scratch: tuple,
) -> float:
    """For the rows from `first` to `last`, with logits `rows @ columns` and R = Q − share · `cells`:

    row_sums = R @ column_values.T, column_sums += (the products of `pairs` of `row_values`).T @ R, and
    log_totals = log Σ exp(logits). Gives the entropy of Q given the row.

    `cells` is CSR (indptr, indices, data), and `excluded` (indptr, indices). `scratch` has the tile, the same
    by vectors, and a strip's part of `rows`, of the products and of `row_sums`, and its scales.
    """
    indptr, indices, data = cells
    tile, by_vectors, left, products, dots, scales = scratch
    logits, strip, entropy = vectors(by_vectors), uint64(len(tile)), 0.0
    for top in range(uint64(first), uint64(last), strip):
        height = min(strip, uint64(last) - top)
        for i in range(height):
            for slot in range(uint64(left.shape[1])):
                left[i, slot] = rows[top + i, slot]
        multiply(tile, left, columns)
        for i in range(height):
            row = top + i
            begin, end = indptr[row], indptr[row + uint64(1)]
            for cell in range(excluded[0][row], excluded[0][row + uint64(1)]):
                tile[i, excluded[1][cell]] = ABSENT
            peaks = logits[i, 0]
            for v in range(uint64(logits.shape[1])):
                peaks = maximum(logits[i, v], peaks)
            peak = lane(peaks, 0)
            for at in range(by_vectors.shape[2]):
                peak = max(peak, lane(peaks, at))
            total = weighted = splat(tile.dtype.type(0))
            for v in range(uint64(logits.shape[1])):
                ahead = np.int64(min(begin + uint64(8) * v, end))
                prefetch(data, ahead)
                prefetch(indices, ahead)
                logit = logits[i, v] - peak
                logits[i, v] = power = exp(logit)
                total, weighted = total + power, weighted + power * logit
            whole = np.float64(lane_sum(total))
            log_totals[row] = peak + math.log(whole)
            entropy += mass[row] * (log_totals[row] - peak - lane_sum(weighted) / whole)
            # The tile stays in the units of `power`, and the sums are scaled instead.
            scales[i] = scale = mass[row] / whole
            factor = share / scale
            for cell in range(begin, end if share else begin):
                tile[i, indices[cell]] -= tile.dtype.type(factor * data[cell])
            for pair in range(uint64(len(pairs))):
                products[pair, i] = scale * row_values[row, pairs[pair, 0]] * row_values[row, pairs[pair, 1]]
            for slot in range(uint64(dots.shape[1])):
                dots[i, slot] = 0
        for i in range(height, strip):
            for pair in range(uint64(len(pairs))):
                products[pair, i] = 0
        add_product(column_sums, products, tile)
        add_dots(dots, tile, column_values)
        for i in range(height):
            for slot in range(uint64(row_sums.shape[1])):
                row_sums[top + i, slot] = scales[i] * dots[i, slot]
    return entropy
