"""Evaluate the penalised loss of one dense table, and its gradient.

    log Q(x, y) = offset(x, y) + cell(x, y) + Σ_d u[x, d] v[d, y]

with u[x] = (a, A, f, 1, Z) and v[:, y] = (1, W, g, b, B). Each row has the first entries of its u to itself.
`Links` say how the other variables follow from the remaining parameters.

A point holds the parameters that are local to each group of rows, then the shared ones, then each row's own.
Each group's parameters, the shared ones and every axis of columns are padded to whole vectors.
"""

import math
from typing import NamedTuple

import numpy as np

from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import inlined, subroutine
from gslfast.kernels.lanes import LANES, lane_sum, splat, vectors

LEFT_OUT = -1e300  # the offset of an excluded cell, and of the padding
NO_PARTNER = -1


class Links(NamedTuple):
    """List the derivatives of the variables of each row, column or cell by the parameters.

    A product of two parameters has a link for each, with the other as its partner.
    """

    variable: np.ndarray  # (links,): the place in u or v; unused for cells
    parameter: np.ndarray  # (lines, links)
    weight: np.ndarray
    partner: np.ndarray  # a parameter that multiplies the weight, or NO_PARTNER


class Structure(NamedTuple):
    """Hold what all the tables of a model share."""

    rows: Links
    columns: Links  # these reach only shared parameters, and have no partners
    cells: Links  # row by row
    first_rows: np.ndarray  # (groups + 1,): where each group of rows begins
    slot: np.ndarray  # each linked parameter's column in the Cholesky factor: a group's local, then shared
    own: int  # how many parameters each row has to itself
    local: int  # how many each group has
    shared: int
    scores: int  # where f begins in u, and g in v. The columns' free variables begin there too.
    k: int


class Counts(NamedTuple):
    """Hold one table, or a stack of them along a first axis."""

    p: np.ndarray  # (n, vectors, LANES)
    offset: np.ndarray
    row_ridge: np.ndarray  # (n,): the penalty's curvature
    column_ridge: np.ndarray  # (vectors, LANES)
    dispersion: np.ndarray  # (1,): in the units of p, and 0 for the Poisson loss


class State(NamedTuple):
    """Hold the variables and derivatives at the point that was evaluated last."""

    u: np.ndarray  # (n, variables)
    v: np.ndarray  # (variables, vectors, LANES)
    cell: np.ndarray  # (n, vectors, LANES)
    residual: np.ndarray  # the first derivative of each cell's loss by its log Q
    weight: np.ndarray  # the second
    by_u: np.ndarray  # the objective's derivatives
    by_v: np.ndarray


@subroutine
def evaluate(
    model: Structure, counts: Counts, state: State, point: np.ndarray, gradient: np.ndarray
) -> float:
    """Return the objective plus `least_loss`, or infinity if log Q overflows, and fill in the gradient."""
    _expand(model, state, point)
    offset, cell, v = vectors(counts.offset), vectors(state.cell), vectors(state.v)
    log_q = vectors(state.weight)  # until the loss puts the weights there
    for x in range(len(log_q)):
        for y in range(log_q.shape[1]):
            total = offset[x, y] + cell[x, y]
            for d in range(len(v)):
                total += state.u[x, d] * v[d, y]
            log_q[x, y] = total
    if counts.dispersion[0] > 0:
        loss = _negative_binomial_loss(counts, state)
    else:
        loss = _poisson_loss(counts, state)
    _differentiate(model, counts, state, point, 1.0, gradient)
    objective = loss + _penalty(model, counts, state)
    return objective if objective > 0 else np.inf


