"""Which files make up a table. Light to import."""

import os
from pathlib import Path

COMPRESSED = (".gz", ".bz2", ".xz")


def source_files(path: str | os.PathLike[str]) -> list[Path]:
    """Every file that `read_table(path)` reads: the table, then any label files beside it."""
    table = table_file(Path(path))
    return [table, *(file for file in label_files(table) if file)]


def table_file(path: Path) -> Path:
    """`path`, or the matrix in it if it is a 10x Genomics folder."""
    return _first_present(path, ["matrix.mtx"]) or path


def suffix(path: Path) -> str:
    """The ending that names the format: `.csv` for both a.CSV and a.csv.gz."""
    return _uncompressed(path).suffix.lower()


def label_files(path: Path) -> tuple[Path | None, Path | None]:
    """The files of row and of column labels beside a Matrix Market file."""
    if suffix(path) != ".mtx":
        return None, None
    stem = _uncompressed(path).stem
    rows = [f"{stem}.rows.txt", f"{stem}.mtx_rows"]
    columns = [f"{stem}.cols.txt", f"{stem}.columns.txt", f"{stem}.mtx_cols"]
    if stem.endswith("matrix"):
        prefix = stem.removesuffix("matrix")
        rows += [f"{prefix}features.tsv", f"{prefix}genes.tsv"]
        columns += [f"{prefix}barcodes.tsv"]
    return _first_present(path.parent, rows), _first_present(path.parent, columns)


def _uncompressed(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def _first_present(folder: Path, names: list[str]) -> Path | None:
    candidates = (folder / (name + ending) for name in names for ending in ("", *COMPRESSED))
    return next(filter(os.path.isfile, candidates), None)
