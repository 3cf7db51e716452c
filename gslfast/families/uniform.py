"""Define tables of uniform random cells, as in the demo of the paper's authors."""

import numpy as np


def weights(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
    """Draw weights (tables, n, m) that are independent and uniform on [0, 1)."""
    return rng.random(shape)
