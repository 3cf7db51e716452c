"""Tables and parameters as rows of the store's files. An array is a list, row by row."""

import io
import json
from dataclasses import is_dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gslfast.model import solved as solved_module
from gslfast.model.parameters import Parameters
from gslfast.model.solved import Solved
from gslfast.pipeline.columns import REAL, TEXT, WHOLE, types_of
from gslfast.pipeline.parquet import column, numbers, rows_of, texts
from gslfast.pipeline.points import FitRange

if TYPE_CHECKING:
    from gslfast.tables.table import Table

_REALS, _WHOLES = (pa.large_list(pa.field("element", kind, nullable=False)) for kind in (REAL, WHOLE))
_ARRAYS = ["a", "b", "f", "g", "blocks"]  # the last holds all other blocks, one after another
_ANNOTATIONS = ("row_annotations", "column_annotations")  # as in an .h5ad; each is stored as a Parquet file

TABLES = pa.schema(
    {"table": TEXT, "rows": WHOLE, "columns": WHOLE, "cells": _REALS, "truth": _REALS}
    | {"positions": _WHOLES, "missing": _WHOLES, "labels": pa.large_string(), "error": TEXT, "warnings": TEXT}
    | dict.fromkeys(_ANNOTATIONS, pa.large_binary())
)
PARAMETERS = pa.schema(
    {"grid_point": TEXT, "table": TEXT, "k": WHOLE}
    | dict.fromkeys(_ARRAYS, _REALS)
    | {"shapes": TEXT}
    | types_of(Solved.BLANKS)
    | {"warnings": TEXT, "history": pa.large_binary()}
)


def table_ids(fits: FitRange) -> Any:
    """Such as dirichlet-5f0c1e7a92b4-17: the same for every k, option, solver and sweep."""
    if not fits.point.is_sampled:
        return fits.point.name
    numbered = column(np.arange(fits.start, fits.stop), WHOLE, fits.size).cast(TEXT)
    return pc.utf8_replace_slice(numbered, 0, 0, f"{fits.point.source_key}-")


def stack_rows(fits: FitRange, stack: np.ndarray, truth: np.ndarray | None) -> pa.Table:
    values = {"table": table_ids(fits), "rows": stack.shape[1], "columns": stack.shape[2]}
    return rows_of(TABLES, len(stack), values | {"cells": _lists(stack), "truth": _lists(truth)})


def stack_of(rows: pa.Table, name: str = "cells") -> np.ndarray:
    return _flat(rows[name]).reshape(len(rows), rows["rows"][0].as_py(), rows["columns"][0].as_py())


def truth_of(rows: pa.Table, stack: np.ndarray) -> np.ndarray:
    """The distributions behind a stack. Without `samples` they are the stack itself."""
    return stack if rows["truth"].null_count else stack_of(rows, "truth")


def table_values(table: "Table") -> dict[str, Any]:
    """A user's table as its row. Of a sparse one, `positions` has row × columns + column of each cell."""
    (n, m), cells, positions = table.shape, table.values, None
    if table.is_sparse:
        positions = np.repeat(np.arange(n) * m, np.diff(cells.indptr))[None] + cells.indices
    missing = None if table.missing is None else np.flatnonzero(table.missing)[None]
    labels = {"rows": _plain_labels(table.rows), "columns": _plain_labels(table.columns)}
    return {
        "rows": n,
        "columns": m,
        "cells": _lists((cells.data if table.is_sparse else cells)[None]),
        "positions": _lists(positions, _WHOLES),
        "missing": _lists(missing, _WHOLES),
        "labels": json.dumps(labels, default=str),
    } | {
        name: frame.to_parquet() for name in _ANNOTATIONS if (frame := getattr(table, name, None)) is not None
    }


def table_of(row: pa.Table) -> "Table":
    import pandas as pd

    from gslfast.tables.table import Table

    labels = json.loads(row["labels"][0].as_py())
    (n, m), cells = (row[name][0].as_py() for name in ("rows", "columns")), _flat(row["cells"]).copy()
    values, missing = cells, None
    if row["positions"].null_count:
        values = cells.reshape(n, m)
    else:
        from scipy.sparse import csr_array

        positions, kind = _flat(row["positions"]), np.int32 if max(m, len(cells)) < 2**31 else np.int64
        starts = positions.searchsorted(np.arange(n + 1) * m)
        values = csr_array((cells, (positions % m).astype(kind), starts.astype(kind)), shape=(n, m))
    if not row["missing"].null_count:
        missing = np.zeros((n, m), bool)
        missing.flat[_flat(row["missing"])] = True
    files = {name: content for name in _ANNOTATIONS if (content := row[name][0].as_py())}
    annotations = {name: pd.read_parquet(io.BytesIO(content)) for name, content in files.items()}
    return Table(values, _index(labels["rows"], n), _index(labels["columns"], m), missing, **annotations)


