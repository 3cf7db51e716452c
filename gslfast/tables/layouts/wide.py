"""Wide tables: a line per row."""

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.convert import Labels, axis_names, labelled, without
from gslfast.tables.layouts.counts import Where, read_counts, settle_blanks
from gslfast.tables.layouts.edges import has_header, has_row_labels, labels_first
from gslfast.tables.layouts.grid import Grid
from gslfast.tables.messages import listed, shown, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.plausibility import doubts
from gslfast.tables.table import Table
from gslfast.tables.totals import find_totals, refuse


def wide_table(grid: Grid, options: ReadOptions) -> Table:
    grid = labels_first(grid, options)
    header = has_header(grid, options) if options.header is None else options.header
    body = grid.part(slice(int(header), None))
    if not body.height:
        raise InputError("the table is empty: the file has a header but no rows of counts")
    row_labels = has_row_labels(grid, header) if options.row_labels is None else options.row_labels
    cells = body.part(columns=slice(int(row_labels), None))
    if not cells.width:
        raise InputError("there is one column only, and no counts; if `delimiter` was misjudged, give it")
    names = axis_names(grid.text(0, 0) if header and row_labels else "")
    labels = (
        pd.Index(body.column(0), name=names[0]) if row_labels else pd.RangeIndex(cells.height),
        pd.Index(grid.line(0)[int(row_labels) :], name=names[1]) if header else pd.RangeIndex(cells.width),
    )
    values = read_counts(cells, options, _locator(cells, labels))

    def doubt(message: str) -> None:
        settle_blanks(values, cells, options, _locator(cells, labels))  # an empty cell is the likelier cause
        refuse(message)

    keep = find_totals(values, labels, options.totals, doubt)
    if not all(mask.all() for mask in keep):
        (values, labels), cells = without(values, labels, keep), cells.part(*keep)
    _check_labels(cells, labels)
    table = labelled(values, labels, settle_blanks(values, cells, options, _locator(cells, labels)))
    for message in doubts(table.values, *labels) if options.totals is None else ():
        warn(message)
    return table


def _locator(cells: Grid, labels: Labels) -> Where:
    def where(line: int, column: int) -> str:
        pairs = zip(labels, (line, column), strict=True)
        names = [axis[place] for axis, place in pairs if isinstance(axis[place], str)]
        return cells.where(line, column) + (f" ({listed(names)})" if names else "")

    return where


def _check_labels(cells: Grid, labels: Labels) -> None:
    axes = (("row", cells.unit, cells.line_numbers), ("column", "column", cells.column_numbers))
    for index, (axis, unit, numbers) in zip(labels, axes, strict=True):
        if "" in index:
            raise InputError(f"{unit} {numbers[np.argmax(index == '')]} has an empty {axis} label")
        if not index.is_unique:
            label = index[index.duplicated().argmax()]
            first, second = numbers[index == label][:2]
            hint = "; if a line is a cell or an observation, give `layout` or `variables`" * (axis == "row")
            raise InputError(f"duplicate {axis} label {shown(label)}, in {unit}s {first} and {second}{hint}")
