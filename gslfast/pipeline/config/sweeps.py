"""An entry of `sweeps:` as grid points."""

from functools import partial
from typing import Any

from gslfast.errors import InputError
from gslfast.families import NAMES, Source, load_family, parse_shape
from gslfast.options import whole_number
from gslfast.pipeline.columns import RESERVED
from gslfast.pipeline.config.fitting import FIT_KEYS, FitGrid
from gslfast.pipeline.config.values import REQUIRED, Entry, grid, grid_size, parsed
from gslfast.pipeline.points import GridPoint
from gslfast.user_code import USER_ERRORS, located

MAX_CELLS = 25_000_000
MAX_SAMPLES = 10**15
MAX_REPLICATES = 10**10
KEYS = ("family", "shapes", "rows", "columns", "samples", "replicates", *FIT_KEYS)


def sweep_points(name: str, entry: Entry, seed: int, room: int) -> list[GridPoint]:
    """With several families, each takes the keys that it has."""
    fitting = FitGrid(entry)
    families = entry.axis("family", _family) if "family" in entry.content else NAMES
    family_keys = [key for family in families for key in load_family(family).keys]
    entry.allow(dict.fromkeys([*KEYS, *fitting.keys, *family_keys]))
    for key in set(family_keys) & set(fitting.keys):
        raise InputError(f"{entry.path}: a family and a solver both have a key called {key}; rename one")
    drawing = [_source_axes(entry, family) for family in entry.axis("family", _family)]
    replicates = entry.one("replicates", partial(_size, "replicates", MAX_REPLICATES), 1)
    settings = fitting.settings(seed, sum(map(grid_size, drawing)), room)

    points = []
    for source in (_source(values, seed) for axes in drawing for values in grid(axes)):
        with entry.at():
            _check_source(source, settings)
        size = (source["rows"], source["columns"], source["rows"] * source["columns"])
        points += [GridPoint(name, source, replicates=replicates, size=size, **each) for each in settings]
    for family in set(families) - set(NAMES):
        with entry.at("family"):
            _try_out(next(point.source for point in points if point.source["family"] == family))
    return points


def _source_axes(entry: Entry, name: str) -> dict[str, list[Any]]:
    family = load_family(name)
    axes = {"family": [name]} | entry.key_axes(family, family.keys)
    if "shapes" in entry.content:
        if entry.content.keys() & {"rows", "columns"}:
            raise InputError(f"{entry.path}: give shapes, or rows and columns, not both")
        axes["shapes"] = sorted(entry.axis("shapes", _shape))
    else:
        axes["rows"] = entry.axis("rows", partial(_size, "rows", MAX_CELLS))
        needed = None if family.square else REQUIRED
        axes["columns"] = entry.axis("columns", partial(_size, "columns", MAX_CELLS), needed)
    return axes | {"samples": entry.axis("samples", partial(_size, "samples", MAX_SAMPLES), None)}


def _source(values: dict[str, Any], seed: int) -> dict[str, Any]:
    keys = {key: values.pop(key) for key in load_family(values["family"]).keys}
    rows, columns = values.pop("shapes", None) or (values["rows"], values["columns"] or values["rows"])
    return values | {"rows": rows, "columns": columns, "keys": keys, "seed": seed}


def _check_source(source: dict[str, Any], settings: list[dict[str, Any]]) -> None:
    rows, columns = source["rows"], source["columns"]
    if rows * columns > MAX_CELLS:
        raise InputError(f"rows × columns may be at most {MAX_CELLS:,}, but is {rows:,} × {columns:,}")
    if rows != columns and load_family(source["family"]).square:
        raise InputError(f"{source['family']} tables are square, not {rows}×{columns}; leave out columns")
    for options in (each["options"] for each in settings):
        mask = options.get("exclude")
        if rows != columns and (options.get("equal_scores") or mask == "diagonal"):
            raise InputError(f"equal_scores and `exclude: diagonal` need square tables, not {rows}×{columns}")
        if isinstance(mask, list) and (len(mask), len(mask[0])) != (rows, columns):
            raise InputError(f"exclude is {len(mask)}×{len(mask[0])}, but the tables are {rows}×{columns}")
        if options.get("ridge") == "auto" and source["samples"] is None:
            raise InputError("`ridge: auto` holds out some of the counts, so the sweep needs `samples`")


def _try_out(source: dict[str, Any]) -> None:
    """Meet a mistake in the user's own family now, rather than in every job."""
    try:
        Source(**source).draw(range(1))
    except InputError:
        raise
    except USER_ERRORS as error:
        raise InputError(located(error, source["family"])) from None


def _family(name: Any) -> str:
    for key in load_family(str(name)).keys.keys() & RESERVED:
        raise InputError(f"{name} may not have a key called {key}, which is a column of fits.parquet")
    return str(name)


def _shape(value: Any) -> tuple[int, int]:
    rows, columns = parse_shape(value)
    return _size("rows", MAX_CELLS, rows), _size("columns", MAX_CELLS, columns)


def _size(name: str, most: int, value: Any) -> int:
    return whole_number(name, parsed(value), 1, most)
