"""Given values, from memory or a file, in the order of a table's rows and columns."""

import os
import warnings
from collections.abc import Mapping
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError, InputWarning
from gslfast.options import BUILT_IN_CELL_COVARIATES
from gslfast.tables.matching import is_unlabelled, label_positions
from gslfast.tables.table import Table
from gslfast.text import some_of


def line_values(
    option: str, given: Any, labels: pd.Index, side: str, annotations: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Covariates or features, as columns of floats and of categories."""
    frame = _in_order(option, _as_frame(option, given, labels, side, annotations), labels, side)
    if not frame.columns.is_unique:
        raise InputError(
            f"{option} has two columns named {some_of(frame.columns[frame.columns.duplicated()])}"
        )
    if frame.shape[1] > 8 and all(dtype.kind in "fiu" for dtype in frame.dtypes):
        return pd.DataFrame(frame.to_numpy(np.float64, na_value=np.nan), labels, frame.columns.map(str))
    return pd.DataFrame({str(name): _typed(option, name, each) for name, each in frame.items()}, labels)


def cell_values(option: str, given: Any, rows: pd.Index, columns: pd.Index) -> np.ndarray:
    """An n × m array of floats."""
    if isinstance(given, str | os.PathLike):
        given = _read(option, given, rows, "row")
    elif isinstance(given, Table):
        given = pd.DataFrame(np.asarray(given), given.rows, given.columns)
    if isinstance(given, pd.DataFrame):
        given = _in_order(option, given, rows, "row")
        if not given.columns.equals(columns):
            given = _in_order(option, given.T, columns, "column").T
    try:
        values = np.array(given.toarray() if hasattr(given, "toarray") else given, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} must hold numbers: {error}") from None
    if values.shape != (len(rows), len(columns)):
        raise InputError(f"{option} has shape {values.shape}, but the table has {len(rows), len(columns)}")
    return np.where(given.mask, np.nan, values) if isinstance(given, np.ma.MaskedArray) else values


def cell_covariates(given: Any, rows: pd.Index, columns: pd.Index) -> dict[str, np.ndarray]:
    """By name. A file's is that of the file."""
    named = {}
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, str | os.PathLike):
            each = {Path(each).stem: each}
        if not isinstance(each, Mapping):
            raise InputError(
                "cell_covariates must map a name to each covariate's values, as in {'distance': matrix}, "
                f"or be one or more of {', '.join(BUILT_IN_CELL_COVARIATES)}"
            )
        for name, values in each.items():
            if str(name) in named:
                raise InputError(f"cell_covariates has two named {str(name)!r}")
            if isinstance(values, str) and values in BUILT_IN_CELL_COVARIATES:
                values = _built_in(values, rows, columns)
            named[str(name)] = cell_values(f"cell_covariates {str(name)!r}", values, rows, columns)
    return named


def check_paired(option: str, rows: pd.Index, columns: pd.Index) -> None:
    """Row x and column x are paired by position, which is wrong if a label stands at two positions."""
    if is_unlabelled(rows) or is_unlabelled(columns):
        return
    places = {str(label): place for place, label in enumerate(columns)}
    for place, label in enumerate(map(str, rows)):
        if places.get(label, place) != place:
            raise InputError(
                f"{option} needs rows and columns in one order, but {label!r} is row {place + 1} and "
                f"column {places[label] + 1}; spell and order the classes alike on both sides or, "
                "to pair them by position, give a table without labels"
            )


def _built_in(name: str, rows: pd.Index, columns: pd.Index) -> np.ndarray:
    i, j = np.ogrid[1 : len(rows) + 1, 1 : len(columns) + 1]
    if name == "uniform":
        return i * j
    if len(rows) != len(columns):
        raise InputError(f"cell_covariates={name!r} needs a square table, not {len(rows)} x {len(columns)}")
    check_paired(f"cell_covariates={name!r}", rows, columns)
    return np.abs(i - j) if name == "distance" else i == j


