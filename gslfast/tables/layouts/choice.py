"""Decide whether a grid is a wide table, a long one or pairs, and which of its columns count."""

from typing import Literal

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.formats.grid import Grid
from gslfast.tables.layouts.conventions import spss_advice, without_extras
from gslfast.tables.layouts.edges import LABEL_NAME, rises
from gslfast.tables.layouts.long import COUNT_NAME, long_table
from gslfast.tables.layouts.outline import find_table
from gslfast.tables.layouts.selection import lines_where, named_columns, skipped
from gslfast.tables.layouts.wide import wide_table
from gslfast.tables.messages import current_log, leave_out, named, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table

_LAYOUT_BY_COLUMN_COUNT = {0: "wide", 2: "pairs", 3: "long"}


def grid_table(grid: Grid, options: ReadOptions) -> Table:
    """Find the table of counts in a grid, in whichever layout it has."""
    options = options.changed(**grid.settled_options)
    try:
        return _table(find_table(grid, options), options)
    except InputError as error:
        if advice := spss_advice(grid):
            raise InputError(f"{advice} ({error})") from None
        if grid.source != "sheet" or options.cell_range is not None:
            raise
        raise InputError(f"{error}. If the sheet holds more than the table, give `cell_range`") from None


def is_long(grid: Grid, is_numeric: bool) -> bool:
    """Say whether a data frame's grid is long or pairs. In doubt, one of numbers alone is taken for wide."""
    try:
        return bool(_guessed_columns(grid))
    except InputError as error:
        if not is_numeric:
            raise InputError(f"{error}; these are options of gslfast.read_table(frame, ...)") from None
        warn(
            "it is read as a wide table; if a row is one cell, pass gslfast.read_table(frame, layout='long')"
        )
        return False


def _table(grid: Grid, options: ReadOptions) -> Table:
    """Apply the options to a grid that has no titles or notes, and read it in its layout."""
    if options.feature_type:
        raise InputError("feature_type does not apply: the file does not give the types of its features")
    grid, options = lines_where(grid, options)
    grid = _without_skipped_columns(grid, options)
    grid, options = without_extras(grid, options)
    if options.variables:
        columns, options = named_columns(grid, options, "variables")
    elif options.layout in ("long", "pairs"):
        columns = _required_columns(grid, options.layout)
    elif options.layout or options.label_columns or options.row_labels is not None:
        columns = []
    else:
        columns = _guessed_columns(grid)
    current_log.get().layout = _LAYOUT_BY_COLUMN_COUNT[len(columns)]
    if not columns:
        return wide_table(grid, *named_columns(grid, options, "label_columns"))
    _report_unused_columns(grid, columns, options)
    return long_table(grid, columns, options)


def _report_unused_columns(grid: Grid, columns: list[int], options: ReadOptions) -> None:
    """Record the columns that a long table does not use, and warn unless the user or an index explains it."""
    names = [name or int(number) for name, number in zip(grid.line(0), grid.column_numbers, strict=True)]
    others = [name for column, name in enumerate(names) if column not in columns]
    if not others:
        return
    is_unnamed_index = others == [grid.column_numbers[0]]
    chosen = [names[column] for column in columns]
    warning = f"left out: {{}}; the rest is read as variables={chosen}, unless `variables` says otherwise"
    leave_out(named("column", others), None if options.variables or is_unnamed_index else warning)


def _without_skipped_columns(grid: Grid, options: ReadOptions) -> Grid:
    """Drop the columns whose header is in `skip_columns`, so that they do not sway the layout."""
    first = grid.codes[0]
    may_be_data = options.header is False or (grid.width < 4 and grid.words.is_number[first].any())
    if may_be_data or not options.skip_columns:
        return grid
    is_name = grid.words.is_text[first] & ~(grid.codes[1:1000] == first).any(axis=0)
    is_skipped = np.zeros(grid.width, bool)
    is_skipped[is_name] = skipped(grid.words.spell(first[is_name]), "column", options)
    if is_skipped.all():
        raise InputError("skip_columns leaves no column")
    return grid.part(columns=~is_skipped)


def _required_columns(grid: Grid, layout: str) -> list[int]:
    """Return the columns of a layout that the user gave, which must be all but any index."""
    needed = 3 if layout == "long" else 2
    first = 1 if grid.width == needed + 1 and _has_index(grid) else 0
    if grid.width - first != needed:
        raise InputError(
            f"layout={layout!r} needs {needed} columns, but there are {grid.width} "
            f"({some_of(grid.line(0), 30)}); name those to use in `variables`"
        )
    columns = list(range(first, grid.width))
    return _with_count_last(grid, columns) if layout == "long" else columns


def _has_index(grid: Grid) -> bool:
    """Say whether the first column just tells the lines apart, as a row number or a person's id does."""
    corner = grid.text(0, 0)
    body = grid.body()
    is_text = body.text_columns()
    if corner == "" and grid.text(0, 1) and not is_text[0]:
        return True
    if corner == "" or LABEL_NAME.fullmatch(corner):
        return not body.repeats(0)
    if grid.width != 3 or not is_text[1:].all() or COUNT_NAME.fullmatch(corner) or body.repeats(0):
        return False
    return not body.has_unique([1, 2]) and bool(is_text[0] or rises(body.words, body.codes[:, 0]))


