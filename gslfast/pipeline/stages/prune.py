"""Delete what the store holds and the config does not ask for."""

import os
import shutil
from pathlib import Path

from gslfast.pipeline.parquet import write_stream
from gslfast.pipeline.plan import Batch, Plan
from gslfast.pipeline.store import DIGEST, FOLDERS, BatchFile, is_format_1

_STORED = (
    *(f"{folder}/{DIGEST}.parquet" for folder in FOLDERS.values()),
    *(f"fits/{DIGEST}/{DIGEST}.npz", f"fits/{DIGEST}", f"studies/*-{DIGEST}.parquet"),
    *("analyses/*.json", "dropped/*"),
    # Of format 1.
    *(f"batches/{DIGEST}.parquet", f"fits/{DIGEST}-{DIGEST}.npz"),
    *(f"orders/*-{DIGEST}.json", f"compiled/*-{DIGEST}"),
)


def run(plan: Plan) -> float:
    """Gives the megabytes that it freed."""
    store, before = plan.store, _bytes_in(plan.store.folder)
    kept = {store.study(study.stem) for study in plan.studies.values()}
    kept |= {store.folder / "analyses" / f"{name}.json" for name in plan.analyses}
    for name, batch in plan.batches.items():
        kept |= {store.saved_fit(name, each.point.key) for each in batch.fits if not each.point.is_sampled}
        kept.add(store.folder / "fits" / name)
        for stage in ["diagnose", *(stage for stage, folder in FOLDERS.items() if folder in plan.keep)]:
            kept.add(path := store.path(stage, name))
            if path.exists() and not is_format_1(name):
                _trim(BatchFile(path), batch)
    for path in [path for pattern in _STORED for path in store.folder.glob(pattern) if path not in kept]:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    return (before - _bytes_in(store.folder)) / 1e6


def _trim(file: BatchFile, batch: Batch) -> None:
    """Drop the rows that are not asked for. The file keeps its date, so Snakemake sees nothing to do."""
    if file.notes["fits"] == list(map(list, batch.fit_ranges)):
        return
    keys, notes, status = {each.point.key for each in batch.fits}, dict(file.notes), file.path.stat()
    notes["fits"] = ranges = batch.fit_ranges
    if "tables" in notes:
        notes["tables"] = ranges = batch.table_ranges
    if "saved_fits" in notes:
        notes["saved_fits"] = [key for key in notes["saved_fits"] if key in keys]
    write_stream((part for each in ranges for part in file.parts(*each)), file.schema, file.path, notes)
    os.utime(file.path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
