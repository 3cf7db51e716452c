"""Find the best fit whose column scores are fixed at the centre of a box, by Newton's method.

That is a convex problem, and each lane holds one. Its model is log Q(x, y) = c(x)·h(y) + b(y), with h fixed.
The first k + 1 columns are the pivots, where h is a unit vector and b is 0. The other m − k − 1 columns are
called free, and their h sums to 1.
"""

from typing import Any, NamedTuple

from gslfast.kernels.certificate.algebra import EPSILON, cholesky, cholesky_solve, lane_zeros
from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import any_lane, maximum, minimum, splat, where

_MAX_STEPS = 12


class CentreFit(NamedTuple):
    """Holds the fit at the centre of a box and its factored Newton system, for one box in each lane."""

    p: Any  # (n, m): 0 in the cells that are left out
    log_p: Any  # (n, m): 0 where the table is
    kept: Any  # (n, m): 0 in the cells that are left out, otherwise 1
    log_q: Any  # (n, m)
    q: Any  # (n, m)
    z: Any  # (n, m): the change of log Q in a Newton step
    h: Any  # (m, k + 1): the column scores, as barycentric coordinates
    c: Any  # (n, k + 1): the row parameters
    b: Any  # (m,): the column intercepts
    c_step: Any  # (n, k + 1)
    b_step: Any  # (free,)
    row_factor: Any  # (k + 1, k + 1): the Cholesky factor of one row's Hessian
    row_condition: Any  # (n,): 1 for a perfectly conditioned row, and 0 for a singular one
    solved_h: Any  # (n, m, k + 1): the inverse of row x's Hessian times h(y)
    b_response: Any  # (n, m, free): the change of log Q for a unit step in b, once the row is refitted
    schur: Any  # (free, free): the Cholesky factor of the Schur complement for b


def new_centre_fit(n: int, m: int, k: int) -> CentreFit:
    """Allocate a `CentreFit` of zeros for an n × m table with k dimensions."""
    width = k + 1
    free = m - width
    return CentreFit(
        p=lane_zeros(n, m),
        log_p=lane_zeros(n, m),
        kept=lane_zeros(n, m),
        log_q=lane_zeros(n, m),
        q=lane_zeros(n, m),
        z=lane_zeros(n, m),
        h=lane_zeros(m, width),
        c=lane_zeros(n, width),
        b=lane_zeros(m),
        c_step=lane_zeros(n, width),
        b_step=lane_zeros(free),
        row_factor=lane_zeros(width, width),
        row_condition=lane_zeros(n),
        solved_h=lane_zeros(n, m, width),
        b_response=lane_zeros(n, m, free),
        schur=lane_zeros(free, free),
    )


@subroutine
def fit_centre(centre: CentreFit, target: float, active: Any) -> tuple[Any, Any, int]:
    """Fit the row scores and intercepts by Newton's method, with the column scores fixed at a box's centre.

    The `active` lanes go on until the objective's distance from `target` is known to 1%. The last step is
    computed, and left in `centre.z`, but not taken. Returns the objective, the reciprocal condition number
    of the Newton system, and the number of steps taken.
    """
    for step in range(_MAX_STEPS + 1):
        objective = _evaluate_objective(centre)
        condition = _factor_newton_system(centre)
        decrement, length, has_high_cell = _newton_step(centre)
        is_far = decrement > 0.01 * abs(objective - target) + 1e-13
        active &= (has_high_cell | is_far) & (decrement < 1e300)
        if step == _MAX_STEPS or not any_lane(active):
            break
        width = centre.h.shape[1]
        for x in range(len(centre.c)):
            for i in range(width):
                centre.c[x, i] += where(active, length * centre.c_step[x, i], 0.0)
        for y in range(len(centre.b_step)):
            centre.b[width + y] += where(active, length * centre.b_step[y], 0.0)
    return objective, condition, step


@subroutine
def _evaluate_objective(centre: CentreFit) -> Any:
    """Fill in `centre.log_q` and `centre.q`, and return Σ (P log(P/Q) − P + Q) over the kept cells."""
    n, m = centre.p.shape
    objective = splat(0.0)
    for x in range(n):
        for y in range(m):
            log_q = centre.b[y]
            for i in range(centre.h.shape[1]):
                log_q += centre.c[x, i] * centre.h[y, i]
            centre.log_q[x, y] = log_q
            q = centre.kept[x, y] * exp(log_q)
            centre.q[x, y] = q
            objective += centre.p[x, y] * (centre.log_p[x, y] - log_q - 1) + q
    return objective


