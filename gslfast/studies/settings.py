"""Define the types and base classes of a study's settings, which a config spells as it does a sweep."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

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
MAX_PARAMETERS = 600  # studies compute dense Hessians
MAX_VALUES = 100  # of one setting


def as_shape(value: Any) -> tuple[int, int]:
    """Convert text such as `8x6` to (rows, columns), and return a tuple as it is."""
    return value if isinstance(value, tuple) else parse_shape(value)


def _shape_as_text(shape: tuple[int, int]) -> str:
    """Write (8, 6) as `8x6`."""
    rows, columns = shape
    return f"{rows}x{columns}"


_Side = Annotated[int, Field(ge=2, le=MAX_SIDE)]

Count = Annotated[int, Field(ge=1, le=1_000_000), AS_NUMBER]
Starts = Annotated[int, Field(ge=1, le=1_000), AS_NUMBER]
Samples = Annotated[int, Field(ge=10, le=MAX_SAMPLES), AS_NUMBER]
K = Annotated[int, Field(ge=1, lt=MAX_SIDE), AS_NUMBER]
Positive = Annotated[float, Field(gt=0, le=1e6), AS_NUMBER]
Shape = Annotated[
    tuple[_Side, _Side],
    BeforeValidator(as_shape),
    PlainSerializer(_shape_as_text),
    WithJsonSchema({"type": "string", "description": "such as 8x6"}),
]


class Sizes(Section):
    """A study's settings derive from this class. Each field needs a default, and a config may set it."""

    model_config = ConfigDict(validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _read_rows_and_columns(cls, given: Any) -> Any:
        """Replace the keys `rows` and `columns` by the `shapes` that they stand for, as in a sweep."""
        if not isinstance(given, Mapping) or "shapes" not in cls.model_fields:
            return given
        shorthands = {"rows", "columns"} - cls.model_fields.keys()
        if shorthands.isdisjoint(given):
            return given
        if "shapes" in given or "rows" not in given:
            raise InputError("give either shapes, or rows and columns")
        given = dict(given)
        rows = axis_values(given.pop("rows"), parsed)
        columns = axis_values(given.pop("columns", None), parsed)
        return given | {"shapes": shape_grid(rows, columns)}

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        """Refuse a setting with too many values, or a shape whose replicates have too many cells in all."""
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
    """These settings ask for `replicates` tables for each shape and k. `Lab.cases` loops over them."""

    replicates: Count = 1_000
    shapes: Grid[Shape] = [(8, 6)]
    k: Grid[K] = [1, 2]

    @property
    def shapes_with_k(self) -> list[tuple[tuple[int, int], int]]:
        """Pair each shape with each k, except a k so large that it fits every table of the shape exactly."""
        return [(shape, k) for shape in self.shapes for k in self.k if k < min(shape) - 1]

    @property
    def families_with_keys(self) -> list[tuple[Any, dict[str, Any]]]:
        """Return one placeholder, (None, {}), since a study with these settings names its families itself."""
        return [(None, {})]

    @model_validator(mode="after")
    def _check_shapes_with_k(self) -> Self:
        """Refuse settings in which every k fits every shape exactly, or a model has too many parameters."""
        if not self.shapes_with_k:
            raise InputError("every k fits every shape exactly; k must be below the shorter side less 1")
        for (rows, columns), k in self.shapes_with_k:
            if (rows + columns) * (k + 1) > MAX_PARAMETERS:
                raise InputError(f"{rows}x{columns} at k = {k} has more than {MAX_PARAMETERS} parameters")
        return self


class FamilyCases(Cases):
    """These settings also let a config choose the families, with their keys beside `family` or under `keys`.

    A subclass gives a key its own default by declaring a field of that name.
    """

    family: Grid[str] = ["dirichlet"]
    keys: dict[str, Any] = {}

    @property
    def families_with_keys(self) -> list[tuple[Any, dict[str, Any]]]:
        """List each family with each combination of the values that are set for its keys, as a sweep does."""
        given = vars(self) | self.keys
        pairs = []
        for family, keys in family_grid(self.family, given):
            given_keys = {key: value for key, value in keys.items() if key in given}
            pairs.append((family, given_keys))
        return pairs

    @model_serializer(mode="wrap")
    def _dump_keys_beside_fields(self, dump: Any) -> dict[str, Any]:
        """Serialise the settings with the families' keys at the top level, rather than under `keys`."""
        dumped = dump(self)
        keys = dumped.pop("keys")
        return dumped | keys

    @model_validator(mode="before")
    @classmethod
    def _gather_family_keys(cls, given: Any) -> Any:
        """Move the families' keys from the top level into `keys`, and refuse an unknown or repeated key."""
        if not (isinstance(given, Mapping) and isinstance(given.get("keys", {}), Mapping)):
            return given
        with at_key("family"):
            families = listed(given.get("family", cls.model_fields["family"].default))
            family_keys = [key for name in families for key in load_family(str(name)).keys]
        keys = dict(given.get("keys", {}))
        check_keys(keys, family_keys)
        check_keys(given, [*cls.model_fields, "rows", "columns", *family_keys])
        fields = {}
        for key, value in given.items():
            if key not in family_keys or key in cls.model_fields:
                fields[key] = value
            elif key in keys:
                raise InputError(f"{key} is given twice")
            else:
                keys[key] = value
        return fields | {"keys": keys}

    @model_validator(mode="after")
    def _check_families(self) -> Self:
        """Refuse too many combinations of the families' keys, or a shape that a family cannot draw."""
        if len(self.families_with_keys) > MAX_VALUES * len(self.family):
            raise InputError(f"the keys of a family may have at most {MAX_VALUES} combinations")
        for family in self.family:
            for shape in self.shapes:
                load_family(family).check_shape(*shape)
        return self
