"""Digests of source code, so that stored work goes stale exactly when the code behind it changes."""

import hashlib
import re
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(
    r"^\s*from (gslfast[\w.]*) import (\([^)]*\)|.*)|^\s*import (gslfast[\w.]*)", re.MULTILINE
)


@cache
def source_digest(*modules: str, without: tuple[str, ...] = ()) -> str:
    """A hash of these gslfast modules and of every gslfast module that they import, directly or not.

    Imports of modules whose names start with one of `without` are not followed.
    """
    digest = hashlib.sha256()
    for module in sorted(imported_modules(*modules, without=without)):
        digest.update(f"{module}\0{_source(module)}\0".encode())
    return digest.hexdigest()[:16]


def imported_modules(*modules: str, without: tuple[str, ...] = ()) -> set[str]:
    """These modules and all of gslfast that they import, found without importing any."""
    found: set[str] = set()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in found:
            found.add(module)
            waiting += [name for name in direct_imports(module) if not name.startswith(without)]
    return found


def direct_imports(module: str) -> set[str]:
    names = set()
    for package, members, plain in _IMPORT.findall(_source(module)):
        names |= {package or plain, *(f"{package}.{member}" for member in re.findall(r"\w+", members))}
    # The top package only lists the public names, and would pull in everything.
    return {name for name in names if name != "gslfast" and _path(name)}


@cache
def _source(module: str) -> str:
    path = _path(module)
    if path is None:
        raise ModuleNotFoundError(f"gslfast has no module {module}")
    return path.read_text(encoding="utf-8")


@cache
def _path(module: str) -> Path | None:
    stem = _ROOT.joinpath(*module.split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)
