"""Rows of fits.parquet as a `Fit`, or as arrays."""

import json
import math
import os
import warnings
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.errors import InputError, InputWarning
from gslfast.families import NAMES, Source, load_family
from gslfast.fitting import measured_fit, solve_table
from gslfast.measures.measure import measure_stack
from gslfast.model.solved import Solved
from gslfast.options import TERM_OPTIONS, Options, checked_k
from gslfast.pipeline.columns import OPTION_COLUMNS, option_value
from gslfast.pipeline.cost import fit_seconds
from gslfast.pipeline.fit_arrays import FitArrays
from gslfast.pipeline.parquet import read_notes, read_parquet
from gslfast.pipeline.points import DEFAULT_SOLVER, GridPoint
from gslfast.pipeline.rows import solved_of, stack_of, truth_of
from gslfast.pipeline.stages.solve import solved_stack
from gslfast.pipeline.store import BatchFile, Store, is_format_1
from gslfast.pipeline.table_files import options_of
from gslfast.result.fit import Fit
from gslfast.tables.convert import as_table

Row = dict[str, Any]

_DEFAULTS = {column: option_value(name, getattr(Options(), name)) for name, column in OPTION_COLUMNS.items()}
_DEFAULTS["solver"] = DEFAULT_SOLVER
_QUICK_SECONDS = 0.5


def load_fit(output: str | os.PathLike[str], table: Any, k: int | None = None, **options: Any) -> Fit:
    """The fit of a row of fits.parquet, with its table.

    `table` is the row itself, or a value of that column, with `k` and as many options as it takes to tell the
    table's rows apart, such as `solver`. The fit is read from the store. What `keep` left out is made again.
    """
    folder = _Results(output)
    if hasattr(table, "keys") or hasattr(table, "_asdict"):
        if k is not None or options or isinstance(table, pd.DataFrame):
            raise InputError("load_fit takes one row, such as fits.iloc[0], with no k or options beside it")
        (row,) = folder.matching(
            pd.DataFrame([table._asdict() if hasattr(table, "_asdict") else dict(table)])
        )
    else:
        row = _chosen(
            folder.rows_of([str(table)]), checked_k(k), options, folder.notes.get("solver_keys", [])
        )
    return folder.saved_fit(row) if row["family"] is None else _sampled_fit(folder, row)


def load_fits(output: str | os.PathLike[str], rows: Any) -> FitArrays:
    """Rows of fits.parquet of one shape and k, in their order, as the object that a metric gets.

    It has `k`, and `p`, `q`, `truth`, `f`, `g`, `alpha`, `beta` and `phi`, with tables on the first axis.
    """
    folder = _Results(output)
    found = folder.matching(rows.to_frame().T if isinstance(rows, pd.Series) else pd.DataFrame(rows))
    if len(kinds := sorted({f"{row['rows']}x{row['columns']} at k = {row['k']}" for row in found})) > 1:
        raise InputError(f"load_fits needs rows of one shape and k, but these have {' and '.join(kinds[:3])}")
    groups, parts = defaultdict(list), []
    for number, row in enumerate(found):
        groups[row.get("grid_point") or folder.point(row).key if row["family"] else number].append(number)
    for numbers in groups.values():
        if (row := found[numbers[0]])["family"] is None:
            parts.append(FitArrays.of_fit(folder.saved_fit(row)))
            continue
        point = folder.point(row)
        stack, truth, solved = folder.sampled(row, np.array([found[each]["replicate"] for each in numbers]))
        options = options_of(point, None)
        fits = measure_stack(stack, point.k, options, solved)
        for place, number in enumerate(numbers):
            _check(found[number], fits.columns["kl"][place], fits.columns["mutual_information"][place])
        parts.append(FitArrays.of_stack(stack, truth, point.k, options, fits))
    return FitArrays.joined(parts)[np.argsort(np.concatenate(list(groups.values())))]


