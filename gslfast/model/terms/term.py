"""Define what a model asks of each of its terms.

A term states its part of log Q once, in `add_to`. The objective, its derivatives, the kernels' links and the
degrees of freedom all follow from that. The other methods do nothing unless a term needs them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.predictor import Predictor

Weights = tuple[np.ndarray, np.ndarray]  # the gauge's, of the rows (tables, n) and of the columns (tables, m)


class Estimates(NamedTuple):
    """A term's table of estimates for each fit, with a row for each line or with one for each name."""

    values: np.ndarray  # (tables, lines, names), or (tables, names, k) if `side` is None
    names: Sequence[str]
    side: Literal["row", "column"] | None


class Coefficients(NamedTuple):
    """A block of parameters that a fit lists under `coefficients`, with standard errors."""

    block: str
    names: Sequence[str]
    recipe: np.ndarray  # the coefficients, in the units that the user gave, are recipe @ block


class Zeros(NamedTuple):
    """Where one fitted table has no counts, and where its Q has vanished."""

    p: Any  # dense or sparse
    excluded: np.ndarray  # (cells, 2)
    kept: np.ndarray | None  # for a dense table, the kept cells but those of absent levels
    alive: np.ndarray | None  # and the kept cells in which Q has not vanished


class Term(ABC):
    """A part of log Q, or a constraint on the scores. Its arrays are in the order of one table's lines."""

    has_values: ClassVar[bool] = True  # false if it means the same for any order of the lines

    @abstractmethod
    def add_to(self, predictor: Predictor) -> Predictor:
        """Return the predictor with this term."""

    @abstractmethod
    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Term":
        """Return the term for these rows and columns alone, which are in rising order."""

    def describe(self) -> list[str]:
        """Name the term in phrases for a fit's summary, which lists the lines' variables by itself."""
        return []

    def started(self, parameters: Parameters, predictor: Predictor) -> Parameters:
        """Give the term's parameters first values that suit the freshly drawn scores."""
        return parameters

    def absorb(self, parameters: Parameters, predictor: Predictor, weights: Weights) -> Parameters:
        """Return parameters of the same Q in which this term takes over all that it can explain."""
        return parameters

    def coefficients(self) -> Coefficients | None:
        """Describe the term's coefficients, if it has any."""
        return None

    def in_given_units(self, parameters: Parameters, predictor: Predictor, weights: Weights) -> Parameters:
        """Convert gauged parameters from the term's standardised values to those that the user gave."""
        return parameters

    def in_own_units(self, parameters: Parameters) -> Parameters:
        """Convert parameters from the values that the user gave to the term's standardised ones."""
        return parameters

    def report(self, parameters: Parameters, predictor: Predictor) -> dict[str, Estimates]:
        """Return the term's fields of a `Fit`, from parameters in the given units."""
        return {}

    def reported_blocks(self, fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Return the term's blocks of one fit, in the given units, from the fields that `report` made."""
        return {}

    def infinite_effects(
        self, parameters: Parameters, predictor: Predictor, zeros: Zeros, labels: tuple[Any, Any]
    ) -> list[str]:
        """Name those of one fit's estimates in `report` that run to infinity."""
        return []


def coefficients_of(terms: Iterable[Term]) -> list[Coefficients]:
    """List the terms' blocks of coefficients."""
    return [block for term in terms if (block := term.coefficients()) is not None]


def predictor_of(terms: Iterable[Term], n: int, m: int) -> Predictor:
    """Return the predictor of an n × m table with these terms."""
    predictor = Predictor.plain(n, m)
    for term in terms:
        predictor = term.add_to(predictor)
    return predictor
