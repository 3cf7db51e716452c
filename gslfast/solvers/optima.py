"""Which starts ended at the same optimum, and which ended best."""

import numpy as np

from gslfast.kernels.small.grouping import group
from gslfast.solvers.clock import Clock
from gslfast.solvers.contract import Descents, Solutions, Status
from gslfast.solvers.evidence import miss_chance

# How far apart two starts can end on their way to one optimum. A finite one is reached to rounding error;
# one at infinity is only approached.
_FINITE_KL, _FINITE_SIGNATURE = 1e-12, 1e-6
_DISTANT_KL, _DISTANT_SIGNATURE = 2e-6, 1e-4


def best_start(ends: Descents) -> np.ndarray:
    """Of ends (tables, starts), the start with the least kl; among equals, the first to converge."""
    equal = ends.kl <= ends.kl.min(axis=1, keepdims=True) + 1e-14
    return np.where(equal, ends.status, len(Status)).argmin(axis=1)


class Optima:
    """The starts (tables, starts) grouped by where they ended."""

    def __init__(self, ends: Descents) -> None:
        finite = ends.status == Status.CONVERGED
        kl_slack = np.where(finite, _FINITE_KL, _DISTANT_KL)
        self.leader = np.empty(ends.kl.shape, np.int64)  # the first start that ended at the same place
        group(
            ends.kl,
            kl_slack,
            ends.signature,
            np.where(finite, _FINITE_SIGNATURE, _DISTANT_SIGNATURE),
            self.leader,
        )

        self.best = best_start(ends)
        self._tables = np.arange(len(self.best))
        best_kl, best_slack = ends.kl[self._tables, self.best], kl_slack[self._tables, self.best]
        self.at_best_value = ends.kl <= best_kl[:, None] + np.maximum(kl_slack, best_slack[:, None])
        # A start that was stopped on its way found no optimum.
        arrived = np.zeros(ends.kl.shape, bool)
        tables, starts = np.nonzero(finite | (ends.status == Status.UNBOUNDED))
        arrived[tables, self.leader[tables, starts]] = True
        self.is_optimum = arrived

    @property
    def hits(self) -> np.ndarray:
        return self.at_best_value.sum(axis=1)

    @property
    def count(self) -> np.ndarray:
        return self.is_optimum.sum(axis=1)

    @property
    def ties(self) -> np.ndarray:
        return np.maximum((self.is_optimum & self.at_best_value).sum(axis=1) - 1, 0)


def conclude(ends: Descents, clock: Clock, has_zeros: np.ndarray | bool = False) -> Solutions:
    """The best of each table's ends (tables, starts), with the evidence of the others and no proof."""
    optima, (tables, starts) = Optima(ends), ends.kl.shape
    winner = ends[np.arange(tables), optima.best]
    if clock.expired:
        winner.status[ends.cut_short.any(axis=1)] = Status.STOPPED
    return Solutions(
        parameters=winner.parameters,
        status=winner.status,
        starts=np.full(tables, starts),
        hits=optima.hits,
        optima=optima.count,
        ties=optima.ties,
        first_kl=ends.kl[:, 0].copy(),
        miss_chance=miss_chance(ends.kl, ends.status <= Status.UNBOUNDED, has_zeros),
        certified=np.zeros(tables, bool),
        lower_bound=np.zeros(tables),
    )
