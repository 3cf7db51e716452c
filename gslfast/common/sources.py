"""Compute digests of source code, so that stored work goes stale exactly when the code behind it changes."""

import ast
import hashlib
import json
import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[2]
_DRAWING = ("gslfast.figures", "gslfast.report")
_IMPORT = re.compile(
    r"^\s*from (gslfast[\w.]*) import (\([^)]*\)|.*)|^\s*import (gslfast[\w.]*)", re.MULTILINE
)


def fingerprint(*values: Any) -> str:
    """Hash JSON values to 16 hexadecimal digits."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]


@cache
def source_digest(module: str) -> str:
    """Hash the text of a gslfast module and of all that it imports. It is quick, since nothing is parsed."""
    return fingerprint([_source(name) for name in sorted(imported_modules(module))])


def code_digest(source: bytes | str, names: Collection[str] = (), draws: bool = False) -> str:
    """Hash Python code, with the gslfast modules that it imports, ignoring comments, docstrings and layout.

    With `names`, only the top-level definitions that those names use are counted. Unless the code `draws`,
    the modules of figures are left out, since no number depends on them.
    """
    statements = _statements(source)
    if names:
        statements = _reachable(statements, set(names))
    imports = [node for each in statements for node in ast.walk(each) if _is_import(node)]
    modules = _imports_in("\n".join(map(ast.unparse, imports)))
    return fingerprint(ascii(_syntax(statements)), package_digest(*modules, draws=draws))


def package_digest(*modules: str, draws: bool = False) -> str:
    """Hash these gslfast modules and all that they import, in the manner of `code_digest`."""
    return fingerprint([_module_digest(name) for name in sorted(imported_modules(*modules, draws=draws))])


def imported_modules(*modules: str, draws: bool = True) -> set[str]:
    """List these gslfast modules and all those that they import, directly or not, without importing any."""
    found: set[str] = set()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module not in found and (draws or not module.startswith(_DRAWING)):
            found.add(module)
            waiting += direct_imports(module)
    return found


@cache
def direct_imports(module: str) -> set[str]:
    """List the gslfast modules that one imports, inside functions too."""
    # Within the package, the top is imported only for its version. It would bring in everything.
    return _imports_in(_source(module)) - {"gslfast"}


def _imports_in(text: str) -> set[str]:
    names = set()
    for package, members, plain in _IMPORT.findall(text):
        names.add(package or plain)
        names.update(f"{package}.{member}" for member in re.findall(r"\w+", members))
    return set(filter(_path, names))


@cache
def _path(module: str) -> Path | None:
    stem = _ROOT.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")), None)


@cache
def _source(module: str) -> str:
    path = _path(module)
    if path is None:
        raise ModuleNotFoundError(f"gslfast has no module {module}")
    return path.read_text(encoding="utf-8")


@cache
def _module_digest(module: str) -> str:
    return fingerprint(ascii(_syntax(ast.parse(_source(module)))))


def _statements(source: bytes | str) -> list[ast.stmt]:
    """Parse a file's top level, and give each name that it imports a statement of its own."""
    statements: list[ast.stmt] = []
    for each in ast.parse(source).body:
        if isinstance(each, ast.ImportFrom):
            statements += [ast.ImportFrom(each.module, [name], each.level) for name in each.names]
        else:
            statements.append(each)
    return statements


def _reachable(statements: list[ast.stmt], names: set[str]) -> list[ast.stmt]:
    """Drop the definitions that `names` do not use. Any other statement could do anything, and is kept."""
    while True:
        kept = [each for each in statements if not _defined(each) or _defined(each) & names]
        used = {node.id for each in kept for node in ast.walk(each) if isinstance(node, ast.Name)}
        if used <= names:
            return kept
        names = names | used


def _defined(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {(alias.asname or alias.name).partition(".")[0] for alias in aliases} - {"*"}
    return set()


def _is_import(node: ast.AST) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _syntax(node: Any) -> Any:
    """Convert a syntax tree to nested lists that are the same in every version of Python."""
    kind = type(node)
    if kind is ast.Name:
        return [node.id]
    if kind is ast.Constant:
        return (node.value,)
    if kind is list:
        return [_syntax(each) for each in node if not _is_docstring(each)]
    if kind is ast.JoinedStr:  # some versions of Python pad an f-string with empty strings
        return ["f-string", *(_syntax(each) for each in node.values if getattr(each, "value", None) != "")]
    if not isinstance(node, ast.AST):
        return node
    # A later Python adds fields, which are empty in code that an earlier one can read.
    parts = [kind.__name__]
    for name in node._fields:
        value = getattr(node, name, None)
        if value is not None and value != []:
            parts += [name, _syntax(value)]
    return parts


def _is_docstring(node: Any) -> bool:
    return type(node) is ast.Expr and type(node.value) is ast.Constant
