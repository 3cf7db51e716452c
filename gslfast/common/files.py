"""Write files without loss: each appears whole, and replaces only what gslfast wrote and nobody changed."""

import hashlib
import json
import os
import shutil
import socket
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gslfast.common.errors import InputError

FOLDER_FORMAT = 1  # of a ledger, and of the fit.json beside it
_MOST_NAMED = 5


class ForeignFileError(InputError):
    """A file of the user's stands where gslfast would write."""


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path beside `path`, with its suffix, that becomes `path` if the block succeeds."""
    target = Path(path)
    scratch = _scratch_path(target.parent, target.suffix)
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write text as UTF-8, so that a reader sees all of it or none."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def names_in(folder: Path) -> list[str]:
    """List a folder, which may be missing. Unlike `glob`, this lets a fault of the file system through."""
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def file_hash(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove(path: Path) -> None:
    """Delete a file, or a folder with all that it holds."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_abandoned_scratch(folder: Path) -> None:
    """Delete the scratch files whose writer ran on this machine and is dead. Others may still be in use."""
    for path in folder.glob(f"{_scratch_prefix()}*"):
        writer = int(path.name.removeprefix(_scratch_prefix()).partition("-")[0])
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(writer).status() != psutil.STATUS_ZOMBIE:
                continue
        remove(path)


def _scratch_prefix() -> str:
    """Return the prefix of this host's temporary files, which holds a hash of the host's name."""
    return f".partial-{hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]}-"


def _scratch_path(folder: Path, suffix: str = "") -> Path:
    """Create the folder if needed, and return a unique temporary path in it, named for this process."""
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{_scratch_prefix()}{os.getpid()}-{uuid.uuid4().hex}{suffix}"


class Ledger:
    """The hashes of the files that gslfast wrote in a folder, by which it tells them from the user's."""

    def __init__(self, folder: Path, path: Path | None = None) -> None:
        """Refer to a folder's ledger, which is kept at `path` or else in the folder itself."""
        self.folder = folder
        self.path = path or folder / ".gslfast-files.json"

    def hashes(self) -> dict[str, str]:
        """Read the hash of each file, by its path from the folder. A ledger that is damaged holds none."""
        try:
            content = json.loads(self.path.read_text())
            version, hashes = int(content["format_version"]), dict(content["files"])
        except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            return {}
        if version > FOLDER_FORMAT:
            raise InputError(
                f"{self.folder} was written by a newer gslfast; upgrade, or choose another output folder"
            )
        return {name: each for name, each in hashes.items() if _is_inside(name)}

    def check(self, entries: Iterable[str]) -> list[str]:
        """Refuse to go on unless all the files in these entries of the folder may be replaced. List them."""
        check_is_folder(self.folder, os.W_OK)
        names = _files_in(self.folder, entries)
        check_replaceable(self.folder, names, self.hashes())
        return names

    @contextmanager
    def replacing(self, entries: list[str]) -> Iterator[Path]:
        """Yield a scratch folder. If the block succeeds, what it holds takes the place of these entries."""
        self.check(entries)
        scratch = _scratch_path(self.folder)
        scratch.mkdir()
        try:
            yield scratch
            new = {name: file_hash(scratch / name) for name in _files_in(scratch, entries)}
            for name in self.check(entries):
                (self.folder / name).unlink()
            kept = {name: each for name, each in self.hashes().items() if (self.folder / name).exists()}
            # The ledger goes first, so that a process that dies below leaves no file that looks foreign.
            write_text(
                self.path, json.dumps({"format_version": FOLDER_FORMAT, "files": kept | new}, indent=1)
            )
            for name in new:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).replace(self.folder / name)
        finally:
            shutil.rmtree(scratch)

    def remove_files(self) -> None:
        """Delete the files that nobody has changed, the ledger, and the folders that this empties."""
        hashes = self.hashes()
        for name in hashes:
            if _is_unchanged(self.folder / name, hashes[name]):
                (self.folder / name).unlink()
        self.path.unlink(missing_ok=True)
        for folder in sorted({(self.folder / name).parent for name in hashes}, reverse=True):
            with suppress(OSError):
                folder.rmdir()


def check_is_folder(folder: Path, access: int = os.F_OK) -> None:
    """Refuse a path at which there is no folder with this access, and at which none could be made."""
    nearest = next(filter(os.path.lexists, (folder, *folder.absolute().parents)))
    if not (nearest.is_dir() and os.access(nearest, access)):
        raise InputError(f"cannot write to {folder}: {nearest} is not a writable folder")


def check_replaceable(folder: Path, names: Iterable[str], hashes: Mapping[str, str]) -> None:
    """Raise a `ForeignFileError` if any of these files is there, and does not have its hash."""
    present = [name for name in names if os.path.lexists(folder / name)]
    foreign = [name for name in present if not _is_unchanged(folder / name, hashes.get(name))]
    if not foreign:
        return
    first, *others = foreign
    cause = "has changed since gslfast wrote it" if first in hashes else "was not written by gslfast"
    message = f"{folder / first} {cause}, so it is left alone; move it, or choose another output folder"
    if others:
        message += f" (also in the way: {', '.join(others[:_MOST_NAMED])}; {len(foreign)} files in all)"
    raise ForeignFileError(message)


def _files_in(folder: Path, entries: Iterable[str]) -> list[str]:
    """List each entry that is a file, and what each that is a folder holds, apart from hidden files."""
    found = []
    for entry in entries:
        path = folder / entry
        if path.is_dir() and not path.suffix:
            found += [f"{entry}/{name}" for name in names_in(path) if not name.startswith(".")]
        elif os.path.lexists(path):
            found.append(entry)
    return found


def _is_inside(name: str) -> bool:
    """Say whether a path stays inside its folder: it is relative and has no `..`."""
    return not Path(name).is_absolute() and ".." not in Path(name).parts


def _is_unchanged(path: Path, expected: str | None) -> bool:
    """Say whether a path is a regular file, not a link, whose hash is the expected one."""
    return expected is not None and path.is_file() and not path.is_symlink() and file_hash(path) == expected
