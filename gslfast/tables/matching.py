"""Lining a second table up with the first by its labels."""

import os
import warnings
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError, InputWarning
from gslfast.tables.read import read_table
from gslfast.tables.table import Table
from gslfast.text import some_of


def is_unlabelled(labels: pd.Index) -> bool:
    return isinstance(labels, pd.RangeIndex) and labels.start == 0


def label_positions(
    given: pd.Index, wanted: pd.Index, side: str, source: str, partial: bool = False
) -> np.ndarray:
    """Where each of a table's `wanted` labels stands among the `given` ones; by position if unlabelled.

    If `partial`, some may be absent, and get −1.
    """
    if is_unlabelled(given) or is_unlabelled(wanted):
        if len(given) != len(wanted):
            raise InputError(f"{source} must have the table's {len(wanted)} {side}s, not {len(given)}")
        return np.arange(len(wanted))
    if given.equals(wanted):
        return np.arange(len(wanted))
    positions = pd.Index(map(str, given)).get_indexer(list(map(str, wanted)))
    absent = positions < 0
    if absent.all() or (absent.any() and not partial):
        raise InputError(f"{source} must have every {side} of the table; absent: {some_of(wanted[absent])}")
    if absent.any():
        warnings.warn(
            f"{side}s absent from {source} count as zero: {some_of(wanted[absent])}", InputWarning, 4
        )
    if len(unknown := given.delete(positions[~absent])):
        warnings.warn(
            f"left out of {source}, as not {side}s of the table: {some_of(unknown)}", InputWarning, 4
        )
    return positions


def with_mask_read(options: dict[str, Any], table: Table) -> dict[str, Any]:
    """The flags of a fit, with the mask itself where `exclude` names a file."""
    if options.get("exclude", "diagonal") == "diagonal":
        return options
    return options | {"exclude": read_mask(options["exclude"], table)}


def read_mask(path: str | os.PathLike[str], table: Table) -> np.ndarray:
    """The option `exclude` from a file: a wide table with 1 in each cell to leave out, and 0 elsewhere."""
    if not os.path.exists(path):
        raise InputError(f"exclude must be 'diagonal' or a file, and there is no file {os.fspath(path)!r}")
    marks, source = read_table(path, totals="keep"), f"the mask {path}"
    rows = label_positions(marks.rows, table.rows, "row", source)
    columns = label_positions(marks.columns, table.columns, "column", source)
    values = marks.values[rows][:, columns]
    if not np.isin(values.data if marks.is_sparse else values, (0, 1)).all():
        raise InputError(f"{source} must hold only 0 and 1")
    return (values != 0).toarray() if marks.is_sparse else values != 0
