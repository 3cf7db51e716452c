"""Members of E_rank: exp(strength · f·g/√rank + (a + b)/2), with f, g, a and b standard normal."""

import numpy as np

LIMITS = {"rank": (0, 1000), "strength": (0, 1000)}


def weights(
    rng: np.random.Generator, shape: tuple[int, int, int], rank: int = 1, strength: float = 0.5
) -> np.ndarray:
    tables, n, m = shape
    f, g = rng.standard_normal((tables, n, rank)), rng.standard_normal((tables, m, rank))
    a, b = rng.standard_normal((tables, n, 1)), rng.standard_normal((tables, 1, m))
    # Not `@`: the last bit of a BLAS product can depend on its threads.
    logs = strength * np.einsum("txk,tyk->txy", f, g) / np.sqrt(max(rank, 1)) + (a + b) / 2
    return np.exp(logs - logs.max(axis=(1, 2), keepdims=True))
