"""Which files make up a table, and their bytes. Light to import."""

import bz2
import gzip
import lzma
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

_COMPRESSED = (".gz", ".bz2", ".xz")
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}


def source_files(path: str | os.PathLike[str]) -> list[Path]:
    """Every file that `read_table(path)` reads: the table or its parts, then any label files beside it."""
    table = table_file(Path(path))
    return parquet_parts(table) or [table, *filter(None, label_files(table))]


def table_file(path: Path) -> Path:
    """`path`, or the matrix in it if it is a 10x Genomics folder."""
    matrices = [file for ending in ("", *_COMPRESSED) for file in path.glob(f"[!.]*matrix.mtx{ending}")]
    only = matrices[0] if len({_uncompressed(file) for file in matrices}) == 1 else path
    return _first_present(path, ["matrix.mtx"]) or only


def parquet_parts(folder: Path) -> list[Path]:
    """The files of a partitioned data set. Those that begin with _ or a point are a writer's own."""
    files = [*folder.glob("[!._]*.parquet"), *folder.glob("*=*/**/[!._]*.parquet")]
    return sorted(filter(Path.is_file, files))


def suffix(path: Path) -> str:
    """The ending that names the format: `.csv` for both a.CSV and a.csv.gz."""
    return _uncompressed(path).suffix.lower()


def label_files(path: Path) -> tuple[Path | None, Path | None]:
    """The files of row and of column labels beside a Matrix Market file or a UCI bag of words."""
    stem, rows, columns = _uncompressed(path).stem, [], []
    if stem.startswith("docword"):
        columns += [_uncompressed(path).name.replace("docword", "vocab", 1)]
    if suffix(path) == ".mtx":
        rows += [f"{stem}.rows.txt", f"{stem}.mtx_rows"]
        columns += [f"{stem}.cols.txt", f"{stem}.columns.txt", f"{stem}.mtx_cols"]
        if (prefix := stem.removesuffix("matrix")) != stem:
            rows += [f"{prefix}features.tsv", f"{prefix}genes.tsv", f"{prefix}peaks.bed"]
            columns += [f"{prefix}barcodes.tsv"]
    return _first_present(path.parent, rows), _first_present(path.parent, columns)


@contextmanager
def unpacked(file: Any) -> Iterator[IO[bytes]]:
    """The content of an open file, which may be compressed."""
    openers = (opener for start, opener in _OPENERS.items() if file.peek(len(start)).startswith(start))
    with next(openers, nullcontext)(file) as stream:
        yield stream


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path


def _first_present(folder: Path, names: list[str]) -> Path | None:
    candidates = (folder / (name + ending) for name in names for ending in ("", *_COMPRESSED))
    return next(filter(os.path.isfile, candidates), None)
