"""Collect many local optima and saddles of each table."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gslfast.common.records import PerTable
from gslfast.model.parameters import Parameters
from gslfast.model.solved import Ending
from gslfast.studies.lab import Case
from gslfast.studies.tools import calculus
from gslfast.studies.tools.geometry import divergence, independence_model, joint, random_member

SAME_KL = 1e-9  # two values of D(P‖Q) this close count as equal
SAME_Q = 1e-6  # two distributions count as equal if every cell is this close
STATIONARY_GRADIENT = 1e-12  # a point is stationary if no entry of its gradient is larger
SADDLE_CURVATURE = -1e-6  # a stationary point is a saddle if its least curvature is lower
KINDS = ("optimum", "poorer optimum", "saddle")
UNFINISHED = "unfinished"  # the kind of a fit that did not converge


class RandomDescents(NamedTuple):
    """These are the points at which descents from random starts ended."""

    q: np.ndarray  # (tables, starts, rows, columns)
    kl: np.ndarray  # (tables, starts); infinite where the descent reached no local minimum

    @property
    def is_new(self) -> np.ndarray:
        """Say for each table and start whether it reached a local minimum that no earlier start did."""
        return first_occurrences(self.q, np.isfinite(self.kl))

    def has_rival(self, q: np.ndarray, kl: np.ndarray) -> np.ndarray:
        """Say for each table whether a descent ended at a distribution other than `q` with no higher KL."""
        distance = abs(self.q - q[:, None]).max(axis=(2, 3))
        differs = distance > 100 * SAME_Q
        is_as_good = self.kl <= kl[:, None] + SAME_KL
        return (differs & is_as_good).any(axis=1)


@dataclass
class StationaryPoints(PerTable):
    """This lists stationary points along its first axis. A table may have several."""

    table: np.ndarray  # the number of each point's table
    p: np.ndarray
    q: Parameters
    kl: np.ndarray
    kind: np.ndarray  # one of KINDS, or UNFINISHED


def random_descents(p: np.ndarray, k: int, starts: int, rng: np.random.Generator) -> RandomDescents:
    """Run Newton's method on each table from this many random starts, and return where each one ended."""
    tables, rows, columns = p.shape
    table_numbers = np.arange(tables).repeat(starts)
    ends = _descend(p, table_numbers, random_member(p[table_numbers], k, rng))
    kl = np.where(ends.ending == Ending.MINIMUM, ends.objective, np.inf)
    q = joint(ends.parameters)
    return RandomDescents(q.reshape(tables, starts, rows, columns), kl.reshape(tables, starts))


def stationary_points(case: Case, p: np.ndarray, descents: int = 3, searches: int = 1) -> StationaryPoints:
    """Find distinct stationary points of each table, and label each as an optimum, a poorer one or a saddle.

    The solver's fit is always among them, taken at its word, so that a claim tests the solver. The others
    come from `_candidates`. They are chosen by their gradient, and by no identity that a claim tests.
    """
    fits = case.fit(p)
    is_converged = fits.columns["status"] == "converged"
    others = _candidates(case, p, descents, searches)

    # These arrays are (tables, candidates), and the fit is candidate 0.
    others_are_stationary = [calculus.gradient_size(p, q) <= STATIONARY_GRADIENT for q in others]
    is_stationary = np.stack([is_converged, *others_are_stationary], axis=1)
    cells = np.stack([joint(q) for q in (fits.parameters, *others)], axis=1)
    is_chosen = first_occurrences(cells, is_stationary)
    is_chosen[:, 0] = True
    table, candidate = is_chosen.nonzero()

    q = fits.parameters.followed_by(*others)[candidate * len(p) + table]
    kl = divergence(p[table], q.log_q())
    is_unfinished = (candidate == 0) & ~is_converged[table]
    is_saddle = calculus.least_curvature(p[table], q) < SADDLE_CURVATURE
    is_optimum = kl <= fits.columns["kl"][table] + SAME_KL
    conditions = [is_unfinished, is_saddle, is_optimum]
    kind = np.select(conditions, [UNFINISHED, "saddle", "optimum"], default="poorer optimum")
    return StationaryPoints(table, p[table], q, kl, kind)


def _candidates(case: Case, p: np.ndarray, descents: int, searches: int) -> list[Parameters]:
    """List points that may be stationary: P_X P_Y, and the ends of random descents and saddle searches."""
    tables, rows, _ = p.shape
    candidates = [independence_model(p, case.k)]
    for _ in range(descents):
        start = random_member(p, case.k, case.rng)
        candidates.append(_descend(p, np.arange(tables), start).parameters)
    weights = calculus.coordinate_weights(p, case.k)
    for _ in range(searches):
        start = random_member(p, case.k, case.rng)
        points = calculus.seek_zero_gradient(calculus.derivatives, p, calculus.pack(start), case.k, weights)
        candidates.append(calculus.unpack(points, rows, case.k))
    return candidates


def first_occurrences(q: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
    """Mark the valid distributions that differ from every earlier valid one of the same table.

    `q` is (tables, starts, rows, columns). `is_valid` and the result are (tables, starts).
    """
    is_first = np.zeros_like(is_valid)
    is_waiting = is_valid.copy()
    while is_waiting.any():
        tables = np.flatnonzero(is_waiting.any(axis=1))
        earliest = is_waiting[tables].argmax(axis=1)
        is_first[tables, earliest] = True
        distance = abs(q[tables] - q[tables, earliest][:, None]).max(axis=(2, 3))
        is_waiting[tables] &= distance > SAME_Q
    return is_first


def _descend(p: np.ndarray, table_numbers: np.ndarray, starts: Parameters) -> Any:
    """Run the solver's Newton descent from each start, on the table of that number, and return its `Ends`."""
    # Reading a config must not import Numba.
    from gslfast.model.problems import Problems
    from gslfast.solvers.small.newton import descend

    every_cell = np.ones(p.shape, bool)
    return descend(Problems(p, every_cell), table_numbers, starts)
