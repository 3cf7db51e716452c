"""Define the options of an analysis. The command line and the config read them, so this imports little."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidationInfo

from gslfast.common.checking import CheckedOptions, option
from gslfast.common.errors import InputError
from gslfast.common.options import checked_k, is_number, must_be, one_of, whole_number

MAX_REPLICATES = 1_000_000
MAX_FOLDS = 100


def _none_or_several(most: int) -> Any:
    """Make a Pydantic validator for a count that is 0, or from 2 to `most`."""

    def check(value: Any, info: ValidationInfo) -> int:
        """Return the value as a whole number, refusing 1 and any that is outside 0 to `most`."""
        if (count := whole_number(str(info.field_name), value, 0, most)) == 1:
            raise InputError(f"{info.field_name} must be at least 2, or 0 for none")
        return count

    return BeforeValidator(check)


_Level = Annotated[float, must_be("between 0 and 1, as 0.95 is", lambda x: is_number(x) and 0 < x < 1)]
_TablePath = Annotated[str | None, must_be("the path of a table", lambda x: isinstance(x, str | None))]


class AnalysisOptions(CheckedOptions):
    """What to work out beyond the fits themselves."""

    bootstrap: Annotated[int, _none_or_several(MAX_REPLICATES)] = option(
        0, "standard errors and intervals from this many replicates"
    )
    level: _Level = option(0.95, "of intervals and ellipses")
    align: Annotated[Literal["axes", "rotation"], one_of("axes", "rotation")] = option(
        "axes", "how replicates are matched to the fit"
    )
    folds: Annotated[int, _none_or_several(MAX_FOLDS)] = option(
        5, "of the held-out KL, when there are several k; 0 for none"
    )
    new_rows: _TablePath = option(None, "score this table's rows against the fit")
    new_columns: _TablePath = option(None, "score this table's columns against the fit")


def checked_ks(values: Iterable[Any]) -> list[int]:
    """Check each value of k, and return the distinct ones in order."""
    ks = sorted({checked_k(value) for value in values})
    if not ks:
        raise InputError("k must list at least one value")
    return ks
