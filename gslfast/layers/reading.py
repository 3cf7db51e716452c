"""The layers, in any of their forms, as tables with the same rows and columns in the same order."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError, InputWarning
from gslfast.model.masks import exclusion_mask
from gslfast.tables.convert import as_table
from gslfast.tables.labels import is_unlabelled
from gslfast.tables.read import read_frame, read_table
from gslfast.tables.table import Table
from gslfast.text import some_of, suggestion

MAX_CELLS = 5_000_000  # in all layers together


def layer_tables(layers: Any, variables: Sequence[Any] | None, exclude: Any) -> tuple[pd.Index, list[Table]]:
    """The layers' names, and their dense tables."""
    if isinstance(layers, pd.DataFrame):
        names, tables = _from_long(layers, variables)
    elif isinstance(layers, str | os.PathLike):
        frame = read_frame(layers)
        try:
            names, tables = _from_long(frame, variables)
        except InputError as error:
            raise InputError(f"{layers}: {str(error).replace('the DataFrame: ', '')}") from None
    elif variables is not None:
        raise InputError(
            "variables names the columns of a long DataFrame or file, and the layers are neither"
        )
    else:
        names, tables = _from_tables(layers, exclude)
    if len(tables) < 2:
        raise InputError(f"fit_layers needs at least two layers, not {len(tables)}; use fit for one table")
    return names, tables


def excluded_mask(exclude: Any, tables: list[Table]) -> np.ndarray:
    """(layers, n, m), with the unknown cells too. `exclude` is for all layers, or has a mask for each."""
    shape = len(tables), *tables[0].shape
    mask = np.broadcast_to(exclusion_mask(exclude, shape[1:], shape), shape).copy()
    for own, table in zip(mask, tables, strict=True):
        own |= False if table.missing is None else table.missing
    return mask


def _from_tables(layers: Any, exclude: Any) -> tuple[pd.Index, list[Table]]:
    if isinstance(layers, Mapping):
        names, given = pd.Index(list(layers), name="layer", tupleize_cols=False), list(layers.values())
    elif isinstance(layers, list | tuple) or np.ndim(layers) == 3:
        names, given = pd.RangeIndex(len(layers), name="layer"), list(layers)
    else:
        raise InputError(
            "the layers must be an array (layers, rows, columns), a dictionary from names to tables, or a "
            "long DataFrame or file with variables=[layer, row, column, count]"
        )
    masks = exclude if np.ndim(exclude) == 3 and len(exclude) == len(given) else [exclude] * len(given)
    tables = [
        _named(name, as_table, table, mask) for name, table, mask in zip(names, given, masks, strict=True)
    ]
    _check_size(sum(table.shape[0] * table.shape[1] for table in tables))
    for name, table in zip(names[1:], tables[1:], strict=True):
        for side, own, first in (
            ("rows", table.rows, tables[0].rows),
            ("columns", table.columns, tables[0].columns),
        ):
            if is_unlabelled(own) or is_unlabelled(first):
                if len(own) != len(first):
                    raise InputError(f"layer {name!r} has {len(own)} {side}, and the first has {len(first)}")
            elif not own.equals(first) and len(odd := own.map(str).symmetric_difference(first.map(str))):
                raise InputError(
                    f"layer {name!r} and the first must have the same {side}; only one has {some_of(odd)}"
                )
    return names, [_aligned(table, tables[0]) for table in tables]


def _from_long(frame: pd.DataFrame, variables: Sequence[Any] | None) -> tuple[pd.Index, list[Table]]:
    """A combination without a line counts as 0. Without a count, each line is one observation."""
    if variables is None or isinstance(variables, str) or not 3 <= len(set(variables)) == len(variables) <= 4:
        raise InputError(
            f"give variables=[layer, row, column, count], as different ones of {some_of(frame.columns)}; "
            "leave out the count if each line is one observation"
        )
    for name in variables:
        if name not in frame.columns:
            raise InputError(f"there is no column {name!r}; {suggestion(name, map(str, frame.columns))}")
        if len(lines := np.flatnonzero(frame[name].isna() | (frame[name] == "")) + 1):
            raise InputError(
                f"{name!r} is missing in {len(lines):,} of the lines of data: {some_of(lines.tolist())}"
            )
    layer, *others = variables
    ordered = isinstance(frame[layer].dtype, pd.CategoricalDtype)
    parts = dict(list(frame[others].groupby(frame[layer], sort=ordered, observed=True)))
    spelt = [str(name) for name in others]
    whole = read_table(frame[others], variables=spelt)
    _check_size(len(parts) * whole.shape[0] * whole.shape[1])
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # the whole has given them
        tables = [
            _named(name, read_table, part, variables=spelt, totals="keep") for name, part in parts.items()
        ]
    return pd.Index(list(parts), name=layer, tupleize_cols=False), [
        _aligned(table, whole) for table in tables
    ]


def _aligned(table: Table, template: Table) -> Table:
    """The table with the template's rows and columns. Those that it lacks hold 0."""
    places = [
        np.arange(len(own))
        if is_unlabelled(own) or is_unlabelled(wanted) or own.equals(wanted)
        else own.map(str).get_indexer(wanted.map(str))
        for own, wanted in ((table.rows, template.rows), (table.columns, template.columns))
    ]
    values, missing = (
        each if each is None else np.pad(each, (0, 1))[np.ix_(*places)]
        for each in (np.asarray(table), table.missing)
    )
    return replace(template, values=values, missing=missing)


def _named(name: Any, read: Any, *arguments: Any, **keywords: Any) -> Table:
    try:
        return read(*arguments, **keywords)
    except InputError as error:
        raise InputError(f"layer {name!r}: {error}") from None


def _check_size(cells: int) -> None:
    if cells > MAX_CELLS:
        raise InputError(f"fit_layers takes up to {MAX_CELLS:,} cells in all, not {cells:,}")
