"""The bound on a ridge fit's objective, from the dual of the problem without its limit on k."""

import numpy as np

from gslfast.model.distributions import entropy
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.model.ridge import Ridge
from gslfast.model.terms import Terms

_MAX_RESCALINGS = 200
_MATCHED = 2e-15  # the relative error of a marginal that rounding leaves
_MATCHED_TERMS = 1e-10


def ridge_bounds(problems: Problems, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """Each fit's objective, and a lower bound on the optimum at any k. Both hold for any parameters."""
    p, ridge, terms = problems.p, problems.penalty, problems.model.terms
    assert ridge is not None
    with np.errstate(all="ignore"):
        finite = parameters.is_finite
        parameters = parameters.map(np.nan_to_num)
        log_q = problems.model.log_q(parameters)
        q = np.where(problems.kept, np.exp(log_q), 0)
        objective = (q - p - p * log_q).sum(axis=(1, 2)) - entropy(p) + ridge.balanced(parameters)[1]
        q, mismatch = _with_marginals(q, *problems.marginals)
        usable = finite & (mismatch <= 100 * _MATCHED)
        residual = np.where(usable[:, None, None], q - p, 0)
        residual /= np.fmax(_dual_norm(residual, ridge), 1)[:, None, None]
        bound = entropy(p + residual) - entropy(p)
        if terms is not None:
            unmatched = _unmatched(residual, terms)
            if terms.offset is not None:
                bound += np.einsum("txy,xyj->t", residual, terms.decomposed(terms.offset[:, :, None])[2])
            bound, mismatch = np.where(unmatched <= _MATCHED_TERMS, bound, 0), mismatch + unmatched
    # What is left of the marginals' mismatch meets the optimum's intercepts, which are of the size of log Q.
    return np.where(finite, objective, np.inf), np.fmax(bound - 1e-13 - 50 * np.where(usable, mismatch, 0), 0)


def _dual_norm(residual: np.ndarray, ridge: Ridge) -> np.ndarray:
    """The most that −⟨residual, f·g⟩ can be for a penalty of 1, among the scores that the model allows."""
    model, roots = ridge.model, (np.sqrt(ridge.rows)[:, :, None], np.sqrt(ridge.columns)[:, :, None])
    scaled = residual / (roots[0] * roots[1].mT)
    if model.terms is not None:
        for root, basis in zip(roots, model.terms.score_bases(model.equal_scores), strict=True):
            scaled = scaled.mT if basis is None else scaled.mT @ np.linalg.qr(root * basis.vectors)[0]
    norm = np.linalg.svd(scaled, compute_uv=False)[:, 0]
    reached = np.linalg.eigvalsh(-(scaled + scaled.mT) / 2)[:, -1] if model.equal_scores else norm
    return (reached + 1e-13 * norm) / ridge.strength


def _unmatched(residual: np.ndarray, terms: Terms) -> np.ndarray:
    """The sum of the slopes along the standardised covariates. No penalty holds those, so it must vanish."""
    slopes = [residual @ terms.columns.basis.vectors, residual.mT @ terms.rows.basis.vectors]
    if terms.cells is not None:
        own = terms.decomposed(terms.cells)[2].reshape(-1, len(terms.cell_names))
        slopes.append(residual.reshape(len(residual), 1, -1) @ np.linalg.qr(own)[0] * len(own) ** 0.5)
    return np.sum([np.abs(each).sum(axis=(1, 2)) for each in slopes], axis=0)


def _with_marginals(q: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Iterative proportional fitting, and the largest relative error that it leaves in a row's total."""
    mismatch, due = np.full(len(q), np.inf), np.arange(len(q))
    for _ in range(_MAX_RESCALINGS):
        part = q[due] * (rows[due] / q[due].sum(axis=2))[:, :, None]
        q[due] = part = part * (columns[due] / part.sum(axis=1))[:, None, :]
        mismatch[due] = np.abs(part.sum(axis=2) / rows[due] - 1).max(axis=1)
        if not len(due := due[mismatch[due] > _MATCHED]):
            break
    return q, mismatch
