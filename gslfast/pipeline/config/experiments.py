"""Define the entries of `sweeps:` and `tables:`, and expand each to its grid points."""

import difflib
import glob
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    create_model,
    model_validator,
)

from gslfast import families
from gslfast.analysis.options import AnalysisOptions
from gslfast.common.errors import InputError
from gslfast.common.grids import (
    AS_NUMBER,
    Grid,
    Keys,
    Section,
    at_key,
    check_keys,
    check_point_count,
    combinations,
    distinct,
    listed,
    parsed,
)
from gslfast.common.options import BUILT_IN_CELL_COVARIATES, Options, checked_k, whole_number
from gslfast.common.sources import fingerprint
from gslfast.common.text import suggestion
from gslfast.families import Source, family_grid, load_family, parse_shape, shape_grid
from gslfast.pipeline.columns import RESERVED
from gslfast.pipeline.cost import fit_seconds
from gslfast.pipeline.points import (
    EXAMPLES,
    FILE_OPTIONS,
    GridPoint,
    content_digest,
    file_name,
    is_data_file,
    locate,
    option_defaults,
    texts_in,
)
from gslfast.solvers import plugins
from gslfast.solvers.plugins import DEFAULT_SOLVER, signature
from gslfast.tables.options import ReadOptions, SheetOptions
from gslfast.tables.size import estimate_size

MAX_CELLS = 25_000_000
MAX_REPLICATES = 10**10
EXAMPLE_NAMES = sorted(path.stem for path in EXAMPLES.glob("*.csv"))
_PYTHON_FILE = {"type": "string", "pattern": r"\.py$"}
# The options that may be axes, in the order in which they sort the rows of fits.parquet.
_AXES = ["exclude", *(name for name in Options.model_fields if name not in ("exclude", "threads"))]


class Entry(Section):
    """A section of the pipeline's config, in which a key that is null has its default."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        """Remove the known keys whose value is null, so that they take their defaults."""
        if not isinstance(given, Mapping):
            return given
        known = cls.model_fields
        return {key: value for key, value in given.items() if value is not None or key not in known}


def _single(value: Any) -> Any:
    """Unwrap a list of one value and refuse any other list, for a key that takes a single value."""
    if not isinstance(value, list):
        return value
    if len(value) != 1:
        raise InputError("takes one value, not a list")
    return value[0]


def _text(value: Any) -> str:
    """Convert a string or an integer to text, refusing other types, empty text and NUL characters."""
    if type(value) not in (str, int) or not str(value) or "\0" in str(value):
        raise InputError(f"must be text, not {value!r}")
    return str(value)


def one_of(choices: list[str], what: str) -> Any:
    """Make the type of a name among these choices. A wrong one is refused with a hint."""

    def check(value: Any) -> str:
        """Return the value if it is one of the choices, and otherwise refuse it with a suggestion."""
        if not isinstance(value, str) or value not in choices:
            raise InputError(f"unknown {what} {value!r}; {suggestion(value, choices)}")
        return value

    return Annotated[Literal[tuple(choices)], BeforeValidator(check)]


def _size(name: str, most: int) -> Any:
    """Make a Pydantic validator that accepts a whole number from 1 to `most`."""
    return BeforeValidator(lambda value: whole_number(name, parsed(value), 1, most))


def _shape(value: Any) -> tuple[int, int]:
    """Parse a shape such as 8x6 to (rows, columns), refusing sizes that are out of range."""
    rows, columns = parse_shape(value)
    return whole_number("rows", rows, 1, MAX_CELLS), whole_number("columns", columns, 1, MAX_CELLS)


def _family(value: Any) -> str:
    """Check that a family's name or path loads and has no reserved key, and return it unchanged."""
    _refuse_reserved(load_family(_text(value)).keys, value)
    return value


def _refuse_reserved(keys: Keys, source: str) -> None:
    """Raise an `InputError` if a family or a solver has a key named like a column of fits.parquet."""
    if reserved := sorted(RESERVED.intersection(keys)):
        raise InputError(
            f"{source} may not have a key called {reserved[0]}, which is a column of fits.parquet"
        )


