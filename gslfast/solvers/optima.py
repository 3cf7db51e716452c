"""Which starts ended at the same optimum, which ended best, and the chance that all missed a better one."""

import numpy as np

from gslfast.kernels.small.grouping import group
from gslfast.model.solved import Ending, LocalOptima
from gslfast.solvers.descent import Ends

# An optimum at infinity is only approached, so its starts end this far apart.
DISTANT_OBJECTIVE, _DISTANT_SIGNATURE = 2e-6, 1e-4
_SAME_SHARE, _ROUNDING = 1e-4, 1e-12


def best_end(ends: Ends, reached: np.ndarray) -> np.ndarray:
    """Of the ends `reached` (tables, starts), the one with the least objective; among equals, a minimum."""
    objective = ends.objective[reached]
    equal = objective <= objective.min(axis=1, keepdims=True) + 1e-14
    return reached[np.arange(len(reached)), np.where(equal, ends.ending[reached], len(Ending)).argmin(axis=1)]


class Optima:
    """The starts (tables, starts) grouped by where they ended."""

    def __init__(self, ends: Ends, reached: np.ndarray, precision: tuple[float, float]) -> None:
        self._ends, self._reached, self.best = ends, reached, best_end(ends, reached)
        finite = ends.ending == Ending.MINIMUM
        slack = np.where(finite, precision[0], DISTANT_OBJECTIVE)
        signature_slack = np.where(finite, precision[1], max(_DISTANT_SIGNATURE, precision[1]))
        self.objective = ends.objective[reached]
        self._leader = np.empty(reached.shape, np.int64)  # the first start that ended at the same place
        group(self.objective, slack[reached], ends.signature[reached], signature_slack[reached], self._leader)
        margin = np.maximum(slack[reached], slack[self.best, None])
        self._at_best_value = self.objective <= ends.objective[self.best, None] + margin
        # A start that was stopped on its way found no optimum.
        self.arrived = ends.ending[reached] <= Ending.UNBOUNDED
        self._is_optimum = np.zeros(reached.shape, bool)
        self._is_optimum[np.nonzero(self.arrived)[0], self._leader[self.arrived]] = True

    def counts(self) -> dict[str, np.ndarray]:
        return {
            "starts": np.full(len(self.best), self._reached.shape[1]),
            "hits": self._at_best_value.sum(axis=1),
            "optima": self._is_optimum.sum(axis=1),
            "ties": np.maximum((self._is_optimum & self._at_best_value).sum(axis=1) - 1, 0),
        }

    def of_first_table(self) -> LocalOptima:
        """The fit that is reported stands for its own group, and comes first, even if it was stopped."""
        leader, objective, reached = self._leader[0], self.objective[0], self._reached[0]
        winner = np.argmax(reached == self.best[0])
        leaders = sorted({leader[winner], *np.flatnonzero(self._is_optimum[0])})
        groups = [np.flatnonzero(leader == each) for each in leaders]
        groups.sort(key=lambda starts: (winner not in starts, objective[starts].min()))
        picks = [winner if winner in starts else starts[objective[starts].argmin()] for starts in groups]
        ends = self._ends[reached[picks]]
        members = [starts.tolist() for starts in groups]
        return LocalOptima(
            ends.parameters, ends.objective, ends.ending, members, self._at_best_value[0, picks]
        )


def miss_chance(
    objective: np.ndarray, valid: np.ndarray | None = None, roughness: np.ndarray | float = 1.0
) -> np.ndarray:
    """One chance per table, from `objective` (tables, starts). Only `valid`, finite starts count.

    With w distinct values in s starts the odds are 0.6 · roughness · (w − ½) / (s (s + 1)). See
    docs/certificate.md.
    """
    usable = np.isfinite(objective) if valid is None else np.isfinite(objective) & valid
    ordered = np.sort(np.where(usable, objective, np.nan), axis=1)
    apart = np.minimum(DISTANT_OBJECTIVE, _SAME_SHARE * ordered[:, 1:]) + _ROUNDING
    novelty = 0.6 * roughness * (0.5 + (np.diff(ordered, axis=1) > apart).sum(axis=1))
    starts = usable.sum(axis=1)
    return np.where(starts > 1, novelty / (novelty + starts * (starts + 1)), np.nan)
