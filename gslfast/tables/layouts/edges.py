"""Decide whether the first line and the first columns of a wide table hold labels, which may be numbers."""

import re
from typing import Literal, NoReturn

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.formats.grid import Grid, Words
from gslfast.tables.layouts.totals import TOTAL
from gslfast.tables.messages import leave_out, named, warn
from gslfast.tables.options import ReadOptions

Edge = Literal["header", "row_labels"]  # the first line or the first column, by the option that settles it

LABEL_NAME = re.compile(
    r"(?i)(.*[ _.])?(id|index|code|label|name|rows?|site|plot|sample|station|year|age|origin|class|group"
    r"|category|level|respondent|subject|case|person|participant|gene|otu|obs|serial)|#|no\.|nr\.?"
    r"|unnamed: 0|.*(gene|otu)id"
)
_CLASS_OF_NUMBERS = re.compile(r"All|\d+\+|[<>≤≥]=? ?\d+|\d+ ?[-–] ?\d+")


def find_label_columns(grid: Grid) -> tuple[Grid, list[int]]:
    """Return the grid without a numbering of its lines, and the columns that name the rows.

    There are none if the first column alone may do so.
    """
    if grid.height < 3 or grid.width < 3:
        return grid, []
    body = grid.body()
    texts = np.flatnonzero(body.text_columns()).tolist()
    if texts in ([], [0]) or grid.words.is_number[body.codes[:, texts]].all(axis=1).any():
        return grid, []
    corner = grid.text(0, 0)
    may_be_numbering = not corner or (body.text(0, 0) in ("0", "1") and not body.repeats(1))
    if texts[0] == 1 and may_be_numbering and _is_evenly_spaced(grid.words, body.codes[:, 0], 2):
        leave_out(named("column", [corner or 1]), "left out as a numbering: {}" if corner else None)
        return find_label_columns(grid.part(columns=slice(1, None)))
    leading = list(range(texts[-1] + 1))
    if texts in (leading, leading[1:]) and len(leading) < grid.width - 1:  # the first may be a year or a code
        names = [grid.text(0, column) for column in leading]
        warn(
            f"{named('column', names)} together name the rows; give `label_columns` to say so, or `variables`"
        )
        return grid, leading
    if texts == [grid.width - 1] and not _is_corner(corner) and not body.repeats(-1):
        return grid, texts
    return grid, []


def has_header(grid: Grid, options: ReadOptions) -> bool:
    """Say whether the first line holds the labels of the columns, and refuse if that is unclear."""
    words = grid.words
    first = grid.codes[0]
    corner = grid.text(0, 0)
    if grid.width == 1 or grid.height == 1:
        return bool(words.is_text[first[-1]])
    if "\\" in corner:
        return True
    if not corner and first[1:].all():
        if _corner_could_be_blank_count(grid, options):
            _refuse(grid, "header")
        return True
    text_count = words.is_text[first[1:]].sum()
    if not text_count:
        return _numbers_are_labels(grid, grid.codes, "header")
    numbers = first[words.is_number[first]]
    if text_count >= len(numbers):
        return True
    # These are labels such as 1, 2, 3+, or else counts with a slip among them.
    is_ordered = _is_evenly_spaced(words, numbers, 2) if words.is_number[first[0]] else rises(words, numbers)
    if not is_ordered:
        _refuse(grid, "header")
    return True


def has_row_labels(grid: Grid, header: bool) -> bool:
    """Say whether the first column holds the labels of the rows, and refuse if that is unclear."""
    words = grid.words
    corner = grid.text(0, 0)
    first = grid.codes[1:, 0] if header else grid.codes[:, 0]
    if words.is_text[first].sum() > words.is_number[first].sum() or (header and _is_corner(corner)):
        return True
    if grid.width == 1:
        return False
    texts = words.spell(first[words.is_text[first]])
    if not texts:
        return _numbers_are_labels(grid, grid.codes.T, "row_labels", may_have_corner=header)
    if header and LABEL_NAME.fullmatch(corner):
        return True
    numbers = first[words.is_number[first]]
    are_classes = all(_CLASS_OF_NUMBERS.fullmatch(text) or TOTAL.fullmatch(text) for text in texts)
    if are_classes and (header or rises(words, numbers)):
        return True
    has_text_at_end = words.is_text[first[[0, -1]]].any()
    if len(numbers) > 1 and rises(words, numbers) and has_text_at_end:
        if not _is_evenly_spaced(words, numbers, 2):
            _refuse(grid, "row_labels")
        return True
    return False  # and the text is then refused as a count


def rises(words: Words, codes: np.ndarray) -> bool:
    """Say whether the cells are numbers of which each is larger than the one before."""
    return bool((np.diff(words.rough_numbers(codes)) > 0).all())


def _is_corner(text: str) -> bool:
    r"""Say whether a cell is the corner of a labelled table: empty, or like `origin\destination`."""
    return text == "" or "\\" in text


def _corner_could_be_blank_count(grid: Grid, options: ReadOptions) -> bool:
    """Say whether an empty first cell might be an empty count, in a table that has no labels."""
    edges = np.append(grid.codes[0], grid.codes[:, 0])
    if options.row_labels or grid.words.is_text[edges].any():
        return False
    return not (rises(grid.words, grid.codes[0, 1:]) and rises(grid.words, grid.codes[1:, 0]))


