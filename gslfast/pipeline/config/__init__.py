"""Define the config as one Pydantic model, which is checked in full before any job starts.

`python -m gslfast.pipeline.config` prints the model's JSON schema, which is config.schema.json.
"""

import json
import os
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator
from pydantic.json_schema import GenerateJsonSchema

from gslfast.common.errors import InputError
from gslfast.common.grids import AS_NUMBER, at_key, check_point_count, distinct, listed, schema_reference
from gslfast.common.options import Options
from gslfast.pipeline.columns import RESERVED
from gslfast.pipeline.config.experiments import (
    SINGLE,
    Analysis,
    Entry,
    Flag,
    Sweep,
    TableEntry,
    Text,
    one_of,
    option_type,
)
from gslfast.pipeline.config.figures import FigureEntry, PlannedFigure, figure_entry, summary_figures
from gslfast.pipeline.cost import MAX_BATCH_SECONDS, MAX_BATCHES
from gslfast.pipeline.metrics import load_metrics
from gslfast.pipeline.points import GridPoint
from gslfast.studies.registry import built_in, named_studies, settings_model

KEEPABLE = ["tables", "parameters"]


def output_folder(value: Any) -> str:
    """Return an output folder's normalised path, refusing characters special to Snakemake or a shell."""
    if type(value) not in (str, int) or not str(value).strip():
        raise InputError(f"must be the path of a folder, not {value!r}")
    path = os.path.normpath(os.path.expanduser(str(value)))
    if odd := re.search(r"""[{}<>'"`$\\;&|*?%\x00-\x1f]|^[-\s]|\s$""", path):
        raise InputError(f"a folder's path may not have {odd.group()!r} there: {value!r}")
    if os.path.exists(path) and not os.path.isdir(path):
        raise InputError(f"{path} is a file, not a folder")
    return os.path.abspath(path) if path == "." else path


def _by_name(entries: Any) -> Any:
    """Sort named entries, so that no result depends on their order in the file."""
    if not isinstance(entries, Mapping):
        return entries
    for name in entries:
        if type(name) not in (str, int) or not (str(name).strip() and str(name).isprintable()):
            raise InputError(f"a name must be printable text, not {name!r}; put it in quotes")
    return {str(name): entries[name] for name in sorted(entries, key=str)}


