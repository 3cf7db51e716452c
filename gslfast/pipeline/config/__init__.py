"""The config, checked in full before any job starts."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.pipeline.config.sweeps import sweep_points
from gslfast.pipeline.config.tables import TableEntry, table_entries
from gslfast.pipeline.config.values import MAX_POINTS, Entry, parsed
from gslfast.pipeline.config.yaml_files import SECTIONS
from gslfast.pipeline.cost import MAX_BATCH_SECONDS, MAX_BATCHES, fit_seconds
from gslfast.pipeline.points import Point
from gslfast.studies.registry import Study, named_studies

_KEYS = ("seed", "output", "batch_seconds", "keep_old_results", *SECTIONS)


@dataclass(frozen=True)
class Config:
    seed: int
    output: str
    batch_seconds: float | None
    keep_old_results: bool
    points: list[Point]  # in the order of fits.parquet, whatever the order of the file
    tables: list[TableEntry]
    studies: list[Study]
    plain: dict[str, Any]  # as it was written


def checked_config(plain: dict[str, Any]) -> Config:
    top = Entry("", plain)
    top.allow(_KEYS)
    seed = top.one("seed", lambda value: Options(seed=parsed(value)).seed, 0)
    points: list[Point] = []
    tables = []
    for name, entry in top.entries("sweeps"):
        points += sweep_points(name, entry, seed, MAX_POINTS - len(points))
    for name, entry in top.entries("tables"):
        for table in table_entries(name, entry, seed, MAX_POINTS - len(points)):
            tables.append(table)
            points += table.points()
    studies = named_studies(plain.get("studies"))
    if not (points or studies):
        raise InputError("the config is empty: it names no sweep, table or study")
    _check_size(points)
    output = top.one("output", _output, "results")
    _check_apart(tables, output)
    return Config(
        seed=seed,
        output=output,
        batch_seconds=top.one("batch_seconds", _batch_seconds, None),
        keep_old_results=top.flag("keep_old_results", False),
        points=points,
        tables=tables,
        studies=studies,
        plain=plain,
    )


def _output(value: Any) -> str:
    """Snakemake reads braces as wildcards, and its executors put paths on command lines."""
    if type(value) not in (str, int) or not str(value).strip():
        raise InputError(f"must be the path of a folder, not {value!r}")
    path = os.path.normpath(os.path.expanduser(str(value)))
    if odd := re.search(r"""[{}<>'"`$\\;&|*?%\x00-\x1f]|^[-\s]|\s$""", path):
        raise InputError(f"a folder's path may not have {odd.group()!r} there: {value!r}")
    if os.path.exists(path) and not os.path.isdir(path):
        raise InputError(f"{path} is a file, not a folder")
    return os.path.abspath(path) if path == "." else path


def _batch_seconds(value: Any) -> float:
    value = parsed(value)
    if type(value) not in (int, float) or not 0 < value <= MAX_BATCH_SECONDS:
        raise InputError(f"must be a positive number of seconds, at most {MAX_BATCH_SECONDS}, not {value!r}")
    return float(value)


def _check_apart(tables: list[TableEntry], output: str) -> None:
    """A run deletes and replaces what is in these folders."""
    folders = {Path(output, name).resolve() for name in ("store", "tables")}
    for table in tables:
        for folder in folders & set(table.file.location.resolve().parents):
            raise InputError(
                f"tables.{table.experiment}.path: {table.file.path} lies in {folder}, which a run overwrites"
            )


def _check_size(points: list[Point]) -> None:
    seconds = [fit_seconds(point) * point.replicates for point in points]
    if sum(seconds) > MAX_BATCHES * MAX_BATCH_SECONDS:
        largest = points[seconds.index(max(seconds))]
        raise InputError(
            f"{'sweeps' if largest.is_sampled else 'tables'}.{largest.experiment}: too large. It would "
            f"take about {sum(seconds) / 3600:,.0f} core-hours, and the limit is "
            f"{MAX_BATCHES * MAX_BATCH_SECONDS // 3600:,}"
        )
