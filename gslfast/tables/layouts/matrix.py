"""Apply the reading options to a stored matrix, which holds nothing but the table."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.layouts.selection import skipped
from gslfast.tables.messages import leave_out
from gslfast.tables.options import ReadOptions
from gslfast.tables.table import Table, as_floats, check_size, part, unchecked

_VAST_SIDE = 2_000_000
_USUAL_FEATURES = "Gene Expression"
_GRID_OPTIONS = "layout variables where header row_labels label_columns skip_lines totals"


def matrix_table(table: Table, options: ReadOptions) -> Table:
    """Return a stored matrix as floats, with its NaN settled and without the lines that the options skip."""
    for name in _GRID_OPTIONS.split():
        value = getattr(options, name)
        if value and value not in ("wide", "keep"):
            raise InputError(f"{name}={value!r} does not apply: this format holds the table's cells alone")
    table = _without_vast_gaps(table)
    table = replace(table, values=as_floats(table))
    cells = table.values.data if table.is_sparse else table.values
    if options.empty_cells and (is_blank := np.isnan(cells)).any():
        if options.empty_cells == "missing":
            check_size(table.shape)
            table = replace(table, missing=np.isnan(np.asarray(table)))
        cells[is_blank] = 0
    kept = [~skipped(table.rows, "row", options), ~skipped(table.columns, "column", options)]
    if features := _feature_types(table):
        axis, types = features
        kept[axis] &= _wanted_features(types, options)
    elif options.feature_type:
        raise InputError("feature_type does not apply: the file does not give the types of its features")
    return part(table, *kept)


def _without_vast_gaps(table: Table) -> Table:
    """Drop the empty lines of an unlabelled sparse matrix if it has millions, which would all get scores."""
    if not table.is_sparse or not table.values.nnz:
        return table
    is_vast = max(table.shape) >= max(_VAST_SIDE, 10 * table.values.nnz)
    if not (is_vast and isinstance(table.rows, pd.RangeIndex) and isinstance(table.columns, pd.RangeIndex)):
        return table
    entries = table.values.tocoo()
    if table.shape[0] == table.shape[1]:  # its diagonal must stay the diagonal
        rows = columns = np.unique(entries.coords)
    else:
        rows, columns = map(np.unique, entries.coords)
    places = rows.searchsorted(entries.row), columns.searchsorted(entries.col)
    leave_out(
        f"the empty rows and columns of the {table.shape[0]:,} x {table.shape[1]:,} matrix",
        "{} are left out; the others keep their numbers as labels",
    )
    return unchecked(type(entries)((entries.data, places), shape=(len(rows), len(columns))), rows, columns)


def _feature_types(table: Table) -> tuple[int, pd.Series] | None:
    """Return the axis of a 10x matrix that holds its features, and their types, if the source gives them."""
    # Among an AnnData's variables, `feature_type` is something else: the biotype of a gene.
    places = [
        (1, table.column_annotations, "feature_types"),
        (0, table.row_annotations, "feature_types"),
        (0, table.row_annotations, "feature_type"),
    ]
    for axis, annotations, name in places:
        if annotations is not None and name in annotations:
            return axis, annotations[name].astype(str)
    return None


def _wanted_features(types: pd.Series, options: ReadOptions) -> np.ndarray:
    """Mark the features of the types in `feature_type`, or else of the only type or of gene expression."""
    present = types.unique().tolist()
    wanted = options.feature_type or (present if len(present) == 1 else [_USUAL_FEATURES])
    if not set(wanted) <= set(present):
        raise InputError(f"give feature_type one or more of the file's types: {some_of(present)}")
    if others := [each for each in present if each not in wanted]:
        warning = f"{{}} are left out, and {_USUAL_FEATURES!r} is read; choose with feature_type"
        leave_out(f"the features of type {some_of(others)}", None if options.feature_type else warning)
    return types.isin(wanted).to_numpy()
