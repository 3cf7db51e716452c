"""Reading cells as counts: the decimal mark, empty cells, and what is no count at all."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.checks import fault
from gslfast.tables.formats.grid import Grid, first_true
from gslfast.tables.messages import shown, warn
from gslfast.tables.options import ReadOptions

Where = Callable[[int, int], str]  # names the cell at a line and column of a grid


def read_counts(cells: Grid, options: ReadOptions, where: Where, least: float = 0) -> np.ndarray:
    """The numbers in `cells`, with NaN for a blank."""
    words, present = cells.words, cells.present()

    def find(kind: np.ndarray) -> tuple[str, str, int]:
        line, column = first_true(kind[cells.codes])
        return where(line, column), shown(cells.text(line, column)), cells.codes[line, column]

    if (present & words.is_text).any():
        place, text, _ = find(words.is_text)
        raise InputError(f"{place} holds the text {text}, not a number")
    decimal = options.decimal or _decimal_mark(cells, present, options.delimiter, find)
    numbers = words.numbers[decimal]
    if (unreadable := present & words.is_number & np.isnan(numbers)).any():
        place, text, _ = find(unreadable)
        raise InputError(f"{place} holds {text}, which is not a number with the decimal mark {decimal!r}")
    if (unusable := present & ((numbers < least) | np.isinf(numbers))).any():
        place, _, code = find(unusable)
        raise InputError(f"{place} {fault(numbers[code])}")
    return numbers[np.ascontiguousarray(cells.codes)]


def typed_columns(grid: Grid, options: ReadOptions) -> pd.DataFrame:
    """The columns under the header, as numbers where they hold nothing else. A code such as 007 is text."""
    columns = []
    for place in range(grid.width):
        cells = grid.part(slice(1, None), [place])
        column = pd.Series(cells.column(0))
        if cells.words.is_text[cells.codes].any() or column.str.match(r"0\d").any():
            columns.append(column.mask(column.isin(["", "NA"])))
        else:
            numbers = pd.Series(read_counts(cells, options, cells.where, -np.inf)[:, 0])
            are_whole = (numbers % 1 == 0).all() and numbers.abs().max() < 2**53
            columns.append(numbers.astype(np.int64) if are_whole else numbers)
    return pd.concat(columns, axis=1, keys=grid.line(0))


def settle_blanks(values: np.ndarray, cells: Grid, options: ReadOptions, where: Where) -> np.ndarray | None:
    """Put 0 for each NaN of `values`, and return the mask of those that are missing."""
    blank = np.isnan(values)
    if not blank.any():
        return None
    if options.empty_cells is None:
        line, column = first_true(blank)
        text = cells.text(line, column)
        raise InputError(
            f"{where(line, column)} is {f'{shown(text)}, an empty cell' if text else 'empty'}: is it zero or "
            "missing? Give empty_cells='zero', or empty_cells='missing' to leave such cells out of the fit"
        )
    values[blank] = 0
    return blank if options.empty_cells == "missing" else None


def _decimal_mark(
    cells: Grid,
    present: np.ndarray,
    delimiter: str | None,
    find: Callable[[np.ndarray], tuple[str, str, int]],
) -> str:
    point, comma = cells.words.numbers["."], cells.words.numbers[","]
    present = present & cells.words.is_number
    points, commas = np.count_nonzero(present & np.isnan(comma)), np.count_nonzero(present & np.isnan(point))
    if points or commas:
        return "." if points >= commas else ","
    unclear = present & (point != comma)  # such as 1.234 and 1,234
    if not unclear.any():
        return "."
    # The delimiter suggests a mark. Cells like 364 beside them suggest thousands, and ones like 5120 do not.
    usual, other = (",", ".") if delimiter == ";" else (".", ",")
    place, text, code = find(unclear)
    as_thousands = cells.words.numbers[usual][code] >= 1000
    plain = point[present & ~unclear]
    fits = (plain < 1000).all() if as_thousands else not len(plain)
    reading = f"{place} holds {text}, which could be {point[code]:g} or {comma[code]:g}"
    if not fits and delimiter != ",":
        raise InputError(f"{reading}; give the decimal mark, as decimal='.' or decimal=','")
    if not (fits and delimiter in (",", " ")):
        warn(f"{reading}; it is read as {cells.words.numbers[usual][code]:g}, unless decimal={other!r}")
    return usual
