"""Newton's equations. Each row's own parameters are eliminated, which leaves a dense system in the shared."""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.general.objective import Counts, State, Structure, evaluate, multiplier, slope
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import LANES, lane, lane_sum, splat, vectors

_PANEL = 48  # rows of the factor that stay in cache together


class System(NamedTuple):
    """The Cholesky factor, and the room to make it in."""

    blocks: np.ndarray  # (n, variables, variables): each row's Hessian, and then the factor of its own part
    # (n·own + padded, padded): a row for each eliminated parameter, and then the shared ones' upper triangle
    factor: np.ndarray
    factor_vectors: np.ndarray  # the same memory, as (rows, vectors, LANES)
    coupling: np.ndarray  # (variables, padded): between one row's variables and the shared parameters
    coupling_vectors: np.ndarray
    weighted: np.ndarray  # like v: the weight of one row's cells times each multiplier
    column_blocks: np.ndarray  # (len(v), len(v), vectors, LANES)
    solution: np.ndarray  # (1, padded)
    solution_vectors: np.ndarray


@kernel
def information(
    model: Structure, counts: Counts, state: State, system: System, point: np.ndarray, damping: np.ndarray
) -> None:
    """Leave in `system` the Fisher information under the weights Q + P, with the rows' own eliminated."""
    evaluate(model, counts, state, point, np.empty(len(point)))
    eliminate(model, counts, state, system, point, damping, 1.0, 1.0, 0.0)


@subroutine
def eliminate(
    model: Structure,
    counts: Counts,
    state: State,
    system: System,
    point: np.ndarray,
    scale: np.ndarray,
    damping: float,
    blend: float,
    exactness: float,
) -> bool:
    """Form the Schur complement, if the rows' blocks are positive definite.

    Cells weigh Q + blend·P. `exactness` is 1 for the Hessian and 0 for the Fisher information.
    """
    factor, wide, columns = system.factor, vectors(system.factor_vectors), vectors(system.column_blocks)
    n, padded = len(state.u), factor.shape[1]
    top = n * model.own
    for i in range(top, len(wide)):
        for j in range(wide.shape[1]):
            wide[i, j] = splat(0.0)
    for d in range(model.scores, len(columns)):
        for e in range(model.scores, d + 1):
            for y in range(columns.shape[2]):
                penalised = d == e and d < model.scores + model.k
                columns[d, e, y] = vectors(counts.column_ridge)[y] if penalised else splat(0.0)

    # Half of each symmetric term goes into the whole square, which is then added to its transpose.
    for x in range(n):
        _weigh_row(model, counts, state, system, x, blend)
        _couple_row(model, counts, state, system, point, x, exactness)
        block = system.blocks[x]
        for d in range(model.own):
            block[d, d] += damping * scale[padded + x * model.own + d]
        if not _factor_block(block, model.own):
            return False
        for d in range(model.own):
            row = x * model.own + d
            for j in range(wide.shape[1]):
                rests = vectors(system.coupling_vectors)[d, j]
                for e in range(d):
                    rests -= block[d, e] * wide[row - d + e, j]
                wide[row, j] = rests * block[d, d]
    _add_columns(model, system, top)
    for i in range(model.shared):
        for j in range(i, model.shared):
            factor[top + i, j] += factor[top + j, i]
        factor[top + i, i] += damping * scale[i]
    for first in range(0, top, _PANEL):
        for i in range(0, model.shared, 4):
            _subtract_from_four(factor, wide, first, min(first + _PANEL, top), top, i)
    return True


