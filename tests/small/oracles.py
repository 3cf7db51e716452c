"""The model written out plainly, with no gslfast in it."""

import numpy as np
from scipy.optimize import minimize


def unpack(vector, n, m, k):
    """Rows (f, a) and then columns (b, g), in the order that the Newton kernels use."""
    rows, columns = vector[: n * (k + 1)].reshape(n, k + 1), vector[n * (k + 1) :].reshape(m, k + 1)
    return rows[:, k], columns[:, 0], rows[:, :k], columns[:, 1:]


def pack(a, b, f, g):
    return np.concatenate([np.column_stack([f, a]).ravel(), np.column_stack([b, g]).ravel()])


def objective_and_gradient(vector, p, k):
    a, b, f, g = unpack(vector, *p.shape, k)
    log_q = a[:, None] + b + f @ g.T
    residual = np.exp(log_q) - p
    return (np.exp(log_q) - p * log_q).sum(), pack(
        residual.sum(1), residual.sum(0), residual @ g, residual.T @ f
    )


def hessian(vector, p, k):
    """By complex-step differentiation of the gradient, which is exact to rounding."""
    steps = 1e-30j * np.eye(len(vector))
    return np.array([objective_and_gradient(vector + step, p, k)[1].imag * 1e30 for step in steps])


def kl(p, q):
    return (p[p > 0] * np.log(p[p > 0] / q[p > 0])).sum()


def best_kl(table, k, starts=12):
    p = np.asarray(table, float) / np.sum(table)
    n, m = p.shape
    rng = np.random.default_rng(0)
    values = []
    for _ in range(starts):
        start = pack(
            np.log(p.sum(1)), np.log(p.sum(0)), rng.normal(0, 0.3, (n, k)), rng.normal(0, 0.3, (m, k))
        )
        with np.errstate(all="ignore"):
            values.append(
                minimize(objective_and_gradient, start, (p, k), "BFGS", True, options={"gtol": 1e-9}).fun
            )
    return np.nanmin(values) - 1 + (p[p > 0] * np.log(p[p > 0])).sum()


def vector_of(fit):
    a, b = np.log(fit.row_marginal) - fit.alpha, np.log(fit.column_marginal) - fit.beta
    return pack(*(np.asarray(each) for each in (a, b, fit.f, fit.g)))


def dirichlet(tables, n=8, m=6, concentration=1.0, seed=0):
    cells = np.random.default_rng(seed).gamma(concentration, size=(tables, n, m))
    return cells / cells.sum(axis=(1, 2), keepdims=True)


def diagonal_example(u):
    return np.where(np.eye(4), u, (1 - 4 * u) / 12)
