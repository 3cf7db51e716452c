"""Compute one damped Newton step on Σ (Q − P log Q) + penalty, for a problem in each lane.

A point is packed as log Q = U Vᵀ, with rows U(x) = (1, f(x), a(x)) and V(y) = (b(y), g(y), 1). So a row's
unknowns are U[x, 1:], against V[y, 1:], and a column's are V[y, :-1], against U[x, :-1]. Each has d = k + 1
of them. `width` is any sequence of length d: a tuple makes d a compile-time constant, and an array does not.
"""

from typing import Any, NamedTuple

from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import subroutine
from gslfast.kernels.lanes import REGISTERS, maximum, minimum, registers, splat, sqrt

_TINY = 1e-300
_LEAST_PIVOT = 1e-16  # relative to its diagonal entry
_PANEL_VECTORS = 3_072  # about 200 kB
_LARGE_TILE = (0,) * (4 if REGISTERS == 32 else 2)  # a tuple, so that its length is known in compiling


class Iterate(NamedTuple):
    """Hold a point's packed parameters U and V, and its fitted table Q."""

    u: Any  # (n, d + 1)
    v: Any  # (m, d + 1)
    q: Any  # (n, m)


class Damping(NamedTuple):
    """Hold what a step adds to the Hessian.

    A cell's weight in the Hessian is Q + level·(Q + P) + floor·(the mass of its row or column). P shortens a
    step where Q is far too small, and the floor shortens one in cells where both have vanished.
    """

    level: Any
    floor: Any
    row_mass: Any
    column_mass: Any
    ridge: Any  # (n + m,): the penalty's curvature, which holds back the scores of each row and column


class RowSystem(NamedTuple):
    """Hold each row's own Newton system, in which the columns' parameters are fixed."""

    factor: Any  # (n, d, d): Cholesky factors, with reciprocals on the diagonal
    solution: Any  # (n, d)


@subroutine
def penalty(lines: Any, line: int, ridge: Any, width: Any) -> Any:
    """Return the ridge penalty, ridge/2 times the squared scores, of row `line` of U or V."""
    total = splat(0.0)
    for i in range(1, len(width)):
        total += lines[line, i] * lines[line, i]
    return 0.5 * ridge * total


@subroutine
def evaluate_row(p: Any, kept: Any, ridge: Any, point: Iterate, x: int, width: Any) -> Any:
    """Fill in row x of Q, and return that row's part of the objective."""
    u, v, q = point
    d = len(width)
    objective = penalty(u, x, ridge[x], width)
    for y in range(len(v)):
        log_q = u[x, d] + v[y, 0]
        for i in range(1, d):
            log_q += u[x, i] * v[y, i]
        q[x, y] = cell = kept[x, y] * exp(log_q)
        objective += cell - p[x, y] * log_q
    return objective


@subroutine
def factor_rows(p: Any, point: Iterate, damping: Damping, rows: RowSystem, width: Any) -> Any:
    """Factor each row's Hessian block, substitute its gradient forward, and return the least pivot."""
    u, v, q = point
    factor, solution = rows
    n, d = len(p), len(width)
    for x in range(n):
        line_damping = damping.level, damping.floor * damping.row_mass[x]
        _line_system(p[x], q[x], v, 1, line_damping, factor[x], solution[x], width)
        for i in range(d - 1):
            factor[x, i, i] += damping.ridge[x]
            solution[x, i] += damping.ridge[x] * u[x, i + 1]

    least = splat(1.0)
    for j in range(d):
        for x in range(n):
            pivot = diagonal = factor[x, j, j]
            rest = solution[x, j]
            for h in range(j):
                pivot -= factor[x, j, h] * factor[x, j, h]
                rest -= factor[x, j, h] * solution[x, h]
            if j > 0:
                least = minimum(least, pivot / (diagonal + _TINY))
            factor[x, j, j] = scale = _inverse_root(pivot, diagonal)
            solution[x, j] = rest * scale
            for i in range(j + 1, d):
                entry = factor[x, i, j]
                for h in range(j):
                    entry -= factor[x, i, h] * factor[x, j, h]
                factor[x, i, j] = entry * scale
    return least


@subroutine
def step_rows(start: Any, rows: RowSystem, end: Any, width: Any) -> None:
    """Finish the rows' solves by back substitution, and write U after the step to `end`."""
    factor, solution = rows
    d = len(width)
    for x in range(len(start)):
        for back in range(d):
            i = d - 1 - back
            change = solution[x, i]
            for j in range(i + 1, d):
                change -= factor[x, j, i] * solution[x, j]
            solution[x, i] = change = change * factor[x, i, i]
            end[x, i + 1] = start[x, i + 1] - change


