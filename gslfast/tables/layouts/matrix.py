"""Stored matrices, which hold nothing but the table: choosing among their rows and columns."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.checks import as_floats, check_size, unchecked
from gslfast.tables.layouts.selection import skipped
from gslfast.tables.messages import leave_out
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table, part
from gslfast.text import some_of

_VAST = 2_000_000
_USUAL_FEATURES = "Gene Expression"


def matrix_table(table: Table, options: ReadOptions) -> Table:
    for name in (
        "layout",
        "variables",
        "where",
        "header",
        "row_labels",
        "label_columns",
        "skip_lines",
        "totals",
    ):
        if (value := getattr(options, name)) not in (None, False, "wide", "keep"):
            raise InputError(f"{name}={value!r} does not apply: this format holds the table's cells alone")
    table = _without_vast_gaps(table)
    table = replace(table, values=as_floats(table))
    cells = table.values.data if table.is_sparse else table.values
    if options.empty_cells and (blank := np.isnan(cells)).any():
        if options.empty_cells == "missing":
            check_size(table.shape)
            table = replace(table, missing=np.isnan(np.asarray(table)))
        cells[blank] = 0
    keep = [~skipped(table.rows, "row", options), ~skipped(table.columns, "column", options)]
    kinds = [
        (axis, frame[name])
        for axis, frame in enumerate((table.row_annotations, table.column_annotations))
        for name in ("feature_type", "feature_types")
        if frame is not None and name in frame and (axis == 0 or name == "feature_types")
    ]
    if kinds:
        keep[kinds[-1][0]] &= _wanted_features(kinds[-1][1], options)
    elif options.feature_type:
        raise InputError("feature_type does not apply: the file does not give the types of its features")
    return part(table, *keep)


def _without_vast_gaps(table: Table) -> Table:
    """A fit has scores for every row and column, so millions of empty ones would take most of its memory."""
    if not table.is_sparse or max(table.shape) < max(_VAST, 10 * table.values.nnz) or not table.values.nnz:
        return table
    if not (isinstance(table.rows, pd.RangeIndex) and isinstance(table.columns, pd.RangeIndex)):
        return table
    from scipy.sparse import coo_array

    entries, is_square = table.values.tocoo(), table.shape[0] == table.shape[1]  # whose diagonal must stay
    rows, columns = (np.unique(entries.coords if is_square else side) for side in entries.coords)
    places = rows.searchsorted(entries.row), columns.searchsorted(entries.col)
    what = "the empty rows and columns of the {:,} x {:,} matrix".format(*table.shape)
    leave_out(what, "{} are left out; the others keep their numbers as labels")
    return unchecked(coo_array((entries.data, places), shape=(len(rows), len(columns))), rows, columns)


def _wanted_features(kinds: pd.Series, options: ReadOptions) -> np.ndarray:
    present = kinds.astype(str).unique().tolist()
    wanted = options.feature_type or ([_USUAL_FEATURES] if len(present) > 1 else present)
    if not set(wanted) <= set(present):
        raise InputError(f"give feature_type one or more of the file's types: {some_of(present)}")
    if others := [kind for kind in present if kind not in wanted]:
        why = f"{{}} are left out, and {_USUAL_FEATURES!r} is read; choose with feature_type"
        leave_out(f"the features of type {some_of(others)}", None if options.feature_type else why)
    return kinds.astype(str).isin(wanted).to_numpy()
