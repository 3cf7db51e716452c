"""Convert tables and parameters to and from rows of the store's files. An array is one list, row by row."""

import io
import json
import math
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.model import solved as solved_module
from gslfast.model.parameters import Parameters
from gslfast.model.solved import Solved
from gslfast.pipeline.columns import REAL, TEXT, WHOLE, types_of
from gslfast.pipeline.points import FitRange
from gslfast.pipeline.store import numbers, rows_of
from gslfast.tables.labels import is_unlabelled
from gslfast.tables.table import Table

REALS = pa.large_list(pa.field("element", REAL, nullable=False))
WHOLES = pa.large_list(pa.field("element", WHOLE, nullable=False))
_OWN_COLUMNS = ("a", "b", "f", "g")  # any other blocks of parameters follow each other in the column `blocks`
_ANNOTATIONS = ("row_annotations", "column_annotations")  # as in an .h5ad; each is stored as a Parquet file

TABLES = pa.schema(
    {"table": TEXT, "rows": WHOLE, "columns": WHOLE, "cells": REALS, "truth": REALS}
    | {"positions": WHOLES, "missing": WHOLES, "labels": pa.large_string(), "error": TEXT, "warnings": TEXT}
    | dict.fromkeys(_ANNOTATIONS, pa.large_binary())
)
PARAMETERS = pa.schema(
    {"grid_point": TEXT, "table": TEXT, "k": WHOLE}
    | dict.fromkeys((*_OWN_COLUMNS, "blocks"), REALS)
    | {"shapes": TEXT}
    | types_of(Solved.BLANKS)
    | {"warnings": TEXT, "history": pa.large_binary()}
)
STEPS = pa.schema({"step": WHOLES, "seconds": REALS, "kl": REALS, "objective": REALS})


def table_ids(fits: FitRange) -> pa.Array:
    """Return ids such as dirichlet-5f0c1e7a92b4-17, which are the same for every k, option and solver."""
    if not fits.point.is_sampled:
        return pa.array([fits.point.name])
    replicates = pa.array(np.arange(fits.start, fits.stop)).cast(TEXT)
    return pc.binary_join_element_wise(fits.point.source_key, replicates, "-")


def stack_rows(fits: FitRange, stack: np.ndarray, truth: np.ndarray | None) -> pa.Table:
    """Convert sampled tables, and the distributions that they are samples of, to rows."""
    values = {"table": table_ids(fits), "rows": stack.shape[1], "columns": stack.shape[2]}
    return rows_of(TABLES, len(stack), values | {"cells": as_lists(stack), "truth": as_lists(truth)})


def stack_of(rows: pa.Table, name: str = "cells") -> np.ndarray:
    """Convert rows of sampled tables to an array (tables, rows, columns)."""
    return flat(rows[name]).reshape(len(rows), rows["rows"][0].as_py(), rows["columns"][0].as_py())


def truth_of(rows: pa.Table, stack: np.ndarray) -> np.ndarray:
    """Return the distributions behind a stack. Without `samples` they are the stack itself."""
    return stack if rows["truth"].null_count else stack_of(rows, "truth")


def table_values(table: Table) -> dict[str, Any]:
    """Convert a user's table to its row. `positions` has the flat index of each sparse cell."""
    n, m = table.shape
    labels = {"rows": _plain_labels(table.rows), "columns": _plain_labels(table.columns)}
    values: dict[str, Any] = {"rows": n, "columns": m, "labels": json.dumps(labels, default=str)}
    cells = table.values
    if table.is_sparse:
        positions = np.repeat(np.arange(n) * m, np.diff(cells.indptr)) + cells.indices
        values["positions"] = as_lists(positions[None], WHOLES)
        cells = cells.data
    values["cells"] = as_lists(cells[None])
    if table.missing is not None:
        values["missing"] = as_lists(np.flatnonzero(table.missing)[None], WHOLES)
    for name in _ANNOTATIONS:
        if (frame := getattr(table, name)) is not None:
            values[name] = frame.to_parquet()
    return values


def table_of(row: pa.Table) -> Table:
    """Convert the row of a user's table back to the table."""
    n, m = row["rows"][0].as_py(), row["columns"][0].as_py()
    cells = flat(row["cells"]).copy()
    if row["positions"].null_count:
        values = cells.reshape(n, m)
    else:
        from scipy.sparse import csr_array  # 0.1 s to import

        positions = flat(row["positions"])
        kind = np.int32 if max(m, len(cells)) < 2**31 else np.int64
        starts = positions.searchsorted(np.arange(n + 1) * m)
        values = csr_array((cells, (positions % m).astype(kind), starts.astype(kind)), shape=(n, m))
    missing = None
    if not row["missing"].null_count:
        missing = np.zeros((n, m), bool)
        missing.flat[flat(row["missing"])] = True
    files = {name: row[name][0].as_py() for name in _ANNOTATIONS}
    annotations = {name: pd.read_parquet(io.BytesIO(content)) for name, content in files.items() if content}
    labels = json.loads(row["labels"][0].as_py())
    return Table(values, _index(labels["rows"], n), _index(labels["columns"], m), missing, **annotations)


