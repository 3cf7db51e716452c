"""The size of a file's table, roughly, from its first bytes. Light to import."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gslfast.tables.paths import source_files, suffix, table_file, unpacked

_HEAD_BYTES = 4_000_000
_DECLARED = re.compile(  # the headers of Matrix Market, of a UCI bag of words and of .npy
    rb"%.*\n(?:(?:%.*|\s*)\n)*+ *(\d+) +(\d+)(?: +(\d+))?|(\d+)\s*\n(\d+)\s*\n(\d+)\s*\n\d+ "
    rb"|\x93NUMPY(?s:.{,100})'shape': \((\d+), (\d+)\)"
)


class Size(NamedTuple):
    rows: int
    columns: int
    entries: int  # the cells, or the lines of a long or sparse file


def estimate_size(path: str | os.PathLike[str]) -> Size:
    """Good enough to ask a cluster for time and memory. Where nothing else is known, a byte is a cell."""
    file, size = table_file(Path(path).expanduser()), 1
    with suppress(Exception):  # reading the file will say what is wrong with it
        size = max(1, sum(each.stat().st_size for each in source_files(file)))
        if file.is_dir() or suffix(file) in (".parquet", ".pq"):
            return _of_parquet(file)
        if suffix(file) in (".h5ad", ".h5", ".loom"):
            return _of_hdf5(file)
        if suffix(file) == ".npz":
            return _of_npz(file)
        with file.open("rb") as packed, unpacked(packed) as stream:
            head = stream.read(_HEAD_BYTES)
            scale = file.stat().st_size / packed.tell()
        if declared := _DECLARED.match(head):
            rows, columns, *entries = map(int, filter(None, declared.groups()))
            return Size(rows, columns, entries[0] if entries else rows * columns)
        if b"\0" not in head and suffix(file) != ".biom":
            return _of_text(head, scale)
    return Size(math.isqrt(size), math.isqrt(size), size)


def _of_parquet(path: Path) -> Size:
    from pyarrow.dataset import dataset

    data = dataset(path, partitioning="hive")
    lines, width = data.count_rows(), len(data.schema)
    if width > 4:
        return Size(lines, width, lines * width)
    rows, columns = sorted(len(column.unique()) for column in data.head(1_000_000).columns)[-2:]
    return Size(rows, columns, lines)


def _of_npz(path: Path) -> Size:
    """Of a sparse matrix, whose entries are taken to have 8 bytes."""
    import numpy as np

    with np.load(path) as arrays:
        rows, columns = arrays["shape"].tolist()
        return Size(rows, columns, arrays.zip.getinfo("data.npy").file_size // 8)


def _of_hdf5(path: Path) -> Size:
    import h5py

    with h5py.File(path, "r") as file:
        node = file["X"] if "X" in file else file["matrix"]
        if isinstance(node, h5py.Dataset):
            return Size(node.shape[0], node.shape[1], node.size)
        rows, columns = map(int, node.attrs["shape"] if "shape" in node.attrs else node["shape"])
        return Size(rows, columns, node["data"].size)


def _of_text(head: bytes, scale: float) -> Size:
    lines = head.splitlines()
    middle, count = lines[len(lines) // 2], round(len(lines) * scale)
    delimiter = max((b"\t", b",", b";", b"|"), key=middle.count) if re.search(rb"[\t,;|]", middle) else None
    width = len(middle.split(delimiter))
    if width > 4:
        return Size(count, width, count * width)
    sample = [cells for line in lines[:200_000] if len(cells := line.split(delimiter)) == width]
    # Labels that still turn up in the second half of the sample will go on turning up.
    sides = []
    for column in zip(*sample, strict=True):
        half, whole = len(set(column[: len(column) // 2])), len(set(column))
        sides.append(round(whole * (count / len(sample)) ** math.log2(whole / max(half, 1))))
    rows, columns = sorted(sides)[-2:]
    return Size(min(rows, count), min(columns, count), count)