@subroutine
def factorise(model: Structure, system: System) -> bool:
    """Overwrite the Schur complement with its factor, whose diagonal is inverted, if it has one."""
    factor, wide = system.factor, vectors(system.factor_vectors)
    top = len(factor) - factor.shape[1]
    for first in range(0, model.shared, _PANEL):
        for four in range(first, model.shared, 4):
            _subtract_from_four(factor, wide, top + first, top + min(four, first + _PANEL), top, four)
            for i in range(four, min(four + 4, first + _PANEL, model.shared)):
                pivot = factor[top + i, i]
                for earlier in range(top + four, top + i):
                    pivot -= factor[earlier, i] * factor[earlier, i]
                if not pivot > 0:
                    return False
                inverse = 1 / np.sqrt(pivot)
                for j in range(i // LANES, wide.shape[1]):
                    rest = wide[top + i, j]
                    for earlier in range(top + four, top + i):
                        rest -= factor[earlier, i] * wide[earlier, j]
                    wide[top + i, j] = rest * inverse
                for j in range(i // LANES * LANES, i):
                    factor[top + i, j] = 0.0
                factor[top + i, i] = inverse
    return True


@subroutine
def solve(model: Structure, system: System, gradient: np.ndarray, step: np.ndarray) -> None:
    factor, wide, blocks, own = system.factor, vectors(system.factor_vectors), system.blocks, model.own
    shared, shared_wide = system.solution[0], vectors(system.solution_vectors)
    padded, top = len(shared), len(blocks) * own
    for i in range(len(step)):
        step[i] = gradient[i]
    for i in range(padded):
        shared[i] = gradient[i]
    for x in range(len(blocks)):
        _forward(blocks[x], own, step, padded + x * own)
    for row in range(top):
        for j in range(len(shared_wide)):
            shared_wide[j] -= step[padded + row] * wide[row, j]
    for i in range(model.shared):
        step[i] = rest = lane(shared_wide[i // LANES], i % LANES) * factor[top + i, i]
        for j in range(i // LANES, len(shared_wide)):
            shared_wide[j] -= rest * wide[top + i, j]
    for j in range(len(shared_wide)):
        shared_wide[j] = splat(0.0)
    for i in range(model.shared - 1, -1, -1):
        step[i] = shared[i] = (step[i] - _dot(wide, top + i, shared_wide, i // LANES)) * factor[top + i, i]
    for row in range(top):
        step[padded + row] -= _dot(wide, row, shared_wide, 0)
    for x in range(len(blocks)):
        _backward(blocks[x], own, step, padded + x * own)


@subroutine
def solve_rows(
    model: Structure, counts: Counts, state: State, system: System, gradient: np.ndarray, step: np.ndarray
) -> None:
    """Each row's Newton step in its own parameters, at the point evaluated last. The factor is left alone."""
    q, v, block, padded = vectors(state.q), vectors(state.v), system.coupling, system.factor.shape[1]
    for i in range(padded):
        step[i] = 0.0
    for x in range(len(q)):
        at = padded + x * model.own
        for d in range(model.own):
            for e in range(d + 1):
                total = splat(0.0)
                for y in range(q.shape[1]):
                    total += q[x, y] * v[d, y] * v[e, y]
                block[d, e] = lane_sum(total)
            block[d, d] += 1e-12 * (block[d, d] + block[0, 0]) + counts.row_ridge[x] * (d >= model.scores)
            step[at + d] = gradient[at + d]
        _factor_block(block, model.own)
        _forward(block, model.own, step, at)
        _backward(block, model.own, step, at)


@subroutine
def _factor_block(block: np.ndarray, size: int) -> bool:
    """Cholesky's lower factor in place, with its diagonal inverted, if there is one."""
    for d in range(size):
        for e in range(d + 1):
            rest = block[d, e]
            for earlier in range(e):
                rest -= block[d, earlier] * block[e, earlier]
            if e == d and not rest > 0:
                return False
            block[d, e] = 1 / np.sqrt(rest) if e == d else rest * block[e, e]
    return True


@subroutine
def _forward(block: np.ndarray, size: int, values: np.ndarray, at: int) -> None:
    for d in range(size):
        for e in range(d):
            values[at + d] -= block[d, e] * values[at + e]
        values[at + d] *= block[d, d]


@subroutine
def _backward(block: np.ndarray, size: int, values: np.ndarray, at: int) -> None:
    for d in range(size - 1, -1, -1):
        for e in range(d + 1, size):
            values[at + d] -= block[e, d] * values[at + e]
        values[at + d] *= block[d, d]


@subroutine
def _weigh_row(model: Structure, counts: Counts, state: State, system: System, x: int, blend: float) -> None:
    """Row x's block, and its share of the columns' blocks."""
    p, q, v, cells = vectors(counts.p), vectors(state.q), vectors(state.v), vectors(model.cells)
    weighted, columns, block = vectors(system.weighted), vectors(system.column_blocks), system.blocks[x]
    for y in range(p.shape[1]):
        weighted[0, y] = weight = q[x, y] + blend * p[x, y]
        for d in range(model.scores, len(v)):
            weighted[d, y] = product = weight * multiplier(state.u, cells, x, d, y)
            for e in range(model.scores, d + 1):
                columns[d, e, y] += product * multiplier(state.u, cells, x, e, y)
    for d in range(len(block)):
        for e in range(d + 1):
            total = splat(0.0)
            for y in range(p.shape[1]):
                total += weighted[0, y] * v[d, y] * v[e, y]
            block[d, e] = block[e, d] = lane_sum(total)
        if d >= model.scores:
            block[d, d] += counts.row_ridge[x]


@subroutine
def _couple_row(
    model: Structure,
    counts: Counts,
    state: State,
    system: System,
    point: np.ndarray,
    x: int,
    exactness: float,
) -> None:
    """Fill `coupling` for row x, and add what comes of its linked scores to the shared parameters' square."""
    coupling, factor, rows, columns, v = system.coupling, system.factor, model.rows, model.columns, state.v
    wide, across = vectors(system.factor_vectors), vectors(system.coupling_vectors)
    variables, top = len(coupling), len(state.u) * model.own
    for d in range(variables):
        for j in range(across.shape[1]):
            across[d, j] = splat(0.0)
    for y in range(len(columns.first) - 1):
        vector, place = y // LANES, y % LANES
        residual = exactness * (state.q[x, vector, place] - counts.p[x, vector, place])
        for link in range(columns.first[y], columns.first[y + 1]):
            i, e, weight = columns.parameter[link], columns.variable[link], columns.weight[link]
            product = weight * system.weighted[e, vector, place]
            for d in range(variables):
                coupling[d, i] += product * v[d, vector, place]
            if e < variables:
                coupling[e, i] += weight * residual
    for link in range(rows.first[x], rows.first[x + 1]):
        weight = slope(rows, link, point)
        for d in range(variables):
            share = 1.0 if d < model.own else 0.5
            coupling[d, rows.parameter[link]] += share * weight * system.blocks[x, rows.variable[link], d]
    for link in range(rows.first[x], rows.first[x + 1]):
        row, d, weight = top + rows.parameter[link], rows.variable[link], slope(rows, link, point)
        for j in range(across.shape[1]):
            wide[row, j] += weight * across[d, j]
        if rows.partner[link] >= 0:
            factor[row, rows.partner[link]] += 0.5 * exactness * rows.weight[link] * state.by_u[x, d]


@subroutine
def _add_columns(model: Structure, system: System, top: int) -> None:
    links = model.columns
    for y in range(len(links.first) - 1):
        for link in range(links.first[y], links.first[y + 1]):
            for other in range(links.first[y], links.first[y + 1]):
                d, e = links.variable[link], links.variable[other]
                value = system.column_blocks[max(d, e), min(d, e), y // LANES, y % LANES]
                value *= 0.5 * links.weight[link] * links.weight[other]
                system.factor[top + links.parameter[link], links.parameter[other]] += value


@subroutine
def _subtract_from_four(factor: np.ndarray, wide: Any, first: int, last: int, top: int, i: int) -> None:
    """Take the products of the factor's rows `first` to `last` from the shared rows i to i + 3."""
    row = top + i
    for j in range(i // LANES, wide.shape[1]):
        one, two, three, four = wide[row, j], wide[row + 1, j], wide[row + 2, j], wide[row + 3, j]
        for earlier in range(first, last):
            across = wide[earlier, j]
            one -= factor[earlier, i] * across
            two -= factor[earlier, i + 1] * across
            three -= factor[earlier, i + 2] * across
            four -= factor[earlier, i + 3] * across
        wide[row, j], wide[row + 1, j], wide[row + 2, j], wide[row + 3, j] = one, two, three, four


@subroutine
def _dot(wide: Any, row: int, other: Any, first: int) -> float:
    total = splat(0.0)
    for j in range(first, len(other)):
        total += wide[row, j] * other[j]
    return lane_sum(total)
