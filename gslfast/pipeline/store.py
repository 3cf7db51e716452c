"""Read and write the Parquet files of an output folder, and name the places of those in its store.

A stored file's name holds a digest of all that made it, so one that is out of date is simply never asked for.
"""

import json
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import gslfast
from gslfast.common.errors import InputError
from gslfast.common.files import Ledger, atomic_path, names_in

FORMAT_VERSION = 3
GROUP_ROWS = 2**16
DIGEST = re.compile("[0-9a-f]{16}")  # in the name of each stored file; any other file there is the user's
_GROUP_BYTES = 2**22  # for files with lists, whose rows may be of any size
_NOTES_KEY = b"gslfast"
_ENDINGS = {".parquet": b"PAR1", ".npz": b"PK\x05\x06"}  # what the last 22 bytes of a whole file hold

Location = str | os.PathLike[str]
Ranges = list[tuple[str, int, int]]  # a key, its first replicate, and the one after its last


class Store:
    """The folder store/ of an output folder."""

    def __init__(self, output: Location) -> None:
        """Locate the store and the ledgers of an output folder, without creating them."""
        self.output = Path(output)
        self.folder = self.output / "store"
        self.ledgers = self.output / ".gslfast"

    def path(self, kind: str, name: str, suffix: str = ".parquet") -> Path:
        """Return the path of a stored file. `kind` is its folder, such as "tables"."""
        return self.folder / kind / f"{name}{suffix}"

    def written_hashes(self) -> dict[str, str]:
        """Read the hash of each result, by its path from the output folder. Each job has its own ledger."""
        ledgers = [Ledger(self.output, self.ledgers / name) for name in names_in(self.ledgers)]
        return {name: each for ledger in ledgers for name, each in ledger.hashes().items()}

    def measures(self, name: str) -> Path:
        """Return the path of the measures of this name, which for format 1 is `batches/NAME`."""
        return self.path("", name) if name.startswith("batches/") else self.path("measures", name)

    def saved_fit(self, measures: str, key: str) -> Path:
        """Return the path of the `Fit` of a user's table. A fit that failed has none."""
        if not measures.startswith("batches/"):
            return self.folder / "fits" / measures / f"{key}.npz"
        spans = read_notes(self.measures(measures))["spans"]
        code = next(code for own_key, code, _, _ in spans if own_key == key)
        return self.folder / "fits" / f"{key}-{code}.npz"


class Place(NamedTuple):
    """Where some consecutive replicates of a grid point are stored."""

    batch: str  # the name of the files of tables, parameters and traces
    measures: str  # the name of the file of measures, and of the folder of saved fits
    stored_as: str  # the key of the rows there, which is the point's own unless an earlier release wrote them
    start: int
    stop: int


