"""Products of a tile of cells with the slots of its rows and columns, in blocks that fill the registers.

A tile is an array (16, TILE_BUNDLES) of vectors. BLAS would spend most of so thin a product on packing it.
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.jit import inlined
from gslfast.kernels.lanes import REGISTERS, WIDE_LANES, neighbour_sums, registers, zero_like

TILE_BUNDLES = 4  # of columns
TILE_COLUMNS = TILE_BUNDLES * WIDE_LANES


class Block(NamedTuple):
    """The part of a tile that fits in registers, as tuples of that length, which is known at compile time."""

    rows: tuple[int, ...]
    bundles: tuple[int, ...]


class Factors(NamedTuple):
    """The values of a tile's rows (slots, 16), or of its columns (bundles, slots) as vectors."""

    values: Any
    first_bundle: int
    first_slot: int
    slots: int


def register_block(dtype: type) -> Block:
    """Return the block that suits this CPU and precision."""
    if REGISTERS == 32:
        rows, bundles = (4, 4) if dtype is np.float32 else (4, 2)
    else:
        rows, bundles = (2, 2) if dtype is np.float32 else (2, 1)
    return Block((0,) * rows, (0,) * bundles)


@inlined
def multiply(rows: np.ndarray, point: Any, first: int, tile: Any, block: Block) -> None:
    """Fill a tile with the inner products of a bundle of rows and the point's bundles from `first` on."""
    height, width = len(block.rows), len(block.bundles)
    sums = registers(height, width, tile[0, 0])
    for top in range(0, WIDE_LANES, height):
        for left in range(0, TILE_BUNDLES, width):
            # The first slot of a row, and the last of a column, is 1.
            for i in range(height):
                for j in range(width):
                    sums[i, j] = point[first + left + j, 0] + rows[len(rows) - 1, top + i]
            for slot in range(1, len(rows) - 1):
                for i in range(height):
                    for j in range(width):
                        sums[i, j] += rows[slot, top + i] * point[first + left + j, slot]
            for i in range(height):
                for j in range(width):
                    tile[top + i, left + j] = sums[i, j]


@inlined
def add_products(
    tile: Any, rows: Factors, columns: Factors, by_row: Any, by_column: Any, first: int, block: Block
) -> None:
    """Add to the sums of a tile's rows and columns its cells times the other side's values.

    The tile's columns begin at the bundle `first` of `by_column`.
    """
    height, width = len(block.rows), len(block.bundles)
    cells = registers(height, width, tile[0, 0])
    across = registers(1, width, tile[0, 0])
    for top in range(0, WIDE_LANES, height):
        for left in range(0, TILE_BUNDLES, width):
            for i in range(height):
                for j in range(width):
                    cells[i, j] = tile[top + i, left + j]
            for slot in range(rows.slots):
                for j in range(width):
                    across[0, j] = by_column[first + left + j, slot]
                for i in range(height):
                    for j in range(width):
                        across[0, j] += rows.values[slot, top + i] * cells[i, j]
                for j in range(width):
                    by_column[first + left + j, slot] = across[0, j]
            for slot in range(columns.slots):
                for j in range(width):
                    across[0, j] = columns.values[columns.first_bundle + left + j, columns.first_slot + slot]
                for i in range(height):
                    total = by_row[slot, top + i]
                    for j in range(width):
                        total += cells[i, j] * across[0, j]
                    by_row[slot, top + i] = total


@inlined
def row_totals(by_row: Any, slot: int) -> Any:
    """Add up the lanes of each row's sum, in place. Four rounds of pairing put the 16 rows in one vector."""
    for halvings in range(1, 5):
        for i in range(WIDE_LANES >> halvings):
            by_row[slot, i] = neighbour_sums(by_row[slot, 2 * i], by_row[slot, 2 * i + 1])
    return by_row[slot, 0]


@inlined
def clear(array: Any, rows: int, columns: int) -> None:
    """Set the first rows and columns of an array of vectors to 0."""
    for i in range(rows):
        for j in range(columns):
            array[i, j] = zero_like(array[i, j])
