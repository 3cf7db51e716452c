"""An entry of `sweeps:` as grid points."""

from functools import partial
from typing import Any

from gslfast.errors import InputError
from gslfast.families import NAMES, Source, load_family
from gslfast.options import whole_number
from gslfast.pipeline.code import sweep_code
from gslfast.pipeline.config.values import FIT_KEYS, REQUIRED, Entry, grid, grid_size, option_sets, parsed
from gslfast.pipeline.points import Point
from gslfast.pipeline.storage.columns import RESERVED

MAX_CELLS = 25_000_000
MAX_SAMPLES = 10**15
MAX_REPLICATES = 10**10
_KEYS = ("family", "rows", "columns", "samples", "replicates", *FIT_KEYS)


def sweep_points(name: str, entry: Entry, seed: int, room: int) -> list[Point]:
    """With several families, each takes the keys that it has."""
    if "family" not in entry.content:
        entry.allow([*_KEYS, *(key for family in NAMES for key in load_family(family).keys)])
    families = entry.axis("family", _family)
    entry.allow([*_KEYS, *(key for family in families for key in load_family(family).keys)])
    replicates = entry.one("replicates", partial(_size, "replicates", MAX_REPLICATES), 1)
    fitting, threads = entry.fit_axes(seed, _no_mask_file), entry.threads()
    drawing = [_source_axes(entry, family) for family in families]
    entry.check_count(sum(map(grid_size, drawing)) * grid_size(fitting), room)

    points, sets = [], option_sets(fitting)
    for source in (_source(values, seed) for axes in drawing for values in grid(axes)):
        with entry.at():
            _check_source(source, sets)
        code = sweep_code(source["family"])
        points += [
            Point(name, source, k, options, code, replicates, threads=threads)
            for options in sets
            for k in fitting["k"]
        ]
    for family in families:
        with entry.at("family"):
            _try_out(next(point.source for point in points if point.source["family"] == family))
    return points


def _source_axes(entry: Entry, name: str) -> dict[str, list[Any]]:
    family, axes = load_family(name), {"family": [name]}
    for key, parameter in family.keys.items():
        default = REQUIRED if parameter.default is parameter.empty else family.checked(key, parameter.default)
        axes[key] = entry.axis(key, partial(_key, name, key), default)
    return axes | {
        "rows": entry.axis("rows", partial(_size, "rows", MAX_CELLS)),
        "columns": entry.axis(
            "columns", partial(_size, "columns", MAX_CELLS), None if family.square else REQUIRED
        ),
        "samples": entry.axis("samples", partial(_size, "samples", MAX_SAMPLES), None),
    }


def _source(values: dict[str, Any], seed: int) -> dict[str, Any]:
    keys = {key: values.pop(key) for key in load_family(values["family"]).keys}
    return values | {"columns": values["columns"] or values["rows"], "keys": keys, "seed": seed}


def _check_source(source: dict[str, Any], sets: list[dict[str, Any]]) -> None:
    rows, columns = source["rows"], source["columns"]
    if rows * columns > MAX_CELLS:
        raise InputError(f"rows × columns may be at most {MAX_CELLS:,}, but is {rows:,} × {columns:,}")
    if rows != columns and load_family(source["family"]).square:
        raise InputError(f"{source['family']} tables are square, not {rows}×{columns}; leave out columns")
    for options in sets:
        mask = options.get("exclude")
        if rows != columns and (options.get("equal_scores") or mask == "diagonal"):
            raise InputError(f"equal_scores and `exclude: diagonal` need square tables, not {rows}×{columns}")
        if isinstance(mask, list) and (len(mask), len(mask[0])) != (rows, columns):
            raise InputError(f"exclude is {len(mask)}×{len(mask[0])}, but the tables are {rows}×{columns}")


def _try_out(source: dict[str, Any]) -> None:
    """Meet a mistake in the user's own family now, rather than in every job."""
    if source["family"].endswith(".py"):
        try:
            Source(**source).draw(range(1))
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"{source['family']} raised {type(error).__name__}: {error}") from None


def _family(name: Any) -> str:
    for key in load_family(str(name)).keys.keys() & RESERVED:
        raise InputError(f"{name} may not have a key called {key}, which is a column of fits.parquet")
    return str(name)


def _key(family: str, key: str, value: Any) -> Any:
    try:
        return load_family(family).checked(key, value)
    except InputError:
        return load_family(family).checked(key, parsed(value))


def _size(name: str, most: int, value: Any) -> int:
    return whole_number(name, parsed(value), 1, most)


def _no_mask_file(value: str) -> None:
    raise InputError(f"must be diagonal or a mask, not {value!r}")
