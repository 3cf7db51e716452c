"""The columns of fits.parquet."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from gslfast.families import NAMES, load_family
from gslfast.options import Options
from gslfast.pipeline.points import Point
from gslfast.pipeline.storage.results import RESULTS

_WHERE = {"experiment": pa.string(), "table": pa.string(), "path": pa.string(), "family": pa.string()}
_SIZES = {"samples": pa.int64(), "k": pa.int64()}
_OPTIONS = {
    "starts": pa.int64(),
    "seed": pa.int64(),
    "smoothing": pa.float64(),
    "exclude": pa.string(),
    "max_iterations": pa.int64(),
    "max_seconds": pa.float64(),
    "certify": pa.string(),
    "equal_scores": pa.bool_(),
    "weights": pa.string(),
}
# The column `starts` holds the number that were run.
OPTION_COLUMNS = {name: "requested_starts" if name == "starts" else name for name in _OPTIONS}
RESERVED = {*_WHERE, *_SIZES, *OPTION_COLUMNS.values(), *RESULTS.names, "replicate", "replicates", "threads"}
_DEFAULTS = Options()


def label_schema(points: Iterable[Point]) -> pa.Schema:
    """The columns that are the same in all the rows of a point, with every shipped family's keys."""
    keys = {key: value for name in NAMES for key, value in load_family(name).completed({}).items()}
    kinds = {key: {type(value)} for key, value in keys.items()}
    for point in points:
        for key, value in point.source.get("keys", {}).items():
            kinds.setdefault(key, set()).add(type(value))
    options = {OPTION_COLUMNS[name]: kind for name, kind in _OPTIONS.items()}
    return pa.schema(_WHERE | {key: _key_type(kinds[key]) for key in sorted(kinds)} | _SIZES | options)


def labels(point: Point) -> dict[str, Any]:
    """Its values in those columns. What is left out is null."""
    options = {
        column: point.options.get(name, getattr(_DEFAULTS, name)) for name, column in OPTION_COLUMNS.items()
    }
    source = {name: point.source.get(name) for name in ("path", "family", "samples")}
    where = {"experiment": point.experiment, "table": point.name, "k": point.k}
    return (
        where | source | point.source.get("keys", {}) | options | {"exclude": mask_text(options["exclude"])}
    )


def mask_text(exclude: Any) -> str | None:
    return (
        exclude if isinstance(exclude, str | None) else json.dumps([[int(x) for x in row] for row in exclude])
    )


def _key_type(kinds: set[type]) -> pa.DataType:
    if kinds == {str}:
        return pa.string()
    return pa.bool_() if kinds == {bool} else pa.int64() if kinds == {int} else pa.float64()
