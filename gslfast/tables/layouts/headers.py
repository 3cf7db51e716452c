"""Mend headers that stand on two lines, lack their corner cell, or come again further down."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from gslfast.common.text import some_of
from gslfast.tables.formats.grid import Grid, intern
from gslfast.tables.labels import joined
from gslfast.tables.layouts.selection import leave_lines_out
from gslfast.tables.messages import warn
from gslfast.tables.options import ReadOptions


def has_two_line_header(grid: Grid) -> bool:
    """Say whether two lines of names stand over numbers, and it takes both to tell the columns apart."""
    if grid.height < 3:
        return False
    numbers_below = grid.words.is_number[grid.codes[2:4]].sum(axis=1).max()
    if numbers_below < max(3, grid.width / 3):
        return False
    upper, lower = grid.codes[:2]
    if grid.height > 3 and grid.extent(2) == 1 and lower[1:].all() and upper[1]:  # as pandas writes them
        return len(set(upper[1:])) < grid.width - 1
    upper = grid.filled(0)
    lower = grid.filled(1)
    return bool(grid.words.is_text[lower].all()) and len(set(lower)) < len(lower) and len(set(upper)) > 1


def with_whole_header(grid: Grid, options: ReadOptions) -> Grid:
    """Return the grid with its header on one line that has a cell above each column."""
    if options.header is False or grid.height < 2:
        return grid
    has_two_lines = has_two_line_header(grid)
    if has_two_lines:
        grid = _with_joined_header(grid)
    # pandas and R's ftable print the name of the row variable on a line of its own.
    row_variable = grid.codes[1, 0]
    is_alone = grid.width > 1 and grid.extent(1) == 1 and grid.words.is_text[row_variable]
    names_row_variable = is_alone and (options.delimiter == " " or has_two_lines)
    if names_row_variable and grid.height > 2:
        grid = grid.without([1])
    if _lacks_corner(grid, options):
        grid.codes[0] = np.roll(grid.codes[0], 1)
        del grid.short_lines[grid.line_numbers[0]]
    if names_row_variable:
        grid.codes[0, 0] = row_variable
    return grid


def without_repeated_header(grid: Grid, options: ReadOptions) -> Grid:
    """Drop the copies of the first line that joined files keep, if its names are found nowhere else."""
    first = grid.codes[0]
    is_name = ~grid.words.is_number[first]
    if options.header is False or not is_name.any():
        return grid
    shares_a_name = np.zeros(grid.height, bool)
    for column in np.flatnonzero(is_name)[:3]:
        shares_a_name |= grid.codes[:, column] == first[column]
    similar = np.flatnonzero(shares_a_name)[1:]
    copies = similar[(grid.codes[similar] == first).all(axis=1)]
    is_header = options.header or (options.variables and set(options.variables) <= set(grid.line(0)))
    if not 0 < len(copies) < grid.height - 1 or (len(copies) < len(similar) and not is_header):
        return grid
    stands_over_numbers = (is_name & ~grid.without([0, *copies]).text_columns()).any()
    heads_numeric_labels = not is_name[1:].any() and options.layout != "long"
    if is_header or stands_over_numbers or heads_numeric_labels:
        leave_lines_out(grid, copies, "left out as a copy of the header: {}")
        return grid.without(copies)
    warn(
        f"{grid.place(0)} ({some_of(grid.line(0))}) comes again in {grid.place(copies[0])}, and is read as "
        "data; if it is the header of files that were joined, give header=True, or else header=False"
    )
    return grid


def _with_joined_header(grid: Grid) -> Grid:
    """Join the first two lines into one header, such as `Ely / Estimate`."""
    upper = grid.line(0)
    for column in range(1, grid.width):  # a merged cell is empty after its first column
        upper[column] = upper[column] or upper[column - 1]
    names = [joined(dict.fromkeys(parts)) for parts in zip(upper, grid.line(1), strict=True)]
    words, (new_codes, header) = intern([grid.words.texts, pa.array(names)])
    return replace(grid.body(), words=words, codes=np.vstack([header, new_codes[grid.codes[2:]]]))


def _lacks_corner(grid: Grid, options: ReadOptions) -> bool:
    """Say whether the header is one cell short on the left, as R's write.table leaves it."""
    words = grid.words
    cells = grid.codes[0, :-1]
    first_length, second_length = (grid.short_lines.get(number, np.inf) for number in grid.line_numbers[:2])
    is_one_short = first_length < second_length and grid.extent(0) == len(cells) and cells.all()
    if not is_one_short or "\\" in grid.text(0, 0):
        return False
    if options.header or 2 * words.is_number[cells].sum() < len(cells):
        return True
    steps = np.diff(words.rough_numbers(cells[words.is_number[cells]]))
    are_sorted_labels = len(steps) > 1 and (steps > 0).all() and (len(steps) > 3 or np.ptp(steps) == 0)
    return bool(are_sorted_labels) or np.array_equal(cells, grid.codes[1:, 0])
