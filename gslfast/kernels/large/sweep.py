"""One pass over all cells, which sums Q − P along rows and columns without ever storing Q.

A panel is every `panels`-th block of columns, and is one thread's unit of work. A tile is a strip of rows
within a panel, and stays in the cache. Each inner loop keeps the sums of four bundles in registers.
Indices are unsigned, which spares Numba its test for negative ones.
"""

from typing import Any

from numpy import uint64

from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import inlined, kernel
from gslfast.kernels.lanes import lane_sum, prefetch, splat, vectors, where
from gslfast.kernels.large import BLOCK
from gslfast.kernels.large.bundles import BUNDLE, bundles

STRIP = 8  # rows
# A line's slots. Its features are 1, its k scores and whatever else is to be summed, padded to fours.
INTERCEPT, FLOOR, FEATURES = 0, 1, 2
EXCLUDED = -1.0  # the value that marks a cell as left out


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
def sweep(panel: int, k: int, plain: bool, lines: tuple, tiles: tuple, sums: tuple, scratch: tuple) -> None:
    """Over one panel, sum (Q − P) times the other side's features, and sum P f·g.

    P is a cell's value in `tiles` plus the product of its row's and its column's FLOOR. A `plain`
    table has no floor and no excluded cell.
    lines: columns as (blocks, slots, vectors, lanes), and rows as (blocks, slots, BLOCK).
    sums: each with a first axis of panels, so that threads write far apart. For the panel's own columns,
        (blocks, features, vectors, lanes), added to; for rows, (blocks, features, BLOCK); and of P f·g.
    scratch: a tile as (blocks, STRIP, vectors, lanes) and as flat integers, and (STRIP, 4, lanes).
    """
    sides, outputs = (vectors(lines[0]), lines[1]), (vectors(sums[0]), sums[1])
    work = vectors(scratch[0]), scratch[1], bundles(vectors(scratch[2]))
    sums[2][panel] = _panel((panel, len(sums[2]), plain), k, sides, tiles, outputs, work)