class BatchFile:
    """A batch's tables, parameters, measures or traces, with a row for each replicate."""

    def __init__(self, path: Location) -> None:
        """Refer to a stored Parquet file, which is read only when it is used."""
        self.path = Path(path)
        self._row_group = lru_cache(maxsize=4)(self._read_row_group)  # many small points share one

    @cached_property
    def notes(self) -> dict[str, Any]:
        """The notes that gslfast stored in the file's metadata."""
        return read_notes(self.path)

    @property
    def ranges(self) -> Ranges:
        """List the (key, start, stop) ranges of replicates that the file's rows hold, in order."""
        return self.notes["tables"] if "tables" in self.notes else self.notes["fits"]

    @property
    def schema(self) -> pa.Schema:
        """The file's Arrow schema, without its metadata."""
        return self._metadata.schema.to_arrow_schema().remove_metadata()

    def read(self, key: str, start: int, stop: int) -> pa.Table:
        """Read the rows of these replicates."""
        return pa.concat_tables(self.parts(key, start, stop))

    def parts(
        self, key: str, start: int, stop: int, columns: tuple[str, ...] | None = None
    ) -> Iterator[pa.Table]:
        """Yield the rows of these replicates, a row group at a time, with those of `columns` that it has."""
        for first, last, offset in self._offsets.get(key, ()):
            row, end = offset + max(start, first), offset + min(stop, last)
            while row < end:
                group = bisect_right(self._group_starts, row) - 1
                origin = self._group_starts[group]
                yield self._row_group(group, columns)[row - origin : end - origin]
                row = self._group_starts[group + 1]

    @cached_property
    def _offsets(self) -> dict[str, list[tuple[int, int, int]]]:
        """Map each key to its (start, stop, offset) ranges, in which replicate r is row r + offset."""
        offsets = defaultdict(list)
        row = 0
        for key, start, stop in self.ranges:
            offsets[key].append((start, stop, row - start))
            row += stop - start
        return {key: sorted(ranges) for key, ranges in offsets.items()}

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        """The file's Parquet metadata, which is read once."""
        return pq.read_metadata(self.path)

    @cached_property
    def _group_starts(self) -> list[int]:
        """List the first row of each row group, followed by the number of rows."""
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        return [0, *accumulate(group.num_rows for group in groups)]

    def _read_row_group(self, group: int, columns: tuple[str, ...] | None) -> pa.Table:
        """Read these columns of one row group, and raise an `OSError` if the file is damaged."""
        try:
            with pq.ParquetFile(self.path, metadata=self._metadata, page_checksum_verification=True) as file:
                return file.read_row_group(group, columns, use_threads=False).replace_schema_metadata()
        except (pa.ArrowInvalid, OSError) as error:
            raise OSError(
                f"cannot read {self.path} ({error}); if it is damaged, delete it and run again"
            ) from None


def is_cut_short(path: Path) -> bool:
    """Say whether a Parquet or .npz file is truncated, by its last bytes. Read errors propagate."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 22, 0))
        return size < 22 or _ENDINGS[path.suffix] not in file.read()


def write_parquet(table: Any, path: Location, **notes: Any) -> None:
    """Write an Arrow table or a DataFrame, with notes such as the seed."""
    if not isinstance(table, pa.Table):
        table = pa.Table.from_pandas(table, preserve_index=False)
    write_stream([table], table.schema, path, notes)


def write_stream(
    tables: Iterable[pa.Table], schema: pa.Schema, path: Location, notes: dict[str, Any]
) -> None:
    """Write tables as they come, in little memory. The notes go last, so `tables` may still add to them."""
    with writing(path, schema, notes) as write:
        for table in tables:
            write(table)


@contextmanager
def writing(path: Location, schema: pa.Schema, notes: dict[str, Any]) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends rows to a file, which appears with its notes if the block succeeds.

    Unless the rows hold arrays, the file's bytes do not depend on how they were split.
    """
    flat = [each for each in schema if not pa.types.is_nested(each.type)]
    has_arrays = any(pa.types.is_large_list(each.type) for each in schema)
    encodings = {each.name: "BYTE_STREAM_SPLIT" for each in flat if each.type == pa.float64()}
    if pa.field("table", pa.string()) in flat:
        encodings["table"] = "DELTA_BYTE_ARRAY"
    if pa.field("replicate", pa.int64()) in flat:
        encodings["replicate"] = "DELTA_BINARY_PACKED"
    settings = {
        "compression": "snappy" if has_arrays else "zstd",  # arrays of reals are large, and hardly shrink
        "column_encoding": encodings,
        "use_dictionary": [each.name for each in flat if each.name not in encodings],
        "write_statistics": [name for name in ("experiment", "table", "summary_row") if name in schema.names],
        "write_page_checksum": True,
    }
    with atomic_path(path) as scratch, pq.ParquetWriter(scratch, schema, **settings) as writer:
        groups = _RowGroups(writer, by_bytes=has_arrays)
        yield groups.add
        groups.finish()
        versions = {"format_version": FORMAT_VERSION, "version": gslfast.__version__}
        writer.add_key_value_metadata({_NOTES_KEY: json.dumps(versions | notes)})


