"""Finding the table among the lines of a file. A warning quotes the lines that are taken for other things."""

import re
from dataclasses import replace

import numpy as np

from gslfast.errors import InputError
from gslfast.tables.formats.grid import EMPTY, Grid, first_true
from gslfast.tables.layouts.headers import is_upper_header, with_whole_header, without_repeated_header
from gslfast.tables.layouts.selection import leave_lines_out, skipped
from gslfast.tables.layouts.totals import TOTAL
from gslfast.tables.messages import shown, warn
from gslfast.tables.options import ReadOptions

_MAX_TITLE_LINES = 100
_CAPTION = re.compile(r"(?i)(table|tableau|tabelle|tabla|tab\.) ?\d|.*:$|# ")
_NOTE = re.compile(r"(?i)[#*†]|```|(sources?|notes?|quelle|fuente)\b")


def find_table(grid: Grid, options: ReadOptions) -> Grid:
    """The rectangle below any title and above any notes, with its header on one line."""
    if grid.source == "frame":
        return grid
    used = np.asarray(grid.codes.any(axis=1))
    if options.delimiter == " ":
        used &= ~_comments(grid, options)
    if not used.any():
        raise InputError("the file is empty: no cell holds anything")
    steps = np.diff(np.flatnonzero(used)) if not used.all() else np.ones(len(used) - 1, np.int8)
    gaps = steps > (steps.min() if len(steps) else 0)  # below each line; a file may be double-spaced
    grid = _trimmed(grid.part(used))
    if grid.width > 1:
        start = _title_length(grid, gaps) if options.skip_lines is None else 0
        advice = f"; if that is part of the table, give skip_lines={grid.line_numbers[start - 1] - 1}"
        leave_lines_out(grid, np.arange(start), "left out as a title: {}" + advice)
        end = grid.height - _notes_length(grid.part(slice(start, None)), gaps, options)
        advice = "; if that is data, give `layout`" * (grid.extent(-1) == grid.width and not gaps[-1:].any())
        leave_lines_out(grid, np.arange(end, grid.height), "left out as a note: {}" + advice)
        grid = _trimmed(grid.part(slice(start, end)))
    grid = without_repeated_header(_rectangle(with_whole_header(grid, options), options), options)
    grid = grid if grid.codes[:2].any(axis=0).all() else grid.part(columns=grid.codes.any(axis=0))
    return _filled_down(grid, options)


def _filled_down(grid: Grid, options: ReadOptions) -> Grid:
    """A pivot table, or a merged cell, gives an outer label on the first line of its group alone."""
    if grid.width < 3 or grid.codes[1:, 0].all():
        return grid
    body = grid.part(slice(1, None), slice(min(4, grid.width - 1)))
    blank = body.codes == EMPTY
    inner = int(blank.any(axis=0).argmin())  # the first column that has a label on every line
    if not inner or blank[0, :inner].any() or blank[:, 0].mean() < 0.25 or not body.repeats(inner):
        return grid
    above = np.maximum.accumulate(np.arange(body.height)[:, None] * ~blank, axis=0)
    filled = replace(body, codes=np.take_along_axis(body.codes, above, axis=0))
    outer = body.codes[~blank[:, 0], 0]
    are_groups = len(np.unique(above[blank[:, 0], 0])) > 1 and np.diff(outer).all()
    may_be_counts = options.empty_cells and not body.text_columns()[: inner + 1].any()
    if may_be_counts or not (are_groups and filled.has_unique(list(range(inner + 1)))):
        return grid
    grid.codes[1:, :inner] = filled.codes[:, :inner]
    warn(f"an empty label, as in {body.place(*first_true(blank))}, is read as the one above it")
    return grid


def _trimmed(grid: Grid) -> Grid:
    width = next(width for width in range(grid.width, 0, -1) if grid.codes[:, width - 1].any())
    return grid.part(columns=slice(width))


