"""Form and solve Newton's equations by a Cholesky factor that follows the structure of the model.

Each row's own parameters are eliminated first, and then each group's local ones. That leaves a dense system
in the shared parameters, so the cost is linear in the numbers of rows and of groups.
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.general.objective import NO_PARTNER, Counts, State, Structure, evaluate, slope
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import LANES, lane, lane_sum, splat, vectors

_PANEL = 48  # rows of the factor that stay in cache together


class System(NamedTuple):
    """Hold the Cholesky factor, with its diagonal inverted, and the room to make it in.

    A field whose name ends in `_vectors` is the memory of the one before, with its last axis split.
    """

    blocks: np.ndarray  # (n, variables, variables): each row's Hessian, and then the factor of its own part
    factor: np.ndarray  # (parameters, slots): the rows' own parameters, and then the linked ones in order
    factor_vectors: np.ndarray
    coupling: np.ndarray  # (variables, slots): the Hessian between one row's variables and linked parameters
    coupling_vectors: np.ndarray
    weights: np.ndarray  # (1, vectors, LANES): those of one row's cells
    column_blocks: np.ndarray  # (len(v), len(v), vectors, LANES): each column's Hessian
    solution: np.ndarray  # (1, slots)
    solution_vectors: np.ndarray


class Curvature(NamedTuple):
    """Say which matrix a step uses."""

    damping: float  # this multiple of each parameter's mass is added to the diagonal
    blend: float  # this multiple of each cell's weight at a perfect fit is added to its weight
    exactness: float  # 1 for the Hessian, and 0 for the Gauss-Newton matrix, which cannot be indefinite


@kernel
def information(
    model: Structure, counts: Counts, state: State, system: System, point: np.ndarray, damping: np.ndarray
) -> None:
    """Leave in `system` the Fisher information under the weights Q + P, reduced to the shared parameters."""
    evaluate(model, counts, state, point, np.empty(len(point)))
    _eliminate(model, counts, state, system, point, damping, Curvature(1.0, 1.0, 0.0))


@subroutine
def factorise(
    model: Structure,
    counts: Counts,
    state: State,
    system: System,
    point: np.ndarray,
    masses: np.ndarray,
    curvature: Curvature,
) -> bool:
    """Leave in `system` the Cholesky factor of the damped Hessian, and say whether it is positive definite.

    `point` must be the one evaluated last. `masses` scale the damping of each parameter.
    """
    if not _eliminate(model, counts, state, system, point, masses, curvature):
        return False
    first_slot = _padded(model.local)
    base = len(system.factor) - system.factor.shape[1]
    return _cholesky(system, base, first_slot, first_slot + model.shared)


@subroutine
def solve(model: Structure, system: System, gradient: np.ndarray, step: np.ndarray) -> None:
    """Solve the factorised Newton equations for this gradient, and write the solution to `step`."""
    factor, blocks = vectors(system.factor_vectors), system.blocks
    work, work_vectors = system.solution[0], vectors(system.solution_vectors)
    own = model.own
    first_own = len(model.slot)
    stride = _padded(model.local)
    top = len(blocks) * own  # the factor's first row for a linked parameter
    groups = len(model.first_rows) - 1
    shared_base = first_own - len(work)  # a slot's parameter, less the slot
    for i in range(len(step)):
        step[i] = gradient[i]

    for i in range(stride, len(work)):
        work[i] = gradient[shared_base + i]
    for group in range(groups):
        for i in range(stride):
            work[i] = gradient[group * stride + i]
        for x in range(model.first_rows[group], model.first_rows[group + 1]):
            _forward(blocks[x], own, step, first_own + x * own)
            for row in range(x * own, (x + 1) * own):
                for j in range(len(work_vectors)):
                    work_vectors[j] -= step[first_own + row] * factor[row, j]
        _forward_linked(system, top, group * stride, 0, model.local, step)
    _forward_linked(system, top, shared_base, stride, stride + model.shared, step)

    for j in range(len(work_vectors)):
        work_vectors[j] = splat(0.0)
    _backward_linked(system, top, shared_base, stride, stride + model.shared, step)
    for group in range(groups):
        for i in range(stride):
            work[i] = 0.0
        _backward_linked(system, top, group * stride, 0, model.local, step)
        for x in range(model.first_rows[group], model.first_rows[group + 1]):
            for row in range(x * own, (x + 1) * own):
                step[first_own + row] -= _dot(factor, row, work_vectors, 0)
            _backward(blocks[x], own, step, first_own + x * own)


@subroutine
def solve_rows(
    model: Structure, counts: Counts, state: State, system: System, gradient: np.ndarray, step: np.ndarray
) -> None:
    """Find each row's Newton step in its own parameters, at the point evaluated last. The factor is kept."""
    weight, v, block = vectors(state.weight), vectors(state.v), system.coupling
    first_own = len(model.slot)
    for i in range(first_own):
        step[i] = 0.0
    for x in range(len(weight)):
        first = first_own + x * model.own
        for d in range(model.own):
            for e in range(d + 1):
                total = splat(0.0)
                for y in range(weight.shape[1]):
                    total += weight[x, y] * v[d, y] * v[e, y]
                block[d, e] = lane_sum(total)
            block[d, d] += 1e-12 * (block[d, d] + block[0, 0])
            if d >= model.scores:
                block[d, d] += counts.row_ridge[x]
            step[first + d] = gradient[first + d]
        _factor_block(block, model.own)
        _forward(block, model.own, step, first)
        _backward(block, model.own, step, first)