SINGLE = BeforeValidator(_single)
Text = Annotated[str, BeforeValidator(_text)]
Flag = Annotated[bool, Field(strict=True), BeforeValidator(parsed), SINGLE]
_Shape = Annotated[
    tuple[int, int],
    PlainValidator(_shape),
    WithJsonSchema({"type": "string", "pattern": r"^ *\d+ *[x×] *\d+ *$"}),
]
_Family = Annotated[
    str, BeforeValidator(_family), WithJsonSchema({"anyOf": [{"enum": list(families.NAMES)}, _PYTHON_FILE]})
]


def option_type(options: type[BaseModel], name: str) -> Any:
    """Return the type of one field of some options, with its checks, taking numbers as text too."""
    field = options.model_fields[name]
    return Annotated[(field.annotation, *field.metadata, BeforeValidator(parsed))]


def _file_option_axis(name: str, given: Any) -> list[Any]:
    """Check and list the distinct values of an option that may name files. One value may be a list."""
    values = [given] if _is_one_value(name, given) else listed(given)
    if not values:
        raise InputError("the list is empty")
    check = _mask if name == "exclude" else partial(_term, name)
    return distinct(None if value is None else check(value) for value in values)


def _is_one_value(name: str, given: Any) -> bool:
    """Say whether a list is a single value of an option, such as a matrix, rather than a grid axis."""
    if not isinstance(given, list) or not given:
        return False
    if all(isinstance(row, list) and all(isinstance(cell, int | float) for cell in row) for row in given):
        return True
    are_parts = all(isinstance(each, str | int | float) or _is_sheet(each) for each in given)
    return are_parts and name not in ("exclude", "offset")


def _is_sheet(value: Any) -> bool:
    """Say whether a value is a mapping with a `path`, which names a file and how to read it."""
    return isinstance(value, Mapping) and "path" in value


def _mask(value: Any) -> Any:
    """Check one value of `exclude`: the word diagonal, a file, or rows of 0 and 1."""
    if isinstance(value, str) and (value == "diagonal" or is_data_file(value)):
        return value
    is_matrix = _is_one_value("exclude", value) and len({len(row) for row in value}) == 1
    if is_matrix and value[0] and all(cell in (0, 1) for row in value for cell in row):
        return [[bool(cell) for cell in row] for row in value]
    message = "must be diagonal or a mask: rows of equal length, with 1 for each cell to leave out, or a file"
    raise InputError(f"{message}; there is no file {value!r}" if isinstance(value, str) else message)


def _term(name: str, value: Any) -> Any:
    """Return a term option's value, after checking that each file that it names exists."""
    is_named = isinstance(value, Mapping) and not _is_sheet(value)
    for part in value.values() if is_named else listed(value):
        path = _path_in(name, part)
        if path is None or is_data_file(path):
            continue
        message = f"there is no file {path!r}"
        if name == "cell_covariates":
            message += f", nor is it one of {', '.join(BUILT_IN_CELL_COVARIATES)}"
        raise InputError(message)
    return value


def _path_in(name: str, part: Any) -> str | None:
    """Return the file that one part of a term's value names, or None if it names none."""
    if isinstance(part, Mapping) and (_is_sheet(part) or name != "cell_covariates"):
        return SheetOptions(**part).path
    if not isinstance(part, str):
        return None
    if name == "cell_covariates":
        return None if part in BUILT_IN_CELL_COVARIATES else part
    looks_like_a_path = re.search(r"/|\.[a-z]{2,7}$", part)
    return part if name == "offset" or looks_like_a_path else None


def _option_axes() -> dict[str, Any]:
    """Make a Pydantic field for each option of a fit, as a grid axis in which None is the default."""
    axes = {}
    for name in _AXES:
        if name in FILE_OPTIONS:
            kind: Any = Annotated[Any, PlainValidator(partial(_file_option_axis, name))]
        else:
            kind = Grid[option_type(Options, name) | None]  # type: ignore[misc]
        axes[name] = (kind, Field([None], description=Options.model_fields[name].description))
    return axes


