"""Convert any table that is held in memory to a checked `Table`."""

import os
from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.tables.annotation import is_anndata
from gslfast.tables.labels import axis_names, flat_labels
from gslfast.tables.layouts.plausibility import column_doubt
from gslfast.tables.layouts.totals import find_totals
from gslfast.tables.messages import warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.read import read_if_long, read_table
from gslfast.tables.table import Table, as_floats, check_size, checked, part, unchecked

_UNNAMED_CORNER = "Unnamed: 0"  # what `pandas.read_csv` calls an empty first name
_WHERE_OPTIONS_GO = "these are options of gslfast.read_table(frame, ...)"


def as_table(data: Any, exclude: Any = None) -> Table:
    """Convert a path, array, DataFrame, sparse matrix or AnnData object to a checked `Table`.

    The caller's data is never changed, and stays sparse if it is. Masked cells, and NaN cells under `exclude`
    (a mask or "diagonal"), become the table's `missing`.
    """
    if isinstance(data, str | os.PathLike) or is_anndata(data):
        return read_table(data)
    if isinstance(data, Table):
        table = _from_array(data.values, _as_labels(data.rows), _as_labels(data.columns))
        missing = data.missing if table.missing is None else table.missing
        return checked(
            replace(data, values=table.values, rows=table.rows, columns=table.columns, missing=missing)
        )
    if hasattr(data, "to_pandas"):  # Polars, Arrow, xarray
        data = data.to_pandas()
    if isinstance(data, pd.DataFrame | pd.Series) and (long := read_if_long(pd.DataFrame(data))):
        return long
    table = _from_frame(data) if isinstance(data, pd.DataFrame) else _from_array(data)
    # A fit keeps its table, and the caller may change theirs.
    table = replace(table, values=as_floats(table).copy())
    if exclude is not None and not table.is_sparse:
        missing = np.isnan(table.values) & _excluded_mask(exclude, table.shape)
        if table.missing is not None:
            missing |= table.missing
        table = replace(table, missing=missing)
    return checked(table)


def _as_labels(labels: Any) -> pd.Index:
    """Convert a list, or a mapping from label to position such as scikit-learn's vocabulary, to an index."""
    if isinstance(labels, Mapping) and set(labels.values()) == set(range(len(labels))):
        return pd.Index(sorted(labels, key=labels.__getitem__))
    if isinstance(labels, Mapping | Set) or not pd.api.types.is_list_like(labels):
        raise InputError("labels must be a list, or a dictionary from each label to its position, from 0")
    return labels if isinstance(labels, pd.Index) else pd.Index(labels)


def _from_array(data: Any, rows: pd.Index | None = None, columns: pd.Index | None = None) -> Table:
    """Wrap a nested list, or a dense, masked or sparse array, in an unchecked `Table`."""
    if np.ma.isMaskedArray(data):
        return unchecked(_as_array(data.data), rows, columns, missing=np.ma.getmaskarray(data).copy())
    return unchecked(data if hasattr(data, "tocoo") else _as_array(data), rows, columns)


def _as_array(data: Any) -> np.ndarray:
    """Convert nested lists, or anything that NumPy takes, to an array, and name what is wrong with them."""
    if isinstance(data, list | tuple) and data and all(hasattr(row, "__len__") for row in data):
        for number, row in enumerate(data):
            if len(row) != len(data[0]) and not isinstance(row, str):
                raise InputError(
                    f"ragged rows: row {number} has {len(row)} cells but row 0 has {len(data[0])}"
                )
    try:
        array = np.asarray(data)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"a table must be rows of numbers, all of one length ({error})") from None
    if array.ndim == 0:
        raise InputError(
            "a table is a nested list, a NumPy array, a DataFrame, a SciPy sparse matrix, an AnnData object "
            f"or the result of read_table, with two dimensions, not {type(data).__name__}"
        )
    # NumPy turns every cell into text if one is, which would hide the culprit.
    return np.array(data, dtype=object) if array.dtype.kind in "US" else array


def _excluded_mask(exclude: Any, shape: tuple[int, int]) -> np.ndarray:
    """Mark the cells that `exclude` names. If it is unusable, mark none, and leave the error to the fit."""
    nothing = np.zeros(shape, bool)
    if isinstance(exclude, str):
        return np.eye(*shape, dtype=bool) if exclude == "diagonal" else nothing
    try:
        mask = np.asarray(exclude)
    except ValueError:
        return nothing
    return mask.astype(bool) if mask.shape == shape and mask.dtype.kind in "biu" else nothing


def _from_frame(frame: pd.DataFrame) -> Table:
    """Convert a wide DataFrame. If it has labels, check it for totals and other columns, as for a file."""
    check_size(frame.shape, 0)
    corner = str(frame.columns[0])
    if isinstance(frame.index, pd.RangeIndex) and ("\\" in corner or corner == _UNNAMED_CORNER):
        # `read_csv` without `index_col` has left the labels in a column.
        row_name, column_name = axis_names(corner.removeprefix(_UNNAMED_CORNER))
        frame = frame.set_index(frame.columns[0]).rename_axis(index=row_name, columns=column_name)
    table = unchecked(_frame_values(frame), flat_labels(frame.index), flat_labels(frame.columns))
    table = replace(table, values=as_floats(table))
    if isinstance(table.rows, pd.RangeIndex) and isinstance(table.columns, pd.RangeIndex):
        return table
    try:
        table = part(table, *find_totals(table, None, only_warn_of_labels=True))
    except InputError as error:
        raise InputError(f"{error}; {_WHERE_OPTIONS_GO}") from None
    has_names = not table.is_sparse and table.columns.inferred_type == "string"
    if has_names and table.values.min() >= 0 and (doubt := column_doubt(table, table.columns, ReadOptions())):
        warn(f"{doubt}; {_WHERE_OPTIONS_GO}")
    return table


def _frame_values(frame: pd.DataFrame) -> Any:
    """Return a frame's cells as a sparse matrix if it is sparse, as floats if numeric, or else as objects."""
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes):
        return frame.sparse.to_coo()
    check_size(frame.shape)
    if all(dtype.kind in "biuf" for dtype in dtypes):
        return frame.to_numpy(np.float64, na_value=np.nan)
    return frame.to_numpy(object)