def _figure_name(name: Any) -> str:
    """Return a figure's name as text, refusing one that is not safe as a file name."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", str(name)):
        raise InputError("a name may hold only letters, digits, _, . and -")
    return str(name)


def _several(item: Any) -> Any:
    """Make the Pydantic type of a list of distinct items, where a bare value is a list of one."""
    return Annotated[
        list[item],
        BeforeValidator(listed, json_schema_input_type=item | list[item]),
        AfterValidator(distinct),
    ]


class _StudiesSchema:
    """Describes `studies` by the settings of the shipped ones, which only the schema needs."""

    def __get_pydantic_json_schema__(self, _: Any, handler: Any) -> dict[str, Any]:
        """Return the JSON schema of `studies`: a name, a path or a mapping to settings, or a list."""
        settings = {}
        for name in built_in():
            settings[name] = {"anyOf": [schema_reference(settings_model(name), handler), {"type": "null"}]}
        named = [{"enum": [*built_in(), "all", "claims"]}, {"type": "string", "pattern": r"\.py$"}]
        entry = {"anyOf": [*named, {"type": "object", "properties": settings}]}
        return {"anyOf": [entry, {"type": "array", "items": entry}]}


_FigureEntry = Annotated[FigureEntry, BeforeValidator(figure_entry, json_schema_input_type=FigureEntry | str)]


class Config(Entry):
    """gslfast's config."""

    seed: Annotated[option_type(Options, "seed"), SINGLE] = Field(  # type: ignore[valid-type]
        0, description="of the sampled tables and of the solver's starts"
    )
    output: Annotated[str, BeforeValidator(output_folder)] = Field(
        "results", description="the results' folder"
    )
    batch_seconds: Annotated[float, Field(gt=0, le=MAX_BATCH_SECONDS), AS_NUMBER, SINGLE] | None = Field(
        None, description="the estimated length of a job"
    )
    keep_old_results: Flag = Field(False, description="use stored fits although the code has changed")
    sweeps: Annotated[dict[str, Sweep], BeforeValidator(_by_name)] = Field({}, description="sampled tables")
    tables: Annotated[dict[str, TableEntry], BeforeValidator(_by_name)] = Field({}, description="your files")
    studies: Annotated[list[Any], PlainValidator(named_studies), _StudiesSchema()] = Field(
        [], description="claims and studies, by name or path, alone or with settings"
    )
    metrics: _several(Text) = Field([], description="files of your own measures")  # type: ignore[valid-type]
    figures: dict[Annotated[str, BeforeValidator(_figure_name)], _FigureEntry] = Field(
        {}, description="further figures"
    )
    keep: _several(one_of(KEEPABLE, "kind of file")) = Field(  # type: ignore[valid-type]
        KEEPABLE, description="what stays in the store beside the measures"
    )
    custom: Any = Field(None, description="anything, for your own rules")

    @cached_property
    def points(self) -> list[GridPoint]:
        """List the grid points, in the order of fits.parquet."""
        points: list[GridPoint] = []
        for section in ("sweeps", "tables"):
            for name, entry in getattr(self, section).items():
                with at_key(section, name):
                    points += entry.points(name, self.seed)
                    check_point_count(len(points))
        return points

    @cached_property
    def analyses(self) -> dict[str, Analysis]:
        """Map the name of each analysis's folder to the analysis."""
        analyses: dict[str, Analysis] = {}
        for name, entry in self.tables.items():
            with at_key("tables", name):
                own = [point for point in self.points if point.experiment == name and not point.is_sampled]
                analyses |= entry.analyses(own)
        return analyses

    @cached_property
    def metric_names(self) -> list[str]:
        """List the names of the user's metrics, after trying each on made-up fits."""
        taken = RESERVED | {key for point in self.points for key in point.own_keys}
        names = []
        with at_key("metrics"):
            for metric in load_metrics(self.metrics):
                if metric.name in taken or metric.name in names:
                    raise InputError(f"{metric.place}: another column is called {metric.name}; rename it")
                metric.try_out(self.points)
                names.append(metric.name)
        return names

    @cached_property
    def all_figures(self) -> dict[str, PlannedFigure]:
        """Map the name of each figure, summary ones and the config's own, to its plan."""
        figures = summary_figures(self.points)
        for name, entry in self.figures.items():
            with at_key("figures", name):
                if name.lower() in map(str.lower, figures):
                    raise InputError("another figure has that name")
                figures[name] = entry.planned(name, self.points, self.metric_names)
        return figures

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        """Refuse a config that is empty or too large, or whose sections do not agree with each other."""
        if not (self.points or self.studies):
            raise InputError("the config is empty: it names no sweep, table or study")
        self._check_size()
        self._check_solver_names()
        self._check_tables_lie_apart()
        # Each of these is checked as it is worked out.
        _ = self.analyses, self.metric_names, self.all_figures
        return self

    def _check_size(self) -> None:
        """Refuse a config whose fits would take more core-hours than the batches can hold."""
        hours = sum(point.seconds * point.replicates for point in self.points) / 3600
        limit = MAX_BATCHES * MAX_BATCH_SECONDS // 3600
        if hours > limit:
            largest = max(self.points, key=lambda point: point.seconds * point.replicates)
            with at_key("sweeps" if largest.is_sampled else "tables", largest.experiment):
                raise InputError(
                    f"too large. It would take about {hours:,.0f} core-hours, and the limit is {limit:,}"
                )

    def _check_solver_names(self) -> None:
        """Refuse two solvers of one name, since the column `solver` has only a file's stem."""
        by_stem: dict[str, str] = {}
        for solver in sorted({point.solver for point in self.points}):
            first = by_stem.setdefault(Path(solver).stem, solver)
            if first != solver:
                raise InputError(f"the solvers {first} and {solver} share a name; rename one")

    def _check_tables_lie_apart(self) -> None:
        """Refuse a table whose file is inside the output's store, which a run overwrites."""
        store = Path(self.output, "store").resolve()
        for point in {point.name: point for point in self.points if not point.is_sampled}.values():
            with at_key("tables", point.experiment, "path"):
                if store in point.location.resolve().parents:
                    raise InputError(f"the file lies in {store}, which a run overwrites")


def checked_config(plain: Mapping[str, Any]) -> Config:
    """Validate a raw config and return the `Config`. A mistake raises a `ConfigError` naming its key."""
    with at_key():
        return Config.model_validate(plain)


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        """Return False, so that no field gets a title in the JSON schema."""
        return False


def schema_text() -> str:
    """Return the JSON schema of `Config`, for editors."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | Config.model_json_schema(
        schema_generator=_WithoutTitles
    )
    return json.dumps(schema, indent=1, ensure_ascii=False) + "\n"
