"""Read layers, in any of their forms, as tables that have the same rows and columns in the same order."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.text import some_of, suggestion
from gslfast.tables.convert import as_table
from gslfast.tables.labels import is_unlabelled
from gslfast.tables.layouts.totals import find_sums, hints_at_total
from gslfast.tables.read import read_frame, read_table
from gslfast.tables.table import Table

MAX_CELLS = 5_000_000  # in all layers together


def layer_tables(layers: Any, variables: Sequence[Any] | None, exclude: Any) -> tuple[pd.Index, list[Table]]:
    """Return the names and dense tables of layers given as an array, a mapping, or a long frame or file."""
    if isinstance(layers, pd.DataFrame):
        names, tables = _from_long(layers, variables)
    elif isinstance(layers, str | os.PathLike):
        frame = read_frame(layers)
        with _errors_of(str(layers)):
            names, tables = _from_long(frame, variables)
    elif variables is not None:
        raise InputError(
            "variables names the columns of a long DataFrame or file, and the layers are neither"
        )
    else:
        names, tables = _from_tables(layers, exclude)
    if len(tables) < 2:
        raise InputError(f"fit_layers needs at least two layers, not {len(tables)}; use fit for one table")
    return names, tables


def _from_tables(layers: Any, exclude: Any) -> tuple[pd.Index, list[Table]]:
    """Convert a mapping, list or array of tables, and put each in the order of the first."""
    if isinstance(layers, Mapping):
        names = pd.Index(list(layers), name="layer", tupleize_cols=False)
        given = list(layers.values())
    elif isinstance(layers, list | tuple) or np.ndim(layers) == 3:
        names = pd.RangeIndex(len(layers), name="layer")
        given = list(layers)
    else:
        raise InputError(
            "the layers must be an array (layers, rows, columns), a dictionary from names to tables, or a "
            "long DataFrame or file with variables=[layer, row, column, count]"
        )
    has_mask_for_each = np.ndim(exclude) == 3 and len(exclude) == len(given)
    tables = []
    for number, name in enumerate(names):
        with _errors_of(f"layer {name!r}"):
            tables.append(as_table(given[number], exclude[number] if has_mask_for_each else exclude))
    _check_size(sum(table.shape[0] * table.shape[1] for table in tables))
    for name, table in zip(names[1:], tables[1:], strict=True):
        _check_same_labels(name, "rows", table.rows, tables[0].rows)
        _check_same_labels(name, "columns", table.columns, tables[0].columns)
    return names, [_aligned(table, tables[0]) for table in tables]


def _check_same_labels(name: Any, side: str, own: pd.Index, first: pd.Index) -> None:
    """Refuse a layer that lacks the first layer's labels or, if either has none, its size."""
    if is_unlabelled(own) or is_unlabelled(first):
        if len(own) != len(first):
            raise InputError(f"layer {name!r} has {len(own)} {side}, and the first has {len(first)}")
    elif not own.equals(first) and len(odd := own.map(str).symmetric_difference(first.map(str))):
        raise InputError(
            f"layer {name!r} and the first must have the same {side}; only one has {some_of(odd)}"
        )


def _from_long(frame: pd.DataFrame, variables: Sequence[Any] | None) -> tuple[pd.Index, list[Table]]:
    """Tabulate each layer of a long frame. Without a count, each line is one observation."""
    if variables is None or isinstance(variables, str) or not 3 <= len(set(variables)) == len(variables) <= 4:
        raise InputError(
            f"give variables=[layer, row, column, count], as different ones of {some_of(frame.columns)}; "
            "leave out the count if each line is one observation"
        )
    for name in variables:
        _check_filled(frame, name)
    layer, *others = variables
    other_names = [str(name) for name in others]
    # The further columns are there to be checked for several units, and for totals.
    whole = read_table(frame.drop(columns=layer).reset_index(drop=True), variables=other_names)
    is_categorical = isinstance(frame[layer].dtype, pd.CategoricalDtype)
    groups = dict(list(frame[others].groupby(frame[layer], sort=is_categorical, observed=True)))
    _check_size(len(groups) * whole.shape[0] * whole.shape[1])
    tables = []
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # the whole has given them
        for name, lines in groups.items():
            with _errors_of(f"layer {name!r}"):
                tables.append(_aligned(read_table(lines, variables=other_names, totals="keep"), whole))
    names = pd.Index(list(groups), name=layer, tupleize_cols=False)
    _check_no_total(names, tables)
    return names, tables


def _check_filled(frame: pd.DataFrame, name: Any) -> None:
    """Refuse a column that the frame lacks, or that is empty on some line."""
    if name not in frame.columns:
        raise InputError(f"there is no column {name!r}; {suggestion(name, map(str, frame.columns))}")
    lines = np.flatnonzero(frame[name].isna() | (frame[name] == "")) + 1
    if len(lines):
        raise InputError(
            f"{name!r} is missing in {len(lines):,} of the lines of data: {some_of(lines.tolist())}"
        )


def _check_no_total(names: pd.Index, tables: list[Table]) -> None:
    """Refuse a layer of a long frame that is the sum of other layers, as "both sexes" is."""
    counts = np.array([table.values.ravel() for table in tables])
    if sums := find_sums(counts, hints_at_total(names)):
        raise InputError(
            f"the lines hold a total ({some_of(names[list(sums)])}) beside its parts, by their "
            f"{names.name!r}; leave those lines out or, to fit them all, give a table for each layer"
        )


def _aligned(table: Table, template: Table) -> Table:
    """Return a dense table with the template's rows and columns, and 0 in those that it lacks."""
    cells = np.ix_(_positions(table.rows, template.rows), _positions(table.columns, template.columns))
    # The position −1 picks the empty row or column that is added at the end.
    values = np.pad(np.asarray(table), (0, 1))[cells]
    missing = None if table.missing is None else np.pad(table.missing, (0, 1))[cells]
    return replace(template, values=values, missing=missing)


def _positions(own: pd.Index, wanted: pd.Index) -> np.ndarray:
    """Return where each wanted label stands among a layer's own, or −1; by position if unlabelled."""
    if is_unlabelled(own) or is_unlabelled(wanted) or own.equals(wanted):
        return np.arange(len(own))
    return own.map(str).get_indexer(wanted.map(str))


@contextmanager
def _errors_of(source: str) -> Iterator[None]:
    """Begin the message of any `InputError` in the block with `source`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {str(error).removeprefix('the DataFrame: ')}") from None


def _check_size(cells: int) -> None:
    """Refuse layers that have too many cells in all."""
    if cells > MAX_CELLS:
        raise InputError(f"fit_layers takes up to {MAX_CELLS:,} cells in all, not {cells:,}")
