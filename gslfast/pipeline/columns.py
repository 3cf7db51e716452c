"""Name the columns of fits.parquet and summary.parquet. Most follow from `Options` and `Fits`."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType
from typing import Any, get_args

import pyarrow as pa

from gslfast.common.options import Options
from gslfast.families import NAMES, load_family
from gslfast.measures.fits import NULLABLE_INTEGERS, Fits
from gslfast.pipeline.points import GridPoint

TEXT, WHOLE, REAL = pa.string(), pa.int64(), pa.float64()
_TYPES = {bool: pa.bool_(), int: WHOLE, float: REAL}

Types = dict[str, pa.DataType]


def types_of(blanks: Mapping[str, Any]) -> Types:
    """Infer the type of each column from the value that it holds for a failed fit."""
    return {
        name: WHOLE if name in NULLABLE_INTEGERS else _TYPES.get(type(blank), TEXT)
        for name, blank in blanks.items()
    }


def _option_type(name: str) -> pa.DataType:
    """Return the Arrow type of an option's column, which is text if its values are of several types."""
    annotation = Options.model_fields[name].annotation
    kinds: list[Any] = [kind for kind in get_args(annotation) or [annotation] if kind is not NoneType]
    return _TYPES.get(kinds[0], TEXT) if len(kinds) == 1 else TEXT


RESULTS = {
    "rows": WHOLE,
    "columns": WHOLE,
    "status": TEXT,
    "error": TEXT,
    "warnings": TEXT,
    **types_of(Fits.BLANKS),
    "kl_to_truth": REAL,
    "true_mutual_information": REAL,
    "true_pmi_rank": WHOLE,
    "true_interaction_rank": WHOLE,
}
# Where a result has an option's name, as `ridge` does, it holds the value that was used.
OPTION_COLUMNS = {
    name: f"requested_{name}" if name in RESULTS else name
    for name in Options.model_fields
    if name != "threads"
}
# The options that change what is minimised. The others change only how, or what is reported.
PROBLEM_OPTIONS = frozenset({*Options.that_change("model"), *Options.that_change("objective")})
COEFFICIENT = re.compile(r"(coefficient|se)\[.*\]")
TRACES = {"grid_point": TEXT, "table": TEXT, "step": WHOLE, "seconds": REAL, "kl": REAL, "objective": REAL}

STATUSES = ("converged", "unbounded", "stopped", "failed")
COUNTS = ("replicates", *STATUSES, "certified", "first_start_judged", "first_start_missed")
MEASURES = (
    "kl",
    "mutual_information",
    "kl_to_truth",
    "pythagorean_residual",
    "starts",
    "optima",
    "iterations",
)
DERIVED_MEASURES = ("bounded_kl_to_truth", "excess_kl")
QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}

# The axes that a figure may name, beside the options and the keys of families and solvers.
AXES = (
    "experiment",
    "table",
    "family",
    "shapes",
    "rows",
    "columns",
    "samples",
    "sample_dispersion",
    "k",
    "solver",
)

_OPTION_TYPES = {name: _option_type(name) for name in OPTION_COLUMNS}
_WHERE = {"experiment": TEXT, "table": TEXT, "path": TEXT, "family": TEXT}
_HOW = {"samples": WHOLE, "sample_dispersion": REAL, "k": WHOLE, "solver": TEXT}
# What no key of a family or a solver, and no metric, may be called.
RESERVED = {
    *_WHERE,
    *_HOW,
    *OPTION_COLUMNS,
    *OPTION_COLUMNS.values(),
    *RESULTS,
    *COUNTS,
    *DERIVED_MEASURES,
    "replicate",
    "grid_point",
    "threads",
    "shapes",
    "seconds_per_fit",
}


def label_types(points: Iterable[GridPoint]) -> Types:
    """Map each column that labels a grid point to its type, including every shipped family's keys."""
    family_keys = [load_family(name).keys.completed({}) for name in NAMES]
    solver_keys = []
    for point in points:
        family_keys.append(point.source.get("keys", {}))
        solver_keys.append(point.solver_keys)
    key_types = _key_types(family_keys + solver_keys)
    return {
        **_WHERE,
        **{key: key_types[key] for key in _key_types(family_keys)},
        **_HOW,
        **{key: key_types[key] for key in _key_types(solver_keys)},
        **{OPTION_COLUMNS[name]: kind for name, kind in _OPTION_TYPES.items()},
        "grid_point": TEXT,
    }


def labels(point: GridPoint, types: Types) -> dict[str, Any]:
    """Return a point's values in the columns of `label_types`. What is left out is null."""
    values = {"experiment": point.experiment, "table": point.name, "k": point.k, "grid_point": point.key}
    values["solver"] = Path(point.solver).stem
    values |= {name: point.source.get(name) for name in ("path", "family", "samples")}
    if point.is_sampled:
        values["sample_dispersion"] = point.source.get("sample_dispersion", 0.0)
    for key, value in point.own_keys.items():
        values[key] = str(value) if types[key] == TEXT and value is not None else value
    options = point.all_options
    return values | {column: option_value(name, options[name]) for name, column in OPTION_COLUMNS.items()}


def summary_types(labelling: Types, measures: Iterable[str]) -> Types:
    """List the columns of summary.parquet, given the label columns and the measures to summarise."""
    statistics = [f"{name}_{each}" for name in measures for each in (*QUANTILES, "mean", "se")]
    return {
        **labelling,
        "ridge": REAL,
        "rows": WHOLE,
        "columns": WHOLE,
        "error": TEXT,
        "warnings": TEXT,
        **dict.fromkeys(COUNTS, WHOLE),
        **dict.fromkeys(statistics, REAL),
    }


def option_value(name: str, value: Any) -> Any:
    """Convert an option's value to what its column stores: JSON text, if its type can vary."""
    if _OPTION_TYPES[name] != TEXT or isinstance(value, str | None):
        return value
    if name == "exclude":
        return json.dumps([[int(cell) for cell in row] for row in value])
    return json.dumps(float(value) if type(value) is int else value)


def _key_types(settings: list[dict[str, Any]]) -> Types:
    """Choose, for each key, a column type that holds all its values."""
    kinds: dict[str, set[type]] = {}
    for keys in settings:
        for key, value in keys.items():
            kinds.setdefault(key, set()).add(type(value))
    return {key: _common_type(kinds[key] - {NoneType}) for key in sorted(kinds)}


def _common_type(kinds: set[type]) -> pa.DataType:
    """Return the Arrow type that holds values of all these Python types: bool, integer, real or text."""
    if kinds in ({bool}, {int}):
        return _TYPES[kinds.pop()]
    return REAL if kinds <= {int, float} else TEXT


def position(point: GridPoint, types: Types) -> dict[str, Any]:
    """Return a point's value on each axis that applies to it, by the config's name, for figures."""
    columns = labels(point, types)
    values = {name: columns[name] for name in ("experiment", "k", "solver", *point.own_keys)}
    options = point.all_options
    for name, column in OPTION_COLUMNS.items():
        given = options[name]
        values[name] = given if isinstance(given, int | float) else columns[column]
    if not point.is_sampled:
        return values | {"table": point.name}
    n, m, _ = point.size
    values |= {"family": Path(point.source["family"]).stem, "samples": point.source["samples"]}
    values |= {"sample_dispersion": columns["sample_dispersion"], "shapes": f"{n}x{m}"}
    return values | {"rows": n, "columns": m}
