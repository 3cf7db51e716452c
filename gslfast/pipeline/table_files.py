"""A user's table as the pipeline knows it: where it is, how to read it and what it held at the start."""

import hashlib
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    mask_digest: str | None = None  # of the file that `exclude` names

    @property
    def location(self) -> Path:
        return locate(self.path, self.is_example)

    def table(self) -> "Table":
        from gslfast.tables.read import read_table

        return read_table(self.location, **self.read)


def locate(path: str, is_example: bool = False) -> Path:
    return EXAMPLES / f"{path}.csv" if is_example else Path(path).expanduser()


def mask_file(options: dict[str, Any]) -> Path | None:
    exclude = options.get("exclude")
    return locate(exclude) if isinstance(exclude, str) and exclude != "diagonal" else None


def fit_keywords(options: dict[str, Any], table: "Table") -> dict[str, Any]:
    """For `fit`, with a mask's file read and matched to the table by its labels."""
    if (path := mask_file(options)) is None:
        return options
    from gslfast.tables.matching import read_mask

    return options | {"exclude": read_mask(path, table)}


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
