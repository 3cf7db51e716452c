"""What a study declares: the types of its settings, and the checks that make it a claim."""

import re
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    field_validator,
    model_validator,
)

from gslfast.families import load_family

MAX_SIDE = 200
MAX_CELLS = 20_000_000  # in the replicates of one shape
MAX_PARAMETERS = 600  # studies take dense Hessians


def _number(value: Any) -> Any:
    """YAML reads 1e5 as text and `yes` as true, which Pydantic would take for 1."""
    if isinstance(value, bool):
        raise ValueError("must be a number")
    if isinstance(value, str):
        with suppress(ValueError):
            return float(value)
    return value


def _shape(value: Any) -> Any:
    if isinstance(value, tuple):
        return value
    match = re.fullmatch(r"\s*(\d+)\s*[x×]\s*(\d+)\s*", value) if isinstance(value, str) else None
    if match is None:
        raise ValueError("must be rows x columns, such as 8x6")
    return int(match[1]), int(match[2])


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
# As in a sweep, a bare value is a list of one.
Grid = Annotated[
    list[_Value],
    Field(min_length=1, max_length=100),
    AfterValidator(_distinct),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
]


class Sizes(BaseModel):
    """A study's settings. Each field needs a default, and a config may set it."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)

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
    """Cases whose tables come from one family, a shipped one or the user's own."""

    family: str = "dirichlet"
    keys: dict[str, Any] = {}

    @field_validator("keys")
    @classmethod
    def _read_numbers(cls, keys: dict[str, Any]) -> dict[str, Any]:
        return {key: _number(value) if isinstance(value, str) else value for key, value in keys.items()}

    @model_validator(mode="after")
    def _family_takes_them(self) -> Self:
        family = load_family(self.family)
        family.completed(self.keys)
        if family.square and any(rows != columns for rows, columns in self.shapes):
            raise ValueError(f"{family.name} tables are square, so shapes must be too")
        return self


class Check(NamedTuple):
    """One measurement behind a claim. It passes if it has cases and none is above the tolerance, or NaN."""

    what: str
    values: Any  # one number per case
    tolerance: float
    note: str = ""  # what else was measured, such as the cases that could not be judged
