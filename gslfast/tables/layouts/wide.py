"""Wide tables: a line per row."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.checks import check_size, unchecked
from gslfast.tables.formats.grid import Grid
from gslfast.tables.labels import axis_names, joined
from gslfast.tables.layouts.counts import read_counts, settle_blanks
from gslfast.tables.layouts.edges import find_label_columns, has_header, has_row_labels
from gslfast.tables.layouts.plausibility import doubts, level_advice, unusable_columns
from gslfast.tables.layouts.selection import skipped
from gslfast.tables.layouts.totals import find_totals, refuse
from gslfast.tables.messages import shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table, part
from gslfast.text import some_of


def wide_table(grid: Grid, label_columns: list[int], options: ReadOptions) -> Table:
    cells, rows, columns = _cells_and_labels(grid, label_columns, options)
    keep = ~skipped(rows, "row", options), ~skipped(columns, "column", options)
    if not (keep[0].all() and keep[1].all()):
        cells, rows, columns = cells.part(*keep), rows[keep[0]], columns[keep[1]]
    table = unchecked(cells.codes, rows, _without_common_level(columns))

    def doubt(message: str) -> None:
        # An empty cell is the likelier cause.
        settle_blanks(table.values, cells, options, _locator(cells, table))
        refuse(message)

    try:
        table = replace(table, values=read_counts(cells, options, _locator(cells, table)))
    except InputError as error:
        raise InputError(f"{error}{unusable_columns(cells, columns, options)}") from None
    keep = find_totals(table, options.totals, doubt)
    table, cells, columns = part(table, *keep), cells.part(*keep), columns[keep[1]]
    check_size(table.shape)
    _check_labels(cells, table)
    table = replace(table, missing=settle_blanks(table.values, cells, options, _locator(cells, table)))
    for message in filter(None, doubts(table, columns, options)):
        warn(message)
    return table


def _cells_and_labels(grid: Grid, places: list[int], options: ReadOptions) -> tuple[Grid, pd.Index, pd.Index]:
    if not places and options.row_labels is None:
        grid, places = find_label_columns(grid)
    levels = grid.part(columns=places or [0])
    if places:
        grid = grid.part(columns=[places[0], *sorted(set(range(grid.width)) - set(places))])
    header = has_header(grid, options) if options.header is None else options.header
    if grid.height == header:
        raise InputError("the table is empty: the file has a header but no rows of counts")
    row_labels = bool(places) or (
        has_row_labels(grid, header) if options.row_labels is None else options.row_labels
    )
    cells = grid.part(slice(int(header), None), slice(int(row_labels), None))
    if not cells.width:
        raise InputError("there is one column only, and no counts; if `delimiter` was misjudged, give it")
    texts = levels.column(0) if row_labels else []
    if levels.width > 1:
        texts = [
            parts[0] and joined(parts) for parts in zip(*map(levels.column, range(levels.width)), strict=True)
        ]
    names = axis_names(texts[0] if header and row_labels else "")
    return (
        cells,
        pd.Index(texts[int(header) :], name=names[0]) if row_labels else pd.RangeIndex(cells.height),
        pd.Index(grid.line(0)[int(row_labels) :], name=names[1]) if header else pd.RangeIndex(cells.width),
    )


def _without_common_level(columns: pd.Index) -> pd.Index:
    """`Ely / Estimate` is `Ely`, once the margins of error are left out."""
    estimates = len(columns) and all(str(label).endswith(" / Estimate") for label in columns)
    return columns.str.removesuffix(" / Estimate") if estimates else columns


def _locator(cells: Grid, table: Table) -> Callable[[int, int], str]:
    def where(line: int, column: int) -> str:
        names = [label for label in (table.rows[line], table.columns[column]) if isinstance(label, str)]
        return cells.place(line, column) + (f" ({some_of(names)})" if names else "")

    return where


def _check_labels(cells: Grid, table: Table) -> None:
    for index, axis, unit, numbers in (
        (table.rows, "row", cells.line_noun, cells.line_numbers),
        (table.columns, "column", "column", cells.column_numbers),
    ):
        if "" in index:
            raise InputError(f"{unit} {numbers[np.argmax(index == '')]} has an empty {axis} label")
        if not index.is_unique:
            label = index[index.duplicated().argmax()]
            first, second = numbers[index == label][:2]
            hint = f"; {_several_labels(table)}" if axis == "row" else ""
            raise InputError(f"duplicate {axis} label {shown(label)}, in {unit}s {first} and {second}{hint}")


def _several_labels(table: Table) -> str:
    first = np.column_stack([table.rows.factorize()[0], table.values[:, :4]])
    named = table.rows.name and level_advice(first, [str(table.rows.name), *table.columns[:4]])
    return named or "give `label_columns` if several columns name a row, or `variables` if a line is no row"
