"""What the search asks of a method of descent. Each kind of problem has its own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.options import Options
from gslfast.records import PerTable
from gslfast.solvers.clock import Clock


@dataclass
class Ends(PerTable):
    """Where descents ended. The leading axis is the descent."""

    parameters: Parameters
    objective: np.ndarray  # kl + penalty; infinite if the descent failed
    ending: np.ndarray  # of Ending
    signature: np.ndarray  # equal for equal Q, and almost surely not otherwise
    iterations: np.ndarray


@dataclass
class Descent(ABC):
    """Descents on the tables of one problem. What one table gets must not depend on the others."""

    problem: Any
    seeds: np.ndarray  # (tables,) uint64, from the option `seed` and each table's content
    options: Options
    clock: Clock
    progress: bool = False

    # How far apart two descents to one finite optimum can end, in objective and in signature.
    precision: ClassVar[tuple[float, float]] = (1e-12, 1e-6)
    # Whether a doubtful fit gets a start from the best fit at k − 1, lest the objective rise with k.
    continues_from_below: ClassVar[bool] = True
    # Whether the default search runs further starts after one that resumes a fit of the same k.
    starts_after_resume: ClassVar[bool] = True
    # The starts that must have reached an optimum for `miss_chance` to say anything.
    least_finished: ClassVar[int] = 0

    @property
    @abstractmethod
    def rounds(self) -> list[int]:
        """How many starts have run after each round of the default search."""

    @abstractmethod
    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        """Run these starts of these tables. Gives ends, and which of them each (table, start) reached.

        Starts may share an end. An end may be CUT_SHORT: the search follows the best one further.
        """

    @abstractmethod
    def descend(self, tables: np.ndarray, points: Parameters, max_iterations: int | None) -> Ends:
        """Descend from each point on its table. A point may have fewer dimensions than the model."""

    def prove(self, tables: np.ndarray, points: Parameters, thorough: bool) -> tuple[np.ndarray, np.ndarray]:
        """Whether each point is proved best, and a lower bound on its table's objective."""
        return np.zeros(len(tables), bool), np.zeros(len(tables))

    def trace(self) -> dict[str, np.ndarray] | None:
        """The course of the best descent, if it was recorded."""
        return None
