"""Hold what a solver gives: parameters, and what only its search knows."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from gslfast.model.parameters import Parameters


class Ending(IntEnum):
    """How a descent ended. Among ends of one value, an earlier name is preferred."""

    MINIMUM = 0  # stationary, with no direction of negative curvature
    UNBOUNDED = 1  # on its way to infinity
    CUT_SHORT = 2  # by a limit on iterations or time
    SADDLE = 3
    STALLED = 4  # no progress that float64 can resolve
    FAILED = 5
    UNCHECKED = 6  # parameters from another solver, which `measure` has yet to examine


ENDING_NAMES = np.array([ending.name.lower() for ending in Ending], dtype=object)


@dataclass
class LocalOptima:
    """The distinct places where one table's starts ended, best first."""

    parameters: Parameters  # of the rows and columns that are not empty, with a leading axis of optima
    objective: np.ndarray
    ending: np.ndarray  # of Ending
    starts: list[list[int]]
    at_best_value: np.ndarray


@dataclass
class History:
    """How the search of a single table went."""

    optima: LocalOptima | None = None
    trace: dict[str, np.ndarray] | None = None  # large tables: iteration, seconds and kl of the best start
    ridge_path: dict[str, np.ndarray] | None = None  # with ridge="auto": a row for each value tried


@dataclass
class Solved:
    """A row of columns for each table, beside its parameters: NaN in empty lines and in failed fits."""

    parameters: Parameters
    columns: dict[str, np.ndarray]
    history: History = field(default_factory=History)

    # Each column, with what it holds for a failed fit. NaN is null.
    BLANKS: ClassVar[dict[str, Any]] = {
        "ending": "failed",
        "error": None,
        "ridge": np.nan,
        "dispersion": np.nan,
        "iterations": 0,
        "starts": 0,
        "hits": 0,
        "optima": 0,
        "ties": 0,
        "first_kl": np.nan,
        "miss_chance": np.nan,
        "certified": False,
        "lower_bound": 0.0,
    }

    @classmethod
    def failed(cls, tables: int, n: int, m: int, k: int) -> Self:
        """Make a result for this many n × m tables in which every fit is marked as failed."""
        return cls(Parameters.filled(np.nan, tables, n, m, k), cls._blank_columns(tables))

    @classmethod
    def of(cls, parameters: Parameters, errors: Any = None, iterations: Any = None) -> Self:
        """Wrap the parameters of any other solver. `errors` has None for each table, or why it has no fit."""
        solved = cls(parameters, cls._blank_columns(len(parameters.a)))
        solved.set_columns(
            slice(None), {"error": errors, "iterations": 0 if iterations is None else iterations}
        )
        has_fit = np.array([error is None for error in solved.columns["error"]], bool)
        solved.set_columns(has_fit, {"ending": "unchecked", "starts": 1})
        return solved

    def __getitem__(self, tables: Any) -> Self:
        """Select the results of these tables."""
        columns = {name: values[tables] for name, values in self.columns.items()}
        return type(self)(self.parameters[tables], columns, self.history)

    def __setitem__(self, tables: Any, other: Self) -> None:
        """Overwrite the parameters and the columns of these tables with those of `other`."""
        self.parameters[tables] = other.parameters
        self.set_columns(tables, other.columns)

    def set_columns(self, tables: Any, columns: dict[str, Any]) -> None:
        """Write these values into these tables' rows."""
        for name, values in columns.items():
            self.columns[name][tables] = values

    @classmethod
    def _blank_columns(cls, tables: int) -> dict[str, np.ndarray]:
        """Make each column for this many tables, filled with its value for a failed fit."""
        return {name: blank.repeat(tables) for name, blank in cls._blank_row().items()}

    @classmethod
    @cache
    def _blank_row(cls) -> dict[str, np.ndarray]:
        """Return each column's value for a failed fit, as a cached array of length 1."""
        return {
            name: np.array([blank], object if isinstance(blank, str | None) else None)
            for name, blank in cls.BLANKS.items()
        }
