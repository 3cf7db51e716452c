"""Define what a study declares: the types of its settings, and the checks that make it a claim."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    WithJsonSchema,
    model_serializer,
    model_validator,
)

from gslfast.common.errors import InputError
from gslfast.common.grids import AS_NUMBER, Grid, Section, at_key, axis_values, check_keys, listed, parsed
from gslfast.families import MAX_SAMPLES, family_grid, load_family, parse_shape, shape_grid

MAX_SIDE = 200
MAX_CELLS = 20_000_000  # in the replicates of one shape
MAX_PARAMETERS = 600  # studies take dense Hessians
MAX_VALUES = 100  # of one setting


def _shape(value: Any) -> tuple[int, int]:
    return value if isinstance(value, tuple) else parse_shape(value)


_Side = Annotated[int, Field(ge=2, le=MAX_SIDE)]

Count = Annotated[int, Field(ge=1, le=1_000_000), AS_NUMBER]
Starts = Annotated[int, Field(ge=1, le=1_000), AS_NUMBER]
Samples = Annotated[int, Field(ge=10, le=MAX_SAMPLES), AS_NUMBER]
K = Annotated[int, Field(ge=1, lt=MAX_SIDE), AS_NUMBER]
Positive = Annotated[float, Field(gt=0, le=1e6), AS_NUMBER]
Shape = Annotated[
    tuple[_Side, _Side],
    BeforeValidator(_shape),
    PlainSerializer(lambda shape: "{}x{}".format(*shape)),
    WithJsonSchema({"type": "string", "description": "such as 8x6"}),
]


class Sizes(Section):
    """A study's settings. Each field needs a default, and a config may set it."""

    model_config = ConfigDict(validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _read_rows_and_columns(cls, given: Any) -> Any:
        """Let `rows` and `columns` stand for `shapes`, as in a sweep."""
        sides = {"rows", "columns"} - cls.model_fields.keys()
        if not (isinstance(given, Mapping) and "shapes" in cls.model_fields and sides & given.keys()):
            return given
        if "shapes" in given or "rows" not in given:
            raise InputError("give either shapes, or rows and columns")
        given = dict(given)
        rows = axis_values(given.pop("rows"), parsed)
        columns = axis_values(given.pop("columns", None), parsed)
        return given | {"shapes": shape_grid(rows, columns)}

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        for name, values in self:
            if isinstance(values, list) and len(values) > MAX_VALUES:
                raise InputError(f"{name} may have at most {MAX_VALUES} values")
        replicates = getattr(self, "replicates", 1)
        for rows, columns in getattr(self, "shapes", []):
            if replicates * rows * columns > MAX_CELLS:
                raise InputError(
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
        """Pair each shape with each k, except where E_k holds every positive table of the shape."""
        return [(shape, k) for shape in self.shapes for k in self.k if k < min(shape) - 1]

    @property
    def sources(self) -> list[tuple[Any, dict[str, Any]]]:
        """List each family with its keys. Without `FamilyCases`, the study names the family itself."""
        return [(None, {})]

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        if not self.pairs:
            raise InputError("every k fits every shape exactly; k must be below the shorter side less 1")
        for (rows, columns), k in self.pairs:
            if (rows + columns) * (k + 1) > MAX_PARAMETERS:
                raise InputError(f"{rows}x{columns} at k = {k} has more than {MAX_PARAMETERS} parameters")
        return self


class FamilyCases(Cases):
    """Cases for each family and each value of its keys, which stand beside `family` or under `keys`.

    A subclass gives a key its own default by declaring a field of that name.
    """

    family: Grid[str] = ["dirichlet"]
    keys: dict[str, Any] = {}

    @property
    def sources(self) -> list[tuple[Any, dict[str, Any]]]:
        """List each family with each combination of the keys that are set, as a sweep would."""
        given = vars(self) | self.keys
        return [
            (family, {key: value for key, value in keys.items() if key in given})
            for family, keys in family_grid(self.family, given)
        ]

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
        with at_key("family"):
            families = listed(given.get("family", cls.model_fields["family"].default))
            family_keys = [key for name in families for key in load_family(str(name)).keys]
        keys = dict(given.get("keys", {}))
        check_keys(keys, family_keys)
        check_keys(given, [*cls.model_fields, "rows", "columns", *family_keys])
        rest = {}
        for key, value in given.items():
            if key not in family_keys or key in cls.model_fields:
                rest[key] = value
            elif key in keys:
                raise InputError(f"{key} is given twice")
            else:
                keys[key] = value
        return rest | {"keys": keys}

    @model_validator(mode="after")
    def _check_families(self) -> Self:
        if len(self.sources) > MAX_VALUES * len(self.family):
            raise InputError(f"the keys of a family may have at most {MAX_VALUES} combinations")
        for family in self.family:
            for shape in self.shapes:
                load_family(family).check_shape(*shape)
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
