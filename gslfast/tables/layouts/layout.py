"""Deciding whether a grid is wide, long or raw pairs."""

from dataclasses import replace

import numpy as np

from gslfast.errors import InputError
from gslfast.tables.layouts.edges import LABEL_NAME
from gslfast.tables.layouts.grid import Grid
from gslfast.tables.layouts.long import COUNT_NAME, long_table
from gslfast.tables.layouts.wide import wide_table
from gslfast.tables.messages import listed, shown
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table


def grid_table(grid: Grid, options: ReadOptions) -> Table:
    if options.variables:
        columns, options = _named_columns(grid, options)
    elif options.layout in ("long", "pairs"):
        columns = _required_columns(grid, options.layout)
    elif options.layout is None and options.row_labels is None:
        columns = _guessed_columns(grid)
    else:
        columns = []
    return long_table(grid.part(columns=columns), options) if columns else wide_table(grid, options)


def _named_columns(grid: Grid, options: ReadOptions) -> tuple[list[int], ReadOptions]:
    names, wanted = grid.line(0), options.variables or ()
    if options.header is not False and all(names.count(name) == 1 for name in wanted):
        return [names.index(name) for name in wanted], replace(options, header=True)
    numbers = [str(number) for number in grid.column_numbers]
    if all(name in numbers for name in wanted):
        return [numbers.index(name) for name in wanted], options
    absent = next((name for name in wanted if names.count(name) != 1), wanted[0])
    raise InputError(
        f"variables: {shown(absent)} does not name one column; give names from the header "
        f"({listed(names)}) or column numbers, from 1"
    )


def _required_columns(grid: Grid, layout: str) -> list[int]:
    needed = 3 if layout == "long" else 2
    skip = grid.width == needed + 1 and _is_index(grid)
    if grid.width - skip != needed:
        raise InputError(
            f"layout={layout!r} needs {needed} columns, but there are {grid.width} ({listed(grid.line(0))}); "
            "name those to use in `variables`"
        )
    columns = list(range(skip, grid.width))
    return _count_last(grid, columns) if layout == "long" else columns


def _is_index(grid: Grid) -> bool:
    """Whether the first column just numbers the lines, as R and pandas do."""
    corner, body = grid.text(0, 0), grid.part(slice(1, None), slice(1))
    if corner == "" and grid.text(0, 1) and not body.text_columns()[0]:
        return True
    return (corner == "" or bool(LABEL_NAME.fullmatch(corner))) and not body.repeats(0)


def _count_last(grid: Grid, columns: list[int]) -> list[int]:
    """Three columns, with the one that holds counts moved to the end."""
    texts = grid.part(slice(1, None), columns).text_columns()
    merit = [
        (bool(COUNT_NAME.fullmatch(grid.text(0, columns[i]))) > texts[i], not texts[i], i) for i in range(3)
    ]
    count = columns[max(merit)[2]]
    return [*(column for column in columns if column != count), count]


def _guessed_columns(grid: Grid) -> list[int]:
    """The columns of a long or raw file, or none if it is wide."""
    if grid.width < 2 or grid.height < 2 or "\\" in grid.text(0, 0):
        return []
    if grid.text(0, 0) == "" and grid.words.is_number[grid.codes[0, 1:]].all():
        return []
    texts = grid.part(slice(1, None)).text_columns()
    # The first line counts as data where it cannot be told from it.
    has_names = (grid.words.is_text[grid.codes[0]] & ~texts).any() or not grid.codes[0].all()
    body = grid.part(slice(int(has_names), None))
    skip = grid.width > 2 and _is_index(grid) and bool(not texts[0] or texts[1:3].all())
    columns = list(range(skip, grid.width))
    if len(columns) == 2:
        return _as_pairs(body, columns, texts)
    if len(columns) == 3:
        return _as_long(grid, body, _count_last(grid, columns), texts)
    counted = [column for column in columns[2:10] if COUNT_NAME.fullmatch(grid.text(0, column))]
    if (
        counted
        and _are_categories(body, columns[:2])
        and counted[0] == columns[2]
        and texts[columns[:2]].any()
    ):
        return columns[:3]
    if texts[columns].sum() > 1 and body.repeats(columns[0]):
        raise _which_variables(grid)
    if counted and counted[-1] == columns[-1] and _are_categories(body, columns[:3]):
        raise _which_variables(grid)
    return []


def _as_pairs(body: Grid, columns: list[int], texts: np.ndarray) -> list[int]:
    categories = _are_categories(body, columns)
    # Behind a column of names, two columns of text may as well be counts spoilt by a unit, such as 12%.
    if (texts[columns].all() and not texts[: columns[0]].any()) or (categories and _hold_text(body, columns)):
        return columns
    if categories and body.height >= 5:
        raise _which_layout("two", "pairs", "one observation")
    return []


def _as_long(grid: Grid, body: Grid, columns: list[int], texts: np.ndarray) -> list[int]:
    row, column, count = columns
    name = grid.text(0, count)
    named = bool(COUNT_NAME.fullmatch(name))
    if texts[count] and not named:
        if body.repeats(row):
            raise _which_variables(grid)
        return []
    categories = _are_categories(body, [row, column])
    if texts[row] and texts[column] and (named or body.repeats(row)):
        return columns
    if (named and body.repeats(row)) or (categories and _hold_text(body, [row, column])):
        return columns
    if (categories and body.height >= 4) or (named and len(name) > 1) or (texts[row] and texts[column]):
        raise _which_layout("three", "long", "a row label, a column label and a count")
    return []


def _are_categories(body: Grid, columns: list[int]) -> bool:
    """Whether the columns repeat their cells as labels would, and as counts seldom do."""
    most = body.height - 1 if body.height > 20 else body.height * 2 / 3
    if any(body.distinct(column) > most for column in columns):
        return False
    numbers = body.words.rough_numbers(body.codes[:1000][:, columns])
    with np.errstate(invalid="ignore"):
        whole = not (numbers % 1 > 0).any()
    return whole or all(2 * body.distinct(column) <= body.height for column in columns)


def _hold_text(body: Grid, columns: list[int]) -> bool:
    """Whether a column has more text than one slip would explain."""
    return any(body.words.is_text[body.codes[:, column]].sum() > 1 for column in columns)


def _which_layout(width: str, layout: str, line: str) -> InputError:
    return InputError(
        f"the layout is ambiguous: {width} columns could be wide or {layout}; give layout={layout!r} if each "
        f"line is {line}, or layout='wide' if it is a row of the table"
    )


def _which_variables(grid: Grid) -> InputError:
    return InputError(
        f"the file has more than two variables ({listed(grid.line(0))}); give `variables` the names of the "
        "row and the column variable and, if there is one, of the count"
    )
