"""Deciding whether a grid is wide, long or raw pairs, and which of its columns count."""

import numpy as np

from gslfast.errors import InputError
from gslfast.tables.formats.grid import Grid
from gslfast.tables.layouts.conventions import without_extras
from gslfast.tables.layouts.edges import LABEL_NAME, rises
from gslfast.tables.layouts.long import COUNT_NAME, long_table
from gslfast.tables.layouts.outline import find_table
from gslfast.tables.layouts.selection import lines_where, skipped
from gslfast.tables.layouts.wide import wide_table
from gslfast.tables.messages import current_log, leave_out, named, shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table
from gslfast.text import some_of


def grid_table(grid: Grid, options: ReadOptions) -> Table:
    options = options.changed(**grid.settled_options)
    try:
        return _table(find_table(grid, options), options)
    except InputError as error:
        if grid.source != "sheet" or options.cell_range is not None:
            raise
        raise InputError(f"{error}. If the sheet holds more than the table, give `cell_range`") from None


def is_long(grid: Grid, numeric: bool) -> bool:
    """Whether a frame is long or raw. One of numbers alone is wide unless it clearly is not."""
    try:
        return bool(_guessed_columns(grid))
    except InputError as error:
        if not numeric:
            raise InputError(f"{error}; these are options of gslfast.read_table(frame, ...)") from None
        warn(
            "it is read as a wide table; if a row is one cell, pass gslfast.read_table(frame, layout='long')"
        )
        return False


def _table(grid: Grid, options: ReadOptions) -> Table:
    if options.feature_type:
        raise InputError("feature_type does not apply: the file does not give the types of its features")
    grid, _, options = lines_where(grid, options)
    grid, options = without_extras(_without_skipped_columns(grid, options), options)
    if options.variables:
        columns, options = _named_columns(grid, options, "variables")
    elif options.layout in ("long", "pairs"):
        columns = _required_columns(grid, options.layout)
    else:
        is_wide = options.layout or options.label_columns or options.row_labels is not None
        columns = [] if is_wide else _guessed_columns(grid)
    current_log.get().layout = {0: "wide", 2: "pairs", 3: "long"}[len(columns)]
    if not columns:
        return wide_table(grid, *_named_columns(grid, options, "label_columns"))
    names = [name or int(number) for name, number in zip(grid.line(0), grid.column_numbers, strict=True)]
    if others := [name for column, name in enumerate(names) if column not in columns]:
        is_expected = options.variables or (others == [grid.column_numbers[0]])  # an index has no name
        chosen = [names[column] for column in columns]
        warning = f"left out: {{}}; the rest is read as variables={chosen}, unless `variables` says otherwise"
        leave_out(named("column", others), None if is_expected else warning)
    return long_table(grid.part(columns=columns), options)


def _without_skipped_columns(grid: Grid, options: ReadOptions) -> Grid:
    """Columns that a header names go before the layout is judged. Other labels wait until they are known."""
    first = grid.codes[0]
    may_be_data = options.header is False or (grid.width < 4 and grid.words.is_number[first].any())
    if may_be_data or not options.skip_columns:
        return grid
    names = grid.words.is_text[first] & ~(grid.codes[1:1000] == first).any(axis=0)
    names[names] = skipped(grid.words.spell(first[names]), "column", options)
    if names.all():
        raise InputError("skip_columns leaves no column")
    return grid.part(columns=~names)


def _named_columns(grid: Grid, options: ReadOptions, option: str) -> tuple[list[int], ReadOptions]:
    if not (wanted := getattr(options, option)):
        return [], options
    names, numbers = grid.line(0), list(map(str, grid.column_numbers))
    by_name = options.header is not False and all(names.count(name) == 1 for name in wanted)
    by_number = all(name in numbers for name in wanted)
    if by_name and not (by_number and option == "label_columns"):
        return [names.index(name) for name in wanted], options.changed(header=True)
    if by_number:
        return [numbers.index(name) for name in wanted], options
    absent = next((name for name in wanted if names.count(name) != 1), wanted[0])
    raise InputError(
        f"{option}: {shown(absent)} does not name one column; give names from the header "
        f"({some_of(names)}) or column numbers, from 1"
    )


def _required_columns(grid: Grid, layout: str) -> list[int]:
    needed = 3 if layout == "long" else 2
    skip = grid.width == needed + 1 and _is_index(grid)
    if grid.width - skip != needed:
        raise InputError(
            f"layout={layout!r} needs {needed} columns, but there are {grid.width} "
            f"({some_of(grid.line(0))}); name those to use in `variables`"
        )
    columns = list(range(skip, grid.width))
    return _count_last(grid, columns) if layout == "long" else columns