@subroutine
def _padded(count: int) -> int:
    """Round a count up to a whole number of vectors."""
    return (count + LANES - 1) // LANES * LANES


@subroutine
def _eliminate(
    model: Structure,
    counts: Counts,
    state: State,
    system: System,
    point: np.ndarray,
    masses: np.ndarray,
    curvature: Curvature,
) -> bool:
    """Eliminate the rows' own and the groups' local parameters, and say whether all pivots were positive.

    That leaves the Schur complement in the shared parameters in `system.factor`. Each symmetric term is added
    to the linked parameters' matrix just once, on either side of its diagonal.
    """
    top = len(state.u) * model.own
    stride = _padded(model.local)
    _clear(model, counts, system, top)
    for group in range(len(model.first_rows) - 1):
        first_row, last_row = model.first_rows[group], model.first_rows[group + 1]
        for x in range(first_row, last_row):
            _weigh_row(model, counts, state, system, x, curvature.blend)
            _couple_columns(model, state, system, x, curvature.exactness)
            _couple_cells(model, state, system, point, x, curvature.exactness)
            _couple_row(model, state, system, point, x, curvature.exactness)
            if not _eliminate_row(model, system, masses, x, curvature.damping):
                return False
        base = top + group * stride
        _move_local_columns(model, system, base)
        _symmetrise(system, masses, curvature.damping, top, base, 0, model.local)
        _subtract_rows(system, first_row * model.own, last_row * model.own, base, 0, model.local)
        if not _cholesky(system, base, 0, model.local):
            return False
    base = len(system.factor) - system.factor.shape[1]
    _add_columns(model, system, top)
    _symmetrise(system, masses, curvature.damping, top, base, stride, stride + model.shared)
    _subtract_rows(system, 0, base + stride, base, stride, stride + model.shared)
    return True


@subroutine
def _clear(model: Structure, counts: Counts, system: System, top: int) -> None:
    """Zero the linked parameters' matrix, and start the columns' blocks at the penalty's curvature."""
    factor, columns = vectors(system.factor_vectors), vectors(system.column_blocks)
    for i in range(top, len(factor)):
        for j in range(factor.shape[1]):
            factor[i, j] = splat(0.0)
    for d in range(model.scores, len(columns)):
        for e in range(model.scores, d + 1):
            is_penalised = d == e and d < model.scores + model.k
            for y in range(columns.shape[2]):
                columns[d, e, y] = vectors(counts.column_ridge)[y] if is_penalised else splat(0.0)