def _with_count_last(grid: Grid, columns: list[int]) -> list[int]:
    """Move the one of three columns that holds counts to the end: by its name, or else the last numeric."""
    is_text = grid.body().text_columns()
    numeric = [column for column in columns if not is_text[column]]
    named_as_counts = [column for column in numeric if COUNT_NAME.fullmatch(grid.text(0, column))]
    count = (named_as_counts or numeric or columns)[-1]
    return [*(column for column in columns if column != count), count]


def _guessed_columns(grid: Grid) -> list[int]:
    """Return the columns that a long file, or a file of pairs, uses, or none if the file is wide."""
    corner = grid.text(0, 0)
    heads_numbers = not corner and grid.words.is_number[grid.codes[0, 1:]].all()
    if min(grid.height, grid.width) < 2 or "\\" in corner or heads_numbers:
        return []
    is_text = grid.body().text_columns()
    # The first line counts as data where it cannot be told from it.
    has_names = (grid.words.is_text[grid.codes[0]] & ~is_text).any() or not grid.codes[0].all()
    body = grid.body() if has_names else grid
    has_index = grid.width > 2 and _has_index(grid) and (not is_text[0] or is_text[1:3].all())
    columns = list(range(1 if has_index else 0, grid.width))
    if len(columns) == 2:
        return _as_pairs(grid, body, columns, is_text)
    if len(columns) == 3:
        return _as_long(grid, body, _with_count_last(grid, columns), is_text)
    return _as_long_with_further_columns(grid, body, columns, is_text)


def _as_pairs(grid: Grid, body: Grid, columns: list[int], is_text: np.ndarray) -> list[int]:
    """Return two columns if they hold the labels of observations, and none if they are a wide table."""
    are_categories = _are_categories(body, columns)
    # Behind a column of names, two columns of text may as well be counts spoilt by a unit, such as 12%.
    follow_names = is_text[: columns[0]].any()
    if (is_text[columns].all() and not follow_names) or (are_categories and _hold_text(body, columns)):
        return columns
    if are_categories and body.height >= 5:
        raise _ambiguous_layout(grid, "pairs")
    return []


def _as_long(grid: Grid, body: Grid, columns: list[int], is_text: np.ndarray) -> list[int]:
    """Return three columns if they hold two labels and a count, and none if they are a wide table."""
    row, column, count = columns
    count_name = grid.text(0, count)
    is_named_as_count = bool(COUNT_NAME.fullmatch(count_name))
    if is_text[count] and not is_named_as_count:
        if body.repeats(row):
            raise _too_many_variables(grid)
        return []
    labels_are_text = is_text[row] and is_text[column]
    if is_named_as_count and labels_are_text:
        return columns
    if (is_named_as_count or labels_are_text) and body.repeats(row):
        return columns
    are_categories = _are_categories(body, [row, column])
    if are_categories and _hold_text(body, [row, column]):
        return columns
    if (
        (are_categories and body.height >= 4)
        or (is_named_as_count and len(count_name) > 1)
        or labels_are_text
    ):
        raise _ambiguous_layout(grid, "long")
    return []


def _as_long_with_further_columns(
    grid: Grid, body: Grid, columns: list[int], is_text: np.ndarray
) -> list[int]:
    """Return the first three of four or more columns if they are a long table, and none if it is wide."""
    named_as_counts = [column for column in columns[2:10] if COUNT_NAME.fullmatch(grid.text(0, column))]
    first_two = columns[:2]
    if (
        columns[2] in named_as_counts
        and _are_categories(body, first_two)
        and (is_text[first_two].any() or body.has_unique(first_two))
    ):
        return columns[:3]

    # A wide table may name each row by a first column and those of text that follow it.
    label_count = 1 + int(np.argmin(is_text[columns[1:]]))
    labels, counts = columns[:label_count], columns[label_count:]
    has_several_labels = len(labels) > 1 and len(counts) > 1 and not is_text[counts].any()
    if has_several_labels and not named_as_counts and body.has_unique(labels):
        return []
    if is_text[columns].sum() > 1 and body.repeats(columns[0]):
        raise _too_many_variables(grid)
    if columns[-1] in named_as_counts and _are_categories(body, columns[:3]):
        raise _too_many_variables(grid)
    return []


def _are_categories(body: Grid, columns: list[int]) -> bool:
    """Say whether the columns repeat their cells as labels would, and as counts seldom do."""
    distinct = max(map(body.count_distinct, columns))
    if (body.words.rough_numbers(body.codes[:1000][:, columns]) % 1 > 0).any():
        return distinct <= body.height / 2
    if body.height > 20:
        return distinct < body.height
    return distinct <= body.height * 2 / 3


def _hold_text(body: Grid, columns: list[int]) -> bool:
    """Say whether one of the columns has more text than a single slip would explain."""
    return any(body.words.is_text[body.codes[:, column]].sum() > 1 for column in columns)


def _ambiguous_layout(grid: Grid, layout: Literal["long", "pairs"]) -> InputError:
    """Build the refusal of a file that could have this layout or be wide."""
    line = "one observation" if layout == "pairs" else "a row label, a column label and a count"
    return InputError(
        f"the layout is ambiguous ({some_of(grid.line(0))}); give layout={layout!r} if each line is {line}, "
        "or layout='wide' if it is a row of the table"
    )


def _too_many_variables(grid: Grid) -> InputError:
    """Build the refusal of a long file that has more variables than a table takes."""
    return InputError(
        f"there are more than two variables ({some_of(grid.line(0), 30)}); give `variables` the names of the "
        "row, the column and any count or, if a line is a row of counts, give `label_columns`"
    )