@subroutine
def least_loss(counts: Counts) -> float:
    """Return the loss that `evaluate` gives a perfect fit."""
    dispersion, total = counts.dispersion[0], 0.0
    for x in range(len(counts.p)):
        of_row = 0.0
        for y in range(counts.p.shape[1] * LANES):
            p = counts.p[x, y // LANES, y % LANES]
            if p > 0 and dispersion > 0:
                of_row += _negative_binomial_cell(p, math.log(p), dispersion, math.log(dispersion))[0]
            elif p > 0:
                of_row += p - p * math.log(p)
        total += of_row
    return total


@subroutine
def second_order(
    model: Structure, counts: Counts, state: State, point: np.ndarray, moved: np.ndarray, gradient: np.ndarray
) -> None:
    """Fill in the gradient due to the term δf·δg of log Q, for a move from `point` to `moved`.

    `point` must be the one evaluated last. The residuals and derivatives in `state` are overwritten.
    """
    u, v = state.u, vectors(state.v)
    moved_u, moved_v = state.by_u, vectors(state.by_v)
    residual, weight = vectors(state.residual), vectors(state.weight)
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
            residual[x, y] = weight[x, y] * product
    _differentiate(model, counts, state, point, 0.0, gradient)


@inlined
def slope(links: Links, line: int, link: int, point: np.ndarray) -> float:
    """Return the derivative of a link's variable by its parameter."""
    partner = links.partner[line, link]
    if partner == NO_PARTNER:
        return links.weight[line, link]
    return links.weight[line, link] * point[partner]


@inlined
def _contribution(links: Links, line: int, link: int, point: np.ndarray) -> float:
    """Return what a link adds to its variable. The two links of a product each add half of it."""
    value = slope(links, line, link, point) * point[links.parameter[line, link]]
    return value if links.partner[line, link] == NO_PARTNER else 0.5 * value


@subroutine
def _expand(model: Structure, state: State, point: np.ndarray) -> None:
    """Set the variables of the rows, the columns and the cells from the parameters."""
    u, v = state.u, state.v
    rows, columns, cells = model.rows, model.columns, model.cells
    first_own, m = len(model.slot), len(columns.parameter)
    for x in range(len(u)):
        for d in range(model.scores + model.k):
            u[x, d] = point[first_own + x * model.own + d] if d < model.own else 0.0
        for link in range(len(rows.variable)):
            u[x, rows.variable[link]] += _contribution(rows, x, link, point)
    for y in range(m):
        for d in range(model.scores, len(v)):
            v[d, y // LANES, y % LANES] = 0.0
        for link in range(len(columns.variable)):
            v[columns.variable[link], y // LANES, y % LANES] += _contribution(columns, y, link, point)
    if len(cells.variable):
        for x in range(len(u)):
            for y in range(m):
                total = 0.0
                for link in range(len(cells.variable)):
                    total += _contribution(cells, x * m + y, link, point)
                state.cell[x, y // LANES, y % LANES] = total


@subroutine
def _poisson_loss(counts: Counts, state: State) -> float:
    """Return Σ Q − P log Q from the log Q in `state.weight`, and fill in the residuals and weights."""
    p, residual, weight = vectors(counts.p), vectors(state.residual), vectors(state.weight)
    total = splat(0.0)
    for x in range(len(p)):
        for y in range(p.shape[1]):
            log_q = weight[x, y]
            q = exp(log_q)
            total += q - p[x, y] * log_q
            residual[x, y] = q - p[x, y]
            weight[x, y] = q
    return lane_sum(total)


@subroutine
def _negative_binomial_loss(counts: Counts, state: State) -> float:
    """Return the loss from the log Q in `state.weight`, and fill in the residuals and weights."""
    dispersion, total = counts.dispersion[0], 0.0
    log_dispersion = math.log(dispersion)
    for x in range(len(counts.p)):
        of_row = 0.0
        for y in range(counts.p.shape[1] * LANES):
            cell = x, y // LANES, y % LANES
            loss, state.residual[cell], state.weight[cell] = _negative_binomial_cell(
                counts.p[cell], state.weight[cell], dispersion, log_dispersion
            )
            of_row += loss
        total += of_row
    return total


@inlined
def _negative_binomial_cell(
    p: float, log_q: float, dispersion: float, log_dispersion: float
) -> tuple[float, float, float]:
    """Return (p + 1/dispersion) log(1 + dispersion · q) − p log q less a constant, and its two derivatives.

    The two forms avoid cancellation on either side of dispersion · q = 1, and the constant keeps both small.
    """
    size = 1 / dispersion
    log_product = log_q + log_dispersion
    if log_product < 0:
        q = math.exp(log_q)
        shrinkage = 1 / (1 + dispersion * q)
        shrunk_q = q * shrinkage
        loss = (p + size) * math.log1p(dispersion * q) - p * (log_q + max(log_dispersion, 0.0))
    else:
        inverse = math.exp(-log_product)
        shrinkage = inverse / (1 + inverse)
        shrunk_q = size / (1 + inverse)
        loss = (p + size) * math.log1p(inverse) + size * log_product + p * min(log_dispersion, 0.0)
    return loss, shrunk_q - p * shrinkage, shrunk_q * shrinkage * (1 + dispersion * p)


@subroutine
def _penalty(model: Structure, counts: Counts, state: State) -> float:
    """Return the ridge penalty on the scores f and g in `state`."""
    v, column_ridge = vectors(state.v), vectors(counts.column_ridge)
    of_rows, of_columns = 0.0, splat(0.0)
    for d in range(model.scores, model.scores + model.k):
        for x in range(len(state.u)):
            of_rows += counts.row_ridge[x] * state.u[x, d] * state.u[x, d]
        for y in range(len(column_ridge)):
            of_columns += column_ridge[y] * v[d, y] * v[d, y]
    return 0.5 * (of_rows + lane_sum(of_columns))


@subroutine
def _differentiate(
    model: Structure,
    counts: Counts,
    state: State,
    point: np.ndarray,
    penalty_share: float,
    gradient: np.ndarray,
) -> None:
    """Fill in the gradient that follows from the cells' residuals and from this share of the penalty."""
    residual, column_ridge = vectors(state.residual), vectors(counts.column_ridge)
    u, v, by_v = state.u, vectors(state.v), vectors(state.by_v)
    for d in range(model.scores, len(v)):
        share = penalty_share if d < model.scores + model.k else 0.0
        for y in range(len(column_ridge)):
            total = share * column_ridge[y] * v[d, y]
            for x in range(len(u)):
                total += residual[x, y] * u[x, d]
            by_v[d, y] = total
    for x in range(len(u)):
        for d in range(model.scores + model.k):
            total = splat(0.0)
            for y in range(len(column_ridge)):
                total += residual[x, y] * v[d, y]
            share = penalty_share if d >= model.scores else 0.0
            state.by_u[x, d] = lane_sum(total) + share * counts.row_ridge[x] * u[x, d]
    _apply_chain_rule(model, state, point, gradient)


@subroutine
def _apply_chain_rule(model: Structure, state: State, point: np.ndarray, gradient: np.ndarray) -> None:
    """Turn the derivatives by the variables into those by the parameters."""
    rows, columns, cells = model.rows, model.columns, model.cells
    first_own, n, m = len(model.slot), len(state.u), len(columns.parameter)
    for i in range(first_own):
        gradient[i] = 0.0
    for x in range(n):
        for d in range(model.own):
            gradient[first_own + x * model.own + d] = state.by_u[x, d]
        for link in range(len(rows.variable)):
            derivative = state.by_u[x, rows.variable[link]]
            gradient[rows.parameter[x, link]] += slope(rows, x, link, point) * derivative
    for y in range(m):
        for link in range(len(columns.variable)):
            derivative = state.by_v[columns.variable[link], y // LANES, y % LANES]
            gradient[columns.parameter[y, link]] += columns.weight[y, link] * derivative
    if len(cells.variable):
        for x in range(n):
            for y in range(m):
                cell, derivative = x * m + y, state.residual[x, y // LANES, y % LANES]
                for link in range(len(cells.variable)):
                    gradient[cells.parameter[cell, link]] += slope(cells, cell, link, point) * derivative
