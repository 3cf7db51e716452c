"""Find the files that make up a table, and open them. It imports no NumPy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from xopen import xopen

_COMPRESSED = (".gz", ".bz2", ".xz", ".zst")


def source_files(path: str | os.PathLike[str]) -> list[Path]:
    """List every file that `read_table(path)` reads: the table or its parts, then any label files."""
    table = table_file(Path(path))
    if parts := parquet_parts(table):
        return parts
    return [table, *(file for file in label_files(table) if file is not None)]


def table_file(path: Path) -> Path:
    """Return the matrix in a 10x Genomics folder, and any other path unchanged."""
    if plain := _first_present(path, ["matrix.mtx"]):
        return plain
    prefixed = [file for ending in ("", *_COMPRESSED) for file in path.glob(f"[!.]*matrix.mtx{ending}")]
    if len({_uncompressed(file) for file in prefixed}) == 1:
        return prefixed[0]
    return path


def parquet_parts(folder: Path) -> list[Path]:
    """List the files of a partitioned Parquet data set, without the writer's own that begin with _ or `.`."""
    files = [*folder.glob("[!._]*.parquet"), *folder.glob("*=*/**/[!._]*.parquet")]
    return sorted(file for file in files if file.is_file())


def suffix(path: str | Path) -> str:
    """Return the ending that names a file's format, which is `.csv` for both a.CSV and a.csv.gz."""
    return _uncompressed(Path(path)).suffix.lower()


def label_files(path: Path) -> tuple[Path | None, Path | None]:
    """Find the files of row labels and of column labels beside a Matrix Market file or a UCI bag of words."""
    stem = _uncompressed(path).stem
    rows: list[str] = []
    columns: list[str] = []
    if stem.startswith("docword"):
        columns += [_uncompressed(path).name.replace("docword", "vocab", 1)]
    if suffix(path) == ".mtx":
        rows += [f"{stem}.rows.txt", f"{stem}.mtx_rows"]
        columns += [f"{stem}.cols.txt", f"{stem}.columns.txt", f"{stem}.mtx_cols"]
        if stem.endswith("matrix"):
            prefix = stem.removesuffix("matrix")
            rows += [f"{prefix}features.tsv", f"{prefix}genes.tsv", f"{prefix}peaks.bed"]
            columns += [f"{prefix}barcodes.tsv"]
    return _first_present(path.parent, rows), _first_present(path.parent, columns)


@contextmanager
def open_unpacked(path: Path) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Open a file that may be compressed, and yield a stream of its content and the file itself."""
    # Given a descriptor, xopen goes by the content. Browsers unpack a download and leave its .gz.
    with open(os.open(path, os.O_RDONLY), "rb") as file, xopen(file, "rb", threads=0) as content:
        yield content, file


def _uncompressed(path: Path) -> Path:
    """Return a path without its ending of compression, if it has one."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path


def _first_present(folder: Path, names: list[str]) -> Path | None:
    """Return the first of these files that the folder has, compressed or not."""
    for name in names:
        for ending in ("", *_COMPRESSED):
            if os.path.isfile(candidate := folder / (name + ending)):
                return candidate
    return None