def _is_index(grid: Grid) -> bool:
    """Whether the first column just tells the lines apart, as R's, pandas' or a respondent's number does."""
    corner, body = grid.text(0, 0), grid.part(slice(1, None))
    texts = body.text_columns()
    if corner == "" and grid.text(0, 1) and not texts[0]:
        return True
    if corner == "" or LABEL_NAME.fullmatch(corner):
        return not body.repeats(0)
    if grid.width != 3 or not texts[1:].all() or COUNT_NAME.fullmatch(corner) or body.repeats(0):
        return False
    return not body.has_unique([1, 2]) and bool(texts[0] or rises(body.words, body.codes[:, 0]))


def _count_last(grid: Grid, columns: list[int]) -> list[int]:
    """Three columns, with the one that holds counts moved to the end."""
    texts = grid.part(slice(1, None)).text_columns()
    is_named = {each: bool(COUNT_NAME.fullmatch(grid.text(0, each))) for each in columns}
    count = max(columns, key=lambda each: (is_named[each] and not texts[each], not texts[each], each))
    return [*(column for column in columns if column != count), count]


def _guessed_columns(grid: Grid) -> list[int]:
    """The columns of a long or raw file, or none if it is wide."""
    corner = grid.text(0, 0)
    heads_numbers = not corner and grid.words.is_number[grid.codes[0, 1:]].all()
    if min(grid.codes.shape) < 2 or "\\" in corner or heads_numbers:
        return []
    texts = grid.part(slice(1, None)).text_columns()
    # The first line counts as data where it cannot be told from it.
    has_names = (grid.words.is_text[grid.codes[0]] & ~texts).any() or not grid.codes[0].all()
    body = grid.part(slice(int(has_names), None))
    skip = grid.width > 2 and _is_index(grid) and bool(not texts[0] or texts[1:3].all())
    columns = list(range(skip, grid.width))
    if len(columns) == 2:
        return _as_pairs(grid, body, columns, texts)
    if len(columns) == 3:
        return _as_long(grid, body, _count_last(grid, columns), texts)
    counted = [column for column in columns[2:10] if COUNT_NAME.fullmatch(grid.text(0, column))]
    labels = columns[:2]
    is_count_third = counted[:1] == columns[2:3]
    if is_count_third and _are_categories(body, labels) and (texts[labels].any() or body.has_unique(labels)):
        return columns[:3]
    labels = columns[: 1 + int(np.argmin(texts[columns[1:]]))]
    are_first = 1 < len(labels) < len(columns) - 1 and not texts[labels[-1] + 1 :].any()
    if are_first and not counted and body.has_unique(labels):
        return []  # each row has several labels
    if texts[columns].sum() > 1 and body.repeats(columns[0]):
        raise _which_variables(grid)
    if counted[-1:] == columns[-1:] and _are_categories(body, columns[:3]):
        raise _which_variables(grid)
    return []


def _as_pairs(grid: Grid, body: Grid, columns: list[int], texts: np.ndarray) -> list[int]:
    categories = _are_categories(body, columns)
    # Behind a column of names, two columns of text may as well be counts spoilt by a unit, such as 12%.
    if (texts[columns].all() and not texts[: columns[0]].any()) or (categories and _hold_text(body, columns)):
        return columns
    if categories and body.height >= 5:
        raise _which_layout(grid, "pairs", "one observation")
    return []


def _as_long(grid: Grid, body: Grid, columns: list[int], texts: np.ndarray) -> list[int]:
    row, column, count = columns
    name = grid.text(0, count)
    is_count = bool(COUNT_NAME.fullmatch(name))
    if texts[count] and not is_count:
        if body.repeats(row):
            raise _which_variables(grid)
        return []
    are_texts = texts[row] and texts[column]
    if (is_count and are_texts) or ((is_count or are_texts) and body.repeats(row)):
        return columns
    categories = _are_categories(body, [row, column])
    if categories and _hold_text(body, [row, column]):
        return columns
    if (categories and body.height >= 4) or (is_count and len(name) > 1) or are_texts:
        raise _which_layout(grid, "long", "a row label, a column label and a count")
    return []


def _are_categories(body: Grid, columns: list[int]) -> bool:
    """Whether the columns repeat their cells as labels would, and as counts seldom do."""
    distinct = max(map(body.count_distinct, columns))
    whole = not (body.words.rough_numbers(body.codes[:1000][:, columns]) % 1 > 0).any()
    most = body.height - 1 if body.height > 20 else body.height * 2 / 3
    return distinct <= (most if whole else body.height / 2)


def _hold_text(body: Grid, columns: list[int]) -> bool:
    """Whether a column has more text than one slip would explain."""
    return any(body.words.is_text[body.codes[:, column]].sum() > 1 for column in columns)


def _which_layout(grid: Grid, layout: str, line: str) -> InputError:
    return InputError(
        f"the layout is ambiguous ({some_of(grid.line(0))}); give layout={layout!r} if each line is {line}, "
        "or layout='wide' if it is a row of the table"
    )


def _which_variables(grid: Grid) -> InputError:
    return InputError(
        f"there are more than two variables ({some_of(grid.line(0))}); give `variables` the names of the "
        "row, the column and any count or, if a line is a row of counts, give `label_columns`"
    )
