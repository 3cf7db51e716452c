"""Heavy-tailed marginals, as of words: (x y)^−exponent times a Gamma(concentration) cell."""

import numpy as np

from gslfast.families import dirichlet

LIMITS = {"exponent": (0, 20), **dirichlet.LIMITS}


def weights(
    rng: np.random.Generator, shape: tuple[int, int, int], exponent: float = 1, concentration: float = 1
) -> np.ndarray:
    x, y = np.arange(1.0, shape[1] + 1), np.arange(1.0, shape[2] + 1)
    return np.outer(x, y) ** -exponent * dirichlet.weights(rng, shape, concentration)
