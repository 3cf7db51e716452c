"""Find the rows' scores when the columns' are fixed: many small convex regressions on one design."""

import numpy as np

from gslfast.model.likelihood import Likelihood

_MOST_ITERATIONS = 200
_FIRST_RADIUS = 5.0  # the trust radius in log Q, which doubles after a step that is accepted
_STEP_TOLERANCE = 1e-7
_LEAST_CURVATURE = 1e-13  # scores that run off to infinity lose their curvature before their steps shrink


def best_scores(
    p: np.ndarray,
    offset: np.ndarray,
    g: np.ndarray,
    ridge: np.ndarray,
    likelihood: Likelihood,
    dispersion: np.ndarray,
) -> np.ndarray:
    """Regress each row of `p` on `g` (m, k), and return its scores f, or NaN if it has no finite optimum.

    A row sums to 1, and has the means exp(offset + a + g f) with its own intercept a. Unknown cells have the
    offset −inf. `ridge` (rows, k) adds Σ ridge f²/2 to the loss. `dispersion` (rows,) is that of its shares.
    """
    f = np.zeros(ridge.shape)
    found = np.full(ridge.shape, np.nan)
    if not g.size:
        return f
    has_enough_cells = np.isfinite(offset).sum(axis=1) > (ridge == 0).sum(axis=1)
    active = np.flatnonzero(np.isfinite(p).all(axis=1) & has_enough_cells)
    log_means = offset.copy()
    log_means[active] -= np.logaddexp.reduce(offset[active], axis=1, keepdims=True)
    dispersion = np.zeros((len(p), 1)) if likelihood.is_poisson else dispersion[:, None]

    def objective(rows: np.ndarray, log_q: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the loss plus the ridge penalty of each of these rows."""
        loss = likelihood.loss(p[rows], log_q, dispersion[rows]).sum(axis=1)
        return loss + (ridge[rows] * scores**2).sum(axis=1) / 2

    radius = np.full(len(p), _FIRST_RADIUS)
    for _ in range(_MOST_ITERATIONS):
        if not len(active):
            break
        step, change, curvature = _newton_step(
            p[active], np.exp(log_means[active]), g, f[active], ridge[active], dispersion[active]
        )
        length = np.abs(change).max(axis=1)
        share = np.minimum(1, radius[active] / np.maximum(length, _STEP_TOLERANCE))[:, None]
        trial_f = f[active] + share * step
        trial_log_means = log_means[active] + share * change
        with np.errstate(over="ignore", invalid="ignore"):
            before = objective(active, log_means[active], f[active])
            gain = before - objective(active, trial_log_means, trial_f)
        is_better = gain >= -1e-13
        f[active[is_better]] = trial_f[is_better]
        log_means[active[is_better]] = trial_log_means[is_better]
        radius[active] = np.minimum(radius[active], length) * np.where(is_better, 2, 0.25)

        has_converged = length < _STEP_TOLERANCE
        arrived = active[has_converged & (curvature > _LEAST_CURVATURE)]
        found[arrived] = f[arrived]
        active = active[~has_converged]
    return found


def _newton_step(
    p: np.ndarray, means: np.ndarray, g: np.ndarray, f: np.ndarray, ridge: np.ndarray, dispersion: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's step in f, the change (rows, m) in its log means, and its least curvature."""
    inflation = 1 + dispersion * means
    residuals = (p - means) / inflation
    weights = means * (1 + dispersion * p) / inflation**2
    total_weight = weights.sum(axis=1, keepdims=True)
    # Once g is centred, the intercept's step does not depend on the scores'.
    centred = g - (weights @ g / total_weight)[:, None, :]
    hessian = (weights[:, :, None] * centred).mT @ centred + ridge[:, None] * np.eye(g.shape[1])
    gradient = (residuals[:, None, :] @ centred).mT - (ridge * f)[:, :, None]
    curvatures, axes = np.linalg.eigh(hessian)
    step = axes @ (axes.mT @ gradient / np.maximum(curvatures, 1e-100)[:, :, None])
    change = (centred @ step)[:, :, 0] + residuals.sum(axis=1, keepdims=True) / total_weight
    return step[:, :, 0], change, curvatures[:, 0] / total_weight[:, 0]
