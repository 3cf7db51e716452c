"""Train only the softmax layer on fixed features: one convex problem, solved by Newton's method."""

import numpy as np

from gslfast.solvers.blas import one_blas_thread
from gslfast.solvers.softmax.models import Models, log_sum_exp

_MOST_ITERATIONS = 200
_MOST_HALVINGS = 40
_MOST_CG_ITERATIONS = 200
_CG_TOLERANCE = 0.05
_FIRST_RADIUS = 5.0  # the trust radius of one output's coefficients, which doubles after a full step
_GRADIENT_TOLERANCE = 1e-10  # relative to each output's probability
_LEAST_DAMPING = 1e-12  # likewise
_ROUNDING_LOSS = 1e-14
_LEAST_FEATURE_SCALE = 1e-10  # relative to the largest: a combination of features below it is redundant


def best_layer(p: np.ndarray, features: np.ndarray) -> tuple[Models, bool]:
    """Return the softmax layer that best predicts the columns of `p` from the rows' `features` (n, k).

    Also return whether its gradient vanished. The weights are centred under the columns' marginal.
    """
    rows, columns = p.sum(axis=1), p.sum(axis=0)
    centre = rows @ features
    whitening = _whitening(features - centre, rows)
    design = np.column_stack([np.ones(len(p)), (features - centre) @ whitening])
    with one_blas_thread():
        layer, has_converged = _descend(p, design)
    weights = layer[:, 1:] @ whitening.T
    weights -= columns @ weights
    biases = layer[:, 0] - weights @ centre
    return Models(features[None], weights[None], biases[None]), has_converged


def _whitening(centred: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the matrix that makes the features uncorrelated and of variance 1, without redundant ones."""
    varies = np.ptp(centred, axis=0) > 0
    scale = np.where(varies, np.abs(centred).max(axis=0), np.inf)
    _, sizes, axes = np.linalg.svd(np.sqrt(weights)[:, None] * centred / scale, full_matrices=False)
    is_kept = sizes > _LEAST_FEATURE_SCALE * sizes.max(initial=0)
    return axes[is_kept].T / sizes[is_kept] / scale[:, None]


def _descend(p: np.ndarray, design: np.ndarray) -> tuple[np.ndarray, bool]:
    """Fit a multinomial logit of the columns of `p` on the design (n, d), by damped Newton steps.

    Return each column's coefficients (m, d), and whether their gradient vanished.
    """
    rows, columns = p.sum(axis=1, keepdims=True), p.sum(axis=0)[:, None]

    def evaluated(layer: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the cross-entropy and the fitted P(y|x) under these coefficients."""
        logits = design @ layer.T
        logits -= log_sum_exp(logits, 1)
        return -np.vdot(p, logits), np.exp(logits)

    layer = np.pad(np.log(columns), ((0, 0), (0, design.shape[1] - 1)))
    loss, conditional = evaluated(layer)
    radius = _FIRST_RADIUS
    for _ in range(_MOST_ITERATIONS):
        gradient = (rows * conditional - p).T @ design
        size = np.abs(gradient / columns).max()
        if size <= _GRADIENT_TOLERANCE:
            return layer, True
        # Damping each output in proportion to its gradient bounds its step, and vanishes at the optimum.
        damping = np.linalg.norm(gradient, axis=1, keepdims=True) / radius + _LEAST_DAMPING * columns
        step = _newton_step(rows * conditional, conditional, design, gradient, damping)
        radius *= 2
        for _ in range(_MOST_HALVINGS):
            trial_loss, trial = evaluated(layer + step)
            if trial_loss <= loss + _ROUNDING_LOSS:
                break
            step = step / 2
            radius /= 4
        else:
            break
        layer = layer + step
        loss, conditional = trial_loss, trial
    return layer, False


def _newton_step(
    q: np.ndarray, conditional: np.ndarray, design: np.ndarray, gradient: np.ndarray, damping: np.ndarray
) -> np.ndarray:
    """Solve for the step by conjugate gradients, preconditioned by each output's own block of the Hessian."""
    # SciPy takes longer to import than a small table takes to fit.
    from scipy.sparse.linalg import LinearOperator, cg

    m, d = gradient.shape
    outer_products = np.einsum("xi,xj->xij", design, design).reshape(-1, d * d)
    blocks = (q.T @ outer_products).reshape(m, d, d)
    roots = np.linalg.inv(np.linalg.cholesky(blocks + damping[:, :, None] * np.eye(d)))

    def unscaled(scaled: np.ndarray) -> np.ndarray:
        """Turn a flat vector in preconditioned coordinates into a step (m, d) of the coefficients."""
        return np.einsum("yij,yi->yj", roots, scaled.reshape(m, d))

    def times_hessian(scaled: np.ndarray) -> np.ndarray:
        """Multiply a flat vector by the preconditioned, damped Hessian."""
        step = unscaled(scaled)
        change = design @ step.T
        change -= np.einsum("xy,xy->x", conditional, change)[:, None]
        change *= q
        return np.einsum("yij,yj->yi", roots, change.T @ design + damping * step).ravel()

    hessian = LinearOperator((m * d, m * d), times_hessian, dtype=float)
    descent = -np.einsum("yij,yj->yi", roots, gradient).ravel()
    solution, _ = cg(hessian, descent, rtol=_CG_TOLERANCE, maxiter=_MOST_CG_ITERATIONS)
    return unscaled(solution)
