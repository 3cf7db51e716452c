"""Finding the table among the lines of a file: below any title, above any notes, and not ragged."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gslfast.errors import InputError
from gslfast.tables.layouts.grid import Grid
from gslfast.tables.layouts.words import EMPTY, Words
from gslfast.tables.options import ReadOptions
from gslfast.tables.totals import TOTAL

_MAX_TITLE_LINES = 100
_CAPTION = re.compile(r"(?i)(table|tableau|tabelle|tabla|tab\.) ?\d|.*:$|# ")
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
    corner = None
    if options.delimiter == " " and len(used) > 2 and lines.extents[used[1]] == 1 < width:
        corner, used = lines.cells(used[1])[0], np.delete(used, 1)  # as pandas and R's ftable print it
    short_header = _is_short_header(lines, used, width, options.header)
    codes = _rectangle(lines, used[1:] if short_header else used, width)
    if short_header:
        codes = np.vstack([np.append(np.int32(EMPTY), lines.cells(used[0])), codes])
    if corner is not None:
        if not lines.words.is_text[corner]:
            raise InputError(f"ragged rows: {lines.unit} {lines.numbers[used[0] + 1]} has 1 cell")
        codes[0, 0] = corner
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
    """How many lines stand above the table.

    Taking a header or a row for a title would lose it in silence, so a line of several cells must look like
    a caption, or stand above an empty line or a sure header.
    """
    gaps = np.diff(used[: _MAX_TITLE_LINES + 1]) > 1
    gaps &= ~gaps[:3].all()  # a file may be double-spaced throughout
    length = 0
    for count, gap in enumerate(gaps, start=1):
        line, below = used[count - 1], used[count:]
        filled, extent = lines.filled(line), lines.extents[line]
        if not lines.words.is_text[filled[0]] or (len(filled) == 1 and extent == width == 2):
            break
        caption = bool(_CAPTION.match(lines.words.spell(filled[:1])[0]))
        if extent != width or len(filled) == 1:
            sure = gap or (length == count - 1 and (len(filled) == 1 or caption))
            sure = sure or _is_header(lines, below, width, numbered=extent != width - 1)
        elif _spans_header(lines, line, below, width):
            sure = True
        elif _is_above_gap(lines, used[count - 1 :], gaps[count - 1 :], width, caption):
            sure = gap
        else:
            break
        if sure:
            length = count
    return length


def _spans_header(lines: Lines, line: int, below: np.ndarray, width: int) -> bool:
    """Whether a line is like `Father,Son,,,Total`, the upper half of a header of merged cells."""
    cells = lines.cells(line)
    has_holes = not cells[np.argmax(cells != EMPTY) :].all()
    corner_is_merged = cells[0] != EMPTY and cells[0] == lines.cells(below[0])[0]
    is_text = not lines.words.is_number[cells].any()
    return has_holes and is_text and _is_header(lines, below, width, numbered=corner_is_merged)


def _is_above_gap(lines: Lines, used: np.ndarray, gaps: np.ndarray, width: int, caption: bool) -> bool:
    """Whether the first of `used`, as wide as the table, is a detail like `Exported,2024` above it."""
    if caption or not gaps.any():
        return bool(gaps.any())
    distance = gaps.argmax() + 1
    near = distance <= (10 if width == 2 else 1)
    return bool(near) and _is_header(lines, used[distance:], width) and _is_alone(lines, used)


def _is_header(lines: Lines, used: np.ndarray, width: int, numbered: bool = False) -> bool:
    """Whether the first of the lines `used` is a header; if `numbered`, one like `year,1,2,3` counts."""
    cells, words = lines.cells(used[0]), lines.words
    if len(used) < 2 or len(cells) != width or len(lines.filled(used[0])) < max(2, width // 2):
        return False
    left = min(int(np.argmax(lines.cells(used[1]) != EMPTY)), width - 1)
    if cells[left] == EMPTY or "\\" in words.spell(cells[left:][:1])[0]:
        return True
    if words.is_number[cells].any():
        steps = np.diff(words.rough_numbers(cells[words.is_number[cells]]))
        return numbered and len(steps) > 1 and bool(words.is_text[cells[left]] and (steps > 0).all())
    return _is_alone(lines, used)


def _is_alone(lines: Lines, used: np.ndarray) -> bool:
    """Whether no text that begins the first of the lines `used` comes again below it, in its column."""
    cells, below = lines.cells(used[0])[:3], used[1:2000]
    return not any(_recurs(lines, below, column, code) for column, code in enumerate(cells))


def _recurs(lines: Lines, others: np.ndarray, column: int, code: int) -> bool:
    """Whether a cell is text that stands in this column of one of the other lines too."""
    starts = lines.starts[others][lines.lengths[others] > column]
    return bool(lines.words.is_text[code] and (lines.codes[starts + column] == code).any())


def _notes_length(lines: Lines, used: np.ndarray, width: int) -> int:
    """How many lines stand below the table: those from an empty line or a word like `Source` on."""
    length = 0
    for count in range(1, min(_MAX_TITLE_LINES, len(used) - 1)):
        filled, full = lines.filled(used[-count]), lines.extents[used[-count]] == width
        first, gap = lines.words.spell(filled[:1])[0], used[-count] - used[-count - 1] > 1
        numbers = lines.words.is_number[filled].sum()
        if full and len(filled) > 1:
            marked = bool(_NOTE.match(first)) and ":" in first and (gap or numbers < width - 1)
            marked = marked and (gap or not _recurs(lines, used[:-count], 1, lines.cells(used[-count])[1]))
        else:
            marked = bool(_NOTE.match(first)) and (
                not numbers or ":" in first or (numbers < 2 and " " in first)
            )
        if not marked and len(filled) > 1 and (full or numbers):
            break
        above = lines.words.spell(lines.filled(used[-count - 1])[:1])[0]
        if marked or (not numbers and (gap or TOTAL.fullmatch(above))):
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
    return square or bool(len(steps) > 1 and (steps > 0).all() and (len(steps) > 3 or np.ptp(steps) == 0))


def _rectangle(lines: Lines, used: np.ndarray, width: int) -> np.ndarray:
    lengths, extents = lines.lengths[used], lines.extents[used]
    ragged = (lengths < width) | (extents > width)
    if ragged.any():
        first = ragged.argmax()
        cells = lengths[first] if lengths[first] < width else extents[first]
        hint = ""
        if cells < width and first == len(used) - 1:
            hint = "; the file may be truncated"
        elif cells == width - 1 and first == 0 and not ragged[1:].any():
            hint = "; if it is a header without a corner cell, give header=True"
        raise InputError(
            f"ragged rows: {lines.unit} {lines.numbers[used[first]]} has {cells} cell{'s' * int(cells > 1)} "
            f"where the table has {width}{hint}"
        )
    if (lengths == width).all() and used[-1] - used[0] == len(used) - 1:
        return lines.codes[lines.starts[used[0]] :][: len(used) * width].reshape(-1, width)
    taken = np.zeros_like(lines.lengths)
    taken[used] = width
    keep = np.repeat(
        np.tile([True, False], len(taken)), np.column_stack([taken, lines.lengths - taken]).ravel()
    )
    return lines.codes[keep].reshape(-1, width)
