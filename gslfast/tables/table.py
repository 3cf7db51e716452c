"""Hold a table of counts with its labels, and check what every table must satisfy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.tables.messages import shown

MAX_SIDE = 20_000_000
MAX_STORED = 1_000_000_000  # the cells of a dense table, or the non-zeros of a sparse one


@dataclass(frozen=True, eq=False)
class Table:
    """Hold counts or probabilities with their labels. All are finite and non-negative, and not all zero."""

    values: Any  # (n, m) float64: a NumPy array or a SciPy `csr_array`
    rows: pd.Index  # its `name` is that of the row variable, or None
    columns: pd.Index
    missing: np.ndarray | None = None  # (n, m), True where a cell is unknown; it holds 0 and is never fitted
    row_annotations: pd.DataFrame | None = None  # what the source knows of each row, such as AnnData's `obs`
    column_annotations: pd.DataFrame | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """Return the numbers of rows and of columns."""
        return self.values.shape

    @property
    def is_sparse(self) -> bool:
        """Say whether `values` is a SciPy sparse array."""
        return not isinstance(self.values, np.ndarray)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Return the table's values as a dense NumPy array."""
        return np.array(self.values.toarray() if self.is_sparse else self.values, dtype=dtype, copy=copy)


def part(table: Table, rows: np.ndarray, columns: np.ndarray) -> Table:
    """Return the part of a table that a mask of its rows and a mask of its columns keep."""
    if rows.all() and columns.all():
        return table
    return Table(
        table.values[rows][:, columns],
        table.rows[rows],
        table.columns[columns],
        None if table.missing is None else table.missing[rows][:, columns],
        None if table.row_annotations is None else table.row_annotations[rows],
        None if table.column_annotations is None else table.column_annotations[columns],
    )


def transposed(table: Table) -> Table:
    """Return a copy of a table with its rows and columns exchanged, labels and annotations included."""
    values = table.values.T.tocsr() if table.is_sparse else table.values.T.copy()
    missing = None if table.missing is None else table.missing.T.copy()
    return Table(values, table.columns, table.rows, missing, table.column_annotations, table.row_annotations)


def check_size(shape: Sequence[int], stored: int | None = None) -> None:
    """Refuse a table that is empty or past the limits. `stored` counts the entries of a sparse one."""
    if len(shape) != 2:
        raise InputError(f"a table has two dimensions, rows and columns, but this has shape {tuple(shape)}")
    rows, columns = map(int, shape)
    if min(rows, columns) < 1:
        raise InputError(f"the table is empty: it has {rows} rows and {columns} columns")
    size = f"the size {rows:,} x {columns:,}"
    if max(rows, columns) > MAX_SIDE:
        raise InputError(f"{size} is too large: the limit is {MAX_SIDE:,} rows or columns")
    if stored is None:
        stored = rows * columns
    if stored > MAX_STORED:
        raise InputError(f"{size} with {stored:,} stored cells is too large: the limit is {MAX_STORED:,}")


def unchecked(values: Any, rows: Any = None, columns: Any = None, **others: Any) -> Table:
    """Build a `Table` and check its size, but not its cells. A side without labels is numbered."""
    check_size(values.shape, getattr(values, "nnz", None))
    sides = []
    for noun, labels, size in zip(("row", "column"), (rows, columns), values.shape, strict=True):
        if labels is not None and len(labels) != size:
            raise InputError(f"there are {len(labels):,} {noun} labels for {size:,} {noun}s")
        sides.append(pd.RangeIndex(size) if labels is None else pd.Index(labels))
    return Table(values, sides[0], sides[1], **others)


def checked(table: Table) -> Table:
    """Return a table as floats, and refuse it unless its labels differ and its cells can be counts.

    They must be finite, non-negative and not all zero. Cells that have the right form are not copied.
    """
    check_size(table.shape, 0)
    values = as_floats(table)
    missing = table.missing if table.missing is not None and table.missing.any() else None
    if missing is not None and not table.is_sparse:
        values = np.where(missing, 0, values)
    table = replace(table, values=values, missing=missing)
    cells = values.data if table.is_sparse else values
    with np.errstate(over="ignore", invalid="ignore"):
        total = cells.sum()
    if not math.isfinite(total) or cells.min(initial=0) < 0:
        raise InputError(_describe_bad_cell(table, cells))
    if total == 0:
        raise InputError("the table is all zero: every cell is 0, so there is nothing to fit")
    _check_distinct(table.rows, "row")
    _check_distinct(table.columns, "column")
    return table