@subroutine
def factor_coupling(p: Any, point: Iterate, exactness: Any, rows: RowSystem, lower: Any, width: Any) -> None:
    """Write the Cholesky factor's block between columns and rows to the first n·d columns of `lower`.

    `lower` has a row for each column unknown, and then one for the gradient. An `exactness` of 0 leaves the
    residual out of the Hessian, which gives Fisher scoring.
    """
    u, v, q = point
    factor, solution = rows
    n, m = p.shape
    d = len(width)
    for x in range(n):
        for i in range(d):
            lower[m * d, x * d + i] = solution[x, i]
        for y in range(m):
            residual = exactness * (q[x, y] - p[x, y])
            for j in range(d):
                weight = q[x, y] * u[x, j]
                for i in range(d):
                    entry = weight * v[y, i + 1]
                    if i + 1 == j:
                        entry += residual
                    for h in range(i):
                        entry -= factor[x, i, h] * lower[y * d + j, x * d + h]
                    lower[y * d + j, x * d + i] = entry * factor[x, i, i]


@subroutine
def assemble_columns(p: Any, point: Iterate, damping: Damping, lower: Any, width: Any) -> None:
    """Write each column's damped Hessian block and gradient to `lower`, after its first n·d columns."""
    u, v, q = point
    n, m = p.shape
    d = len(width)
    for y in range(m):
        at = (n + y) * d
        line_damping = damping.level, damping.floor * damping.column_mass[y]
        _line_system(p[:, y], q[:, y], u, 0, line_damping, lower[y * d :, at:], lower[m * d, at:], width)
        for i in range(1, d):
            lower[y * d + i, at + i] += damping.ridge[n + y]
            lower[m * d, at + i] += damping.ridge[n + y] * v[y, i]


@subroutine
def regularise_columns(
    v: Any, column_mass: Any, score_damping: Any, penalised: Any, lower: Any, offset: int, width: Any
) -> Any:
    """Add a gauge-fixing term and a damping of g to the columns' Hessian in `lower`.

    Moving V within its own span changes only the gauge, so a cost on such moves makes the Hessian definite at
    a strict minimum. Under a ridge, only rotating g and shifting b are free moves, and only they get that
    cost. A dimension whose f vanishes leaves its g undamped, so `score_damping` damps g. The size of that
    damping, relative to the diagonal, is returned.
    """
    d = len(width)
    terms = registers(2, d, score_damping)  # for each unknown: the gauge's weight, and the damping of g
    m = len(v)
    share = splat(0.0)
    for i in range(d):
        weight, largest = splat(1e300), splat(_TINY)
        for y in range(m):
            weight = minimum(weight, lower[y * d + i, offset + y * d + i] / column_mass[y])
            largest = maximum(largest, v[y, i] * v[y, i])
        terms[0, i] = weight * (1 - penalised) + penalised
        terms[1, i] = score_damping / largest if i > 0 else splat(0.0)
        share = maximum(share, terms[1, i] / (weight + _TINY))
    for y in range(m):
        for other in range(y + 1):
            masses = column_mass[y] * column_mass[other]
            overlap = splat(0.0)
            for i in range(1, d):
                overlap += v[y, i] * v[other, i]
            for i in range(d):
                rotation = masses * penalised * v[other, i] if i > 0 else splat(0.0)
                for j in range(d):
                    cost = -rotation * v[y, j] if j > 0 else splat(0.0)
                    if i == j:
                        span = overlap + 1 - penalised * (splat(1.0) if i > 0 else overlap)
                        cost += masses * terms[0, i] * span
                    if other == y and j <= i:
                        cost += lower[y * d + i, offset + y * d + j]
                    lower[y * d + i, offset + other * d + j] = cost
        for i in range(d):
            lower[y * d + i, offset + y * d + i] += terms[1, i] * column_mass[y]
    return share


@subroutine
def factor_columns(lower: Any, offset: int, size: int) -> Any:
    """Finish the Cholesky factor, and return the least relative pivot.

    The sums run over the first `offset` columns too, which forms the Schur complement on the way. A negative
    pivot is replaced by its size, so the step still points downhill. `lower` needs four spare rows and
    three spare columns.
    """
    # Large tiles load less from the slower caches, and small ones waste less at the edges and spill less.
    if size < 32:
        return _factor_in_tiles(lower, offset, size, (0, 0))
    return _factor_in_tiles(lower, offset, size, _LARGE_TILE)


