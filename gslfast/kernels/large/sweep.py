"""One pass over all cells, which sums Q − P along rows and columns without ever storing Q.

Four rows by four vectors of columns stay in registers from log Q to the sums. A panel is every
`panels`-th block of columns, and is one thread's unit of work. All but `sort_cells` serve both precisions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import lane_sum, splat, vectors, where
from gslfast.kernels.large import BLOCK

STRIP = 4  # rows
# A line's slots. Its features are 1, its k scores, and whatever else is to be summed.
INTERCEPT, FLOOR, FEATURES = 0, 1, 2
EXCLUDED = -1.0  # the value that marks a cell as left out


def _inlined(function: Callable[..., Any]) -> Any:
    """A subroutine that is never a call, which would pass its vectors through memory."""
    compiled = subroutine(function)
    compiled.targetoptions["forceinline"] = True
    return compiled


@kernel
def sort_cells(cells: tuple, panels: int, tiles: tuple) -> None:
    """Sort (rows, columns, values) into tiles of one panel by one strip: (bounds, offsets, values)."""
    rows, columns, values = cells
    bounds, offsets, sorted_values = tiles
    strips = (len(bounds) - 2) // panels
    # With `panels` a power of two, shifts and masks replace two slow divisions a cell.
    shift = 0
    while 1 << shift < panels:
        shift += 1
    for cell in range(len(rows)):
        bounds[(columns[cell] // BLOCK & panels - 1) * strips + rows[cell] // STRIP + 2] += 1
    for tile in range(2, len(bounds)):
        bounds[tile] += bounds[tile - 1]
    for cell in range(len(rows)):
        row, block = rows[cell], columns[cell] // BLOCK
        tile = (block & panels - 1) * strips + row // STRIP + 1
        at = bounds[tile]
        bounds[tile] = at + 1
        offsets[at] = ((block >> shift) * STRIP + row % STRIP) * BLOCK + columns[cell] % BLOCK
        sorted_values[at] = values[cell]


@kernel
def sweep(first: int, last: int, k: int, lines: tuple, tiles: tuple, sums: tuple, scratch: tuple) -> None:
    """For panels `first` to `last`, sum (Q − P) times the other side's features, and sum P f·g.

    P is a cell's value in `tiles` plus the product of its row's and its column's FLOOR.
    lines: columns as (blocks, slots, vectors, lanes), and rows as (blocks, slots, BLOCK).
    sums: for columns, (blocks, features, vectors, lanes); for rows, (panels, blocks, features, BLOCK);
        and of P f·g, (panels,).
    scratch: zeros for P, (blocks in a panel, STRIP, vectors, lanes), and the same flat; for cells in
        hand, (STRIP, 4, lanes); and for its sums, (features, STRIP, lanes).
    """
    columns, column_sums = vectors(lines[0]), vectors(sums[0])
    work = vectors(scratch[0]), scratch[1], vectors(scratch[2]), vectors(scratch[3])
    for panel in range(first, last):
        sums[2][panel] = _panel(
            (panel, len(sums[2])), k, (columns, lines[1]), tiles, (column_sums, sums[1]), work
        )


@_inlined
def _panel(which: tuple, k: int, lines: tuple, tiles: tuple, sums: tuple, work: tuple) -> float:
    (panel, panels), (columns, rows), (column_sums, row_sums) = which, lines, sums
    (bounds, offsets, values), (p, flat_p, cells, strip_sums) = tiles, work
    strips = (len(bounds) - 2) // panels
    blocks = (len(columns) - panel + panels - 1) // panels
    zero = splat(flat_p[0])
    total = 0.0
    for strip in range(strips):
        tile = panel * strips + strip
        for cell in range(np.uint64(bounds[tile]), np.uint64(bounds[tile + 1])):
            flat_p[offsets[cell]] = values[cell]
        row_block, row = strip * STRIP // BLOCK, strip * STRIP % BLOCK
        linear = zero
        for at in range(blocks):
            block = np.uint64(panel + at * panels)
            for part in range(columns.shape[2] // 4):
                place = (rows[row_block], row, columns[block], 4 * part)
                _products(place, k, cells, zero)
                linear += _residuals(place, p[at], cells, zero)
                _accumulate(place, cells, strip_sums, column_sums[block])
        total += lane_sum(linear)
        for feature in range(len(strip_sums)):
            s = _four(strip_sums, feature, 0)
            _store(strip_sums, feature, 0, (zero, zero, zero, zero))
            s = lane_sum(s[0]), lane_sum(s[1]), lane_sum(s[2]), lane_sum(s[3])
            _store(row_sums[np.uint64(panel), row_block], feature, row, s)
    return total


@_inlined
def _products(place: tuple, k: int, cells: Any, zero: Any) -> None:
    rows, row, columns, at = place
    t0 = t1 = t2 = t3 = (zero, zero, zero, zero)
    for score in range(k):
        f, g = _four(rows, FEATURES + 1 + score, row), _four(columns, FEATURES + 1 + score, at)
        t0, t1, t2, t3 = _add(t0, f[0], g), _add(t1, f[1], g), _add(t2, f[2], g), _add(t3, f[3], g)
    _store(cells, 0, 0, t0)
    _store(cells, 1, 0, t1)
    _store(cells, 2, 0, t2)
    _store(cells, 3, 0, t3)


@_inlined
def _residuals(place: tuple, p: Any, cells: Any, zero: Any) -> Any:
    """Turn f·g into Q − P, clear `p`, and give the sum of P f·g."""
    rows, row, columns, at = place
    b, v = _four(columns, INTERCEPT, at), _four(columns, FLOOR, at)
    linear = zero
    for i in range(len(cells)):
        a, u = rows[INTERCEPT, np.uint64(row + i)], rows[FLOOR, np.uint64(row + i)]
        products, values = _four(cells, i, 0), _four(p, i, at)
        r0, p0 = _residual(products[0] + (a + b[0]), values[0], u, v[0])
        r1, p1 = _residual(products[1] + (a + b[1]), values[1], u, v[1])
        r2, p2 = _residual(products[2] + (a + b[2]), values[2], u, v[2])
        r3, p3 = _residual(products[3] + (a + b[3]), values[3], u, v[3])
        _store(cells, i, 0, (r0, r1, r2, r3))
        _store(p, i, at, (zero, zero, zero, zero))
        linear = _dot(linear, (p0, p1, p2, p3), products)
    return linear


@_inlined
def _residual(log_q: Any, value: Any, u: Any, v: Any) -> tuple:
    kept = value >= 0
    p = where(kept, value + u * v, 0)
    return where(kept, exp(log_q) - p, 0), p


@_inlined
def _accumulate(place: tuple, cells: Any, strip_sums: Any, column_sums: Any) -> None:
    rows, row, columns, at = place
    r0, r1, r2, r3 = _four(cells, 0, 0), _four(cells, 1, 0), _four(cells, 2, 0), _four(cells, 3, 0)
    for feature in range(len(strip_sums)):
        f, g = _four(rows, FEATURES + feature, row), _four(columns, FEATURES + feature, at)
        s, c = _four(strip_sums, feature, 0), _four(column_sums, feature, at)
        s = _dot(s[0], r0, g), _dot(s[1], r1, g), _dot(s[2], r2, g), _dot(s[3], r3, g)
        _store(strip_sums, feature, 0, s)
        _store(column_sums, feature, at, _add(_add(_add(_add(c, f[0], r0), f[1], r1), f[2], r2), f[3], r3))


# Unsigned indices spare Numba its test for negative ones.
@_inlined
def _four(array: Any, slot: int, at: int) -> tuple:
    line = array[np.uint64(slot)]
    return line[np.uint64(at)], line[np.uint64(at + 1)], line[np.uint64(at + 2)], line[np.uint64(at + 3)]


@_inlined
def _store(array: Any, slot: int, at: int, values: tuple) -> None:
    line = array[np.uint64(slot)]
    line[np.uint64(at)], line[np.uint64(at + 1)], line[np.uint64(at + 2)], line[np.uint64(at + 3)] = values


@_inlined
def _add(total: tuple, scale: Any, x: tuple) -> tuple:
    return total[0] + scale * x[0], total[1] + scale * x[1], total[2] + scale * x[2], total[3] + scale * x[3]


@_inlined
def _dot(total: Any, x: tuple, y: tuple) -> Any:
    return total + x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3]
