"""What every table must satisfy, wherever it came from."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.messages import shown
from gslfast.tables.table import Table

MAX_SIDE = 20_000_000
MAX_STORED = 1_000_000_000  # the cells of a dense table, or the non-zeros of a sparse one
MAX_TEXT_BYTES = 2_000_000_000  # Arrow's strings have 32-bit offsets


def check_size(shape: Sequence[int], stored: int | None = None) -> None:
    """Refuse a size before memory is spent on it. `stored` counts the entries of a sparse table."""
    if len(shape) != 2:
        raise InputError(f"a table has two dimensions, rows and columns, but this has shape {tuple(shape)}")
    rows, columns = map(int, shape)
    if min(rows, columns) < 1:
        raise InputError(f"the table is empty: it has {rows} rows and {columns} columns")
    size = f"the size {rows:,} x {columns:,}"
    if max(rows, columns) > MAX_SIDE:
        raise InputError(f"{size} is too large: the limit is {MAX_SIDE:,} rows or columns")
    stored = rows * columns if stored is None else stored
    if stored > MAX_STORED:
        raise InputError(f"{size} with {stored:,} stored cells is too large: the limit is {MAX_STORED:,}")


def checked(table: Table) -> Table:
    """`table`, if its cells are finite, non-negative and not all zero, and its labels distinct."""
    cells = table.values.data if table.is_sparse else table.values
    with np.errstate(over="ignore", invalid="ignore"):
        total = cells.sum()
    if not math.isfinite(total) or cells.min(initial=0) < 0:
        raise InputError(_bad_cell(table, cells))
    if total == 0:
        raise InputError("the table is all zero: every cell is 0, so there is nothing to fit")
    _check_labels(table.rows, "row", table.shape[0])
    _check_labels(table.columns, "column", table.shape[1])
    return table


def fault(value: float) -> str:
    """Why a number cannot be a cell."""
    if math.isnan(value):
        return "is NaN (missing)"
    if math.isinf(value):
        return f"is infinite ({value:g}); cells must be finite"
    return f"is negative ({value:g}); cells must be at least 0"


def cell_name(rows: pd.Index, columns: pd.Index, row: int, column: int) -> str:
    return f"the cell in row {shown(rows[row])}, column {shown(columns[column])}"


def _bad_cell(table: Table, cells: np.ndarray) -> str:
    bad = ~(np.isfinite(cells) & (cells >= 0)).ravel()
    if not bad.any():
        return "the cells are too large: their sum overflows; divide the table by a constant"
    first = int(bad.argmax())
    if table.is_sparse:
        row = int(np.searchsorted(table.values.indptr, first, side="right")) - 1
        column = table.values.indices[first]
    else:
        row, column = divmod(first, table.shape[1])
    message = f"{cell_name(table.rows, table.columns, row, column)} {fault(cells.flat[first])}"
    if np.isnan(cells.flat[first]):
        message += "; fill it in, or leave it out with `exclude` or, for a file, empty_cells='missing'"
    return message + (f" ({bad.sum():,} cells are unusable in all)" if bad.sum() > 1 else "")


def _check_labels(labels: pd.Index, axis: str, size: int) -> None:
    if len(labels) != size:
        raise InputError(f"there are {len(labels):,} {axis} labels for {size:,} {axis}s")
    if not labels.is_unique:
        codes = labels.factorize(use_na_sentinel=False)[0]
        first, second = np.flatnonzero(codes == codes[labels.duplicated().argmax()])[:2]
        raise InputError(
            f"duplicate {axis} label {shown(labels[first])}, on {axis}s number {first + 1} and {second + 1}"
        )
