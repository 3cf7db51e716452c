"""Read and standardise variables of the rows or of the columns, for covariates and features alike."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from gslfast.common.errors import InputError
from gslfast.model.basis import Coding, Standardised, centred
from gslfast.model.terms.request import MAX_NUMBERS, Request, warn_of_redundant
from gslfast.tables.aligning import line_variables
from gslfast.tables.variables import Variables

MAX_COLUMNS = 5_000  # of covariates, or of features, on one side


@dataclass(frozen=True, eq=False, kw_only=True)
class LineValues(Coding):
    """Variables of one side, with a column for each number and for each level of a factor but the first.

    Fits use the standardised values, so no origin, unit or correlation of the given ones costs digits.
    """

    given: np.ndarray  # (lines, names)
    values: np.ndarray  # uncorrelated, of mean 0 and mean square 1

    @classmethod
    def of(cls, names: tuple[str, ...], given: np.ndarray, used: np.ndarray) -> "LineValues":
        """Standardise columns on the `used` lines, leaving out those that are redundant there."""
        found = Standardised.of(centred(given[used]), given[used])
        given = given[:, found.is_new]
        centre, recipe = given[used].mean(axis=0), np.linalg.inv(found.triangle)
        values = np.empty(given.shape)
        values[used] = found.vectors
        values[~used] = (given[~used] - centre) @ recipe
        return cls(tuple(compress(names, found.is_new)), centre, recipe, given=given, values=values)

    def restricted(self, lines: np.ndarray) -> "LineValues":
        """Select these lines."""
        if len(lines) == len(self.values):
            return self
        return replace(self, given=self.given[lines], values=self.values[lines])


def read_line_values(
    request: Request, option: str, side: str, earlier: np.ndarray | None = None
) -> LineValues | None:
    """Read an option's variables, without those that the `earlier` columns (used lines, p) already hold."""
    if (given := getattr(request.options, option)) is None:
        return None
    labels, used = request.labels[side], request.used[side]
    variables = line_variables(option, given, labels, side, request.annotations[side], check=request.check)
    request.values[option] = variables.frame
    all_names = names = tuple(variables.design_names)
    _check_size(option, len(names), len(labels))
    columns = variables.design()
    if earlier is not None and earlier.size:
        both = np.hstack([earlier, columns[used]])
        is_new = Standardised.of(centred(both), both).is_new[earlier.shape[1] :]
        names, columns = tuple(compress(names, is_new)), columns[:, is_new]
    values = LineValues.of(names, columns, used)
    left_out = [name for name in all_names if name not in values.names]
    warn_of_redundant(option, _constant_factors(variables) + left_out)
    return values


def _check_size(option: str, count: int, lines: int) -> None:
    """Refuse covariates or features that have too many columns for this many lines."""
    if count > MAX_COLUMNS or count * lines > MAX_NUMBERS:
        raise InputError(
            f"{option} has {count:,} columns, counting each level of a factor; the limit for "
            f"{lines:,} lines is {min(MAX_COLUMNS, MAX_NUMBERS // lines):,}"
        )


def _constant_factors(variables: Variables) -> list[str]:
    """List the names of the factors that have fewer than two levels."""
    return [name for name, levels in variables.levels.items() if levels is not None and len(levels) < 2]
