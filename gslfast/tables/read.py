"""Read a table: a library gives the cells of a format, and the layouts find the table in them."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.annotation import anndata_table, is_anndata
from gslfast.tables.formats import arrays, excel, frames, hdf5, sparse_text
from gslfast.tables.formats.delimited import read_delimited
from gslfast.tables.formats.grid import Grid
from gslfast.tables.formats.text import read_text
from gslfast.tables.layouts.choice import grid_table, is_long
from gslfast.tables.layouts.counts import typed_column
from gslfast.tables.layouts.long import COUNT_NAME
from gslfast.tables.layouts.matrix import matrix_table
from gslfast.tables.layouts.outline import find_table
from gslfast.tables.layouts.selection import lines_where
from gslfast.tables.messages import ReadingLog, parsing, reading, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import parquet_parts, suffix, table_file
from gslfast.tables.table import Table, checked, transposed

Names = str | int | Sequence[str | int]
Cells: TypeAlias = Grid | Table | pd.DataFrame
Reader = Callable[[Path, ReadOptions], Cells]


class _BinaryFormat(NamedTuple):
    """Pair a reader with the endings and the first bytes by which its files are known."""

    reader: Reader
    endings: tuple[str, ...]
    first_bytes: tuple[bytes, ...] = ()


_BINARY_FORMATS = (
    _BinaryFormat(arrays.read_npy, (".npy",), (b"\x93NUMPY",)),
    _BinaryFormat(arrays.read_npz, (".npz",)),
    _BinaryFormat(frames.read_parquet, (".parquet", ".pq"), (b"PAR1\x15",)),
    _BinaryFormat(frames.read_stata, (".dta",)),
    _BinaryFormat(hdf5.read_hdf5, (".h5ad", ".h5", ".loom"), (b"\x89HDF",)),
    _BinaryFormat(hdf5.read_qza, (".qza",)),
    # An .xls is known by its content, since many are text.
    _BinaryFormat(excel.read_workbook, (".xlsx", ".xlsm", ".xlsb", ".ods"), (b"PK\3\4", b"\xd0\xcf\x11\xe0")),
)
_UNSUPPORTED = ".xml .html .pdf .docx .zip .qzv .rds .rda .rdata .sav .pkl .feather"
_WIDEST_LONG_FRAME = 20


def read_table(
    path: str | os.PathLike[str] | pd.DataFrame | Any,
    *,
    layout: Literal["wide", "long", "pairs"] | None = None,
    variables: Names | None = None,
    where: Mapping[Any, Any] | None = None,
    header: bool | None = None,
    row_labels: bool | None = None,
    label_columns: Names | None = None,
    skip_rows: Names | None = None,
    skip_columns: Names | None = None,
    skip_lines: int | None = None,
    feature_type: Names | None = None,
    transpose: bool | None = None,
    empty_cells: Literal["zero", "missing"] | None = None,
    totals: Literal["drop", "keep"] | None = None,
    decimal: Literal[".", ","] | None = None,
    delimiter: str | None = None,
    quotes: bool | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    cell_range: str | None = None,
    **unknown: Any,
) -> Table:
    """Read the table of counts in a file or folder, a DataFrame or an AnnData object.

    What the options leave open is worked out from the file. A warning names whatever is left out or in doubt,
    and where the file is ambiguous an `InputError` names the option that settles it. See docs/your-data.md.
    """
    given = {name: value for name, value in locals().items() if name in ReadOptions.model_fields}
    table, _ = read_and_describe(path, **given, **unknown)
    return table


def read_and_describe(path: Any, **keywords: Any) -> tuple[Table, str]:
    """Return what `read_table` gives, and a line on its layout, size and total and on what was left out."""
    options = ReadOptions(**keywords)
    name = source_name(path)
    with reading(name) as log:
        cells = _as_grid_or_table(read_cells(path, options), options)
        if isinstance(cells, Grid):
            table = checked(grid_table(cells, options))
        else:
            table = checked(matrix_table(cells, options))
        _warn_of_unmatched_patterns(options, log)
        if options.transpose:
            table = transposed(table)
    size = f"{table.shape[0]:,} rows x {table.shape[1]:,} columns"
    if options.transpose:
        size += " once transposed"
    left_out = f"left out: {'; '.join(log.left_out)}" if log.left_out else "nothing left out"
    return table, f"read {name} as {log.layout}: {size}, total {table.values.sum():,.12g}; {left_out}"


def read_if_long(frame: pd.DataFrame) -> Table | None:
    """Tabulate a DataFrame that has a line for each cell or observation, and return None for a wide one."""
    if frame.empty:
        return None
    is_stacked = frame.index.nlevels == 2 and frame.shape[1] == 1
    is_numeric = all(dtype.kind in "biuf" for dtype in frame.dtypes)
    if not is_stacked:
        has_row_labels = frame.index.name is not None or frame.index.dtype.kind not in "iu"
        if has_row_labels or frame.shape[1] > _WIDEST_LONG_FRAME:
            return None
        if is_numeric and not any(COUNT_NAME.fullmatch(str(name)) for name in frame.columns):
            return None
        frame = frame.reset_index(drop=True)
    with reading("the DataFrame"):
        grid = frames.frame_grid(frame, ReadOptions())
        if is_stacked or is_long(grid, is_numeric):
            return checked(grid_table(grid, ReadOptions()))
        return None


def read_frame(path: str | os.PathLike[str], **keywords: Any) -> pd.DataFrame:
    """Read a file whose first line names its columns, each as numbers or as text."""
    options = ReadOptions(**keywords).changed(header=True)
    with reading(path):
        grid = _as_grid_or_table(read_cells(path, options), options)
        if not isinstance(grid, Grid):
            raise InputError("this is a matrix, not a file of named columns")
        options = options.changed(**grid.settled_options)
        grid, options = lines_where(find_table(grid, options), options)
        body = grid.body()
        columns = [typed_column(body.part(columns=[column]), options) for column in range(grid.width)]
        return pd.concat(columns, axis=1, keys=grid.line(0))


def source_name(source: Any) -> str:
    """Name a source for messages: a file by its path, and an object by its type."""
    if isinstance(source, str | os.PathLike):
        return str(table_file(Path(os.path.expanduser(source))))
    return f"the {type(source).__name__}"


def read_cells(source: Any, options: ReadOptions, mark_text: bool = False) -> Cells:
    """Read a source as a grid of cells, a data frame or a stored matrix, without looking for its layout.

    With `mark_text`, the grid of a text file says which of its numbers are quoted.
    """
    if isinstance(source, pd.DataFrame | pd.Series):
        return pd.DataFrame(source)
    if is_anndata(source):
        table = anndata_table(source, options)
        return replace(table, values=table.values.copy())
    if not isinstance(source, str | os.PathLike):
        raise InputError("give the path of a file, a DataFrame or an AnnData object")
    path = Path(source_name(source))
    reader = _binary_reader(path)
    if options.sheet is not None and reader not in (excel.read_workbook, arrays.read_npz, hdf5.read_hdf5):
        raise InputError("`sheet` applies only to workbooks, .npz, .h5ad and .loom files")
    if options.cell_range is not None and reader is not excel.read_workbook:
        raise InputError("`cell_range` applies only to workbooks")
    if reader is None:
        return _read_text_file(path, options, mark_text)
    return reader(path, options)


def _as_grid_or_table(cells: Cells, options: ReadOptions) -> Grid | Table:
    """Turn a data frame into a grid, and return a grid or a table unchanged."""
    if not isinstance(cells, pd.DataFrame):
        return cells
    with parsing("data frame"):
        return frames.frame_grid(cells, options)


def _warn_of_unmatched_patterns(options: ReadOptions, log: ReadingLog) -> None:
    """Warn of the entries of `skip_rows` and `skip_columns` that matched no label."""
    for option in ("skip_rows", "skip_columns"):
        patterns = getattr(options, option) or ()
        if unmatched := [each for each in patterns if (option, each) not in log.matched_patterns]:
            warn(f"{option}: no label matches {some_of(unmatched)}")


def _binary_reader(path: Path) -> Reader | None:
    """Return the reader that fits a file's ending or, failing that, its first bytes, or None for text."""
    if path.is_dir():
        if parquet_parts(path):
            return frames.read_parquet
        raise InputError(
            "this is a folder, without Parquet files or exactly one *matrix.mtx; give a file's path"
        )
    if not path.exists():
        raise InputError("no such file")
    ending = suffix(path)
    if ending in _UNSUPPORTED.split():
        raise InputError(f"{ending} files are not supported; save the table as CSV, Parquet or Matrix Market")
    if not path.is_file():  # a pipe, which can be read only once
        return None
    with path.open("rb") as stream:
        head = stream.read(16)
    if not head:
        raise InputError("the file is empty")
    for binary in _BINARY_FORMATS:
        if ending in binary.endings:
            return binary.reader
    for binary in _BINARY_FORMATS:
        if head.startswith(binary.first_bytes):
            return binary.reader
    return None


def _read_text_file(path: Path, options: ReadOptions, mark_text: bool) -> Grid | Table:
    """Read a text file as Matrix Market, a corpus, BIOM's JSON or, by default, delimited cells."""
    data = read_text(path, options.encoding)
    ending = suffix(path)
    if ending == ".mtx" or sparse_text.is_matrix_market(data):
        return sparse_text.read_matrix_market(data, path, options)
    if sparse_text.is_corpus(data) and not (options.layout or options.variables or options.delimiter):
        return sparse_text.read_corpus(data)
    if ending == ".json" or (ending == ".biom" and data.lstrip().startswith(b"{")):
        return arrays.read_json_biom(data)
    return read_delimited(data, options, mark_text)
