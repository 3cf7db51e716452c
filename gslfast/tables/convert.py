"""Any table held in memory, as a checked `Table`."""

import os
from collections.abc import Mapping, Set
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.checks import cell_name, check_size, checked
from gslfast.tables.messages import shown, warn
from gslfast.tables.table import Table
from gslfast.tables.totals import find_totals

Labels = tuple[pd.Index, pd.Index]


def as_table(data: Any, exclude: Any = None) -> Table:
    """`data` as a `Table`. The caller's data is never changed, and stays sparse if it is.

    Masked cells, and NaN cells under `exclude` (a mask or "diagonal"), become the table's `missing`.
    """
    if isinstance(data, str | os.PathLike):
        from gslfast.tables.read import read_table

        return read_table(data)
    if isinstance(data, Table):
        labels = _index(data.rows), _index(data.columns)
        if _is_ready(data.values):
            return checked(replace(data, rows=labels[0], columns=labels[1]))
        return labelled(data.values, labels, data.missing)
    if hasattr(data, "to_pandas"):  # Polars, Arrow, xarray
        data = data.to_pandas()
    if isinstance(data, pd.DataFrame):
        return _from_frame(data, exclude)
    return labelled(data, None, exclude=exclude)


def _index(labels: Any) -> pd.Index:
    """A mapping, such as scikit-learn's vocabulary, gives each label its position."""
    if isinstance(labels, Mapping) and set(labels.values()) == set(range(len(labels))):
        return pd.Index(sorted(labels, key=labels.__getitem__))
    if isinstance(labels, Mapping | Set) or not pd.api.types.is_list_like(labels):
        raise InputError("labels must be a list, or a dictionary from each label to its position, from 0")
    return labels if isinstance(labels, pd.Index) else pd.Index(labels)


def _is_ready(values: Any) -> bool:
    canonical = type(values).__name__ == "csr_array" and values.has_canonical_format
    return (type(values) is np.ndarray or canonical) and values.dtype == np.float64 and values.ndim == 2


def labelled(data: Any, labels: Labels | None, missing: Any = None, exclude: Any = None) -> Table:
    """The checked table of an array, nested list or sparse matrix."""
    if np.ma.isMaskedArray(data):
        data, missing = data.data, np.ma.getmaskarray(data).copy()
    sparse = hasattr(data, "tocoo")
    array = data if sparse else _array(data)
    check_size(array.shape, data.nnz if sparse else None)
    rows, columns = labels or map(pd.RangeIndex, array.shape)
    values = _sparse_floats(array) if sparse else _dense_floats(array, (rows, columns), missing)
    if exclude is not None and not sparse:
        unknown = np.isnan(values) & _mask(exclude, values.shape)
        missing = unknown if missing is None else missing | unknown
    if missing is None or not missing.any():
        return checked(Table(values, rows, columns))
    values[missing] = 0
    return checked(Table(values, rows, columns, missing))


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
            "a table is a nested list, a NumPy array, a DataFrame, a SciPy sparse matrix or the result of "
            f"read_table, with two dimensions, not {type(data).__name__}"
        )
    # NumPy turns every cell into text if one is, which would hide the culprit.
    return np.array(data, dtype=object) if array.dtype.kind in "US" else array


def _dense_floats(array: np.ndarray, labels: Labels, missing: np.ndarray | None) -> np.ndarray:
    if array.dtype.kind in "biuf":
        return np.array(array, dtype=np.float64, order="C")
    if array.dtype.kind != "O":
        raise InputError(f"cells must be real numbers, not {array.dtype}")
    values = np.full(array.shape, np.nan)
    for (row, column), cell in np.ndenumerate(array):
        if cell is None or cell is pd.NA or (missing is not None and missing[row, column]):
            continue
        if not isinstance(cell, Real | Decimal | np.bool_):
            kind = "text" if isinstance(cell, str | bytes) else type(cell).__name__
            hint = "; labels belong in a DataFrame's index (see set_index and pandas.crosstab)" * (
                column == 0
            )
            raise InputError(
                f"{cell_name(*labels, row, column)} is {kind}, not a number: {shown(cell)}{hint}"
            )
        try:
            values[row, column] = float(cell)
        except OverflowError:
            values[row, column] = np.inf
    return values


