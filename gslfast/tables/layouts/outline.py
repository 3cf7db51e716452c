"""Find the table among the lines of a file: drop its titles and notes with a warning, and mend its header."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.formats.grid import EMPTY, Grid, first_true, intern
from gslfast.tables.labels import joined
from gslfast.tables.layouts.selection import leave_lines_out, skipped
from gslfast.tables.layouts.totals import TOTAL
from gslfast.tables.messages import shown, warn
from gslfast.tables.options import ReadOptions

_MAX_TITLE_LINES = 100
_CAPTION = re.compile(r"(?i)(table|tableau|tabelle|tabla|tab\.) ?\d|.*:$|# ")
_NOTE = re.compile(r"(?i)[#*†]|```|(sources?|notes?|quelle|fuente)\b")


def find_table(grid: Grid, options: ReadOptions) -> Grid:
    """Return the rectangle of cells below any title and above any notes, with its header on one line."""
    if grid.source == "frame":
        return grid
    is_used = np.asarray(grid.codes.any(axis=1))
    if options.delimiter == " ":
        is_used &= ~_find_comments(grid, options)
    if not is_used.any():
        raise InputError("the file is empty: no cell holds anything")
    gaps = _gaps_below(is_used)
    grid = _without_empty_right_edge(grid.part(is_used))
    if grid.width > 1:
        grid = _without_empty_right_edge(_without_title_and_notes(grid, gaps, options))
    grid = _with_whole_header(grid, options)
    grid = _without_ragged_lines(grid, options)
    grid = _without_repeated_header(grid, options)
    if not grid.codes[:2].any(axis=0).all():  # only then can a column be empty
        grid = grid.part(columns=grid.codes.any(axis=0))
    return _with_group_labels_filled(grid, options)


def _gaps_below(is_used: np.ndarray) -> np.ndarray:
    """Mark each used line but the last if empty lines follow it, beyond those of a double-spaced file."""
    if is_used.all():
        return np.zeros(len(is_used) - 1, bool)
    steps = np.diff(np.flatnonzero(is_used))
    return steps > steps.min(initial=len(is_used))


def _without_empty_right_edge(grid: Grid) -> Grid:
    """Drop the empty columns at the right of a grid."""
    width = grid.width
    while not grid.codes[:, width - 1].any():
        width -= 1
    return grid.part(columns=slice(width))


def _without_title_and_notes(grid: Grid, gaps: np.ndarray, options: ReadOptions) -> Grid:
    """Drop the lines above the header and the notes below the table, with a warning for each."""
    start = _title_length(grid, gaps) if options.skip_lines is None else 0
    if start:
        advice = f"if that is part of the table, give skip_lines={grid.line_numbers[start - 1] - 1}"
        leave_lines_out(grid, np.arange(start), f"left out as a title: {{}}; {advice}")
    end = grid.height - _notes_length(grid.part(slice(start, None)), gaps, options)
    if end < grid.height:
        warning = "left out as a note: {}"
        if grid.extent(-1) == grid.width and not gaps[-1]:
            warning += "; if that is data, give `layout`"
        leave_lines_out(grid, np.arange(end, grid.height), warning)
    return grid.part(slice(start, end))


def _with_group_labels_filled(grid: Grid, options: ReadOptions) -> Grid:
    """Repeat an outer label that a pivot table or a merged cell gives only at the top of its group."""
    if grid.width < 3 or grid.codes[1:, 0].all():
        return grid
    labels = grid.part(slice(1, None), slice(min(4, grid.width - 1)))
    is_blank = labels.codes == EMPTY
    inner = int(is_blank.any(axis=0).argmin())  # the first column that has a label on every line
    if not inner or is_blank[0, :inner].any() or is_blank[:, 0].mean() < 0.25 or not labels.repeats(inner):
        return grid
    if options.empty_cells and not labels.text_columns()[: inner + 1].any():  # they may be empty counts
        return grid
    own_lines = np.where(is_blank, 0, np.arange(labels.height)[:, None])
    source_lines = np.maximum.accumulate(own_lines, axis=0)
    filled = replace(labels, codes=np.take_along_axis(labels.codes, source_lines, axis=0))
    has_several_groups = len(np.unique(source_lines[is_blank[:, 0], 0])) > 1
    each_group_is_new = np.diff(labels.codes[~is_blank[:, 0], 0]).all()
    if not (has_several_groups and each_group_is_new and filled.has_unique(list(range(inner + 1)))):
        return grid
    grid.codes[1:, :inner] = filled.codes[:, :inner]
    warn(f"an empty label, as in {labels.place(*first_true(is_blank))}, is read as the one above it")
    return grid


def _find_comments(grid: Grid, options: ReadOptions) -> np.ndarray:
    """Mark the lines that begin with `# `, as `numpy.savetxt` writes them, unless they are like data."""
    is_comment = grid.codes[:, 0] == grid.words.texts.index("#").as_py()
    if not is_comment.any():
        return is_comment
    data_lines = np.flatnonzero(~is_comment & (grid.codes[:, -1] != EMPTY))
    if len(data_lines):
        like_data = _lines_like_data(grid, np.flatnonzero(is_comment), data_lines)
        is_comment[like_data] = False
        if len(like_data) and options.quotes is not False and options.skip_rows is None:
            place = grid.place(like_data[0])
            warn(f"# in {place} is read as a label; if it is a comment, give skip_rows='#'")
    leave_lines_out(grid, np.flatnonzero(is_comment), "left out as a comment: {}")
    return is_comment


def _lines_like_data(grid: Grid, lines: np.ndarray, data_lines: np.ndarray) -> np.ndarray:
    """Return those of `lines` that have the width of the data, and numbers in the same columns."""
    usual_numbers = grid.words.is_number[grid.codes[data_lines[len(data_lines) // 2]]]
    is_alike = (grid.words.is_number[grid.codes[lines]] == usual_numbers).all(axis=1)
    is_alike &= ~np.isin(grid.line_numbers[lines], [*grid.short_lines, *grid.long_lines])
    if not usual_numbers[1:].all():
        # In a long file, `# window 5` is the count of a word only if `window` is a label.
        is_alike &= np.isin(grid.codes[lines, 1], grid.codes[data_lines, 1])
    return lines[is_alike]


def _title_length(grid: Grid, gaps: np.ndarray) -> int:
    """Count the lines above the header.

    A line of several cells is a title only if it is like a caption, or stands above a gap or a header.
    """
    length = 0
    for line, has_gap in enumerate(gaps[:_MAX_TITLE_LINES]):
        if _has_two_line_header(grid.part(slice(line, None))):
            return line
        filled = grid.filled(line)
        extent = grid.extent(line)
        is_header_of_one_name = len(filled) == 1 and extent == grid.width == 2
        if not grid.words.is_text[filled[0]] or is_header_of_one_name:
            break
        is_caption = bool(_CAPTION.match(grid.words.spell(filled[:1])[0]))
        if extent != grid.width or len(filled) == 1:
            continues_title = length == line and (len(filled) == 1 or is_caption)
            may_lack_corner = extent == grid.width - 1
            ends_here = has_gap or continues_title or _is_header(grid, line + 1, not may_lack_corner)
        elif _is_upper_half_of_header(grid, line):
            ends_here = True
        elif _is_detail_above_gap(grid, line, gaps, is_caption):
            ends_here = has_gap
        else:
            break
        if ends_here:
            length = line + 1
    return length


def _is_upper_half_of_header(grid: Grid, line: int) -> bool:
    """Say whether a full line is like `Father,Son,,,Total`, with merged cells above the real header."""
    filled = grid.filled(line)
    has_holes = not grid.codes[line, -len(filled) :].all()
    if not has_holes or grid.words.is_number[filled].any():
        return False
    is_merged_down = grid.codes[line, 0] != EMPTY and grid.codes[line, 0] == grid.codes[line + 1, 0]
    return _is_header(grid, line + 1, may_be_numbers=is_merged_down)


def _is_detail_above_gap(grid: Grid, line: int, gaps: np.ndarray, is_caption: bool) -> bool:
    """Say whether a full line is like `Exported,2024`, with a gap and then the header soon below it."""
    reach = 10 if grid.width == 2 else 1
    gaps_ahead = gaps[line : line + (_MAX_TITLE_LINES if is_caption else reach)]
    if not gaps_ahead.any():
        return False
    below_gap = line + int(gaps_ahead.argmax()) + 1
    return is_caption or (_is_header(grid, below_gap) and _has_own_words(grid, line))


def _is_header(grid: Grid, line: int, may_be_numbers: bool = False) -> bool:
    """Say whether a line looks like a header. With `may_be_numbers`, one like `year,1,2,3` does."""
    words = grid.words
    cells = grid.codes[line]
    is_full = grid.extent(line) == grid.width and len(grid.filled(line)) >= max(2, grid.width // 2)
    if line + 1 == grid.height or not is_full:
        return False
    left = int(np.argmax(grid.codes[line + 1] != EMPTY))
    if cells[left] == EMPTY or "\\" in grid.text(line, left):
        return True
    if words.is_number[cells].any():
        steps = np.diff(words.rough_numbers(cells[words.is_number[cells]]))
        return may_be_numbers and len(steps) > 1 and bool(words.is_text[cells[left]] and (steps > 0).all())
    return _has_own_words(grid, line)


def _has_own_words(grid: Grid, line: int) -> bool:
    """Say whether no text among the first three cells of a line comes again below it, in its column."""
    cells = grid.codes[line, :3]
    below = grid.codes[line + 1 : line + 2001, :3]
    return not (grid.words.is_text[cells] & (below == cells)).any()


def _notes_length(grid: Grid, gaps: np.ndarray, options: ReadOptions) -> int:
    """Count the notes, which run to the end from an empty line, a line of totals or a word like `Source`."""
    words = grid.words
    length = 0
    for count in range(1, min(_MAX_TITLE_LINES, grid.height - 1)):
        line = -count
        filled = grid.filled(line)
        follows_gap = gaps[line]
        first, first_above = words.spell(np.array([filled[0], grid.filled(line - 1)[0]]))
        number_count = words.is_number[filled].sum()
        is_full = grid.extent(line) == grid.width and len(filled) > 1
        if not _NOTE.match(first):
            is_marked = False
        elif is_full:
            is_marked = ":" in first and (follows_gap or _is_prose(grid, line, options))
        else:
            is_marked = not number_count or ":" in first or (number_count < 2 and " " in first)
        if not is_marked and len(filled) > 1 and (is_full or number_count):
            break
        if is_marked or (not number_count and (follows_gap or TOTAL.fullmatch(first_above))):
            length = count
    return length


def _is_prose(grid: Grid, line: int, options: ReadOptions) -> bool:
    """Say whether a full line is like `Source: a survey, 1973`, and not data such as `source:web,home,36`."""
    is_number, usual_numbers = grid.words.is_number[grid.codes[[line, grid.height // 2]]]
    has_usual_form = (is_number == usual_numbers).all()
    if has_usual_form and is_number.sum() >= grid.width - 1:
        return False
    if not is_number[1] and (grid.codes[:line, 1] == grid.codes[line, 1]).any():
        return False
    if not has_usual_form:
        return True
    labels_above = grid.part(slice(1, line)).part(slice(1000)).column(0)
    is_tag = ": " not in f"{grid.text(line, 0)} " or any(":" in label for label in labels_above)
    return not (is_tag or options.layout or options.variables)


def _without_ragged_lines(grid: Grid, options: ReadOptions) -> Grid:
    """Drop the lines of another width that `skip_rows` names, and refuse any other."""
    lengths = {number: length for number, length in grid.short_lines.items() if length < grid.width}
    lengths |= grid.long_lines
    if not lengths:
        return grid
    ragged = np.flatnonzero(np.isin(grid.line_numbers, list(lengths)))
    refused = ragged[~skipped(grid.part(ragged).column(0), "row", options) | (ragged == 0)]
    if not len(refused):
        return grid.without(ragged)
    line = refused[0]
    length = lengths[grid.line_numbers[line]]
    cells = "1 cell" if length == 1 else f"{length} cells"
    message = f"ragged rows: {grid.place(line)} has {cells} where the table has {grid.width}"
    if length < grid.width and line == grid.height - 1:
        label = shown(grid.text(line, 0))
        message += "; the file may be truncated. If not, delete the line"
        message += f" or give read_table skip_rows=[{label}]"
    elif line == 0 and len(ragged) == 1 and length == grid.width - 1:
        message += "; if it is a header without a corner cell, give header=True"
    elif line == 0:
        message += "; if lines at the top are not part of it, give their number as skip_lines"
    raise InputError(message)


def _has_two_line_header(grid: Grid) -> bool:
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


def _with_whole_header(grid: Grid, options: ReadOptions) -> Grid:
    """Return the grid with its header on one line that has a cell above each column."""
    if options.header is False or grid.height < 2:
        return grid
    has_two_lines = _has_two_line_header(grid)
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


def _without_repeated_header(grid: Grid, options: ReadOptions) -> Grid:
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
