"""Matrix Market files, with the label files beside them.

Arrow parses the entries, since SciPy's reader takes what it can of a malformed number and ignores the rest.
"""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gslfast.errors import InputError
from gslfast.tables.checks import check_size, fault
from gslfast.tables.formats.arrays import array_table
from gslfast.tables.formats.text import line_at, read_text
from gslfast.tables.messages import about, shown
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import label_files, suffix
from gslfast.tables.table import Table

_BANNER = re.compile(
    rb"(?i)\s*%%?MatrixMarket +matrix +(coordinate|array) +(integer|real|double|pattern) +"
    rb"(general|symmetric) *\n(?:[ \t]*(?:%.*)?\n)*+"
)
_INDEX, _NUMBER = rb"\d{1,9}", rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"


def read_matrix_market(path: Path, options: ReadOptions) -> Table:
    values = _matrix(read_text(path, options.encoding))
    rows, columns = (
        _labels(file, size, options) for file, size in zip(label_files(path), values.shape, strict=True)
    )
    return array_table(values, (rows, columns), options)


def _matrix(data: bytes) -> Any:
    banner = _BANNER.match(data)
    if not banner:
        raise InputError(
            "line 1 must be like '%%MatrixMarket matrix coordinate integer general' (or array; real or "
            f"pattern; symmetric), not {shown(data[:100].splitlines()[0].decode(errors='replace'))}"
        )
    storage, field, symmetry = (word.lower().decode() for word in banner.groups())
    dense, symmetric = storage == "array", symmetry == "symmetric"
    size = re.compile(rb"[ \t]*" + rb"[ \t]+".join([rb"(\d{1,30})"] * (3 - dense)) + rb"[ \t]*\n")
    if not (declared := size.match(data, banner.end())):
        raise InputError(
            f"line {line_at(data, banner.end())} must give the size, as {3 - dense} whole numbers"
        )
    rows, columns, *stored = map(int, declared.groups())
    check_size((rows, columns), None if dense else stored[0])
    if symmetric and rows != columns:
        raise InputError(f"a symmetric matrix cannot have the size {rows} x {columns}")
    entries = _entries(data, declared.end(), [] if dense else ["row", "column"], field != "pattern" or dense)
    expected = stored[0] if stored else rows * (rows + 1) // 2 if symmetric else rows * columns
    if (found := len(entries[0])) != expected:
        cause = "the file is truncated" if found < expected else "the header is wrong"
        raise InputError(
            f"{cause}: line {line_at(data, banner.end())} declares {expected:,} entries, but {found:,} follow"
        )
    if not dense:
        return _sparse(entries, (rows, columns), symmetric)
    if not symmetric:
        return entries[0].reshape(columns, rows).T.copy()
    values = np.empty((rows, rows))
    values[np.triu_indices(rows)] = values.T[np.triu_indices(rows)] = entries[0]
    return values


def _entries(data: bytes, start: int, indices: list[str], has_value: bool) -> list[np.ndarray]:
    """The columns of the lines from `start` on."""
    types = dict.fromkeys(indices, pa.int32()) | ({"value": pa.float64()} if has_value else {})

    def parse(text: Any) -> list[np.ndarray]:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=" ", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=[]),
        )
        return [column.to_numpy() for column in table.columns]

    try:
        return parse(pa.py_buffer(data)[start - 1 :])
    except pa.ArrowInvalid:
        lines = data[start:].split(b"\n")
    lines = [b"" if line.startswith(b"%") else b" ".join(line.split()) for line in lines]
    entry = re.compile(b" ".join([_INDEX] * len(indices) + [_NUMBER] * has_value), re.IGNORECASE)
    for number, line in enumerate(lines):
        if line and (len(line) > 1000 or not entry.fullmatch(line)):
            cut = "; the file may be truncated" * (not any(lines[number + 1 :]))
            raise InputError(
                f"line {line_at(data, start) + number} must hold the numbers '{' '.join(types)}', not "
                f"{shown(line.decode())}{cut}"
            )
    return parse(b"\n".join([*lines, b""]))


def _sparse(entries: list[np.ndarray], shape: tuple[int, int], symmetric: bool) -> Any:
    from scipy.sparse import coo_array

    rows, columns = entries[:2]
    values = entries[2].copy() if len(entries) == 3 else np.ones(len(rows))
    outside = (rows < 1) | (rows > shape[0]) | (columns < 1) | (columns > shape[1])
    if outside.any():
        first = outside.argmax()
        raise InputError(
            f"entry {first + 1:,}, at row {rows[first]} and column {columns[first]}, is outside the declared "
            f"size {shape[0]} x {shape[1]}; rows and columns count from 1"
        )
    if (values < 0).any():
        first = (values < 0).argmax()
        raise InputError(
            f"entry {first + 1:,}, at row {rows[first]} and column {columns[first]}, {fault(values[first])}"
        )
    if symmetric:
        if (rows < columns).any() and (rows > columns).any():
            raise InputError("the header says symmetric, but there are entries on both sides of the diagonal")
        off = rows != columns
        rows, columns = np.append(rows, columns[off]), np.append(columns, rows[off])
        values = np.append(values, values[off])
    return coo_array((values, (rows - 1, columns - 1)), shape=shape)


def _labels(path: Path | None, size: int, options: ReadOptions) -> pd.Index:
    """A label is a whole line, but in 10x Genomics' .tsv files the first field."""
    if path is None:
        return pd.RangeIndex(size)
    with about(Path(path.name)):
        lines = read_text(path, options.encoding).decode().rstrip().split("\n")
        labels = [(line.partition("\t")[0] if suffix(path) == ".tsv" else line).strip() for line in lines]
        if len(labels) != size:
            raise InputError(f"there are {len(labels):,} labels, but the matrix needs {size:,}")
        if "" in labels:
            raise InputError(f"line {labels.index('') + 1} has an empty label")
    return pd.Index(labels)
