"""Leave out the lines and labels that `where`, `skip_rows` and `skip_columns` ask to."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.common.errors import InputError
from gslfast.common.text import as_number, some_of
from gslfast.tables.formats.grid import Grid, as_mask
from gslfast.tables.labels import plain_spelling
from gslfast.tables.messages import current_log, leave_out, named, shown
from gslfast.tables.options import ReadOptions

_MOST_NAMES = 30  # of a header or a column, in a message


def named_columns(grid: Grid, options: ReadOptions, option: str) -> tuple[list[int], ReadOptions]:
    """Return the positions of the columns that an option names or numbers, and the options that follow.

    Names show that the first line is a header.
    """
    wanted = list(getattr(options, option) or ())
    if not wanted:
        return [], options
    names = grid.line(0)
    numbers = [str(number) for number in grid.column_numbers]
    are_names = options.header is not False and all(names.count(name) == 1 for name in wanted)
    are_numbers = all(name in numbers for name in wanted)
    # The header of a wide table often holds 1, 2, 3 as the labels of its counts.
    if are_names and not (are_numbers and option == "label_columns"):
        return [names.index(name) for name in wanted], options.changed(header=True)
    if are_numbers:
        return [numbers.index(name) for name in wanted], options
    absent = next((name for name in wanted if names.count(name) != 1), wanted[0])
    raise InputError(
        f"{option}: {shown(absent)} does not name one column; give names from the header "
        f"({some_of(names, _MOST_NAMES)}) or column numbers, from 1"
    )


def lines_where(grid: Grid, options: ReadOptions) -> tuple[Grid, ReadOptions]:
    """Keep the header and the lines that `where` picks, and return the options that follow.

    A column that is left with one value is dropped, unless another option needs it.
    """
    columns, options = named_columns(grid, options, "where")
    if not options.where:
        return grid, options
    keep = np.ones(grid.height, bool)
    header_lines = 1 if options.header else 0
    for column, (name, wanted) in zip(columns, options.where.items(), strict=True):
        codes = grid.codes[header_lines:, column]
        keep[header_lines:] &= np.isin(codes, _codes_of_values(grid, np.unique(codes), name, wanted))
    if not keep[header_lines:].any():
        raise InputError("where: no line has all of these values")
    if not keep.all():
        leave_out(f"the {np.count_nonzero(~keep):,} lines that `where` does not pick")
    needed = [
        *named_columns(grid, options, "variables")[0],
        *named_columns(grid, options, "label_columns")[0],
    ]
    is_kept_column = np.ones(grid.width, bool)
    for column, wanted in zip(columns, options.where.values(), strict=True):
        is_kept_column[column] = len(wanted) > 1 or column in needed
    if not is_kept_column.any():
        raise InputError("where leaves no column with more than one value")
    return grid.part(keep, is_kept_column), options


def _codes_of_values(grid: Grid, present: np.ndarray, name: str, wanted: tuple[str, ...]) -> np.ndarray:
    """Return those of a column's distinct codes that hold a wanted value, as text or as a number."""
    texts = grid.words.spell(present)
    found = np.zeros(len(present), bool)
    for value in wanted:
        holds_value = np.array(texts, object) == value
        if not isinstance(number := as_number(value), str):
            holds_value |= grid.words.numbers["."][present] == number
        if not holds_value.any():
            raise InputError(
                f"where: no line has {shown(value)} for {shown(name)}, only {some_of(texts, _MOST_NAMES)}"
            )
        found |= holds_value
    picked = set(map(plain_spelling, wanted))
    for text, is_found in zip(texts, found, strict=True):
        if not is_found and plain_spelling(text) in picked:
            raise InputError(
                f"where: {shown(name)} also has {shown(text)}, which differs only in case or spacing; "
                "list it too or, if it is another value, pick the lines of a DataFrame"
            )
    return present[found]


def skipped(labels: Sequence[object], noun: str, options: ReadOptions) -> np.ndarray:
    """Mark the labels that `skip_rows` or `skip_columns` names, for the `noun` "row" or "column".

    In a pattern, * stands for any text and ? for any one character.
    """
    option = f"skip_{noun}s"
    patterns = getattr(options, option)
    if not patterns:
        return np.zeros(len(labels), bool)
    texts = pa.array([str(label) for label in labels], pa.string())
    found = as_mask(pc.is_in(texts, pa.array(patterns)))
    matched = current_log.get().matched_patterns
    matched.update((option, text) for text in texts.filter(found).to_pylist())
    for pattern in patterns:
        if "*" not in pattern and "?" not in pattern:
            continue
        sql_pattern = re.sub(r"[%_\\]", r"\\\g<0>", pattern).replace("*", "%").replace("?", "_")
        fits = as_mask(pc.match_like(texts, sql_pattern))
        if fits.any():
            matched.add((option, pattern))
            found |= fits
    if found.any():
        leave_out(named(noun, texts.filter(found).to_pylist()))
    return found


def leave_lines_out(grid: Grid, lines: np.ndarray, warning: str) -> None:
    """Record that these lines are not in the table, and give the `warning`, with the first ten for its {}."""
    if not len(lines):
        return
    quotes = []
    for line in lines[:10]:
        text = " ".join(grid.words.spell(grid.filled(line)))
        quotes.append(f"{grid.place(line)} ({shown(text)})")
    description = ", ".join(quotes)
    if len(lines) > 10:
        description += f" and {len(lines) - 10:,} more"
    leave_out(description, warning)
