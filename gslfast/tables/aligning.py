"""Match the covariates, features and offsets that a user gives to a table's rows, columns or cells."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.covariates import SheetNotes, read_cell_values, read_sheet
from gslfast.tables.label_column import indexed_by_labels
from gslfast.tables.labels import flat_labels, is_numbering, is_unlabelled, label_positions
from gslfast.tables.messages import warn
from gslfast.tables.options import SheetOptions
from gslfast.tables.paths import suffix
from gslfast.tables.read import read_table
from gslfast.tables.table import Table
from gslfast.tables.variables import (
    CellVariable,
    Variables,
    as_variable,
    factor_fault,
    is_factor,
    missing_values,
    stray_text_fault,
)


def line_variables(
    option: str,
    given: Any,
    labels: pd.Index,
    side: str,
    annotations: pd.DataFrame | None = None,
    *,
    check: bool = True,
) -> Variables:
    """Return the covariates or features in `given`, in the order of a table's row or column `labels`.

    `given` is a Series, a DataFrame, an array, a path, `SheetOptions` or a mapping of them, the name of a
    column of `annotations`, or a list of these. `side` is "row" or "column", and `option` is for messages.

    With `check`, missing values and factors that would give a wrong model are refused. Turn it off for the
    values of a saved fit, which must open whatever it holds, and for new lines, which take the fit's levels.
    """
    with _saying_where_options_go("gslfast.read_covariates, or of a mapping with `path`"):
        sources = _frames(option, given, labels, side, annotations)
        frames = [_matched_variables(option, frame, labels, side, check) for frame in sources]
    variables = Variables(pd.concat(frames, axis=1) if len(frames) > 1 else frames[0])
    if check or not variables.frame.columns.is_unique:
        variables.check_names(option)
    # These factors have passed, so a refit that is given this frame accepts them too.
    SheetNotes(factors=[name for name, levels in variables.levels.items() if levels]).attach(variables.frame)
    return variables


def cell_variable(
    option: str, given: Any, rows: pd.Index, columns: pd.Index, *, check: bool = True
) -> CellVariable:
    """Return the numbers, or the factor of text, that `given` has for each cell of a table with these labels.

    `given` is an array, a DataFrame, a `Table`, a path, `SheetOptions` or a mapping of them. A cell may lack
    a value. With `check`, a factor that would give a wrong model is refused; turn it off for a saved fit.
    """
    cells, is_declared = _matched_cells(option, given, rows, columns, may_be_factor=True)
    if cells.dtype.kind in "biuf":
        return CellVariable(cells.astype(np.float64))
    column = pd.Series(cells.ravel(), pd.MultiIndex.from_product([rows, columns]))
    variable = as_variable(column.where(column.notna(), np.nan), option)
    if not isinstance(variable, pd.Categorical):
        return CellVariable(variable.reshape(cells.shape))
    if check and not is_declared:
        fault = stray_text_fault("NAME", column, slice(None)) or factor_fault("NAME", variable, (), "cell")
        if fault:
            with _saying_where_options_go("a mapping with `path`"):
                raise InputError(f"{option} {fault}")
    positions = np.where(variable.isna(), np.nan, variable.codes)
    return CellVariable(positions.reshape(cells.shape), list(variable.categories))


def cell_numbers(option: str, given: Any, rows: pd.Index, columns: pd.Index) -> np.ndarray:
    """Return the (n, m) floats that `given` has for the cells of a table, as `cell_variable` finds them."""
    cells, _ = _matched_cells(option, given, rows, columns, may_be_factor=False)
    try:
        return np.where(pd.isna(cells), np.nan, cells).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} must hold numbers: {error}") from None


def is_sheet(given: Any) -> bool:
    """Say whether `given` is `SheetOptions`, or a mapping of them with a `path`."""
    if isinstance(given, Mapping):
        return isinstance(given.get("path"), str | os.PathLike)
    return isinstance(given, SheetOptions)


def with_mask_read(options: dict[str, Any], table: Table) -> dict[str, Any]:
    """Return the options of a fit with the mask itself in place of a file that `exclude` names."""
    if options.get("exclude", "diagonal") == "diagonal":
        return options
    return options | {"exclude": read_mask(options["exclude"], table)}


def read_mask(path: str | os.PathLike[str], table: Table) -> np.ndarray:
    """Read the cells to exclude from a wide file of 0 and 1, and return them in the table's order."""
    if not os.path.exists(path):
        raise InputError(f"exclude must be 'diagonal' or a file, and there is no file {os.fspath(path)!r}")
    marks = read_table(path, totals="keep")
    source = f"the mask {path}"
    rows = label_positions(marks.rows, table.rows, "row", source)
    columns = label_positions(marks.columns, table.columns, "column", source)
    values = marks.values[rows][:, columns]
    if not np.isin(values.data if marks.is_sparse else values, (0, 1)).all():
        raise InputError(f"{source} must hold only 0 and 1")
    mask = values != 0
    return mask.toarray() if marks.is_sparse else mask


