"""Add a known number for each cell, such as the log of its exposure, to log Q."""

from dataclasses import dataclass, replace

import numpy as np

from gslfast.model.predictor import Predictor
from gslfast.model.terms.request import Request
from gslfast.model.terms.term import Term
from gslfast.tables.aligning import cell_numbers


@dataclass(frozen=True, eq=False)
class Offset(Term):
    """The term offset(x, y), which has no parameters."""

    values: np.ndarray  # (n, m), with 0 where it is unknown
    unknown: np.ndarray | None

    def add_to(self, predictor: Predictor) -> Predictor:
        return replace(predictor, offset=self.values).with_unknown(self.unknown)

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Offset":
        cells = np.ix_(rows, columns)
        return Offset(self.values[cells], None if self.unknown is None else self.unknown[cells])

    def describe(self) -> list[str]:
        return ["an offset"]


def resolve(request: Request) -> Offset | None:
    """Make the term from the option `offset`, if that is given."""
    if request.options.offset is None:
        return None
    request.check_cell_count()
    values = cell_numbers("offset", request.options.offset, request.labels["row"], request.labels["column"])
    request.values["offset"] = values
    unknown = request.unknown_cells("offset", values)
    return Offset(values if unknown is None else np.where(unknown, 0.0, values), unknown)
