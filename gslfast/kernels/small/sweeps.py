"""Improve many starts of a table in float32, one in each lane, by stepping rows and columns in turn.

A start's basin is known long before its optimum, so this has no joint Hessian, line search or stopping test.
Everything is relative to independence, θ = log Q/(P_X P_Y), and each line is scaled to a total of 1. So
float32 serves however light a line is.
"""

from typing import Any, NamedTuple

import numpy as np

from gslfast.kernels.exponential import bounded_exp
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import REGISTER_BYTES, aligned_zeros, maximum, minimum, register_vectors, registers

STARTS_PER_VECTOR = REGISTER_BYTES // 4
PLAIN_SWEEPS = 2  # this many first and last sweeps are not over-relaxed
DAMPING_DECAY = 0.6  # a cell weighs Q + damping·P, which holds back a step where Q is far too small
LEAST_DAMPING = 1e-4
MAX_RISE = 2.0  # the most that one step may add to any θ
LEAST_PIVOT = 1e-5  # relative to its diagonal entry


class Lines(NamedTuple):
    """Hold the rows of some tables, or their columns, with the parameters of each start."""

    target: np.ndarray  # (tables, lines, cells): P given the line
    exposure: np.ndarray  # the other marginal in kept cells, and 0 in excluded ones
    ridge: np.ndarray  # (tables, lines): the penalty's curvature over the line's mass
    points: np.ndarray  # (tables, vectors, lines, 1 + k, lanes): intercept and scores, updated in place


class Scratch(NamedTuple):
    """Hold the fitted cells and the Newton systems of one vector of starts."""

    q: np.ndarray  # (lines · cells, lanes)
    systems: np.ndarray  # (lines, d + 1, d, lanes): each Hessian's lower triangle, and then the gradient

    @classmethod
    def allocate(cls, n: int, m: int, k: int) -> "Scratch":
        """Return scratch space for sweeping n×m tables in k dimensions."""
        q = aligned_zeros((n * m, STARTS_PER_VECTOR), np.float32)
        systems = aligned_zeros((max(n, m), k + 2, k + 1, STARTS_PER_VECTOR), np.float32)
        return cls(q, systems)


@kernel
def sweep(
    rows: Lines,
    columns: Lines,
    scratch: Scratch,
    width: Any,
    sweeps: int,
    relaxation: float,
    halt: np.ndarray,
) -> None:
    """Give every row and then every column its own Newton step, `sweeps` times, and update `points` in place.

    Steps are over-relaxed by the factor `relaxation`. Each part of a step runs over all lines before the next
    begins, so the CPU overlaps their latencies. `step.py` explains `width`.
    """
    q, systems = register_vectors(scratch.q), register_vectors(scratch.systems)
    for table in range(len(rows.target)):
        for vector in range(rows.points.shape[1]):
            damping = 1.0
            for half in range(0 if halt[0] else 2 * sweeps):
                side, across = (columns, rows) if half % 2 else (rows, columns)
                own = register_vectors(side.points)[table, vector]
                other = register_vectors(across.points)[table, vector]
                plain = half < 2 * PLAIN_SWEEPS or half >= 2 * (sweeps - PLAIN_SWEEPS)
                max_length = np.float32(1.0 if plain else relaxation)
                _evaluate(side.exposure[table], own, other, q, width)
                _assemble(side.target[table], q, other, np.float32(damping + LEAST_DAMPING), systems, width)
                _step(systems, side.ridge[table], own, other, max_length, width)
                if half % 2:
                    damping *= DAMPING_DECAY


@subroutine
def _evaluate(exposure: Any, own: Any, other: Any, q: Any, width: Any) -> None:
    """Fill `q` with exposure · exp(θ) for every cell, from the parameters of this side and of the other."""
    lines, cells = exposure.shape
    for x in range(lines):
        for y in range(cells):
            theta = own[x, 0] + other[y, 0]
            for i in range(1, len(width)):
                theta += own[x, i] * other[y, i]
            q[x * cells + y] = exposure[x, y] * bounded_exp(theta)


@subroutine
def _assemble(target: Any, q: Any, other: Any, damping: Any, systems: Any, width: Any) -> None:
    """Fill `systems` with the gradient and the damped Hessian of each line in its own parameters."""
    lines, cells = target.shape
    d = len(width)
    zero = minimum(abs(q[0]), 0)
    sums = registers(d + 1, d, zero)
    for x in range(lines):
        for i in range(d + 1):
            for j in range(d):
                sums[i, j] = zero
        for y in range(cells):
            p = zero + target[x, y]
            weight = q[x * cells + y] + damping * p
            residual = q[x * cells + y] - p
            sums[0, 0] += weight
            sums[d, 0] += residual
            for i in range(1, d):
                weighted = weight * other[y, i]
                sums[i, 0] += weighted
                sums[d, i] += residual * other[y, i]
                for j in range(1, d):
                    if j <= i:
                        sums[i, j] += weighted * other[y, j]
        for i in range(d + 1):
            for j in range(d):
                if j <= i:
                    systems[x, i, j] = sums[i, j]


@subroutine
def _step(systems: Any, ridge: Any, own: Any, other: Any, max_length: Any, width: Any) -> None:
    """Solve each line's Newton system, with the ridge added, and move its parameters `own` in place.

    The step is `max_length` times Newton's, or shorter if that could raise a θ by more than `MAX_RISE`.
    """
    lines, d = len(own), len(width)
    for x in range(lines):
        for i in range(1, d):
            systems[x, d, i] += ridge[x] * own[x, i]
            systems[x, i, i] += ridge[x] + LEAST_PIVOT * systems[x, i, i]
    # Elimination takes the gradient along as one more row.
    for j in range(d):
        for x in range(lines):
            systems[x, j, j] = inverse = 1 / maximum(abs(systems[x, j, j]), 1e-20)
            for h in range(j + 1, d):
                factor = inverse * systems[x, h, j]
                for i in range(h, d + 1):
                    systems[x, i, h] -= factor * systems[x, i, j]

    extremes = registers(2, d, own[0, 0])  # of the other side's scores, which bound what a step does to θ
    for i in range(d):
        extremes[0, i] = extremes[1, i] = other[0, i]
        for y in range(len(other)):
            extremes[0, i] = minimum(extremes[0, i], other[y, i])
            extremes[1, i] = maximum(extremes[1, i], other[y, i])
    for x in range(lines):
        for back in range(d):
            j = d - 1 - back
            rest = systems[x, d, j]
            for i in range(d):
                if i > j:
                    rest -= systems[x, i, j] * systems[x, d, i]
            systems[x, d, j] = rest * systems[x, j, j]
        fall = systems[x, d, 0]  # the solution is subtracted, so a negative `fall` raises θ
        for i in range(1, d):
            fall += minimum(systems[x, d, i] * extremes[0, i], systems[x, d, i] * extremes[1, i])
        length = minimum(MAX_RISE / abs(minimum(fall, 0)), max_length)
        for i in range(d):
            own[x, i] -= length * systems[x, d, i]