def solved_rows(fits: FitRange, solved: Solved, warnings: str | None = None) -> pa.Table:
    """Convert a solver's result to a row for each fit."""
    blocks = solved.parameters.arrays()
    values: dict[str, Any] = {"grid_point": fits.point.key, "table": table_ids(fits), "k": fits.point.k}
    values["warnings"] = warnings
    values["shapes"] = json.dumps({name: block.shape[1:] for name, block in blocks.items()})
    values |= {name: as_lists(blocks.pop(name)) for name in _OWN_COLUMNS}
    if blocks:
        values["blocks"] = as_lists(np.hstack([block.reshape(fits.size, -1) for block in blocks.values()]))
    if not fits.point.is_sampled:
        values["history"] = _packed(solved.history)
    return rows_of(PARAMETERS, fits.size, values | solved.columns)


def solved_of(rows: pa.Table) -> Solved:
    """Convert rows of parameters, of this format or of format 2, back to a solver's result."""
    layouts = rows["shapes"].unique().to_pylist()
    if len(layouts) > 1:  # a chunk in which every fit failed has no blocks for the terms
        return _solved_of_mixed(rows, layouts)
    blocks = {}
    used = 0
    for name, shape in json.loads(layouts[0]).items():
        if name in _OWN_COLUMNS or "blocks" not in rows.column_names:  # format 2 has a column for each block
            block = flat(rows[name])
        else:
            block = flat(rows["blocks"]).reshape(len(rows), -1)[:, used : used + math.prod(shape)]
            used += math.prod(shape)
        blocks[name] = block.reshape(len(rows), *shape).copy()
    columns = {name: _solved_column(rows, name, blank) for name, blank in Solved.BLANKS.items()}
    solved = Solved(Parameters.from_arrays(blocks), columns)
    if history := rows["history"][0].as_py():
        solved.history = _unpacked(history)
    return solved


def _solved_of_mixed(rows: pa.Table, layouts: list[str]) -> Solved:
    """Convert rows whose blocks of parameters differ in shape, one layout at a time."""
    shapes = json.loads(layouts[0])
    solved = Solved.failed(len(rows), shapes["a"][0], shapes["b"][0], shapes["f"][1])
    for layout in layouts:
        chosen = np.flatnonzero(rows["shapes"].to_numpy() == layout)
        solved[chosen] = solved_of(rows.take(chosen))
    return solved


def _solved_column(rows: pa.Table, name: str, blank: Any) -> np.ndarray:
    """Read one column of a `Solved`, with `blank` where it is null or missing."""
    if isinstance(blank, str | None):
        if name not in rows.column_names:
            return np.full(len(rows), blank, object)
        return rows[name].to_numpy().copy()
    values = numbers(rows, name)
    return np.where(np.isnan(values), blank, values).astype(type(blank))


def as_lists(values: np.ndarray | None, kind: pa.DataType = REALS, lengths: Any = None) -> pa.Array | None:
    """Convert an array to a list for each entry of its first axis, or a flat one by `lengths`."""
    if values is None:
        return None
    if lengths is None:
        lengths = np.full(len(values), values[0].size)
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pa.LargeListArray.from_arrays(offsets, pa.array(values.ravel(), kind.value_type), kind)


def flat(lists: pa.ChunkedArray) -> np.ndarray:
    """Join a column of lists into one flat array."""
    return pc.list_flatten(lists).to_numpy()


def _plain_labels(index: pd.Index) -> dict[str, Any]:
    """Convert an index to a dictionary of its names and labels, for JSON. Default labels become None."""
    return {"names": list(index.names), "labels": None if is_unlabelled(index) else index.tolist()}


def _index(plain: dict[str, Any], size: int) -> pd.Index:
    """Rebuild a pandas index of this size from the dictionary that `_plain_labels` made."""
    names, labels = plain["names"], plain["labels"]
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(map(tuple, labels), names=names)
    return pd.RangeIndex(size, name=names[0]) if labels is None else pd.Index(labels, name=names[0])


def _packed(history: Any) -> bytes:
    """Pack a search's history as an .npz of its arrays, with a JSON outline of the records that hold them."""
    arrays: list[np.ndarray] = []

    def outline(value: Any) -> Any:
        """Convert a record or an array for JSON. A numeric array is set aside and replaced by its name."""
        if isinstance(value, Parameters):
            return {"record": "Parameters", "fields": value.arrays()}
        if is_dataclass(value):
            return {"record": type(value).__name__, "fields": vars(value)}
        if isinstance(value, np.ndarray) and value.dtype != object:
            arrays.append(value)
            return {"array": f"arr_{len(arrays) - 1}"}
        return value.tolist()

    text = json.dumps(history, default=outline)
    file = io.BytesIO()
    np.savez(file, *arrays, outline=text)
    return file.getvalue()


def _unpacked(content: bytes) -> Any:
    """Restore a search's history from the .npz bytes that `_packed` wrote."""

    def restored(value: dict[str, Any]) -> Any:
        """Convert a JSON object back to the record or the array that it stands for."""
        if value.get("record") == "Parameters":
            return Parameters.from_arrays(
                {name: each for name, each in value["fields"].items() if each is not None}
            )
        if "record" in value:
            kind: Any = vars(solved_module)[value["record"]]
            names = {each.name for each in fields(kind)}
            return kind(**{name: each for name, each in value["fields"].items() if name in names})
        return arrays[value["array"]] if "array" in value else value

    with np.load(io.BytesIO(content)) as arrays:
        return json.loads(str(arrays["outline"]), object_hook=restored)
