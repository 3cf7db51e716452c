"""A dense NumPy account of what the large solver computes."""

import numpy as np
import pytest
import scipy.sparse

import gslfast
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.problems import SparseProblem


class Dense:
    """A table as the solver takes it, and everything about it from the definitions."""

    def __init__(self, counts, smoothing=0.0, excluded=None, ridge=0.0, ridge_weights="unit"):
        self.counts = np.asarray(counts, float)
        self.options = {
            "smoothing": smoothing,
            "exclude": excluded,
            "ridge": ridge,
            "ridge_weights": ridge_weights,
        }
        self.kept = np.ones(self.counts.shape, bool) if excluded is None else ~excluded
        total = np.sum(self.counts * self.kept)
        self.unsmoothed = self.counts * self.kept / total
        product = np.outer(self.unsmoothed.sum(axis=1), self.unsmoothed.sum(axis=0)) * self.kept
        self.p = (1 - smoothing) * self.unsmoothed + smoothing * product / product.sum()
        self.marginals = self.p.sum(axis=1), self.p.sum(axis=0)
        self.curvatures = [
            ridge * (each if ridge_weights == "counts" else np.full(len(each), 1 / total))
            for each in self.marginals
        ]
        self.problem = SparseProblem(
            scipy.sparse.csr_array(self.unsmoothed),
            None if excluded is None else scipy.sparse.csr_array(excluded),
            model=Model(1, smoothing, ridge_weights=ridge_weights if ridge else None),
            total=np.array([total]),
            ridge=np.array([ridge]),
        )

    def fit(self, k, **options):
        return gslfast.fit(scipy.sparse.csr_array(self.counts), k, **self.options, **options)

    def parameters(self, fit):
        """Those of a fit: under a ridge, the ones with the least penalty."""
        a, b = (
            np.log(self.marginals[0]) - fit.alpha.to_numpy(),
            np.log(self.marginals[1]) - fit.beta.to_numpy(),
        )
        f, g = fit.f.to_numpy(), fit.g.to_numpy()
        if self.options["ridge"]:
            w, v = (each / each.sum() for each in self.curvatures)
            a, b, f, g = a + (f - w @ f) @ (v @ g), b + g @ (w @ f), f - w @ f, g - v @ g
            w, v = (np.sqrt(each)[:, None] for each in self.curvatures)
            left, values, right = np.linalg.svd(w * f @ (v * g).T, full_matrices=False)
            f, g = (side[:, : fit.k] * np.sqrt(values[: fit.k]) for side in (left / w, right.T / v))
        return Parameters(a[None], b[None], f[None], g[None])

    def random_parameters(self, k, rng):
        """Their Q has the row totals of P."""
        f, g = (rng.normal(size=(1, size, k)) / (1 + k) ** 0.5 for size in self.p.shape)
        return self.with_row_totals(Parameters(*(np.log(each)[None] for each in self.marginals), f, g))

    def with_row_totals(self, parameters):
        a = parameters.a + np.log(self.marginals[0] / self.q(parameters).sum(axis=1))
        return Parameters(a, parameters.b, parameters.f, parameters.g)

    def q(self, parameters):
        return np.exp(np.where(self.kept, parameters.log_q()[0], -np.inf))

    def kl(self, parameters, p=None):
        p = self.p if p is None else p
        log_ratio = np.log(p[p > 0]) - parameters.log_q()[0][p > 0]
        return p[p > 0] @ log_ratio - 1 + self.q(parameters).sum()

    def objective(self, parameters):
        squares = (np.square(scores[0]).sum(axis=1) for scores in (parameters.f, parameters.g))
        return self.kl(parameters) + sum(map(np.dot, self.curvatures, squares)) / 2

    def features(self, parameters):
        """(1, g) and (1, f): what the rows' and the columns' parameters multiply."""
        return [np.c_[np.ones(scores.shape[1]), scores[0]] for scores in (parameters.g, parameters.f)]

    def gradient(self, parameters):
        residual, (by_column, by_row) = self.q(parameters) - self.p, self.features(parameters)
        gradient = np.vstack([residual @ by_column, residual.T @ by_row])
        gradient[:, 1:] += np.concatenate(self.curvatures)[:, None] * np.vstack(
            [parameters.f[0], parameters.g[0]]
        )
        return gradient

    def hessian(self, parameters):
        q, (g, f) = self.q(parameters), self.features(parameters)
        (n, m), width = q.shape, f.shape[1]
        scores = np.diag([0.0] + [1.0] * (width - 1))
        rows = np.einsum("xy,yd,ye,xz->xdze", q, g, g, np.eye(n), optimize=True).reshape(n * width, -1)
        columns = np.einsum("xy,xd,xe,yz->ydze", q, f, f, np.eye(m), optimize=True).reshape(m * width, -1)
        cross = np.einsum("xy,yd,xe->xdye", q, g, f) + np.einsum("xy,de->xdye", q - self.p, scores)
        cross = cross.reshape(n * width, -1)
        ridge = np.kron(np.diag(np.concatenate(self.curvatures)), scores)
        return np.block([[rows, cross], [cross.T, columns]]) + ridge

    def assert_converged(self, fit):
        parameters = self.parameters(fit)
        assert fit.status == "converged" and fit.trace is not None
        assert np.abs(self.gradient(parameters)).max() <= 1e-9
        assert fit.objective == pytest.approx(self.objective(parameters), abs=1e-12)
        assert fit.trace["objective"].iloc[-1] == pytest.approx(fit.objective, abs=1e-12)


@pytest.fixture(scope="session")
def dense():
    return Dense


@pytest.fixture(scope="module")
def all_tables_are_large():
    """Small ones are quick, and have known answers."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Model, "is_dense", False)
        patch.setattr(Model, "suits_newton", False)
        yield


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
