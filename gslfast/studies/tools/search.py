"""Collecting many local optima and saddles of each table."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.model.solved import Ending
from gslfast.records import PerTable
from gslfast.solvers.small.newton import descend
from gslfast.studies.lab import Case
from gslfast.studies.tools import calculus
from gslfast.studies.tools.geometry import divergence, independent, joint, random_member, stacked

SAME_KL = 1e-9
SAME_Q = 1e-6  # in every cell
STATIONARY = 1e-12  # in every entry of the gradient
SADDLE_CURVATURE = -1e-6
KINDS = ("optimum", "poorer optimum", "saddle")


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
class Points(PerTable):
    """Stationary points, several to a table."""

    table: np.ndarray
    p: np.ndarray
    q: Parameters
    kl: np.ndarray
    kind: np.ndarray


def random_descents(p: np.ndarray, k: int, starts: int, rng: np.random.Generator) -> Endings:
    table = np.arange(len(p)).repeat(starts)
    ends = descend(_problems(p), table, random_member(p[table], k, rng))
    kl = np.where(ends.ending == Ending.MINIMUM, ends.objective, np.inf)
    return Endings(joint(ends.parameters).reshape(len(p), starts, *p.shape[1:]), kl.reshape(len(p), starts))


def stationary_points(case: Case, p: np.ndarray, descents: int = 3, climbs: int = 1) -> Points:
    """The distinct stationary points among the fit, P_X P_Y, random descents and searches for any zero.

    They are chosen by their gradient alone, and by no identity that a claim goes on to test.
    """
    k, table, best = case.k, np.arange(len(p)), case.fit(p)
    starts = [best.parameters, independent(p, k)]
    starts += [
        descend(_problems(p), table, random_member(p, k, case.rng)).parameters for _ in range(descents)
    ]
    starts += [random_member(p, k, case.rng) for _ in range(climbs)]
    weights = calculus.coordinate_weights(p, k)
    settled = [calculus.settle(calculus.derivatives, p, calculus.pack(q), k, weights) for q in starts]
    members = [calculus.unpack(points, p.shape[1], k) for points in settled]
    stationary = np.stack([calculus.gradient_size(p, q) <= STATIONARY for q in members], axis=1)
    table, start = first_of_each(np.stack([joint(q) for q in members], axis=1), stationary).nonzero()

    q = stacked(members)[start * len(p) + table]
    kl = divergence(p[table], q.log_q())
    is_best = kl <= best.columns["kl"][table] + SAME_KL
    is_saddle = calculus.least_curvature(p[table], q) < SADDLE_CURVATURE
    return Points(table, p[table], q, kl, np.array(KINDS)[np.select([is_saddle, is_best], [2, 0], 1)])


def first_of_each(q: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Of (tables, starts, n, m) distributions, the valid ones that differ from every earlier valid one."""
    first, waiting = np.zeros_like(valid), valid.copy()
    while waiting.any():
        tables = np.flatnonzero(waiting.any(1))
        start = waiting[tables].argmax(1)
        first[tables, start] = True
        waiting[tables] &= abs(q[tables] - q[tables, start][:, None]).max((2, 3)) > SAME_Q
    return first


def _problems(p: np.ndarray) -> Problems:
    return Problems(p, np.ones(p.shape, bool))
