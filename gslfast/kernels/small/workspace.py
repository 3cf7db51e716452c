"""Define the memory that a descent works in, and copy problems into and out of its lanes."""

from typing import NamedTuple

import numpy as np

from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import LANES, aligned_zeros

# The rows of `Workspace.state`. The first `OUTCOMES` of them are copied to the queue when a descent ends.
KL = 0  # the objective, less its value at Q = P
ITERATIONS = 1
MAGNITUDE = 2  # an upper bound on |f·g|
LEAST_PIVOT = 3  # of the Cholesky factorisation, relative to its diagonal entry
SIGNATURE = 4  # a weighted sum of Q, which tells optima apart
LEAST_ZERO_CELL = 5  # the least Q of a kept cell whose P is 0
ENDING = 6
DAMPING = 7
DAMPING_GROWTH = 8  # the factor on the damping if the next step is rejected
EXACTNESS = 9  # 1 for the exact Hessian, and 0 for Fisher scoring
STEPS_WITHOUT_GAIN = 10
DECREMENT = 11  # the squared Newton decrement of the last step
LEAST_OBJECTIVE = 12
PENALISED = 13  # 1 under a ridge, and otherwise 0
PROBLEM = 14  # the lane's place in the queue, or IDLE
OUTCOMES = ENDING + 1

CURRENT, TRIAL, CORRECTED = range(3)
IDLE = -1
_NEGLIGIBLE_RIDGE = 1e-10  # a weaker one cannot hold the gauge in float64


class Queue(NamedTuple):
    """Hold the problems to solve. Each is a table and a start, which its descent overwrites with its end."""

    p: np.ndarray  # (tables, n, m)
    kept: np.ndarray
    least_objective: np.ndarray  # (tables,): the objective at Q = P
    ridge: np.ndarray  # (tables, n + m): the penalty's curvature in the scores of each row and column
    table: np.ndarray  # (problems,)
    a: np.ndarray  # (problems, n)
    b: np.ndarray  # (problems, m)
    f: np.ndarray  # (problems, n, k)
    g: np.ndarray  # (problems, m, k)
    outcomes: np.ndarray  # (problems, OUTCOMES)


class Workspace(NamedTuple):
    """Hold the arrays of the descents in progress, each with a last axis of lanes.

    `step.py` explains the packing of `u`, `v` and `lower`.
    """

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
        """Return a workspace for n×m tables and k dimensions, with every lane idle."""
        d = k + 1

        def zeros(*shape: int) -> np.ndarray:
            """Allocate aligned zeros of this shape, with a further last axis of `LANES` lanes."""
            return aligned_zeros((*shape, LANES))

        work = cls(
            p=zeros(n, m),
            kept=zeros(n, m),
            row_mass=zeros(n),
            column_mass=zeros(m),
            ridge=zeros(n + m),
            u=zeros(3, n, d + 1),
            v=zeros(2, m, d + 1),
            q=zeros(3, n, m),
            row_objective=zeros(n),
            row_factor=zeros(n, d, d),
            row_solution=zeros(n, d),
            lower=zeros(m * d + 5, (n + m) * d + 3),
            state=zeros(PROBLEM + 1),
        )
        work.u[:, :, 0] = work.v[:, :, d] = 1
        work.state[PROBLEM] = IDLE
        return work


@subroutine
def load(queue: Queue, problem: int, work: Workspace, slot: int) -> None:
    """Copy a problem's table into lane `slot`, with its start as the trial point."""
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
    work.state[PROBLEM, slot] = problem
    work.state[LEAST_OBJECTIVE, slot] = queue.least_objective[table]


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
            q = work.q[CURRENT, x, y, slot]
            cell = x * m + y + 1
            signature += q * ((cell * cell * cell * 40_503) % 65_521)
            if work.kept[x, y, slot] > 0 and work.p[x, y, slot] == 0 and q < least_zero_cell:
                least_zero_cell = q
    work.state[SIGNATURE, slot] = signature / 65_521
    work.state[LEAST_ZERO_CELL, slot] = least_zero_cell
    for i in range(OUTCOMES):
        queue.outcomes[problem, i] = work.state[i, slot]
    work.state[PROBLEM, slot] = IDLE
