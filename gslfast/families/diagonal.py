"""Define square tables that are even on the diagonal, and even off it."""

import numpy as np

LIMITS = {"mass": (0, 1)}
SQUARE = True


def weights(rng: np.random.Generator, shape: tuple[int, int, int], mass: float = 0.6) -> np.ndarray:
    """Return equal tables (tables, n, n), with `mass` spread on the diagonal and the rest off it.

    Nothing is random, so `rng` is not used.
    """
    n = shape[1]
    off_diagonal = (1 - mass) / max(n * n - n, 1)
    table = np.where(np.eye(n), mass / n, off_diagonal)
    return np.broadcast_to(table, shape)