@subroutine
def _weigh_row(model: Structure, counts: Counts, state: State, system: System, x: int, blend: float) -> None:
    """Fill in the weights and the block of row x, and add its share of the columns' blocks."""
    p, u, v = vectors(counts.p), state.u, vectors(state.v)
    weights, columns, block = vectors(system.weights), vectors(system.column_blocks), system.blocks[x]
    for y in range(p.shape[1]):
        weight = vectors(state.weight)[x, y]
        if blend:
            weight += blend * p[x, y] / (1 + counts.dispersion[0] * p[x, y])
        weights[0, y] = weight
        for d in range(model.scores, len(v)):
            for e in range(model.scores, d + 1):
                columns[d, e, y] += weight * (u[x, d] * u[x, e])
    for d in range(len(block)):
        for e in range(d + 1):
            total = splat(0.0)
            for y in range(p.shape[1]):
                total += weights[0, y] * v[d, y] * v[e, y]
            block[d, e] = block[e, d] = lane_sum(total)
        if d >= model.scores:
            block[d, d] += counts.row_ridge[x]


@subroutine
def _couple_columns(model: Structure, state: State, system: System, x: int, exactness: float) -> None:
    """Start `coupling` with the Hessian between the variables of row x and the columns' parameters."""
    coupling, coupling_vectors, links = system.coupling, vectors(system.coupling_vectors), model.columns
    for d in range(len(coupling)):
        for j in range(coupling_vectors.shape[1]):
            coupling_vectors[d, j] = splat(0.0)
    for y in range(len(links.parameter)):
        vector, place = y // LANES, y % LANES
        weight = system.weights[0, vector, place]
        residual = exactness * state.residual[x, vector, place]
        for link in range(len(links.variable)):
            slot, e = model.slot[links.parameter[y, link]], links.variable[link]
            product = links.weight[y, link] * weight * state.u[x, e]
            for d in range(len(coupling)):
                coupling[d, slot] += product * state.v[d, vector, place]
            if e < len(coupling):
                coupling[e, slot] += links.weight[y, link] * residual


@subroutine
def _couple_cells(
    model: Structure, state: State, system: System, point: np.ndarray, x: int, exactness: float
) -> None:
    """Add the Hessian's entries that involve a parameter linked to a cell of row x."""
    cells, columns, slots = model.cells, model.columns, model.slot
    coupling, factor = system.coupling, system.factor
    top, m = len(state.u) * model.own, len(columns.parameter)
    for y in range(m):
        cell = x * m + y
        vector, place = y // LANES, y % LANES
        for link in range(len(cells.variable)):
            parameter, own_slope = cells.parameter[cell, link], slope(cells, cell, link, point)
            row, slot = top + parameter, slots[parameter]
            product = own_slope * system.weights[0, vector, place]
            for d in range(len(coupling)):
                coupling[d, slot] += product * state.v[d, vector, place]
            for other in range(len(columns.variable)):
                other_slope = columns.weight[y, other] * state.u[x, columns.variable[other]]
                factor[row, slots[columns.parameter[y, other]]] += product * other_slope
            for other in range(link):
                factor[row, slots[cells.parameter[cell, other]]] += product * slope(cells, cell, other, point)
            factor[row, slot] += 0.5 * product * own_slope
            if cells.partner[cell, link] != NO_PARTNER:
                residual = exactness * state.residual[x, vector, place]
                factor[row, slots[cells.partner[cell, link]]] += 0.5 * cells.weight[cell, link] * residual


