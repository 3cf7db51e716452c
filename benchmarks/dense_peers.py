"""What a researcher would write for dense tables: one start of SciPy's L-BFGS-B, or of Adam in PyTorch."""

import numpy as np
import scipy.optimize
import scipy.sparse.linalg

_LEAST_SIDE_FOR_LANCZOS = 100  # from here on, a few singular vectors cost less than all
_ADAM_STEPS_BETWEEN_CHECKS = 10
_ADAM_LEAST_GAIN = 1e-4  # between two checks, as a share of the gain over independence
_ADAM_MOST_CHECKS = 300


def spectral_start(p: np.ndarray, k: int) -> np.ndarray:
    """Return the intercept and scores (n + m, k + 1) of all rows and columns, from an SVD of log ratios."""
    row_mass, column_mass = p.sum(axis=1), p.sum(axis=0)
    independent = np.outer(row_mass, column_mass)
    weighted = np.sqrt(independent) * np.log((1 + p / independent) / 2)
    if min(p.shape) < _LEAST_SIDE_FOR_LANCZOS:
        left, values, right = np.linalg.svd(weighted, full_matrices=False)
    else:
        left, values, right = scipy.sparse.linalg.svds(weighted, k, tol=1e-2, random_state=0)
    mass = np.concatenate([row_mass, column_mass])[:, None]
    scores = np.vstack([left[:, :k], right[:k].T]) * np.sqrt(values[:k] / mass)
    return np.hstack([np.log(mass), scores])


def lbfgsb(counts: np.ndarray, k: int) -> float:
    """Return the kl of one run of L-BFGS-B, with each variable scaled by the root of its marginal."""
    p = counts / counts.sum()
    n, m = p.shape
    root = np.sqrt(np.concatenate([p.sum(axis=1), p.sum(axis=0)]))[:, None]
    cells = np.empty_like(p)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        point = scaled.reshape(n + m, k + 1) / root
        f, g = point[:n, 1:], point[n:, 1:]
        log_q = np.matmul(f, g.T, out=cells)
        log_q += point[:n, :1]
        log_q += point[n:, 0]
        mean_log_q = np.vdot(p, log_q)
        residual = np.exp(log_q, out=cells)
        residual -= p
        gradient = np.empty_like(point)
        gradient[:n, 0], gradient[n:, 0] = residual.sum(axis=1), residual.sum(axis=0)
        gradient[:n, 1:], gradient[n:, 1:] = residual @ g, residual.T @ f
        return gradient[:n, 0].sum() - mean_log_q, (gradient / root).ravel()

    start = spectral_start(p, k) * root
    # The loosest tolerance at which it comes within 1e-6 of the optimum that it is heading for.
    options = {"ftol": 1e-10, "gtol": 0}
    with np.errstate(over="ignore", invalid="ignore"):  # a line search may overflow
        result = scipy.optimize.minimize(
            objective, start.ravel(), jac=True, method="L-BFGS-B", options=options
        )
    return result.fun + np.vdot(p, np.log(p))


def batched_adam(stack: np.ndarray, k: int, learning_rate: float) -> np.ndarray:
    """Return each table's kl after Adam in float32 on the whole stack, run until the mean has settled."""
    import torch

    distributions = stack / stack.sum(axis=(1, 2), keepdims=True)
    tables, n, _ = stack.shape
    starts = np.stack([spectral_start(p, k) for p in distributions])
    point = torch.tensor(starts, dtype=torch.float32, requires_grad=True)
    p = torch.tensor(distributions, dtype=torch.float32)
    optimiser = torch.optim.Adam([point], lr=learning_rate, eps=1e-12, fused=True)
    ones = torch.ones(tables, point.shape[1], 1)

    def losses() -> torch.Tensor:
        """Return Σ (Q − P log Q) of each table."""
        left = torch.cat([point[:, :n], ones[:, :n]], dim=2)
        right = torch.cat([ones[:, n:], point[:, n:, 1:], point[:, n:, :1]], dim=2)
        return (left @ right.mT).exp_().sum(dim=(1, 2)) - (left * (p @ right)).sum(dim=(1, 2))

    log_marginals = starts[:, :, 0]
    at_independence = 1 - np.sum(np.exp(log_marginals) * log_marginals) / tables
    earlier = np.inf
    for _ in range(_ADAM_MOST_CHECKS):
        for _ in range(_ADAM_STEPS_BETWEEN_CHECKS):
            optimiser.zero_grad()
            loss = losses()
            loss.sum().backward()
            optimiser.step()
        mean = loss.mean().item()
        if abs(earlier - mean) < _ADAM_LEAST_GAIN * (at_independence - mean):
            break
        earlier = mean
    entropies = -np.sum(distributions * np.log(distributions), axis=(1, 2))
    return loss.detach().numpy() - 1 - entropies
