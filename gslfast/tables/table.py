"""Hold a table of counts with its labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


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
