"""Wide tables: a line per row. The hard part is telling labels that are numbers from counts."""

import re

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.convert import Labels, axis_names, labelled, without
from gslfast.tables.counts import Where, read_counts, settle_blanks
from gslfast.tables.grid import Grid
from gslfast.tables.messages import listed, shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table
from gslfast.tables.totals import TOTAL, find_totals, refuse
from gslfast.tables.words import EMPTY, Words

LABEL_NAME = re.compile(
    r"(?i)(.*[ _.])?(id|index|code|label|name|rows?|site|plot|sample|station|year|age|origin|class|group"
    r"|category|level|respondent|subject|case)|#|no\.|unnamed: 0"
)


def wide_table(grid: Grid, options: ReadOptions) -> Table:
    grid = _labels_first(grid, options)
    header = _has_header(grid, options) if options.header is None else options.header
    body = grid.part(slice(int(header), None))
    if not body.height:
        raise InputError("the table is empty: the file has a header but no rows of counts")
    row_labels = _has_row_labels(grid, header) if options.row_labels is None else options.row_labels
    cells = body.part(columns=slice(int(row_labels), None))
    if not cells.width:
        raise InputError("there is one column only, and no counts; if `delimiter` was misjudged, give it")
    names = axis_names(grid.text(0, 0) if header and row_labels else "")
    labels = (
        pd.Index(body.column(0), name=names[0]) if row_labels else pd.RangeIndex(cells.height),
        pd.Index(grid.line(0)[int(row_labels) :], name=names[1]) if header else pd.RangeIndex(cells.width),
    )
    values = read_counts(cells, options, _locator(cells, labels))
    keep = find_totals(values, labels, options.totals, refuse)
    if not all(mask.all() for mask in keep):
        (values, labels), cells = without(values, labels, keep), cells.part(*keep)
    _check_labels(cells, labels)
    return labelled(values, labels, settle_blanks(values, cells, options, _locator(cells, labels)))


def _locator(cells: Grid, labels: Labels) -> Where:
    def where(line: int, column: int) -> str:
        pairs = zip(labels, (line, column), strict=True)
        names = [axis[place] for axis, place in pairs if isinstance(axis[place], str)]
        return cells.where(line, column) + (f" ({listed(names)})" if names else "")

    return where


def _check_labels(cells: Grid, labels: Labels) -> None:
    axes = (("row", cells.unit, cells.line_numbers), ("column", "column", cells.column_numbers))
    for index, (axis, unit, numbers) in zip(labels, axes, strict=True):
        if "" in index:
            raise InputError(f"{unit} {numbers[np.argmax(index == '')]} has an empty {axis} label")
        if not index.is_unique:
            label = index[index.duplicated().argmax()]
            first, second = numbers[index == label][:2]
            hint = "; if a line is a cell or an observation, give `layout` or `variables`" * (axis == "row")
            raise InputError(f"duplicate {axis} label {shown(label)}, in {unit}s {first} and {second}{hint}")


def _labels_first(grid: Grid, options: ReadOptions) -> Grid:
    """The grid with its one column of text in front, if that stood last or behind a data frame's index."""
    if options.row_labels is not None or grid.height < 3 or grid.width < 3:
        return grid
    body = grid.part(slice(1, None))
    texts = np.flatnonzero(body.text_columns()).tolist()
    if len(texts) != 1 or texts == [0] or grid.words.is_number[body.codes[:, texts[0]]].any():
        return grid
    if texts == [1] and grid.codes[0, 0] == EMPTY and _is_run(grid.words, body.codes[:, 0], 2):
        return grid.part(columns=slice(1, None))
    if texts == [grid.width - 1] and not _marks_corner(grid.text(0, 0)) and not body.repeats(-1):
        return grid.part(columns=np.roll(np.arange(grid.width), 1))
    return grid


def _marks_corner(text: str) -> bool:
    return text == "" or "\\" in text


def _has_header(grid: Grid, options: ReadOptions) -> bool:
    words, corner = grid.words, grid.text(0, 0)
    if grid.width == 1 or grid.height == 1:
        return bool(words.is_text[grid.codes[0, -1]])
    if _marks_corner(corner) and (corner or grid.codes[0, 1:].all()):
        return bool(corner) or not _could_be_blank_count(grid, options) or _ask(grid, "header")
    first = grid.codes[0, 1:]
    texts = sum(words.is_text[first].tolist())
    if texts and texts >= words.is_number[grid.codes[0]].sum():
        return True
    if texts:  # labels such as 1, 2, 3+, or else counts with a slip among them
        numbers = grid.codes[0][words.is_number[grid.codes[0]]]
        ordered = _is_run(words, numbers, 2) if words.is_number[grid.codes[0, 0]] else _rises(words, numbers)
        return ordered or _ask(grid, "header")
    return _edge_holds_labels(grid, grid.codes, "header")