@subroutine
def _factor_in_tiles(lower: Any, offset: int, size: int, tile: Any) -> Any:
    """Do the blocked Cholesky factorisation of `factor_columns`, and return the least relative pivot.

    It updates square tiles of side len(tile) in registers. One panel of columns at a time is subtracted from
    all later columns, so that the panel stays in the cache.
    """
    t = len(tile)
    least = splat(1.0)
    sums, corner = registers(t, t, least), registers(t, t, least)
    diagonals = lower[len(lower) - 1]  # a spare row
    panel = 16 + _PANEL_VECTORS // size
    for j in range(size):
        diagonals[j] = lower[j, offset + j]
    for first in range(0, offset + size, panel):
        for j in range(0, size, t):
            at = offset + j
            is_last_panel = at < first + panel
            for i in range(j, size + 1 if at >= first else 0, t):
                for a in range(t):
                    for b in range(t):
                        sums[a, b] = lower[i + a, at + b]
                for h in range(first, at if is_last_panel else first + panel):
                    for a in range(t):
                        for b in range(t):
                            sums[a, b] -= lower[i + a, h] * lower[j + b, h]
                if is_last_panel:
                    for b in range(t):
                        if i == j:
                            corner[b, b] = _inverse_root(sums[b, b], diagonals[j + b])
                            if j + b < size:
                                least = minimum(least, sums[b, b] / (diagonals[j + b] + _TINY))
                        for a in range(t):
                            sums[a, b] *= corner[b, b]
                        for later in range(t):
                            if later > b:
                                if i == j:
                                    corner[later, b] = sums[later, b]
                                for a in range(t):
                                    sums[a, later] -= sums[a, b] * corner[later, b]
                        if i == j:
                            sums[b, b] = corner[b, b]
                for a in range(t):
                    for b in range(t):
                        lower[i + a, at + b] = sums[a, b]
    return least


@subroutine
def step_columns(start: Any, lower: Any, rows: RowSystem, end: Any, width: Any) -> None:
    """Finish the columns' solve by back substitution, and write V after the step to `end`.

    The effect of that step is subtracted from `rows.solution`, ready for `step_rows`.
    """
    n, m, d = len(rows.solution), len(start), len(width)
    offset, size = n * d, m * d
    changes = lower[size, offset:]
    for back in range(size):
        i = size - 1 - back
        change = changes[i]
        for later in range(back):
            change -= lower[size - 1 - later, offset + i] * changes[size - 1 - later]
        changes[i] = change * lower[i, offset + i]
    for y in range(m):
        for j in range(d):
            end[y, j] = start[y, j] - changes[y * d + j]
    for x in range(n):
        for i in range(d):
            rest = rows.solution[x, i]
            for j in range(size):
                rest -= lower[j, x * d + i] * changes[j]
            rows.solution[x, i] = rest


@subroutine
def _line_system(
    p: Any, q: Any, design: Any, first: int, line_damping: Any, hessian: Any, gradient: Any, width: Any
) -> None:
    """Fill in the gradient and the damped Hessian's lower triangle for one row or column of the table.

    Its cells are `p` and `q`, their design matrix is design[:, first:], and `line_damping` is the level and
    the floor of `Damping`.
    """
    d = len(width)
    sums = registers(d + 1, d, p[0])
    level, floor = line_damping
    for i in range(d + 1):
        for j in range(d):
            sums[i, j] = splat(0.0)
    for cell in range(len(p)):
        weight = q[cell] + floor + level * (q[cell] + p[cell])
        residual = q[cell] - p[cell]
        for i in range(d):
            sums[d, i] += residual * design[cell, first + i]
            weighted = weight * design[cell, first + i]
            for j in range(d):
                if j <= i:
                    sums[i, j] += weighted * design[cell, first + j]
    for i in range(d):
        gradient[i] = sums[d, i]
        for j in range(d):
            if j <= i:
                hessian[i, j] = sums[i, j]


@subroutine
def _inverse_root(pivot: Any, diagonal: Any) -> Any:
    """Return 1/√|pivot|, where a pivot counts as at least a tiny share of its diagonal entry."""
    return 1 / sqrt(maximum(abs(pivot), _LEAST_PIVOT * diagonal + _TINY))
