"""Matrix Market files and UCI bags of words, with the label files beside them. SciPy reads the entries."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError
from gslfast.tables.checks import check_size, unchecked
from gslfast.tables.formats.text import line_at, read_text
from gslfast.tables.messages import parsing, shown
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import label_files, suffix
from gslfast.tables.table import Table

_UCI = rb"(\d+) *\n(\d+) *\n(\d+) *\n(?=\d+ \d+ \d+ *\n)"
BEGINNING = re.compile(rb"%%MatrixMarket|" + _UCI)
_HEADER = re.compile(
    rb"(?i)\s*%%?MatrixMarket +matrix +(coordinate|array) +((?:unsigned-)?integer|real|double|pattern) +"
    rb"(general|symmetric) *\n(?:[ \t]*(?:%.*)?\n)*+"
    rb"[ \t]*(\d{1,30})[ \t]+(\d{1,30})(?:[ \t]+(\d{1,30}))?[ \t]*\n"
)
_BANNER, _DIGITS = b"%%%%MatrixMarket matrix %b %b %b\n", b"0123456789"
_INDEX, _NUMBER = rb"\d{1,9}", rb"[-+]?(?:(?:\d++\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"


def read_matrix_market(data: bytes, path: Path, options: ReadOptions) -> Table:
    values, (row_file, column_file) = _matrix(data), label_files(path)
    rows = _labels(row_file, values.shape[0], options)
    columns = _labels(column_file, values.shape[1], options)
    features = rows[["name", "feature_type"]] if rows is not None and "feature_type" in rows else None
    labels = (None if side is None else side.index for side in (rows, columns))
    return unchecked(values, *labels, row_annotations=features)


def _matrix(data: bytes) -> Any:
    from scipy.io import mmread

    if header := re.match(_UCI, data):
        storage, field, symmetry, *sizes = b"coordinate", b"integer", b"general", *header.groups()
    elif header := _HEADER.match(data):
        storage, field, symmetry, *sizes = (word.lower() for word in header.groups() if word)
    if not header or (len(sizes) == 2) != (dense := storage == b"array"):
        raise InputError(
            "line 1 must be like '%%MatrixMarket matrix coordinate integer general' (or array; real or "
            "pattern; symmetric), with a line of sizes below it"
        )
    rows, columns, *stored = map(int, sizes)
    check_size((rows, columns), *stored)
    if (symmetric := symmetry == b"symmetric") and rows != columns:
        raise InputError(f"a symmetric matrix cannot have the size {rows} x {columns}")
    fields = [_INDEX] * (0 if dense else 2) + [_NUMBER] * (dense or field != b"pattern")
    start, line = header.end(), line_at(data, header.end() - 1)
    found = _plain_entries(data, start, len(fields), field == b"real")
    if not (found and data.startswith(_BANNER % (storage, field, symmetry))):
        entries = data[start - 1 :] if found else _tidy_entries(data, start, fields)
        banner = _BANNER % (storage, b"real" if _NUMBER in fields else field, symmetry)
        data, found = banner + b"%\n" * (line - 2) + b" ".join(sizes) + entries, entries.count(b"\n") - 1
    expected = stored[0] if stored else rows * (rows + 1) // 2 if symmetric else rows * columns
    if found != expected:
        cause = "the file is truncated" if found < expected else "the header is wrong"
        raise InputError(f"{cause}: line {line} declares {expected:,} entries, but {found:,} follow")
    with parsing("Matrix Market"):
        values = mmread(io.BytesIO(data), spmatrix=False)
    steps = (values.row - values.col)[:found] if symmetric and stored and found else np.zeros(1)
    if steps.min() < 0 < steps.max():
        raise InputError("the header says symmetric, but there are entries on both sides of the diagonal")
    return values


def _plain_entries(data: bytes, start: int, width: int, are_real: bool) -> int:
    """The number of entries, if all are beyond doubt, and else 0.

    SciPy takes what it can of a malformed line without a word: it reads 3,5 as 3, and in integers 3.5 too.
    """
    marks = data.translate(None, _DIGITS)[len(data[:start].translate(None, _DIGITS)) :]
    for ending in (b"e+\n", b"e-\n", b"E\n", b"E-\n", b".\n") if are_real else ():
        marks = marks.replace(ending, b"\n")
    count = len(marks) // width
    return count * (marks == (b" " * (width - 1) + b"\n") * count and (width > 1 or b"\n\n" not in data))


def _tidy_entries(data: bytes, start: int, fields: list[bytes]) -> bytes:
    """The entries, checked one by one, without comments and empty lines, and after a line feed."""
    entry = rb"[ \t]*+(?:%.*+|" + rb"[ \t]++".join(fields) + rb"[ \t]*+|)\n"
    if rest := re.sub(rb"(?i)\A(?:" + entry + rb")*+", b"", data[start:], count=1):
        line, _, below = rest.decode().partition("\n")
        place, cut = line_at(data, len(data) - len(rest)), "; the file may be truncated" * (not below.strip())
        raise InputError(f"line {place} must hold the numbers of one entry, not {shown(line)}{cut}")
    return re.sub(rb"\n(?:[ \t]*+(?:%.*+)?\n)++", b"\n", data[start - 1 :].replace(b"+", b""))


def _labels(path: Path | None, size: int, options: ReadOptions) -> pd.DataFrame | None:
    """A frame whose index has the labels. Each is a whole line, except in the files of 10x Genomics."""
    if path is None:
        return None
    try:
        lines = read_text(path, options.encoding).decode().rstrip().split("\n")
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    if suffix(path) == ".bed":
        lines = [re.sub(r"(\S+)\s+(\d+)\s+(\d+).*", r"\1:\2-\3", line) for line in lines if line[:1] != "#"]
    splits = 3 if suffix(path) == ".tsv" else 0
    fields = [[cell.strip() for cell in line.split("\t", splits)[:3]] for line in lines]
    frame = pd.DataFrame(fields).rename(columns={1: "name", 2: "feature_type"}).set_index(0).rename_axis(None)
    if len(frame) != size:
        raise InputError(f"{path.name}: there are {len(frame):,} labels, but the matrix needs {size:,}")
    if "" in frame.index:
        raise InputError(f"{path.name}: line {list(frame.index).index('') + 1} has an empty label")
    return frame