def _describe_keys(schema: dict[str, Any]) -> None:
    """Add the shipped families' and solvers' keys to an entry's schema. Users' files may bring others."""
    owners = [signature(name).keys for name in plugins.NAMES]
    if "family" in schema["properties"]:
        owners += [load_family(name).keys for name in families.NAMES]
    for keys in owners:
        for key in keys:
            schema["properties"].setdefault(key, {"description": f"a key of {keys.owner}"})
    if "solver" in schema["properties"]:
        names_file = {"anyOf": [_PYTHON_FILE, {"type": "object"}]}
        is_shipped = {"not": {"anyOf": [names_file, {"type": "array", "contains": names_file}]}}
        schema["if"] = {"properties": {"family": is_shipped, "solver": is_shipped}}
        schema["then"] = {"propertyNames": {"enum": list(schema["properties"])}}


class _WithKeys(Entry):
    model_config = ConfigDict(extra="allow", json_schema_extra=_describe_keys)

    @property
    def keys(self) -> dict[str, Any]:
        """Return the entry's extra keys and their values, which are meant for a family or a solver."""
        return self.model_extra or {}


if TYPE_CHECKING:
    SolverSettings = _WithKeys
else:
    SolverSettings = create_model(
        "SolverSettings", __base__=_WithKeys, __doc__="Options and keys for a solver.", **_option_axes()
    )


@dataclass(frozen=True)
class SolverChoice:
    """A solver of an entry, with the options and keys that are given for it alone."""

    source: str
    settings: SolverSettings


def _solvers(given: Any) -> list[SolverChoice]:
    """Parse the value of `solver`, which is names or paths, each alone or mapped to its own settings."""
    if given == []:
        raise InputError("the list is empty")
    choices = []
    for each in listed(given):
        pairs = each.items() if isinstance(each, Mapping) else [(each or DEFAULT_SOLVER, None)]
        for source, own in pairs:
            keys = signature(_text(source)).keys
            _refuse_reserved(keys, source)
            with at_key(source):
                settings = SolverSettings.model_validate({} if own is None else own)
                check_keys(settings.keys, [*keys, *_AXES])
            choices.append(SolverChoice(Path(os.path.normpath(source)).as_posix(), settings))
    return choices


_SolverName = Annotated[str, WithJsonSchema({"anyOf": [{"enum": list(plugins.NAMES)}, _PYTHON_FILE]})]
_SolverInput = _SolverName | dict[str, SolverSettings | None] | None
_Solvers = Annotated[Any, PlainValidator(_solvers, json_schema_input_type=_SolverInput | list[_SolverInput])]


class _Fitting(SolverSettings):
    """The keys that sweeps and tables share: k, the solver and the options of a fit."""

    k: Grid[Annotated[int, BeforeValidator(lambda k: checked_k(parsed(k)))] | None] = Field(
        [1], description="the dimensions of the scores"
    )
    solver: _Solvers = Field(
        DEFAULT_SOLVER, validate_default=True, description="a name or a file, alone or with keys of its own"
    )
    threads: Annotated[option_type(Options, "threads"), SINGLE] = Field(  # type: ignore[valid-type]
        None, description="of the jobs that hold these fits"
    )

    @property
    def solver_keys(self) -> list[str]:
        """List the keys that any of its solvers has."""
        return [key for choice in self.solver for key in signature(choice.source).keys]

    def _points(self, tables: list[GridPoint], seed: int) -> list[GridPoint]:
        """Make a grid point for each table with each k, solver and combination of options."""
        ks = sorted({1 if k is None else k for k in self.k})
        is_sampled = tables[0].is_sampled
        settings = distinct(sorted(self._settings(is_sampled, seed), key=partial(_setting_order, is_sampled)))
        check_point_count(len(tables) * len(settings) * len(ks))
        stacks = {choice.source: signature(choice.source).stack for choice in self.solver}
        texts = {text for each in settings for text in _file_texts(each["options"])}
        digests = {text: content_digest(locate(text)) for text in texts if is_data_file(text)}
        points = []
        for table in tables:
            for each in settings:
                files = {text: digests[text] for text in _file_texts(each["options"]) if text in digests}
                stack = stacks[each["solver"]]
                fields = each | {"option_files": files, "stack": stack and stack(table.size[2])}
                points += [replace(table, k=k, threads=self.threads, **fields) for k in ks]
        return [replace(point, seconds=fit_seconds(point)) for point in points]

    def _settings(self, is_sampled: bool, seed: int) -> Iterator[dict[str, Any]]:
        """Yield each solver with each combination of its options and its keys."""
        for choice in self.solver:
            solver, own = signature(choice.source), choice.settings
            axes = {name: getattr(own if name in own.model_fields_set else self, name) for name in _AXES}
            axes["seed"] = [seed if each is None else each for each in axes["seed"]]
            key_axes = solver.keys.axes(self.keys | own.keys)
            for values in combinations(axes | key_axes):
                keys = {key: values.pop(key) for key in key_axes}
                defaults = option_defaults(is_sampled, values)
                # An infinite limit is no limit, and JSON could not hold it.
                given = {name: each for name, each in values.items() if each not in (None, math.inf)}
                options = {name: each for name, each in given.items() if each != defaults[name]}
                with at_key("solver"):
                    solver.check_options(options)
                yield {"options": options, "solver": choice.source, "solver_keys": keys}


