"""Run users' own Python files, each with its own imports, and record the other files that they use.

An audit hook sees what the code really imports and opens. A job writes each such file's digest under the
code's version, and `current_version` moves on to a new version as soon as one of those files has changed.
"""

import importlib
import json
import os
import re
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import platformdirs

from gslfast.common.errors import InputError
from gslfast.common.files import file_hash, names_in, write_text
from gslfast.common.sources import code_digest, fingerprint

# A user's code may also end in `sys.exit`.
USER_ERRORS = (Exception, SystemExit)

_PACKAGE = "gslfast_user"  # the parent of a user's module, so that relative imports work
_INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (
        *(sysconfig.get_path("stdlib"), str(Path(__file__).parents[1])),
        *map(platformdirs.user_cache_dir, ("gslfast", "numba", "matplotlib", "fontconfig", "uv")),
        *("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share"),
    )
)
# Compiled libraries open such files unseen, so one that the code spells out counts as opened.
_OPENED_UNSEEN = re.compile(r"[^\0\n]{1,200}\.(arrow|csv|feather|h5|h5ad|hdf5|nc|parquet|pt|safetensors)")
_WRITTEN = "written"  # in place of a digest, for a file that is the code's own output

_running: list["UserFile"] = []  # outermost first: a study may call a family


def user_file(path: str | os.PathLike[str]) -> "UserFile":
    """Return the one `UserFile` of this path in this process."""
    return _user_file(os.fspath(path), os.getcwd())


@cache
def _user_file(path: str, _working_folder: str) -> "UserFile":
    """Return the `UserFile` of a path, cached by that path and the working folder."""
    return UserFile(path)


class UserFile:
    """A user's Python file. It may import the files beside it, and those of the working folder."""

    def __init__(self, path: str) -> None:
        """Read a user's Python file without running it, and set the search path for its imports."""
        self.path = path
        self._file = Path(path).resolve()
        if not self._file.is_file():
            raise InputError(f"there is no file {path!r}")
        self.source = self._file.read_bytes()
        self.uses: UseRecord | None = None
        folders = [str(self._file.parent), os.getcwd()]
        # They come last, so that a file such as random.py hides no library.
        self._search_path = [each for each in sys.path if os.path.abspath(each) not in folders] + folders
        package = ModuleType(_PACKAGE)
        package.__path__ = [folders[0]]
        self._modules = {_PACKAGE: package}

    @cached_property
    def module(self) -> ModuleType:
        """Run the file, the first time, and return it as a module."""
        module = ModuleType(f"{_PACKAGE}.{self._file.stem}")
        module.__file__ = str(self._file)
        module.__package__ = _PACKAGE
        self._modules[module.__name__] = module
        importlib.invalidate_caches()
        with self.running():
            exec(compile(self.source, self._file, "exec"), vars(module))
        return module

    def digest(self, *names: str, draws: bool = False) -> str:
        """Hash the file's own code, or just the part that these functions use."""
        return code_digest(self.source, names, draws)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Call the file's functions inside this block. An error becomes an `InputError` with its line."""
        _add_audit_hook()
        outer = _running[-1] if _running else None
        if outer:
            outer._leave()
        self._enter()
        _running.append(self)
        try:
            if outer and (uses := _running[0].uses):
                uses.read(self._file)
            yield
        except USER_ERRORS as error:
            raise InputError(self.described(error)) from error
        finally:
            _running.pop()
            self._leave()
            if outer:
                outer._enter()

    def described(self, error: BaseException) -> str:
        """Describe an error in one line, such as `mine/solver.py, line 7: ZeroDivisionError: ...`."""
        if isinstance(error, ModuleNotFoundError) and _running and (uses := _running[0].uses):
            uses.missed(str(error.name))
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        text = str(error)
        if isinstance(error, SyntaxError):
            places.append((str(error.filename), error.lineno))
            text = error.msg
        lines = [line for file, line in places if file == str(self._file)]
        place = f"{self.path}, line {lines[-1]}" if lines else self.path
        return f"{place}: {type(error).__name__}: {' '.join(text.split())}"

    def _enter(self) -> None:
        """Put this file's modules and search path in place."""
        self._outside = (sys.path, sys.dont_write_bytecode, set(sys.modules))
        sys.path = self._search_path
        sys.dont_write_bytecode = True
        sys.modules.update(self._modules)

    def _leave(self) -> None:
        """Take the user's modules out of `sys.modules`, since another file may have its own `utils`."""
        self._search_path = sys.path
        sys.path, sys.dont_write_bytecode, known = self._outside
        added = {name: sys.modules[name] for name in sys.modules.keys() - known}
        self._modules |= {name: module for name, module in added.items() if _is_users_module(module)}
        for name in self._modules:
            sys.modules.pop(name, None)


