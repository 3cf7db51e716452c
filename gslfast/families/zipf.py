"""Define tables with heavy-tailed marginals, like those of word counts."""

import numpy as np

from gslfast.families import dirichlet

LIMITS = {"exponent": (0, 20), **dirichlet.LIMITS}


def weights(
    rng: np.random.Generator, shape: tuple[int, int, int], exponent: float = 1, concentration: float = 1
) -> np.ndarray:
    """Draw weights (tables, n, m) that are (x y)^−exponent times Gamma(concentration), with x, y from 1."""
    _, n, m = shape
    x = np.arange(1.0, n + 1)
    y = np.arange(1.0, m + 1)
    return np.outer(x, y) ** -exponent * dirichlet.weights(rng, shape, concentration)