def _file_texts(options: dict[str, Any]) -> list[str]:
    """List the strings in these options' values that may name files."""
    return [text for name in FILE_OPTIONS for text in texts_in(options.get(name))]


def _setting_order(is_sampled: bool, setting: dict[str, Any]) -> list[Any]:
    """Return the key that sorts solver settings: by the options, the solver and then its keys."""
    options = option_defaults(is_sampled, setting["options"]) | setting["options"]
    values = [*map(options.get, _AXES), setting["solver"], *setting["solver_keys"].values()]
    return list(map(_rank, values))


def _rank(value: Any) -> tuple[int, Any]:
    """Return a sort key for a value of any type: None first, then numbers, then the rest as text."""
    if value is None:
        return 0, 0
    return (1, value) if isinstance(value, int | float) else (2, str(value))


class Sweep(_Fitting):
    """Tables that are drawn from families of distributions, and how to fit them."""

    family: Grid[_Family] = Field(description="a name, or the path of your own")
    shapes: Grid[_Shape] | None = Field(None, description="such as 8x6")
    rows: Grid[Annotated[int, _size("rows", MAX_CELLS)]] | None = Field(
        None, description="in place of shapes"
    )
    columns: Grid[Annotated[int, _size("columns", MAX_CELLS)] | None] | None = Field(
        None, description="by default as many as rows"
    )
    samples: Grid[Annotated[int, _size("samples", families.MAX_SAMPLES)] | None] = Field(
        [None], description="pairs drawn from each distribution; with none, the distribution is fitted"
    )
    sample_dispersion: Grid[Annotated[float, Field(ge=0, le=1e6), AS_NUMBER] | None] = Field(
        [0.0], description="draw counts whose variance is mean + sample_dispersion * mean^2"
    )
    replicates: Annotated[int, _size("replicates", MAX_REPLICATES), SINGLE] = Field(
        1, description="tables for each grid point"
    )

    @model_validator(mode="before")
    @classmethod
    def _name_a_misspelt_family(cls, given: Any) -> Any:
        """Report a key that looks like `family` as a typo, if the sweep has no `family`."""
        if isinstance(given, Mapping) and "family" not in given:
            check_keys(difflib.get_close_matches("family", list(map(str, given)), 1, 0.8), cls.model_fields)
        return given

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        """Refuse unknown or clashing keys, and a sweep without exactly one of `shapes` and `rows`."""
        family_keys = [key for name in self.family for key in load_family(name).keys]
        check_keys(self.keys, [*type(self).model_fields, *family_keys, *self.solver_keys])
        if shared := sorted(set(family_keys) & set(self.solver_keys)):
            raise InputError(f"a family and a solver both have a key called {shared[0]}; rename one")
        if self.shapes and (self.rows or self.columns):
            raise InputError("give shapes, or rows and columns, not both")
        if not (self.shapes or self.rows):
            raise InputError("give shapes, such as 8x6, or rows and columns")
        return self

    def points(self, name: str, seed: int) -> list[GridPoint]:
        """Expand the sweep to its grid points, in the order of fits.parquet."""
        shapes = self.shapes or shape_grid(self.rows or [], self.columns)
        axes: dict[str, list[Any]] = {
            "family": sorted(family_grid(self.family, self.keys), key=_family_order),
            "shape": sorted(set(shapes)),
            "samples": sorted(self.samples, key=_rank),
            "dispersion": sorted({each or 0.0 for each in self.sample_dispersion}),
        }
        tables = []
        for values in combinations(axes):
            (family, keys), (rows, columns) = values["family"], values["shape"]
            source = {"family": family, "keys": keys, "rows": rows, "columns": columns, "seed": seed}
            source["samples"] = values["samples"]
            if values["dispersion"]:  # at 0, the tables keep the ids that they had without this key
                source["sample_dispersion"] = values["dispersion"]
            _check_source(Source(**source))
            size = (rows, columns, rows * columns)
            tables.append(GridPoint(name, source, 0, replicates=self.replicates, size=size))
        points = self._points(tables, seed)
        for point in points:
            _check_options(point)
        # Meet a mistake in the user's own family now, rather than in every job.
        for source in {table.own_family: table.source for table in tables if table.own_family}.values():
            with at_key("family"):
                Source(**source).draw(range(1))
        return points


