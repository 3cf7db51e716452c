"""Sweep many starts of each table, and pick one start in each basin that they reach."""

import math

import numpy as np

from gslfast.kernels.lanes import aligned_zeros
from gslfast.kernels.small.grouping import find_leaders
from gslfast.kernels.small.sweeps import STARTS_PER_VECTOR, Lines, Scratch, sweep
from gslfast.model.distributions import entropy
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.solvers.clock import Clock
from gslfast.solvers.small.specialisation import kernel_width
from gslfast.solvers.small.starts import numbered_scores

RADIUS = 0.05  # of a basin, as a share of the kl that is left for each dimension that the fit lacks
_LARGEST_FIXED_K = 8  # beyond it, the sums of a line no longer fit in registers


def explore(
    problems: Problems, seed: int, numbers: range, sweeps: int, clock: Clock
) -> tuple[np.ndarray, Parameters, np.ndarray]:
    """Sweep the starts with these numbers on each table, and cluster them by the basin that they reach.

    Return the table of each basin, the best swept point of each basin, and the basin of each (table, start).
    """
    tables, n, m = problems.shape
    k = problems.model.k
    vectors = math.ceil(len(numbers) / STARTS_PER_VECTOR)
    f, g = numbered_scores(problems, seed, range(numbers.start, numbers.start + vectors * STARTS_PER_VECTOR))
    row_mass, column_mass = problems.marginals
    p = problems.p
    kept = problems.kept
    penalty = problems.penalty
    ridges = (0 * row_mass, 0 * column_mass) if penalty is None else penalty.curvatures
    rows = _lines(p, kept, row_mass, column_mass, ridges[0], f)
    columns = _lines(p.mT, kept.mT, column_mass, row_mass, ridges[1], g)
    width = kernel_width(p.shape, k, _LARGEST_FIXED_K)
    # Over-relaxation speeds up slow alternating steps, but its oscillation needs sweeps to fade.
    relaxation = 2 - max(sweeps, 1) ** -0.5
    sweep(rows, columns, Scratch.allocate(n, m, k), width, sweeps, relaxation, clock.halt)

    information = (entropy(row_mass) + entropy(column_mass) - entropy(p)).astype(np.float32)
    radius = RADIUS / max(m - 1 - k, 1)
    theta = aligned_zeros((vectors, n, m, STARTS_PER_VECTOR), np.float32)
    values = aligned_zeros((vectors, STARTS_PER_VECTOR), np.float32)
    leaders = np.full((tables, len(numbers)), -1)
    find_leaders(rows, columns, row_mass.astype(np.float32), information, radius, theta, values, leaders)

    is_leader = leaders == np.arange(len(numbers))
    table, start = is_leader.nonzero()
    u = _points_of(rows, table, start)
    v = _points_of(columns, table, start)
    a = u[:, :, 0] + np.log(row_mass)[table]
    b = v[:, :, 0] + np.log(column_mass)[table]
    basin_of_leader = is_leader.cumsum().reshape(is_leader.shape) - 1
    basins = np.take_along_axis(basin_of_leader, leaders, axis=1)
    return table, Parameters(a, b, u[:, :, 1:], v[:, :, 1:]), basins


def _points_of(side: Lines, table: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return the intercepts and scores (pairs, lines, 1 + k) of these pairs of a table and a start.

    They are in float64, with 0 for any value that is not finite.
    """
    points = side.points[table, start // STARTS_PER_VECTOR, :, :, start % STARTS_PER_VECTOR]
    return np.where(np.isfinite(points), points, 0).astype(np.float64)


def _lines(
    p: np.ndarray,
    kept: np.ndarray,
    mass: np.ndarray,
    other_mass: np.ndarray,
    ridge: np.ndarray,
    scores: np.ndarray,
) -> Lines:
    """Pack the rows of a stack, with the `scores` (tables, rows, k, starts) of its starts, for `sweep`.

    `mass` and `other_mass` are the marginals of the rows and the columns. Transposes give the columns.
    """
    tables, lines, k, starts = scores.shape
    points = aligned_zeros((tables, starts // STARTS_PER_VECTOR, lines, 1 + k, STARTS_PER_VECTOR), np.float32)
    points[:, :, :, 1:] = scores.reshape(tables, lines, k, -1, STARTS_PER_VECTOR).transpose(0, 3, 1, 2, 4)
    return Lines(
        target=np.ascontiguousarray(p / mass[:, :, None], np.float32),
        exposure=np.ascontiguousarray(kept * other_mass[:, None, :], np.float32),
        ridge=np.ascontiguousarray(np.minimum(ridge / mass, 1e12), np.float32),
        points=points,
    )
