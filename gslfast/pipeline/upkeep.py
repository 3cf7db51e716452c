"""Look after an output folder: guard the user's files, begin a run in it, and prune its store."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from gslfast.common.files import (
    Ledger,
    check_replaceable,
    names_in,
    remove,
    remove_abandoned_scratch,
    write_text,
)
from gslfast.pipeline.batches import Batch
from gslfast.pipeline.planning import Planner
from gslfast.pipeline.stages import STORING_RULES
from gslfast.pipeline.store import DIGEST, BatchFile, Store, merged, read_notes, write_stream

_SET_ASIDE = "earlier-results"
# Results by which a folder is known to be gslfast's. They are moved last, in case the run is killed.
_MAIN_RESULTS = ("fits.parquet", "summary.parquet", "claims.parquet")
_STORED_KINDS = (
    "tables",
    "parameters",
    "traces",
    "measures",
    "fits",
    "studies",
    "figures",
    "batches",
    "metrics",
)


def check_results(store: Store, paths: Iterable[str]) -> None:
    """Raise if any of these result files exists and is not an unchanged file that gslfast wrote."""
    names = [os.path.relpath(path, store.output) for path in paths if os.path.lexists(path)]
    if names and not _lacks_ledgers(store):
        check_replaceable(store.output, names, store.written_hashes())


def _lacks_ledgers(store: Store) -> bool:
    """Say whether the folder holds gslfast's results without their hashes, as one of formats 1 and 2 does."""
    is_ours = False
    for name in _MAIN_RESULTS:
        with suppress(FileNotFoundError, NotADirectoryError, pa.ArrowInvalid):
            is_ours |= "format_version" in read_notes(store.output / name)  # which refuses a newer format
    return is_ours and not names_in(store.ledgers)


def write_job_files(planner: Planner, paths: list[str]) -> str | None:
    """Remove the results of jobs that are no longer planned, and write these job files."""
    store = Store(planner.plan.output)
    notice = _set_aside(store, planner) if _lacks_ledgers(store) else None
    planned = {Path(path).name for path in planner.job_files}
    for name in _stored_names(store.ledgers):
        if name not in planned:
            _remove_results(store, name)
    for name in _stored_names(store.folder / "jobs"):
        if name not in planned:
            (store.folder / "jobs" / name).unlink()
    # The plan goes last, since a run that finds it takes all this for done.
    for path in sorted(paths, key=lambda path: path == planner.plan_file):
        write_text(path, json.dumps(planner.job_files[path], default=str))
    return notice


def _stored_names(folder: Path) -> list[str]:
    """List a folder's stored files, without the user's own and those that a job may still be writing."""
    return [name for name in names_in(folder) if DIGEST.search(name) and not name.startswith(".")]


def _remove_results(store: Store, job_name: str) -> None:
    """Delete the unchanged files that a job wrote, with the folder of a table's analysis."""
    ledger = Ledger(store.output, store.ledgers / job_name)
    for name in ledger.hashes():
        if Path(name).parent == Path("store", "analyses"):
            Ledger(store.output / "tables" / Path(name).stem).remove_files()
    ledger.remove_files()


