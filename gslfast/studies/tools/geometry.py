"""Members of E_k and their distances, straight from the definitions, for stacks of small tables.

Claims are measured with these and not by the solver, so that they test the solver too.
"""

from dataclasses import replace

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.solvers.softmax.models import log_sum_exp


def distribution(counts: np.ndarray) -> np.ndarray:
    return counts / counts.sum((1, 2), keepdims=True)


def log_independent(p: np.ndarray) -> np.ndarray:
    return np.log(p.sum(2, keepdims=True)) + np.log(p.sum(1, keepdims=True))


def divergence(p: np.ndarray, log_q: np.ndarray) -> np.ndarray:
    return (p * (np.log(p, out=np.zeros_like(p), where=p > 0) - log_q)).sum((-2, -1))


def information(p: np.ndarray) -> np.ndarray:
    return divergence(p, log_independent(p))


def kl(p: np.ndarray, q: Parameters) -> np.ndarray:
    return divergence(p, normalised(q).log_q())


def joint(q: Parameters) -> np.ndarray:
    return np.exp(q.log_q())


def largest(values: np.ndarray) -> np.ndarray:
    """The largest absolute value for each table."""
    return abs(values).max(tuple(range(1, values.ndim)))


def independent(p: np.ndarray, k: int) -> Parameters:
    """P_X P_Y as a member of E_k."""
    tables, n, m = p.shape
    return Parameters(np.log(p.sum(2)), np.log(p.sum(1)), np.zeros((tables, n, k)), np.zeros((tables, m, k)))


def random_member(p: np.ndarray, k: int, rng: np.random.Generator, scale: float = 0.7) -> Parameters:
    """Normal scores on top of P_X P_Y."""
    q = independent(p, k)
    return normalised(replace(q, f=rng.normal(0, scale, q.f.shape), g=rng.normal(0, scale, q.g.shape)))


def normalised(q: Parameters) -> Parameters:
    return replace(q, a=q.a - log_sum_exp(q.log_q(), (1, 2))[:, 0])


def displaced(q: Parameters, direction: Parameters, size: np.ndarray) -> Parameters:
    """Each member moved `size` times its direction, and normalised."""
    flat, deep = size[:, None], size[:, None, None]
    intercepts = q.a + flat * direction.a, q.b + flat * direction.b
    return normalised(Parameters(*intercepts, q.f + deep * direction.f, q.g + deep * direction.g))


def random_direction(q: Parameters, rng: np.random.Generator) -> Parameters:
    return q.map(lambda part: rng.standard_normal(part.shape))


def with_row_marginal(q: Parameters, p: np.ndarray) -> Parameters:
    """The member of E_k^X with the same P(y|x)."""
    return replace(q, a=q.a + np.log(p.sum(2)) - log_sum_exp(q.log_q(), 2)[:, :, 0])


def with_column_marginal(q: Parameters, p: np.ndarray) -> Parameters:
    return with_row_marginal(q.transposed(), p.mT).transposed()


def with_marginals(q: Parameters, p: np.ndarray, rounds: int = 300) -> Parameters:
    """The same scores with the best intercepts, by iterative proportional fitting."""
    q = with_column_marginal(with_row_marginal(q, p), p)
    cells, p_x, p_y = joint(q), p.sum(2, keepdims=True), p.sum(1, keepdims=True)
    columns = np.ones_like(p_y)
    for _ in range(rounds):
        rows = p_x / (cells @ columns.mT)
        columns = p_y / (rows.mT @ cells)
    return replace(q, a=q.a + np.log(rows[:, :, 0]), b=q.b + np.log(columns[:, 0]))


def regauged(q: Parameters, rng: np.random.Generator) -> Parameters:
    """The same Q, with its scores turned, stretched and shifted at random."""
    tables, _, k = q.f.shape
    turn = np.linalg.qr(rng.standard_normal((tables, k, k)))[0]
    stretch = rng.uniform(0.7, 1.4, (tables, 1, k))
    f, g = q.f @ turn * stretch, q.g @ turn / stretch
    u, v = rng.normal(0, 0.5, (2, tables, 1, k))
    return Parameters(q.a - ((f + u) * v).sum(2), q.b - (g * u).sum(2), f + u, g + v)


def gauged(q: Parameters, p: np.ndarray) -> Parameters:
    from gslfast.model.gauge import gauge

    return gauge(q, p.sum(2), p.sum(1))[0]


def signed_like(q: Parameters, other: Parameters) -> Parameters:
    """Each dimension turned to agree with `other`. Between near copies, any fixed sign rule can flip."""
    signs = np.where((q.f * other.f).sum(1, keepdims=True) < 0, -1, 1)
    return replace(q, f=signs * q.f, g=signs * q.g)


def relative_error(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return np.linalg.norm(values - reference, axis=(1, 2)) / np.linalg.norm(reference, axis=(1, 2))
