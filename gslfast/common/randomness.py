"""Make seeds and generators whose random numbers are the same on every run."""

import hashlib

import numpy as np


def seed_from(text: str) -> int:
    """Return a 256-bit integer seed that is the SHA-256 hash of `text`."""
    return int.from_bytes(hashlib.sha256(text.encode()).digest())


def counts_generator(seed: int) -> np.random.RandomState:
    """Return a seeded generator for drawing counts, whose draws are the same in every version of NumPy.

    NumPy has frozen `RandomState`, whereas a `Generator`'s binomial and multinomial draws changed in 2.5.
    """
    return np.random.RandomState(np.random.PCG64(seed))
