"""Read files of covariates: sample sheets, with a line for each row or column, and tables of cell values."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from gslfast.common.errors import InputError
from gslfast.common.text import some_of, suggestion
from gslfast.tables.formats.arrays import load_npy
from gslfast.tables.formats.grid import EMPTY, Grid, intern
from gslfast.tables.labels import flat_labels, is_numbering, is_unlabelled, locate
from gslfast.tables.layouts.counts import read_numbers, typed_column
from gslfast.tables.layouts.outline import find_table
from gslfast.tables.messages import reading, shown
from gslfast.tables.options import FileOptions, ReadOptions, SheetOptions
from gslfast.tables.paths import suffix
from gslfast.tables.read import read_cells, source_name
from gslfast.tables.table import Table, check_size
from gslfast.tables.variables import is_factor

Names = str | Sequence[str]
Reliability = Literal["reliable", "unreliable", "unknown"]  # of a file's storing a number as text


@dataclass(frozen=True)
class SheetNotes:
    """Record, in a DataFrame's `attrs`, what matching a sheet to a table needs to know of its reading."""

    path: str | None = None
    needs_labels: bool = False  # a lone column, or an array, is matched by position
    factors: list[str] = field(default_factory=list)  # those that the user declared
    index_is_chosen: bool = False  # by `label_column`
    index_is_guessed: bool = False  # so that another column may turn out to hold the table's labels
    takes_all_columns: bool = True
    # The columns that `columns` left out and that could hold labels. Each maps the index to its cells.
    unpicked_labels: dict[str, dict[str, str]] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """Return the notes that a frame carries, or empty ones."""
        return cls(**frame.attrs.get("gslfast", {}))

    def attach(self, frame: pd.DataFrame) -> None:
        """Store the notes in a frame as plain values, which pandas can save with it."""
        frame.attrs = {"gslfast": dict(vars(self))}


