"""Delete the stored fits that the config does not ask for."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from gslfast.pipeline.points import Point
from gslfast.pipeline.storage.store import Span, Store


def run(order: dict[str, Any], output: Path) -> None:
    store, needed = Store(output, order["keep_old"]), defaultdict(set)
    for span in (span for plain in order["points"] for span in store.spans(Point(**plain))):
        needed[span.batch].add(span)
    before = _bytes_in(store.folder)
    for batch, held in store.batches.items():
        if not needed[batch]:
            store.batch_path(batch).unlink()
        elif (kept := _joined(needed[batch])) != held:
            _rewrite(store, batch, kept, order["seed"])
    saved = {store.fit_path(span.key, span.code) for spans in needed.values() for span in spans}
    saved |= set(map(store.shelf, order["studies"]))
    patterns = ("fits/*", "studies/*", "*/.partial-*")
    for path in {path for pattern in patterns for path in store.folder.glob(pattern)} - saved:
        path.unlink()
    print(f"freed {(before - _bytes_in(store.folder)) / 1e6:,.1f} MB")


def _joined(spans: set[Span]) -> list[Span]:
    """In the order of their rows, with the overlaps of experiments that share fits taken out."""
    joined: list[Span] = []
    for span in sorted(spans, key=lambda each: (each.first_row, each.stop)):
        if joined and (last := joined[-1]).key == span.key and last.start <= span.start < last.stop:
            joined[-1] = last.cut(last.start, max(last.stop, span.stop))
        else:
            joined.append(span)
    return joined


def _rewrite(store: Store, batch: str, spans: list[Span], seed: int) -> None:
    """The file keeps its name and its date, so that Snakemake sees nothing to do."""
    status = store.batch_path(batch).stat()
    store.write(batch, spans, (table for span in spans for table in store.span_rows(span)), seed)
    os.utime(store.batch_path(batch), ns=(status.st_atime_ns, status.st_mtime_ns))


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
