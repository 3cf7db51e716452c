"""Define tables that the model fits exactly at k = rank, which are the members of the paper's E_rank."""

import numpy as np

LIMITS = {"rank": (0, 1000), "strength": (0, 1000)}


def weights(
    rng: np.random.Generator, shape: tuple[int, int, int], rank: int = 1, strength: float = 0.5
) -> np.ndarray:
    """Draw weights (tables, n, m) in proportion to exp(strength · f·g/√rank + (a + b)/2).

    The scores f and g have `rank` dimensions. They and the intercepts a and b are standard normal.
    """
    tables, n, m = shape
    f = rng.standard_normal((tables, n, rank))
    g = rng.standard_normal((tables, m, rank))
    a = rng.standard_normal((tables, n, 1))
    b = rng.standard_normal((tables, 1, m))
    # Not `@`: the last bit of a BLAS product can depend on its threads.
    interaction = np.einsum("txk,tyk->txy", f, g)
    logs = strength * interaction / np.sqrt(max(rank, 1)) + (a + b) / 2
    return np.exp(logs - logs.max(axis=(1, 2), keepdims=True))
