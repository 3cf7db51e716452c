"""Whether the first line and first column of a wide table hold labels. Labels may be numbers."""

import re

import numpy as np

from gslfast.errors import InputError
from gslfast.tables.formats.grid import Grid, Words
from gslfast.tables.layouts.totals import TOTAL
from gslfast.tables.messages import leave_out, named, warn
from gslfast.tables.options import ReadOptions
from gslfast.text import some_of

LABEL_NAME = re.compile(
    r"(?i)(.*[ _.])?(id|index|code|label|name|rows?|site|plot|sample|station|year|age|origin|class|group"
    r"|category|level|respondent|subject|case|person|participant|gene|otu|obs|serial)|#|no\.|nr\.?"
    r"|unnamed: 0|.*(gene|otu)id"
)
_CLASS = re.compile(r"All|\d+\+|[<>≤≥]=? ?\d+|\d+ ?[-–] ?\d+")


def find_label_columns(grid: Grid) -> tuple[Grid, list[int]]:
    """The grid without a data frame's index, and the columns that name the rows, if not just the first."""
    if grid.height < 3 or grid.width < 3:
        return grid, []
    body = grid.part(slice(1, None))
    texts = np.flatnonzero(body.text_columns()).tolist()
    if texts in ([], [0]) or grid.words.is_number[body.codes[:, texts]].all(axis=1).any():
        return grid, []
    corner = grid.text(0, 0)
    is_numbering = not corner or (body.text(0, 0) in ("0", "1") and not body.repeats(1))
    if texts[0] == 1 and is_numbering and _is_run(grid.words, body.codes[:, 0], 2):
        leave_out(named("column", [corner or 1]), corner and "left out as a numbering: {}")
        return find_label_columns(grid.part(columns=slice(1, None)))
    if len({0, *texts}) == texts[-1] + 1 < grid.width - 1:  # the first may be a year or a code
        texts = list(range(texts[-1] + 1))
        names = [grid.text(0, column) for column in texts]
        warn(
            f"{named('column', names)} together name the rows; give `label_columns` to say so, or `variables`"
        )
        return grid, texts
    is_last = texts == [grid.width - 1] and not _marks_corner(corner) and not body.repeats(-1)
    return grid, texts if is_last else []


def _marks_corner(text: str) -> bool:
    return text == "" or "\\" in text


def has_header(grid: Grid, options: ReadOptions) -> bool:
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
        ordered = _is_run(words, numbers, 2) if words.is_number[grid.codes[0, 0]] else rises(words, numbers)
        return ordered or _ask(grid, "header")
    return _edge_holds_labels(grid, grid.codes, "header")


def _could_be_blank_count(grid: Grid, options: ReadOptions) -> bool:
    """Whether an empty corner might be one of several empty cells in a table without labels."""
    if options.row_labels or grid.words.is_text[np.append(grid.codes[0], grid.codes[:, 0])].any():
        return False
    return not (rises(grid.words, grid.codes[0, 1:]) and rises(grid.words, grid.codes[1:, 0]))


def has_row_labels(grid: Grid, header: bool) -> bool:
    words, corner = grid.words, grid.text(0, 0)
    first = grid.codes[int(header) :, 0]
    if words.is_text[first].sum() > words.is_number[first].sum() or (header and _marks_corner(corner)):
        return True
    if grid.width == 1:
        return False
    if texts := words.spell(first[words.is_text[first]]):
        numbers = first[words.is_number[first]]
        classes = all(_CLASS.fullmatch(text) or TOTAL.fullmatch(text) for text in texts)
        if (header and LABEL_NAME.fullmatch(corner)) or (classes and (header or rises(words, numbers))):
            return True
        if len(numbers) > 1 and rises(words, numbers) and words.is_text[first[[0, -1]]].any():
            return _is_run(words, numbers, 2) or _ask(grid, "row_labels")
        return False  # and the text is then refused
    return _edge_holds_labels(grid, grid.codes.T, "row_labels", header)