@subroutine
def _couple_row(
    model: Structure, state: State, system: System, point: np.ndarray, x: int, exactness: float
) -> None:
    """Add the Hessian of the parameters that the scores of row x are linked to."""
    coupling, coupling_vectors = system.coupling, vectors(system.coupling_vectors)
    factor, links = vectors(system.factor_vectors), model.rows
    top = len(state.u) * model.own
    for link in range(len(links.variable)):
        slot, own_slope = model.slot[links.parameter[x, link]], slope(links, x, link, point)
        for d in range(len(coupling)):
            share = 1.0 if d < model.own else 0.5  # two linked variables meet twice
            coupling[d, slot] += share * own_slope * system.blocks[x, links.variable[link], d]
    for link in range(len(links.variable)):
        row = top + links.parameter[x, link]
        d = links.variable[link]
        own_slope = slope(links, x, link, point)
        for j in range(factor.shape[1]):
            factor[row, j] += own_slope * coupling_vectors[d, j]
        if links.partner[x, link] != NO_PARTNER:
            slot = model.slot[links.partner[x, link]]
            system.factor[row, slot] += 0.5 * exactness * links.weight[x, link] * state.by_u[x, d]


@subroutine
def _eliminate_row(model: Structure, system: System, masses: np.ndarray, x: int, damping: float) -> bool:
    """Write the Cholesky factor's rows for the own parameters of row x, and say whether that succeeded.

    It fails if that row's damped block is not positive definite.
    """
    block, factor = system.blocks[x], vectors(system.factor_vectors)
    first = x * model.own
    for d in range(model.own):
        block[d, d] += damping * masses[len(model.slot) + first + d]
    if not _factor_block(block, model.own):
        return False
    for d in range(model.own):
        for j in range(factor.shape[1]):
            rest = vectors(system.coupling_vectors)[d, j]
            for e in range(d):
                rest -= block[d, e] * factor[first + e, j]
            factor[first + d, j] = rest * block[d, d]
    return True