def solved_rows(fits: FitRange, solved: Solved, warnings: str | None = None) -> pa.Table:
    arrays = solved.parameters.arrays()
    values = {"grid_point": fits.point.key, "table": table_ids(fits), "k": fits.point.k, "warnings": warnings}
    values["shapes"] = json.dumps({name: each.shape[1:] for name, each in arrays.items()})
    values["history"] = None if fits.point.is_sampled else _packed(solved.history)
    if blocks := [arrays.pop(name).reshape(fits.size, -1) for name in solved.parameters.blocks]:
        arrays["blocks"] = np.hstack(blocks)
    return rows_of(
        PARAMETERS, fits.size, values | solved.columns | {name: _lists(arrays[name]) for name in arrays}
    )


def solved_of(rows: pa.Table) -> Solved:
    shapes = json.loads(rows["shapes"][0].as_py())
    arrays, first = {}, 0
    for name, shape in shapes.items():
        if name in rows.column_names:
            values = _flat(rows[name])
        else:
            values = _flat(rows["blocks"]).reshape(len(rows), -1)[:, first : first + int(np.prod(shape))]
            first += values.shape[1]
        arrays[name] = values.reshape(len(rows), *shape).copy()
    columns = {
        name: _array(rows[name]) if name in rows.column_names else np.full(len(rows), blank)
        for name, blank in Solved.BLANKS.items()
    }
    solved = Solved(Parameters.from_arrays(arrays), columns)
    if history := rows["history"][0].as_py():
        solved.history = _unpacked(history)
    return solved


def _lists(values: np.ndarray | None, kind: pa.DataType = _REALS) -> pa.Array | None:
    if values is None:
        return None
    flat = np.ascontiguousarray(values, np.float64 if kind == _REALS else np.int64).ravel()
    offsets = np.arange(len(values) + 1) * (flat.size // len(values))
    items = pa.Array.from_buffers(kind.value_type, flat.size, [None, pa.py_buffer(flat)])
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(offsets)], children=[items])


def _flat(lists: pa.ChunkedArray) -> np.ndarray:
    parts = [np.from_dlpack(chunk.flatten()) for chunk in lists.chunks]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _array(values: pa.ChunkedArray) -> np.ndarray:
    if values.type == TEXT:
        return texts(values)
    return numbers(values).astype({REAL: float, WHOLE: int}.get(values.type, bool))


def _plain_labels(index: Any) -> dict[str, Any]:
    from gslfast.tables.labels import is_unlabelled

    return {"names": list(index.names), "labels": None if is_unlabelled(index) else index.tolist()}


def _index(plain: dict[str, Any], size: int) -> Any:
    import pandas as pd

    names, labels = plain["names"], plain["labels"]
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(map(tuple, labels), names=names)
    return pd.RangeIndex(size, name=names[0]) if labels is None else pd.Index(labels, name=names[0])


def _packed(history: Any) -> bytes:
    """An .npz of its arrays, with a JSON outline of the records that hold them."""
    arrays: list[np.ndarray] = []

    def outline(value: Any) -> Any:
        if is_dataclass(value):
            return {"record": type(value).__name__, "fields": vars(value)}
        if isinstance(value, np.ndarray) and value.dtype != object:
            arrays.append(value)
            return {"array": f"arr_{len(arrays) - 1}"}
        return value.tolist()

    text, file = json.dumps(history, default=outline), io.BytesIO()
    np.savez(file, *arrays, outline=text)
    return file.getvalue()


def _unpacked(content: bytes) -> Any:
    def restored(value: dict[str, Any]) -> Any:
        if "record" in value:
            kind = vars(solved_module)[value["record"]]
            if kind is Parameters and "blocks" not in value["fields"]:
                return kind.from_arrays(
                    {name: each for name, each in value["fields"].items() if each is not None}
                )
            return kind(**value["fields"]) if is_dataclass(kind) else None  # type: ignore[operator]
        return arrays[value["array"]] if "array" in value else value

    with np.load(io.BytesIO(content)) as arrays:
        return json.loads(str(arrays["outline"]), object_hook=restored)
