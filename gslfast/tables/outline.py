"""Finding the table among the lines of a file: below any title, above any notes, and not ragged."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gslfast.errors import InputError
from gslfast.tables.grid import Grid
from gslfast.tables.options import ReadOptions
from gslfast.tables.words import EMPTY, Words

_MAX_TITLE_LINES = 100
_NOTE = re.compile(r"(?i)[#*†]|```|(sources?|notes?|quelle|fuente)\b")


@dataclass(frozen=True)
class Lines:
    """The cells of a file, line after line. A line has at least one."""

    words: Words
    codes: np.ndarray
    lengths: np.ndarray
    numbers: np.ndarray  # of each line in the file, from 1
    unit: str

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def extents(self) -> np.ndarray:
        """The lengths without empty cells at the end."""
        filled = self.codes != EMPTY
        extents = self.lengths.copy()
        padded = np.flatnonzero(~filled[self.starts + self.lengths - 1])
        run_ends = np.append(0, np.flatnonzero(filled[:-1] & ~filled[1:]) + 1)
        starts = self.starts[padded]
        before = np.searchsorted(run_ends, starts + self.lengths[padded]) - 1
        extents[padded] = np.maximum(run_ends[before] - starts, 0)
        return extents

    def cells(self, line: int) -> np.ndarray:
        return self.codes[self.starts[line] :][: self.extents[line]]

    def filled(self, line: int) -> np.ndarray:
        return self.cells(line)[self.cells(line) != EMPTY]


def find_table(lines: Lines, options: ReadOptions) -> Grid:
    used = np.flatnonzero(lines.extents)
    if not len(used):
        raise InputError("the file is empty: no cell holds anything")
    width = _width(lines, used)
    if width > 1:
        used = used[_title_length(lines, used, width) :]
        used = used[: len(used) - _notes_length(lines, used, width)]
        width = _width(lines, used)
    if options.delimiter == " " and len(used) > 2 and lines.extents[used[1]] == 1 < width:
        used = np.delete(used, 1)  # printed by pandas or R's ftable, the row variable has a line to itself
    short_header = _is_short_header(lines, used, width, options.header)
    codes = _rectangle(lines, used[1:] if short_header else used, width)
    if short_header:
        codes = np.vstack([np.append(np.int32(EMPTY), lines.cells(used[0])), codes])
    grid = Grid(lines.words, codes, lines.numbers[used], np.arange(1, width + 1), lines.unit)
    if codes[:2].any(axis=0).all():
        return grid
    return grid.part(columns=codes.any(axis=0))


def _width(lines: Lines, used: np.ndarray) -> int:
    """The width of the lines that hold most of the cells."""
    lengths = lines.lengths[used]
    cells = np.bincount(lengths, weights=lengths)
    if len(cells) > 2 and np.count_nonzero(lengths > 1) > 1:
        cells[1] = 0
    return int(lines.extents[used][lengths == cells.argmax()].max())


def _title_length(lines: Lines, used: np.ndarray, width: int) -> int:
    """How many lines stand above the table. A line of several cells is a title only above a clear header."""
    top, length = used[:_MAX_TITLE_LINES][: len(used) - 1], 0
    gaps = np.flatnonzero(np.diff(used[: len(top) + 1]) > 1)
    for count, line in enumerate(top, start=1):
        filled = lines.filled(line)
        if not lines.words.is_text[filled[0]]:
            break
        full = lines.extents[line] == width
        if len(filled) == 1 and not (full and width == 2):
            if length == count - 1 or _is_header(lines, used[count:], width):
                length = count
        elif full and not (len(gaps) and count <= gaps[-1] + 1 and _is_alone(lines, used[count - 1 :])):
            break
        elif (not full or count - 1 in gaps) and _is_header(lines, used[count:], width):
            length = count
        if length == count and _is_header(lines, used[count:], width) and lines.extents[used[count]] > 2:
            break
    return length


def _is_header(lines: Lines, used: np.ndarray, width: int) -> bool:
    """Whether the first of the lines `used` can only be a header."""
    cells, words = lines.cells(used[0]), lines.words
    if len(used) < 2 or len(cells) != width or len(lines.filled(used[0])) < max(2, width // 2):
        return False
    left = np.argmax(lines.cells(used[1]) != EMPTY)
    if left < width and (cells[left] == EMPTY or "\\" in words.spell(cells[left:][:1])[0]):
        return True
    if words.is_number[cells].any():  # as in `year,1,2,3`
        steps = np.diff(words.rough_numbers(cells[left + 1 :]))
        return len(steps) > 1 and bool(words.is_text[cells[left]] and (steps == 1).all())
    return _is_alone(lines, used)


def _is_alone(lines: Lines, used: np.ndarray) -> bool:
    """Whether no cell of the first of the lines `used` comes again below it, in its column."""
    cells, below = lines.cells(used[0])[:3], used[1:2000]
    return not any(
        (lines.codes[lines.starts[below][lines.lengths[below] > column] + column] == code).any()
        for column, code in enumerate(cells)
        if lines.words.is_text[code]
    )


def _notes_length(lines: Lines, used: np.ndarray, width: int) -> int:
    """How many lines stand below the table: short ones, from an empty line or a word like `Source` on."""
    length = 0
    for count in range(1, min(_MAX_TITLE_LINES, len(used) - 1)):
        filled = lines.filled(used[-count])
        marked = bool(_NOTE.match(lines.words.spell(filled[:1])[0]))
        has_counts = lines.words.is_number[filled].any()
        if len(filled) > 1 and (lines.extents[used[-count]] == width or (has_counts and not marked)):
            break
        if marked or (used[-count] - used[-count - 1] > 1 and not has_counts):
            length = count
    return length


def _is_short_header(lines: Lines, used: np.ndarray, width: int, header: bool | None) -> bool:
    """Whether the header lacks the corner cell, as R's write.table leaves it."""
    cells, words = lines.cells(used[0]), lines.words
    if header is False or len(used) < 2 or len(cells) != width - 1 or not cells.all():
        return False
    if lines.lengths[used[0]] >= width and (lines.lengths[used[0]] >= lines.lengths[used[1]]):
        return False
    if "\\" in words.spell(cells[:1])[0]:
        return False
    if header or 2 * words.is_number[cells].sum() < len(cells):
        return True
    steps = np.diff(words.rough_numbers(cells[words.is_number[cells]]))
    square = np.array_equal(cells, lines.codes[lines.starts[used[1:]]])
    return square or (len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0]))


def _rectangle(lines: Lines, used: np.ndarray, width: int) -> np.ndarray:
    lengths, extents = lines.lengths[used], lines.extents[used]
    ragged = (lengths < width) | (extents > width)
    if ragged.any():
        first = ragged.argmax()
        cells = lengths[first] if lengths[first] < width else extents[first]
        cut = cells < width and first == len(used) - 1
        raise InputError(
            f"ragged rows: {lines.unit} {lines.numbers[used[first]]} has {cells} cell{'s' * int(cells > 1)} "
            f"where the table has {width}" + ("; the file may be truncated" if cut else "")
        )
    if (lengths == width).all() and used[-1] - used[0] == len(used) - 1:
        return lines.codes[lines.starts[used[0]] :][: len(used) * width].reshape(-1, width)
    taken = np.zeros_like(lines.lengths)
    taken[used] = width
    keep = np.repeat(
        np.tile([True, False], len(taken)), np.column_stack([taken, lines.lengths - taken]).ravel()
    )
    return lines.codes[keep].reshape(-1, width)