class _Results:
    """An output folder of any format."""

    def __init__(self, output: str | os.PathLike[str]) -> None:
        self._store, self._path = Store(output), Path(output, "fits.parquet")
        if not self._path.is_file():
            raise InputError(f"there is no {self._path}; run the pipeline first")
        self.notes = read_notes(self._path)

    def rows_of(self, tables: list[str]) -> list[Row]:
        wanted = ("table", "==", tables[0]) if len(tables) == 1 else ("table", "in", tables)
        rows = [_DEFAULTS | row for row in read_parquet(self._path, filters=[wanted]).to_pylist()]
        for table in set(tables) - {row["table"] for row in rows}:
            raise InputError(f"{self._path} has no table {table!r}")
        return rows

    def matching(self, given: pd.DataFrame) -> list[Row]:
        """The stored row for each of these, which may lack columns."""
        if given.empty or not {"table", "k"} <= set(given):
            raise InputError("give at least one row of fits.parquet, with its columns table and k")
        keys = self.notes.get("solver_keys", [])
        has_ids = "grid_point" in given and self.notes["format_version"] > 1
        names = ["grid_point"] if has_ids else [name for name in (*_DEFAULTS, *keys) if name in given]
        by_table = defaultdict(list)
        for row in self.rows_of(list(dict.fromkeys(map(str, given["table"])))):
            by_table[row["table"]].append(row)
        cells = given[["table", "k", *names]].astype(object)
        return [
            _match(by_table[str(wanted.pop("table"))], wanted, keys)
            for wanted in cells.where(cells.notna(), None).to_dict("records")
        ]

    def saved_fit(self, row: Row) -> Fit:
        _refuse_failed(row)
        if "grid_point" in row:
            return Fit.load(
                self._store.saved_fit(self._places[row["grid_point"]][0]["batch"], row["grid_point"])
            )
        own = read_parquet(self._path, filters=pc.field("family").is_null()).to_pylist()
        names = ("table", "k", *(name for name in _DEFAULTS if name in own[0]))
        number = next(n for n, each in enumerate(own) if all(each[name] == row[name] for name in names))
        return Fit.load(self._store.folder / "fits" / self.notes["saved_fits"][number])

    def point(self, row: Row) -> GridPoint:
        """Of a sampled table, with the paths of the user's files as they are from here."""
        if "grid_point" in row:
            point = GridPoint(**json.loads(self._places[row["grid_point"]][0]["point"]))
        else:
            family = row["family"] if row["family"] in NAMES else self._found(row["family"])
            source = {name: row[name] for name in ("family", "rows", "columns", "samples")}
            source |= {
                "seed": self.notes["seed"],
                "keys": {key: row[key] for key in load_family(family).keys},
            }
            options = {name: row[key] for name, key in OPTION_COLUMNS.items() if row[key] != _DEFAULTS[key]}
            if options.get("exclude", "diagonal") != "diagonal":
                options["exclude"] = np.array(json.loads(options["exclude"]), bool).tolist()
            size = (row["rows"], row["columns"], row["rows"] * row["columns"])
            point = GridPoint(row["experiment"], source, row["k"], options, size=size)
        return point.with_paths(self._found)

    def sampled(self, row: Row, replicates: np.ndarray) -> tuple[np.ndarray, np.ndarray, Solved]:
        """The tables, their distributions and their parameters, for replicates of this row's grid point."""
        point, key = self.point(row), row.get("grid_point")
        if tables := self._stored("sample", key, row["table"].rpartition("-")[0], replicates):
            stack = stack_of(tables)
            truth = truth_of(tables, stack)
        else:
            runs = np.split(ordered := np.unique(replicates), np.flatnonzero(np.diff(ordered) > 1_000) + 1)
            drawn = (
                [each[run - run[0]] for each in Source(**point.source).draw(range(run[0], run[-1] + 1))]
                for run in runs
            )
            truth, stack = (
                np.concatenate(each)[ordered.searchsorted(replicates)] for each in zip(*drawn, strict=True)
            )
        parameters = self._stored("solve", key, key, replicates)
        return stack, truth, solved_of(parameters) if parameters else solved_stack(point, stack, None)

    def _stored(self, stage: str, grid_point: Any, key: Any, replicates: np.ndarray) -> pa.Table | None:
        parts, ordered = [], np.unique(replicates)
        for place in self._places[grid_point] if grid_point else ():
            path = self._store.path(stage, place["batch"])
            own = ordered[(place["start"] <= ordered) & (ordered < place["stop"])]
            if len(own) and not is_format_1(place["batch"]) and path.exists():
                first = int(own[0])
                for part in BatchFile(path).parts(key, first, int(own[-1]) + 1):
                    parts.append(part.take(own[(first <= own) & (own < first + len(part))] - first))
                    first += len(part)
        is_whole = sum(map(len, parts)) == len(ordered)
        return pa.concat_tables(parts).take(ordered.searchsorted(replicates)) if is_whole else None

    @cached_property
    def _places(self) -> dict[str, list[Row]]:
        if not (path := self._store.folder / "index.parquet").exists():
            raise InputError(
                f"there is no {path}; keep store/ beside fits.parquet, or run the pipeline again"
            )
        places = defaultdict(list)
        for place in read_parquet(path).to_pylist():
            places[place["grid_point"]].append(place)
        return places

    def _found(self, path: str) -> str:
        """A user's path is relative to where the pipeline ran: above the output, or here."""
        places = (*self._path.resolve().parents, Path.cwd())
        return next((str(place / path) for place in places if (place / path).is_file()), path)


