"""Any table held in memory, as a checked `Table`."""

import os
from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.checks import as_floats, check_size, checked, unchecked
from gslfast.tables.formats.annotated import is_anndata
from gslfast.tables.labels import axis_names, flat_labels
from gslfast.tables.layouts.plausibility import column_doubt
from gslfast.tables.layouts.totals import find_totals
from gslfast.tables.messages import warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.read import read_if_long, read_table
from gslfast.tables.table import Table, part


def as_table(data: Any, exclude: Any = None) -> Table:
    """`data` as a `Table`. The caller's data is never changed, and stays sparse if it is.

    Masked cells, and NaN cells under `exclude` (a mask or "diagonal"), become the table's `missing`.
    """
    if isinstance(data, str | os.PathLike) or is_anndata(data):
        return read_table(data)
    if isinstance(data, Table):
        table = _from_array(data.values, _index(data.rows), _index(data.columns))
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
        unknown = np.isnan(table.values) & _mask(exclude, table.shape)
        table = replace(table, missing=unknown if table.missing is None else table.missing | unknown)
    return checked(table)


def _index(labels: Any) -> pd.Index:
    """A mapping, such as scikit-learn's vocabulary, gives each label its position."""
    if isinstance(labels, Mapping) and set(labels.values()) == set(range(len(labels))):
        return pd.Index(sorted(labels, key=labels.__getitem__))
    if isinstance(labels, Mapping | Set) or not pd.api.types.is_list_like(labels):
        raise InputError("labels must be a list, or a dictionary from each label to its position, from 0")
    return labels if isinstance(labels, pd.Index) else pd.Index(labels)


def _from_array(data: Any, rows: pd.Index | None = None, columns: pd.Index | None = None) -> Table:
    if np.ma.isMaskedArray(data):
        return unchecked(_array(data.data), rows, columns, missing=np.ma.getmaskarray(data).copy())
    return unchecked(data if hasattr(data, "tocoo") else _array(data), rows, columns)


def _array(data: Any) -> np.ndarray:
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


def _mask(exclude: Any, shape: tuple[int, ...]) -> Any:
    """The cells that `exclude` names; none if it is unusable, which the fit then reports."""
    if isinstance(exclude, str):
        return np.eye(shape[0], shape[1], dtype=bool) if exclude == "diagonal" else False
    try:
        mask = np.asarray(exclude)
    except ValueError:
        return False
    return mask.astype(bool) if mask.shape == shape and mask.dtype.kind in "biu" else False


def _from_frame(frame: pd.DataFrame) -> Table:
    check_size(frame.shape, 0)
    corner = str(frame.columns[0])
    if isinstance(frame.index, pd.RangeIndex) and ("\\" in corner or corner == "Unnamed: 0"):
        rows, columns = axis_names("" if corner == "Unnamed: 0" else corner)  # `read_csv` without `index_col`
        frame = frame.set_index(frame.columns[0]).rename_axis(index=rows, columns=columns)
    kinds = set(frame.dtypes)
    if all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in kinds):
        values = frame.sparse.to_coo()
    else:
        check_size(frame.shape)
        numeric = all(kind.kind in "biuf" for kind in kinds)
        values = frame.to_numpy(np.float64, na_value=np.nan) if numeric else frame.to_numpy(object)
    table = unchecked(values, flat_labels(frame.index), flat_labels(frame.columns))
    table = replace(table, values=as_floats(table))
    if isinstance(table.rows, pd.RangeIndex) and isinstance(table.columns, pd.RangeIndex):
        return table
    table = part(table, *find_totals(table, None, lambda doubt: warn(f"{doubt}; it is kept")))
    is_named = not table.is_sparse and table.columns.inferred_type == "string"
    if is_named and table.values.min() >= 0 and (doubt := column_doubt(table, table.columns, ReadOptions())):
        warn(f"{doubt}; these are options of gslfast.read_table(frame, ...)")
    return table
