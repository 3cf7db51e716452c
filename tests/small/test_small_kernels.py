import itertools

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gslfast.kernels.lanes import LANES, aligned_zeros, splat, vectors
from gslfast.kernels.small import step, sweeps
from gslfast.kernels.small.grouping import find_leaders, group
from gslfast.kernels.small.svd import thin_svd
from gslfast.kernels.small.workspace import Workspace
from tests.small import oracles

seeds = st.integers(0, 2**32)


@numba.njit
def newton_step(work, damping, penalised, width):
    p, lower, u, v = vectors(work.p), vectors(work.lower), vectors(work.u), vectors(work.v)
    point = step.Iterate(u[0], v[0], vectors(work.q)[0])
    rows = step.RowSystem(vectors(work.row_factor), vectors(work.row_solution))
    n, m = p.shape
    ridge, column_mass = vectors(work.ridge), vectors(work.column_mass)
    held = step.Damping(splat(damping), splat(0.5), vectors(work.row_mass), column_mass, ridge)
    for x in range(n):
        vectors(work.row_objective)[x] = step.evaluate_row(p, vectors(work.kept), ridge, point, x, width)
    step.factor_rows(p, point, held, rows, width)
    step.factor_coupling(p, point, splat(1.0), rows, lower, width)
    step.assemble_columns(p, point, held, lower, width)
    step.regularise_columns(point.v, column_mass, splat(0.0), splat(penalised), lower, n * len(width), width)
    step.factor_columns(lower, n * len(width), m * len(width))
    step.step_columns(point.v, lower, rows, v[1], width)
    step.step_rows(point.u, rows, u[1], width)


def damped_system(vector, p, k, damping, ridge):
    """The Hessian with the kernel's two additions: damping, and the gauge penalty."""
    (n, m), d = p.shape, k + 1
    a, b, f, g = oracles.unpack(vector, n, m, k)
    weight = damping * (p + np.exp(a[:, None] + b + f @ g.T))
    system = oracles.hessian(vector, p, k) + np.diag(ridge)
    by_row, by_column = np.column_stack([g, np.ones(m)]), np.column_stack([np.ones(n), f])
    blocks = [by_row.T * w @ by_row for w in weight + 0.5 * p.sum(1)[:, None]]
    blocks += [by_column.T * w @ by_column for w in (weight + 0.5 * p.sum(0)).T]
    for i, block in enumerate(blocks):
        system[i * d : (i + 1) * d, i * d : (i + 1) * d] += block
    mass = p.sum(0)
    if ridge.any():  # only a shift of b and the turns of g are free
        moves = [np.outer(mass, np.eye(d)[0])]
        for i, j in itertools.combinations(range(k), 2):
            moves.append(
                mass[:, None] * (np.outer(g[:, j], np.eye(d)[i + 1]) - np.outer(g[:, i], np.eye(d)[j + 1]))
            )
        system[n * d :, n * d :] += sum(np.outer(move, move) for move in moves)
        return system
    scales = (np.diag(system)[n * d :].reshape(m, d) / mass[:, None]).min(0)
    system[n * d :, n * d :] += np.kron(np.outer(mass, mass) * (by_row @ by_row.T), np.diag(scales))
    return system


