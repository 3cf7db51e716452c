"""A dense NumPy account of what the large solver computes."""

import numpy as np
import pytest
import scipy.sparse

from gslfast.model.parameters import Parameters
from gslfast.model.problems import SparseProblem


class Dense:
    """A table as the solver takes it, and everything about it from the definitions."""

    def __init__(self, counts, smoothing=0.0, excluded=None):
        self.kept = np.ones(np.shape(counts), bool) if excluded is None else ~excluded
        self.unsmoothed = counts * self.kept / np.sum(counts * self.kept)
        product = np.outer(self.unsmoothed.sum(axis=1), self.unsmoothed.sum(axis=0)) * self.kept
        self.p = (1 - smoothing) * self.unsmoothed + smoothing * product / product.sum()
        mask = None if excluded is None else scipy.sparse.csr_array(excluded)
        self.problem = SparseProblem(scipy.sparse.csr_array(self.unsmoothed), smoothing, mask)

    def random_parameters(self, k, rng):
        f, g = (rng.normal(size=(1, size, k)) / (1 + k) ** 0.5 for size in self.p.shape)
        return Parameters(np.log(self.p.sum(axis=1))[None], np.log(self.p.sum(axis=0))[None], f, g)

    def q(self, parameters):
        return np.exp(np.where(self.kept, parameters.log_q()[0], -np.inf))

    def kl(self, parameters, p=None):
        p = self.p if p is None else p
        log_ratio = np.log(p[p > 0]) - parameters.log_q()[0][p > 0]
        return p[p > 0] @ log_ratio - 1 + self.q(parameters).sum()

    def features(self, parameters):
        """(1, g) and (1, f): what the rows' and the columns' parameters multiply."""
        return [np.c_[np.ones(scores.shape[1]), scores[0]] for scores in (parameters.g, parameters.f)]

    def gradient(self, parameters):
        residual, (by_column, by_row) = self.q(parameters) - self.p, self.features(parameters)
        return residual @ by_column, residual.T @ by_row

    def hessian(self, parameters):
        q, (g, f) = self.q(parameters), self.features(parameters)
        (n, m), width = q.shape, f.shape[1]
        scores = np.diag([0.0] + [1.0] * (width - 1))
        rows = np.einsum("xy,yd,ye,xz->xdze", q, g, g, np.eye(n), optimize=True).reshape(n * width, -1)
        columns = np.einsum("xy,xd,xe,yz->ydze", q, f, f, np.eye(m), optimize=True).reshape(m * width, -1)
        cross = np.einsum("xy,yd,xe->xdye", q, g, f) + np.einsum("xy,de->xdye", q - self.p, scores)
        cross = cross.reshape(n * width, -1)
        return np.block([[rows, cross], [cross.T, columns]])


@pytest.fixture(scope="session")
def dense():
    return Dense


@pytest.fixture(scope="session")
def planted():
    """Poisson counts around an interaction of a given rank, with no empty row or column."""

    def draw(n, m, rank, mean, seed=0):
        rng = np.random.default_rng(seed)
        interaction = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, m)) * 0.5 / max(rank, 1) ** 0.5
        counts = rng.poisson(mean * np.exp(interaction + rng.normal(size=(n, 1)) / 2)).astype(float)
        lines = np.arange(max(n, m))
        counts[lines % n, (lines + 1) % m] += 1
        return counts

    return draw
