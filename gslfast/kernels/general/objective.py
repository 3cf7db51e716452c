"""The objective Σ Q − P log Q + penalty, and its gradient.

    log Q(x, y) = offset(x, y) + Σ_d u[x, d] v[d, y] + Σ_j cells[x, j, y] v[width + j, y]

with u[x] = (a, A, f, 1, Z) and v[:, y] = (1, W, g, b, B, c). A point holds the shared parameters, padded to
whole vectors, and then each row's own, which are the first entries of its u. Links say how the other
variables follow from the shared parameters. An axis of columns is padded and split into vectors too.
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import inlined, subroutine
from gslfast.kernels.lanes import LANES, lane_sum, splat, vectors

LEFT_OUT = -1e300  # the offset of an excluded cell, and of the padding


class Links(NamedTuple):
    """Each is the derivative of one variable of a line by one shared parameter. They are sorted by line."""

    first: np.ndarray  # (lines + 1,): where each line's begin
    variable: np.ndarray
    parameter: np.ndarray
    weight: np.ndarray
    partner: (
        np.ndarray
    )  # a parameter that multiplies the weight, or −1. A product has a link for each factor.


class Structure(NamedTuple):
    """What all tables of a model share."""

    rows: Links
    columns: Links
    cells: np.ndarray  # (n, j, vectors, LANES)
    own: int  # how many parameters each row has to itself
    shared: int
    scores: int  # where f begins in u, and g in v. The columns' variables begin there too.
    k: int


class Counts(NamedTuple):
    p: np.ndarray  # (n, vectors, LANES)
    offset: np.ndarray
    row_ridge: np.ndarray  # (n,): the penalty's curvature
    column_ridge: np.ndarray  # (vectors, LANES)


class State(NamedTuple):
    """At the point that was evaluated last."""

    u: np.ndarray  # (n, width)
    v: np.ndarray  # (width + j, vectors, LANES)
    q: np.ndarray
    by_u: np.ndarray  # the objective's derivatives
    by_v: np.ndarray


@subroutine
def evaluate(
    model: Structure, counts: Counts, state: State, point: np.ndarray, gradient: np.ndarray
) -> float:
    """The objective, which is infinite where log Q overflows."""
    _expand(model, state, point)
    p, offset, cells = vectors(counts.p), vectors(counts.offset), vectors(model.cells)
    u, v, q, ridge = state.u, vectors(state.v), vectors(state.q), vectors(counts.column_ridge)
    total, penalty = splat(0.0), 0.0
    for x in range(len(u)):
        for y in range(len(ridge)):
            log_q = offset[x, y]
            for d in range(len(v)):
                log_q += multiplier(u, cells, x, d, y) * v[d, y]
            q[x, y] = exp(log_q)
            total += q[x, y] - p[x, y] * log_q
    for d in range(model.scores, model.scores + model.k):
        for x in range(len(u)):
            penalty += 0.5 * counts.row_ridge[x] * u[x, d] * u[x, d]
        for y in range(len(ridge)):
            total += 0.5 * ridge[y] * v[d, y] * v[d, y]
    _differentiate(model, counts, state, point, 1.0, gradient)
    objective = lane_sum(total) + penalty
    return objective if objective > 0 else np.inf


@subroutine
def second_order(
    model: Structure, counts: Counts, state: State, point: np.ndarray, moved: np.ndarray, gradient: np.ndarray
) -> None:
    """The gradient that δf·δg brings, in a move from the point evaluated last. It spoils `state`."""
    u, v, q, moved_u, moved_v = state.u, vectors(state.v), vectors(state.q), state.by_u, vectors(state.by_v)
    _expand(model, state, moved)
    for d in range(model.scores, model.scores + model.k):
        for x in range(len(u)):
            moved_u[x, d] = u[x, d]
        for y in range(v.shape[1]):
            moved_v[d, y] = v[d, y]
    _expand(model, state, point)
    for x in range(len(u)):
        for y in range(v.shape[1]):
            product = splat(0.0)
            for d in range(model.scores, model.scores + model.k):
                product += (moved_u[x, d] - u[x, d]) * (moved_v[d, y] - v[d, y])
            q[x, y] *= product
    _differentiate(model, counts, state, point, 0.0, gradient)


@inlined
def multiplier(u: np.ndarray, cells: Any, x: int, d: int, y: int) -> Any:
    """What multiplies v[d] in a vector of row x's cells."""
    return splat(u[x, d]) if d < u.shape[1] else cells[x, d - u.shape[1], y]


@inlined
def slope(links: Links, link: int, point: np.ndarray) -> float:
    return links.weight[link] * (1.0 if links.partner[link] < 0 else point[links.partner[link]])


@subroutine
def _expand(model: Structure, state: State, point: np.ndarray) -> None:
    u, v, rows, columns = state.u, state.v, model.rows, model.columns
    own = len(point) - len(u) * model.own
    for x in range(len(u)):
        for d in range(model.scores + model.k):
            u[x, d] = point[own + x * model.own + d] if d < model.own else 0.0
        for link in range(rows.first[x], rows.first[x + 1]):
            share = 1.0 if rows.partner[link] < 0 else 0.5
            u[x, rows.variable[link]] += share * slope(rows, link, point) * point[rows.parameter[link]]
    for y in range(len(columns.first) - 1):
        for d in range(model.scores, len(v)):
            v[d, y // LANES, y % LANES] = 0.0
        for link in range(columns.first[y], columns.first[y + 1]):
            value = columns.weight[link] * point[columns.parameter[link]]
            v[columns.variable[link], y // LANES, y % LANES] += value


@subroutine
def _differentiate(
    model: Structure, counts: Counts, state: State, point: np.ndarray, share: float, gradient: np.ndarray
) -> None:
    """With `share` times P and the penalty."""
    p, cells, ridge = vectors(counts.p), vectors(model.cells), vectors(counts.column_ridge)
    u, v, q, by_v = state.u, vectors(state.v), vectors(state.q), vectors(state.by_v)
    for d in range(model.scores, len(v)):
        for y in range(len(ridge)):
            total = share * ridge[y] * v[d, y] if d < model.scores + model.k else splat(0.0)
            for x in range(len(u)):
                total += (q[x, y] - share * p[x, y]) * multiplier(u, cells, x, d, y)
            by_v[d, y] = total
    for x in range(len(u)):
        for d in range(model.scores + model.k):
            total = splat(0.0)
            for y in range(len(ridge)):
                total += (q[x, y] - share * p[x, y]) * v[d, y]
            pull = share * counts.row_ridge[x] * u[x, d] if d >= model.scores else 0.0
            state.by_u[x, d] = lane_sum(total) + pull

    by_u, rows, columns = state.by_u, model.rows, model.columns
    own = len(point) - len(by_u) * model.own
    for i in range(own):
        gradient[i] = 0.0
    for x in range(len(by_u)):
        for d in range(model.own):
            gradient[own + x * model.own + d] = by_u[x, d]
        for link in range(rows.first[x], rows.first[x + 1]):
            gradient[rows.parameter[link]] += slope(rows, link, point) * by_u[x, rows.variable[link]]
    for y in range(len(columns.first) - 1):
        for link in range(columns.first[y], columns.first[y + 1]):
            value = state.by_v[columns.variable[link], y // LANES, y % LANES]
            gradient[columns.parameter[link]] += columns.weight[link] * value
