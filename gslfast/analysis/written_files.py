"""Writing into a user's folder without loss: only what gslfast wrote, and nobody changed, is replaced."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gslfast.errors import InputError
from gslfast.files import atomic_path

FORMAT_VERSION = 1
_LEDGER = ".gslfast-files.json"  # the hash of every file that gslfast wrote here


class ForeignFileError(InputError):
    """A file of the user's stands where gslfast would write."""


def written_files(folder: Path) -> list[str]:
    """Those of the folder's files that gslfast wrote, whether or not they have changed since."""
    return [name for name in _read_ledger(folder) if (folder / name).is_file()]


def remove_written(folder: Path) -> None:
    """Delete what gslfast wrote and nobody changed, and the folders that this empties."""
    ledger = _read_ledger(folder)
    for path in _files(folder, list({name.split("/")[0] for name in ledger} - {"", ".", ".."})):
        if _is_unchanged(path, ledger.get(path.relative_to(folder).as_posix())):
            path.unlink()
            with suppress(OSError):
                path.parent.rmdir()
    if ledger and not written_files(folder):
        (folder / _LEDGER).unlink()
        with suppress(OSError):
            folder.rmdir()


def check_replaceable(folder: Path, entries: list[str]) -> list[Path]:
    """The files in these entries of the folder, all of which must be gslfast's own."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"cannot write to {folder}: {nearest} is not a writable folder")
    ledger, files = _read_ledger(folder), _files(folder, entries)
    for path in files:
        written = ledger.get(path.relative_to(folder).as_posix())
        if not _is_unchanged(path, written):
            cause = "was not written by gslfast" if written is None else "has changed since gslfast wrote it"
            raise ForeignFileError(
                f"{path} {cause}, so it is left alone; move it, or choose another output folder"
            )
    return files


@contextmanager
def replacing(folder: Path, entries: list[str]) -> Iterator[Path]:
    """Yield a scratch folder. If the block succeeds, what it holds takes the place of these entries."""
    check_replaceable(folder, entries)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as name:
        scratch = Path(name)
        yield scratch
        for path in check_replaceable(folder, entries):
            path.unlink()
        new = {path.relative_to(scratch).as_posix(): _hash(path) for path in _files(scratch, entries)}
        kept = {name: digest for name, digest in _read_ledger(folder).items() if (folder / name).exists()}
        # The ledger goes first, so that a run that dies below leaves no file that looks like the user's.
        with atomic_path(folder / _LEDGER) as ledger:
            ledger.write_text(json.dumps({"format_version": FORMAT_VERSION, "files": kept | new}, indent=1))
        for name in new:
            (folder / name).parent.mkdir(exist_ok=True)
            (scratch / name).replace(folder / name)


def _files(folder: Path, entries: list[str]) -> list[Path]:
    """Each entry that is a file, and what each that is a folder holds, apart from hidden files."""
    found = []
    for path in (folder / entry for entry in entries):
        if path.is_dir() and not path.suffix:
            found += sorted(each for each in path.iterdir() if not each.name.startswith("."))
        elif os.path.lexists(path):
            found.append(path)
    return found


def _read_ledger(folder: Path) -> dict[str, str]:
    try:
        ledger = json.loads((folder / _LEDGER).read_text())
        version, files = int(ledger["format_version"]), dict(ledger["files"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer gslfast; upgrade, or choose another output folder")
    return files


def _is_unchanged(path: Path, digest: str | None) -> bool:
    return digest is not None and path.is_file() and not path.is_symlink() and digest == _hash(path)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