@subroutine
def _factor_newton_system(centre: CentreFit) -> Any:
    """Eliminate each row's block from the Hessian, and factor the Schur complement that is left for b.

    It fills in `solved_h`, `b_response`, `row_condition` and `schur`, and returns an estimate of the whole
    system's reciprocal condition number. A row or column with no kept cell gets a unit Hessian.
    """
    q, h, hessian = centre.q, centre.h, centre.row_factor
    solved_h, b_response = centre.solved_h, centre.b_response
    n, m, width = solved_h.shape
    free = m - width
    condition = splat(1.0)
    for x in range(n):
        cells = splat(0.0)
        for y in range(m):
            cells += centre.kept[x, y]
        for i in range(width):
            for j in range(i + 1):
                entry = where(cells == 0, 1.0 if i == j else 0.0, 0.0)
                for y in range(m):
                    entry += q[x, y] * h[y, i] * h[y, j]
                hessian[i, j] = entry
        centre.row_condition[x] = cholesky(hessian)
        condition = minimum(condition, centre.row_condition[x])
        for y in range(m):
            for i in range(width):
                solved_h[x, y, i] = h[y, i]
            cholesky_solve(hessian, solved_h[x, y])
            for other in range(free):
                overlap = splat(0.0)
                for i in range(width):
                    overlap += solved_h[x, y, i] * h[width + other, i]
                direct = 1.0 if y == width + other else 0.0
                b_response[x, y, other] = direct - overlap * q[x, width + other]

    # The Schur complement's diagonal is what is left of a column's mass after cancellation.
    least_share_left = splat(1.0)
    for i in range(free):
        for j in range(i + 1):
            entry = splat(0.0)
            for x in range(n):
                entry += q[x, width + i] * b_response[x, width + i, j]
            centre.schur[i, j] = entry
        mass = cells = splat(0.0)
        for x in range(n):
            mass += q[x, width + i]
            cells += centre.kept[x, width + i]
        centre.schur[i, i] = where(cells == 0, 1.0, maximum(EPSILON * mass, centre.schur[i, i]))
        least_share_left = minimum(least_share_left, centre.schur[i, i] / mass)
    return condition * least_share_left * cholesky(centre.schur)


@subroutine
def _newton_step(centre: CentreFit) -> tuple[Any, Any, Any]:
    """Solve the factored Newton system, and fill in the step as `b_step`, `c_step` and `z`.

    Returns the Newton decrement, the share of the step that is safe to take, and a mask of the lanes in
    which the step's linear model Q (1 + z) is clearly negative in some cell, whose Q is still far too high.
    """
    p, q = centre.p, centre.q
    b_step, c_step = centre.b_step, centre.c_step
    n, m, width = centre.solved_h.shape
    for other in range(m - width):
        total = splat(0.0)
        for x in range(n):
            for y in range(m):
                total += centre.b_response[x, y, other] * (p[x, y] - q[x, y])
        b_step[other] = total
    cholesky_solve(centre.schur, b_step)

    decrement = splat(0.0)
    overshoot = splat(1.0)
    deficit = splat(0.0)
    for x in range(n):
        for y in range(m):
            centre.z[x, y] = b_step[y - width] if y >= width else splat(0.0)
        for i in range(width):
            total = splat(0.0)
            for y in range(m):
                total += centre.solved_h[x, y, i] * (p[x, y] - q[x, y] - q[x, y] * centre.z[x, y])
            c_step[x, i] = total
        for y in range(m):
            z = centre.z[x, y]
            for i in range(width):
                z += c_step[x, i] * centre.h[y, i]
            centre.z[x, y] = z
            decrement += q[x, y] * z * z
            deficit = maximum(-q[x, y] * (z + 1.2) - 0.01 * p[x, y], deficit)
            # A cell may rise by a factor of e, or as far as its count.
            room = where(p[x, y] > 0, centre.log_p[x, y], -12.0) - centre.log_q[x, y]
            overshoot = maximum(centre.kept[x, y] * z / maximum(room, 1.0), overshoot)
    return decrement, 1 / overshoot, deficit > 1e-13
