"""The config's JSON schema, for editors. `python -m gslfast.pipeline.config.schema` prints it.

A run does not use it: it checks more, such as files and shapes, and with better messages.
"""

import json
from typing import Any

from pydantic import TypeAdapter

from gslfast import families
from gslfast.analysis.options import AnalysisOptions
from gslfast.options import TERM_OPTIONS, Options
from gslfast.pipeline.config import KEEPABLE, figures
from gslfast.pipeline.config.tables import EXAMPLE_NAMES
from gslfast.solvers import plugins
from gslfast.tables.options import ReadOptions
from gslfast.user_code import Configurable

Schema = dict[str, Any]

_TEXT, _WHOLE, _NUMBER, _FLAG = ({"type": name} for name in ("string", "integer", "number", "boolean"))
_PYTHON_FILE = _TEXT | {"pattern": r"\.py$"}
_RANGE = {
    "type": "object",
    "description": "both ends count",
    "properties": {"from": _NUMBER, "to": _NUMBER, "steps": _WHOLE, "log": _FLAG},
    "required": ["from", "to"],
    "additionalProperties": False,
}


def schema_text() -> str:
    return json.dumps(config_schema(), indent=1, ensure_ascii=False) + "\n"


def config_schema() -> Schema:
    options = {
        name: own if name in ("exclude", "threads", *TERM_OPTIONS) else _axis(own)
        for name, own in _fields(Options).items()
    }
    fitting = {
        "k": _axis(_WHOLE | {"description": "the scores' dimensions; 1 by default"}),
        "solver": _axis({"anyOf": [{"enum": list(plugins.NAMES)}, _PYTHON_FILE]}),
        **_keys([plugins.load_solver(name) for name in plugins.NAMES]),
        **options,
    }
    sweep = {
        "family": _axis({"anyOf": [{"enum": list(families.NAMES)}, _PYTHON_FILE]}),
        "shapes": _axis(_TEXT | {"pattern": r"^\s*\d+\s*[x×]\s*\d+\s*$", "description": "such as 8x6"}),
        "rows": _axis(_WHOLE),
        "columns": _axis(_WHOLE),
        "samples": _axis(_WHOLE | {"description": "pairs drawn from each distribution"}),
        "replicates": _WHOLE | {"description": "tables for each grid point"},
        **_keys([families.load_family(name) for name in families.NAMES]),
    }
    table = {
        "path": _axis(_TEXT | {"description": "a file, or a pattern such as data/*.csv"}),
        "example": _axis({"enum": EXAMPLE_NAMES}),
        "analysis": _FLAG | {"description": "write tables/NAME/"},
        **_fields(ReadOptions),
        **_fields(AnalysisOptions),
    }
    figure = {"type": ["object", "string"], "properties": dict.fromkeys(figures.KEYS, _TEXT)}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "gslfast's config",
        "type": "object",
        "properties": {
            "seed": _WHOLE | {"description": "of the sampled tables and of the solver's starts"},
            "output": _TEXT | {"description": "the folder for results"},
            "batch_seconds": _NUMBER | {"description": "the estimated length of a job"},
            "keep_old_results": _FLAG | {"description": "use stored fits although the code has changed"},
            "sweeps": _entries(sweep, fitting),
            "tables": _entries(table, fitting),
            "studies": {"type": ["array", "object", "string", "null"], "description": "claims and studies"},
            "metrics": _axis(_PYTHON_FILE),
            "figures": {"type": "object", "additionalProperties": figure | {"additionalProperties": False}},
            "keep": _axis({"enum": KEEPABLE}),
            "custom": {"description": "anything, for your own rules"},
        },
        "additionalProperties": False,
        "definitions": {"range": _RANGE, "fitting": {"properties": fitting}},
    }


def _entries(own: Schema, fitting: Schema) -> Schema:
    """A user's family or solver may bring any keys."""
    is_built_in = {"not": {"anyOf": [_PYTHON_FILE, {"type": "array", "contains": _PYTHON_FILE}]}}
    entry = {
        "type": "object",
        "properties": own,
        "allOf": [{"$ref": "#/definitions/fitting"}],
        "if": {"properties": {"family": is_built_in, "solver": is_built_in}},
        "then": {"propertyNames": {"enum": [*own, *fitting]}},
    }
    return {"type": ["object", "null"], "additionalProperties": entry}


def _axis(value: Schema) -> Schema:
    """One value, a range, or a list of those."""
    words = {key: value[key] for key in ("description", "default") if key in value}
    kinds = value.get("anyOf") or [{key: each for key, each in value.items() if key not in words}]
    kinds = [kind for kind in kinds if kind != {"type": "null"}]
    kinds += [{"$ref": "#/definitions/range"}] * any(
        kind.get("type") in ("integer", "number") for kind in kinds
    )
    kinds += [{"type": "null"}]
    return words | {"anyOf": [*kinds, {"type": "array", "items": {"anyOf": kinds}}]}


def _fields(model: Any) -> dict[str, Schema]:
    """A list of names may also be one string."""
    found = TypeAdapter(model).json_schema()["properties"]
    for own in found.values():
        del own["title"]
        if any(kind.get("type") == "array" for kind in own.get("anyOf", [])):
            own["anyOf"] = [{"type": ["array", "string", "number", "null"]}]
    return found


def _keys(owners: list[Configurable]) -> dict[str, Schema]:
    kinds = {bool: _FLAG, int: _WHOLE, int | None: _WHOLE}
    return {
        key: _axis(kinds.get(each.annotation, _NUMBER))
        for owner in owners
        for key, each in owner.keys.items()
    }


if __name__ == "__main__":
    print(schema_text(), end="")
