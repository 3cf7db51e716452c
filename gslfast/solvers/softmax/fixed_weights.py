"""The f of each row when g is fixed: many small convex regressions on one design, by Newton's method."""

import numpy as np

_MAX_ITERATIONS = 200
_LONGEST_STEP = 5.0  # in log Q, at first; a step that is accepted at full length doubles it
_SETTLED = 1e-7


def best_features(p: np.ndarray, offset: np.ndarray, g: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """For each row, the f with the least D(p ‖ softmax(offset + g f)) + Σ ridge f²/2, or else NaN."""
    f, found = np.zeros(ridge.shape), np.full(ridge.shape, np.nan)
    if not g.size:
        return f

    def loss(rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Up to a constant, with the softmax."""
        interaction = scores @ g.T
        logits = offset[rows] + interaction
        top = logits.max(axis=1, keepdims=True)
        q = np.exp(logits - top)
        mass, penalty = q.sum(axis=1), (ridge[rows] * scores**2).sum(axis=1) / 2
        return np.log(mass) + (p[rows] * (top - interaction)).sum(axis=1) + penalty, q / mass[:, None]

    reach = np.full(len(p), _LONGEST_STEP)
    active = np.flatnonzero(
        np.isfinite(p).all(axis=1) & (np.isfinite(offset).sum(axis=1) > (ridge == 0).sum(axis=1))
    )
    for _ in range(_MAX_ITERATIONS):
        if not len(active):
            break
        before, q = loss(active, f[active])
        centred = g - (q @ g)[:, None, :]
        curvatures, axes = np.linalg.eigh(
            (q[:, :, None] * centred).mT @ centred + ridge[active, None] * np.eye(g.shape[1])
        )
        slope = axes.mT @ (p[active, None, :] @ centred - (ridge[active] * f[active])[:, None]).mT
        step = (axes @ (slope / np.maximum(curvatures, 1e-100)[:, :, None]))[:, :, 0]
        length = np.abs(step @ g.T).max(axis=1)
        step *= np.minimum(1, reach[active] / np.maximum(length, _SETTLED))[:, None]
        better = loss(active, f[active] + step)[0] <= before + 1e-13
        f[active[better]] += step[better]
        reach[active] = np.minimum(reach[active], length) * np.where(better, 2, 0.25)
        # Scores that run off to infinity lose their curvature before their steps shrink.
        settled, curved = length < _SETTLED, curvatures[:, 0] > 1e-13
        found[active[settled & curved]] = f[active[settled & curved]]
        active = active[~settled]
    return found
