"""Independent uniform cells, as in the demo of the paper's authors."""

import numpy as np


def weights(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
    return rng.random(shape)
