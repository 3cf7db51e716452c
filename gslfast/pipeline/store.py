"""The files between the stages: for each batch its tables, its parameters and its measures.

Each file's notes say which replicates of which grid points it holds. So the files are the only record of
what a batch is, and no index can fall out of step with them, whenever a run is killed.
"""

import zipfile
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gslfast.pipeline.parquet import DAMAGE, Location, read_notes

# The folder under store/ that each stage writes.
FOLDERS = {"sample": "tables", "solve": "parameters", "diagnose": "measures"}

# In a pattern. Whatever gslfast stores has one at the end of its name, and other files are the user's.
DIGEST = "[0-9a-f]" * 16

Ranges = list[tuple[str, int, int]]  # a key, its first replicate, and the one after its last


class BatchFile:
    """A batch's tables, parameters or measures. A batch of format 1 reads as a file of measures."""

    def __init__(self, path: Location) -> None:
        self.path = Path(path)
        self._row_group = lru_cache(maxsize=4)(self._read_row_group)  # many small points share one

    @cached_property
    def notes(self) -> dict[str, Any]:
        notes = read_notes(self.path)
        if "spans" in notes:
            notes["fits"] = [(key, start, stop) for key, _, start, stop in notes["spans"]]
        return notes

    @property
    def ranges(self) -> Ranges:
        """Of its rows, in order. A table that several fits share is stored once, under its source's key."""
        return self.notes.get("tables", self.notes["fits"])

    @property
    def schema(self) -> pa.Schema:
        return self._metadata.schema.to_arrow_schema().remove_metadata()

    def read(self, key: str, start: int, stop: int, columns: tuple[str, ...] | None = None) -> pa.Table:
        return pa.concat_tables(self.parts(key, start, stop, columns))

    def parts(
        self, key: str, start: int, stop: int, columns: tuple[str, ...] | None = None
    ) -> Iterator[pa.Table]:
        """These replicates' rows, a row group at a time."""
        for first, last, offset in self._offsets[key]:
            row, end = offset + max(start, first), offset + min(stop, last)
            while row < end:
                group = bisect_right(self._group_starts, row) - 1
                origin = self._group_starts[group]
                yield self._row_group(group, columns)[row - origin : end - origin]
                row = self._group_starts[group + 1]

    @cached_property
    def _offsets(self) -> dict[str, list[tuple[int, int, int]]]:
        offsets, row = defaultdict(list), 0
        for key, start, stop in self.ranges:
            offsets[key].append((start, stop, row - start))
            row += stop - start
        return offsets

    @cached_property
    def _metadata(self) -> pq.FileMetaData:
        return pq.read_metadata(self.path)

    @cached_property
    def _group_starts(self) -> list[int]:
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        return [0, *accumulate(group.num_rows for group in groups)]

    def _read_row_group(self, group: int, columns: tuple[str, ...] | None) -> pa.Table:
        try:
            with pq.ParquetFile(self.path, metadata=self._metadata, page_checksum_verification=True) as file:
                return file.read_row_group(group, columns, use_threads=False).replace_schema_metadata()
        except DAMAGE as error:
            raise OSError(
                f"cannot read {self.path} ({error}); if it is damaged, delete it and run again"
            ) from None


@dataclass(frozen=True)
class StoredBatch:
    name: str
    fits: Ranges  # those that all of its files hold
    notes: dict[str, dict[str, Any]]  # of each stage that has left a file


@dataclass(frozen=True)
class Store:
    output: Location

    @property
    def folder(self) -> Path:
        return Path(self.output, "store")

    def path(self, stage: str, batch: str) -> Path:
        """Batches of format 1 are named `batches/NAME`, and have only measures."""
        return self.folder / ("" if is_format_1(batch) else FOLDERS[stage]) / f"{batch}.parquet"

    def study(self, stem: str) -> Path:
        return self.folder / "studies" / f"{stem}.parquet"

    def saved_fit(self, batch: str, key: str) -> Path:
        """The `Fit` of a user's table. A fit that failed has an empty file in format 1, and else none."""
        if not is_format_1(batch):
            return self.folder / "fits" / batch / f"{key}.npz"
        code = next(span[1] for span in read_notes(self.path("diagnose", batch))["spans"] if span[0] == key)
        return self.folder / "fits" / f"{key}-{code}.npz"

    def batches(self) -> list[StoredBatch]:
        """Finished ones first. A damaged file is deleted, so that Snakemake makes it again."""
        notes: dict[str, dict[str, Any]] = defaultdict(dict)
        for stage, folder in FOLDERS.items():
            for path in sorted(self.folder.glob(f"{folder}/{DIGEST}.parquet")):
                if (found := self._notes_if_whole(path)) is None:
                    path.unlink(missing_ok=True)
                else:
                    notes[path.stem][stage] = found
        batches = [
            StoredBatch(name, shared(*(each["fits"] for each in stages.values())), stages)
            for name, stages in notes.items()
        ]
        return sorted(batches, key=lambda batch: ("diagnose" not in batch.notes, batch.name))

    def format_1_batches(self) -> list[StoredBatch]:
        """The newest first, without the fits whose saved file is damaged or gone."""
        batches = []
        for path in sorted(
            self.folder.glob(f"batches/{DIGEST}.parquet"), key=lambda path: -path.stat().st_mtime
        ):
            if notes := self._notes_if_whole(path):
                file = BatchFile(path)
                fits = [
                    each[:1] + each[2:] for each in notes["spans"] if self._is_whole_in_format_1(file, *each)
                ]
                batches.append(StoredBatch(f"batches/{path.stem}", fits, {}))
        return batches

    def _is_whole_in_format_1(self, file: BatchFile, key: str, code: str, start: int, stop: int) -> bool:
        if (start, stop) != (0, 1):
            return True
        (row,) = file.read(key, 0, 1, ("status", "true_mutual_information")).to_pylist()
        has_no_file = row["status"] == "failed" or row["true_mutual_information"] is not None
        return has_no_file or zipfile.is_zipfile(self.folder / "fits" / f"{key}-{code}.npz")

    def _notes_if_whole(self, path: Path) -> dict[str, Any] | None:
        try:
            notes = BatchFile(path).notes
        except (PermissionError, FileNotFoundError):
            raise
        except DAMAGE:
            return None
        saved = (self.saved_fit(path.stem, key) for key in notes.get("saved_fits", []))
        return notes if "fits" in notes and all(map(zipfile.is_zipfile, saved)) else None


def is_format_1(batch: str) -> bool:
    return batch.startswith("batches/")


def shared(ranges: Ranges, *others: Ranges) -> Ranges:
    """The replicates that all have, in the order of the first."""
    for other in others:
        offered = defaultdict(list)
        for key, start, stop in other:
            offered[key].append((start, stop))
        overlaps = ((key, max(a, c), min(b, d)) for key, a, b in ranges for c, d in offered[key])
        ranges = [(key, start, stop) for key, start, stop in overlaps if start < stop]
    return ranges


def merged(ranges: Iterable[tuple[str, int, int]]) -> Ranges:
    """Each replicate once, with the keys in the order in which they first come."""
    by_key: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for key, start, stop in ranges:
        by_key[key].append((start, stop))
    joined: Ranges = []
    for key, pairs in by_key.items():
        for start, stop in sorted(pairs):
            if joined and joined[-1][0] == key and start <= joined[-1][2]:
                joined[-1] = (key, joined[-1][1], max(stop, joined[-1][2]))
            else:
                joined.append((key, start, stop))
    return joined
