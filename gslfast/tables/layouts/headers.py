"""Headers that stand on two lines, lack their corner, or come again further down."""

import operator
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from itertools import accumulate

import numpy as np
import pyarrow as pa

from gslfast.tables.formats.grid import Grid, intern
from gslfast.tables.labels import joined
from gslfast.tables.layouts.selection import leave_lines_out
from gslfast.tables.messages import warn
from gslfast.tables.options import ReadOptions
from gslfast.text import some_of


def is_upper_header(grid: Grid) -> bool:
    """Whether two lines of names stand over numbers, and it takes both to tell the columns apart."""
    if grid.height < 3 or 3 * grid.words.is_number[grid.codes[2:4]].sum(axis=1).max() < max(grid.width, 7):
        return False
    upper, lower = grid.codes[:2]
    if grid.height > 3 and grid.extent(2) == 1 and lower[1:].all() and upper[1]:  # as pandas writes them
        return len(set(upper[1:])) < grid.width - 1
    upper, lower = grid.filled(0), grid.filled(1)
    return bool(grid.words.is_text[lower].all()) and len(set(lower)) < len(lower) and len(set(upper)) > 1


def with_whole_header(grid: Grid, options: ReadOptions) -> Grid:
    if options.header is False or grid.height < 2:
        return grid
    if has_two_lines := is_upper_header(grid):
        # A merged cell is empty after its first column.
        upper: Iterable[str] = accumulate(grid.line(0), lambda left, cell: cell or left)
        names = [joined(dict.fromkeys(parts)) for parts in zip(upper, grid.line(1), strict=True)]
        words, (known, header) = intern([grid.words.texts, pa.array(names)])
        grid = replace(grid.without([0]), words=words, codes=np.vstack([header, known[grid.codes[2:]]]))
    # pandas and R's ftable print the name of the row variable on a line of its own.
    corner = grid.codes[1, 0]
    is_alone = grid.extent(1) == 1 < grid.width and grid.words.is_text[corner]
    printed = is_alone and (options.delimiter == " " or has_two_lines)
    grid = grid.without([1] if printed and grid.height > 2 else [])
    if _lacks_corner(grid, options):
        grid.codes[0] = np.roll(grid.codes[0], 1)
        del grid.short_lines[grid.line_numbers[0]]
    if printed:
        grid.codes[0, 0] = corner
    return grid


def _lacks_corner(grid: Grid, options: ReadOptions) -> bool:
    """R's write.table leaves the header one cell short."""
    cells, words = grid.codes[0, :-1], grid.words
    first, second = (grid.short_lines.get(number, np.inf) for number in grid.line_numbers[:2])
    if first >= second or grid.extent(0) != len(cells) or not cells.all() or "\\" in grid.text(0, 0):
        return False
    if options.header or 2 * words.is_number[cells].sum() < len(cells):
        return True
    steps = np.diff(words.rough_numbers(cells[words.is_number[cells]]))
    rising = len(steps) > 1 and (steps > 0).all() and (len(steps) > 3 or np.ptp(steps) == 0)
    return bool(rising) or np.array_equal(cells, grid.codes[1:, 0])


def without_repeated_header(grid: Grid, options: ReadOptions) -> Grid:
    """Files that were joined keep their headers: copies of the first line, with names found nowhere else."""
    first = grid.codes[0]
    names = ~grid.words.is_number[first]
    if options.header is False or not names.any():
        return grid
    alike = (grid.codes[:, at] == first[at] for at in np.flatnonzero(names)[:3])
    namesakes = np.flatnonzero(reduce(operator.ior, alike))
    copies = namesakes[(grid.codes[namesakes] == first).all(axis=1)][1:]
    is_header = options.header or (options.variables and set(options.variables) <= set(grid.line(0)))
    if not 0 < len(copies) < grid.height - 1 or not (is_header or len(copies) + 1 == len(namesakes)):
        return grid
    over_numbers = names & ~grid.without([0, *copies]).text_columns()
    if is_header or over_numbers.any() or not (names[1:].any() or options.layout == "long"):
        leave_lines_out(grid, copies, "left out as a copy of the header: {}")
        return grid.without(copies)
    warn(
        f"{grid.place(0)} ({some_of(grid.line(0))}) comes again in {grid.place(copies[0])}, and is read as "
        "data; if it is the header of files that were joined, give header=True, or else header=False"
    )
    return grid
