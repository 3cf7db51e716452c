"""Define the entries of `figures:`, and list the summary figures that a config's experiments call for."""

import ast
import inspect
import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from gslfast.common.errors import InputError
from gslfast.common.grids import AS_NUMBER, at_key, check_keys, listed, parsed
from gslfast.common.options import TERM_OPTIONS
from gslfast.common.text import suggestion
from gslfast.common.user_code import user_file
from gslfast.pipeline import columns
from gslfast.pipeline.columns import OPTION_COLUMNS, REAL, RESULTS, STATUSES, TEXT, WHOLE
from gslfast.pipeline.config.experiments import Entry, Text
from gslfast.pipeline.points import GridPoint, file_name

_FILE_KINDS = {".png": "image", ".csv": "table", ".parquet": "table"}
_WORDS = ("title", "caption")
_LINES = {
    "median": "A line is the median over the replicates, and its band runs between the quartiles.",
    "mean": "A line is the mean over the replicates, and its band runs one standard error to each side.",
}
_BEST = " Each solver is shown at its best setting."
_GENERAL = {
    "kl_by_k": (
        "Divergence against k",
        "D(P‖Q) of the best fit found. See how fast each added dimension lowers it, and where it drops to 0, "
        f"which is an exact fit. {_LINES['median']}",
    ),
    "ranks": (
        "PMI rank against interaction rank",
        "The number of positive tables with each pair of ranks. A table is in E_k exactly when its "
        "interaction rank is at most k; its PMI rank can be up to two higher, so every point should lie in "
        "the grey band.",
    ),
    "residuals": (
        "Pythagorean residuals",
        "The size of D(P‖Q) + D(Q‖P_X P_Y) − I over all fits. It is zero at every stationary point, so it "
        "shows that a fit is stationary, and not that it is the best. A solver that only approximates, such "
        "as correspondence analysis, is not meant to reach one.",
    ),
    "first_start": (
        "How often one start is not enough",
        "The share of tables on which the first start ended at a worse value than the best start did, with a "
        "95% interval. Above 0, a solver with one start would report wrong optima.",
    ),
    "scores": (
        "Scores of the real tables",
        "Rows (circles) and columns (squares) in the first dimensions of each fit, on equal scales. A row "
        "and a column in the same direction from the origin meet more often than by chance.",
    ),
}
_OF_EXPERIMENT = {
    "sweep": "See how the divergence of a fit from its table changes along the sweep's axes. At 0 the fit is "
    f"exact. {_LINES['median']}",
    "solvers": "How far each solver ends above the best fit of the same table, beside its time on this run's "
    f"machine. At 0 the solver found the best fit. {_LINES['median']}{_BEST}",
    "convergence": "How far each solver stands above the best fit of the same table, against its own time "
    "and against its steps. A solver that yields no steps is one point. The curves of gsl and softmax follow "
    f"their first start, and end with the whole search. {_LINES['median']}",
}
_TRUTH = (
    " The divergence from the distribution behind a sample is least at the k that recovers it best. It "
    "leaves out unbounded fits, for which it is arbitrary."
)
_REFERENCE_NAMES = ("df", "N")  # beside the axes
_ARITHMETIC = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.Constant, ast.Load, ast.Name)
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub)

_Scale = Literal["linear", "log", "symlog"]
_Limit = Annotated[float, Field(allow_inf_nan=False), AS_NUMBER] | None


def _formulas(given: Any) -> list[str]:
    """Convert one formula or several to a list in Python's syntax: `2N` to `2*N`, and `^` to `**`."""
    texts = [str(each).replace("^", "**") for each in listed(given)]
    return [re.sub(r"\b(\d+(?:\.\d+)?) ?(?![eE][-+]?\d)(?=[A-Za-z(])", r"\1*", text) for text in texts]


@dataclass(frozen=True)
class PlannedFigure:
    """A figure of the report. `kind` says what draws it, from `settings`."""

    kind: str
    title: str
    caption: str
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def is_own(self) -> bool:
        """Say whether the figure is an entry of the user's `figures:`, rather than a summary figure."""
        return self.kind in ("lines", "script", "image", "table")


