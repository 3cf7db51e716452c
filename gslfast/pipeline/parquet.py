"""Parquet files that appear whole or not at all, and say what wrote them."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gslfast
from gslfast.errors import InputError
from gslfast.files import atomic_path

FORMAT_VERSION = 2
GROUP_ROWS = 2**16
_GROUP_BYTES = 2**22  # for files with lists, whose rows may be of any size
_KEY = b"gslfast"
_COUNTERS = {"table": "DELTA_BYTE_ARRAY", "replicate": "DELTA_BINARY_PACKED"}

Location = str | os.PathLike[str]
# What reading a damaged file raises.
DAMAGE = (pa.ArrowInvalid, OSError, json.JSONDecodeError, UnicodeDecodeError)


def write_parquet(table: Any, path: Location, seed: int, **notes: Any) -> None:
    """Write an Arrow table or a DataFrame."""
    if not isinstance(table, pa.Table):
        table = pa.Table.from_pandas(table, preserve_index=False)
    write_stream([table], table.schema, path, {"seed": seed, **notes})


def write_stream(
    tables: Iterable[pa.Table], schema: pa.Schema, path: Location, notes: dict[str, Any]
) -> None:
    """Write tables as they come, in little memory. The notes go last, so `tables` may still add to them.

    Without lists, the bytes do not depend on how the rows were split.
    """
    has_lists = any(pa.types.is_nested(each.type) for each in schema)
    flat = [each for each in schema if not pa.types.is_nested(each.type)]
    encodings = {each.name: "BYTE_STREAM_SPLIT" for each in flat if each.type == pa.float64()}
    encodings |= {name: _COUNTERS[name] for name in ("table", "replicate") if _is_counter(schema, name)}
    settings = {
        "compression": "snappy" if has_lists else "zstd",
        "column_encoding": encodings,
        "use_dictionary": [each.name for each in flat if each.name not in encodings],
        "write_statistics": [name for name in ("experiment", "table", "summary_row") if name in schema.names],
        "write_page_checksum": True,
    }
    with atomic_path(path) as scratch, pq.ParquetWriter(scratch, schema, **settings) as writer:
        for group in _groups_by_bytes(tables) if has_lists else _groups_by_rows(tables):
            writer.write_table(group if has_lists else group.combine_chunks())
        notes = {"format_version": FORMAT_VERSION, "version": gslfast.__version__, **notes}
        writer.add_key_value_metadata({_KEY: json.dumps(notes)})


def read_parquet(path: Location, **selection: Any) -> pa.Table:
    read_notes(path)
    return pq.read_table(path, **selection) if selection else pq.ParquetFile(path).read()


def read_notes(path: Location) -> dict[str, Any]:
    """The format version, the gslfast version, the seed and any further notes. A newer format is refused."""
    notes = json.loads((pq.read_metadata(path).metadata or {}).get(_KEY, "{}"))
    if notes.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {notes['format_version']}, which is newer than the {FORMAT_VERSION} "
            f"of gslfast {gslfast.__version__}; upgrade gslfast, or choose another output folder"
        )
    return notes


def rows_of(schema: pa.Schema, count: int, values: Mapping[str, Any]) -> pa.Table:
    """`count` rows from a mix of whole columns and single values. NaN and other columns are null."""
    return pa.Table.from_arrays(
        [column(values.get(each.name), each.type, count) for each in schema], schema=schema
    )


def table_from(rows: list[dict[str, Any]], types: Mapping[str, pa.DataType]) -> pa.Table:
    """Like `pa.Table.from_pylist`, for few rows."""
    columns = {}
    for name, kind in types.items():
        values = [row.get(name) for row in rows]
        if kind == pa.string():
            columns[name] = np.array(values, object)
        else:
            is_exact = kind == pa.int64() and None not in values
            columns[name] = np.array(values, np.int64 if is_exact else float)
    return rows_of(pa.schema(types), len(rows), columns)


def column(value: Any, kind: pa.DataType, count: int) -> Any:
    """Built from buffers, since `pa.array` and `to_numpy` cost each job the import of pandas."""
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value if value.type == kind else value.cast(kind)
    if value is None:
        return pa.nulls(count, kind)
    if not getattr(value, "ndim", 0):
        return pa.repeat(
            column(np.array([value], object if isinstance(value, str | bytes) else None), kind, 1)[0], count
        )
    if value.dtype != object:
        values = np.ascontiguousarray(value, np.float64 if value.dtype.kind == "f" else np.int64)
        known = pa.py_buffer(np.packbits(values == values, bitorder="little"))
        return pa.Array.from_buffers(
            pa.from_numpy_dtype(values.dtype), count, [known, pa.py_buffer(values)]
        ).cast(kind, safe=False)
    cells = value.tolist()
    codes = {each: number for number, each in enumerate(dict.fromkeys(cells))}
    encoded = [each.encode("utf-8", "replace") if isinstance(each, str) else each or b"" for each in codes]
    known = np.packbits(np.array([each is not None for each in codes], bool), bitorder="little")
    buffers = map(
        pa.py_buffer, (known, np.cumsum([0, *map(len, encoded)], dtype=np.int64), b"".join(encoded))
    )
    distinct = pa.Array.from_buffers(pa.large_binary(), len(codes), list(buffers)).cast(kind)
    return distinct.take(
        column(np.fromiter(map(codes.__getitem__, cells), np.int64, count), pa.int64(), count)
    )


def numbers(values: pa.ChunkedArray) -> np.ndarray:
    """With NaN for null."""
    reals = values.cast(pa.float64(), safe=False).combine_chunks()
    array = np.frombuffer(reals.buffers()[1], np.float64, len(reals), 8 * reals.offset)
    return (
        np.where(np.from_dlpack(reals.is_null().cast(pa.uint8())), np.nan, array)
        if reals.null_count
        else array
    )


def texts(values: pa.ChunkedArray, dtype: type = object) -> np.ndarray:
    """With None for null."""
    coded = values.combine_chunks().dictionary_encode(null_encoding="encode")
    return np.array(coded.dictionary.to_pylist(), dtype)[np.from_dlpack(coded.indices).astype(int)]


def _is_counter(schema: pa.Schema, name: str) -> bool:
    return name in schema.names and schema.field(name).type == (
        pa.string() if name == "table" else pa.int64()
    )


def _groups_by_rows(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    rows = 0
    for table in tables:
        held.append(table)
        rows += len(table)
        while rows >= GROUP_ROWS:
            whole = pa.concat_tables(held)
            yield whole[:GROUP_ROWS]
            held, rows = [whole[GROUP_ROWS:]], rows - GROUP_ROWS
    if rows:
        yield pa.concat_tables(held)


def _groups_by_bytes(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    size = 0
    for table in tables:
        held.append(table)
        size += table.nbytes
        if size >= _GROUP_BYTES:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)