def _sampled_fit(folder: _Results, row: Row) -> Fit:
    _refuse_failed(row)
    point, (stack, _, solved) = folder.point(row), folder.sampled(row, np.array([row["replicate"]]))
    table = as_table(stack[0])
    options = options_of(point, None)  # with the terms that the stored parameters are for
    if point.solver == DEFAULT_SOLVER and ("grid_point" not in row or fit_seconds(point) < _QUICK_SECONDS):
        # The other local optima are not stored. A search that ends at the stored fit finds them again.
        again = solve_table(table, point.k, options)
        if np.array_equal(again.parameters.f, solved.parameters.f, equal_nan=True):
            solved = replace(solved, history=again.history)
    fit = measured_fit(table, point.k, options, solved)
    _check(row, fit.kl, fit.mutual_information)
    return fit


def _check(row: Row, kl: float, mutual_information: float) -> None:
    def agrees(value: float, name: str) -> bool:
        return row[name] is None or math.isclose(value, row[name], rel_tol=1e-6, abs_tol=1e-10)

    if not (agrees(mutual_information, "mutual_information") or math.isnan(mutual_information)):
        raise InputError(
            f"the family {row['family']} no longer draws {row['table']}: it, or NumPy, has changed"
        )
    if not agrees(kl, "kl"):
        message = f"this fit has kl {kl:.9g} and its row {row['kl']:.9g}"
        warnings.warn(
            f"{message}: other code made the row, or a time limit ended it", InputWarning, stacklevel=4
        )


def _refuse_failed(row: Row) -> None:
    if row["status"] == "failed":
        raise InputError(f"the fit of {row['table']} failed: {row['error']}")


def _chosen(rows: list[Row], k: int, options: dict[str, Any], solver_keys: list[str]) -> Row:
    own = {name: options.pop(name) for name in ("solver", *solver_keys) if name in options}
    Options(**{name: value for name, value in options.items() if name not in ("exclude", *TERM_OPTIONS)})
    wanted = {
        OPTION_COLUMNS[name]: option_value(name, value)
        for name, value in options.items()
        if name != "threads"
    }
    return _match(
        rows,
        wanted | own | {"k": k} | ({"solver": Path(own["solver"]).stem} if "solver" in own else {}),
        solver_keys,
    )


def _match(rows: list[Row], wanted: Row, solver_keys: list[str]) -> Row:
    """The row with these values; of several, the one whose other options are the defaults."""
    matches = [row for row in rows if all(row[key] == wanted[key] for key in wanted)]
    if not matches:
        held = dict.fromkeys(", ".join(f"{key}={row[key]!r}" for key in wanted) for row in rows)
        raise InputError(f"no fit of {rows[0]['table']} has those values; there are: {'; '.join(held)}")
    differing = [
        key for key in (*_DEFAULTS, *solver_keys) if any(row[key] != matches[0][key] for row in matches[1:])
    ]
    for row in matches:
        if all(row[key] == _DEFAULTS.get(key) for key in differing):
            return row
    names = " and ".join(key.removeprefix("requested_") for key in differing)
    raise InputError(f"{rows[0]['table']} has several fits at k={wanted['k']}; choose one by {names}")
