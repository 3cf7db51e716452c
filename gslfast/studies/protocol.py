"""What a study declares: the types of its settings, and the checks that make it a claim."""

import re
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

MAX_SIDE = 200
MAX_CELLS = 20_000_000  # in the replicates of one shape, which a study holds at once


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
Shape = Annotated[tuple[_Side, _Side], BeforeValidator(_shape)]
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

    replicates: Count = 1_000

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        for rows, columns in self._shapes():
            if self.replicates * rows * columns > MAX_CELLS:
                raise ValueError(
                    f"{self.replicates:,} replicates of {rows}x{columns} are more than {MAX_CELLS:,} cells"
                )
        return self

    def _shapes(self) -> list[tuple[int, int]]:
        return [self.shape] if hasattr(self, "shape") else getattr(self, "shapes", [])


class Check(NamedTuple):
    """One measurement behind a claim. It passes if it has cases and none is above the tolerance, or NaN."""

    what: str
    values: Any  # one number per case
    tolerance: float
    note: str = ""  # what else was measured, such as the cases that could not be judged
