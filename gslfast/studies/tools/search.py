"""Collecting many local optima and saddles of each table."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gslfast.common.records import PerTable
from gslfast.model.parameters import Parameters
from gslfast.model.solved import Ending
from gslfast.studies.lab import Case
from gslfast.studies.tools import calculus
from gslfast.studies.tools.geometry import divergence, independent, joint, random_member

SAME_KL = 1e-9
SAME_Q = 1e-6  # in every cell
STATIONARY = 1e-12  # in every entry of the gradient
SADDLE_CURVATURE = -1e-6
KINDS = ("optimum", "poorer optimum", "saddle")
UNFINISHED = "unfinished"  # the kind of a fit that did not converge


class Endings(NamedTuple):
    """Where random starts ended. The axes are (tables, starts)."""

    q: np.ndarray  # with two more axes, for the cells
    kl: np.ndarray  # infinite where the start reached no local minimum

    @property
    def is_new(self) -> np.ndarray:
        """Whether each start is the first to reach its local minimum."""
        return first_of_each(self.q, np.isfinite(self.kl))

    def has_rival(self, q: np.ndarray, kl: np.ndarray) -> np.ndarray:
        """Whether a start found another distribution that is at least as good as this one."""
        differs = abs(self.q - q[:, None]).max((2, 3)) > 100 * SAME_Q
        return (differs & (self.kl <= kl[:, None] + SAME_KL)).any(1)


@dataclass
class StationaryPoints(PerTable):
    """Stationary points, several to a table."""

    table: np.ndarray
    p: np.ndarray
    q: Parameters
    kl: np.ndarray
    kind: np.ndarray


def random_descents(p: np.ndarray, k: int, starts: int, rng: np.random.Generator) -> Endings:
    table = np.arange(len(p)).repeat(starts)
    ends = _descend(p, table, random_member(p[table], k, rng))
    kl = np.where(ends.ending == Ending.MINIMUM, ends.objective, np.inf)
    return Endings(joint(ends.parameters).reshape(len(p), starts, *p.shape[1:]), kl.reshape(len(p), starts))


def stationary_points(case: Case, p: np.ndarray, descents: int = 3, climbs: int = 1) -> StationaryPoints:
    """The fit, and the other stationary points among P_X P_Y, random descents and searches for any zero.

    The fit is taken at the solver's word, so that a claim tests the solver. The others are chosen by their
    gradient alone, and by no identity that a claim goes on to test.
    """
    k, table, best = case.k, np.arange(len(p)), case.fit(p)
    others = [independent(p, k)]
    others += [_descend(p, table, random_member(p, k, case.rng)).parameters for _ in range(descents)]
    for _ in range(climbs):
        start, weights = calculus.pack(random_member(p, k, case.rng)), calculus.coordinate_weights(p, k)
        others += [
            calculus.unpack(calculus.settle(calculus.derivatives, p, start, k, weights), p.shape[1], k)
        ]
    converged = best.columns["status"] == "converged"
    stationary = np.stack([converged, *(calculus.gradient_size(p, q) <= STATIONARY for q in others)], axis=1)
    chosen = first_of_each(np.stack([joint(q) for q in (best.parameters, *others)], axis=1), stationary)
    chosen[:, 0] = True
    table, start = chosen.nonzero()

    q = best.parameters.followed_by(*others)[start * len(p) + table]
    kl = divergence(p[table], q.log_q())
    kinds = {
        UNFINISHED: (start == 0) & ~converged[table],
        "saddle": calculus.least_curvature(p[table], q) < SADDLE_CURVATURE,
        "optimum": kl <= best.columns["kl"][table] + SAME_KL,
    }
    return StationaryPoints(
        table, p[table], q, kl, np.select(list(kinds.values()), list(kinds), "poorer optimum")
    )


def first_of_each(q: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Of (tables, starts, n, m) distributions, the valid ones that differ from every earlier valid one."""
    first, waiting = np.zeros_like(valid), valid.copy()
    while waiting.any():
        tables = np.flatnonzero(waiting.any(1))
        start = waiting[tables].argmax(1)
        first[tables, start] = True
        waiting[tables] &= abs(q[tables] - q[tables, start][:, None]).max((2, 3)) > SAME_Q
    return first


def _descend(p: np.ndarray, table: np.ndarray, starts: Parameters) -> Any:
    from gslfast.model.problems import Problems
    from gslfast.solvers.small.newton import descend

    return descend(Problems(p, np.ones(p.shape, bool)), table, starts)
