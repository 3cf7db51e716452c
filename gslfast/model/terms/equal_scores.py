"""Constrain a square table's rows and columns to have the same scores."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gslfast.model.predictor import Predictor
from gslfast.model.terms.term import Term


@dataclass(frozen=True)
class EqualScores(Term):
    """The constraint f = g."""

    has_values: ClassVar[bool] = False

    def add_to(self, predictor: Predictor) -> Predictor:
        return replace(predictor, equal_scores=True)

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "EqualScores":
        return self

    def describe(self) -> list[str]:
        return ["equal row and column scores"]
