"""Compute digests of source code, so that stored work goes stale exactly when the code behind it changes."""

import ast
import hashlib
import json
import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

_ROOT = Path(__file__).parents[2]
_DRAWING = ("gslfast.figures", "gslfast.report")
_IMPORT = re.compile(
    r"^\s*from (gslfast[\w.]*) import (\([^)]*\)|.*)|^\s*import (gslfast[\w.]*)", re.MULTILINE
)
_TRIPLE_QUOTED = r'"""(?:[^"\\]|\\.|"(?!""))*+"""'
_STRING = rf"""{_TRIPLE_QUOTED}|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'"""
_COMMENT = r"[ ]*+\#[^\n]*+"
_DOCSTRING = rf"(?:\A|(?<=:)(?:{_COMMENT})?\n[ ]++)r?{_TRIPLE_QUOTED}"  # opens the file, or follows a colon
_BLANK_LINE = r"\n(?=\n|\Z)"
_STRING_OR_PROSE = re.compile(rf"{_DOCSTRING}|({_STRING})|\n?{_COMMENT}|{_BLANK_LINE}", re.DOTALL)


class _Statement(NamedTuple):
    """One statement at the top level of a file."""

    syntax: Any
    defined: set[str]  # nothing, unless it is a plain definition, assignment or import
    used: set[str]
    modules: set[str]  # those of gslfast that it imports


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
    modules = {module for each in statements for module in each.modules}
    syntax = [each.syntax for each in statements]
    return fingerprint(ascii(syntax), package_digest(*modules, draws=draws))


def package_digest(*modules: str, draws: bool = False) -> str:
    """Hash these gslfast modules and all that they import, ignoring comments and docstrings."""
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


def without_prose(source: str) -> str:
    """Remove the comments, docstrings and blank lines of a gslfast module, far quicker than by parsing."""
    return _STRING_OR_PROSE.sub(r"\1", source)


@cache
def direct_imports(module: str) -> set[str]:
    """List the gslfast modules that one imports, inside functions too."""
    # Within the package, the top is imported only for its version. It would bring in everything.
    return _imports_in(_source(module)) - {"gslfast"}


def _imports_in(text: str) -> set[str]:
    """List the gslfast modules that the import statements in this text name."""
    names = set()
    for package, members, plain in _IMPORT.findall(text):
        names.add(package or plain)
        names.update(f"{package}.{member}" for member in re.findall(r"\w+", members))
    return set(filter(_path, names))


@cache
def _path(module: str) -> Path | None:
    """Return the source file of a gslfast module or package, or None if there is none."""
    stem = _ROOT.joinpath(*module.split("."))
    return next(filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py")), None)


@cache
def _source(module: str) -> str:
    """Read the source text of a gslfast module, and raise `ModuleNotFoundError` if there is none."""
    path = _path(module)
    if path is None:
        raise ModuleNotFoundError(f"gslfast has no module {module}")
    return path.read_text(encoding="utf-8")


@cache
def _module_digest(module: str) -> str:
    """Hash one gslfast module's source, without its comments, docstrings and blank lines."""
    return fingerprint(without_prose(_source(module)))


@cache
def _statements(source: bytes | str) -> list[_Statement]:
    """Parse a file's top level, and give each name that it imports a statement of its own."""
    statements: list[ast.stmt] = []
    for each in ast.parse(source).body:
        if isinstance(each, ast.ImportFrom):
            statements += [ast.ImportFrom(each.module, [name], each.level) for name in each.names]
        elif not _is_docstring(each):
            statements.append(each)
    return [_described(each) for each in statements]


def _described(statement: ast.stmt) -> _Statement:
    """Describe a top-level statement: its syntax, the names it defines and uses, and its imports."""
    nodes = list(ast.walk(statement))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    return _Statement(_syntax(statement), _defined(statement), used, _imports_in("\n".join(imports)))


def _reachable(statements: list[_Statement], names: set[str]) -> list[_Statement]:
    """Drop the definitions that `names` do not use. Any other statement could do anything, and is kept."""
    while True:
        kept = [each for each in statements if not each.defined or each.defined & names]
        used = {name for each in kept for name in each.used}
        if used <= names:
            return kept
        names = names | used


def _defined(statement: ast.stmt) -> set[str]:
    """List the names that a definition, a plain assignment or an import binds."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {(alias.asname or alias.name).partition(".")[0] for alias in aliases} - {"*"}
    return set()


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
    """Say whether a syntax node is a bare constant expression, such as a docstring."""
    return type(node) is ast.Expr and type(node.value) is ast.Constant
