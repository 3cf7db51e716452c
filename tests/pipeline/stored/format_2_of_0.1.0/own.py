import numpy as np


def solve(p, k, rng, shift=0.0):
    n, m = p.shape
    return np.zeros((n, k)), np.zeros((m, k)), np.log(p.sum(1)) + shift, np.log(p.sum(0))