class _RowGroups:
    """Holds rows back until they fill a row group, of so many bytes or of exactly so many rows."""

    def __init__(self, writer: pq.ParquetWriter, by_bytes: bool) -> None:
        """Start an empty buffer, whose size counts bytes if `by_bytes` and otherwise rows."""
        self._writer = writer
        self._by_bytes = by_bytes
        self._held: list[pa.Table] = []
        self._size = 0

    def add(self, rows: pa.Table) -> None:
        """Buffer these rows, and write each row group that is then full."""
        self._held.append(rows)
        self._size += rows.nbytes if self._by_bytes else len(rows)
        if self._by_bytes and self._size >= _GROUP_BYTES:
            self.finish()
        while not self._by_bytes and self._size >= GROUP_ROWS:
            whole = pa.concat_tables(self._held)
            self._writer.write_table(whole[:GROUP_ROWS].combine_chunks())
            self._held = [whole[GROUP_ROWS:]]
            self._size -= GROUP_ROWS

    def finish(self) -> None:
        """Write the buffered rows, if any, and empty the buffer."""
        if self._size:
            self._writer.write_table(pa.concat_tables(self._held).combine_chunks())
        self._held, self._size = [], 0


def read_parquet(path: Location, **selection: Any) -> pa.Table:
    """Read a file that the pipeline wrote, or the `filters` and `columns` of it, unless it is too new."""
    read_notes(path)
    return pq.read_table(path, **selection) if selection else pq.ParquetFile(path).read()


def read_notes(path: Location) -> dict[str, Any]:
    """Read a file's format version, gslfast version, seed and further notes. A newer format is refused."""
    notes = json.loads((pq.read_metadata(path).metadata or {}).get(_NOTES_KEY, "{}"))
    if notes.get("format_version", 0) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {notes['format_version']}, which is newer than the {FORMAT_VERSION} "
            f"of gslfast {gslfast.__version__}; upgrade gslfast, or choose another output folder"
        )
    return notes


def rows_of(schema: pa.Schema, count: int, values: Mapping[str, Any]) -> pa.Table:
    """Build `count` rows from whole columns and single values. NaN and absent columns become null."""
    columns = [_column(values.get(each.name), each.type, count) for each in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def table_from(rows: list[dict[str, Any]], types: Mapping[str, pa.DataType]) -> pa.Table:
    """Build a table with these columns from a dictionary for each row. NaN is null."""
    columns = {
        name: pa.array([row.get(name) for row in rows], kind, from_pandas=True)
        for name, kind in types.items()
    }
    return pa.table(columns)


def numbers(rows: pa.Table, name: str) -> np.ndarray:
    """Return a column as reals, with NaN for null. A column that an older file lacks is all NaN."""
    if rows.schema.get_field_index(name) < 0:
        return np.full(len(rows), np.nan)
    return rows[name].cast(pa.float64(), safe=False).to_numpy()


def _column(value: Any, kind: pa.DataType, count: int) -> Any:
    """Make an Arrow column of this type from an array, or by repeating a value or null `count` times."""
    if value is None:
        return pa.nulls(count, kind)
    if isinstance(value, np.ndarray) and value.ndim:
        value = pa.array(value, kind if value.dtype == object else None, from_pandas=True)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value if value.type == kind else value.cast(kind)
    return pa.repeat(pa.scalar(value, from_pandas=True).cast(kind), count)


def merged(ranges: Iterable[tuple[str, int, int]]) -> Ranges:
    """Merge the overlapping or adjacent (key, start, stop) ranges of each key, keeping the keys' order."""
    by_key: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for key, start, stop in ranges:
        by_key[key].append((start, stop))
    joined: Ranges = []
    for key, pairs in by_key.items():
        (first, last), *others = sorted(pairs)
        for start, stop in others:
            if start > last:
                joined.append((key, first, last))
                first = start
            last = max(last, stop)
        joined.append((key, first, last))
    return joined