def _sparse_floats(matrix: Any) -> Any:
    from scipy.sparse import csr_array

    if matrix.dtype.kind not in "biuf":
        raise InputError(f"cells must be real numbers, not {matrix.dtype}")
    # Built from the parts: SciPy's own `astype` sums the caller's duplicates in place, in their narrow type.
    if matrix.format == "csr":
        parts = (matrix.data.astype(np.float64), matrix.indices.copy(), matrix.indptr.copy())
        values = csr_array(parts, shape=matrix.shape)
    else:
        entries = matrix.tocoo()
        values = csr_array((entries.data.astype(np.float64), (entries.row, entries.col)), shape=matrix.shape)
    values.sum_duplicates()
    values.eliminate_zeros()
    return values


def _mask(exclude: Any, shape: tuple[int, ...]) -> Any:
    """The cells that `exclude` names; none if it is unusable, which the fit then reports."""
    if isinstance(exclude, str):
        return np.eye(shape[0], shape[1], dtype=bool) if exclude == "diagonal" else False
    try:
        mask = np.asarray(exclude)
    except ValueError:
        return False
    return mask.astype(bool) if mask.shape == shape and mask.dtype.kind in "biu" else False


def _from_frame(frame: pd.DataFrame, exclude: Any) -> Table:
    check_size(frame.shape, 0)
    corner = str(frame.columns[0])
    if isinstance(frame.index, pd.RangeIndex) and ("\\" in corner or corner == "Unnamed: 0"):
        rows, columns = axis_names("" if corner == "Unnamed: 0" else corner)  # `read_csv` without `index_col`
        frame = frame.set_index(frame.columns[0]).rename_axis(index=rows, columns=columns)
    elif frame.shape[1] == 3 and str(frame.columns[2]).lower() in ("count", "counts", "freq", "frequency"):
        warn("the DataFrame is read as a wide table of three columns; if it has a line per cell, pivot it")
    rows_and_columns = flat_labels(frame.index), flat_labels(frame.columns)
    values = _frame_values(frame, rows_and_columns)
    if all(isinstance(axis, pd.RangeIndex) for axis in rows_and_columns):
        return labelled(values, rows_and_columns, exclude=exclude)
    keep = find_totals(values, rows_and_columns, None, lambda doubt: warn(f"{doubt}; it is kept"))
    return labelled(*without(values, rows_and_columns, keep), exclude=exclude)


def _frame_values(frame: pd.DataFrame, labels: Labels) -> Any:
    kinds = set(frame.dtypes)
    if all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in kinds):
        return _sparse_floats(frame.sparse.to_coo())
    check_size(frame.shape)
    if all(kind.kind in "biuf" for kind in kinds):
        return frame.to_numpy(dtype=np.float64, na_value=np.nan)
    return _dense_floats(frame.to_numpy(dtype=object), labels, None)


def without(values: Any, labels: Labels, keep: tuple[np.ndarray, np.ndarray]) -> tuple[Any, Labels]:
    """The values and labels of the rows and columns in the masks `keep`."""
    if all(mask.all() for mask in keep):
        return values, labels
    return values[keep[0]][:, keep[1]], (labels[0][keep[0]], labels[1][keep[1]])


def flat_labels(index: pd.Index) -> pd.Index:
    """A copy of `index`, with the levels of a MultiIndex joined."""
    if not isinstance(index, pd.MultiIndex):
        return index.copy()
    labels = [" / ".join(str(part) for part in parts if part != "") for parts in index]
    return pd.Index(labels, name=" / ".join(str(name) for name in index.names if name is not None) or None)


def axis_names(corner: str) -> tuple[str | None, str | None]:
    r"""The row and column variables that a corner cell such as `origin\destination` names."""
    rows, _, columns = corner.partition("\\")
    return rows.strip() or None, columns.strip() or None