def _edge_holds_labels(grid: Grid, codes: np.ndarray, option: str, crossed: bool = True) -> bool:
    """Whether `codes[0]`, the grid's first line or first column and all numbers, holds labels.

    `crossed` says that the other edge may hold labels, which would make `codes[0, 0]` a corner.
    """
    words, corner = grid.words, grid.text(0, 0)
    has_name = crossed and bool(words.is_text[codes[0, 0]])
    start = int(has_name or (crossed and option == "row_labels"))
    edge, beside, across = codes[0, start:], codes[1, start:], codes[1:, 0]
    if not has_name:
        made_up = not np.diff(words.rough_numbers(beside), 2).any()  # as in a multiplication table
        if _is_orderly(words, edge) and not (made_up or _is_orderly(words, beside)):
            _ask(grid, option)
        doubtful = len(edge) >= 5 and rises(words, edge) and not rises(words, beside)
        return doubtful and _assume(grid, option, False)
    if _is_series([corner, *(name for name in words.spell(across[:50]) if not TOTAL.fullmatch(name))]):
        return False
    if LABEL_NAME.fullmatch(corner) and option == "row_labels":
        return True
    if not words.is_text[across[:-1] if len(across) > 1 else across].any():
        # Only the corner is text: it names labels that are numbers, unless it is a slip among counts.
        ordered = _is_run(words, edge, 3) or (rises(words, edge) and rises(words, across))
        alike = set(edge) == set(across) or bool(LABEL_NAME.fullmatch(corner))
        return option == "row_labels" or ordered or alike or _ask(grid, option)
    return _are_numeric_labels(grid, edge, option)


def _are_numeric_labels(grid: Grid, edge: np.ndarray, option: str) -> bool:
    """Judge by the numbers alone. Programs sort such labels, as `pandas.crosstab` does."""
    words, texts = grid.words, grid.words.spell(edge[:50])
    if not words.is_number[edge].all() or len(np.unique(edge)) < len(edge):
        return False
    has_leading_zero = any(re.match(r"0\d", text) for text in texts)
    if texts in (["0", "1"], ["1", "2"]) or _is_run(words, edge, 3) or has_leading_zero:
        return True
    if rises(words, edge):
        return _assume(grid, option, True) if len(edge) > 2 else _ask(grid, option)
    return bool((words.rough_numbers(edge) % 1 == 0).all()) and _assume(grid, option, False)


def _is_orderly(words: Words, codes: np.ndarray) -> bool:
    return _is_run(words, codes, 3) or _is_run(words, codes[1:], 5)


def _is_series(names: list[str]) -> bool:
    """Whether the names are of one kind, as V1, V2, V3 or a, b, c are, so that the first is no corner."""
    if len({re.sub(r"\d+", "0", name) for name in names}) == 1:
        return len(names) > 1
    alphabetical = all(len(name) == len(names[0]) and name[:-1] == names[0][:-1] for name in names)
    return alphabetical and bool((np.diff([ord(name[-1]) for name in names]) == 1).all())


def rises(words: Words, codes: np.ndarray) -> bool:
    return bool((np.diff(words.rough_numbers(codes)) > 0).all())


def _is_run(words: Words, codes: np.ndarray, least: int) -> bool:
    """Whether `least` numbers or more go in steps of one; years, or five numbers, in any even steps."""
    numbers = words.rough_numbers(codes)
    if len(codes) < least or not np.isfinite(numbers).all():
        return False
    steps = np.diff(numbers)
    any_step = len(codes) >= 5 or (len(codes) >= 3 and ((numbers > 1800) & (numbers < 2100)).all())
    return bool(np.allclose(steps, steps[0]) and (abs(steps[0]) == 1 or (any_step and steps[0] != 0)))


def _edge_name(grid: Grid, option: str) -> str:
    if option == "header":
        return f"{grid.place(0)} ({some_of(grid.line(0)[:6])})"
    return f"the first column ({some_of(grid.part(slice(6)).column(0))})"


def _ask(grid: Grid, option: str) -> bool:
    raise InputError(
        f"{_edge_name(grid, option)} could hold labels or counts; give {option}=True if they are labels, or "
        f"{option}=False"
    )


def _assume(grid: Grid, option: str, labels: bool) -> bool:
    chosen, other = ("labels", "counts") if labels else ("counts", "labels")
    warn(f"{_edge_name(grid, option)} is read as {chosen}; if it holds {other}, give {option}={not labels}")
    return labels
