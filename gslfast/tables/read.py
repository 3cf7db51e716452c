"""Reading a table: a library gives the cells of a format, and the layouts find the table in them."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.checks import checked
from gslfast.tables.formats import annotated, arrays, excel, frames, hdf5, matrix_market
from gslfast.tables.formats.delimited import read_delimited
from gslfast.tables.formats.grid import Grid
from gslfast.tables.formats.text import read_text
from gslfast.tables.layouts.choice import grid_table, is_long
from gslfast.tables.layouts.counts import typed_columns
from gslfast.tables.layouts.long import COUNT_NAME
from gslfast.tables.layouts.matrix import matrix_table
from gslfast.tables.layouts.outline import find_table
from gslfast.tables.messages import listed, reading, warn
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import parquet_parts, suffix, table_file
from gslfast.tables.table import Table, transposed

Names = str | int | Sequence[str | int]
Reader = Callable[[Path, ReadOptions], Grid | Table]

# Each reader of a binary format, with the endings of its files and the bytes that they begin with.
_FORMATS: dict[Reader, tuple[str, tuple[bytes, ...]]] = {
    arrays.read_npy: (".npy", (b"\x93NUMPY",)),
    arrays.read_npz: (".npz", ()),
    frames.read_parquet: (".parquet .pq", (b"PAR1\x15",)),
    frames.read_stata: (".dta", ()),
    hdf5.read_hdf5: (".h5ad .h5 .loom", (b"\x89HDF",)),
    excel.read_workbook: (".xlsx .xlsm .xlsb .ods", (b"PK\3\4", b"\xd0\xcf\x11\xe0")),  # an .xls may be text
}
_UNREAD = ".xml .html .pdf .docx .zip .qza .rds .rda .rdata .sav .pkl .feather"


def read_table(
    path: str | os.PathLike[str] | pd.DataFrame | Any,
    *,
    layout: Literal["wide", "long", "pairs"] | None = None,
    variables: Names | None = None,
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
    """The table of counts in a file or folder, a DataFrame or an AnnData object.

    What the options leave open is worked out from the file. A warning names whatever is left out or in doubt,
    and where the file is ambiguous an `InputError` names the option that settles it. See docs/your-data.md.
    """
    given = {name: value for name, value in locals().items() if name in ReadOptions.model_fields}
    return read_and_describe(path, **given, **unknown)[0]


def read_and_describe(path: Any, **keywords: Any) -> tuple[Table, str]:
    """What `read_table` gives, and a line that says what was read."""
    options = ReadOptions(**keywords)
    with reading(_name(path)) as account:
        cells = _cells(path, options)
        found = grid_table(cells, options) if isinstance(cells, Grid) else matrix_table(cells, options)
        table = checked(found)
        table = transposed(table) if options.transpose else table
        for name in ("skip_rows", "skip_columns"):
            patterns = getattr(options, name) or ()
            if unused := [each for each in patterns if (name, each) not in account.matched]:
                warn(f"{name}: no label matches {listed(unused)}")
    size = "{:,} rows x {:,} columns".format(*table.shape) + " once transposed" * bool(options.transpose)
    rest = f"left out: {'; '.join(account.left_out)}" if account.left_out else "nothing left out"
    return table, f"read {_name(path)} as {account.layout}: {size}, total {table.values.sum():,.12g}; {rest}"


def read_if_long(frame: pd.DataFrame) -> Table | None:
    """The table of a DataFrame that has a line for each cell or observation."""
    numeric = all(kind.kind in "biuf" for kind in frame.dtypes)
    counted = any(isinstance(name, str) and COUNT_NAME.fullmatch(name) for name in frame.columns[:20])
    numbered = frame.index.name is None and frame.index.dtype.kind in "iu"
    stacked = frame.index.nlevels == 2 and frame.shape[1] == 1
    if frame.empty or not (stacked or (numbered and frame.shape[1] <= 20 and (counted or not numeric))):
        return None
    with reading("the DataFrame"):
        grid = frames.frame_grid(frame if stacked else frame.reset_index(drop=True), ReadOptions())
        return checked(grid_table(grid, ReadOptions())) if stacked or is_long(grid, numeric) else None


def read_frame(path: str | os.PathLike[str], **keywords: Any) -> pd.DataFrame:
    """A file of named columns of any kind, such as covariates. Its first line holds the names."""
    options = ReadOptions(**keywords).changed(header=True)
    with reading(path):
        if not isinstance(grid := _cells(path, options), Grid):
            raise InputError("this is a matrix, not a file of named columns")
        options = options.changed(**grid.evident)
        return typed_columns(find_table(grid, options), options)


def _name(source: Any) -> str:
    if isinstance(source, str | os.PathLike):
        return str(table_file(Path(os.path.expanduser(source))))
    return f"the {type(source).__name__}"


def _cells(source: Any, options: ReadOptions) -> Grid | Table:
    if isinstance(source, pd.DataFrame | pd.Series):
        return frames.frame_grid(pd.DataFrame(source), options)
    if annotated.is_anndata(source):
        table = annotated.anndata_table(source, options)
        return replace(table, values=table.values.copy())
    if not isinstance(source, str | os.PathLike):
        raise InputError("read_table takes the path of a file, a DataFrame or an AnnData object")
    path = Path(_name(source))
    reader = _reader(path)
    if options.sheet is not None and reader not in (excel.read_workbook, arrays.read_npz, hdf5.read_hdf5):
        raise InputError("`sheet` applies only to workbooks, .npz, .h5ad and .loom files")
    if options.cell_range is not None and reader is not excel.read_workbook:
        raise InputError("`cell_range` applies only to workbooks")
    return reader(path, options)


def _reader(path: Path) -> Reader:
    """The reader that fits the file's ending or, failing that, its content."""
    if path.is_dir():
        if parquet_parts(path):
            return frames.read_parquet
        raise InputError(
            "this is a folder, without Parquet files or exactly one *matrix.mtx; give a file's path"
        )
    if not path.exists():
        raise InputError("no such file")
    if (ending := suffix(path)) in _UNREAD.split():
        raise InputError(f"{ending} files are not supported; save the table as CSV, Parquet or Matrix Market")
    if not path.is_file():  # a pipe, which can be read only once
        return _read_text_file
    with path.open("rb") as stream:
        if not (head := stream.read(16)):
            raise InputError("the file is empty")
    by_ending = [reader for reader, (endings, _) in _FORMATS.items() if ending in endings.split()]
    by_content = [reader for reader, (_, starts) in _FORMATS.items() if head.startswith(starts)]
    return [*by_ending, *by_content, _read_text_file][0]


def _read_text_file(path: Path, options: ReadOptions) -> Grid | Table:
    data = read_text(path, options.encoding)
    if suffix(path) == ".mtx" or matrix_market.BEGINNING.match(data):
        return matrix_market.read_matrix_market(data, path, options)
    if suffix(path) == ".json" or (suffix(path) == ".biom" and data.lstrip().startswith(b"{")):
        return arrays.read_json_biom(data)
    return read_delimited(data, options)