@contextmanager
def _saying_where_options_go(place: str) -> Iterator[None]:
    """Add to an error that advises an option of a sheet where to give it, since the table has namesakes."""
    try:
        yield
    except InputError as error:
        if not any(re.search(rf"`{name}`|\b{name}=", str(error)) for name in SheetOptions.model_fields):
            raise
        raise InputError(f"{error}. These are options of {place}, or flags like --covariates-sheet") from None


def _sheet_options(option: str, given: Any) -> SheetOptions | None:
    """Return the options of the file that `given` names, or None if it holds the values themselves."""
    if isinstance(given, str | os.PathLike):
        given = {"path": given}
    if not is_sheet(given):
        return None
    sheet = SheetOptions(**given) if isinstance(given, Mapping) else given
    if not os.path.exists(os.path.expanduser(sheet.path)):
        raise InputError(f"{option}: there is no file {sheet.path!r}")
    return sheet


def _frames(
    option: str, given: Any, labels: pd.Index, side: str, annotations: pd.DataFrame | None
) -> list[pd.DataFrame]:
    """Return a DataFrame for each of the sources in `given`, not yet matched to the table."""
    if _is_list_of_sources(given, labels, annotations):
        return [frame for each in given for frame in _frames(option, each, labels, side, annotations)]
    if isinstance(given, str) and annotations is not None:
        if given in annotations.columns:
            return [annotations[[given]].set_axis(labels)]
        if not _is_source(given):
            raise InputError(
                f"{option}: {given!r} is neither a file nor one of the table's annotations, "
                f"which are {some_of(annotations.columns) or 'none'}"
            )
    if sheet := _sheet_options(option, given):
        return [read_sheet(sheet)]
    if isinstance(given, pd.DataFrame):
        return [given]
    if hasattr(given, "to_pandas"):  # Polars, Arrow
        return _frames(option, given.to_pandas(), labels, side, annotations)
    try:
        frame = pd.DataFrame(given.toarray() if hasattr(given, "toarray") else given)
    except (TypeError, ValueError) as error:
        raise InputError(f"{option} must be a Series, a DataFrame or an array: {error}") from None
    if isinstance(given, pd.Series):
        frame.attrs = given.attrs
    elif len(frame) == len(labels) and not isinstance(given, Mapping):
        frame = frame.set_axis(labels)
    if is_unlabelled(frame.columns):
        frame = frame.rename(columns=lambda number: f"x{number + 1}")
    return [frame]


def _is_list_of_sources(given: Any, labels: pd.Index, annotations: pd.DataFrame | None) -> bool:
    """Tell a list of Series, files or names from a list that has a value for each line."""
    if not isinstance(given, list | tuple) or not given:
        return False
    if all(isinstance(each, pd.DataFrame | os.PathLike) or is_sheet(each) for each in given):
        return True
    are_texts = all(isinstance(each, str) for each in given)
    if len(given) == len(labels):
        return are_texts and all(
            _is_source(each) or (annotations is not None and each in annotations.columns) for each in given
        )
    return len(given) == 1 or any(map(_is_source, given)) or (are_texts and annotations is not None)


def _is_source(given: Any) -> bool:
    """Say whether an item of a list is a Series, a DataFrame or a file, and not a single value."""
    if isinstance(given, str):  # any other text is a level of a factor
        return os.path.isfile(os.path.expanduser(given)) or suffix(given) == ".parquet"
    return isinstance(given, pd.Series | pd.DataFrame | os.PathLike) or is_sheet(given)


