"""Draw the figures: the summary ones, the entries of `figures:`, and those of the studies."""

import inspect
import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from gslfast.common.errors import InputError
from gslfast.common.files import write_text
from gslfast.common.user_code import user_file
from gslfast.figures import diagnostics, sweeps
from gslfast.figures.labels import labelled_style
from gslfast.figures.style import paper_style, save_figure
from gslfast.figures.summary import Summary
from gslfast.pipeline.stages.job import JobFile
from gslfast.pipeline.store import Store, read_parquet
from gslfast.studies import registry


def choose_figures(job: JobFile, output: str) -> None:
    """Write, as JSON, the names of the summary figures that have something to show."""
    names = [name for name, (kind, settings) in job["figures"].items() if drawing(job.store, kind, settings)]
    write_text(output, json.dumps(names))


def plot(job: JobFile) -> None:
    """Draw a summary figure, or an entry of `figures:` that names columns."""
    draw = drawing(job.store, job["kind"], job["settings"])
    if draw is None:
        raise InputError(f"this run has nothing to show in {job['results'][0]}")
    with labelled_style():
        _save(job, draw())


def drawing(store: Store, kind: str, settings: dict[str, Any]) -> sweeps.Drawing | None:
    """Return the function that draws a figure from the summarised results, or None if it would be empty."""
    if kind in ("ranks", "residuals"):
        return getattr(diagnostics, kind)(_frame(store.folder / "histograms.parquet"))
    settings = dict(settings)
    summary = _summary(store.folder / "plotted.parquet").of_experiment(settings.pop("experiment", None))
    if kind == "scores":
        chosen = [("summary_row", "in", [-1, *diagnostics.fits_to_show(summary)]), ("dimension", "<=", 2)]
        return diagnostics.scores(read_parquet(store.output / "scores.parquet", filters=chosen).to_pandas())
    if kind == "convergence":
        return sweeps.convergence(summary, _frame(store.folder / "curves.parquet"))
    return getattr(sweeps, kind)(summary, **settings)


def plot_script(job: JobFile) -> None:
    """Draw a figure with the user's `draw(fits, figure)`, which may also ask for `summary` and `traces`."""
    script, experiment = job["settings"]["script"], job["settings"]["experiment"]
    job.watch(script)
    file = user_file(script)
    draw = file.module.draw

    def read(name: str, column: str, values: Any) -> pd.DataFrame:
        """Read a result file, keeping the rows with `column` in `values` if an experiment is chosen."""
        filters = None if experiment is None else [(column, "in", values)]
        return pd.read_parquet(job.store.output / f"{name}.parquet", filters=filters)

    fits = read("fits", "experiment", [experiment])
    asked = {}
    if "summary" in inspect.signature(draw).parameters:
        seconds = read("timings", "experiment", [experiment]).seconds_per_fit
        asked["summary"] = read("summary", "experiment", [experiment]).assign(seconds_per_fit=seconds)
    if "traces" in inspect.signature(draw).parameters:
        traces = read("traces", "grid_point", list(fits.grid_point.unique()))
        asked["traces"] = traces[traces.table.isin(fits.table)].reset_index(drop=True)
    with labelled_style():
        figure = Figure(figsize=(5.6, 3.6))
        with file.running():
            draw(fits, figure, **asked)
            figure.draw_without_rendering()
        _save(job, figure)


def draw(job: JobFile) -> None:
    """Draw a study's figure from its stored table, and save it."""
    source = job["source"]
    job.watch(source)
    module = registry.load_module(source)
    frame = _frame(job.store.path("studies", job["table"]))
    with paper_style():
        with registry.running(source):
            figure = Figure(figsize=getattr(module, "FIGURE_SIZE", (7.2, 3)))
            module.draw(frame, figure)
            if job["user_code"]:  # some mistakes show only now
                figure.draw_without_rendering()
        _save(job, figure)


def _save(job: JobFile, figure: Figure) -> None:
    """Save a figure to each of the job's result files."""
    with job.publishing() as folder:
        save_figure(figure, *(folder / name for name in job["results"]))


def _frame(path: Path) -> pd.DataFrame:
    """Read a Parquet file as a data frame."""
    return read_parquet(path).to_pandas()


def _summary(path: Path) -> Summary:
    """Read the summary once for all the figures that one process draws."""
    status = path.stat()
    return _summary_of(path.absolute(), status.st_ino, status.st_mtime_ns)


@lru_cache(maxsize=1)
def _summary_of(path: Path, *_version: int) -> Summary:
    """Read a summary file, cached by its path and `_version`, which is its inode and time."""
    return Summary.of(_frame(path))