class FigureEntry(Entry):
    """A figure that names columns, one that a script draws, or a file for the report."""

    experiment: Text | None = Field(None, description="show only this sweep or table")
    x: str | None = Field(None, description="an axis of the grid, or a measure")
    y: str | None = Field(None, description="a measure or a metric")
    colour: str | None = Field(None, description="the axis whose values get a line each")
    panel: str | None = Field(None, description="the axis whose values get a panel each")
    where: dict[str, Any] = Field({}, description="show only the grid points with these values")
    statistic: Literal["median", "mean"] = Field("median", description="with quartiles, or a standard error")
    settings: Literal["best", "all"] = Field("best", description="of each solver, where there are several")
    reference: Annotated[list[str], BeforeValidator(_formulas, json_schema_input_type=Any)] = Field(
        [], description="dashed lines: numbers, or formulas such as df/(2N)"
    )
    xlabel: Text | None = None
    ylabel: Text | None = None
    xscale: _Scale | None = None
    yscale: _Scale | None = None
    xlim: tuple[_Limit, _Limit] | None = None
    ylim: tuple[_Limit, _Limit] | None = None
    size: tuple[Annotated[float, Field(ge=1, le=40)], Annotated[float, Field(ge=1, le=40)]] | None = Field(
        None, description="the width and the height, in inches"
    )
    script: Text | None = Field(None, description="a file with a function draw(fits, figure)")
    file: Text | None = Field(None, description="a .png, .csv or .parquet file")
    title: Text | None = None
    caption: Text | None = None

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        """Refuse keys that do not go with `file` or `script`, and log-scale limits that are not positive."""
        if self.file:
            check_keys(sorted(self.model_fields_set), ["file", *_WORDS])
        elif self.script:
            check_keys(sorted(self.model_fields_set), ["script", "experiment", *_WORDS])
        for side in ("x", "y"):
            limits = [each for each in getattr(self, f"{side}lim") or () if each is not None]
            if getattr(self, f"{side}scale") == "log" and min(limits, default=1) <= 0:
                raise InputError(f"{side}lim must be positive on a log scale")
        return self

    def planned(self, name: str, points: list[GridPoint], metrics: list[str]) -> PlannedFigure:
        """Check the entry against the config's grid, and return the plan for drawing it."""
        title = self.title or name
        if self.file:
            with at_key("file"):
                if Path(self.file).suffix not in _FILE_KINDS or re.search("[{}<>]", self.file):
                    raise InputError(
                        f"must be the path of a {' or '.join(_FILE_KINDS)} file, not {self.file!r}"
                    )
            kind = _FILE_KINDS[Path(self.file).suffix]
            return PlannedFigure(kind, title, self.caption or "", {"file": os.path.normpath(self.file)})
        if not points:
            raise InputError("the config has no sweep or table to draw")
        _check_choice("experiment", self.experiment, "experiment", [point.experiment for point in points])
        own = [point for point in points if self.experiment in (None, point.experiment)]
        if self.script:
            with at_key("script"):
                _try_out(self.script, own, columns.label_types(points), metrics)
            caption = self.caption or " ".join((user_file(self.script).module.__doc__ or "").split())
            return PlannedFigure(
                "script", title, caption, {"script": self.script, "experiment": self.experiment}
            )
        settings = self.model_dump(exclude={"script", "file", *_WORDS}) | {"where": self._where(own)}
        self._check_columns(own, metrics)
        return PlannedFigure("lines", title, self.caption or _LINES[self.statistic], settings)

    def _check_columns(self, points: list[GridPoint], metrics: list[str]) -> None:
        """Require `x` and `y`, and refuse unknown names in them, `colour`, `panel` and `reference`."""
        axes = _axis_names(points)
        measures = [
            name for name, kind in RESULTS.items() if kind != TEXT and name not in ("rows", "columns")
        ]
        measures += [*metrics, *columns.DERIVED_MEASURES, "first_start_missed", "seconds_per_fit"]
        if any(point.options.keys() & TERM_OPTIONS for point in points):
            measures += filter(columns.COEFFICIENT.fullmatch, [self.x or "", self.y or ""])
        for key in ("x", "y"):
            with at_key(key):
                if getattr(self, key) is None:
                    raise InputError("a value is needed")
        _check_choice("x", self.x, "column", [*axes, *measures])
        _check_choice("y", self.y, "measure", measures)
        _check_choice("colour", self.colour, "axis", axes)
        _check_choice("panel", self.panel, "axis", axes)
        for formula in self.reference:
            for name in _names_in(formula):
                _check_choice("reference", name, "name", [*_REFERENCE_NAMES, *axes])

    def _where(self, points: list[GridPoint]) -> dict[str, list[Any]]:
        """Check that each value of `where` is on the grid, and return it as the summary will have it."""
        types = columns.label_types(points)
        settings = [columns.position(point, types) for point in points]
        where: dict[str, list[Any]] = {}
        for name, given in self.where.items():
            with at_key("where"):
                check_keys([name], _axis_names(points))
            present = list(dict.fromkeys(each[name] for each in settings if name in each))
            where[name] = []
            for value in listed(given):
                spellings = [value, parsed(value), str(value), Path(str(value)).stem]
                matches = [each for each in present if each in spellings]
                with at_key("where", name):
                    if not matches:
                        raise InputError(
                            f"no grid point has {value!r}; {suggestion(value, map(str, present))}"
                        )
                where[name].append(matches[0])
        if not any(all(each[name] in where[name] for name in where.keys() & each) for each in settings):
            raise InputError("no grid point has all the values of `where`")
        return where


def figure_entry(given: Any) -> Any:
    """Expand an entry that is a bare path to the mapping that it stands for."""
    if not isinstance(given, str):
        return given
    return {"script": given} if given.endswith(".py") else {"file": given}