@inlined
def _panel(which: tuple, k: int, sides: tuple, tiles: tuple, sums: tuple, work: tuple) -> float:
    (panel, panels, plain), (columns, rows), (column_sums, row_sums) = which, sides, sums
    (bounds, offsets, values), (tile, flat_tile, products) = tiles, work
    strips = (len(bounds) - 2) // panels
    blocks = (len(columns) - panel + panels - 1) // panels
    total = 0.0
    for strip in range(strips):
        number = panel * strips + strip
        begin, end, next_end = bounds[number], bounds[number + 1], bounds[number + 2]
        for cell in range(len(flat_tile)):
            flat_tile[cell] = 0
        # As integers, since CPUs store those faster.
        for cell in range(uint64(begin), uint64(end)):
            flat_tile[offsets[cell]] = values[cell]
        row_block, top = uint64(strip * STRIP // BLOCK), strip * STRIP % BLOCK
        for at in range(blocks):
            block = uint64(panel + at * panels)
            for cell in range(end + 16 * at, next_end, 16 * blocks):
                prefetch(offsets, cell)
                prefetch(values, cell)
            for part in range(columns.shape[2] // BUNDLE):
                place = rows[row_block], top, bundles(columns[block]), part
                _multiply(place, k, products)
                if plain:  # a constant in each call, so that the test leaves the inner loop
                    total += _subtract(place, products, bundles(tile[at]), True)
                else:
                    total += _subtract(place, products, bundles(tile[at]), False)
                _sum_columns(place, bundles(tile[at]), bundles(column_sums[uint64(panel), at]))
        _sum_rows((panel, panels, blocks), columns, tile, row_sums[uint64(panel), row_block], top)
    return total


@inlined
def _multiply(place: tuple, k: int, products: Any) -> None:
    """f·g for the strip and one bundle of columns."""
    rows, top, columns, part = place
    for i in range(0, STRIP, 4):
        t0 = t1 = t2 = t3 = columns[FEATURES, part] * 0
        for score in range(k):
            f, g = _along(rows, FEATURES + 1 + score, top + i), columns[uint64(FEATURES + 1 + score), part]
            t0, t1, t2, t3 = t0 + f[0] * g, t1 + f[1] * g, t2 + f[2] * g, t3 + f[3] * g
        _store_down(products, i, 0, (t0, t1, t2, t3))


@inlined
def _subtract(place: tuple, products: Any, cells: Any, plain: bool) -> float:
    """Turn the stored values in `cells` into Q − P, and give the sum of P f·g."""
    rows, top, columns, part = place
    linear = columns[FEATURES, part] * 0
    for i in range(len(cells)):
        p = cells[i, part]
        q = exp(products[i, 0] + (rows[INTERCEPT, uint64(top + i)] + columns[INTERCEPT, part]))
        if not plain:
            q = where(p >= 0, q, 0)
            p = where(p >= 0, p + rows[FLOOR, uint64(top + i)] * columns[FLOOR, part], 0)
        linear += p * products[i, 0]
        cells[i, part] = q - p
    return lane_sum(linear)


@inlined
def _sum_columns(place: tuple, cells: Any, sums: Any) -> None:
    rows, top, _, part = place
    for four in range(len(sums) // 4):
        s0, s1, s2, s3 = _down(sums, 4 * four, part)
        for i in range(len(cells)):
            f, r = _down(rows, FEATURES + 4 * four, top + i), cells[i, part]
            s0, s1, s2, s3 = s0 + f[0] * r, s1 + f[1] * r, s2 + f[2] * r, s3 + f[3] * r
        _store_down(sums, 4 * four, part, (s0, s1, s2, s3))


@inlined
def _sum_rows_in_fours(which: tuple, columns: Any, tile: Any, sums: Any, top: int) -> None:
    panel, panels, blocks = which
    zero = splat(sums.dtype.type(0))
    for four in range(len(sums) // 4):
        for i in range(0, STRIP, 4):
            s0 = s1 = s2 = s3 = (zero, zero, zero, zero)
            for at in range(blocks):
                features, cells = columns[uint64(panel + at * panels)], tile[at]
                for v in range(tile.shape[2]):
                    g, r = _down(features, FEATURES + 4 * four, v), _down(cells, i, v)
                    s0, s1, s2, s3 = (
                        _add(s0, r[0], g),
                        _add(s1, r[1], g),
                        _add(s2, r[2], g),
                        _add(s3, r[3], g),
                    )
            _store_down(sums, 4 * four, top + i, _lane_sums(s0))
            _store_down(sums, 4 * four, top + i + 1, _lane_sums(s1))
            _store_down(sums, 4 * four, top + i + 2, _lane_sums(s2))
            _store_down(sums, 4 * four, top + i + 3, _lane_sums(s3))


@inlined
def _sum_rows_in_twos(which: tuple, columns: Any, tile: Any, sums: Any, top: int) -> None:
    panel, panels, blocks = which
    for j in range(0, len(sums), 2):
        for i in range(0, STRIP, 2):
            s00 = s01 = s10 = s11 = splat(sums.dtype.type(0))
            for at in range(blocks):
                features, cells = columns[uint64(panel + at * panels)], tile[at]
                for v in range(tile.shape[2]):
                    g0, g1 = features[uint64(FEATURES + j), v], features[uint64(FEATURES + j + 1), v]
                    r0, r1 = cells[uint64(i), v], cells[uint64(i + 1), v]
                    s00, s01, s10, s11 = s00 + g0 * r0, s01 + g0 * r1, s10 + g1 * r0, s11 + g1 * r1
            sums[j, top + i], sums[j, top + i + 1] = lane_sum(s00), lane_sum(s01)
            sums[j + 1, top + i], sums[j + 1, top + i + 1] = lane_sum(s10), lane_sum(s11)


_sum_rows = _sum_rows_in_fours if BUNDLE == 4 else _sum_rows_in_twos


@inlined
def _along(array: Any, i: int, j: int) -> tuple:
    line = array[uint64(i)]
    return line[uint64(j)], line[uint64(j + 1)], line[uint64(j + 2)], line[uint64(j + 3)]


@inlined
def _down(array: Any, i: int, j: int) -> tuple:
    at = uint64(j)
    return array[uint64(i), at], array[uint64(i + 1), at], array[uint64(i + 2), at], array[uint64(i + 3), at]


@inlined
def _store_down(array: Any, i: int, j: int, four: tuple) -> None:
    at = uint64(j)
    array[uint64(i), at], array[uint64(i + 1), at], array[uint64(i + 2), at], array[uint64(i + 3), at] = four


@inlined
def _add(total: tuple, scale: Any, x: tuple) -> tuple:
    return total[0] + scale * x[0], total[1] + scale * x[1], total[2] + scale * x[2], total[3] + scale * x[3]


@inlined
def _lane_sums(x: tuple) -> tuple:
    return lane_sum(x[0]), lane_sum(x[1]), lane_sum(x[2]), lane_sum(x[3])