def _set_aside(store: Store, planner: Planner) -> str:
    """Move results that have no recorded hashes to earlier-results/, and return a notice of that."""
    jobs = [job for each in planner.plan.jobs.values() for job in each.values()]
    names = {os.path.relpath(path, store.output) for job in jobs for path in job.results}
    with suppress(FileNotFoundError, ValueError):
        listed = json.loads((store.folder / "outputs.json").read_bytes())  # the results of format 2
        names |= {name for name in listed if not os.path.isabs(name) and ".." not in Path(name).parts}
    folder = store.output / _SET_ASIDE
    while any(os.path.lexists(folder / name) for name in names):
        folder = folder.with_name(f"{folder.name}-2")
    for name in sorted(names, key=lambda name: name in _MAIN_RESULTS):
        if os.path.lexists(store.output / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (store.output / name).rename(folder / name)
    return f"gslfast: the earlier results have no record of being unchanged, so they were moved to {folder}"


def remove_scratch_files(store: Store) -> None:
    """Delete the partial files that killed jobs have left."""
    folders = [store.output, store.ledgers]
    folders += [store.folder / kind for kind in (*_STORED_KINDS, "jobs", "")]
    for parent in (store.output / "tables", store.folder / "fits"):
        folders += [parent / name for name in names_in(parent)]
    for folder in folders:
        remove_abandoned_scratch(folder)


def prune(planner: Planner) -> float:
    """Delete what the store holds and the config does not ask for, and return the megabytes freed."""
    plan = planner.plan
    store = Store(plan.output)
    before = _bytes_in(store.folder)
    kept = {*planner.job_files, *plan.stored, plan.figure_choice}
    kept |= {path for jobs in plan.jobs.values() for job in jobs.values() for path in (job.log, *job.inputs)}
    kept = {path for path in kept if Path(path).parent.name != "tables"}
    for batch in planner.batches:
        kinds = [*plan.keep, "traces"]
        if not store.measures(batch.measures).exists():  # its parameters are still to be measured
            kinds += ["tables", "parameters"]
        kept |= {str(store.path(kind, batch.name)) for kind in kinds}
        kept |= {str(store.path("batches", batch.name, ".json")), str(store.path("fits", batch.measures, ""))}
        _trim(store, batch, kinds)
    folders = [store.folder / kind for kind in _STORED_KINDS]
    folders += [store.output / "logs" / rule for rule in STORING_RULES]
    for folder in folders:
        for name in _stored_names(folder):
            path = folder / name
            is_kept = str(path) in kept or (path.suffix == ".tsv" and str(path.with_suffix(".log")) in kept)
            if not is_kept:
                remove(path)
    return (before - _bytes_in(store.folder)) / 1e6


def _trim(store: Store, batch: Batch, kinds: list[str]) -> None:
    """Drop a batch's rows that are not asked for. Its files keep their dates, so Snakemake sees no change."""
    wanted = merged((key, fits.start, fits.stop) for fits, key in batch.wanted)
    job_file = store.path("batches", batch.name, ".json")
    if sorted(wanted) == sorted(merged(batch.spec["fits"])):
        return
    keys = {key for key, _, _ in wanted}
    if job_file.exists():  # first, so that it never lists a fit that the other files lack
        points = {key: plain for key, plain in batch.spec["points"].items() if key in keys}
        date = job_file.stat().st_mtime_ns
        write_text(job_file, json.dumps(batch.spec | {"fits": wanted, "points": points}))
        os.utime(job_file, ns=(date, date))
    tables = merged((fits.point.source_key, fits.start, fits.stop) for fits, _ in batch.wanted)
    for path in {store.measures(batch.measures), *(store.path(kind, batch.name) for kind in kinds)}:
        if path.exists():
            _trim_file(BatchFile(path), wanted, tables)
    saved = store.path("fits", batch.measures, "")
    if not batch.measures:  # a batch of traces
        return
    for name in names_in(saved):
        if DIGEST.match(name) and Path(name).stem not in keys:
            (saved / name).unlink()


def _trim_file(file: BatchFile, fits: Any, tables: Any) -> None:
    """Rewrite a stored file with only these ranges of fits, or of tables, and keep its date."""
    notes = dict(file.notes)
    held = {key for key, _, _ in notes["fits"]}
    notes["fits"] = ranges = [each for each in fits if each[0] in held]
    if "tables" in notes:
        notes["tables"] = ranges = tables
    if "saved_fits" in notes:
        notes["saved_fits"] = sorted({key for key, _, _ in fits}.intersection(notes["saved_fits"]))
    date = file.path.stat().st_mtime_ns
    write_stream((part for each in ranges for part in file.parts(*each)), file.schema, file.path, notes)
    os.utime(file.path, ns=(date, date))


def _bytes_in(folder: Path) -> int:
    """Return the total size of the files in a folder and its subfolders."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
