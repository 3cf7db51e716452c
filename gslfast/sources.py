"""Digests of source code, so that stored work goes stale exactly when the code behind it changes."""

import ast
import hashlib
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parent.parent
_IMPORT = re.compile(
    r"^\s*from (gslfast[\w.]*) import (\([^)]*\)|.*)|^\s*import (gslfast[\w.]*)", re.MULTILINE
)


@cache
def source_digest(*modules: str, without: tuple[str, ...] = ()) -> str:
    """A hash of the text of these gslfast modules and of every one that they import, directly or not.

    Imports of modules whose names start with one of `without` are not followed.
    """
    return _hash(_source(module) for module in sorted(imported_modules(*modules, without=without)))


@cache
def code_digest(*modules: str, without: tuple[str, ...] = ()) -> str:
    """Like `source_digest`, but blind to comments, docstrings and layout, at the cost of parsing."""
    return _hash(_code(_source(module)) for module in sorted(imported_modules(*modules, without=without)))


def file_digest(path: str | Path) -> str:
    """The `code_digest` of a user's file and of their other files that it imports."""
    files = [Path(path)]
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package = getattr(node, "module", None)
                names = [
                    package or "",
                    *(".".join(filter(None, (package, each.name))) for each in node.names),
                ]
                found = (own_file(name, file.parent, files[0].parent) for name in names if name)
                files += [each for each in found if each and each not in files]
    return _hash(_code(file.read_bytes()) for file in files)


def own_file(module: str, *folders: Path) -> Path | None:
    """The user's file that an import of this name would find."""
    found = (_module_file(folder, module) for folder in (*folders, Path()))
    return None if module.partition(".")[0] == "gslfast" else next(filter(None, found), None)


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


@cache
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
    return _module_file(_ROOT, module)


def _module_file(folder: Path, module: str) -> Path | None:
    stem = folder.joinpath(*module.split("."))
    return next((path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()), None)


@cache
def _code(source: str | bytes) -> str:
    return repr(_syntax(ast.parse(source)))


def _syntax(node: Any) -> Any:
    """A syntax tree as nested lists, without positions and without strings that stand alone."""
    if type(node) is list:
        return [_syntax(each) for each in node if not _is_docstring(each)]
    if type(node) is ast.Name:
        return [node.id]
    if isinstance(node, ast.AST):
        return [type(node).__name__, *(_syntax(getattr(node, name, None)) for name in node._fields)]
    return node


def _is_docstring(node: Any) -> bool:
    return type(node) is ast.Expr and type(node.value) is ast.Constant


def _hash(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
