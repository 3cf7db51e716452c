"""Group a search's starts by the optimum they reached, and estimate the chance that all missed the best."""

import numpy as np

from gslfast.kernels.small.grouping import group
from gslfast.model.solved import Ending, LocalOptima
from gslfast.solvers.descent import Ends

# An optimum at infinity is only approached, so its starts end this far apart.
DISTANT_OBJECTIVE = 2e-6
_DISTANT_SIGNATURE = 1e-4

# For `miss_chance`, objectives count as one value if they differ by this share of themselves, or by rounding.
_RELATIVE_TOLERANCE = 1e-4
_ABSOLUTE_TOLERANCE = 1e-12


def best_end(ends: Ends, reached: np.ndarray) -> np.ndarray:
    """Return, for each table, the index in `ends` of the end with the least objective.

    `reached` (tables, starts) has the index of each start's end. Among ties, a true minimum is preferred.
    """
    objective = ends.objective[reached]
    is_tied = objective <= objective.min(axis=1, keepdims=True) + 1e-14
    preference = np.where(is_tied, ends.ending[reached], len(Ending))
    return reached[np.arange(len(reached)), preference.argmin(axis=1)]


class Optima:
    """Groups each table's starts by the optimum at which they ended."""

    def __init__(self, ends: Ends, reached: np.ndarray, precision: tuple[float, float]) -> None:
        """Group the starts, whose indices in `ends` are `reached` (tables, starts).

        `precision` says how far two ends at one finite optimum may differ, in objective and in signature.
        """
        self._ends = ends
        self._reached = reached
        self.best = best_end(ends, reached)  # (tables,)
        self.objective = ends.objective[reached]  # (tables, starts)
        self.arrived = ends.ending[reached] <= Ending.UNBOUNDED  # false for a start that stopped on its way

        objective_precision, signature_precision = precision
        is_minimum = ends.ending == Ending.MINIMUM
        tolerance = np.where(is_minimum, objective_precision, DISTANT_OBJECTIVE)
        distant_signature = max(_DISTANT_SIGNATURE, signature_precision)
        signature_tolerance = np.where(is_minimum, signature_precision, distant_signature)
        self._group = np.empty(reached.shape, np.int64)  # the first start that ended at the same place
        group(
            self.objective,
            tolerance[reached],
            ends.signature[reached],
            signature_tolerance[reached],
            self._group,
        )

        margin = np.maximum(tolerance[reached], tolerance[self.best, None])
        self._at_best_value = self.objective <= ends.objective[self.best, None] + margin
        # This marks the first start of each group in which some start arrived.
        self._is_optimum = np.zeros(reached.shape, bool)
        table_of_arrival, _ = np.nonzero(self.arrived)
        self._is_optimum[table_of_arrival, self._group[self.arrived]] = True

    def counts(self) -> dict[str, np.ndarray]:
        """Count each table's `starts`, its `hits` of the best value, its distinct `optima`, and its `ties`.

        The ties are the optima, other than the best one, that have the best value.
        """
        best_optima = (self._is_optimum & self._at_best_value).sum(axis=1)
        return {
            "starts": np.full(len(self.best), self._reached.shape[1]),
            "hits": self._at_best_value.sum(axis=1),
            "optima": self._is_optimum.sum(axis=1),
            "ties": np.maximum(best_optima - 1, 0),
        }

    def of_first_table(self) -> LocalOptima:
        """List the first table's distinct optima, best first, each with the starts that reached it.

        The reported fit stands for its own group and comes first, even if it was stopped on its way.
        """
        group_of, objective, reached = self._group[0], self.objective[0], self._reached[0]
        winner = np.argmax(reached == self.best[0])
        group_numbers = sorted({group_of[winner], *np.flatnonzero(self._is_optimum[0])})
        groups = [np.flatnonzero(group_of == number) for number in group_numbers]
        groups.sort(key=lambda starts: (winner not in starts, objective[starts].min()))
        best_starts = [winner] + [starts[objective[starts].argmin()] for starts in groups[1:]]
        ends = self._ends[reached[best_starts]]
        return LocalOptima(
            parameters=ends.parameters,
            objective=ends.objective,
            ending=ends.ending,
            starts=[starts.tolist() for starts in groups],
            at_best_value=self._at_best_value[0, best_starts],
        )


def miss_chance(
    objective: np.ndarray, valid: np.ndarray | None = None, roughness: np.ndarray | float = 1.0
) -> np.ndarray:
    """Estimate each table's chance that no start reached the best optimum, from `objective` (tables, starts).

    Only starts that are `valid` and finite count, and with fewer than two the chance is NaN. With w distinct
    values among s starts, the odds are 0.6 · roughness · (w − ½) / (s (s + 1)). See docs/certificate.md.
    """
    is_counted = np.isfinite(objective)
    if valid is not None:
        is_counted &= valid
    starts = is_counted.sum(axis=1)
    ordered = np.sort(np.where(is_counted, objective, np.nan), axis=1)
    tolerance = np.minimum(DISTANT_OBJECTIVE, _RELATIVE_TOLERANCE * ordered[:, 1:]) + _ABSOLUTE_TOLERANCE
    distinct_values = 1 + (np.diff(ordered, axis=1) > tolerance).sum(axis=1)
    miss_weight = 0.6 * roughness * (distinct_values - 0.5)
    return np.where(starts > 1, miss_weight / (miss_weight + starts * (starts + 1)), np.nan)
