"""What a study declares: the types of its settings, and the checks that make it a claim."""

import itertools
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_serializer,
    model_validator,
)

from gslfast.families import load_family, parse_shape
from gslfast.text import as_number

MAX_SIDE = 200
MAX_CELLS = 20_000_000  # in the replicates of one shape
MAX_PARAMETERS = 600  # studies take dense Hessians


def _number(value: Any) -> Any:
    """YAML reads 1e5 as text and `yes` as true, which Pydantic would take for 1."""
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return as_number(value)


def _shape(value: Any) -> tuple[int, int]:
    return value if isinstance(value, tuple) else parse_shape(value)


def _listed(value: Any) -> list:
    """As in a sweep, a bare value is a list of one."""
    return value if isinstance(value, list) else [value]


def _distinct(values: list) -> list:
    if len(set(values)) < len(values):
        raise ValueError("names a value twice")
    return values


_Number = BeforeValidator(_number)
_Side = Annotated[int, Field(ge=2, le=MAX_SIDE)]
_Value = TypeVar("_Value")

Count = Annotated[int, Field(ge=1, le=1_000_000), _Number]
Starts = Annotated[int, Field(ge=1, le=1_000), _Number]
Samples = Annotated[int, Field(ge=10, le=10**12), _Number]
K = Annotated[int, Field(ge=1, lt=MAX_SIDE), _Number]
Positive = Annotated[float, Field(gt=0, le=1e6), _Number]
Shape = Annotated[
    tuple[_Side, _Side], BeforeValidator(_shape), PlainSerializer(lambda shape: "{}x{}".format(*shape))
]
Grid = Annotated[
    list[_Value],
    Field(min_length=1, max_length=100),
    AfterValidator(_distinct),
    BeforeValidator(_listed),
]


class Sizes(BaseModel):
    """A study's settings. Each field needs a default, and a config may set it."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _read_rows_and_columns(cls, given: Any) -> Any:
        """As in a sweep, each of `rows` with each of `columns` may stand for `shapes`."""
        sides = {"rows", "columns"} - cls.model_fields.keys()
        if not (isinstance(given, Mapping) and "shapes" in cls.model_fields and sides & given.keys()):
            return given
        if "shapes" in given or "rows" not in given:
            raise ValueError("give either shapes, or rows and columns")
        given = dict(given)
        rows, columns = _listed(given.pop("rows")), given.pop("columns", None)
        return given | {"shapes": [f"{n}x{m}" for n in rows for m in _listed(columns or n)]}

    @model_validator(mode="after")
    def _is_not_absurd(self) -> Self:
        replicates = getattr(self, "replicates", 1)
        for rows, columns in getattr(self, "shapes", []):
            if replicates * rows * columns > MAX_CELLS:
                raise ValueError(
                    f"{replicates:,} tables of {rows}x{columns} are more than {MAX_CELLS:,} cells"
                )
        return self


class Cases(Sizes):
    """The settings of a study that runs `replicates` tables for each shape and k, by `Lab.cases`."""

    replicates: Count = 1_000
    shapes: Grid[Shape] = [(8, 6)]
    k: Grid[K] = [1, 2]

    @property
    def pairs(self) -> list[tuple[tuple[int, int], int]]:
        """Each shape with each k, but for those where E_k holds every positive table."""
        return [(shape, k) for shape in self.shapes for k in self.k if k < min(shape) - 1]

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if not self.pairs:
            raise ValueError("every k fits every shape exactly; k must be below the shorter side less 1")
        for (rows, columns), k in self.pairs:
            if (rows + columns) * (k + 1) > MAX_PARAMETERS:
                raise ValueError(f"{rows}x{columns} at k = {k} has more than {MAX_PARAMETERS} parameters")
        return self


class FamilyCases(Cases):
    """Cases for each family and each value of its keys, which stand beside `family` or under `keys`.

    A subclass gives a key its own default by declaring a field of that name.
    """

    family: Grid[str] = ["dirichlet"]
    keys: dict[str, Any] = {}

    @property
    def sources(self) -> list[tuple[str, dict[str, Any]]]:
        """Each family with each setting of the keys that it takes."""
        given, sources = vars(self) | self.keys, []
        for family in self.family:
            names = [key for key in load_family(family).keys if key in given]
            axes = [list(map(as_number, _listed(given[key]))) for key in names]
            sources += [(family, dict(zip(names, each, strict=True))) for each in itertools.product(*axes)]
        return sources

    @model_serializer(mode="wrap")
    def _spread_keys(self, dump: Any) -> dict[str, Any]:
        dumped = dump(self)
        keys = dumped.pop("keys")
        return dumped | keys

    @model_validator(mode="before")
    @classmethod
    def _gather_keys(cls, given: Any) -> Any:
        if not (isinstance(given, Mapping) and isinstance(given.get("keys", {}), Mapping)):
            return given
        families = _listed(given.get("family", cls.model_fields["family"].default))
        known = {key for name in families for key in load_family(str(name)).keys} - cls.model_fields.keys()
        keys = {key: value for key, value in given.items() if key in known}
        for key in keys.keys() & given.get("keys", {}):
            raise ValueError(f"{key} is given twice")
        rest = {key: value for key, value in given.items() if key not in known}
        return rest | {"keys": {**given.get("keys", {}), **keys}}

    @model_validator(mode="after")
    def _families_take_them(self) -> Self:
        for key, values in self.keys.items():
            if not any(key in load_family(name).keys for name in self.family):
                load_family(self.family[0]).completed({key: values})  # names the keys that there are
            if not 0 < len(_listed(values)) <= 100:
                raise ValueError(f"{key} needs from 1 to 100 values")
        for name, keys in self.sources:
            family = load_family(name)
            family.completed(keys)
            if family.square and any(rows != columns for rows, columns in self.shapes):
                raise ValueError(f"{family.name} tables are square, so shapes must be too")
        return self


class Check(NamedTuple):
    """One measurement behind a claim.

    It passes if it has cases, none is NaN, enough are within the tolerance and few enough were left out.
    """

    what: str
    values: Any  # one number per case
    tolerance: float
    note: str = ""  # what else was measured, and why cases were left out
    left_out: int = 0  # cases that could not be judged, and have no value
    most_left_out: float = 0.05  # as a share of all cases
    least_within: float = 1.0  # the share of the values that must be within the tolerance