def _numbers_are_labels(grid: Grid, codes: np.ndarray, edge: Edge, may_have_corner: bool = True) -> bool:
    """Say whether `codes[0]`, an edge of the grid that has only numbers beyond its first cell, holds labels.

    `may_have_corner` says that the other edge may hold labels, so that the first cell belongs to neither.
    """
    words = grid.words
    corner = grid.text(0, 0)
    has_named_corner = may_have_corner and bool(words.is_text[codes[0, 0]])
    start = 1 if has_named_corner or (may_have_corner and edge == "row_labels") else 0
    cells = codes[0, start:]
    if not has_named_corner:
        _check_counts_are_not_labels(grid, cells, codes[1, start:], edge)
        return False

    other_edge = codes[1:, 0]
    other_labels = [label for label in words.spell(other_edge[:50]) if not TOTAL.fullmatch(label)]
    if _is_series([corner, *other_labels]):
        return False
    names_labels = bool(LABEL_NAME.fullmatch(corner))
    if names_labels and edge == "row_labels":
        return True
    but_any_total = other_edge[:-1] if len(other_edge) > 1 else other_edge
    if words.is_text[but_any_total].any():
        return _are_sorted_labels(grid, cells, edge)

    # Only the corner is text: it names labels that are numbers, unless it is a slip among counts.
    is_ordered = _is_evenly_spaced(words, cells, 3) or (rises(words, cells) and rises(words, other_edge))
    if not (edge == "row_labels" or is_ordered or names_labels or set(cells) == set(other_edge)):
        _refuse(grid, edge)
    return True


def _check_counts_are_not_labels(grid: Grid, cells: np.ndarray, neighbours: np.ndarray, edge: Edge) -> None:
    """Refuse or warn if an edge without a named corner is in an order that the line beside it lacks."""
    words = grid.words
    neighbours_are_linear = not np.diff(words.rough_numbers(neighbours), 2).any()  # a multiplication table
    if _is_orderly(words, cells) and not (neighbours_are_linear or _is_orderly(words, neighbours)):
        _refuse(grid, edge)
    if len(cells) >= 5 and rises(words, cells) and not rises(words, neighbours):
        _warn_of_guess(grid, edge, are_labels=False)


def _are_sorted_labels(grid: Grid, cells: np.ndarray, edge: Edge) -> bool:
    """Say whether numbers are labels by their order alone, since programs such as pandas sort them."""
    words = grid.words
    if not words.is_number[cells].all() or len(np.unique(cells)) < len(cells):
        return False
    texts = words.spell(cells[:50])
    has_leading_zero = any(re.match(r"0\d", text) for text in texts)
    if texts in (["0", "1"], ["1", "2"]) or _is_evenly_spaced(words, cells, 3) or has_leading_zero:
        return True
    if rises(words, cells):
        if len(cells) <= 2:
            _refuse(grid, edge)
        _warn_of_guess(grid, edge, are_labels=True)
        return True
    if (words.rough_numbers(cells) % 1 == 0).all():
        _warn_of_guess(grid, edge, are_labels=False)
    return False


def _is_orderly(words: Words, codes: np.ndarray) -> bool:
    """Say whether numbers are evenly spaced, perhaps after a first one that is a corner."""
    return _is_evenly_spaced(words, codes, 3) or _is_evenly_spaced(words, codes[1:], 5)


def _is_series(names: list[str]) -> bool:
    """Say whether names are of one kind, as V1, V2, V3 or a, b, c are, so that the first is no corner."""
    if len({re.sub(r"\d+", "0", name) for name in names}) == 1:
        return len(names) > 1
    if any(len(name) != len(names[0]) or name[:-1] != names[0][:-1] for name in names):
        return False
    last_letters = [ord(name[-1]) for name in names]
    return bool((np.diff(last_letters) == 1).all())


def _is_evenly_spaced(words: Words, codes: np.ndarray, least: int) -> bool:
    """Say whether at least `least` numbers go in steps of one, or five numbers or three years in any step."""
    numbers = words.rough_numbers(codes)
    if len(codes) < least or not np.isfinite(numbers).all():
        return False
    steps = np.diff(numbers)
    if steps[0] == 0 or not np.allclose(steps, steps[0]):
        return False
    are_years = len(codes) >= 3 and ((numbers > 1800) & (numbers < 2100)).all()
    return bool(abs(steps[0]) == 1 or len(codes) >= 5 or are_years)


def _describe(grid: Grid, edge: Edge) -> str:
    """Name the first line or the first column for a message, and quote its first cells."""
    if edge == "header":
        return f"{grid.place(0)} ({some_of(grid.line(0)[:6])})"
    return f"the first column ({some_of(grid.part(slice(6)).column(0))})"


def _refuse(grid: Grid, edge: Edge) -> NoReturn:
    """Refuse a file because its first line, or first column, could hold labels or counts."""
    raise InputError(
        f"{_describe(grid, edge)} could hold labels or counts; give {edge}=True if they are labels, or "
        f"{edge}=False"
    )


def _warn_of_guess(grid: Grid, edge: Edge, are_labels: bool) -> None:
    """Warn of how the first line, or first column, is read, with the option that reverses it."""
    chosen, other = ("labels", "counts") if are_labels else ("counts", "labels")
    warn(f"{_describe(grid, edge)} is read as {chosen}; if it holds {other}, give {edge}={not are_labels}")
