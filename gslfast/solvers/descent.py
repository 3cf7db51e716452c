"""Define the interface between the search over starts and a method of descent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gslfast.common.options import Options
from gslfast.common.records import PerTable
from gslfast.model.parameters import Parameters
from gslfast.solvers.clock import Clock
from gslfast.solvers.monitor import Progress

_ENOUGH_HITS = 12
_STARTS_PER_OPTIMUM = 12


@dataclass
class Ends(PerTable):
    """Hold where and how some descents ended. The leading axis of each array is the descent."""

    parameters: Parameters
    objective: np.ndarray  # the loss plus the penalty; infinite if the descent failed
    ending: np.ndarray  # of Ending
    signature: np.ndarray  # equal for equal Q, and almost surely not otherwise
    iterations: np.ndarray
    # If the descent records them, an array for each: the seconds, objective and penalty at every iteration.
    trace: np.ndarray | None = None


@dataclass
class Descent(ABC):
    """Run descents on the tables of one problem. One table's result must not depend on the others."""

    problem: Any
    seeds: np.ndarray  # (tables,) uint64, from the option `seed` and each table's content
    options: Options
    clock: Clock
    progress: Progress = False

    # How far apart two descents to one finite optimum can end, in objective and in signature.
    precision: ClassVar[tuple[float, float]] = (1e-12, 1e-6)
    # Whether a doubtful fit gets a start from the best fit at k − 1, which it must be able to beat.
    continues_from_below: ClassVar[bool] = True
    # Whether the default search runs further starts after one that resumes a fit of the same k.
    starts_after_resume: ClassVar[bool] = True

    @property
    @abstractmethod
    def rounds(self) -> list[int]:
        """Return how many starts have run after each round of the default search."""

    @abstractmethod
    def explore(self, tables: np.ndarray, numbers: range) -> tuple[Ends, np.ndarray]:
        """Run these starts of these tables, and return their ends and the end of each (table, start).

        Starts may share an end. An end may be CUT_SHORT, since the search follows the best one further.
        """

    @abstractmethod
    def descend(self, tables: np.ndarray, points: Parameters, max_iterations: int | None) -> Ends:
        """Descend from each point on its table. A point may have fewer dimensions than the model."""

    @abstractmethod
    def prove(
        self, tables: np.ndarray, points: Parameters, objective: np.ndarray, thorough: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each point, which has this objective, is proved best, and a bound on the optimum."""

    def do_starts_agree(
        self, tables: np.ndarray, objective: np.ndarray, optima: np.ndarray, hits: np.ndarray
    ) -> np.ndarray:
        """Say for each table whether its starts agree well enough for the search to stop.

        `objective` is (tables, starts). `optima` counts the distinct optima that the starts reached, and
        `hits` the starts that reached the best.
        """
        return (hits >= _ENOUGH_HITS) & (objective.shape[1] >= _STARTS_PER_OPTIMUM * optima)