def read_covariates(
    path: str | os.PathLike[str] | pd.DataFrame,
    sheet: str | None = None,
    columns: Names | None = None,
    factors: Names | None = None,
    label_column: str | int | None = None,
    *,
    cell_range: str | None = None,
    skip_lines: int | None = None,
    decimal: Literal[".", ","] | None = None,
    delimiter: str | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a sample sheet from a file or a DataFrame, for any of the covariate and feature options of a fit.

    `sheet` picks a worksheet, `columns` picks the variables, and `factors` names those whose numbers are
    codes. The index is `label_column`, or else the first column that tells the lines apart; a fit then still
    matches by whichever column holds the table's labels. The other options are those of `read_table`.
    """
    given = {name: value for name, value in locals().items() if name != "path"}
    frame = path if isinstance(path, pd.DataFrame) else None
    return read_sheet(SheetOptions(path=source_name(path), **given), frame)


def read_sheet(options: SheetOptions, frame: pd.DataFrame | None = None) -> pd.DataFrame:
    """Read the variables that the options pick from their file, or from `frame` if one is given."""
    with reading(options.path):
        file_options = _file_options(options)
        cells = _read(options.path, file_options) if frame is None else frame
        if isinstance(cells, pd.DataFrame) and is_unlabelled(cells.columns):
            cells = cells.rename(columns=lambda number: f"x{number + 1}")
        if isinstance(cells, Grid):
            sheet = _sheet_of_grid(cells, file_options.changed(**cells.settled_options), options)
        else:
            sheet = _sheet_of_frame(cells, options)
        return _picked(sheet, options, is_file=frame is None)


def read_cell_values(
    options: SheetOptions, rows: pd.Index, columns: pd.Index, may_be_factor: bool
) -> pd.DataFrame:
    """Read a wide file with a value for each cell of a table that has these labels.

    The file may lack its header, its row labels or both. The values are numbers or, if `may_be_factor`, text.
    """
    with reading(options.path):
        if options.columns is not None or options.label_column is not None:
            raise InputError("`columns` and `label_column` do not apply to a value for each cell")
        file_options = _file_options(options)
        cells = _read(options.path, file_options)
        if isinstance(cells, Grid):
            file_options = file_options.changed(**cells.settled_options)
            body, own_rows, own_columns = _cells_and_labels(cells, file_options, rows, columns)
            values = _cell_values(body, file_options, options.factors, may_be_factor)
            return pd.DataFrame(values, own_rows, own_columns)
        has_label_column = not is_unlabelled(cells.columns) and cells.shape[1] > len(columns)
        if has_label_column and is_unlabelled(cells.index):
            cells = cells.set_index(cells.columns[0])
        return cells.map(_level_name, na_action="ignore") if options.factors else cells


def _file_options(options: SheetOptions) -> ReadOptions:
    """Return those of a sheet's options that split its file into cells, for a file with a header."""
    return ReadOptions(header=True, **{name: getattr(options, name) for name in FileOptions.model_fields})


def _read(path: str, options: ReadOptions) -> Grid | pd.DataFrame:
    """Read a file as a grid or, if it has types of its own or is a stored matrix, as a data frame."""
    if suffix(path) == ".npy":  # unlike a table, it may be a vector, or text
        array = load_npy(Path(path).expanduser())
        if array.ndim not in (1, 2):
            raise InputError(f"the array must have one or two dimensions, not the shape {array.shape}")
        return pd.DataFrame(array)
    cells = read_cells(path, options, mark_text=True)
    if isinstance(cells, Table):
        check_size(cells.shape)
        return pd.DataFrame(np.asarray(cells), cells.rows, cells.columns)
    return cells


def _sheet_of_grid(grid: Grid, file_options: ReadOptions, options: SheetOptions) -> pd.DataFrame:
    """Convert the cells of a text file or a worksheet to columns of numbers, text and factors."""
    grid, qiime_types = _without_comments(grid)
    grid = _below_titles(_data_section(grid), file_options)
    names = grid.line(0)
    if grid.height == 1:
        raise InputError("the file has a header but no lines below it")
    columns = [grid.part(slice(1, None), [place]) for place in range(grid.width)]
    reliability = _reliability_of_types(columns)
    sheet = []
    for name, cells in zip(names, columns, strict=True):
        qiime_type = qiime_types.get(cells.column_numbers[0])
        if not _is_wanted(name, options):  # it may yet hold the labels
            sheet.append(pd.Series(cells.words.spell_or_none(cells.codes[:, 0])))
            continue
        cells.check_no_errors(", or pick the other variables with `columns`")
        if qiime_type == "numeric":
            column = pd.Series(read_numbers(cells, file_options, cells.place)[:, 0])
        elif qiime_type == "categorical":
            column = _as_factor(typed_column(cells, file_options))
        else:
            column = typed_column(cells, file_options)
            if column.dtype.kind in "if" and cells.holds_numbers_as_text():
                column = _retyped(name, column, reliability, options)
            elif column.hasnans and name in (options.factors or ()):  # `none` may be a level beside 1 and 2
                column = pd.Series(cells.words.spell_or_none(cells.codes[:, 0]))
        sheet.append(column)
    return pd.concat(sheet, axis=1, keys=names)


def _reliability_of_types(columns: list[Grid]) -> Reliability:
    """Judge whether a file stores as text only what is text, as R does, or everything, as some exports do."""
    reliability: Reliability = "unknown"
    for cells in columns:
        codes = cells.codes[:, 0]
        if cells.holds_numbers_as_text():
            if _is_measurement(pd.Series(cells.words.rough_numbers(codes))):
                return "unreliable"
        elif cells.words.is_number[codes].all():
            reliability = "reliable"
    return reliability


def _without_comments(grid: Grid) -> tuple[Grid, dict[int, str]]:
    """Drop comments and QIIME's directives, and return the types that QIIME declares by column number."""
    words = grid.words
    is_dropped = words.matches("(?i)^#(q2|sk):")[grid.codes].any(axis=1)
    types = {}
    for line in np.flatnonzero(is_dropped).tolist():
        cells = [cell.lower() for cell in grid.line(line)]
        if any(cell.endswith(":types") for cell in cells):
            types = dict(zip(grid.column_numbers, cells, strict=True))
    if grid.width > 1:
        is_dropped |= words.matches("^#")[grid.codes[:, 0]] & ~grid.codes[:, 1:].any(axis=1)
    return grid.part(~is_dropped), types


def _data_section(grid: Grid) -> Grid:
    """Return the lines under `[Data]` if this is an Illumina sample sheet, and otherwise the whole grid."""
    is_heading = grid.words.matches(r"^\[\w+\]$")[grid.codes[:, 0]] & ~grid.codes[:, 1:].any(axis=1)
    headings = [*np.flatnonzero(is_heading).tolist(), grid.height]
    for start, end in pairwise(headings):
        if grid.text(start, 0).endswith("Data]"):
            return grid.part(slice(start + 1, end))
    return grid


def _below_titles(grid: Grid, options: ReadOptions) -> Grid:
    """Return the header and lines of a file without its titles and notes. R's header lacks a first cell."""
    lacks_one_cell = grid.height > 2 and grid.short_lines.get(grid.line_numbers[0]) == grid.width - 1
    if lacks_one_cell and options.skip_lines is None and grid.codes[0, :-1].all() and grid.codes[1, 0]:
        # A lone cell may as well be a title, unless what stands below it is a value and not a name.
        below = grid.codes[1, 1]
        if grid.width > 2 or grid.words.is_number[below] or below in grid.codes[2:, 1]:
            options = options.changed(skip_lines=0)
    return find_table(grid, options)


def _sheet_of_frame(frame: pd.DataFrame, options: SheetOptions) -> pd.DataFrame:
    """Convert a DataFrame, or a Parquet or Stata file, to columns of numbers, text and factors."""
    columns = [(str(name), frame.iloc[:, place]) for place, name in enumerate(flat_labels(frame.columns))]
    if not is_unlabelled(frame.index):
        index = flat_labels(frame.index)
        name = "" if index.name is None or index.name in frame.columns else str(index.name)
        columns.insert(0, (name, index.to_series()))
    if not columns:
        raise InputError("there are no columns")
    sheet = []
    for name, column in columns:
        column = column.reset_index(drop=True)
        if column.dtype.kind == "M":
            column = column.astype(str).where(column.notna())
        elif name and _is_wanted(name, options) and (numbers := _spelt_numbers(column)) is not None:
            column = _retyped(name, numbers, "reliable", options)
        sheet.append(column)
    return pd.concat(sheet, axis=1, keys=[name for name, _ in columns])


def _spelt_numbers(column: pd.Series) -> pd.Series | None:
    """Return the numbers that a column of text spells, or None if it holds anything else, such as 007."""
    if is_factor(column.dtype) or pd.api.types.infer_dtype(column) != "string":
        return None
    words, [codes] = intern([pa.array(column.astype(object), pa.string(), from_pandas=True)])
    numbers = words.numbers["."][codes]
    if (np.isnan(numbers) & (codes != EMPTY)).any() or words.is_code[codes].any():
        return None
    return pd.Series(numbers)


def _is_wanted(name: str, options: SheetOptions) -> bool:
    """Say whether `columns` picks this variable, as it does all of them by default."""
    return options.columns is None or name in options.columns


def _is_measurement(numbers: pd.Series) -> bool:
    """Say whether numbers have fractions and are mostly different, which the levels of a factor are not."""
    return bool((numbers % 1 > 0).any()) and 2 * numbers.nunique() > numbers.count()


def _retyped(name: str, numbers: pd.Series, reliability: Reliability, options: SheetOptions) -> pd.Series:
    """Decide whether numbers that the file stores as text are a factor, and refuse if that is unclear."""
    if name in (options.factors or ()):
        return _as_factor(numbers)
    level_count = numbers.nunique()
    has_fractions = (numbers % 1 > 0).any()
    if name == options.label_column or options.factors == () or _is_measurement(numbers):
        return numbers
    if level_count == numbers.count() and options.factors is None:
        # These are labels, or else a variable that is refused later.
        return numbers.map(_level_name, na_action="ignore")
    are_believed = reliability == "reliable" or (reliability == "unknown" and not has_fractions)
    if are_believed and level_count <= numbers.count() * 2 / 3:
        return _as_factor(numbers)
    if level_count <= 2 or options.factors:  # two values give one model either way
        return numbers
    raise InputError(
        f"{name!r} holds numbers that are quoted or stored as text, and could be a factor or a number; "
        "give `factors` all the variables that are codes, or factors=[] if none is"
    )


def _as_factor(column: pd.Series) -> pd.Series:
    """Convert a column to a factor. Numbers become levels of text, in order of size."""
    factor = column.astype("category")
    if is_factor(column.dtype) or column.dtype.kind not in "iuf":
        return factor
    return factor.cat.rename_categories(_level_name)


def _level_name(value: Any) -> str:
    """Write a value as a level of a factor, so that 2.0 is "2"."""
    return str(value).removesuffix(".0")


def _picked(sheet: pd.DataFrame, options: SheetOptions, is_file: bool) -> pd.DataFrame:
    """Return the variables that the options pick, with the labels as the index and with `SheetNotes`."""
    names = list(sheet.columns)
    for option in ("columns", "factors"):
        for name in getattr(options, option) or ():
            if name not in names:
                raise InputError(
                    f"{option}: there is no column {shown(name)}; {suggestion(name, filter(None, names))}"
                )
    label_place = _label_place(sheet, options)
    wanted = names if options.columns is None else options.columns
    # A first column without a name holds the labels or the line numbers that R and pandas write.
    places = [
        place
        for place, name in enumerate(names)
        if name in wanted and place != label_place and (name or place > 0)
    ]
    _check_names([names[place] for place in places])
    frame = sheet.iloc[:, sorted(places, key=lambda place: wanted.index(names[place]))]
    factors = [name for name in options.factors or () if name in frame.columns]
    frame = frame.assign(**{name: _as_factor(frame[name]) for name in factors})
    unpicked_labels = {}
    if label_place is not None:
        labels = pd.Index(sheet.iloc[:, label_place].to_numpy(), name=names[label_place] or None)
        frame = frame.set_axis(labels)
        for place, name in enumerate(names):
            is_spare = options.label_column is None and place != label_place and name not in wanted
            if is_spare and _could_be_labels(sheet.iloc[:, place]):
                cells = sheet.iloc[:, place].map(str)
                unpicked_labels[name] = dict(zip(labels.map(str), cells, strict=True))
    SheetNotes(
        path=options.path if is_file else None,
        needs_labels=len(names) > 1 and suffix(options.path) != ".npy",
        factors=factors,
        index_is_chosen=options.label_column is not None,
        index_is_guessed=options.label_column is None and label_place is not None,
        takes_all_columns=options.columns is None,
        unpicked_labels=unpicked_labels,
    ).attach(frame)
    return frame


def _check_names(names: list[str]) -> None:
    """Refuse a variable that has no name, or has the name of another."""
    alternative = "or pick the others with `columns`"
    if "" in names:
        raise InputError(f"a column has no name in the header; name it, {alternative}")
    index = pd.Index(names)
    if not index.is_unique:
        repeated = index[index.duplicated()]
        raise InputError(f"a second column is named {some_of(repeated)}; rename it, {alternative}")


def _label_place(sheet: pd.DataFrame, options: SheetOptions) -> int | None:
    """Return the position of `label_column`, or else of the column that most likely holds the labels."""
    names = list(sheet.columns)
    if (chosen := options.label_column) is not None:
        if chosen in names:
            return names.index(chosen)
        if chosen.isdecimal() and 1 <= int(chosen) <= len(names):
            return int(chosen) - 1
        raise InputError(f"label_column: there is no column {shown(chosen)}; {suggestion(chosen, names)}")
    if len(names) == 1 or suffix(options.path) == ".npy":
        return None
    variables = [*(options.columns or ()), *(options.factors or ())]
    for place, name in enumerate(names):
        column = sheet.iloc[:, place]
        may_be_chosen = name not in variables and (place == 0 or column.dtype.kind == "O")
        if may_be_chosen and _could_be_labels(column):
            return place
    return None


def _could_be_labels(column: pd.Series) -> bool:
    """Say whether a column tells the lines apart, and holds text or whole numbers."""
    filled = column.dropna()
    if column.dtype.kind == "f" and (filled % 1 != 0).any():
        return False
    return 2 * len(filled) > len(column) and filled.is_unique


def _cells_and_labels(
    grid: Grid, options: ReadOptions, rows: pd.Index, columns: pd.Index
) -> tuple[Grid, pd.Index, pd.Index]:
    """Split a wide file into values, row labels and column labels. The table's size shows which it has."""
    filled = grid.part(grid.codes.any(axis=1), grid.codes.any(axis=0))
    first_line = pd.Index(filled.line(0)) if filled.height else pd.Index([])
    names_columns = not is_numbering(columns) and (locate(first_line, columns) >= 0).mean() > 0.5
    is_ragged = bool(filled.short_lines or filled.long_lines)
    has_header = filled.height != len(rows) or names_columns or is_ragged
    grid = _below_titles(grid, options) if has_header else filled
    first_column = pd.Index(grid.column(0))
    names_rows = not is_numbering(rows) and (locate(first_column, rows) >= 0).mean() > 0.5
    has_row_labels = grid.width != len(columns) or names_rows or (has_header and not grid.text(0, 0))
    top = 1 if has_header else 0
    left = 1 if has_row_labels else 0
    body = grid.part(slice(top, None), slice(left, None))
    own_rows = first_column[top:] if has_row_labels else pd.RangeIndex(body.height)
    own_columns = pd.Index(grid.line(0)[left:]) if has_header else pd.RangeIndex(body.width)
    return body, own_rows, own_columns


def _cell_values(
    cells: Grid, options: ReadOptions, factors: tuple[str, ...] | None, may_be_factor: bool
) -> np.ndarray:
    """Convert cells to floats or, where they are the levels of a factor, to text."""
    cells.check_no_errors()
    words = cells.words
    if may_be_factor and words.is_text[cells.codes].any():
        return words.spell_or_none(cells.codes)
    numbers = read_numbers(cells, options, cells.place)
    if may_be_factor and factors:
        return pd.DataFrame(numbers).map(_level_name, na_action="ignore").to_numpy(object)
    if may_be_factor and factors is None and cells.holds_numbers_as_text():
        every = pd.Series(numbers.ravel())
        if every.nunique() > 2 and not _is_measurement(every):
            raise InputError(
                "its numbers are quoted or stored as text, and could be a factor or a number; give "
                "factors=[NAME] if they are codes, or factors=[]"
            )
    return numbers
