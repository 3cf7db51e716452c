"""Define tables that follow a symmetric Dirichlet distribution."""

import numpy as np

LIMITS = {"concentration": (1e-6, 1e15)}


def weights(rng: np.random.Generator, shape: tuple[int, int, int], concentration: float = 1) -> np.ndarray:
    """Draw weights (tables, n, m) that are independent Gamma(concentration), up to a scale for each table."""
    if concentration >= 0.1:
        return rng.standard_gamma(concentration, shape)
    # Whole tables of such small Gammas underflow, so draw the logarithm of Gamma(c + 1) U^(1/c).
    logs = np.log(rng.standard_gamma(concentration + 1, shape)) - rng.exponential(1 / concentration, shape)
    return np.exp(logs - logs.max(axis=(1, 2), keepdims=True))
