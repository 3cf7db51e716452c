"""Bound a ridge fit's objective from below, by the dual of the problem without its limit on k."""

import numpy as np

from gslfast.model.distributions import entropy
from gslfast.model.parameters import Parameters
from gslfast.model.predictor import Predictor
from gslfast.model.problems import Problems
from gslfast.model.ridge import Ridge

_MAX_RESCALINGS = 200
_MATCHED = 2e-15  # the relative error of a marginal that rounding leaves
_MATCHED_TERMS = 1e-10


def ridge_bounds(problems: Problems, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """Return each KL fit's objective, and a lower bound on the optimum at any k, for any parameters."""
    p, ridge, model = problems.p, problems.penalty, problems.model
    assert ridge is not None
    with np.errstate(all="ignore"):
        finite = parameters.is_finite
        parameters = parameters.map(np.nan_to_num)
        log_q = model.log_q(parameters)
        q = np.where(problems.kept, np.exp(log_q), 0)
        objective = (q - p - p * log_q).sum(axis=(1, 2)) - entropy(p) + ridge.balanced(parameters)[1]
        q, mismatch = _with_marginals(q, *problems.marginals)
        usable = finite & (mismatch <= 100 * _MATCHED)
        residual = np.where(usable[:, None, None], q - p, 0)
        residual /= np.fmax(_dual_norm(residual, ridge), 1)[:, None, None]
        bound = entropy(p + residual) - entropy(p)
        if model.has_effects:
            if (offset := model.predictor.offset) is not None:
                bound += (residual * model.predictor.decomposed(offset[None])[2]).sum(axis=(1, 2))
            unmatched = _unmatched(residual, parameters, model.predictor)
            bound = np.where(unmatched <= _MATCHED_TERMS, bound, 0)
            mismatch += unmatched
    # What is left of the marginals' mismatch meets the optimum's intercepts, which are of the size of log Q.
    bound -= 1e-13 + 50 * np.where(usable, mismatch, 0)
    return np.where(finite, objective, np.inf), np.fmax(bound, 0)


def _dual_norm(residual: np.ndarray, ridge: Ridge) -> np.ndarray:
    """Return the most that −⟨residual, f·g⟩ can be for a penalty of 1, among the scores that are allowed."""
    predictor = ridge.model.predictor
    row_roots, column_roots = np.sqrt(ridge.rows)[:, :, None], np.sqrt(ridge.columns)[:, :, None]
    scaled = residual / (row_roots * column_roots.mT)
    if (span := predictor.rows.score_basis) is not None:
        scaled = np.linalg.qr(row_roots * span.vectors)[0].mT @ scaled
    if (span := predictor.columns.score_basis) is not None:
        scaled = scaled @ np.linalg.qr(column_roots * span.vectors)[0]
    norm = np.linalg.svd(scaled, compute_uv=False)[:, 0]
    reached = np.linalg.eigvalsh(-(scaled + scaled.mT) / 2)[:, -1] if predictor.equal_scores else norm
    return (reached + 1e-13 * norm) / ridge.strength


def _unmatched(residual: np.ndarray, parameters: Parameters, predictor: Predictor) -> np.ndarray:
    """Sum the sizes of the slopes along all but the scores. No penalty holds those, so they must vanish."""
    gradient = predictor.gradient(parameters, residual)
    slopes = gradient.a, gradient.b, *gradient.blocks.values()
    return np.sum([np.abs(each).reshape(len(residual), -1).sum(axis=1) for each in slopes], axis=0)


def _with_marginals(q: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scale q to these marginals in turn, and return it with the largest relative error of a row."""
    mismatch, due = np.full(len(q), np.inf), np.arange(len(q))
    for _ in range(_MAX_RESCALINGS):
        part = q[due] * (rows[due] / q[due].sum(axis=2))[:, :, None]
        part *= (columns[due] / part.sum(axis=1))[:, None, :]
        q[due] = part
        mismatch[due] = np.abs(part.sum(axis=2) / rows[due] - 1).max(axis=1)
        due = due[mismatch[due] > _MATCHED]
        if not len(due):
            break
    return q, mismatch
