"""The finished fits under an output folder.

A batch is one Parquet file, whose notes say which replicates of which points it holds. So the files are the
only record of what is done: no index can fall out of step with them, whenever a run is killed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from gslfast.pipeline.points import Point
from gslfast.pipeline.storage.parquet import GROUP_ROWS, read_notes, write_stream
from gslfast.pipeline.storage.results import RESULTS

if TYPE_CHECKING:
    from gslfast.result.fit import Fit


@dataclass(frozen=True)
class Span:
    """Where consecutive replicates of a point are stored. `batch` is None if they are not."""

    key: str
    code: str
    start: int
    stop: int
    batch: str | None = None
    first_row: int = 0

    def cut(self, start: int, stop: int) -> "Span":
        return replace(self, start=start, stop=stop, first_row=self.first_row + start - self.start)


class Store:
    def __init__(self, output: str | Path, keep_old: bool = False) -> None:
        self.folder = Path(output) / "store"
        self._keep_old = keep_old
        self._row_group = lru_cache(maxsize=16)(_row_group)  # many small points share one

    def batch_path(self, batch: str) -> Path:
        return self.folder / "batches" / f"{batch}.parquet"

    def fit_path(self, key: str, code: str) -> Path:
        """The saved `Fit` of a user's table. The file is empty if the fit failed."""
        return self.folder / "fits" / f"{key}-{code}.npz"

    def shelf(self, order: str) -> Path:
        """Where the table of a study that a config has dropped waits, in case its order comes back."""
        return self.folder / "studies" / f"{order}.parquet"

    def write(self, batch: str, spans: list[Span], rows: Iterable[pa.Table], seed: int) -> None:
        held = [[span.key, span.code, span.start, span.stop] for span in spans]
        write_stream(rows, RESULTS, self.batch_path(batch), {"seed": seed, "spans": held})

    @cached_property
    def batches(self) -> dict[str, list[Span]]:
        """What each batch holds. A damaged one holds nothing, so its fits are made again."""
        return {path.stem: self._spans_in(path) for path in sorted(self.folder.glob("batches/[!.]*.parquet"))}

    def spans(self, point: Point) -> list[Span]:
        """All the point's replicates, in order, each once."""
        stored = [span for span in self._by_key.get(point.key, []) if self._is_usable(span, point)]
        spans = [Span(point.key, point.code, 0, point.replicates)]
        for offer in sorted(stored, key=lambda span: span.code != point.code):
            spans = [part for span in spans for part in _filled(span, offer)]
        return spans

    def rows(self, point: Point, columns: tuple[str, ...] | None = None) -> Iterator[pa.Table]:
        """The point's results in replicate order, a row group at a time."""
        for span in self.spans(point):
            yield from self.span_rows(span, columns)

    def span_rows(self, span: Span, columns: tuple[str, ...] | None = None) -> Iterator[pa.Table]:
        if span.batch is None:
            raise FileNotFoundError(f"fits are missing from {self.folder}; run Snakemake again")
        first, last = span.first_row, span.first_row + span.stop - span.start
        for group in range(first // GROUP_ROWS, -(-last // GROUP_ROWS)):
            table, offset = self._row_group(self.batch_path(span.batch), group, columns), group * GROUP_ROWS
            yield table[max(first - offset, 0) : last - offset]

    def saved_fit(self, point: Point) -> "Fit | None":
        from gslfast.result.fit import Fit

        (span,) = self.spans(point)
        path = self.fit_path(span.key, span.code)
        return Fit.load(path) if path.stat().st_size else None

    @cached_property
    def _by_key(self) -> dict[str, list[Span]]:
        by_key = defaultdict(list)
        for spans in self.batches.values():
            for span in spans:
                by_key[span.key].append(span)
        return by_key

    def _is_usable(self, span: Span, point: Point) -> bool:
        is_whole = point.is_sampled or self.fit_path(span.key, span.code).exists()
        return is_whole and (span.code == point.code or self._keep_old)

    def _spans_in(self, path: Path) -> list[Span]:
        try:
            held = read_notes(path).get("spans", [])
        except (pa.ArrowInvalid, OSError):
            return []
        spans, row = [], 0
        for key, code, start, stop in held:
            spans.append(Span(key, code, start, stop, path.stem, row))
            row += stop - start
        return spans


def _filled(span: Span, offer: Span) -> list[Span]:
    """`span`, with whatever it lacks and `offer` holds taken from there."""
    start, stop = max(span.start, offer.start), min(span.stop, offer.stop)
    if span.batch is not None or start >= stop:
        return [span]
    parts = [span.cut(span.start, start), offer.cut(start, stop), span.cut(stop, span.stop)]
    return [part for part in parts if part.start < part.stop]


def _row_group(path: Path, group: int, columns: tuple[str, ...] | None) -> pa.Table:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read_row_group(group, columns, use_threads=False).replace_schema_metadata()
    except (pa.ArrowInvalid, OSError) as error:
        raise OSError(f"cannot read {path} ({error}); if it is damaged, delete it and run again") from None
