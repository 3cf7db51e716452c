"""Turn the options that a user gives into the terms of a model."""

from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.options import Options
from gslfast.model.masks import excluded_cells
from gslfast.model.terms import cell_covariates, covariates, features, offset
from gslfast.model.terms.request import Request
from gslfast.tables.table import Table

# In the order in which they are made. Each leaves out what the earlier ones already hold.
_TERM_MODULES = (offset, covariates, cell_covariates, features)


def with_terms(
    options: Options, table: Table | tuple[Any, Any], excluded: Any = None, *, check: bool = True
) -> Options:
    """Return the options with `terms` for this table, or for all tables with these sizes or labels.

    Paths and names give way to the values themselves. `excluded` is (cells, 2), and by default `exclude`.
    A saved fit turns `check` off, so that it opens even if a new fit would refuse its factors.
    """
    if not options.asks_for_terms:
        return options
    sizes = (table.rows, table.columns) if isinstance(table, Table) else table
    rows, columns = (each if isinstance(each, pd.Index) else pd.RangeIndex(each) for each in sizes)
    if excluded is None:
        shared_mask = options.exclude if np.ndim(options.exclude) < 3 else None
        excluded = excluded_cells(shared_mask, (len(rows), len(columns)))
    labels = {"row": rows, "column": columns}
    if isinstance(table, Table):
        annotations = {"row": table.row_annotations, "column": table.column_annotations}
        used = _used_lines(table, excluded)
    else:
        annotations = dict.fromkeys(labels)
        used = {side: np.ones(len(own), bool) for side, own in labels.items()}

    request = Request(options, labels, annotations, used, excluded, check)
    for module in _TERM_MODULES:
        if (term := module.resolve(request)) is not None:
            request.terms.append(term)
    return options.resolved(tuple(request.terms), **request.values)


def _used_lines(table: Table, excluded: np.ndarray) -> dict[str, np.ndarray]:
    """Return the masks of the rows and of the columns that have a count outside the excluded cells."""
    (n, m), filled = table.shape, table.values > 0
    lost = excluded[np.asarray(filled[tuple(excluded.T)])] if len(excluded) else excluded
    return {
        "row": filled.sum(axis=1) > np.bincount(lost[:, 0], minlength=n),
        "column": filled.sum(axis=0) > np.bincount(lost[:, 1], minlength=m),
    }
