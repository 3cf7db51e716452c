"""Parquet files that appear whole or not at all, and say what wrote them."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import gslfast
from gslfast.errors import InputError
from gslfast.files import atomic_path

FORMAT_VERSION = 1
GROUP_ROWS = 2**16
_KEY = b"gslfast"

Location = str | os.PathLike[str]


def write_parquet(table: Any, path: Location, seed: int) -> None:
    """Write an Arrow table or a DataFrame."""
    if not isinstance(table, pa.Table):
        table = pa.Table.from_pandas(table, preserve_index=False)
    write_stream([table], table.schema, path, {"seed": seed})


def write_stream(
    tables: Iterable[pa.Table], schema: pa.Schema, path: Location, notes: dict[str, Any]
) -> None:
    """Write tables as they come, in little memory. The bytes do not depend on how the rows were split."""
    notes = {"format_version": FORMAT_VERSION, "version": gslfast.__version__, **notes}
    schema = schema.with_metadata({**(schema.metadata or {}), _KEY: json.dumps(notes)})
    # A dictionary of values that never repeat only costs time.
    repeating = [each.name for each in schema if not pa.types.is_floating(each.type) and each.name != "table"]
    settings = {"use_dictionary": repeating, "write_page_checksum": True}
    with atomic_path(path) as scratch, pq.ParquetWriter(scratch, schema, **settings) as writer:
        for group in _groups(tables):
            writer.write_table(group.combine_chunks())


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


def _groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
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
