"""A table of counts with its labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Table:
    """Counts or probabilities, every one finite and non-negative, and not all zero."""

    values: Any  # (n, m) float64: a NumPy array or a SciPy `csr_array`
    rows: pd.Index  # its `name` is that of the row variable, or None
    columns: pd.Index
    missing: np.ndarray | None = None  # (n, m), True where a cell is unknown; it holds 0 and is never fitted

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values.toarray() if self.is_sparse else self.values, dtype=dtype, copy=copy)
