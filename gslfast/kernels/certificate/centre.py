"""The best fit with the column scores held at the centre of a box: a convex problem, one in each lane.

log Q(x, y) = c(x)·h(y) + b(y). The first k + 1 columns are the pivots, where h is a unit vector and b is 0.
The others are free, and their h sums to 1.
"""

from typing import Any, NamedTuple

from gslfast.kernels.certificate.matrices import EPSILON, factor, solve
from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import LANES, aligned_zeros, any_lane, maximum, minimum, splat, where

_MAX_STEPS = 12


class Centre(NamedTuple):
    p: Any  # (n, m), like the next five; 0 in the cells left out
    log_p: Any  # 0 where p is
    kept: Any
    theta: Any
    q: Any
    z: Any  # the Newton step in log Q
    h: Any  # (m, k + 1)
    c: Any  # (n, k + 1)
    b: Any  # (m,)
    c_step: Any
    b_step: Any  # (free,)
    row_factor: Any  # (k + 1, k + 1)
    row_condition: Any  # (n,): 1 for a perfectly conditioned row, and 0 for a singular one
    lever: Any  # (n, m, k + 1): h(y) through the inverse of row x's Hessian
    transfer: Any  # (n, m, free): what a unit step in b does to log Q, once the row has answered it
    schur: Any  # (free, free), factored


def new_centre(n: int, m: int, k: int) -> Centre:
    width, free = k + 1, m - k - 1
    shapes = [(n, m)] * 6 + [(m, width), (n, width), (m,), (n, width), (free,)]
    shapes += [(width, width), (n,), (n, m, width), (n, m, free), (free, free)]
    return Centre(*(aligned_zeros((*shape, LANES)) for shape in shapes))


@subroutine
def settle(centre: Centre, level: float, due: Any) -> tuple[Any, Any, int]:
    """Take Newton steps until the objective's distance from `level` is known. The last step stays untaken.

    Returns the objective, the reciprocal of the Newton system's condition, and the number of steps.
    """
    for step in range(_MAX_STEPS + 1):
        value = _evaluate(centre)
        condition = _factor_system(centre)
        decrement, length, lagging = _newton_step(centre)
        due &= (lagging | (decrement > 0.01 * abs(value - level) + 1e-13)) & (decrement < 1e300)
        if step == _MAX_STEPS or not any_lane(due):
            break
        width = centre.h.shape[1]
        for x in range(len(centre.c)):
            for i in range(width):
                centre.c[x, i] += where(due, length * centre.c_step[x, i], 0.0)
        for y in range(len(centre.b_step)):
            centre.b[width + y] += where(due, length * centre.b_step[y], 0.0)
    return value, condition, step


@subroutine
def _evaluate(centre: Centre) -> Any:
    n, m = centre.p.shape
    value = splat(0.0)
    for x in range(n):
        for y in range(m):
            theta = centre.b[y]
            for i in range(centre.h.shape[1]):
                theta += centre.c[x, i] * centre.h[y, i]
            centre.theta[x, y] = theta
            centre.q[x, y] = q = centre.kept[x, y] * exp(theta)
            value += centre.p[x, y] * (centre.log_p[x, y] - theta - 1) + q
    return value


@subroutine
def _factor_system(centre: Centre) -> Any:
    """Eliminate the rows, and factor what is left. A row or column that is left out gets a unit Hessian."""
    q, h, hessian, lever, transfer = centre.q, centre.h, centre.row_factor, centre.lever, centre.transfer
    n, m, width = lever.shape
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
        centre.row_condition[x] = factor(hessian)
        condition = minimum(condition, centre.row_condition[x])
        for y in range(m):
            for i in range(width):
                lever[x, y, i] = h[y, i]
            solve(hessian, lever[x, y])
            for other in range(free):
                overlap = splat(0.0)
                for i in range(width):
                    overlap += lever[x, y, i] * h[width + other, i]
                transfer[x, y, other] = (1.0 if y == width + other else 0.0) - overlap * q[x, width + other]

    cancellation = splat(1.0)
    for i in range(free):
        for j in range(i + 1):
            entry = splat(0.0)
            for x in range(n):
                entry += q[x, width + i] * transfer[x, width + i, j]
            centre.schur[i, j] = entry
        mass = cells = splat(0.0)
        for x in range(n):
            mass += q[x, width + i]
            cells += centre.kept[x, width + i]
        centre.schur[i, i] = where(cells == 0, 1.0, maximum(EPSILON * mass, centre.schur[i, i]))
        cancellation = minimum(cancellation, centre.schur[i, i] / mass)
    return condition * cancellation * factor(centre.schur)


@subroutine
def _newton_step(centre: Centre) -> tuple[Any, Any, Any]:
    """Returns the Newton decrement, the share of the step that is safe, and whether a light cell lags."""
    p, q, b_step, c_step = centre.p, centre.q, centre.b_step, centre.c_step
    n, m, width = centre.lever.shape
    for other in range(m - width):
        total = splat(0.0)
        for x in range(n):
            for y in range(m):
                total += centre.transfer[x, y, other] * (p[x, y] - q[x, y])
        b_step[other] = total
    solve(centre.schur, b_step)

    decrement, excess, lag = splat(0.0), splat(1.0), splat(0.0)
    for x in range(n):
        for y in range(m):
            centre.z[x, y] = b_step[y - width] if y >= width else splat(0.0)
        for i in range(width):
            total = splat(0.0)
            for y in range(m):
                total += centre.lever[x, y, i] * (p[x, y] - q[x, y] - q[x, y] * centre.z[x, y])
            c_step[x, i] = total
        for y in range(m):
            z = centre.z[x, y]
            for i in range(width):
                z += c_step[x, i] * centre.h[y, i]
            centre.z[x, y] = z
            decrement += q[x, y] * z * z
            lag = maximum(-q[x, y] * (z + 1.2) - 0.01 * p[x, y], lag)
            # A cell may rise by a factor of e, or as far as its count.
            room = where(p[x, y] > 0, centre.log_p[x, y], -12.0) - centre.theta[x, y]
            excess = maximum(centre.kept[x, y] * z / maximum(room, 1.0), excess)
    return decrement, 1 / excess, lag > 1e-13
