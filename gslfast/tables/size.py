"""Estimate the size of a file's table from its first bytes. Planning imports this, so libraries load late."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gslfast.tables.paths import open_unpacked, source_files, suffix, table_file

_HEAD_BYTES = 4_000_000
_WIDEST_LONG_FILE = 4
# The headers that declare rows, columns and perhaps entries: Matrix Market, a UCI bag of words and .npy.
_HEADERS = (
    re.compile(rb"%.*\n(?:(?:%.*|\s*)\n)*+ *(\d+) +(\d+)(?: +(\d+))?"),
    re.compile(rb"(\d+)\s*\n(\d+)\s*\n(\d+)\s*\n\d+ "),
    re.compile(rb"\x93NUMPY(?s:.{,100})'shape': \((\d+), (\d+)\)"),
)


class Size(NamedTuple):
    """Hold the estimated size of a table."""

    rows: int
    columns: int
    entries: int  # the cells, or the lines of a long or sparse file


def estimate_size(path: str | os.PathLike[str]) -> Size:
    """Estimate a table's size well enough to ask a cluster for time and memory. This never raises.

    Where nothing better is known, the table is taken to be square, with a cell for each byte.
    """
    file = table_file(Path(path).expanduser())
    byte_count = 1
    with suppress(Exception):  # reading the file will say what is wrong with it
        byte_count = max(1, sum(each.stat().st_size for each in source_files(file)))
        if size := _size_by_format(file):
            return size
    side = math.isqrt(byte_count)
    return Size(side, side, byte_count)


def _size_by_format(file: Path) -> Size | None:
    """Read or estimate a table's size by its file's format, or return None if that tells nothing."""
    ending = suffix(file)
    if file.is_dir() or ending in (".parquet", ".pq"):
        return _parquet_size(file)
    if ending in (".h5ad", ".h5", ".loom"):
        return _hdf5_size(file)
    if ending == ".npz":
        return _sparse_npz_size(file)
    head, share_read = _head(file)
    for header in _HEADERS:
        if declared := header.match(head):
            rows, columns, *entries = (int(number) for number in declared.groups() if number)
            return Size(rows, columns, entries[0] if entries else rows * columns)
    if b"\0" in head or ending == ".biom":
        return None
    return _text_size(head, share_read)


def _head(file: Path) -> tuple[bytes, float]:
    """Return a file's first bytes, unpacked, and about what share of its content they are."""
    with open_unpacked(file) as (content, packed):
        head = content.read(_HEAD_BYTES)
        unpacked_bytes = len(head)
        # The unpacker takes large blocks, so its position gives the ratio only after several of them.
        while unpacked_bytes < 200_000_000 and packed.tell() < 4_000_000:
            if not (more := content.read(1 << 20)):
                break
            unpacked_bytes += len(more)
        whole_bytes = unpacked_bytes * file.stat().st_size / packed.tell()
    return head, len(head) / whole_bytes


def _parquet_size(path: Path) -> Size:
    """Estimate a Parquet table's size from its metadata and, if it is long, from its distinct labels."""
    from pyarrow.dataset import dataset

    data = dataset(path, partitioning="hive")
    lines = data.count_rows()
    width = len(data.schema)
    if width > _WIDEST_LONG_FILE:
        return Size(lines, width, lines * width)
    distinct = sorted(len(column.unique()) for column in data.head(1_000_000).columns)
    return Size(distinct[-2], distinct[-1], lines)


def _sparse_npz_size(path: Path) -> Size:
    """Read the size of a SciPy sparse matrix without loading its entries."""
    import numpy as np

    with np.load(path) as arrays:
        rows, columns = arrays["shape"].tolist()
        entries = arrays.zip.getinfo("data.npy").file_size // 8  # as if they were float64
        return Size(rows, columns, entries)


def _hdf5_size(path: Path) -> Size:
    """Read the size of the main matrix in an AnnData, Cell Ranger or loom file."""
    import h5py

    with h5py.File(path, "r") as file:
        node = file["X"] if "X" in file else file["matrix"]
        if isinstance(node, h5py.Dataset):
            return Size(node.shape[0], node.shape[1], node.size)
        rows, columns = node.attrs["shape"] if "shape" in node.attrs else node["shape"]
        return Size(int(rows), int(columns), node["data"].size)


def _text_size(head: bytes, share_read: float) -> Size:
    """Estimate the size of a delimited file from its `head`, which is this share of the whole."""
    lines = head.splitlines()
    line_count = round(len(lines) / share_read)
    middle = lines[len(lines) // 2]
    if pair_count := len(re.findall(rb" \d+:\d", middle)):  # LDA-C or SVMlight
        largest_word = max(map(int, re.findall(rb" (\d+):", head)))
        return Size(line_count, largest_word + 1, line_count * pair_count)
    commonest = max((b"\t", b",", b";", b"|"), key=middle.count)
    delimiter = commonest if commonest in middle else None
    width = len(middle.split(delimiter))
    if width > _WIDEST_LONG_FILE:
        return Size(line_count, width, line_count * width)
    split_lines = (line.split(delimiter) for line in lines[:200_000])
    sample = [cells for cells in split_lines if len(cells) == width]
    distinct = sorted(_distinct_cells(column, line_count) for column in zip(*sample, strict=True))
    return Size(distinct[-2], distinct[-1], line_count)


def _distinct_cells(sample: tuple[bytes, ...], line_count: int) -> int:
    """Extrapolate the number of distinct cells in a column from how it grew over the sample's second half."""
    in_half = max(1, len(set(sample[: len(sample) // 2])))
    in_whole = len(set(sample))
    exponent = math.log2(in_whole / in_half)
    return min(line_count, round(in_whole * (line_count / len(sample)) ** exponent))
