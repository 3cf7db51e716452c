"""A digest of the code that one function of a study can reach.

A study's experiment, checks and drawing share a file, yet an edit to its drawing must not repeat its
experiment. So the digest covers only the top-level statements that the function uses, directly or not.
"""

import ast
import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import gslfast
from gslfast.families import NAMES
from gslfast.sources import code_digest, own_file


def reachable_digest(path: Path, names: set[str], settings: dict | None = None) -> str:
    """A hash of the settings, of the definitions of `names` in this file, and of the code that they use."""
    statements = _reachable(_statements(path), names) + ast.parse(repr(settings)).body
    parts = [*map(ast.unparse, statements), *_dependencies(statements, path.parent, {path.resolve()})]
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def _statements(path: Path) -> list[ast.stmt]:
    """The file's top level without its docstring, with one import to a statement."""
    tree = ast.parse(path.read_bytes())
    statements: list[ast.stmt] = []
    for statement in tree.body[ast.get_docstring(tree) is not None :]:
        if isinstance(statement, ast.ImportFrom):
            statements += [
                ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names
            ]
        else:
            statements.append(statement)
    return statements


def _reachable(statements: list[ast.stmt], names: set[str]) -> list[ast.stmt]:
    while True:
        kept = [each for each in statements if not _defined(each) or _defined(each) & names]
        used = {node.id for each in kept for node in ast.walk(each) if isinstance(node, ast.Name)}
        if used <= names:
            return kept
        names = names | used


def _defined(statement: ast.stmt) -> set[str]:
    """The names that a plain definition binds. Any other statement could do anything, and is always kept."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return {(alias.asname or alias.name).partition(".")[0] for alias in aliases} - {"*"}
    return set()


def _dependencies(statements: list[ast.stmt], folder: Path, seen: set[Path]) -> Iterator[str]:
    """Digests of the gslfast modules that the statements use, and the code of the user's other files."""
    for name in sorted({name for each in statements for node in ast.walk(each) for name in _mentioned(node)}):
        if name.startswith("gslfast."):
            with suppress(ModuleNotFoundError):  # a member of a module, which is mentioned too
                module = gslfast._HOMES.get(name.removeprefix("gslfast."), name)
                yield code_digest(module, without=() if "figures" in module else ("gslfast.figures",))
            continue
        file = Path(name) if name.endswith(".py") else own_file(name, folder)
        if file and os.path.isfile(file) and file.resolve() not in seen:
            seen.add(file.resolve())
            yield from map(ast.unparse, _statements(file))
            yield from _dependencies(_statements(file), file.parent, seen)


def _mentioned(node: ast.AST) -> list[str]:
    """The modules that a node may refer to: by import, as `gslfast.name`, or as the name of a family."""
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=str(module), names=aliases):
            return [module, *(f"{module}.{alias.name}" for alias in aliases)]
        case ast.Attribute(value=ast.Name(id="gslfast"), attr=name):
            return [f"gslfast.{name}"]
        case ast.Constant(value=str(text)) if text.endswith(".py"):
            return [text]
        case ast.Constant(value=str(text)) if text in NAMES:
            return [f"gslfast.families.{text}"]
    return []
