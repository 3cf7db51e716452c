"""Sweeping many starts of each table, and picking one start in each basin that they reach."""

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
    """The table and the point of each basin's leading start, and the basin of each (table, start)."""
    (tables, n, m), k = problems.shape, problems.model.k
    count = -(-len(numbers) // STARTS_PER_VECTOR)
    f, g = numbered_scores(problems, seed, range(numbers.start, numbers.start + count * STARTS_PER_VECTOR))
    row_mass, column_mass = problems.marginals
    p = problems.p
    kept = problems.kept
    penalty = problems.penalty
    ridges = (0 * row_mass, 0 * column_mass) if penalty is None else penalty.curvatures
    rows = _lines(p, kept, row_mass, column_mass, ridges[0], f)
    columns = _lines(p.mT, kept.mT, column_mass, row_mass, ridges[1], g)
    width = kernel_width(p.shape, k, _LARGEST_FIXED_K)
    # Overshooting speeds up the crawl that alternation falls into, but needs sweeps to die away.
    overshoot = 2 - max(sweeps, 1) ** -0.5
    sweep(rows, columns, Scratch.allocate(n, m, k), width, sweeps, overshoot, clock.halt)

    information = entropy(row_mass) + entropy(column_mass) - entropy(p)
    leaders = np.full((tables, len(numbers)), -1)
    scratch = (aligned_zeros((count, *shape, STARTS_PER_VECTOR), np.float32) for shape in ((n, m), ()))
    single = (each.astype(np.float32) for each in (row_mass, information))
    find_leaders(rows, columns, *single, RADIUS / max(m - 1 - k, 1), *scratch, leaders)

    leads = leaders == np.arange(len(numbers))
    table, start = leads.nonzero()
    place = (table, start // STARTS_PER_VECTOR, slice(None), slice(None), start % STARTS_PER_VECTOR)
    u, v = (
        np.nan_to_num(side.points[place].astype(np.float64), posinf=0, neginf=0) for side in (rows, columns)
    )
    a, b = u[:, :, 0] + np.log(row_mass)[table], v[:, :, 0] + np.log(column_mass)[table]
    basins = np.take_along_axis(leads.cumsum().reshape(leads.shape) - 1, leaders, axis=1)
    return table, Parameters(a, b, u[:, :, 1:], v[:, :, 1:]), basins


def _lines(
    p: np.ndarray,
    kept: np.ndarray,
    mass: np.ndarray,
    other: np.ndarray,
    ridge: np.ndarray,
    scores: np.ndarray,
) -> Lines:
    tables, lines, k, starts = scores.shape
    points = aligned_zeros((tables, starts // STARTS_PER_VECTOR, lines, 1 + k, STARTS_PER_VECTOR), np.float32)
    points[:, :, :, 1:] = scores.reshape(tables, lines, k, -1, STARTS_PER_VECTOR).transpose(0, 3, 1, 2, 4)
    arrays = p / mass[:, :, None], kept * other[:, None, :], np.minimum(ridge / mass, 1e12)
    target, exposure, ridge = (np.ascontiguousarray(each, np.float32) for each in arrays)
    return Lines(target, exposure, ridge, points)
