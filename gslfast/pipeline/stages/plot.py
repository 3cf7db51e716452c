"""Draw the summary figures, and the entries of `figures:` that name columns."""

import math
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import Any

from matplotlib.figure import Figure

from gslfast.figures import diagnostics, sweeps
from gslfast.figures.labels import labelled_style
from gslfast.figures.style import save_figure
from gslfast.pipeline.columns import OPTION_COLUMNS, label_types
from gslfast.pipeline.parquet import read_parquet
from gslfast.pipeline.plan import MOST_SCORE_PANELS, FigureEntry, Plan
from gslfast.pipeline.points import DEFAULT_SOLVER

_FEWEST_FOR_A_SHARE = 20


def run(plan: Plan, threads: int = 1) -> None:
    """Matplotlib draws on one core, so each further thread is a process."""
    with ProcessPoolExecutor(max(threads - 1, 1)) as pool:
        others = [pool.submit(_save, plan, plan.plotted[first::threads]) for first in range(1, threads)]
        _save(plan, plan.plotted[::threads])
        for each in others:
            each.result()


def _save(plan: Plan, entries: list[FigureEntry]) -> None:
    summary = grid_points(plan)
    for entry in entries:
        with labelled_style():
            figure = drawn(plan, entry, summary)
        save_figure(figure, *plan.figure_files(entry.name))


def drawn(plan: Plan, entry: FigureEntry, summary: list[dict[str, Any]]) -> Figure:
    settings = dict(entry.settings)
    experiment = settings.pop("experiment", None)
    rows = [row for row in summary if experiment in (None, row["experiment"])]
    if entry.kind in ("ranks", "residuals"):
        return getattr(diagnostics, entry.kind)(
            read_parquet(plan.store.folder / "histograms.parquet").to_pylist()
        )
    if entry.kind == "scores":
        return diagnostics.scores(_scores_to_show(summary, plan))
    return getattr(sweeps, entry.kind)(rows, **settings)


def grid_points(plan: Plan) -> list[dict[str, Any]]:
    """The rows of summary.parquet with their times and `shares`. `setting` has the axes, by config key."""
    rows, timings = (
        read_parquet(f"{plan.output}/{name}.parquet").to_pylist() for name in ("summary", "timings")
    )
    keys = {column: name for name, column in OPTION_COLUMNS.items()}
    axes = [name for name in label_types(plan.points) if name not in ("path", "grid_point")]
    for row, timing, point in zip(rows, timings, plan.points, strict=True):
        applicable = {*keys, *point.own_keys, "samples"}
        row["setting"] = {
            keys.get(name, name): row[name] for name in axes if name in applicable or row[name] is not None
        }
        if point.is_sampled:
            n, m, _ = point.size
            row["setting"] |= {"rows": n, "columns": m, "shapes": f"{n}x{m}"}
        with suppress(TypeError, ValueError):
            row["setting"]["ridge"] = float(row["setting"]["ridge"])
        row["seconds_per_fit"] = timing["seconds_per_fit"]
        row["shares"] = {name: _share(row, name) for name in sweeps.SHARES}
    return rows


def _share(row: dict[str, Any], name: str, z: float = 1.96) -> list[float]:
    """A count as a share of the fits, between the ends of its Wilson interval. NaN if it would say little."""
    count, total = row[name], row["replicates"] - row["failed"]
    if total < _FEWEST_FOR_A_SHARE or (name == "first_start_missed" and row["solver"] != DEFAULT_SOLVER):
        return [math.nan] * 3
    centre, half = count + z**2 / 2, z * math.sqrt(count * (total - count) / total + z**2 / 4)
    return [(centre - half) / (total + z**2), count / total, (centre + half) / (total + z**2)]


def _scores_to_show(summary: list[dict[str, Any]], plan: Plan) -> list[dict[str, Any]]:
    """Of each table's fit at the least k that fills a plane, or else at k = 1, by gsl if it has one."""

    def merit(number: int) -> tuple[bool, int]:
        return summary[number]["solver"] == DEFAULT_SOLVER, min(summary[number]["k"], 2)

    chosen: dict[str, int] = {}
    for number, row in enumerate(summary):
        if row["table"] is not None and row["k"] > 0 and not row["failed"]:
            chosen[row["table"]] = max(chosen.get(row["table"], number), number, key=merit)
    wanted = [("summary_row", "in", [-1, *chosen.values()][: MOST_SCORE_PANELS + 1]), ("dimension", "<=", 2)]
    return read_parquet(f"{plan.output}/scores.parquet", filters=wanted).to_pylist()
