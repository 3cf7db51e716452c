"""Load rows of fits.parquet as a `Fit`, or as arrays, from an output folder of any format."""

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

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.options import Options, checked_k
from gslfast.families import NAMES, Source, load_family
from gslfast.fitting import measured_fit, solve_table
from gslfast.measures.measure import measure_stack
from gslfast.model.solved import Solved
from gslfast.pipeline.columns import OPTION_COLUMNS, option_value
from gslfast.pipeline.cost import fit_seconds
from gslfast.pipeline.fit_arrays import arrays_of_fit, arrays_of_stack
from gslfast.pipeline.metrics import FitArrays
from gslfast.pipeline.points import FILE_OPTIONS, GridPoint, option_defaults
from gslfast.pipeline.rows import solved_of, stack_of, truth_of
from gslfast.pipeline.stages.solve import solved_stack
from gslfast.pipeline.store import BatchFile, Place, Store, read_notes, read_parquet
from gslfast.result.fit import Fit
from gslfast.solvers.plugins import DEFAULT_SOLVER
from gslfast.solvers.plugins.solver import Solver
from gslfast.tables.convert import as_table

Row = dict[str, Any]

_QUICK_SECONDS = 0.5


def _default_columns(is_sampled: bool) -> Row:
    """Return the default solver and options, for sampled or users' tables, as fits.parquet has them."""
    defaults = option_defaults(is_sampled, {})
    columns = {column: option_value(name, defaults[name]) for name, column in OPTION_COLUMNS.items()}
    return columns | {"solver": DEFAULT_SOLVER}


# The defaults of sweeps were those of every fit before format 3.
_SWEEP_DEFAULTS, _TABLE_DEFAULTS = _default_columns(True), _default_columns(False)


def load_fit(output: str | os.PathLike[str], table: Any, k: int | None = None, **options: Any) -> Fit:
    """Load the fit of a row of fits.parquet, with its table.

    `table` is the row itself, or a value of that column, with `k` and as many options as it takes to tell the
    table's rows apart, such as `solver`. The fit is read from the store. What `keep` left out is made again.
    """
    results = _Results(output)
    if hasattr(table, "keys") or hasattr(table, "_asdict"):
        if k is not None or options or isinstance(table, pd.DataFrame):
            raise InputError("load_fit takes one row, such as fits.iloc[0], with no k or options beside it")
        given = table._asdict() if hasattr(table, "_asdict") else dict(table)
        [row] = results.matching(pd.DataFrame([given]))
    else:
        wanted = _as_columns(options, results.solver_keys) | {"k": checked_k(k)}
        row = _match(results.rows_of([str(table)]), wanted, results.solver_keys)
    return results.saved_fit(row) if row["family"] is None else _sampled_fit(results, row)


def load_fits(output: str | os.PathLike[str], rows: Any) -> FitArrays:
    """Load rows of fits.parquet of one shape and k, in their order, as the object that a metric gets.

    It has `k`, and `p`, `q`, `truth`, `total`, `f`, `g`, `alpha`, `beta` and `phi`, each table by table.
    """
    results = _Results(output)
    found = results.matching(rows.to_frame().T if isinstance(rows, pd.Series) else pd.DataFrame(rows))
    kinds = sorted({f"{row['rows']}x{row['columns']} at k = {row['k']}" for row in found})
    if len(kinds) > 1:
        raise InputError(f"load_fits needs rows of one shape and k, but these have {' and '.join(kinds[:3])}")
    groups: dict[Any, list[int]] = defaultdict(list)
    for number, row in enumerate(found):
        if row["family"] is None:
            groups[number].append(number)
        else:
            groups[row.get("grid_point") or results.point(row).key].append(number)
    parts = [_arrays(results, [found[number] for number in numbers]) for numbers in groups.values()]
    order = np.argsort(np.concatenate(list(groups.values())))
    return FitArrays.joined(parts)[order]


