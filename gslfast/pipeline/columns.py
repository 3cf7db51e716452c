"""The columns of fits.parquet. Those of options and results follow from `Options` and `Fits`."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType
from typing import Any, get_args

import pyarrow as pa

from gslfast.families import NAMES, load_family
from gslfast.measures.fits import NULLABLE_INTEGERS, Fits
from gslfast.options import Options
from gslfast.pipeline.points import GridPoint

TEXT, WHOLE, REAL = pa.string(), pa.int64(), pa.float64()
_TYPES = {bool: pa.bool_(), int: WHOLE, float: REAL}


def types_of(blanks: Mapping[str, Any]) -> dict[str, pa.DataType]:
    """Of columns, from what each holds for a failed fit."""
    return {
        name: WHOLE if name in NULLABLE_INTEGERS else _TYPES.get(type(blank), TEXT)
        for name, blank in blanks.items()
    }


def _option_type(name: str) -> pa.DataType:
    annotation = Options.model_fields[name].annotation
    kinds: list[Any] = [kind for kind in get_args(annotation) or [annotation] if kind is not NoneType]
    return _TYPES.get(kinds[0], TEXT) if len(kinds) == 1 else TEXT


RESULTS = (
    {"rows": WHOLE, "columns": WHOLE, "status": TEXT, "error": TEXT, "warnings": TEXT}
    | types_of(Fits.BLANKS)
    | {
        "kl_to_truth": REAL,
        "true_mutual_information": REAL,
        "true_pmi_rank": WHOLE,
        "true_interaction_rank": WHOLE,
    }
)
# The columns `starts` and `ridge` hold what was used.
OPTION_COLUMNS = {
    name: f"requested_{name}" if name in RESULTS else name
    for name in Options.model_fields
    if name != "threads"
}
_OPTION_TYPES = {name: _option_type(name) for name in OPTION_COLUMNS}
_WHERE = {"experiment": TEXT, "table": TEXT, "path": TEXT, "family": TEXT}
_DEFAULTS = vars(Options())

STATUSES = ("converged", "unbounded", "stopped", "failed")
COUNTS = ("replicates", *STATUSES, "certified", "first_start_missed")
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
RESERVED = {
    *(*_WHERE, *OPTION_COLUMNS, *OPTION_COLUMNS.values(), *RESULTS, *COUNTS, *DERIVED_MEASURES),
    *("samples", "k", "solver", "replicate", "grid_point", "threads", "shapes", "seconds_per_fit"),
}


def label_types(points: Iterable[GridPoint]) -> dict[str, pa.DataType]:
    """The columns that are the same in all the rows of a point, with every shipped family's keys."""
    shipped = {key: value for name in NAMES for key, value in load_family(name).completed({}).items()}
    family_keys, solver_keys = [shipped], []
    for point in points:
        family_keys.append(point.source.get("keys", {}))
        solver_keys.append(point.solver_keys)
    family_types, solver_types = _key_types(family_keys), _key_types(solver_keys)
    both = _key_types(family_keys + solver_keys)
    return (
        _WHERE
        | {key: both[key] for key in family_types}
        | {"samples": WHOLE, "k": WHOLE, "solver": TEXT}
        | {key: both[key] for key in solver_types}
        | {OPTION_COLUMNS[name]: kind for name, kind in _OPTION_TYPES.items()}
        | {"grid_point": TEXT}
    )


def labels(point: GridPoint, types: Mapping[str, pa.DataType]) -> dict[str, Any]:
    """Its values in those columns. What is left out is null."""
    defaults = _DEFAULTS | {"ridge": 0.0} if point.is_sampled else _DEFAULTS
    options = {
        column: option_value(name, point.options.get(name, defaults[name]))
        for name, column in OPTION_COLUMNS.items()
    }
    source = {name: point.source.get(name) for name in ("path", "family", "samples")}
    keys = {
        key: str(value) if types[key] == TEXT and value is not None else value
        for key, value in point.own_keys.items()
    }
    where = {"experiment": point.experiment, "table": point.name, "k": point.k, "grid_point": point.key}
    return where | source | keys | options | {"solver": Path(point.solver).stem}


def option_value(name: str, value: Any) -> Any:
    """An option as its column holds it: as JSON, where its values are of several kinds."""
    if _OPTION_TYPES[name] != TEXT or isinstance(value, str | None):
        return value
    if name == "exclude":
        return json.dumps([[int(cell) for cell in row] for row in value])
    return json.dumps(float(value) if type(value) is int else value)


def _key_types(keys: list[dict[str, Any]]) -> dict[str, pa.DataType]:
    kinds: dict[str, set[type]] = {}
    for each in keys:
        for key, value in each.items():
            kinds.setdefault(key, set()).update({type(value)} - {NoneType})
    return {
        key: _TYPES[min(own)] if own in ({bool}, {int}) else REAL if own <= {int, float} else TEXT  # type: ignore[type-var]
        for key, own in sorted(kinds.items())
    }