@given(seeds, st.integers(2, 6), st.sampled_from([2, 3, 5, 11, 17]), st.integers(0, 3), st.booleans())
def test_newton_step_solves_the_dense_system_in_every_lane(seed, n, m, k, penalised):
    k = min(k, n - 1, m - 1)
    rng, work, damping = np.random.default_rng(seed), Workspace.allocate(n, m, k), 50.0
    tables = oracles.dirichlet(LANES, n, m, 5.0, seed)
    points, lines = [], rng.uniform(0.01, 0.1, n + m) * penalised
    work.ridge[:] = lines[:, None]
    ridge = oracles.pack(np.zeros(n), np.zeros(m), lines[:n, None].repeat(k, 1), lines[n:, None].repeat(k, 1))
    for slot, p in enumerate(tables):
        f, g = (np.linalg.qr(np.c_[np.ones(size), rng.normal(size=(size, k))])[0][:, 1:] for size in (n, m))
        a, b = np.log(p.sum(1)), np.log(p.sum(0))
        points.append(oracles.pack(a, b, f, g))
        work.p[..., slot], work.kept[..., slot], work.column_mass[:, slot] = p, 1, p.sum(0)
        work.row_mass[:, slot] = p.sum(1)
        work.u[0, :, 1:, slot], work.v[0, :, :-1, slot] = np.c_[f, a], np.c_[b, g]
    newton_step(work, damping, float(penalised and k > 0), np.zeros(k + 1))
    for slot, (p, vector) in enumerate(zip(tables, points, strict=True)):
        objective, gradient = oracles.objective_and_gradient(vector, p, k)
        expected = vector - np.linalg.solve(
            damped_system(vector, p, k, damping, ridge), gradient + ridge * vector
        )
        objective += (ridge * vector**2)[: n * (k + 1)].sum() / 2
        stepped = np.concatenate([work.u[1, :, 1:, slot].ravel(), work.v[1, :, :-1, slot].ravel()])
        assert work.row_objective[:, slot].sum() == pytest.approx(objective, rel=1e-14)
        np.testing.assert_allclose(stepped, expected, rtol=0, atol=1e-13)


@given(seeds, st.integers(1, 20), st.integers(0, 5), st.integers(1, 20), st.integers(0, 20))
def test_svd_matches_lapack_at_any_rank(seed, count, extra_rows, m, rank):
    rng = np.random.default_rng(seed)
    stack = rng.normal(size=(count, m + extra_rows, rank)) @ rng.normal(size=(count, rank, m))
    values, right = thin_svd(stack)
    np.testing.assert_allclose(values, np.linalg.svd(stack, compute_uv=False), atol=1e-12)
    np.testing.assert_allclose(right * values[:, None] ** 2 @ right.mT, stack.mT @ stack, atol=1e-10)
    np.testing.assert_allclose(right.mT @ right - np.eye(m), 0, atol=1e-13)
    np.testing.assert_array_equal(thin_svd(stack[-1:])[1], right[-1:])


@given(seeds)
def test_grouping_needs_both_value_and_signature_to_agree(seed):
    rng = np.random.default_rng(seed)
    true_value, true_signature = rng.integers(3, size=(2, 4, 20))
    value, signature = (each + rng.uniform(0, 0.01, (4, 20)) for each in (true_value, true_signature))
    leader, slack = np.empty((4, 20), np.int64), np.full((4, 20), 0.1)
    group(value, slack, signature, slack, leader)
    same = (true_value[..., None] == true_value[:, None]) & (
        true_signature[..., None] == true_signature[:, None]
    )
    np.testing.assert_array_equal(leader, same.argmax(axis=2))


