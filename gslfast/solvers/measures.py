"""How well parameters fit dense tables. Everything comes from log Q, since cells of Q may underflow."""

import numpy as np

from gslfast.solvers.closed_forms import independence
from gslfast.solvers.contract import Measures, Parameters, Problems

_ROUNDING_KL = 1e-24  # the square of the rounding error in log Q


def measure(
    problems: Problems,
    parameters: Parameters,
    unsmoothed: np.ndarray | None = None,
    equal_scores: bool = False,
) -> Measures:
    """The measures of gauged parameters. `unsmoothed` is P before smoothing, if there was any."""
    p, kept = problems.p, problems.kept
    log_q, log_independent = parameters.log_q(), independence(problems).log_q()
    q = _exp(log_q, kept)
    log_p = _log(p)
    kl = _divergence(p, log_p, q, log_q)
    information = _divergence(p, log_p, _exp(log_independent, kept), log_independent)
    explained = (q * (log_q - log_independent)).sum(axis=(1, 2))

    residual = q - p
    by_row, by_column = residual @ parameters.g, residual.transpose(0, 2, 1) @ parameters.f
    conditions = [residual.sum(axis=2), residual.sum(axis=1)]
    conditions += [by_row + by_column] if equal_scores else [by_row, by_column]
    return Measures(
        kl=kl,
        unsmoothed_kl=kl if unsmoothed is None else _divergence(unsmoothed, _log(unsmoothed), q, log_q),
        mutual_information=information,
        pythagorean_residual=kl + explained - information,
        stationarity_residual=np.abs(np.hstack([each.reshape(len(p), -1) for each in conditions])).max(
            axis=1
        ),
    )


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
