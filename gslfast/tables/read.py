"""Reading a table from a file."""

import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gslfast.errors import InputError
from gslfast.tables.formats.arrays import read_npy, read_npz
from gslfast.tables.formats.delimited import read_delimited
from gslfast.tables.formats.excel import read_workbook
from gslfast.tables.formats.h5ad import read_h5ad
from gslfast.tables.formats.matrix_market import read_matrix_market
from gslfast.tables.formats.parquet import read_parquet
from gslfast.tables.layouts.grid import Grid
from gslfast.tables.layouts.layout import grid_table
from gslfast.tables.messages import about
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import suffix, table_file
from gslfast.tables.table import Table

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_GRID_READERS: dict[str, Callable[[Path, ReadOptions], tuple[Grid, ReadOptions]]] = {
    **dict.fromkeys(_WORKBOOKS, read_workbook),
    **dict.fromkeys((".parquet", ".pq"), read_parquet),
}
_ARRAY_READERS = {".npy": read_npy, ".npz": read_npz, ".mtx": read_matrix_market, ".h5ad": read_h5ad}
_SIGNATURES = {
    b"PK\3\4": ".xlsx",
    b"\xd0\xcf\x11\xe0": ".xls",
    b"PAR1\x15": ".parquet",
    b"\x93NUMPY": ".npy",
    b"%%MatrixMarket": ".mtx",
}
_UNREAD = (
    ".json",
    ".xml",
    ".html",
    ".pdf",
    ".docx",
    ".zip",
    ".rds",
    ".rda",
    ".rdata",
    ".sav",
    ".dta",
    ".pkl",
    ".h5",
)


def read_table(path: str | os.PathLike[str], **options: Any) -> Table:
    """The table in a text, Excel, Parquet, NumPy, Matrix Market or AnnData file.

    Layout, labels, delimiter, encoding and decimal mark are worked out from the file. Where it is ambiguous,
    an `InputError` names the option that settles the matter: `layout`, `variables`, `header`, `row_labels`,
    `empty_cells`, `totals`, `decimal`, `delimiter`, `quotes`, `encoding`, `sheet` or `cell_range` (see
    docs/your-data.md).
    """
    settings = ReadOptions.from_keywords(options)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"read_table takes the path of a file, not {type(path).__name__}")
    file = table_file(Path(os.path.expanduser(path)))
    with about(file), np.errstate(all="ignore"):  # a cell may be infinite until it is checked
        try:
            return _read(file, settings)
        except FileNotFoundError:
            raise InputError("no such file") from None
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror or error}") from None


def _read(path: Path, options: ReadOptions) -> Table:
    kind = _format(path)
    if options.sheet is not None and kind not in (*_WORKBOOKS, ".npz", ".h5ad"):
        raise InputError("`sheet` applies only to workbooks, .npz and .h5ad files")
    if options.cell_range is not None and kind not in _WORKBOOKS:
        raise InputError("`cell_range` applies only to workbooks")
    if kind not in _ARRAY_READERS:
        grid, options = _GRID_READERS.get(kind, read_delimited)(path, options)
        try:
            return grid_table(grid, options)
        except InputError as error:
            if kind not in _WORKBOOKS or options.cell_range is not None:
                raise
            raise InputError(f"{error}. If the sheet holds more than the table, give `cell_range`") from None
    for name in ("layout", "variables", "header", "row_labels", "totals"):
        if (value := asdict(options)[name]) not in (None, False, "wide", "keep"):
            raise InputError(f"{name}={value!r} does not apply: a {kind} file holds the table's cells alone")
    return _ARRAY_READERS[kind](path, options)


def _format(path: Path) -> str:
    """The ending that fits the file's content, which is not always its own."""
    if path.is_dir():
        raise InputError("this is a folder, with no matrix.mtx in it; give the path of a file")
    kind = suffix(path)
    if kind in _UNREAD:
        raise InputError(
            f"{kind} files are not supported; use CSV, TSV, Excel, Parquet, .npy, .npz, .mtx or .h5ad"
        )
    if not path.is_file():  # a pipe, which can be read only once
        return kind
    with path.open("rb") as stream:
        head = stream.read(16)
    if not head:
        raise InputError("the file is empty")
    if kind in _ARRAY_READERS:
        return kind
    signed = next((ending for start, ending in _SIGNATURES.items() if head.startswith(start)), None)
    return signed or (".txt" if kind == ".xls" else kind)  # many programs call their text exports .xls
