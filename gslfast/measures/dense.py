"""How well parameters fit dense tables. Everything comes from log Q, since cells of Q may underflow."""

import numpy as np

from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.problems import Problems
from gslfast.options import Options

_ROUNDING_KL = 1e-24  # the square of the rounding error in log Q


def measures(
    problems: Problems, parameters: Parameters, null: Parameters, options: Options
) -> dict[str, np.ndarray]:
    """The measures of gauged parameters. `null` is the fit at k = 0."""
    p, kept, model, unsmoothed = problems.p, problems.kept, problems.model, problems.unsmoothed
    log_q, log_null = model.log_q(parameters), model.log_q(null)
    q, log_p = _exp(log_q, kept), _log(p)
    kl = _divergence(p, log_p, q, log_q)
    information = _divergence(p, log_p, _exp(log_null, kept), log_null)
    explained = (q * (log_q - log_null)).sum(axis=(1, 2))

    residual, ridge, penalty = q - p, problems.penalty, np.zeros(len(p))
    if ridge is not None:
        parameters, penalty = ridge.balanced(parameters)
    by_row, by_column = residual @ parameters.g, residual.mT @ parameters.f
    if ridge is not None:
        by_row += ridge.curvatures[0][:, :, None] * parameters.f
        by_column += ridge.curvatures[1][:, :, None] * parameters.g
    gradient = np.hstack(
        [each.reshape(len(p), -1) for each in _gradients(model, parameters, residual, by_row, by_column)]
    )
    observed = p if unsmoothed is None else unsmoothed
    return {
        "kl": kl,
        "unsmoothed_kl": kl if unsmoothed is None else _divergence(unsmoothed, _log(unsmoothed), q, log_q),
        "mutual_information": information,
        "penalty": penalty,
        "pythagorean_residual": kl + explained + penalty - information,
        "stationarity_residual": np.abs(gradient).max(axis=1),
        "dissimilarity": np.einsum("txy->t", np.maximum(observed - q, 0)),
        "mean_log_q": np.einsum("txy,txy->t", observed, log_q),
    }


def _gradients(
    model: Model, parameters: Parameters, residual: np.ndarray, by_f: np.ndarray, by_g: np.ndarray
) -> list[np.ndarray]:
    """The gradients by the free parameters, with standardised covariates and features."""
    if (terms := model.terms) is None:
        by_intercepts = [np.einsum("txy->tx", residual), np.einsum("txy->ty", residual)]
        return by_intercepts + ([by_f + by_g] if model.equal_scores else [by_f, by_g])
    gradients = [residual @ terms.columns.basis.vectors, residual.mT @ terms.rows.basis.vectors]
    if terms.cells is not None:
        spread = terms.cells.std(axis=(0, 1))
        cells = (terms.cells - terms.cells.mean(axis=(0, 1))) / np.where(spread > 0, spread, 1)
        gradients.append(np.einsum("txy,xyj->tj", residual, cells))
    if terms.layers is not None and model.k:
        return gradients + terms.layers.gradients(by_f, by_g, parameters.f, parameters.g)
    sides = zip(
        [by_f + by_g] if model.equal_scores else [by_f, by_g],
        terms.score_bases(model.equal_scores),
        strict=False,
    )
    return gradients + [each if basis is None else basis.vectors.T @ each for each, basis in sides]


def log_total(problems: Problems, parameters: Parameters, options: Options) -> np.ndarray:
    """log Σ Q over the kept cells."""
    log_q = np.where(problems.kept, problems.model.log_q(parameters), -np.inf)
    top = log_q.max(axis=(1, 2))
    return top + np.log(np.exp(log_q - top[:, None, None]).sum(axis=(1, 2)))


def divergence(p: np.ndarray, log_q: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """D(P‖Q) on the kept cells. Where log Q is NaN, as in a row that was left out, Q is 0."""
    absent = ~(log_q > -np.inf)
    log_q = np.where(absent, 0, log_q)
    finite = _divergence(p, _log(p), _exp(log_q, kept & ~absent), log_q)
    return np.where((absent & (p > 0)).any(axis=(1, 2)), np.inf, finite)


def _divergence(p: np.ndarray, log_p: np.ndarray, q: np.ndarray, log_q: np.ndarray) -> np.ndarray:
    """Σ P log(P/Q) − P + Q. No term is negative, so a small sum keeps its digits."""
    gap = log_q - log_p
    excess = np.where((p > 0) & (gap < 1), p * np.expm1(np.minimum(gap, 1)), q - p)
    total = (excess - p * gap).sum(axis=(1, 2))
    return np.where(total < _ROUNDING_KL, 0.0, total)


def _log(p: np.ndarray) -> np.ndarray:
    return np.log(np.where(p > 0, p, 1))


def _exp(logarithm: np.ndarray, kept: np.ndarray) -> np.ndarray:
    return np.exp(np.where(kept, logarithm, -np.inf))