class _Results:
    """Finds the rows of an output folder's fits.parquet, and their tables and parameters in its store."""

    def __init__(self, output: str | os.PathLike[str]) -> None:
        """Read the notes of an output folder's fits.parquet, refusing a folder that has none."""
        self._store = Store(output)
        self._path = Path(output, "fits.parquet")
        if not self._path.is_file():
            raise InputError(f"there is no {self._path}; run the pipeline first")
        self._notes = read_notes(self._path)
        self.solver_keys: list[str] = self._notes.get("solver_keys", [])

    def rows_of(self, tables: list[str]) -> list[Row]:
        """Read all the rows of these tables. An option that is newer than the file has its default."""
        wanted = ("table", "==", tables[0]) if len(tables) == 1 else ("table", "in", tables)
        rows = [_SWEEP_DEFAULTS | row for row in read_parquet(self._path, filters=[wanted]).to_pylist()]
        if missing := set(tables) - {row["table"] for row in rows}:
            raise InputError(f"{self._path} has no table {min(missing)!r}")
        return rows

    def matching(self, given: pd.DataFrame) -> list[Row]:
        """Find the full row of fits.parquet for each given row, which needs only `table` and `k`."""
        if given.empty or not {"table", "k"} <= set(given):
            raise InputError("give at least one row of fits.parquet, with its columns table and k")
        if "grid_point" in given and self._notes["format_version"] > 1:
            names = ["grid_point"]
        else:
            names = [name for name in (*_SWEEP_DEFAULTS, *self.solver_keys) if name in given]
        by_table = defaultdict(list)
        for row in self.rows_of(list(dict.fromkeys(map(str, given["table"])))):
            by_table[row["table"]].append(row)
        cells = given[["table", "k", *names]].astype(object)
        wanted_rows = cells.where(cells.notna(), None).to_dict("records")
        return [
            _match(by_table[str(wanted.pop("table"))], wanted, self.solver_keys) for wanted in wanted_rows
        ]

    def saved_fit(self, row: Row) -> Fit:
        """Load the fit of a user's table."""
        _refuse_failed(row)
        if "grid_point" in row:
            [place] = self._places(row["grid_point"])
            return Fit.load(self._store.saved_fit(place.measures, place.stored_as))
        # Format 1 lists the files in its notes, in the order of the rows.
        own = read_parquet(self._path, filters=pc.field("family").is_null()).to_pylist()
        names = ["table", "k", *(name for name in _SWEEP_DEFAULTS if name in own[0])]
        number = next(n for n, each in enumerate(own) if all(each[name] == row[name] for name in names))
        return Fit.load(self._store.folder / "fits" / self._notes["saved_fits"][number])

    def point(self, row: Row) -> GridPoint:
        """Return the grid point of a sampled table's row, with the paths of the user's files resolved."""
        if "grid_point" in row:
            point = GridPoint(**json.loads(self._index[row["grid_point"]][0]["point"]))
        else:
            point = self._point_of_format_1(row)
        return point.with_paths(self._found)

    def _point_of_format_1(self, row: Row) -> GridPoint:
        """Rebuild a grid point from a row's columns, since format 1 stores none."""
        family = row["family"] if row["family"] in NAMES else self._found(row["family"])
        source = {name: row[name] for name in ("family", "rows", "columns", "samples")}
        source["seed"] = self._notes["seed"]
        source["keys"] = {key: row[key] for key in load_family(family).keys}
        options = {name: row[key] for name, key in OPTION_COLUMNS.items() if row[key] != _SWEEP_DEFAULTS[key]}
        if options.get("exclude", "diagonal") != "diagonal":
            options["exclude"] = np.array(json.loads(options["exclude"]), bool).tolist()
        size = (row["rows"], row["columns"], row["rows"] * row["columns"])
        return GridPoint(row["experiment"], source, row["k"], options, size=size)

    def sampled(self, row: Row, replicates: np.ndarray) -> tuple[np.ndarray, np.ndarray, Solved]:
        """Return the tables, their distributions and their parameters, for replicates of a row's point."""
        point = self.point(row)
        places = self._places(row["grid_point"]) if "grid_point" in row else []
        if tables := self._stored("tables", places, row["table"].rpartition("-")[0], replicates):
            stack = stack_of(tables)
            truth = truth_of(tables, stack)
        else:
            truth, stack = _drawn(point, replicates)
        if parameters := self._stored("parameters", places, row.get("grid_point"), replicates):
            return stack, truth, solved_of(parameters)
        return stack, truth, _solved_again(point, replicates, stack)

    def _stored(self, kind: str, places: list[Place], key: Any, replicates: np.ndarray) -> pa.Table | None:
        """Read the rows of these replicates from the store, or return None unless it has them all."""
        parts = []
        ordered = np.unique(replicates)
        for place in places:
            path = self._store.path(kind, place.batch)
            own = ordered[(place.start <= ordered) & (ordered < place.stop)]
            if len(own) and path.exists():
                first = int(own[0])
                for part in BatchFile(path).parts(key, first, int(own[-1]) + 1):
                    parts.append(part.take(own[(first <= own) & (own < first + len(part))] - first))
                    first += len(part)
        if sum(map(len, parts)) < len(ordered):
            return None
        # Batches of different formats have different columns.
        return pa.concat_tables(parts, promote_options="default").take(ordered.searchsorted(replicates))

    def _places(self, key: str) -> list[Place]:
        """List where a point's fits are stored. In format 2, a batch and its measures have one name."""
        rows = [{"measures": row["batch"], "stored_as": key} | row for row in self._index[key]]
        return [Place(*(row[name] for name in Place._fields)) for row in rows]

    @cached_property
    def _index(self) -> dict[str, list[Row]]:
        """Read the store's index.parquet, and group its rows by grid point."""
        path = self._store.folder / "index.parquet"
        if not path.exists():
            raise InputError(
                f"there is no {path}; keep store/ beside fits.parquet, or run the pipeline again"
            )
        index = defaultdict(list)
        for row in read_parquet(path).to_pylist():
            index[row["grid_point"]].append(row)
        return index

    def _found(self, path: str) -> str:
        """Resolve a user's relative path against the output folder, its parents, then the working folder."""
        folders = (*self._path.resolve().parents, Path.cwd())
        return next((str(folder / path) for folder in folders if (folder / path).is_file()), path)