def _family_order(family: tuple[str, dict[str, Any]]) -> list[Any]:
    """Return the key that sorts families: by name, and then by the values of their keys."""
    name, keys = family
    return [name, *map(_rank, keys.values())]


def _check_source(source: Source) -> None:
    """Refuse sampled tables that are too large, unfit for their family, or overdispersed but unsampled."""
    if source.rows * source.columns > MAX_CELLS:
        raise InputError(
            f"rows × columns may be at most {MAX_CELLS:,}, but is {source.rows:,} × {source.columns:,}"
        )
    load_family(source.family).check_shape(source.rows, source.columns)
    if source.sample_dispersion and source.samples is None:
        raise InputError("sample_dispersion is that of drawn counts, so the sweep needs `samples`")


def _check_options(point: GridPoint) -> None:
    """Refuse options that do not suit the shape of a sweep's tables, or that need `samples` and lack it."""
    rows, columns, _ = point.size
    mask = point.options.get("exclude")
    if rows != columns and (point.options.get("equal_scores") or mask == "diagonal"):
        raise InputError(f"equal_scores and `exclude: diagonal` need square tables, not {rows}×{columns}")
    if isinstance(mask, list) and (len(mask), len(mask[0])) != (rows, columns):
        raise InputError(f"exclude is {len(mask)}×{len(mask[0])}, but the tables are {rows}×{columns}")
    if point.options.get("ridge") == "auto" and point.source["samples"] is None:
        raise InputError("`ridge: auto` holds out some of the counts, so the sweep needs `samples`")


def _fields_of(options: type[BaseModel]) -> dict[str, Any]:
    """Copy each field of an options model as a Pydantic field that the model itself validates."""
    fields = {}
    for name, field in options.model_fields.items():

        def check(value: Any, name: str = name) -> Any:
            """Validate one option by building the options model with it alone, and return its value."""
            if options is AnalysisOptions and not name.startswith("new_"):
                value = parsed(value)
            return getattr(options(**{name: value}), name)

        is_names = "tuple[str, ...]" in str(field.annotation)  # which may also be one name
        shown = Any if is_names else field.annotation
        kind = Annotated[Any, PlainValidator(check, json_schema_input_type=shown)]
        fields[name] = (kind, Field(field.default, description=field.description))
    return fields


if TYPE_CHECKING:
    _Reading = _Fitting
else:
    _Reading = create_model(
        "_Reading", __base__=_Fitting, **_fields_of(ReadOptions), **_fields_of(AnalysisOptions)
    )


@dataclass(frozen=True)
class Analysis:
    """The analysis of one table under one set of options, at each k."""

    points: list[GridPoint]
    options: dict[str, Any]  # the fields of `AnalysisOptions`
    files: dict[str, str]  # the digests of `new_rows` and `new_columns`


