"""Define tables in which rows and columns are independent."""

import numpy as np

from gslfast.families import dirichlet

LIMITS = dirichlet.LIMITS


def weights(rng: np.random.Generator, shape: tuple[int, int, int], concentration: float = 1) -> np.ndarray:
    """Draw weights (tables, n, m) that are the outer product of two Dirichlet(concentration) marginals."""
    tables, n, m = shape
    rows = dirichlet.weights(rng, (tables, n, 1), concentration)
    columns = dirichlet.weights(rng, (tables, 1, m), concentration)
    return rows * columns
