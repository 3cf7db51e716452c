"""The product of two Dirichlet marginals."""

import numpy as np

from gslfast.families import dirichlet

LIMITS = dirichlet.LIMITS


def weights(rng: np.random.Generator, shape: tuple[int, int, int], concentration: float = 1) -> np.ndarray:
    tables, n, m = shape
    rows = dirichlet.weights(rng, (tables, n, 1), concentration)
    return rows * dirichlet.weights(rng, (tables, 1, m), concentration)