def as_floats(table: Table) -> Any:
    """Return the cells as float64, in a C-ordered array or a canonical `csr_array`. None becomes NaN."""
    values = table.values
    if values.dtype.kind not in "biufO":
        raise InputError(f"cells must be real numbers, not {values.dtype}")
    if table.is_sparse:
        return _sparse_floats(values)
    if values.dtype.kind == "O":
        return _object_floats(table)
    return np.ascontiguousarray(values, dtype=np.float64)


def with_valid_indices(matrix: Any) -> Any:
    """Check the indices of a sparse matrix, which SciPy's compiled code trusts, and return any matrix."""
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError("indptr decreases")
    return matrix


def number_fault(value: float) -> str:
    """Say, as the end of a sentence, why a NaN, an infinite or a negative number cannot be a cell."""
    if math.isnan(value):
        return "is NaN (missing)"
    if math.isinf(value):
        return f"is infinite ({value:g}); cells must be finite"
    return f"is negative ({value:g}); cells must be at least 0"


def _check_distinct(labels: pd.Index, noun: str) -> None:
    """Refuse a label that occurs twice, and name both of its positions."""
    if labels.is_unique:
        return
    codes, _ = labels.factorize(use_na_sentinel=False)
    second = labels.duplicated().argmax()
    first = (codes == codes[second]).argmax()
    raise InputError(
        f"duplicate {noun} label {shown(labels[first])}, on {noun}s number {first + 1} and {second + 1}"
    )


def _object_floats(table: Table) -> np.ndarray:
    """Convert Python objects to floats one by one, and name the first that is no number."""
    floats = np.full(table.shape, np.nan)
    for (row, column), cell in np.ndenumerate(table.values):
        if cell is None or cell is pd.NA or (table.missing is not None and table.missing[row, column]):
            continue
        if not isinstance(cell, Real | Decimal | np.bool_):
            kind = "text" if isinstance(cell, str | bytes) else type(cell).__name__
            message = f"{_cell_name(table, row, column)} is {kind}, not a number: {shown(cell)}"
            if column == 0:
                message += "; labels belong in a DataFrame's index (see set_index and crosstab)"
            raise InputError(message)
        try:
            floats[row, column] = float(cell)
        except OverflowError:
            floats[row, column] = np.inf
    return floats


def _sparse_floats(matrix: Any) -> Any:
    """Convert any sparse matrix to a float64 `csr_array` without duplicates or stored zeros."""
    from scipy.sparse import csr_array, safely_cast_index_arrays  # a dense table does without SciPy

    # Built from the parts: SciPy's own `astype` sums the caller's duplicates in place, in their narrow type.
    if matrix.format in ("csr", "csc"):
        parts = (matrix.data.astype(np.float64, copy=False), matrix.indices, matrix.indptr)
        values = csr_array(type(matrix)(parts, shape=matrix.shape))
    else:
        entries = matrix.tocoo()
        values = csr_array((entries.data.astype(np.float64, copy=False), entries.coords), shape=matrix.shape)
    if not (values.has_canonical_format and values.data.all()):
        values = values.copy()
        values.sum_duplicates()
        values.eliminate_zeros()
    values.indices, values.indptr = safely_cast_index_arrays(values)  # int32 saves a quarter of the memory
    return values


def _cell_name(table: Table, row: int, column: int) -> str:
    """Name a cell for a message, by its row label and its column label."""
    return f"the cell in row {shown(table.rows[row])}, column {shown(table.columns[column])}"


def _describe_bad_cell(table: Table, cells: np.ndarray) -> str:
    """Name the first of a table's stored `cells` that cannot be a count, and say why."""
    is_bad = ~(np.isfinite(cells) & (cells >= 0)).ravel()
    if not is_bad.any():
        return "the cells are too large: their sum overflows; divide the table by a constant"
    first = int(is_bad.argmax())
    if table.is_sparse:
        row = int(np.searchsorted(table.values.indptr, first, side="right")) - 1
        column = table.values.indices[first]
    else:
        row, column = divmod(first, table.shape[1])
    message = f"{_cell_name(table, row, column)} {number_fault(cells.flat[first])}"
    if np.isnan(cells.flat[first]):
        message += "; fill it in, or leave it out with `exclude` or, for a file, empty_cells='missing'"
    if is_bad.sum() > 1:
        message += f" ({is_bad.sum():,} cells are unusable in all)"
    return message
