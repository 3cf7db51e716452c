"""Reading the values of one part of the config, with the key's path in every message."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields
from functools import partial
from typing import Any

from gslfast.errors import InputError
from gslfast.options import Options, checked_k
from gslfast.text import suggestion

MAX_POINTS = 50_000
FIT_KEYS = ("k", *(each.name for each in fields(Options)))
REQUIRED: Any = object()

Check = Callable[[Any], Any]


class Entry:
    """A mapping in the config, such as one sweep."""

    def __init__(self, path: str, content: Any) -> None:
        if not isinstance(content, Mapping):
            raise InputError(f"{path}: must hold keys and values, not {content!r}")
        self.path, self.content = path, content

    @contextmanager
    def at(self, key: Any = None) -> Iterator[None]:
        """Put the path of this key before any complaint."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self._path_of(key)}: {error}") from None

    def allow(self, known: Iterable[str]) -> None:
        names = list(known)
        for key in self.content:
            if key not in names:
                raise InputError(f"{self._path_of(key)}: unknown key; {suggestion(key, names)}")

    def entries(self, key: str) -> Iterator[tuple[str, "Entry"]]:
        """The named entries under a key, sorted by name."""
        section = Entry(key, self.content.get(key) or {})
        for name in sorted(section.content, key=str):
            if type(name) not in (str, int) or not (str(name).strip() and str(name).isprintable()):
                raise InputError(f"{key}: a name must be printable text, not {name!r}; put it in quotes")
            yield str(name), Entry(f"{key}.{name}", section.content[name])

    def one(self, key: str, check: Check, default: Any = REQUIRED) -> Any:
        values = self.axis(key, check, default)
        if len(values) > 1:
            raise InputError(f"{self._path_of(key)}: takes one value, not a list")
        return values[0]

    def flag(self, key: str, default: bool) -> bool:
        return self.one(key, _flag, default)

    def axis(self, key: str, check: Check, default: Any = REQUIRED) -> list[Any]:
        """The key's distinct values, checked and sorted. A bare value is a list of one."""
        with self.at(key):
            given = self.content.get(key)
            values = given if isinstance(given, list) and not _is_mask(given) else [given]
            if not 0 < len(values) <= MAX_POINTS:
                raise InputError("the list is too long" if values else "the list is empty")
            if default is REQUIRED and None in values:
                raise InputError("a value is needed")
            checked = [default if value is None else check(value) for value in values]
        return sorted({repr(value): value for value in checked}.values(), key=_rank)

    def fit_axes(self, seed: int, check_mask_file: Check) -> dict[str, list[Any]]:
        """The values of each option that can change a result, and of k."""
        axes = {"exclude": self.axis("exclude", partial(_exclude, check_mask_file), None)}
        for name, default in (vars(Options()) | {"seed": seed}).items():
            if name not in ("exclude", "threads"):
                axes[name] = self.axis(name, partial(_option, name), default)
        return axes | {"k": self.axis("k", lambda value: checked_k(parsed(value)), 1)}

    def threads(self) -> int | None:
        return self.one("threads", partial(_option, "threads"), None)

    def check_count(self, count: int, room: int) -> None:
        if count > room:
            raise InputError(
                f"{self.path}: the grid has {count:,} points, and a config may have {MAX_POINTS:,} in all"
            )

    def _path_of(self, key: Any) -> str:
        return ".".join(str(part) for part in (self.path, key) if part not in ("", None))


def grid(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def grid_size(axes: Mapping[str, list[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def option_sets(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """Every combination of options, each without those at their default."""
    defaults = vars(Options())
    combinations = grid({name: values for name, values in axes.items() if name != "k"})
    return [{name: value for name, value in each.items() if value != defaults[name]} for each in combinations]


def parsed(value: Any) -> Any:
    """Text such as `1e5`, `08` or `true` as what it means. `--config` and other workflows pass on text."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return kind(value)
    return value


def _option(name: str, value: Any) -> Any:
    checked = getattr(Options(**{name: parsed(value)}), name)
    if name == "max_seconds":
        return float(checked) if math.isfinite(checked) else None
    return checked


def _flag(value: Any) -> bool:
    if not isinstance(value := parsed(value), bool):
        raise InputError(f"must be true or false, not {value!r}")
    return value


def _exclude(check_mask_file: Check, value: Any) -> Any:
    if isinstance(value, str):
        return value if value == "diagonal" else check_mask_file(value)
    if not (_is_mask(value) and all(len(row) == len(value[0]) and _is_binary(row) for row in value)):
        raise InputError(
            "must be diagonal or a mask: rows of equal length, with 1 for each cell to leave out"
        )
    return [[bool(cell) for cell in row] for row in value]


def _is_binary(row: list[Any]) -> bool:
    return bool(row) and all(cell in (0, 1) for cell in row)


def _is_mask(value: Any) -> bool:
    """A list of rows, as against a list of masks."""
    rows = value if isinstance(value, list) else []
    return bool(rows) and all(isinstance(row, list) and not any(map(_is_list, row)) for row in rows)


def _is_list(value: Any) -> bool:
    return isinstance(value, list)


def _rank(value: Any) -> tuple[int, Any]:
    return (0, value) if isinstance(value, int | float) else (-1, 0) if value is None else (1, str(value))
