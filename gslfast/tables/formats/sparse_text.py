"""Read sparse matrices that are stored as text: Matrix Market, UCI bags of words, LDA-C and SVMlight."""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.tables.formats.text import line_at, read_text
from gslfast.tables.messages import leave_out, parsing, shown
from gslfast.tables.options import ReadOptions
from gslfast.tables.paths import label_files, suffix
from gslfast.tables.table import Table, check_size, unchecked

_UCI_HEADER = re.compile(rb"(\d+) *\n(\d+) *\n(\d+) *\n(?=\d+ \d+ \d+ *\n)")
_MATRIX_MARKET_HEADER = re.compile(
    rb"(?i)\s*%%?MatrixMarket +matrix +(coordinate|array) +((?:unsigned-)?integer|real|double|pattern) +"
    rb"(general|symmetric) *\n(?:[ \t]*(?:%.*)?\n)*+"
    rb"[ \t]*(\d{1,30})[ \t]+(\d{1,30})(?:[ \t]+(\d{1,30}))?[ \t]*\n"
)
_INDEX = rb"\d{1,9}"
_NUMBER = rb"[-+]?(?:(?:\d++\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))"
# A line of LDA-C or SVMlight: the number of pairs or a class, and then pairs such as 17:3.
_PAIR = rb"[ \t]++" + _INDEX + rb":" + _NUMBER
_DOCUMENT = rb"[ \t]*+" + _NUMBER + rb"(?:[ \t]++qid:\d++)?(?:" + _PAIR + rb")*+[ \t]*+(?:#.*+)?\n"
_CORPUS_START = re.compile(
    rb"(?:#.*\n|[-+\d.]+[ \t]*\n){0,1000}+[ \t]*[-+\d.,]+(?: qid:\d+)?(?:" + _PAIR + rb")++[ \t]*(?:#.*)?\n"
)


class _Header(NamedTuple):
    """Hold what the first lines of a Matrix Market file declare."""

    storage: bytes
    field: bytes
    symmetry: bytes
    sizes: list[int]  # rows, columns and, unless the storage is "array", entries
    end: int  # the position of the first entry


def is_matrix_market(data: bytes) -> bool:
    """Say whether text begins as a Matrix Market file or a UCI bag of words does."""
    return data.startswith(b"%%MatrixMarket") or bool(_UCI_HEADER.match(data))


def is_corpus(data: bytes) -> bool:
    """Say whether text begins as LDA-C or SVMlight does, with a number and then word:count pairs."""
    return bool(_CORPUS_START.match(data))


def read_matrix_market(data: bytes, path: Path, options: ReadOptions) -> Table:
    """Read Matrix Market text or a UCI bag of words, with any files of labels that lie beside `path`."""
    values = _matrix(data)
    row_file, column_file = label_files(path)
    rows = _read_labels(row_file, values.shape[0], options)
    columns = _read_labels(column_file, values.shape[1], options)
    return unchecked(
        values,
        None if rows is None else rows.index,
        None if columns is None else columns.index,
        row_annotations=rows if rows is not None and "feature_type" in rows else None,
    )


def read_corpus(data: bytes) -> Table:
    """Read LDA-C or SVMlight text, with a row for each line and a column for each word's number.

    SVMlight's classes become the row annotation "class".
    """
    from scipy.sparse import csr_array

    _check_lines(
        data, 0, rb"[ \t]*+(?:#.*+)?\n|" + _DOCUMENT, "LDA-C or SVMlight, a number and word:count pairs"
    )
    lines = re.sub(rb"#.*|qid:\d+", b"", data).splitlines()
    lines = [line for line in lines if line.strip()]
    lengths = np.array([line.count(b":") for line in lines])
    numbers = np.fromstring(b" ".join(lines).replace(b":", b" "), sep=" ")
    ends = np.concatenate([[0], lengths.cumsum()])
    starts = 2 * ends[:-1] + np.arange(len(lines))
    leading = numbers[starts]
    words, counts = np.delete(numbers, starts).reshape(-1, 2).T

    is_lda_c = np.mean(leading == lengths) > 0.5
    if is_lda_c and (leading != lengths).any():
        wrong = int((leading != lengths).argmax())
        raise InputError(
            f"document {wrong + 1} of this LDA-C file declares {leading[wrong]:g} words, but has "
            f"{lengths[wrong]}; the file may be truncated"
        )
    first_word = 0 if is_lda_c else min(1, int(words.min()))  # SVMlight counts from 1, but not every writer
    shape = len(lines), int(words.max()) + 1 - first_word
    check_size(shape, len(counts))
    values = csr_array((counts, words.astype(np.int32) - first_word, ends), shape=shape)
    columns = pd.RangeIndex(first_word, first_word + shape[1])
    if is_lda_c:
        return unchecked(values, None, columns)
    leave_out("SVMlight's class of each line, which is the row annotation 'class'")
    return unchecked(values, None, columns, row_annotations=pd.DataFrame({"class": pd.Categorical(leading)}))


def _parse_header(data: bytes) -> _Header:
    """Parse the header of a Matrix Market file or a UCI bag of words, or refuse it."""
    if match := _UCI_HEADER.match(data):
        return _Header(b"coordinate", b"integer", b"general", list(map(int, match.groups())), match.end())
    if match := _MATRIX_MARKET_HEADER.match(data):
        storage, field, symmetry, *sizes = (word.lower() for word in match.groups() if word)
        if len(sizes) == (2 if storage == b"array" else 3):
            return _Header(storage, field, symmetry, list(map(int, sizes)), match.end())
    raise InputError(
        "line 1 must be like '%%MatrixMarket matrix coordinate integer general' (or array; real or "
        "pattern; symmetric), with a line of sizes below it"
    )


