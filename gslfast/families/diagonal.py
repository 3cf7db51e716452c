"""A square table with `mass` spread evenly on the diagonal and the rest evenly off it."""

import numpy as np

LIMITS = {"mass": (0, 1)}
SQUARE = True


def weights(rng: np.random.Generator, shape: tuple[int, int, int], mass: float = 0.6) -> np.ndarray:
    n = shape[1]
    return np.broadcast_to(np.where(np.eye(n), mass / n, (1 - mass) / max(n * n - n, 1)), shape)
