"""Reading the values of one part of the config, with the key's path in every message."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gslfast.errors import InputError
from gslfast.options import whole_number
from gslfast.text import as_number, suggestion
from gslfast.user_code import Configurable

MAX_POINTS = 50_000
REQUIRED: Any = object()
RANGE_KEYS = ("from", "to", "steps", "log")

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

    def several(self, key: str, check: Check, default: list[Any]) -> list[Any]:
        """A list that is no axis: it may be empty, and keeps its order."""
        given = self.content.get(key)
        values = default if given is None else given if isinstance(given, list) else [given]
        with self.at(key):
            return list(dict.fromkeys(map(check, values)))

    def axis(
        self, key: str, check: Check, default: Any = REQUIRED, is_one: Callable[[list], bool] | None = None
    ) -> list[Any]:
        """The key's distinct values, checked and sorted. `is_one` knows a value that is itself a list."""
        with self.at(key):
            given = self.content.get(key)
            values = given if isinstance(given, list) and not (is_one and is_one(given)) else [given]
            if not values:
                raise InputError("the list is empty")
            if default is REQUIRED and None in values:
                raise InputError("a value is needed")
            checked = []
            for value in values:
                if isinstance(value, Mapping) and value.keys() & {"from", "to"}:
                    checked += expanded_range(value, check)
                else:
                    checked.append(default if value is None else check(value))
                if len(checked) > MAX_POINTS:
                    raise InputError("the list is too long")
        return sorted({repr(value): value for value in checked}.values(), key=_rank)

    def key_axes(self, owner: Configurable, keys: Iterable[str]) -> dict[str, list[Any]]:
        """The values of these keys of a family or solver."""

        def axis(key: str) -> list[Any]:
            def check(value: Any) -> Any:
                try:
                    return owner.checked(key, value)
                except InputError:
                    return owner.checked(key, parsed(value))

            argument = owner.keys[key]
            with self.at(key):
                default = REQUIRED if argument.default is argument.empty else check(argument.default)
            return self.axis(key, check, default)

        return {key: axis(key) for key in keys}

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


def parsed(value: Any) -> Any:
    """Text such as `1e5`, `08` or `true` as what it means. `--config` and other workflows pass on text."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    return as_number(value)


def text(value: Any) -> str:
    if type(value) not in (str, int) or not str(value) or "\0" in str(value):
        raise InputError(f"must be text, not {value!r}")
    return str(value)


def one_of(choices: Iterable[str], what: str) -> Check:
    def check(value: Any) -> Any:
        if not isinstance(value, str) or value not in choices:
            raise InputError(f"unknown {what} {value!r}; {suggestion(value, choices)}")
        return value

    return check


def _flag(value: Any) -> bool:
    if not isinstance(value := parsed(value), bool):
        raise InputError(f"must be true or false, not {value!r}")
    return value


def expanded_range(given: Mapping[str, Any], check: Check) -> list[Any]:
    """Both ends count. Without `steps` it counts in ones. On an axis of whole numbers, values are rounded."""
    entry = Entry("", given)
    entry.allow(RANGE_KEYS)
    first, last = (entry.one(end, _finite) for end in ("from", "to"))
    steps = entry.one("steps", lambda value: whole_number("steps", parsed(value), 2, MAX_POINTS), None)
    is_log = entry.flag("log", False)
    if steps is None and (is_log or first % 1 or last % 1):
        raise InputError("a range needs `steps`, unless it counts whole numbers")
    if steps is None and not 0 <= last - first < MAX_POINTS:
        raise InputError(f"a range must count upwards, through at most {MAX_POINTS:,} values")
    if is_log and min(first, last) <= 0:
        raise InputError("the ends of a range with `log` must be positive")
    if steps is None:
        return [check(value) for value in range(int(first), int(last) + 1)]
    values = [check(first), check(last)]
    for share in (step / (steps - 1) for step in range(1, steps - 1)):
        exact = first * (last / first) ** share if is_log else (1 - share) * first + share * last
        value = float(f"{exact:.12g}")  # so that the middle of 0.1 and 10 is the grid point 1
        try:
            values.append(check(value))
        except InputError:
            values.append(check(round(value)))
    return values


def _finite(value: Any) -> float:
    if type(value := parsed(value)) not in (int, float) or not abs(value) <= 1e300:
        raise InputError(f"must be a number, not {value!r}")
    return value


def _rank(value: Any) -> tuple[int, Any]:
    return (0, value) if isinstance(value, int | float) else (-1, 0) if value is None else (1, str(value))
