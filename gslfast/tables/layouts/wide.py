"""Read wide tables, which have a line for each row."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.formats.grid import Grid
from gslfast.tables.labels import axis_names, joined
from gslfast.tables.layouts.counts import PlaceNamer, read_counts, settle_blanks
from gslfast.tables.layouts.edges import find_label_columns, has_header, has_row_labels
from gslfast.tables.layouts.plausibility import doubts, key_columns_advice, unusable_columns_advice
from gslfast.tables.layouts.pooling import check_one_unit
from gslfast.tables.layouts.selection import skipped
from gslfast.tables.layouts.totals import find_totals
from gslfast.tables.messages import shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table, check_size, part, unchecked


def wide_table(grid: Grid, label_columns: list[int], options: ReadOptions) -> Table:
    """Read a grid as a wide table, whose rows the `label_columns` name or, if none, those that seem to."""
    cells, rows, columns = _cells_and_labels(grid, label_columns, options)
    kept_rows = ~skipped(rows, "row", options)
    kept_columns = ~skipped(columns, "column", options)
    if not (kept_rows.all() and kept_columns.all()):
        cells = cells.part(kept_rows, kept_columns)
        rows = rows[kept_rows]
        columns = columns[kept_columns]
    table = unchecked(cells.codes, rows, _without_estimate_suffix(columns))
    try:
        table = replace(table, values=read_counts(cells, options, _place_namer(cells, table)))
    except InputError as error:
        raise InputError(f"{error}{unusable_columns_advice(cells, columns, options)}") from None
    try:
        kept_rows, kept_columns = find_totals(table, options.totals)
    except InputError:
        # An empty cell is the likelier cause of totals that do not add up.
        settle_blanks(table.values, cells, options, _place_namer(cells, table))
        raise
    table = part(table, kept_rows, kept_columns)
    cells = cells.part(kept_rows, kept_columns)
    check_size(table.shape)
    _check_labels(cells, table, options)
    table = replace(table, missing=settle_blanks(table.values, cells, options, _place_namer(cells, table)))
    for message in doubts(table, columns[kept_columns], options):
        warn(message)
    return table


def _cells_and_labels(
    grid: Grid, label_columns: list[int], options: ReadOptions
) -> tuple[Grid, pd.Index, pd.Index]:
    """Split a grid into its cells of counts, its row labels and its column labels."""
    if not label_columns and options.row_labels is None:
        grid, label_columns = find_label_columns(grid)
        if len(label_columns) > 1:
            check_one_unit(grid, label_columns, options)
    levels = grid.part(columns=label_columns or [0])
    if label_columns:
        others = [column for column in range(grid.width) if column not in label_columns]
        grid = grid.part(columns=[label_columns[0], *others])
    header = has_header(grid, options) if options.header is None else options.header
    top = 1 if header else 0
    if grid.height == top:
        raise InputError("the table is empty: the file has a header but no rows of counts")
    row_labels = True if label_columns else options.row_labels
    if row_labels is None:
        row_labels = has_row_labels(grid, header)
    left = 1 if row_labels else 0
    cells = grid.part(slice(top, None), slice(left, None))
    if not cells.width:
        raise InputError("there is one column only, and no counts; if `delimiter` was misjudged, give it")

    row_texts = _joined_labels(levels) if row_labels else []
    row_name, column_name = axis_names(row_texts[0] if header and row_labels else "")
    rows = pd.Index(row_texts[top:], name=row_name) if row_labels else pd.RangeIndex(cells.height)
    columns = pd.Index(grid.line(0)[left:], name=column_name) if header else pd.RangeIndex(cells.width)
    return cells, rows, columns


def _joined_labels(levels: Grid) -> list[str]:
    """Return a label for each line from one or more columns. It is empty if the first column is."""
    if levels.width == 1:
        return levels.column(0)
    lines = zip(*map(levels.column, range(levels.width)), strict=True)
    return [joined(parts) if parts[0] else "" for parts in lines]


def _without_estimate_suffix(columns: pd.Index) -> pd.Index:
    """Shorten labels such as `Ely / Estimate` to `Ely`, once the margins of error are left out."""
    if len(columns) and all(str(label).endswith(" / Estimate") for label in columns):
        return columns.str.removesuffix(" / Estimate")
    return columns


def _place_namer(cells: Grid, table: Table) -> PlaceNamer:
    """Return a function that names a cell by its place in the file and by its labels."""

    def place(line: int, column: int) -> str:
        """Describe a cell by its place in the file, followed by any text labels of its row and column."""
        labels = [label for label in (table.rows[line], table.columns[column]) if isinstance(label, str)]
        if not labels:
            return cells.place(line, column)
        return f"{cells.place(line, column)} ({some_of(labels)})"

    return place


def _check_labels(cells: Grid, table: Table, options: ReadOptions) -> None:
    """Refuse a label that is empty, is a spreadsheet's error or occurs twice, by its place in the file."""
    errors = cells.words.spell(np.flatnonzero(cells.words.is_error))
    sides = (
        (table.rows, "row", cells.line_noun, cells.line_numbers),
        (table.columns, "column", "column", cells.column_numbers),
    )
    for labels, noun, place_noun, numbers in sides:
        option = f"skip_{noun}s"
        already_skipped = getattr(options, option) or ()
        for label in ("", *errors):
            if label in labels:
                fault = f"{shown(label)} for its {noun} label" if label else f"an empty {noun} label"
                raise InputError(
                    f"{place_noun} {numbers[np.argmax(labels == label)]} has {fault}; name it, or leave it "
                    f"out with {option}={[*already_skipped, label]}"
                )
        if not labels.is_unique:
            label = labels[labels.duplicated().argmax()]
            first, second = numbers[labels == label][:2]
            advice = f"rename one, or leave both out with {option}={[*already_skipped, label]}"
            raise InputError(
                f"duplicate {noun} label {shown(label)}, in {place_noun}s {first} and {second}; "
                f"{_repeated_row_advice(table) if noun == 'row' else advice}"
            )


def _repeated_row_advice(table: Table) -> str:
    """Advise on row labels that repeat, which is usual if further columns help to name a row."""
    if table.rows.name:
        first_columns = np.column_stack([table.rows.factorize()[0], table.values[:, :4]])
        if advice := key_columns_advice(first_columns, [str(table.rows.name), *table.columns[:4]]):
            return advice
    return "give `label_columns` if several columns name a row, or `variables` if a line is no row"