class TableEntry(_Reading):
    """Files that hold tables, how to read and to fit them, and what to work out from the fits."""

    path: Grid[Text] | None = Field(None, description="a file, or a pattern such as data/*.csv")
    example: Grid[one_of(EXAMPLE_NAMES, "example")] | None = None  # type: ignore[valid-type]
    analysis: Flag | None = Field(None, description="write tables/NAME/")

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        """Refuse unknown keys, bad read options, and an entry without exactly one path or example key."""
        check_keys(self.keys, [*type(self).model_fields, *self.solver_keys])
        if self.path and self.example:
            raise InputError("give a path or an example, not both")
        with at_key("path"):
            if not (self.path or self.example):
                raise InputError("a value is needed")
        ReadOptions(**self._given(ReadOptions))
        return self

    def points(self, name: str, seed: int) -> list[GridPoint]:
        """Expand the entry to its grid points, in the order of fits.parquet."""
        with at_key("path"):
            paths = sorted(self.example or {path for each in self.path or [] for path in _matches(each)})
        is_one_file = len(paths) == 1 and paths == (self.example or self.path)
        tables = []
        for path in paths:
            location = locate(path, bool(self.example))
            source = {"path": path, "is_example": bool(self.example), "read": self._given(ReadOptions)}
            source["digest"] = content_digest(location)
            own_name = name if is_one_file else f"{name}/{path}"
            tables.append(GridPoint(name, source, 0, name=own_name, size=tuple(estimate_size(location))))  # type: ignore[arg-type]
        return self._points(tables, seed)

    def analyses(self, points: list[GridPoint]) -> dict[str, Analysis]:
        """Map folder names to an analysis for each table and set of options, if any is asked for."""
        given = self._given(AnalysisOptions)
        if not (bool(given) if self.analysis is None else self.analysis):
            return {}
        files = {}
        for key in given.keys() & {"new_rows", "new_columns"}:
            with at_key(key):
                if not os.path.exists(locate(given[key])):
                    raise InputError(f"must be a table's file, but there is no file {given[key]!r}")
            files[given[key]] = content_digest(locate(given[key]))
        options = vars(AnalysisOptions(**given))
        return {name: Analysis(own, options, files) for name, own in _by_folder(points).items()}

    def _given(self, options: type[BaseModel]) -> dict[str, Any]:
        """Return the fields of an options model that this entry sets explicitly, with their values."""
        return {name: getattr(self, name) for name in options.model_fields if name in self.model_fields_set}


def _by_folder(points: list[GridPoint]) -> dict[str, list[GridPoint]]:
    """Group points that differ only in k, under the table's name and the values of the keys that vary."""
    settings = [each.all_options | {"solver": Path(each.solver).stem} | each.solver_keys for each in points]
    values = defaultdict(set)
    for setting in settings:
        for name, value in setting.items():
            values[name].add(fingerprint(value))
    folders = defaultdict(list)
    for point, setting in zip(points, settings, strict=True):
        words = [f"{name}-{_word(value)}" for name, value in setting.items() if len(values[name]) > 1]
        folders["-".join([file_name(str(point.name)), *words])].append(point)
    return folders


def _word(value: Any) -> str:
    """Format an option's value as part of a folder's name."""
    return file_name(str(value)) if isinstance(value, str | list | dict) else str(value).lower()


def _matches(pattern: str) -> list[str]:
    """List the files that a pattern matches. A file's own name is never read as a pattern."""
    if os.path.lexists(locate(pattern)):
        return [pattern]
    found = glob.glob(str(locate(pattern)), recursive=True)
    if not_utf_8 := [path for path in found if re.search("[\ud800-\udfff]", path)]:
        raise InputError(f"the name of {not_utf_8[0]!r} is not UTF-8; rename the file")
    if found:
        return found
    beside = glob.glob(os.path.join(glob.escape(str(locate(pattern).parent)), "*"))
    close = difflib.get_close_matches(pattern, beside, n=1)
    hint = f"; did you mean {close[0]!r}?" if close else ""
    raise InputError(f"no file matches {pattern!r} from {os.getcwd()}{hint}")
