import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gslfast.kernels.lanes import LANES, splat, vectors
from gslfast.kernels.small import alternation, step
from gslfast.kernels.small.grouping import group
from gslfast.kernels.small.projection import project
from gslfast.kernels.small.svd import thin_svd
from gslfast.kernels.small.workspace import OUTCOMES, Queue, Workspace
from tests.small import oracles

seeds = st.integers(0, 2**32)


@numba.njit
def newton_step(work, damping, width):
    p, lower, u, v = vectors(work.p), vectors(work.lower), vectors(work.u), vectors(work.v)
    point = step.Point(u[0], v[0], vectors(work.q)[0])
    rows = step.RowSystem(vectors(work.row_factor), vectors(work.row_solution))
    n, m = p.shape
    held = step.Damping(splat(damping), splat(0.5), vectors(work.row_mass), vectors(work.column_mass))
    for x in range(n):
        vectors(work.row_objective)[x] = step.evaluate_row(p, vectors(work.kept), point, x, width)
    step.factor_rows(p, point, held, rows, width)
    step.couple(p, point, splat(1.0), rows, lower, width)
    step.assemble_columns(p, point, held, lower, width)
    step.regularise_columns(point.v, vectors(work.column_mass), splat(0.0), lower, n * len(width), width)
    step.factor_columns(lower, n * len(width), m * len(width))
    step.step_columns(point.v, lower, rows, v[1], width)
    step.step_rows(point.u, rows, 1.0, u[1], width)


def damped_system(vector, p, k, damping):
    """The Hessian with the kernel's two additions: damping, and the gauge penalty."""
    (n, m), d = p.shape, k + 1
    a, b, f, g = oracles.unpack(vector, n, m, k)
    weight = damping * (p + np.exp(a[:, None] + b + f @ g.T))
    system = oracles.hessian(vector, p, k)
    by_row, by_column = np.column_stack([g, np.ones(m)]), np.column_stack([np.ones(n), f])
    blocks = [by_row.T * w @ by_row for w in weight + 0.5 * p.sum(1)[:, None]]
    blocks += [by_column.T * w @ by_column for w in (weight + 0.5 * p.sum(0)).T]
    for i, block in enumerate(blocks):
        system[i * d : (i + 1) * d, i * d : (i + 1) * d] += block
    mass = p.sum(0)
    scales = (np.diag(system)[n * d :].reshape(m, d) / mass[:, None]).min(0)
    system[n * d :, n * d :] += np.kron(np.outer(mass, mass) * (by_row @ by_row.T), np.diag(scales))
    return system


@given(seeds, st.integers(2, 6), st.sampled_from([2, 3, 5, 11, 17]), st.integers(0, 3))
def test_newton_step_solves_the_dense_system_in_every_lane(seed, n, m, k):
    k = min(k, n - 1, m - 1)
    rng, work, damping = np.random.default_rng(seed), Workspace.allocate(n, m, k), 50.0
    tables = oracles.dirichlet(LANES, n, m, 5.0, seed)
    points = []
    for slot, p in enumerate(tables):
        f, g = (np.linalg.qr(np.c_[np.ones(size), rng.normal(size=(size, k))])[0][:, 1:] for size in (n, m))
        a, b = np.log(p.sum(1)), np.log(p.sum(0))
        points.append(oracles.pack(a, b, f, g))
        work.p[..., slot], work.kept[..., slot], work.column_mass[:, slot] = p, 1, p.sum(0)
        work.row_mass[:, slot] = p.sum(1)
        work.u[0, :, 1:, slot], work.v[0, :, :-1, slot] = np.c_[f, a], np.c_[b, g]
    newton_step(work, damping, np.zeros(k + 1))
    for slot, (p, vector) in enumerate(zip(tables, points, strict=True)):
        objective, gradient = oracles.objective_and_gradient(vector, p, k)
        expected = vector - np.linalg.solve(damped_system(vector, p, k, damping), gradient)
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


@given(seeds, st.integers(1, 3))
def test_projection_matches_qr(seed, k):
    rng = np.random.default_rng(seed)
    ratios, noise = rng.normal(size=(2, 1, 7, 5)), rng.normal(size=(1, 2, 7, k))
    f, g = np.empty((1, 2, 7, k)), np.empty((1, 2, 5, k))
    project(ratios, noise, 1, f, g)

    def orthonormal(columns):
        q, r = np.linalg.qr(columns - columns.mean(0))
        return q * np.sign(np.diag(r))

    np.testing.assert_allclose(f[0, 0], orthonormal(noise[0, 0]), atol=1e-9)
    np.testing.assert_allclose(g[0, 0], 0.5 * ratios[0, 0].T @ f[0, 0], atol=1e-12)
    np.testing.assert_allclose(g[0, 1], orthonormal(noise[0, 1, :5] ** 3), atol=1e-9)
    np.testing.assert_allclose(f[0, 1], ratios[1, 0] @ g[0, 1], atol=1e-12)


def stepped_rows(p, a, b, f, g, damping):
    """Each row's overshot Newton step, kept where it lowers that row's objective."""
    a, f, design = a.copy(), f.copy(), np.column_stack([g, np.ones(len(g))])
    for x, cells in enumerate(p):
        log_q = a[x] + b + g @ f[x]
        q = np.exp(log_q)
        weight = q + damping * (q + cells) + 0.015 * damping * cells.sum()
        change = alternation.REACH * np.linalg.solve(design.T * weight @ design, (q - cells) @ design)
        after = log_q - design @ change
        if (np.exp(after) - cells * after).sum() <= (q - cells * log_q).sum():
            f[x], a[x] = f[x] - change[:-1], a[x] - change[-1]
    return a, f


@given(seeds, st.integers(1, 11))
def test_alternation_steps_rows_and_columns_in_turn(seed, count):
    rng, p, (n, m, k) = np.random.default_rng(seed), oracles.dirichlet(count, 7, 5, seed=seed), (7, 5, 2)
    starts = (
        np.log(p.sum(2)),
        np.log(p.sum(1)),
        rng.normal(0, 0.3, (count, n, k)),
        rng.normal(size=(count, m, k)),
    )
    ends = [each.copy() for each in starts]
    queue = Queue(p, p > 0, np.zeros(count), np.arange(count), *ends, np.empty((count, OUTCOMES)))
    alternation.alternate(queue, Workspace.allocate(n, m, k), Workspace.allocate(m, n, k), (0, 0, 0), 3)
    for table, (a, b, f, g) in enumerate(zip(*starts, strict=True)):
        for damping in alternation.DAMPING * alternation.DAMPING_DECAY ** np.arange(3):
            a, f = stepped_rows(p[table], a, b, f, g, damping)
            b, g = stepped_rows(p[table].T, b, a, g, f, damping)
        for end, expected in zip(ends, (a, b, f, g), strict=True):
            np.testing.assert_allclose(end[table], expected, atol=1e-10)
