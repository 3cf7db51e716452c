"""Random numbers that repeat."""

import hashlib

import numpy as np


def seed_from(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest())


def counts_generator(seed: int) -> np.random.RandomState:
    """For binomial and multinomial draws. NumPy has frozen this class; a `Generator`'s changed in 2.5."""
    return np.random.RandomState(np.random.PCG64(seed))