def _as_frame(
    option: str, given: Any, labels: pd.Index, side: str, annotations: pd.DataFrame | None
) -> pd.DataFrame:
    names = [given] if isinstance(given, str) else given
    if annotations is not None and isinstance(names, list | tuple) and isinstance(next(iter(names), 0), str):
        if all(name in annotations.columns for name in names):
            return annotations[list(names)]
        if len(names) != len(labels) and not os.path.exists(names[0]):
            unknown = [name for name in names if name not in annotations.columns]
            raise InputError(
                f"{option}: {some_of(unknown)} is neither a file nor one of the table's annotations, "
                f"which are {some_of(annotations.columns) or 'none'}"
            )
    several = isinstance(given, list | tuple) and 0 < len(given) != len(labels)
    if several and (len(given) == 1 or all(map(_is_source, given))):
        return pd.concat([line_values(option, each, labels, side) for each in given], axis=1)
    if isinstance(given, str | os.PathLike):
        return _read(option, given, labels, side)
    if isinstance(given, pd.DataFrame):
        return given
    try:
        frame = pd.DataFrame(given.toarray() if hasattr(given, "toarray") else given)
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} must be a Series, a DataFrame or an array: {error}") from None
    if len(frame) == len(labels) and not isinstance(given, pd.Series | Mapping):
        frame = frame.set_axis(labels)
    return frame.rename(columns=lambda number: f"x{number + 1}") if is_unlabelled(frame.columns) else frame


def _is_source(given: Any) -> bool:
    if isinstance(given, str):  # or else the level of a factor
        return os.path.isfile(os.path.expanduser(given))
    return isinstance(given, pd.Series | pd.DataFrame | os.PathLike)


def _read(option: str, path: Any, labels: pd.Index, side: str) -> pd.DataFrame:
    """The first of several columns holds the labels."""
    from gslfast.tables.read import read_frame

    if not os.path.exists(os.path.expanduser(path)):
        raise InputError(f"{option}: there is no file {os.fspath(path)!r}")
    frame = read_frame(path)
    if frame.shape[1] == 1:
        return frame.set_axis(labels if len(frame) == len(labels) else pd.RangeIndex(len(frame)))
    given = pd.Index(frame.iloc[:, 0])
    if given.dtype.kind in "fiu" and not is_unlabelled(labels):  # the table may spell 1.0 as "01"
        spelling = dict(zip(pd.to_numeric(labels.map(str), errors="coerce"), labels, strict=True))
        given = pd.Index([spelling.get(number, f"{number:.15g}") for number in given])
    elif given.dtype.kind in "fiu" and (np.diff(given) != 1).any():
        message = (
            f"the first column of {path}, {frame.columns[0]!r}, is taken for labels; the table has none, so "
            f"{option} is matched by position"
        )
        warnings.warn(message, InputWarning, stacklevel=2)
    try:
        return _in_order(option, frame.iloc[:, 1:].set_axis(given), labels, side).set_axis(labels)
    except InputError as error:
        raise InputError(
            f"{error}. In {path} the first line must hold names, and the first column labels"
        ) from None


def _in_order(option: str, frame: pd.DataFrame, labels: pd.Index, side: str) -> pd.DataFrame:
    if frame.index.equals(labels):
        return frame
    if not (is_unlabelled(labels) or frame.index.is_unique):
        raise InputError(f"{option} has a {side} twice: {some_of(frame.index[frame.index.duplicated()])}")
    positions = label_positions(frame.index, labels, side, option)
    # Pandas would align these by label, but its default index cannot be told from no labels at all.
    if any(
        is_unlabelled(one) and _is_shuffled_range(other) for one, other in permutations([frame.index, labels])
    ):
        message = (
            f"{option} and the table number their {side}s in different orders, and are matched by position; "
            "put both in one order, or give an array if position is meant"
        )
        warnings.warn(message, InputWarning, stacklevel=2)
    return frame.iloc[positions]


def _is_shuffled_range(labels: pd.Index) -> bool:
    if not str(labels[0]).isdigit():
        return False
    spelt, numbers = list(map(str, labels)), list(map(str, range(len(labels))))
    return spelt != numbers and set(spelt) == set(numbers)


def _typed(option: str, name: Any, column: pd.Series) -> Any:
    """Text is a factor, whose levels are in sorted order."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.remove_unused_categories()
    if column.dtype == object:
        column = column.infer_objects()
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "cmM":
        raise InputError(f"{option} {name!r} must hold real numbers or text, not {column.dtype}")
    text = column.map(str, na_action="ignore").where(lambda each: each != "")
    numbers = pd.to_numeric(text, errors="coerce")
    if numbers.nunique() > 1 and (stray := text[numbers.isna() & text.notna()]).size:
        mixture = f"{option} {name!r} holds numbers, but {stray.iloc[0]!r} for {some_of(stray.index)}"
        if numbers.nunique() > max(len(text) // 2, 2) or (numbers % 1 > 0).any():
            raise InputError(f"{mixture}; if it is a factor, make it categorical")
        warnings.warn(f"{mixture}, so it is taken for a factor", InputWarning, stacklevel=2)
    return pd.Categorical(text)
