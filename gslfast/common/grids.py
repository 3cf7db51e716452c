"""Define the axes of a grid and the sections of a config, which sweeps and studies share."""

import inspect
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import core_schema

from gslfast.common.errors import InputError
from gslfast.common.options import is_number, whole_number
from gslfast.common.text import as_number, suggestion

MAX_POINTS = 50_000

Check = Callable[[Any], Any]
Value = TypeVar("Value")


class ConfigError(InputError):
    """A mistake at one place in a config. Its message begins with the keys that lead there."""

    def __init__(self, keys: Iterable[Any], cause: str) -> None:
        """Make the message from the dotted path of keys and the cause."""
        self.keys = list(keys)
        self.cause = cause
        super().__init__(f"{'.'.join(map(str, self.keys))}: {cause}" if self.keys else cause)


@contextmanager
def at_key(*keys: Any) -> Iterator[None]:
    """Turn bad input that Pydantic or our checks find in this block into a `ConfigError` at these keys."""
    try:
        yield
    except (InputError, ValidationError) as error:
        inner = _as_config_error(error)
        raise ConfigError([*keys, *inner.keys], inner.cause) from None


def _as_config_error(error: Exception) -> ConfigError:
    """Convert an exception, such as Pydantic's, to a `ConfigError` with its keys and a plain cause."""
    if isinstance(error, ConfigError):
        return error
    if not isinstance(error, ValidationError):
        return ConfigError([], str(error))
    first = error.errors()[0]
    keys = [key for key in first["loc"] if isinstance(key, str) and key != "[key]"]
    given = first["input"]
    if isinstance(cause := first.get("ctx", {}).get("error"), Exception):
        inner = _as_config_error(cause)
        return ConfigError([*keys, *inner.keys], inner.cause)
    if first["type"] == "missing":
        return ConfigError(keys, "a value is needed")
    if first["type"] in ("dict_type", "model_type"):
        return ConfigError(keys, f"must hold keys and values, not {given!r}")
    if isinstance(given, list) and first["type"].endswith("_type"):
        return ConfigError(keys, "takes one value, not a list")
    return ConfigError(keys, f"{first['msg'].replace('Input should', 'must')}, not {given!r}")


def parsed(value: Any) -> Any:
    """Convert text such as `1e5`, `08` or `true` to what it means. Other workflows' configs pass on text."""
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    return as_number(value)


def _number(value: Any) -> Any:
    """Parse text that spells a number, and refuse a boolean. Other values pass unchanged."""
    value = parsed(value)
    if isinstance(value, bool):  # YAML reads `yes` as true, which Pydantic would take for 1
        raise InputError(f"must be a number, not {value!r}")
    return value


AS_NUMBER = BeforeValidator(_number)


def listed(value: Any) -> list[Any]:
    """Return a list as it is, and any other value as a list of one."""
    return value if isinstance(value, list) else [value]


def check_keys(given: Iterable[Any], known: Collection[str]) -> None:
    """Refuse the first key that is not known, and suggest a known one."""
    for key in given:
        if key not in known:
            hint = suggestion(key, known) if known else "there are no keys here"
            raise ConfigError([key], f"unknown key; {hint}")


class Section(BaseModel):
    """A mapping in a config. Unless a subclass allows extra keys, an unknown one is refused with a hint."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        """Refuse a key that is no field, with a suggestion, unless the section allows extra keys."""
        if isinstance(given, Mapping) and cls.model_config["extra"] == "forbid":
            check_keys(given, [field.alias or name for name, field in cls.model_fields.items()])
        return given


_End = Annotated[float, Field(ge=-1e300, le=1e300), AS_NUMBER]


class Range(Section):
    """Values between two ends, which both count."""

    first: _End = Field(alias="from")
    last: _End = Field(alias="to")
    steps: Annotated[int, Field(ge=2, le=MAX_POINTS), AS_NUMBER] | None = Field(
        None, description="how many values; without it, the range counts in ones"
    )
    log: bool = Field(False, description="space the values by a constant factor")

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        """Refuse a range that lacks the `steps` it needs, counts down or too far, or has bad `log` ends."""
        if self.steps is None and (self.log or self.first % 1 or self.last % 1):
            raise InputError("a range needs `steps`, unless it counts whole numbers")
        if self.steps is None and not 0 <= self.last - self.first < MAX_POINTS:
            raise InputError(f"a range must count upwards, through at most {MAX_POINTS:,} values")
        if self.log and min(self.first, self.last) <= 0:
            raise InputError("the ends of a range with `log` must be positive")
        return self

    def values(self, check: Check) -> list[Any]:
        """List the values, checked. Where `check` wants whole numbers, those between the ends are rounded."""
        if self.steps is None:
            return [check(value) for value in range(int(self.first), int(self.last) + 1)]
        values = [check(self.first)]
        for step in range(1, self.steps - 1):
            share = step / (self.steps - 1)
            if self.log:
                exact = self.first * (self.last / self.first) ** share
            else:
                exact = (1 - share) * self.first + share * self.last
            value = float(f"{exact:.12g}")  # so that the middle of 0.1 and 10 is the grid point 1
            try:
                values.append(check(value))
            except ValueError:
                values.append(check(round(value)))
        return [*values, check(self.last)]


def axis_values(given: Any, check: Check) -> list[Any]:
    """Expand a value, a range, or a list of these to its distinct values, each passed through `check`."""
    if given == []:
        raise InputError("the list is empty")
    values = []
    for value in listed(given):
        if isinstance(value, Mapping) and value.keys() & {"from", "to"}:
            values += Range.model_validate(value).values(check)
        else:
            values.append(check(value))
        if len(values) > MAX_POINTS:
            raise InputError("the list is too long")
    return distinct(values)


def distinct(values: Iterable[Any]) -> list[Any]:
    """Drop the repeats of values that need not be hashable."""
    return list({repr(value): value for value in values}.values())


class _GridOf:
    """Makes a Pydantic list take what `axis_values` takes, and says so in its JSON schema."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        """Wrap a list's validator, so that it also takes a single value or a range."""

        def validate(given: Any, validate_list: Check) -> list[Any]:
            """Expand a value, a list or a range to an axis's values, validating each as an item."""
            return axis_values(given, lambda value: validate_list([value])[0])

        return core_schema.no_info_wrap_validator_function(validate, handler(source))

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        """Return the JSON schema of an axis: an item, a range if it is numeric, or a list of those."""
        item = handler(schema)["items"]
        kinds = list(item.get("anyOf", [item]))
        if any(kind.get("type") in ("integer", "number") for kind in kinds):
            kinds.append(schema_reference(Range, handler))
        return {"anyOf": [*kinds, {"type": "array", "minItems": 1, "items": {"anyOf": kinds}}]}


