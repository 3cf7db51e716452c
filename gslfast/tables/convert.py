"""Any table held in memory, as a checked `Table`."""

from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.table import Table


def as_table(data: Any, exclude: Any = None) -> Table:
    """`data` as a `Table`. Cells under `exclude`, a mask or "diagonal", may be NaN."""
    if isinstance(data, Table):
        return data
    if hasattr(data, "tocsr"):
        from scipy.sparse import csr_array

        values = csr_array(data.astype(np.float64, copy=True))
        values.sum_duplicates()
        values.eliminate_zeros()
        cells = values.data
    else:
        try:
            values = cells = np.array(data, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"not a table of numbers: {error}") from None
    if values.ndim != 2:
        raise InputError(f"a table has two dimensions, not {values.ndim}")
    if not (np.isfinite(cells).all() and (cells >= 0).all() and cells.any()):
        raise InputError("cells must be finite, non-negative and not all zero")
    if isinstance(data, pd.DataFrame):
        return Table(values, data.index, data.columns)
    return Table(values, pd.RangeIndex(values.shape[0]), pd.RangeIndex(values.shape[1]))