def _matched_variables(
    option: str, frame: pd.DataFrame, labels: pd.Index, side: str, check: bool
) -> pd.DataFrame:
    """Return one source's variables as floats and factors, with a line for each of the table's labels."""
    notes = SheetNotes.of(frame)
    source = f"{option} ({notes.path})" if notes.path else option
    frame = frame.set_axis(flat_labels(frame.columns).map(str), axis=1)
    frame.attrs = {}
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()]
        raise InputError(f"{source} has two columns named {some_of(repeated)}")
    frame = indexed_by_labels(source, frame, notes, labels, side)
    if check:
        frame = _without_copies_of_index(frame)
    if frame.columns.empty and notes.path:
        raise InputError(f"{source} has no variable beside its labels")
    try:
        used = _positions(source, frame.index, labels, side)
    except InputError as error:
        if not notes.path:
            raise
        raise InputError(f"{error}. The file's first line is read as the names of its columns") from None
    lines = frame.iloc[used]
    if all(dtype.kind in "fiu" for dtype in frame.dtypes):
        variables = pd.DataFrame(lines.to_numpy(np.float64, na_value=np.nan), labels, frame.columns)
    else:
        columns = {name: as_variable(column, f"{source} {name!r}") for name, column in lines.items()}
        variables = pd.DataFrame(columns, labels)
    if check:
        _check_variables(source, variables, frame, used, notes, side)
    return variables


def _check_variables(
    source: str,
    variables: pd.DataFrame,
    given: pd.DataFrame,
    used: np.ndarray | slice,
    notes: SheetNotes,
    side: str,
) -> None:
    """Refuse the first unusable variable, with advice that picks all the usable ones."""
    faults = missing_values(variables)
    for name, dtype in variables.dtypes.items():
        if is_factor(dtype) and name not in faults:
            fault = stray_text_fault(name, given[name], used)
            if not fault:
                fault = factor_fault(name, variables[name].array, notes.factors, side)
            if fault:
                faults[name] = fault
    if not faults:
        return
    first = next(iter(faults))
    message = f"{source} {first!r} {faults[first]}"
    if usable := [name for name in variables.columns if name not in faults]:
        picked = usable if len(usable) <= 20 else "[...]"
        message += f". To do without {some_of(list(faults))}, give columns={picked}"
    raise InputError(message)


def _without_copies_of_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop each column of text that only repeats the labels."""
    texts = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
    copies = [name for name in texts if frame[name].tolist() == frame.index.tolist()]
    return frame.drop(columns=copies) if 0 < len(copies) < frame.shape[1] else frame


def _positions(source: str, given: pd.Index, labels: pd.Index, side: str) -> np.ndarray | slice:
    """Return where each of the table's labels stands among the `given` ones."""
    if given.equals(labels):
        return slice(None)
    positions = label_positions(given, labels, side, source)
    # Pandas would align these by label, but its default index cannot be told from no labels at all.
    if (is_unlabelled(given) and _is_shuffled_range(labels)) or (
        is_unlabelled(labels) and _is_shuffled_range(given)
    ):
        warn(
            f"{source} and the table number their {side}s in different orders, and are matched by position; "
            "put both in one order, or give an array if position is meant"
        )
    return positions


def _is_shuffled_range(labels: pd.Index) -> bool:
    """Say whether the labels are 0, 1, 2, ... in another order."""
    if not is_numbering(labels):
        return False
    numbers = pd.to_numeric(labels.map(str))
    return numbers.min() == 0 and not numbers.is_monotonic_increasing


def _matched_cells(
    option: str, given: Any, rows: pd.Index, columns: pd.Index, may_be_factor: bool
) -> tuple[np.ndarray, bool]:
    """Return an (n, m) array of any type in the table's order, and whether `factors` declared it a factor."""
    is_declared = False
    if sheet := _sheet_options(option, given):
        with _saying_where_options_go("a mapping with `path`"):
            given = read_cell_values(sheet, rows, columns, may_be_factor)
        is_declared = bool(sheet.factors)
        option = f"{option} ({sheet.path})"
    elif isinstance(given, Table):
        given = pd.DataFrame(np.asarray(given), given.rows, given.columns)
    if isinstance(given, pd.DataFrame):
        used_rows = _positions(option, flat_labels(given.index), rows, "row")
        used_columns = _positions(option, flat_labels(given.columns), columns, "column")
        given = given.to_numpy()[used_rows][:, used_columns]
    try:
        cells = np.asarray(given.toarray() if hasattr(given, "toarray") else given)
    except ValueError as error:
        raise InputError(f"{option} must be rows of one length: {error}") from None
    if cells.shape != (len(rows), len(columns)):
        raise InputError(f"{option} has shape {cells.shape}, but the table has {len(rows), len(columns)}")
    if cells.dtype.kind in "US":
        cells = cells.astype(str).astype(object)
    if cells.dtype.kind not in "biufO":
        raise InputError(f"{option} must hold real numbers or text, not {cells.dtype}")
    if np.ma.isMaskedArray(given):
        cells = np.where(given.mask, np.nan, cells)
    return cells, is_declared