def schema_reference(model: type[BaseModel], handler: Any) -> dict[str, Any]:
    """Add a model to the definitions of the JSON schema that is being made, and return a reference to it."""
    model.model_rebuild()
    return handler(core_schema.list_schema(model.__pydantic_core_schema__))["items"]


Grid = Annotated[list[Value], _GridOf()]


def combinations(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """List every way to take one value from each axis, with the last axis changing fastest."""
    check_point_count(math.prod(map(len, axes.values())))
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def check_point_count(count: int) -> None:
    """Refuse a grid of more points than a config may have."""
    if count > MAX_POINTS:
        raise InputError(f"the grid has {count:,} points, and a config may have {MAX_POINTS:,} in all")


@dataclass(frozen=True)
class Keys:
    """The further arguments of a family or a solver, which a config sets by their names."""

    owner: str
    arguments: dict[str, inspect.Parameter]
    limits: Mapping[str, tuple[float, float]]

    @classmethod
    def of(cls, owner: str, function: Callable[..., Any], skipped: int, limits: Any = None) -> Self:
        """Take a function's arguments after the first few, but for those whose default no config can give."""
        arguments = {}
        for each in list(inspect.signature(function).parameters.values())[skipped:]:
            is_named = each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            is_plain = is_number(each.default) or isinstance(each.default, bool | str | None)
            if is_named and (is_plain or each.default is each.empty):
                arguments[each.name] = each
        return cls(owner, arguments, limits or {})

    def __iter__(self) -> Iterator[str]:
        """Iterate over the names of the keys."""
        return iter(self.arguments)

    def without(self, names: Collection[str]) -> "Keys":
        """Return the keys other than these."""
        arguments = {key: each for key, each in self.arguments.items() if key not in names}
        return Keys(self.owner, arguments, self.limits)

    def axes(self, given: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Expand what a config gives for these keys to an axis each. Null or nothing means the default."""
        axes = {}
        for key in self:
            with at_key(key):
                axes[key] = axis_values(given.get(key), lambda value, key=key: self._checked(key, value))  # type: ignore[misc]
        return axes

    def completed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check one value for each key, and fill in the defaults."""
        if unknown := sorted(given.keys() - self.arguments.keys()):
            known = ", ".join(self) or "none"
            raise InputError(f"{self.owner} has no key {unknown[0]!r}; its keys are: {known}")
        return {key: self._checked(key, given.get(key)) for key in self}

    def _checked(self, key: str, value: Any) -> Any:
        """Return a value in one form, however it was written, so that 1 and 1.0 are the same grid point."""
        annotation, default = self.arguments[key].annotation, self.arguments[key].default
        if value is None:
            value = default
        if value is inspect.Parameter.empty:
            raise InputError(f"a value is needed for the key {key} of {self.owner}")
        if value is None:
            return None
        is_untyped = annotation is inspect.Parameter.empty and default in (None, inspect.Parameter.empty)
        if isinstance(default, str) or annotation in (str, "str"):
            if not isinstance(value, str):
                raise InputError(f"{key} must be text")
            return value
        if is_untyped and isinstance(value, bool | str):
            return value if default is None else parsed(value)
        value = parsed(value)
        if isinstance(default, bool) or annotation in (bool, "bool"):
            if not isinstance(value, bool):
                raise InputError(f"{key} must be true or false")
            return value
        least, most = self.limits.get(key, (-1e300, 1e300))
        if annotation in (int, "int", int | None):
            return whole_number(key, value, math.ceil(least), math.floor(most))
        if not (is_number(value) and least <= value <= most):
            raise InputError(f"{key} must be a number from {least:g} to {most:g}, not {value!r}")
        if annotation in (float, "float") or isinstance(default, float) or value % 1 != 0:
            return float(value) + 0.0  # which turns -0.0 into 0.0
        return round(value)
