"""The memory that a descent works in, and how a problem enters and leaves a lane of it."""

from typing import NamedTuple

import numpy as np

from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import LANES, aligned_zeros

# The rows of `Workspace.state`. The first six are a descent's outcome.
KL, ITERATIONS, DEPTH, LEAST_PIVOT, SIGNATURE, LEAST_ZERO_CELL = range(6)
ENDING, DAMPING, DAMPING_GROWTH, EXACTNESS, QUIET_STEPS, DECREMENT, FLOOR, PENALISED, PROBLEM = range(6, 15)
OUTCOMES = ENDING + 1
CURRENT, TRIAL, CORRECTED = range(3)
IDLE = -1
_NEGLIGIBLE_RIDGE = 1e-10  # a weaker one cannot hold the gauge in float64


class Queue(NamedTuple):
    """Problems to solve: each is a table and a start, which is overwritten with where its descent ends."""

    p: np.ndarray  # (tables, n, m)
    kept: np.ndarray
    floor: np.ndarray  # (tables,): the objective at Q = P
    ridge: np.ndarray  # (tables, n + m): the penalty's curvature in the scores of each row and column
    table: np.ndarray  # (problems,)
    a: np.ndarray  # (problems, n)
    b: np.ndarray  # (problems, m)
    f: np.ndarray  # (problems, n, k)
    g: np.ndarray  # (problems, m, k)
    outcomes: np.ndarray  # (problems, OUTCOMES)


class Workspace(NamedTuple):
    """Every array ends in an axis of lanes. `step.py` explains the packing of `u`, `v` and `lower`."""

    p: np.ndarray
    kept: np.ndarray
    row_mass: np.ndarray
    column_mass: np.ndarray
    ridge: np.ndarray
    u: np.ndarray  # at the CURRENT, TRIAL and CORRECTED points
    v: np.ndarray
    q: np.ndarray
    row_objective: np.ndarray
    row_factor: np.ndarray
    row_solution: np.ndarray
    lower: np.ndarray
    state: np.ndarray

    @classmethod
    def allocate(cls, n: int, m: int, k: int) -> "Workspace":
        d = k + 1
        tables = [(n, m), (n, m), (n,), (m,), (n + m,)]
        points = [(3, n, d + 1), (2, m, d + 1), (3, n, m)]
        systems = [(n,), (n, d, d), (n, d), (m * d + 5, (n + m) * d + 3)]
        work = cls(
            *(aligned_zeros((*shape, LANES)) for shape in [*tables, *points, *systems, (PROBLEM + 1,)])
        )
        work.u[:, :, 0] = work.v[:, :, d] = 1
        work.state[PROBLEM] = IDLE
        return work


@subroutine
def load(queue: Queue, problem: int, work: Workspace, slot: int) -> None:
    """Put a problem's table in a lane, with its start as the trial point."""
    _, n, m = queue.p.shape
    k = queue.f.shape[2]
    table = queue.table[problem]
    for y in range(m):
        work.column_mass[y, slot] = 0.0
        work.v[TRIAL, y, 0, slot] = queue.b[problem, y]
        for i in range(k):
            work.v[TRIAL, y, i + 1, slot] = queue.g[problem, y, i]
    for x in range(n):
        mass = 0.0
        for y in range(m):
            work.p[x, y, slot] = cell = queue.p[table, x, y]
            work.kept[x, y, slot] = queue.kept[table, x, y]
            work.column_mass[y, slot] += cell
            mass += cell
        work.row_mass[x, slot] = mass
        work.u[TRIAL, x, k + 1, slot] = queue.a[problem, x]
        for i in range(k):
            work.u[TRIAL, x, i + 1, slot] = queue.f[problem, x, i]
    total = 0.0
    for line in range(n + m):
        work.ridge[line, slot] = queue.ridge[table, line]
        total += queue.ridge[table, line]
    work.state[PENALISED, slot] = total > _NEGLIGIBLE_RIDGE
    work.state[PROBLEM, slot], work.state[FLOOR, slot] = problem, queue.floor[table]


@subroutine
def unload(work: Workspace, slot: int, point: int, queue: Queue) -> None:
    """Write a lane's CURRENT or TRIAL point and its outcome to the queue, and free the lane."""
    _, n, m = queue.p.shape
    k = queue.f.shape[2]
    problem = np.int64(work.state[PROBLEM, slot])
    for y in range(m):
        queue.b[problem, y] = work.v[point, y, 0, slot]
        for i in range(k):
            queue.g[problem, y, i] = work.v[point, y, i + 1, slot]
    # The signature is a fixed, irregular weighting of Q. It tells distinct optima of equal value apart.
    signature, least_zero_cell = 0.0, 1.0
    for x in range(n):
        queue.a[problem, x] = work.u[point, x, k + 1, slot]
        for i in range(k):
            queue.f[problem, x, i] = work.u[point, x, i + 1, slot]
        for y in range(m):
            q, cell = work.q[CURRENT, x, y, slot], x * m + y + 1
            signature += q * ((cell * cell * cell * 40_503) % 65_521)
            if work.kept[x, y, slot] > 0 and work.p[x, y, slot] == 0 and q < least_zero_cell:
                least_zero_cell = q
    work.state[SIGNATURE, slot] = signature / 65_521
    work.state[LEAST_ZERO_CELL, slot] = least_zero_cell
    for i in range(OUTCOMES):
        queue.outcomes[problem, i] = work.state[i, slot]
    work.state[PROBLEM, slot] = IDLE
