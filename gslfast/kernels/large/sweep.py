"""One pass over all cells, which sums Q − P along rows and columns without ever storing Q.

Each row of Q is its mass times a softmax, so the rows' intercepts are always at their best and nothing
overflows. A tile is a strip of whole rows. Unsigned indices spare Numba its test for negative ones.
"""

import numpy as np
from numpy import uint64

from gslfast.kernels.jit import kernel
from gslfast.kernels.lanes import lane_sum, maximum, splat, vectors
from gslfast.kernels.large.powers import exp2, lane_max
from gslfast.kernels.large.products import add_dots, add_product, multiply

ABSENT = -1e30  # the logit of an excluded cell, or of padding


@kernel
def sweep(
    first: int,
    last: int,
    column_sums: np.ndarray,
    tile: np.ndarray,
    tile_vectors: np.ndarray,
    left: np.ndarray,
    products: np.ndarray,
    dots: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    mass: np.ndarray,
    least: float,
    share: float,
    bounds: np.ndarray,
    indices: np.ndarray,
    cells: np.ndarray,
    excluded_bounds: np.ndarray,
    excluded: np.ndarray,
    row_values: np.ndarray,
    pairs: np.ndarray,
    column_values: np.ndarray,
    row_sums: np.ndarray,
    totals: np.ndarray,
) -> None:
    """For the rows from `first` to `last`, with logits `rows @ columns` in bits, and R = Q − share · cells:

    - column_sums += (the products of `pairs` of `row_values`).T @ R, and row_sums = R @ column_values.T;
    - totals = each row's highest logit, Σ 2^t and Σ t · 2^t, with t a logit less that, but at least `least`.

    The cells and the excluded cells are in CSR form. `tile` to `dots` are scratch space for a strip of R,
    the same by vectors, and the strip's part of `rows`, of the products and of `row_sums`.
    """
    logits, zero = vectors(tile_vectors), splat(least) * 0
    strip, count, one = uint64(tile.shape[0]), uint64(tile_vectors.shape[1]), uint64(1)
    for top in range(uint64(first), uint64(last), strip):
        bottom = top + strip if top + strip < uint64(last) else uint64(last)
        for row in range(top, bottom):
            for slot in range(uint64(left.shape[1])):
                left[row - top, slot] = rows[row, slot]
        multiply(tile, left, columns, cells, bounds[top], bounds[bottom] if share else bounds[top])
        for row in range(top, bottom):
            i = row - top
            for cell in range(excluded_bounds[row], excluded_bounds[row + one]):
                tile[i, excluded[cell]] = ABSENT
            peaks = logits[i, 0]
            for v in range(count):
                peaks = maximum(logits[i, v], peaks)
            peak, total, weighted = lane_max(peaks), zero, zero
            for v in range(count):
                logit = maximum(logits[i, v] - peak, least)
                logits[i, v] = power = exp2(logit)
                total, weighted = total + power, weighted + power * logit
            totals[row, 0], totals[row, 1], totals[row, 2] = peak, lane_sum(total), lane_sum(weighted)
            # The tile keeps the units of the powers, and the sums are scaled instead.
            scale = mass[row] / totals[row, 1]
            factor = tile.dtype.type(share / scale)
            for cell in range(bounds[row], bounds[row + one] if share else bounds[row]):
                tile[i, indices[cell]] -= factor * cells[cell]
            for pair in range(uint64(pairs.shape[0])):
                products[pair, i] = scale * row_values[row, pairs[pair, 0]] * row_values[row, pairs[pair, 1]]
        for i in range(bottom - top, strip):
            for pair in range(uint64(pairs.shape[0])):
                products[pair, i] = 0
        after = bottom + strip if share and bottom + strip < uint64(last) else bottom
        add_product(column_sums, products, tile, indices, bounds[bottom], bounds[after])
        add_dots(dots, tile, column_values)
        for row in range(top, bottom):
            scale = mass[row] / totals[row, 1]
            for slot in range(uint64(row_sums.shape[1])):
                row_sums[row, slot] = scale * dots[row - top, slot]
                dots[row - top, slot] = 0
