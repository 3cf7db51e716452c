"""The keys that sweeps and tables share: k, the solver and the options of a fit."""

import math
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gslfast.errors import InputError
from gslfast.options import BUILT_IN_CELL_COVARIATES, TERM_OPTIONS, Options, checked_k
from gslfast.pipeline.columns import RESERVED
from gslfast.pipeline.config.values import Entry, grid, grid_size, parsed, text
from gslfast.pipeline.points import DEFAULT_SOLVER
from gslfast.pipeline.table_files import content_digest, locate, members, option_paths
from gslfast.solvers.plugins import NAMES, Solver, load_solver

FIT_KEYS = ("k", "solver", *Options.model_fields)
_DEFAULTS = vars(Options())


class FitGrid:
    """Every way in which an entry asks for a table to be fitted."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self.solvers = {name: load_solver(name) for name in entry.axis("solver", _solver, DEFAULT_SOLVER)}
        self.keys = [*FIT_KEYS, *(key for solver in self.solvers.values() for key in _own_keys(solver))]

    def settings(self, seed: int, tables: int, room: int) -> list[dict[str, Any]]:
        """The fields of a `GridPoint` that say how it is fitted. Each solver takes its own keys."""
        entry, defaults = self._entry, _DEFAULTS | {"seed": seed}
        names = sorted((name for name in defaults if name != "threads"), key=lambda name: name != "exclude")
        options = {
            name: entry.axis(name, partial(_option, name), defaults[name], partial(_is_one_value, name))
            for name in names
        }
        ks = entry.axis("k", lambda value: checked_k(parsed(value)), 1)
        keys = {name: entry.key_axes(solver, _own_keys(solver)) for name, solver in self.solvers.items()}
        entry.check_count(tables * grid_size(options) * len(ks) * sum(map(grid_size, keys.values())), room)
        threads = entry.one("threads", partial(_option, "threads"), None)
        return [
            {"solver": name, "solver_keys": own, "k": k, "threads": threads, **each}
            for each in self._option_sets(options)
            for name in keys
            for own in grid(keys[name])
            for k in ks
        ]

    def _option_sets(self, axes: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
        for values in grid(axes):
            options = {name: value for name, value in values.items() if value != _DEFAULTS[name]}
            with self._entry.at("solver"):
                for solver in self.solvers.values():
                    solver.check_options(options)
            files = {path: content_digest(locate(path)) for path in option_paths(options)}
            yield {"options": options, "option_files": files}


def _own_keys(solver: Solver) -> list[str]:
    return [key for key in solver.keys if key not in Options.model_fields]


def _solver(value: Any) -> str:
    solver = load_solver(text(value))
    if value not in NAMES and solver.name in NAMES:
        raise InputError(f"a built-in solver is called {solver.name} too; rename {value}")
    for key in RESERVED.intersection(_own_keys(solver)):
        raise InputError(f"{value} may not have a key called {key}, which is a column of fits.parquet")
    return value if value in NAMES else Path(os.path.normpath(value)).as_posix()


def _option(name: str, value: Any) -> Any:
    if name == "exclude" and value != "diagonal":
        return _mask(value)
    if name in TERM_OPTIONS:
        return _term(name, value)
    checked = getattr(Options(**{name: parsed(value)}), name)
    if name == "max_seconds":
        return float(checked) if math.isfinite(checked) else None
    return checked


def _term(name: str, value: Any) -> Any:
    """A word may also be a built-in covariate, or an annotation of the table, which only reading it tells."""
    for word in (each for each in members(value) if isinstance(each, str)):
        must_be_file = name in ("offset", "cell_covariates") or re.search(
            r"/|\.(csv|tsv|txt|xlsx|parquet|npy|gz)$", word
        )
        is_built_in = name == "cell_covariates" and word in BUILT_IN_CELL_COVARIATES
        if must_be_file and not is_built_in and not option_paths({name: word}):
            others = f", nor is it one of {', '.join(BUILT_IN_CELL_COVARIATES)}" * (name == "cell_covariates")
            raise InputError(f"there is no file {word!r}{others}")
    return value


def _mask(value: Any) -> Any:
    if option_paths({"exclude": value}):
        return value
    if not (_is_rows(value) and all(row and len(row) == len(value[0]) for row in value)) or any(
        cell not in (0, 1) for row in value for cell in row
    ):
        raise InputError(
            "must be diagonal or a mask: rows of equal length, with 1 for each cell to leave out, "
            "or a file of them" + f"; there is no file {value!r}" * isinstance(value, str)
        )
    return [[bool(cell) for cell in row] for row in value]


def _is_one_value(name: str, values: list[Any]) -> bool:
    """A mask is a list of rows, and a term a list of names or numbers. A list of those is an axis."""
    if name in TERM_OPTIONS and values and all(isinstance(each, str | int | float) for each in values):
        return name != "offset"
    return (name == "exclude" or name in TERM_OPTIONS) and _is_rows(values)


def _is_rows(value: Any) -> bool:
    rows = value if isinstance(value, list) else []
    return bool(rows) and all(
        isinstance(row, list) and not any(isinstance(cell, list) for cell in row) for row in rows
    )
