"""Read cells as numbers: find the decimal mark, settle empty cells, and refuse what is no count."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.tables.formats.grid import Grid, first_true
from gslfast.tables.messages import shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import number_fault

PlaceNamer = Callable[[int, int], str]  # names the cell at a line and column of a grid, for a message


def read_numbers(cells: Grid, options: ReadOptions, place: PlaceNamer) -> np.ndarray:
    """Return the numbers in `cells`, with NaN for an empty or NA cell, and refuse text."""
    return _numbers_by_code(cells, cells.distinct_codes(), options, place)[cells.codes]


def read_counts(cells: Grid, options: ReadOptions, place: PlaceNamer) -> np.ndarray:
    """Return the counts in `cells`, with NaN for an empty or NA cell, and refuse whatever is no count."""
    if options.empty_cells != "missing":
        cells.check_no_errors(", or give empty_cells='missing' to leave such cells out of the fit")
    codes = cells.distinct_codes()
    numbers = _numbers_by_code(cells, codes, options, place)
    unusable = codes[(numbers[codes] < 0) | np.isinf(numbers[codes])]
    if len(unusable):
        cell = _first_cell(cells, unusable)
        raise InputError(f"{place(*cell)} {number_fault(numbers[cells.codes[cell]])}")
    return numbers[np.ascontiguousarray(cells.codes)]


def typed_column(cells: Grid, options: ReadOptions) -> pd.Series:
    """Convert a grid of one column to numbers if it holds nothing else, and otherwise to text.

    Whole numbers become integers. A code such as 007 is text.
    """
    words = cells.words
    codes = cells.codes[:, 0]
    if words.is_text[codes].any() or words.is_code[codes].any() or not words.is_number[codes].any():
        return pd.Series(words.spell_or_none(codes))
    numbers = read_numbers(cells, options, cells.place)[:, 0]
    are_whole = (numbers % 1 == 0).all() and np.abs(numbers).max() < 2**53
    return pd.Series(numbers.astype(np.int64) if are_whole else numbers)


def settle_blanks(
    values: np.ndarray, cells: Grid, options: ReadOptions, place: PlaceNamer
) -> np.ndarray | None:
    """Replace each NaN of `values` by 0, and return a mask of them if `empty_cells` says they are missing."""
    blank = np.isnan(values)
    if not blank.any():
        return None
    if options.empty_cells is None:
        cell = first_true(blank)
        text = cells.text(*cell)
        content = f"{shown(text)}, an empty cell" if text else "empty"
        raise InputError(
            f"{place(*cell)} is {content}: is it zero or missing? Give empty_cells='zero', or "
            "empty_cells='missing' to leave such cells out of the fit"
        )
    values[blank] = 0
    return blank if options.empty_cells == "missing" else None


def _numbers_by_code(cells: Grid, codes: np.ndarray, options: ReadOptions, place: PlaceNamer) -> np.ndarray:
    """Return the number of every word under the decimal mark of `cells`, whose distinct `codes` are given."""
    words = cells.words
    if len(texts := codes[words.is_text[codes]]):
        cell = _first_cell(cells, texts)
        raise InputError(f"{place(*cell)} holds the text {shown(cells.text(*cell))}, not a number")
    codes = codes[words.is_number[codes]]
    decimal = options.decimal or _decimal_mark(cells, codes, options.delimiter, place)
    numbers = words.numbers[decimal]
    if len(unreadable := codes[np.isnan(numbers[codes])]):
        cell = _first_cell(cells, unreadable)
        raise InputError(
            f"{place(*cell)} holds {shown(cells.text(*cell))}, which is not a number with the decimal mark "
            f"{decimal!r}"
        )
    return numbers


def _first_cell(cells: Grid, codes: np.ndarray) -> tuple[int, int]:
    """Return the line and column of the first cell that has one of these codes."""
    return first_true(np.isin(cells.codes, codes))


def _decimal_mark(cells: Grid, codes: np.ndarray, delimiter: str | None, place: PlaceNamer) -> str:
    """Work out the decimal mark from the distinct numbers `codes`, and warn or refuse if they do not tell."""
    with_point = cells.words.numbers["."][codes]
    with_comma = cells.words.numbers[","][codes]
    need_point = np.count_nonzero(np.isnan(with_comma))
    need_comma = np.count_nonzero(np.isnan(with_point))
    if need_point or need_comma:
        return "." if need_point >= need_comma else ","
    is_unclear = with_point != with_comma  # such as 1.234 and 1,234
    if not is_unclear.any():
        return "."

    # The delimiter suggests a mark. Cells like 364 beside them suggest thousands, and ones like 5120 do not.
    usual, other = (",", ".") if delimiter == ";" else (".", ",")
    cell = _first_cell(cells, codes[is_unclear])
    readings = {mark: cells.words.numbers[mark][cells.codes[cell]] for mark in ".,"}
    clear_numbers = with_point[~is_unclear]
    is_plausible = (clear_numbers < 1000).all() if readings[usual] >= 1000 else not len(clear_numbers)
    doubt = (
        f"{place(*cell)} holds {shown(cells.text(*cell))}, which could be {readings['.']:g} or "
        f"{readings[',']:g}"
    )
    if not is_plausible and delimiter != ",":
        raise InputError(f"{doubt}; give the decimal mark, as decimal='.' or decimal=','")
    if not (is_plausible and delimiter in (",", " ")):
        warn(f"{doubt}; it is read as {readings[usual]:g}, unless decimal={other!r}")
    return usual