def sides_of(p, kept, ridge, starts):
    """The kernels' view of one table, with starts (starts, n + m, 1 + k) relative to independence."""
    n, width = len(p), sweeps.STARTS_PER_VECTOR

    def side(p, kept, starts):
        points = aligned_zeros((1, len(starts) // width, *starts.shape[1:], width), np.float32)
        points[0] = starts.reshape(-1, width, *starts.shape[1:]).transpose(0, 2, 3, 1)
        arrays = p / p.sum(1)[:, None], kept * p.sum(0), ridge / p.sum(1)
        return sweeps.Lines(*(np.ascontiguousarray(each[None], np.float32) for each in arrays), points)

    return side(p, kept, starts[:, :n]), side(p.T, kept.T, starts[:, n:])


def stepped_rows(p, kept, ridge, own, other, damping, reach):
    """Each row's Newton step, shortened by the bound on how far it raises any cell."""
    own, design = own.copy(), np.column_stack([np.ones(len(other)), other[:, 1:]])
    penalty = ridge * np.r_[0, np.ones(own.shape[1] - 1)]
    for x, cells in enumerate(p):
        q = kept[x] * cells.sum() * p.sum(0) * np.exp(other[:, 0] + design @ own[x])
        hessian = design.T * (q + damping * cells) @ design + np.diag(penalty)
        hessian[1:, 1:] += sweeps.LEAST_PIVOT * np.diag(np.diag(hessian - np.diag(penalty))[1:])
        change = -np.linalg.solve(hessian, (q - cells) @ design + penalty * own[x])
        rise = (design * change).max(0).sum()
        own[x] += change * (min(reach, sweeps.MAX_RISE / rise) if rise > 0 else reach)
    return own


@given(seeds, st.sampled_from([0, 0.01]), st.sampled_from([(0, 0, 0), np.zeros(4)]))
def test_sweeps_step_rows_and_columns_in_turn(seed, ridge, width):
    rng, (n, m, k) = np.random.default_rng(seed), (9, 8, len(width) - 1)
    kept = ~np.eye(n, m, dtype=bool)
    p = oracles.dirichlet(1, n, m, 3.0, seed)[0] * kept
    p /= p.sum()
    starts = rng.normal(0, 0.6, (32, n + m, 1 + k))
    rows, columns = sides_of(p, kept, ridge, starts)
    sweeps.sweep(rows, columns, sweeps.Scratch.allocate(n, m, k), width, 5, 1.5, np.zeros(1, bool))
    for number in (0, 13, 31):
        u, v = starts[number, :n], starts[number, n:]
        for sweep, reach in enumerate([1, 1, 1.5, 1, 1]):
            damping = sweeps.DAMPING_DECAY**sweep + sweeps.LEAST_DAMPING
            u = stepped_rows(p, kept, ridge, u, v, damping, reach)
            v = stepped_rows(p.T, kept.T, ridge, v, u, damping, reach)
        vector, slot = divmod(number, sweeps.STARTS_PER_VECTOR)
        np.testing.assert_allclose(rows.points[0, vector, :, :, slot], u, atol=1e-3)
        np.testing.assert_allclose(columns.points[0, vector, :, :, slot], v, atol=1e-3)


@given(seeds, st.integers(1, 32))
def test_each_start_follows_the_best_start_near_it(seed, count):
    rng, p = np.random.default_rng(seed), oracles.dirichlet(1, 6, 5, seed=seed)[0]
    kinds = rng.integers(4, size=32)
    starts = rng.normal(0, 0.7, (4, 11, 3))[kinds] + rng.normal(0, 1e-3, (32, 11, 3))
    u, v = starts[:, :6], starts[:, 6:]
    q = np.outer(p.sum(1), p.sum(0)) * np.exp(u[:, :, :1] + v[:, None, :, 0] + u[:, :, 1:] @ v[:, :, 1:].mT)
    kl = np.array([oracles.kl(p, each) - 1 + each.sum() for each in q])
    information = np.float32([oracles.kl(p, np.outer(p.sum(1), p.sum(0)))])
    shapes = [(32 // sweeps.STARTS_PER_VECTOR, *shape, sweeps.STARTS_PER_VECTOR) for shape in ((6, 5), ())]
    leaders, (theta, values) = np.full((1, count), -1), (aligned_zeros(each, np.float32) for each in shapes)
    mass = np.float32([p.sum(1)])
    find_leaders(*sides_of(p, p > 0, 0, starts), mass, information, 1e-3, theta, values, leaders)
    np.testing.assert_allclose(values.ravel(), kl, rtol=1e-4)
    for start, leader in enumerate(leaders[0]):
        assert kinds[leader] == kinds[start]
        assert values.flat[leader] == values.ravel()[:count][kinds[:count] == kinds[start]].min()
