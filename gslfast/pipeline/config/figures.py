"""The figures of a config: those that its experiments call for, and the entries of `figures:`."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.pipeline.columns import (
    DERIVED_MEASURES,
    OPTION_COLUMNS,
    REAL,
    RESULTS,
    STATUSES,
    TEXT,
    WHOLE,
    label_types,
    labels,
)
from gslfast.pipeline.config.values import Entry, one_of, text
from gslfast.pipeline.plan import MOST_SCORE_PANELS, FigureEntry
from gslfast.pipeline.points import GridPoint, file_name
from gslfast.sources import file_digest
from gslfast.user_code import USER_ERRORS, load_file, located

KEYS = ("experiment", "x", "y", "colour", "panel", "script", "file", "title", "caption")
_FILE_KINDS = {".png": "image", ".csv": "table", ".parquet": "table"}
_GENERAL = {
    "kl_by_k": (
        "Divergence against k",
        "D(P‖Q) of the best fit found, with a panel for each sweep. See how fast each added dimension lowers "
        "it, and where it drops to 0, which is an exact fit. A line is the median over the replicates of one "
        "setting, and its band runs between the quartiles.",
    ),
    "ranks": (
        "PMI rank against interaction rank",
        "The number of positive tables with each pair of ranks. A table is in E_k exactly when its "
        "interaction rank is at most k; its PMI rank can be up to two higher, so every point should lie in "
        "the grey band.",
    ),
    "residuals": (
        "Pythagorean residuals",
        "The size of D(P‖Q) + D(Q‖P_X P_Y) − I over all fits, by status. It is zero at every stationary "
        "point, so it shows that a fit is stationary, and not that it is the best. A solver that only "
        "approximates, such as correspondence, ends stopped.",
    ),
    "first_start": (
        "How often one start is not enough",
        "The share of tables on which the first start ended at a worse value than the best start did, with a "
        "95% interval. Above 0, a solver with one start would report wrong optima. Experiments "
        "with few tables or no miss are counted instead.",
    ),
}
_SCORES = (
    "Scores of the real tables",
    "Rows (circles) and columns (squares) in the first dimensions of each fit, on equal scales. A row "
    "and a column in the same direction from the origin meet more often than by chance. "
    f"At most {MOST_SCORE_PANELS} tables are shown.",
)
_LINES = "A line is the median over the replicates of one setting, and its band runs between the quartiles."
_SWEEP = "See how the divergence of a fit from its table changes with {}. At 0 the fit is exact. " + _LINES
_TRUTH = (
    " The divergence from the distribution behind a sample is least at the k that recovers it best. It "
    "leaves out unbounded fits, for which it is arbitrary."
)
_SOLVERS = (
    "How far each solver ends above the best of them on the same table, beside its time on this run's "
    "machine. A line is the median, and its band holds 90% of the tables. At 0 the solver found the best fit."
)


def figure_entries(top: Entry, points: list[GridPoint], metrics: list[str]) -> dict[str, FigureEntry]:
    entries = _standard(points)
    given = Entry("figures", top.content.get("figures") or {})
    for name, content in given.content.items():
        if not re.fullmatch(r"\w[\w.-]{0,99}", name := str(name)):
            raise InputError(f"figures.{name}: a name may hold only letters, digits, _, . and -")
        if name.lower() in (each.name.lower() for each in entries):
            raise InputError(f"figures.{name}: another figure has that name")
        if isinstance(content, str):
            content = {"script" if content.endswith(".py") else "file": content}
        entries.append(_own(name, Entry(f"figures.{name}", content), points, metrics))
    return {entry.name: entry for entry in entries}


def _standard(points: list[GridPoint]) -> list[FigureEntry]:
    kinds = dict(_GENERAL) if points else {}
    if any(not point.is_sampled and point.k > 0 for point in points):
        kinds["scores"] = _SCORES
    entries = [FigureEntry(kind, kind, *words) for kind, words in kinds.items()]
    experiments = defaultdict(list)
    for point in points:
        experiments[point.experiment].append(point)
    for name, own in experiments.items():
        settings = {"experiment": name}
        if len(sampled := [point for point in own if point.is_sampled]) > 1:
            entries.append(
                FigureEntry(
                    f"sweep_{file_name(name)}", "sweep", f"Sweep: {name}", _sweep_caption(sampled), settings
                )
            )
        if len({point.solver for point in own}) > 1:
            entries.append(
                FigureEntry(f"solvers_{file_name(name)}", "solvers", f"Solvers: {name}", _SOLVERS, settings)
            )
    return entries


def _sweep_caption(points: list[GridPoint]) -> str:
    defaults = vars(Options())
    settings = [
        {
            "k": each.k,
            "the solver": each.solver,
            "the family": each.source.get("family"),
            "the shape": each.size,
        }
        | {"samples": each.source.get("samples"), **each.own_keys}
        | (defaults | each.options)
        for each in points
    ]
    names = dict.fromkeys(name for each in settings for name in each)
    *first, last = [name for name in names if len({str(each[name]) for each in settings if name in each}) > 1]
    axes = f"{', '.join(first)} and {last}" if first else last
    return _SWEEP.format(axes) + _TRUTH * any(each["samples"] for each in settings)


def _own(name: str, entry: Entry, points: list[GridPoint], metrics: list[str]) -> FigureEntry:
    entry.allow(KEYS)
    words = ("title", "caption")
    if "file" in entry.content:
        entry.allow(("file", *words))
        path = entry.one("file", _made_file)
        kind, caption, settings = _FILE_KINDS[Path(path).suffix], "", {"file": path}
    else:
        experiments = list(dict.fromkeys(point.experiment for point in points))
        if not experiments:
            raise InputError(f"{entry.path}: the config has no sweep or table to draw")
        chosen = entry.one("experiment", lambda value: one_of(experiments, "experiment")(str(value)), None)
        own, settings = [each for each in points if chosen in (None, each.experiment)], {"experiment": chosen}
        if "script" in entry.content:
            entry.allow(("script", "experiment", *words))
            path = entry.one("script", text)
            with entry.at("script"):
                _try_out(path, own, label_types(points), metrics)
            kind, caption = "script", " ".join((load_file(path).__doc__ or "").split())
            settings |= {"script": path, "code": file_digest(path)}
        else:
            kind, caption = "lines", _LINES
            settings |= _mapping(entry, own, metrics)
    return FigureEntry(
        name, kind, entry.one("title", text, name), entry.one("caption", text, caption), settings
    )


def _mapping(entry: Entry, points: list[GridPoint], metrics: list[str]) -> dict[str, Any]:
    """Which column goes where."""
    keys = {key for point in points for key in point.own_keys}
    axes = ["experiment", "table", "family", "shapes", "rows", "columns", "samples", "k", "solver"]
    axes += [*sorted(keys), *OPTION_COLUMNS]
    measures = [name for name, kind in RESULTS.items() if kind != TEXT and name not in ("rows", "columns")]
    measures += [*metrics, *DERIVED_MEASURES, "first_start_missed", "seconds_per_fit"]
    return {
        "x": entry.one("x", one_of([*axes, *measures], "column")),
        "y": entry.one("y", one_of(measures, "measure")),
        "colour": entry.one("colour", one_of(axes, "axis"), None),
        "panel": entry.one("panel", one_of(axes, "axis"), None),
    }


def _made_file(value: Any) -> str:
    if Path(text(value)).suffix not in _FILE_KINDS or re.search("[{}<>]", value):
        raise InputError(f"must be the path of a {' or '.join(_FILE_KINDS)} file, not {value!r}")
    return os.path.normpath(value)


def _try_out(path: str, points: list[GridPoint], types: dict[str, Any], metrics: list[str]) -> None:
    """Draw made-up fits that have the real columns and grid, before any real one is solved."""
    import pandas as pd
    from matplotlib.figure import Figure

    if not callable(draw := getattr(load_file(path), "draw", None)):
        raise InputError(f"{path} needs a function draw(fits, figure)")
    rows = [
        labels(point, types)
        | {"table": point.name or f"{point.source_key}-{replicate}", "replicate": replicate}
        | {"rows": point.size[0], "columns": point.size[1]}
        for point in points
        for replicate in range(min(point.replicates, 1 + 2000 // len(points)))
    ]
    fits = pd.DataFrame(rows, columns=[*types, "replicate", *RESULTS, *metrics])
    rng = np.random.default_rng(0)
    for name, kind in (RESULTS | dict.fromkeys(metrics, REAL)).items():
        if kind != TEXT and name not in rows[0]:
            values = rng.uniform(0.1, 1, len(fits))
            fits[name] = (
                values if kind == REAL else (10 * values).astype(int) if kind == WHOLE else values > 0.5
            )
    for statuses in (STATUSES[:1], STATUSES):  # it may need every fit converged, or some that are not
        status = np.resize(statuses, len(fits))
        try:
            draw(
                fits.assign(status=status, error=np.where(status == "failed", "why", "")), figure := Figure()
            )
            figure.draw_without_rendering()
        except USER_ERRORS as error:
            message = f"{located(error, path)} (on made-up fits)"
        else:
            if len(figure.get_children()) > 1:  # one is its background
                return
            message = f"{path}: draw left its figure empty; use figure.subplots(), and not pyplot"
    raise InputError(message)