def _comments(grid: Grid, options: ReadOptions) -> np.ndarray:
    """A mask of the lines that begin with `# `, as `numpy.savetxt` writes them, unless they are like data."""
    marked = grid.codes[:, 0] == grid.words.texts.index("#").as_py()
    if marked.any() and (others := np.flatnonzero(~marked & (grid.codes[:, -1] != EMPTY))).size:
        lines, second = np.flatnonzero(marked), grid.codes[:, 1 % grid.width]
        form = grid.words.is_number[grid.codes[others[len(others) // 2]]]
        alike = (grid.words.is_number[grid.codes[lines]] == form).all(axis=1)
        alike &= ~np.isin(grid.line_numbers[lines], [*grid.short_lines, *grid.long_lines])
        # In a long file, `# window 5` is the count of a word only if `window` is a label.
        lines = lines[alike & (form[1:].all() | np.isin(second[lines], second[others]))]
        marked[lines] = False
        if len(lines) and options.quotes is not False and options.skip_rows is None:
            warn(f"# in {grid.place(lines[0])} is read as a label; if it is a comment, give skip_rows='#'")
    leave_lines_out(grid, np.flatnonzero(marked), "left out as a comment: {}")
    return marked


def _title_length(grid: Grid, gaps: np.ndarray) -> int:
    """A line of several cells is a title only if it is like a caption, or stands above a gap or a header."""
    length, width = 0, grid.width
    for line, gap in enumerate(gaps[:_MAX_TITLE_LINES]):
        if is_upper_header(grid.part(slice(line, None))):
            return line
        filled, extent = grid.filled(line), grid.extent(line)
        if not grid.words.is_text[filled[0]] or (len(filled) == 1 and extent == width == 2):
            break
        caption = bool(_CAPTION.match(grid.words.spell(filled[:1])[0]))
        ahead = gaps[line : line + (_MAX_TITLE_LINES if caption else 10 if width == 2 else 1)]
        has_holes = not grid.codes[line, -len(filled) :].all() and not grid.words.is_number[filled].any()
        is_merged_down = EMPTY != grid.codes[line, 0] == grid.codes[line + 1, 0]
        below_gap = line + int(ahead.argmax()) + 1
        if extent != width or len(filled) == 1:
            sure = gap or (length == line and (len(filled) == 1 or caption))
            sure = sure or _is_header(grid, line + 1, numbered=extent != width - 1)
        elif has_holes and _is_header(grid, line + 1, numbered=is_merged_down):
            sure = True  # such as `Father,Son,,,Total`, the upper half of a header of merged cells
        elif ahead.any() and (caption or (_is_header(grid, below_gap) and _is_alone(grid, line))):
            sure = gap  # such as `Exported,2024`
        else:
            break
        length = line + 1 if sure else length
    return length


def _is_header(grid: Grid, line: int, numbered: bool = False) -> bool:
    """If `numbered`, a line like `year,1,2,3` counts as one."""
    cells, words = grid.codes[line], grid.words
    is_full = grid.extent(line) == grid.width and len(grid.filled(line)) >= max(2, grid.width // 2)
    if line + 1 == grid.height or not is_full:
        return False
    left = int(np.argmax(grid.codes[line + 1] != EMPTY))
    if cells[left] == EMPTY or "\\" in grid.text(line, left):
        return True
    if words.is_number[cells].any():
        steps = np.diff(words.rough_numbers(cells[words.is_number[cells]]))
        return numbered and len(steps) > 1 and bool(words.is_text[cells[left]] and (steps > 0).all())
    return _is_alone(grid, line)


def _is_alone(grid: Grid, line: int) -> bool:
    """Whether no text that begins a line comes again below it, in its column."""
    cells = grid.codes[line, :3]
    return not (grid.words.is_text[cells] & (grid.codes[line + 1 :][:2000, :3] == cells)).any()


def _notes_length(grid: Grid, gaps: np.ndarray, options: ReadOptions) -> int:
    """Notes run from an empty line, a line of totals or a word like `Source` to the end."""
    length, words = 0, grid.words
    for count in range(1, min(_MAX_TITLE_LINES, grid.height - 1)):
        filled, gap = grid.filled(-count), gaps[-count]
        first, above = words.spell(np.array([filled[0], grid.filled(-count - 1)[0]]))
        numbers = words.is_number[filled].sum()
        is_full = grid.extent(-count) == grid.width and len(filled) > 1
        marked = bool(_NOTE.match(first))
        if is_full:
            marked = marked and ":" in first and (gap or _is_prose(grid, -count, options))
        else:
            marked = marked and (not numbers or ":" in first or (numbers < 2 and " " in first))
        if not marked and len(filled) > 1 and (is_full or numbers):
            break
        if marked or (not numbers and (gap or TOTAL.fullmatch(above))):
            length = count
    return length


def _is_prose(grid: Grid, line: int, options: ReadOptions) -> bool:
    """Whether a full line is like `Source: a survey, 1973`, and not data such as `source:web,home,36`."""
    form, usual = grid.words.is_number[grid.codes[[line, grid.height // 2]]]
    if form.sum() >= grid.width - 1 and (form == usual).all():
        return False
    if not form[1] and (grid.codes[:line, 1] == grid.codes[line, 1]).any():
        return False
    labels_above = "".join(grid.part(slice(1, line)).part(slice(1000)).column(0))
    is_tag = ": " not in f"{grid.text(line, 0)} " or ":" in labels_above
    return bool((form != usual).any()) or not (is_tag or options.layout or options.variables)


def _rectangle(grid: Grid, options: ReadOptions) -> Grid:
    """The grid without the ragged lines that `skip_rows` names. Any other is refused."""
    lengths = {
        number: length for number, length in grid.short_lines.items() if length < grid.width
    } | grid.long_lines
    lines = np.flatnonzero(np.isin(grid.line_numbers, list(lengths))) if lengths else np.arange(0)
    for line in lines[~skipped(grid.part(lines).column(0), "row", options) | (lines == 0)]:
        length, hint = lengths[grid.line_numbers[line]], ""
        if length < grid.width and line == grid.height - 1:
            hint = f"; the file may be truncated, or else give skip_rows=[{shown(grid.text(line, 0))}]"
        elif line == 0 and len(lines) == 1 and length == grid.width - 1:
            hint = "; if it is a header without a corner cell, give header=True"
        elif line == 0:
            hint = "; if lines at the top are not part of it, give their number as skip_lines"
        cells = f"{length} cell{'s' * (length > 1)}"
        raise InputError(
            f"ragged rows: {grid.place(line)} has {cells} where the table has {grid.width}{hint}"
        )
    return grid.without(lines)
