"""A user's table as the pipeline knows it: where it is, how to read it and what it held at the start."""

import hashlib
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gslfast.options import BUILT_IN_CELL_COVARIATES, TERM_OPTIONS, Options
from gslfast.pipeline.points import GridPoint
from gslfast.tables.paths import source_files, suffix

if TYPE_CHECKING:
    from gslfast.tables.table import Table

EXAMPLES = Path(__file__).parent.parent / "data"


@dataclass(frozen=True)
class TableFile:
    path: str  # as the config gives it, or an example's name
    is_example: bool
    read: dict[str, Any]
    digest: str

    @property
    def location(self) -> Path:
        return locate(self.path, self.is_example)

    def table(self) -> "Table":
        from gslfast.tables.read import read_table

        return read_table(self.location, **self.read)


def locate(path: str, is_example: bool = False) -> Path:
    return EXAMPLES / f"{path}.csv" if is_example else Path(path).expanduser()


def option_paths(options: dict[str, Any]) -> list[str]:
    """The files that these options name."""
    values = [options[name] for name in ("exclude", *TERM_OPTIONS) if name in options]
    texts = [each for value in values for each in members(value) if isinstance(each, str)]
    return [each for each in texts if each not in BUILT_IN_CELL_COVARIATES and os.path.isfile(locate(each))]


def options_of(point: GridPoint, threads: int | None, table: "Table | None" = None) -> Options:
    """The point's options, with a mask's file read. For a sweep, which has no `table`, with terms too."""
    values, shape = dict(point.options), point.size[:2]
    if str(values.get("exclude")) in point.option_files:
        import numpy as np

        from gslfast.tables.aligning import read_mask
        from gslfast.tables.convert import as_table

        values["exclude"] = read_mask(locate(values["exclude"]), table or as_table(np.ones(shape)))
    options = Options(**values, threads=threads)
    if table is None and options.asks_for_terms:
        from gslfast.model.terms.resolving import with_terms

        return with_terms(options, shape)
    return options


def check_options_unchanged(point: GridPoint) -> None:
    for path, digest in point.option_files.items():
        check_unchanged(locate(path), digest)


def check_unchanged(path: Path, digest: str) -> None:
    """Call it after reading a file, lest the fit of a new table be stored under the old digest."""
    if content_digest(path) != digest:
        raise SystemExit(f"{path} has changed since this run began. Run Snakemake again.")


def content_digest(path: Path) -> str:
    """A hash of a table's files. An unreadable one has a digest too, which changes once it is mended."""
    if suffix(path) == ".h5ad" and not find_spec("h5py"):
        return "no h5py"
    digest = hashlib.sha256()
    try:
        for each in source_files(path):
            if not each.is_file():
                return "no file"
            with each.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError as error:
        return type(error).__name__
    return digest.hexdigest()[:16]


def members(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
