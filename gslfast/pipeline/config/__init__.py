"""The config, checked in full before any job starts."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.pipeline.columns import RESERVED
from gslfast.pipeline.config.figures import figure_entries
from gslfast.pipeline.config.sweeps import sweep_points
from gslfast.pipeline.config.tables import analyses, table_points
from gslfast.pipeline.config.values import MAX_POINTS, Entry, expanded_range, one_of, parsed, text
from gslfast.pipeline.config.yaml_files import SECTIONS
from gslfast.pipeline.cost import MAX_BATCH_SECONDS, MAX_BATCHES, fit_seconds
from gslfast.pipeline.metrics import load_metrics, try_out
from gslfast.pipeline.plan import Analysis, FigureEntry
from gslfast.pipeline.points import GridPoint
from gslfast.pipeline.table_files import TableFile

KEYS = (
    "seed",
    "output",
    "batch_seconds",
    "keep_old_results",
    *SECTIONS,
    "metrics",
    "figures",
    "keep",
    "custom",
)
KEEPABLE = ["tables", "parameters"]


@dataclass(frozen=True)
class Config:
    seed: int
    output: str
    batch_seconds: float | None
    keep_old_results: bool
    keep: list[str]
    points: list[GridPoint]  # in the order of fits.parquet, whatever the order of the file
    analyses: dict[str, Analysis]
    metric_files: list[str]
    metrics: list[str]
    figures: dict[str, FigureEntry]
    studies: list[Any]  # of `studies.registry.Study`
    plain: dict[str, Any]  # as it was written


def checked_config(plain: dict[str, Any]) -> Config:
    top = Entry("", plain)
    top.allow(KEYS)
    seed = top.one("seed", lambda value: Options(seed=parsed(value)).seed, 0)
    points: list[GridPoint] = []
    asked: dict[str, Analysis] = {}
    for name, entry in top.entries("sweeps"):
        points += sweep_points(name, entry, seed, MAX_POINTS - len(points))
    for name, entry in top.entries("tables"):
        points += (own := table_points(name, entry, seed, MAX_POINTS - len(points)))
        asked |= analyses(entry, own)
    studies = _studies(plain.get("studies"))
    if not (points or studies):
        raise InputError("the config is empty: it names no sweep, table or study")
    _check_size(points)
    _check_names(points)
    output = output_folder(plain)
    _check_apart(points, output)
    metric_files = top.several("metrics", text, [])
    with top.at("metrics"):
        metrics = _metrics(metric_files, points)
    return Config(
        seed=seed,
        output=output,
        batch_seconds=top.one("batch_seconds", _batch_seconds, None),
        keep_old_results=top.flag("keep_old_results", False),
        keep=top.several("keep", one_of(KEEPABLE, "kind of file"), KEEPABLE),
        points=points,
        analyses=asked,
        metric_files=metric_files,
        metrics=metrics,
        figures=figure_entries(top, points, metrics),
        studies=studies,
        plain=plain,
    )


def output_folder(plain: dict[str, Any]) -> str:
    return Entry("", plain).one("output", _output, "results")


def _studies(entries: Any) -> list[Any]:
    if not entries:
        return []
    from gslfast.studies.registry import named_studies

    return named_studies(entries, expanded_range)


def _metrics(files: list[str], points: list[GridPoint]) -> list[str]:
    metrics = load_metrics(tuple(files))
    keys = {key for point in points for key in point.own_keys}
    for metric in metrics:
        if metric.name in RESERVED | keys or [each.name for each in metrics].count(metric.name) > 1:
            raise InputError(f"{metric.place}: another column is called {metric.name}; rename the function")
        try_out(metric, points)
    return [metric.name for metric in metrics]


def _check_names(points: list[GridPoint]) -> None:
    """Refuse two solvers of one name, since the column `solver` has only a file's stem."""
    stems: dict[str, str] = {}
    for solver in sorted({point.solver for point in points}):
        if stems.setdefault(Path(solver).stem, solver) != solver:
            raise InputError(f"the solvers {stems[Path(solver).stem]} and {solver} share a name; rename one")


def _output(value: Any) -> str:
    """A safe path: Snakemake reads braces as wildcards, and executors put paths on command lines."""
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


def _check_apart(points: list[GridPoint], output: str) -> None:
    store = Path(output, "store").resolve()
    for point in {point.name: point for point in points if not point.is_sampled}.values():
        if store in TableFile(**point.source).location.resolve().parents:
            raise InputError(
                f"tables.{point.experiment}.path: the file lies in {store}, which a run overwrites"
            )


def _check_size(points: list[GridPoint]) -> None:
    seconds = [fit_seconds(point) * point.replicates for point in points]
    if sum(seconds) > MAX_BATCHES * MAX_BATCH_SECONDS:
        largest = points[seconds.index(max(seconds))]
        raise InputError(
            f"{'sweeps' if largest.is_sampled else 'tables'}.{largest.experiment}: too large. It would "
            f"take about {sum(seconds) / 3600:,.0f} core-hours, and the limit is "
            f"{MAX_BATCHES * MAX_BATCH_SECONDS // 3600:,}"
        )