@subroutine
def _add_columns(model: Structure, system: System, top: int) -> None:
    """Add the columns' blocks to the shared parameters' matrix."""
    links = model.columns
    for y in range(len(links.parameter)):
        for link in range(len(links.variable)):
            for other in range(len(links.variable)):
                d, e = links.variable[link], links.variable[other]
                value = system.column_blocks[max(d, e), min(d, e), y // LANES, y % LANES]
                value *= 0.5 * links.weight[y, link] * links.weight[y, other]
                system.factor[top + links.parameter[y, link], model.slot[links.parameter[y, other]]] += value


@subroutine
def _move_local_columns(model: Structure, system: System, base: int) -> None:
    """Move what the shared rows hold in the local slots into the group's own rows, which begin at `base`."""
    factor, stride = system.factor, _padded(model.local)
    shared_base = len(factor) - factor.shape[1]
    for i in range(model.local):
        for j in range(stride, stride + model.shared):
            factor[base + i, j] += factor[shared_base + j, i]
            factor[shared_base + j, i] = 0.0


# In what follows, the parameter in slot i has the row base + i of the factor.


@subroutine
def _symmetrise(
    system: System, masses: np.ndarray, damping: float, top: int, base: int, first: int, last: int
) -> None:
    """Add the transpose and the damping to the upper triangle of the slots from `first` to `last`."""
    factor = system.factor
    for i in range(first, last):
        for j in range(i, last):
            factor[base + i, j] += factor[base + j, i]
        factor[base + i, i] += damping * masses[base - top + i]


@subroutine
def _subtract_rows(system: System, first_row: int, last_row: int, base: int, first: int, last: int) -> None:
    """Subtract the products of finished rows of the factor from the slots from `first` to `last`."""
    for panel in range(first_row, last_row, _PANEL):
        for i in range(first, last, 4):
            _subtract_from_four(system, panel, min(panel + _PANEL, last_row), base, i)


@subroutine
def _cholesky(system: System, base: int, first: int, last: int) -> bool:
    """Finish the factor for the slots from `first` to `last`, and say whether all pivots are positive."""
    factor, wide = system.factor, vectors(system.factor_vectors)
    for panel in range(first, last, _PANEL):
        for four in range(panel, last, 4):
            _subtract_from_four(system, base + panel, base + min(four, panel + _PANEL), base, four)
            for i in range(four, min(four + 4, panel + _PANEL, last)):
                pivot = factor[base + i, i]
                for earlier in range(base + four, base + i):
                    pivot -= factor[earlier, i] * factor[earlier, i]
                if not pivot > 0:
                    return False
                inverse = 1 / np.sqrt(pivot)
                for j in range(i // LANES, wide.shape[1]):
                    rest = wide[base + i, j]
                    for earlier in range(base + four, base + i):
                        rest -= factor[earlier, i] * wide[earlier, j]
                    wide[base + i, j] = rest * inverse
                for j in range(i // LANES * LANES, i):
                    factor[base + i, j] = 0.0
                factor[base + i, i] = inverse
    return True


@subroutine
def _subtract_from_four(system: System, first_row: int, last_row: int, base: int, i: int) -> None:
    """Subtract the products of finished rows of the factor from the slots i to i + 3."""
    factor, wide = system.factor, vectors(system.factor_vectors)
    row = base + i
    for j in range(i // LANES, wide.shape[1]):
        one, two, three, four = wide[row, j], wide[row + 1, j], wide[row + 2, j], wide[row + 3, j]
        for earlier in range(first_row, last_row):
            across = wide[earlier, j]
            one -= factor[earlier, i] * across
            two -= factor[earlier, i + 1] * across
            three -= factor[earlier, i + 2] * across
            four -= factor[earlier, i + 3] * across
        wide[row, j], wide[row + 1, j], wide[row + 2, j], wide[row + 3, j] = one, two, three, four


@subroutine
def _forward_linked(system: System, top: int, shift: int, first: int, last: int, step: np.ndarray) -> None:
    """Substitute forwards through the slots from `first` to `last`. Slot i is the parameter shift + i."""
    factor, work = vectors(system.factor_vectors), vectors(system.solution_vectors)
    for i in range(first, last):
        row = top + shift + i
        value = lane(work[i // LANES], i % LANES) * system.factor[row, i]
        step[shift + i] = value
        for j in range(i // LANES, len(work)):
            work[j] -= value * factor[row, j]


@subroutine
def _backward_linked(system: System, top: int, shift: int, first: int, last: int, step: np.ndarray) -> None:
    """Substitute backwards through the slots from `first` to `last`. Slot i is the parameter shift + i."""
    factor, work = vectors(system.factor_vectors), vectors(system.solution_vectors)
    for i in range(last - 1, first - 1, -1):
        row = top + shift + i
        value = (step[shift + i] - _dot(factor, row, work, i // LANES)) * system.factor[row, i]
        step[shift + i] = system.solution[0, i] = value


@subroutine
def _dot(factor: Any, row: int, other: Any, first: int) -> float:
    """Return the inner product of a row of the factor with `other`, from their vector number `first` on."""
    total = splat(0.0)
    for j in range(first, len(other)):
        total += factor[row, j] * other[j]
    return lane_sum(total)


@subroutine
def _factor_block(block: np.ndarray, size: int) -> bool:
    """Overwrite a block with its lower Cholesky factor, and say whether it is positive definite.

    The factor's diagonal is stored as reciprocals.
    """
    for d in range(size):
        for e in range(d + 1):
            rest = block[d, e]
            for earlier in range(e):
                rest -= block[d, earlier] * block[e, earlier]
            if e < d:
                block[d, e] = rest * block[e, e]
            elif rest > 0:
                block[d, d] = 1 / np.sqrt(rest)
            else:
                return False
    return True


@subroutine
def _forward(block: np.ndarray, size: int, values: np.ndarray, first: int) -> None:
    """Solve L z = values[first : first + size] in place, where `block` is L from `_factor_block`."""
    for d in range(size):
        for e in range(d):
            values[first + d] -= block[d, e] * values[first + e]
        values[first + d] *= block[d, d]


@subroutine
def _backward(block: np.ndarray, size: int, values: np.ndarray, first: int) -> None:
    """Solve Lᵀ z = values[first : first + size] in place, where `block` is L from `_factor_block`."""
    for d in range(size - 1, -1, -1):
        for e in range(d + 1, size):
            values[first + d] -= block[e, d] * values[first + e]
        values[first + d] *= block[d, d]