def _matrix(data: bytes) -> Any:
    """Check Matrix Market text, and have SciPy read it. SciPy alone would misread bad entries in silence."""
    from scipy.io import mmread

    header = _parse_header(data)
    rows, columns, *stored = header.sizes
    check_size((rows, columns), *stored)
    is_symmetric = header.symmetry == b"symmetric"
    if is_symmetric and rows != columns:
        raise InputError(f"a symmetric matrix cannot have the size {rows} x {columns}")
    if stored:
        expected = stored[0]
    elif is_symmetric:
        expected = rows * (rows + 1) // 2
    else:
        expected = rows * columns

    size_line = line_at(data, header.end - 1)
    data, found = _standard_text(data, header, size_line)
    if found != expected:
        cause = "the file is truncated" if found < expected else "the header is wrong"
        raise InputError(f"{cause}: line {size_line} declares {expected:,} entries, but {found:,} follow")
    with parsing("Matrix Market"):
        values = mmread(io.BytesIO(data), spmatrix=False)
    if is_symmetric and stored and found:
        offsets = (values.row - values.col)[:found]  # SciPy puts the mirrored entries after the file's own
        if offsets.min() < 0 < offsets.max():
            raise InputError("the header says symmetric, but there are entries on both sides of the diagonal")
    return values


def _standard_text(data: bytes, header: _Header, size_line: int) -> tuple[bytes, int]:
    """Return Matrix Market text in the plain form that SciPy reads right, and the number of its entries."""
    if header.storage == b"array":
        fields = [_NUMBER]
    elif header.field == b"pattern":
        fields = [_INDEX, _INDEX]
    else:
        fields = [_INDEX, _INDEX, _NUMBER]
    count = _count_plain_entries(data, header.end, len(fields), header.field == b"real")
    if count and data.startswith(_banner(header, header.field)):
        return data, count

    entries = data[header.end - 1 :]  # from the line feed before them
    if not count:
        entry = rb"[ \t]*+(?:%.*+|" + rb"[ \t]++".join(fields) + rb"[ \t]*+|)\n"
        _check_lines(data, header.end, entry, "the numbers of one entry")
        entries = re.sub(rb"\n(?:[ \t]*+(?:%.*+)?\n)++", b"\n", entries.replace(b"+", b""))
    banner = _banner(header, b"real" if _NUMBER in fields else header.field)
    comments = b"%\n" * (size_line - 2)  # so that SciPy's messages keep the file's numbering
    sizes = " ".join(map(str, header.sizes)).encode()
    return banner + comments + sizes + entries, entries.count(b"\n") - 1


def _banner(header: _Header, field: bytes) -> bytes:
    """Write the first line of a Matrix Market file, with `field` in place of the header's own."""
    return b" ".join([b"%%MatrixMarket matrix", header.storage, field, header.symmetry]) + b"\n"


def _count_plain_entries(data: bytes, start: int, width: int, are_real: bool) -> int:
    """Count the entries if each is `width` plain numbers with single spaces, and otherwise return 0.

    This is the quick check: without their digits, such lines are nothing but spaces and line feeds.
    """
    digits = b"0123456789"
    header_length = len(data[:start].translate(None, digits))
    marks = data.translate(None, digits)[header_length:]
    if are_real:
        for ending in (b"e+\n", b"e-\n", b"E\n", b"E-\n", b".\n"):
            marks = marks.replace(ending, b"\n")
    count = len(marks) // width
    has_empty_line = width == 1 and b"\n\n" in data
    if has_empty_line or marks != (b" " * (width - 1) + b"\n") * count:
        return 0
    return count


def _check_lines(data: bytes, start: int, line_pattern: bytes, content: str) -> None:
    """Refuse the first line from position `start` on that does not match, as lacking the `content`."""
    valid = re.compile(rb"(?:" + line_pattern + rb")*+").match(data, start)
    end = valid.end() if valid else start
    if end == len(data):
        return
    line, _, below = data[end : end + 100_000].decode(errors="ignore").partition("\n")
    message = f"line {line_at(data, end)} must hold {content}, not {shown(line)}"
    if not below.strip():
        message += "; the file may be truncated"
    raise InputError(message)


def _read_labels(path: Path | None, size: int, options: ReadOptions) -> pd.DataFrame | None:
    """Read a label from each line of a file, as the index of a frame that has 10x's names and types."""
    if path is None:
        return None
    try:
        lines = read_text(path, options.encoding).decode().rstrip().split("\n")
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from None
    if suffix(path) == ".bed":
        peaks = (line for line in lines if not line.startswith("#"))
        lines = [re.sub(r"(\S+)\s+(\d+)\s+(\d+).*", r"\1:\2-\3", peak) for peak in peaks]
    if suffix(path) == ".tsv":
        fields = [[cell.strip() for cell in line.split("\t")[:3]] for line in lines]
    else:
        fields = [[line.strip()] for line in lines]
    frame = pd.DataFrame(fields).rename(columns={1: "name", 2: "feature_type"}).set_index(0).rename_axis(None)
    if len(frame) != size:
        raise InputError(f"{path.name}: there are {len(frame):,} labels, but the matrix needs {size:,}")
    if "" in frame.index:
        raise InputError(f"{path.name}: line {list(frame.index).index('') + 1} has an empty label")
    return frame
