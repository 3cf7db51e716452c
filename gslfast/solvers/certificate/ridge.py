"""Bound a ridge fit's objective from below, by the dual of the convex problem that has no limit on k."""

import numpy as np

from gslfast.model.distributions import entropy
from gslfast.model.parameters import Parameters
from gslfast.model.predictor import Predictor
from gslfast.model.problems import Problems
from gslfast.model.ridge import Ridge

_MAX_RESCALINGS = 200
_MARGINAL_TOLERANCE = 2e-15  # the relative error of a marginal that rounding leaves
_TERM_GRADIENT_TOLERANCE = 1e-10  # a larger gradient along the unpenalised parameters gives no bound


def ridge_bounds(problems: Problems, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """Return each Poisson fit's penalised objective, and a lower bound on that objective at any k.

    Both arrays are (tables,). The bound holds for any parameters, and is 0 at worst.
    """
    p, ridge, model = problems.p, problems.penalty, problems.model
    assert ridge is not None
    with np.errstate(all="ignore"):
        is_finite = parameters.is_finite
        parameters = parameters.map(np.nan_to_num)
        log_q = model.log_q(parameters)
        q = np.where(problems.kept, np.exp(log_q), 0)
        _, penalty = ridge.balanced(parameters)
        objective = (q - p - p * log_q).sum(axis=(1, 2)) - entropy(p) + penalty

        # The residual is feasible for the dual once its margins are 0 and its dual norm is at most 1.
        q, mismatch = _scale_to_marginals(q, *problems.marginals)
        is_usable = is_finite & (mismatch <= 100 * _MARGINAL_TOLERANCE)
        residual = np.where(is_usable[:, None, None], q - p, 0)
        residual /= np.fmax(_dual_norm(residual, ridge), 1)[:, None, None]
        bound = entropy(p + residual) - entropy(p)

        if model.has_effects:
            offset = model.predictor.offset
            if offset is not None:
                interaction = model.predictor.decomposed(offset[None])[2]
                bound += (residual * interaction).sum(axis=(1, 2))
            gradient_norm = _unpenalised_gradient_norm(residual, parameters, model.predictor)
            bound = np.where(gradient_norm <= _TERM_GRADIENT_TOLERANCE, bound, 0)
            mismatch += gradient_norm
    # Any mismatch that is left multiplies the optimum's intercepts, which are about as large as log Q.
    bound -= 1e-13 + 50 * np.where(is_usable, mismatch, 0)
    return np.where(is_finite, objective, np.inf), np.fmax(bound, 0)


def _dual_norm(residual: np.ndarray, ridge: Ridge) -> np.ndarray:
    """Return, for each table, the largest −⟨residual, f·g⟩ over the allowed scores whose penalty is 1.

    That is the spectral norm of the weighted `residual` (tables, n, m), divided by the ridge's strength.
    Features restrict it to their span. With equal scores, the largest eigenvalue takes its place.
    """
    predictor = ridge.model.predictor
    row_roots = np.sqrt(ridge.rows)[:, :, None]
    column_roots = np.sqrt(ridge.columns)[:, :, None]
    scaled = residual / (row_roots * column_roots.mT)
    if (basis := predictor.rows.score_basis) is not None:
        scaled = np.linalg.qr(row_roots * basis.vectors).Q.mT @ scaled
    if (basis := predictor.columns.score_basis) is not None:
        scaled = scaled @ np.linalg.qr(column_roots * basis.vectors).Q
    spectral_norm = np.linalg.svd(scaled, compute_uv=False)[:, 0]
    largest = spectral_norm
    if predictor.equal_scores:
        largest = np.linalg.eigvalsh(-(scaled + scaled.mT) / 2)[:, -1]
    return (largest + 1e-13 * spectral_norm) / ridge.strength


def _unpenalised_gradient_norm(
    residual: np.ndarray, parameters: Parameters, predictor: Predictor
) -> np.ndarray:
    """Return each table's 1-norm of the gradient that `residual` gives for the intercepts and the terms.

    No penalty holds those parameters, so the dual bound needs this gradient to vanish.
    """
    gradient = predictor.gradient(parameters, residual)
    blocks = gradient.a, gradient.b, *gradient.blocks.values()
    norms = [np.abs(block).reshape(len(residual), -1).sum(axis=1) for block in blocks]
    return np.sum(norms, axis=0)


def _scale_to_marginals(
    q: np.ndarray, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Scale `q` (tables, n, m) in place to these row and column sums, by iterative proportional fitting.

    Returns `q`, and each table's largest relative error that is left in a row sum.
    """
    mismatch = np.full(len(q), np.inf)
    active = np.arange(len(q))
    for _ in range(_MAX_RESCALINGS):
        scaled = q[active] * (rows[active] / q[active].sum(axis=2))[:, :, None]
        scaled *= (columns[active] / scaled.sum(axis=1))[:, None, :]
        q[active] = scaled
        mismatch[active] = np.abs(scaled.sum(axis=2) / rows[active] - 1).max(axis=1)
        active = active[mismatch[active] > _MARGINAL_TOLERANCE]
        if not len(active):
            break
    return q, mismatch