def _drawn(point: GridPoint, replicates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Draw the distributions and the tables of these replicates again, in the given order."""
    ordered = np.unique(replicates)
    truths, stacks = [], []
    for run in np.split(ordered, np.flatnonzero(np.diff(ordered) > 1_000) + 1):
        truth, stack = Source(**point.source).draw(range(run[0], run[-1] + 1))
        truths.append(truth[run - run[0]])
        stacks.append(stack[run - run[0]])
    order = ordered.searchsorted(replicates)
    return np.concatenate(truths)[order], np.concatenate(stacks)[order]


def _solved_again(point: GridPoint, replicates: np.ndarray, stack: np.ndarray) -> Solved:
    """Solve these tables as the run did, which for `solve_many` means in the same whole stacks."""
    solver = Solver(point.solver, point.solver_keys, point.stack)
    size = point.alignment
    if size == 1:
        return solved_stack(point, stack, solver, None)
    firsts = np.unique(replicates // size) * size
    whole = np.concatenate([np.arange(first, first + size) for first in firsts])
    _, stacks = _drawn(point, whole)
    return solved_stack(point, stacks, solver, None)[whole.searchsorted(replicates)]


def _arrays(results: _Results, rows: list[Row]) -> FitArrays:
    """Load one fit of a user's table, or some fits of one grid point of a sweep."""
    if rows[0]["family"] is None:
        return arrays_of_fit(results.saved_fit(rows[0]))
    point = results.point(rows[0])
    stack, truth, solved = results.sampled(rows[0], np.array([row["replicate"] for row in rows]))
    options = point.stack_options(None).for_stack()
    fits = measure_stack(stack, point.k, options, solved)
    for number, row in enumerate(rows):
        _check(row, fits.columns["kl"][number], fits.columns["mutual_information"][number])
    return arrays_of_stack(stack, truth, point.k, options, fits)


def _sampled_fit(results: _Results, row: Row) -> Fit:
    """Build the `Fit` of a sampled table from its stored parameters."""
    _refuse_failed(row)
    point = results.point(row)
    stack, _, solved = results.sampled(row, np.array([row["replicate"]]))
    table = as_table(stack[0])
    options = point.stack_options(None).for_stack()  # with the terms that the stored parameters are for
    if point.solver == DEFAULT_SOLVER and ("grid_point" not in row or fit_seconds(point) < _QUICK_SECONDS):
        # The other local optima are not stored. A search that ends at the stored fit finds them again.
        again = solve_table(table, point.k, options)
        if np.array_equal(again.parameters.f, solved.parameters.f, equal_nan=True):
            solved = replace(solved, history=again.history)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the fit is unbounded")  # as its row says, and the sweep asked for
        fit = measured_fit(table, point.k, options, solved)
    _check(row, fit.kl, fit.mutual_information)
    return fit


def _check(row: Row, kl: float, mutual_information: float) -> None:
    """Raise if a loaded fit's mutual information differs from its row's, and warn if its KL does."""

    def agrees(value: float, name: str) -> bool:
        """Say whether a value is close to the row's in the column `name`. A null agrees with anything."""
        return row[name] is None or math.isclose(value, row[name], rel_tol=1e-6, abs_tol=1e-10)

    if not (agrees(mutual_information, "mutual_information") or math.isnan(mutual_information)):
        raise InputError(
            f"the family {row['family']} no longer draws {row['table']}: it, or NumPy, has changed"
        )
    if not agrees(kl, "kl"):
        difference = f"this fit has kl {kl:.9g} and its row {row['kl']:.9g}"
        message = f"{difference}: other code made the row, or a time limit ended it"
        warnings.warn(message, InputWarning, stacklevel=4)


def _refuse_failed(row: Row) -> None:
    """Raise an `InputError` with the row's error if its fit failed."""
    if row["status"] == "failed":
        raise InputError(f"the fit of {row['table']} failed: {row['error']}")


def _as_columns(given: dict[str, Any], solver_keys: list[str]) -> Row:
    """Check the options, the solver and its keys that a caller names, and spell them as the columns do."""
    wanted = {name: given[name] for name in solver_keys if name in given}
    if "solver" in given:
        wanted["solver"] = Path(given["solver"]).stem
    options = {name: value for name, value in given.items() if name not in wanted}
    Options(**{name: value for name, value in options.items() if name not in FILE_OPTIONS})
    options.pop("threads", None)
    return wanted | {OPTION_COLUMNS[name]: option_value(name, value) for name, value in options.items()}


def _match(rows: list[Row], wanted: Row, solver_keys: list[str]) -> Row:
    """Find the row with these values or, of several, the one whose other options are the defaults."""
    matches = [row for row in rows if all(row[key] == wanted[key] for key in wanted)]
    if not matches:
        held = dict.fromkeys(", ".join(f"{key}={row[key]!r}" for key in wanted) for row in rows)
        raise InputError(f"no fit of {rows[0]['table']} has those values; there are: {'; '.join(held)}")
    differing = [key for key in (*_SWEEP_DEFAULTS, *solver_keys) if len({row[key] for row in matches}) > 1]
    for defaults in (_TABLE_DEFAULTS, _SWEEP_DEFAULTS):
        for row in matches:
            if all(row[key] == defaults.get(key) for key in differing):
                return row
    names = " and ".join(key.removeprefix("requested_") for key in differing)
    raise InputError(f"{rows[0]['table']} has several fits at k={wanted['k']}; choose one by {names}")