def summary_figures(points: list[GridPoint]) -> dict[str, PlannedFigure]:
    """Plan the summary figures that may apply to these grid points, and return them by name."""
    figures = {kind: PlannedFigure(kind, *words) for kind, words in _GENERAL.items() if points}
    experiments = defaultdict(list)
    for point in points:
        experiments[point.experiment].append(point)
    for name, own in experiments.items():
        captions = {}
        if sum(point.is_sampled for point in own) > 1:
            has_samples = any(point.source.get("samples") for point in own)
            captions["sweep"] = _OF_EXPERIMENT["sweep"] + (_TRUTH if has_samples else "")
        if len({point.solver for point in own}) > 1:
            captions["solvers"] = _OF_EXPERIMENT["solvers"]
            captions["convergence"] = _OF_EXPERIMENT["convergence"] + _BEST
        elif own[0].may_yield_steps:
            captions["convergence"] = _OF_EXPERIMENT["convergence"]
        for kind, caption in captions.items():
            title = f"{kind.capitalize()}: {name}"
            figures[f"{kind}_{file_name(name)}"] = PlannedFigure(kind, title, caption, {"experiment": name})
    return figures


def _axis_names(points: list[GridPoint]) -> list[str]:
    """List the grid axes that a figure may name: the standard ones, the points' keys and the options."""
    keys = sorted({key for point in points for key in point.own_keys})
    return [*columns.AXES, *keys, *OPTION_COLUMNS]


def _check_choice(key: str, value: str | None, what: str, choices: list[str]) -> None:
    """Refuse a config key's value, with a suggestion, unless it is None or one of the choices."""
    with at_key(key):
        if value is not None and value not in choices:
            raise InputError(f"unknown {what} {value!r}; {suggestion(value, dict.fromkeys(choices))}")


def _names_in(formula: str) -> list[str]:
    """List the names in a formula, refusing one that has anything but names, numbers and arithmetic."""
    with at_key("reference"):
        try:
            nodes = list(ast.walk(ast.parse(formula, mode="eval")))
        except SyntaxError:
            nodes = []
        has_text = any(
            isinstance(node, ast.Constant) and type(node.value) not in (int, float) for node in nodes
        )
        if not nodes or has_text or not all(isinstance(node, _ARITHMETIC + _OPERATORS) for node in nodes):
            raise InputError(f"must be a number or a formula such as df/(2N), not {formula!r}")
    return [node.id for node in nodes if isinstance(node, ast.Name)]


def _try_out(path: str, points: list[GridPoint], types: columns.Types, metrics: list[str]) -> None:
    """Run a user's figure script on made-up fits, and raise an `InputError` if it fails or draws nothing."""
    from matplotlib.figure import Figure  # 0.4 s to import, and most configs have no script

    file = user_file(path)
    draw = getattr(file.module, "draw", None)
    if not callable(draw):
        raise InputError(f"{path} needs a function draw(fits, figure)")
    fits, others = _made_up_results(points, types, metrics)
    for statuses in (STATUSES[:1], STATUSES):  # it may need every fit converged, or some that are not
        status = np.resize(statuses, len(fits))
        made_up = fits.assign(status=status, error=np.where(status == "failed", "why", ""))
        figure = Figure()
        try:
            with file.running():
                asked = others.keys() & inspect.signature(draw).parameters
                draw(made_up, figure, **{name: others[name].copy() for name in asked})
                figure.draw_without_rendering()
        except InputError as error:
            message = f"{error} (on made-up fits)"
        else:
            if len(figure.get_children()) > 1:  # one is its background
                return
            message = f"{path}: draw left its figure empty; use figure.subplots(), and not pyplot"
    raise InputError(message)


def _made_up_results(points: list[GridPoint], types: columns.Types, metrics: list[str]) -> tuple[Any, Any]:
    """Make up data to try a figure script on: a frame of fits, and a dict of `summary` and `traces`."""
    rng = np.random.default_rng(0)

    def filled(rows: list[dict[str, Any]], kinds: columns.Types) -> pd.DataFrame:
        """Make a frame of these rows, with random values in the numeric result columns that they lack."""
        frame = pd.DataFrame(rows, columns=list(kinds))
        invented = {}
        for name, kind in kinds.items():
            if kind != TEXT and name not in types and name not in rows[0]:
                values = rng.uniform(0.1, 1, len(rows))
                invented[name] = {REAL: values, WHOLE: (10 * values).astype(int)}.get(kind, values > 0.5)
        return frame.assign(**invented)

    summary, fits = [], []
    for point in points:
        row = columns.labels(point, types) | {"rows": point.size[0], "columns": point.size[1]}
        summary.append(row)
        for replicate in range(min(point.replicates, 1 + 2000 // len(points))):
            fits.append(
                row | {"table": point.name or f"{point.source_key}-{replicate}", "replicate": replicate}
            )
    traces = [row | {"step": step, "seconds": step / 1000} for row in fits for step in (1, 2, 3)]
    measures = [*columns.MEASURES, *metrics, *columns.DERIVED_MEASURES]
    others = {
        "summary": filled(summary, columns.summary_types(types, measures) | {"seconds_per_fit": REAL}),
        "traces": filled(traces, columns.TRACES),
    }
    return filled(fits, types | {"replicate": WHOLE} | RESULTS | dict.fromkeys(metrics, REAL)), others