def _could_be_blank_count(grid: Grid, options: ReadOptions) -> bool:
    """Whether an empty corner might be one of several empty cells in a table without labels."""
    if options.row_labels or grid.words.is_text[np.append(grid.codes[0], grid.codes[:, 0])].any():
        return False
    return not (_rises(grid.words, grid.codes[0, 1:]) and _rises(grid.words, grid.codes[1:, 0]))


def _has_row_labels(grid: Grid, header: bool) -> bool:
    words, corner = grid.words, grid.text(0, 0)
    first = grid.codes[int(header) :, 0]
    texts = words.is_text[first].sum()
    if texts > words.is_number[first].sum() or (header and _marks_corner(corner)):
        return True
    if grid.width == 1:
        return False
    if texts:
        numbers = first[words.is_number[first]]
        named = header and bool(LABEL_NAME.fullmatch(corner))
        if named or (len(numbers) > 1 and _rises(words, numbers) and words.is_text[first[[0, -1]]].any()):
            return header or _is_run(words, numbers, 2) or _ask(grid, "row_labels")
        return False  # and the text is then refused
    return _edge_holds_labels(grid, grid.codes.T, "row_labels", header)


def _edge_holds_labels(grid: Grid, codes: np.ndarray, option: str, crossed: bool = True) -> bool:
    """Whether `codes[0]`, the grid's first line or first column and all numbers, holds labels.

    `crossed` says that the other edge may hold labels, which would make `codes[0, 0]` a corner.
    """
    words, corner = grid.words, grid.text(0, 0)
    named = crossed and bool(words.is_text[codes[0, 0]])
    edge, beside, across = codes[0, int(named) :], codes[1, int(named) :], codes[1:, 0]
    if option == "row_labels" and crossed and not named:
        edge, beside = edge[1:], beside[1:]
    if not named:
        suspect = _is_run(words, edge, 3) and not _is_run(words, beside, 3)
        return (suspect or _is_run(words, edge[1:], 5) > _is_run(words, beside[1:], 5)) and _ask(grid, option)
    others = [name for name in words.spell(across[:50]) if not TOTAL.fullmatch(name)]
    if _is_series([corner, *others]):
        return False
    if LABEL_NAME.fullmatch(corner) or not words.is_text[across[:-1] if len(across) > 1 else across].any():
        return True
    if not words.is_number[edge].all() or len(np.unique(edge)) < len(edge):
        return False
    if any(re.match(r"0\d", text) for text in words.spell(edge[:50])) or _is_run(words, edge, 3):
        return True
    if _rises(words, edge):
        return (len(edge) == 2 and words.spell(edge) in (["0", "1"], ["1", "2"])) or _ask(grid, option)
    warn(f"{_edge_name(grid, option)} is read as counts; if it holds labels, give {option}=True")
    return False


def _is_series(names: list[str]) -> bool:
    """Whether the names are of one kind, as V1, V2, V3 or a, b, c are, so that the first is no corner."""
    if len({re.sub(r"\d+", "0", name) for name in names}) == 1:
        return len(names) > 1
    alphabetical = all(len(name) == len(names[0]) and name[:-1] == names[0][:-1] for name in names)
    return alphabetical and bool((np.diff([ord(name[-1]) for name in names]) == 1).all())


def _rises(words: Words, codes: np.ndarray) -> bool:
    return bool((np.diff(words.rough_numbers(codes)) > 0).all())


def _is_run(words: Words, codes: np.ndarray, least: int) -> bool:
    """Whether there are `least` numbers or more that count in ones, or five or more in any even steps."""
    numbers = words.rough_numbers(codes)
    if len(codes) < least or not np.isfinite(numbers).all():
        return False
    steps = np.diff(numbers)
    return bool(np.allclose(steps, steps[0]) and (abs(steps[0]) == 1 or (len(codes) >= 5 and steps[0] != 0)))


def _edge_name(grid: Grid, option: str) -> str:
    if option == "header":
        return f"{grid.where(0)} ({listed(grid.line(0)[:6])})"
    return f"the first column ({listed(grid.part(slice(6)).column(0))})"


def _ask(grid: Grid, option: str) -> bool:
    raise InputError(
        f"{_edge_name(grid, option)} could hold labels or counts; give {option}=True if they are labels, or "
        f"{option}=False"
    )