class UseRecord:
    """Writes down each file that one version of a user's code uses, at once, since the code may crash."""

    def __init__(self, folder: Path, ignored: tuple[str, ...]) -> None:
        """Start a record in `folder`, which leaves out the paths that begin with any of `ignored`."""
        self.folder = folder
        self._ignored = ignored  # the beginnings of absolute paths
        self._read: set[str] = set()
        self._written: set[str] = set()

    def observe(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Take note of an audit event, if it concerns a file."""
        subject = arguments[0]
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT):
            self._wrote(subject)
        elif event in ("open", "ctypes.dlopen", "sqlite3.connect"):
            self.read(subject)
        elif event in ("os.listdir", "os.scandir") and _is_called_by_user():
            self.read(subject or ".", is_listing=True)
        elif event == "tempfile.mkdtemp":
            self._ignored += (os.path.abspath(os.fsdecode(subject)),)
        elif event == "subprocess.Popen":
            self.read_any_of(arguments[1])
        elif event == "exec" and isinstance(subject, CodeType) and _is_users(subject.co_filename):
            names = list(filter(_OPENED_UNSEEN.fullmatch, _strings_in(subject)))
            beside = [Path(subject.co_filename).parent / name for name in names]
            self.read_any_of([*names, *beside])

    def read(self, path: Any, is_listing: bool = False) -> None:
        """Record a file's digest, or a folder's list of files, unless it is installed or is our output."""
        if not isinstance(path, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(path))
        if path in self._read or path in self._written or path.startswith(self._ignored):
            return
        if os.path.isdir(path) and not is_listing:
            return
        if _is_users(path):
            self._read.add(path)
            self._write(path)

    def read_any_of(self, words: Any) -> None:
        """Record those of these words that name a file."""
        for word in words:
            if isinstance(word, str | os.PathLike) and os.path.isfile(word):
                self.read(word)

    def missed(self, module: str) -> None:
        """Record where a missing module would be, so that adding or installing it makes a new version."""
        for folder in sys.path:
            stem = os.path.join(folder, *module.split("."))
            self._write(f"{stem}.py")
            self._write(os.path.join(stem, "__init__.py"))

    def _wrote(self, path: Any) -> None:
        """Note that the user's code wrote a file, and record it as written if the code had read it."""
        if isinstance(path, int):
            return
        path = os.path.abspath(os.fsdecode(path))
        if path in self._read and path not in self._written:
            self._write(path, _WRITTEN)
        self._written.add(path)

    def _write(self, path: str, state: str | None = None) -> None:
        """Store a file's path with `state`, or else its present state, as a JSON file of the record."""
        with _unobserved():
            use = [os.path.relpath(path), state or _state_of(Path(path))]
            record = self.folder / f"{fingerprint(use)}.json"
            if not record.exists():
                write_text(record, json.dumps(use))


def current_version(digest: str, records: Path) -> str:
    """Return the version of some code: its digest, combined with that of each file that has since changed.

    `records` has a `UseRecord`'s folder for each version that ever ran. Undoing an edit restores the version.
    """
    version = digest
    while True:
        names = [name for name in names_in(records / version) if not name.startswith(".")]
        uses = [json.loads((records / version / name).read_text()) for name in names]
        written = {path for path, state in uses if state == _WRITTEN}
        present = {path: _state_of(Path(path)) for path, _ in uses if path not in written}
        changed = {path: present[path] for path, state in uses if present.get(path, state) != state}
        if not changed:
            return version
        version = fingerprint(version, changed)


def _state_of(path: Path) -> str:
    """Hash a file's content, a module's code, or the names in a folder."""
    try:
        if path.is_dir():
            return fingerprint([name for name in names_in(path) if not name.startswith((".", "__pycache__"))])
        if not path.is_file():
            return "missing"
        if path.suffix == ".py":
            with suppress(SyntaxError, ValueError):
                return code_digest(path.read_bytes())
        return file_hash(path)
    except PermissionError:
        return "unreadable"


_EVENTS = {
    *("open", "os.listdir", "os.scandir", "exec", "ctypes.dlopen"),
    *("sqlite3.connect", "subprocess.Popen", "tempfile.mkdtemp"),
}
_this_thread = threading.local()


@cache  # to run once, since a hook cannot be removed
def _add_audit_hook() -> None:
    """Install, once, the audit hook that watches which files the user's code uses."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Pass an audit event to the running user file's record, and keep its bytecode from loading."""
    if event not in _EVENTS or not _running or getattr(_this_thread, "is_unobserved", False):
        return
    if event == "open" and _is_users_bytecode(arguments[0]):
        # Python trusts bytecode by its source's size and date. Failing to open it, Python reads the source.
        raise FileNotFoundError(arguments[0])
    if uses := _running[0].uses:
        uses.observe(event, arguments)


@contextmanager
def _unobserved() -> Iterator[None]:
    """Hide this thread's file operations from the audit hook within the block."""
    _this_thread.is_unobserved = True
    try:
        yield
    finally:
        _this_thread.is_unobserved = False


def _is_users(path: str) -> bool:
    """Say whether an absolute path lies outside Python, its installed packages and the system's folders."""
    is_installed = path.startswith(_INSTALLED) or re.search(r"/(site|dist)-packages(/|$)", path)
    return os.path.isabs(path) and not is_installed


def _is_users_bytecode(path: Any) -> bool:
    """Say whether a path is a .pyc file of the user's, rather than of a library."""
    return isinstance(path, str) and path.endswith(".pyc") and _is_users(os.path.abspath(path))


def _is_users_module(module: Any) -> bool:
    """Say whether an imported module comes from the user's files, rather than from a library."""
    attributes = getattr(module, "__dict__", {})
    places = [attributes["__file__"]] if attributes.get("__file__") else attributes.get("__path__") or []
    return attributes.get("__spec__") is not None and any(_is_users(os.path.abspath(each)) for each in places)


def _is_called_by_user() -> bool:
    """Say whether the user's code lists a folder, rather than a library or an import that searches it."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if module != __name__ and module.partition(".")[0] not in ("glob", "os", "pathlib"):
            return _is_users(frame.f_code.co_filename)
    return False


def _strings_in(constant: Any) -> Iterator[str]:
    """Yield each string in a constant, looking inside tuples and code objects."""
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType):
        yield from _strings_in(constant.co_consts)
    elif isinstance(constant, tuple):
        for each in constant:
            yield from _strings_in(each)
