"""Build members of E_k and measure their distances, straight from the definitions.

Claims are measured with these functions and not by the solver, so that they test the solver too. `p` is a
stack of distributions, (tables, rows, columns), and `q` holds the parameters of one Q for each table.
"""

from dataclasses import replace

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.solvers.softmax.models import log_sum_exp


def distribution(counts: np.ndarray) -> np.ndarray:
    """Divide each table of a stack by its total."""
    return counts / counts.sum(axis=(1, 2), keepdims=True)


def row_marginal(p: np.ndarray) -> np.ndarray:
    """Return each table's row sums, P_X, as (tables, rows, 1)."""
    return p.sum(axis=2, keepdims=True)


def column_marginal(p: np.ndarray) -> np.ndarray:
    """Return each table's column sums, P_Y, as (tables, 1, columns)."""
    return p.sum(axis=1, keepdims=True)


def log_independent(p: np.ndarray) -> np.ndarray:
    """Return the logarithm of the product of each table's marginals, log P_X P_Y."""
    return np.log(row_marginal(p)) + np.log(column_marginal(p))


def divergence(p: np.ndarray, log_q: np.ndarray) -> np.ndarray:
    """Compute the KL divergence D(P‖Q) of each table from log Q, taking 0 log 0 as 0."""
    log_p = np.log(p, out=np.zeros_like(p), where=p > 0)
    return (p * (log_p - log_q)).sum(axis=(-2, -1))


def mutual_information(p: np.ndarray) -> np.ndarray:
    """Compute each table's mutual information, D(P‖P_X P_Y), in nats."""
    return divergence(p, log_independent(p))


def kl(p: np.ndarray, q: Parameters) -> np.ndarray:
    """Compute D(P‖Q) for each table from the parameters of Q, which is first scaled to sum to 1."""
    return divergence(p, normalised(q).log_q())


def joint(q: Parameters) -> np.ndarray:
    """Return the cells of Q, as (tables, rows, columns)."""
    return np.exp(q.log_q())


def max_abs(values: np.ndarray) -> np.ndarray:
    """Return the largest absolute value for each table, over all axes but the first."""
    return abs(values).max(axis=tuple(range(1, values.ndim)))


def independence_model(p: np.ndarray, k: int) -> Parameters:
    """Return the parameters of P_X P_Y, with k dimensions of scores that are all zero."""
    tables, rows, columns = p.shape
    return Parameters(
        a=np.log(p.sum(axis=2)),
        b=np.log(p.sum(axis=1)),
        f=np.zeros((tables, rows, k)),
        g=np.zeros((tables, columns, k)),
    )


def random_member(p: np.ndarray, k: int, rng: np.random.Generator, scale: float = 0.7) -> Parameters:
    """Draw a member of E_k for each table, by adding normal scores to P_X P_Y and normalising."""
    q = independence_model(p, k)
    f = rng.normal(0, scale, q.f.shape)
    g = rng.normal(0, scale, q.g.shape)
    return normalised(replace(q, f=f, g=g))


def normalised(q: Parameters) -> Parameters:
    """Shift the row intercepts so that each Q sums to 1."""
    log_total = log_sum_exp(q.log_q(), (1, 2))[:, 0]
    return replace(q, a=q.a - log_total)


def displaced(q: Parameters, direction: Parameters, step: np.ndarray) -> Parameters:
    """Move each table's parameters by its `step` times `direction`, and normalise Q again."""
    moved = Parameters(
        a=q.a + step[:, None] * direction.a,
        b=q.b + step[:, None] * direction.b,
        f=q.f + step[:, None, None] * direction.f,
        g=q.g + step[:, None, None] * direction.g,
    )
    return normalised(moved)


def random_direction(q: Parameters, rng: np.random.Generator) -> Parameters:
    """Draw a standard normal number for every parameter of `q`."""
    return q.map(lambda part: rng.standard_normal(part.shape))


def with_row_marginal(q: Parameters, p: np.ndarray) -> Parameters:
    """Change the row intercepts so that Q has P's row marginal. Q(y|x) stays the same."""
    log_row_sums = log_sum_exp(q.log_q(), 2)[:, :, 0]
    return replace(q, a=q.a + np.log(p.sum(axis=2)) - log_row_sums)


def with_column_marginal(q: Parameters, p: np.ndarray) -> Parameters:
    """Change the column intercepts so that Q has P's column marginal. Q(x|y) stays the same."""
    return with_row_marginal(q.transposed(), p.mT).transposed()


def with_marginals(q: Parameters, p: np.ndarray, rounds: int = 300) -> Parameters:
    """Change the intercepts so that Q has both of P's marginals, by iterative proportional fitting."""
    q = with_column_marginal(with_row_marginal(q, p), p)
    cells = joint(q)
    p_x, p_y = row_marginal(p), column_marginal(p)
    column_factors = np.ones_like(p_y)
    for _ in range(rounds):
        row_factors = p_x / (cells @ column_factors.mT)
        column_factors = p_y / (row_factors.mT @ cells)
    return replace(q, a=q.a + np.log(row_factors[:, :, 0]), b=q.b + np.log(column_factors[:, 0]))


def in_random_gauge(q: Parameters, rng: np.random.Generator) -> Parameters:
    """Return other parameters for the same Q, with the scores rotated, stretched and shifted at random."""
    tables, _, k = q.f.shape
    rotation = np.linalg.qr(rng.standard_normal((tables, k, k))).Q
    stretch = rng.uniform(0.7, 1.4, (tables, 1, k))
    f_shift, g_shift = rng.normal(0, 0.5, (2, tables, 1, k))
    f = q.f @ rotation * stretch + f_shift
    g = q.g @ rotation / stretch
    # The intercepts take back what the shifts add to f·g.
    a = q.a - (f * g_shift).sum(axis=2)
    b = q.b - (g * f_shift).sum(axis=2)
    return Parameters(a, b, f, g + g_shift)


def in_standard_gauge(q: Parameters, p: np.ndarray) -> Parameters:
    """Return the same Q with the scores that a fit reports: centred and uncorrelated under P's marginals."""
    from gslfast.model.gauge import gauge  # reading a config must not import Numba

    return gauge(q, p.sum(axis=2), p.sum(axis=1))[0]


def with_signs_of(q: Parameters, other: Parameters) -> Parameters:
    """Flip the sign of each dimension of f and g in which f points away from the f of `other`.

    Two nearly equal fits need this before they are compared, since any fixed rule for the signs can flip.
    """
    agreement = (q.f * other.f).sum(axis=1, keepdims=True)
    signs = np.where(agreement < 0, -1, 1)
    return replace(q, f=signs * q.f, g=signs * q.g)


def stacked_scores(q: Parameters) -> np.ndarray:
    """Stack the row scores f above the column scores g, as (tables, rows + columns, k)."""
    return np.hstack([q.f, q.g])


def relative_error(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Compute ‖values − reference‖ ÷ ‖reference‖ for each table, in the Frobenius norm."""
    return np.linalg.norm(values - reference, axis=(1, 2)) / np.linalg.norm(reference, axis=(1, 2))
