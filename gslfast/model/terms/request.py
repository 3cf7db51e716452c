"""Give each term what it needs to make itself from its options: the table's labels and its fitted cells."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError, InputWarning
from gslfast.common.options import Options
from gslfast.common.text import some_of
from gslfast.model.predictor import Predictor
from gslfast.model.terms.term import Term, predictor_of

MAX_NUMBERS = 250_000_000  # in one term's values
MAX_CELLS = MAX_NUMBERS // 10  # of a table whose terms have a value for each cell


@dataclass
class Request:
    """A user's options for one table, or for all tables of one shape, and the terms made of them so far."""

    options: Options
    labels: dict[str, pd.Index]  # by "row" and "column"
    annotations: dict[str, pd.DataFrame | None]
    used: dict[str, np.ndarray]  # masks of the lines that are not empty
    excluded: np.ndarray  # (cells, 2)
    check: bool  # false for a saved fit, which must open even if a new fit would refuse its factors
    terms: list[Term] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)  # each option's, read and in the table's order

    @cached_property
    def kept(self) -> np.ndarray:
        """Return the mask (n, m) of the cells that are fitted."""
        kept = np.outer(self.used["row"], self.used["column"])
        kept[tuple(self.excluded.T)] = False
        return kept

    def check_cell_count(self) -> None:
        """Refuse a table that is too large to have a value for each cell."""
        if len(self.labels["row"]) * len(self.labels["column"]) > MAX_CELLS:
            raise InputError(f"an offset or cell covariates take tables of up to {MAX_CELLS:,} cells")

    def used_lines(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers of the rows, and of the columns, that are not empty."""
        return np.flatnonzero(self.used["row"]), np.flatnonzero(self.used["column"])

    def predictor(self) -> Predictor:
        """Return the predictor of the terms so far, on the lines that are not empty."""
        rows, columns = self.used_lines()
        return predictor_of((term.restricted(rows, columns) for term in self.terms), len(rows), len(columns))

    def unknown_cells(self, option: str, values: np.ndarray) -> np.ndarray | None:
        """Return the mask of the cells without a finite value, or None. Only unfitted cells may be such."""
        unknown = ~np.isfinite(values)
        if (unknown & self.kept).any():
            row, column = np.argwhere(unknown & self.kept)[0]
            place = (
                f"row {some_of([self.labels['row'][row]])}, column {some_of([self.labels['column'][column]])}"
            )
            raise InputError(f"{option} has no finite value in {place}; give one, or exclude that cell")
        return unknown if unknown.any() else None


def warn_of_redundant(option: str, names: Sequence[str]) -> None:
    """Warn that these variables are left out of a term."""
    if names:
        message = f"left out of {option}, as the intercepts and earlier terms already hold them"
        warnings.warn(f"{message}: {some_of(names)}", InputWarning, stacklevel=2)
