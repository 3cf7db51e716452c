"""The other tools. Each runs until its `Stopwatch` ends it, and shows that its model at every iteration."""

import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import scipy.optimize
import scipy.sparse.linalg

from benchmarks.large_tables.common import K, Model

_SPACING = 1.05  # between the times at which a model is kept


class OutOfTimeError(Exception):
    pass


class Stopwatch:
    """Keeps models with their times, and is paused while it does."""

    def __init__(self, seconds: float) -> None:
        self.kept: list[tuple[float, Model]] = []
        self._limit, self._due, self._began = seconds, seconds / 50, time.process_time()

    def __call__(self, model: Callable[[], Model]) -> None:
        now = time.process_time() - self._began
        if now >= min(self._due, self._limit):
            self.kept.append((now, model()))
            self._due, self._began = now * _SPACING, time.process_time() - now
        if now >= self._limit:
            raise OutOfTimeError


def start(counts: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """P, (a, f) and (b, g): the marginal-weighted SVD of the centred log((1 + P/(P_X P_Y))/2)."""
    p = counts / counts.sum()
    r, c = p.sum(axis=1), p.sum(axis=0)
    u, v = np.sqrt(r)[:, None], np.sqrt(c)[:, None]
    weighted = ((p * (1 / r)[:, None] * (1 / c)).log1p() * u * v.T).tocsr()
    operator = scipy.sparse.linalg.aslinearoperator
    left, right = (operator(scipy.sparse.eye_array(len(w))) - operator(w) @ operator(w.T) for w in (u, v))
    f, values, g = scipy.sparse.linalg.svds(left @ operator(weighted) @ right, K, tol=1e-3, random_state=0)
    root = np.sqrt(values)
    return p.toarray(), np.c_[np.log(r), f * root / u], np.c_[np.log(c), g.T * root / v]


def _model(rows: np.ndarray, columns: np.ndarray) -> Model:
    return Model.of(rows[:, 0], columns[:, 0], rows[:, 1:], columns[:, 1:])


def adam(counts: Any, stopwatch: Stopwatch, ridge: float = 0) -> None:
    import torch

    torch.set_num_threads(1)
    p, rows, columns = (torch.tensor(each, dtype=torch.float32) for each in start(counts))
    strength = float(ridge / counts.sum())
    optimiser = torch.optim.Adam([rows.requires_grad_(), columns.requires_grad_()], lr=0.1, eps=1e-12)
    while True:
        optimiser.zero_grad()
        left = torch.cat([rows, torch.ones(len(rows), 1)], dim=1)
        right = torch.cat([torch.ones(len(columns), 1), columns[:, 1:], columns[:, :1]], dim=1)
        penalty = strength / 2 * (rows[:, 1:].square().sum() + columns[:, 1:].square().sum())
        ((left @ right.T).exp_().sum() - (left * (p @ right)).sum() + penalty).backward()
        optimiser.step()
        stopwatch(lambda: _model(rows.detach().numpy(), columns.detach().numpy()))


def scaled_lbfgsb(counts: Any, stopwatch: Stopwatch, ridge: float = 0) -> None:
    p, rows, columns = start(counts)
    strengths = np.r_[0, [ridge / counts.sum()] * K]
    n, scale = len(rows), np.sqrt(np.r_[p.sum(axis=1), p.sum(axis=0)][:, None] + strengths)
    cells = np.empty_like(p)

    def model(x: np.ndarray) -> Model:
        return _model(*np.split(x.reshape(-1, K + 1) / scale, [n]))

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        left, right = model(x)
        linear = np.vdot(p, np.matmul(left, right.T, out=cells))
        np.subtract(np.exp(cells, out=cells), p, out=cells)
        by_row, by_column = cells @ right, (left.T @ cells).T
        gradient = np.r_[by_row[:, [K, *range(K)]], by_column[:, [K + 1, *range(K)]]]
        x = x.reshape(scale.shape) / scale
        value = by_row[:, K].sum() - linear + np.sum(strengths * x**2) / 2
        return value, ((gradient + strengths * x) / scale).ravel()

    scipy.optimize.minimize(
        objective,
        (np.r_[rows, columns] * scale).ravel(),
        jac=True,
        method="L-BFGS-B",
        callback=lambda x: stopwatch(lambda: model(x)),
        options={"ftol": 0, "gtol": 0, "maxiter": 10**9, "maxfun": 10**9},
    )


def fastglmpca(counts: Any, stopwatch: Stopwatch) -> None:
    import fastglmpca

    dense, update = counts.toarray(), fastglmpca.PoissonGLMPCA._update_FF_batch

    def watched(self: Any, y: Any, left: Any, right: Any) -> Any:
        right = update(self, y, left, right)
        stopwatch(
            lambda: _with_intercepts(dense, left.numpy().T.astype(float), right.numpy().T.astype(float))
        )
        return right

    with mock.patch.object(fastglmpca.PoissonGLMPCA, "_update_FF_batch", watched):
        fastglmpca.poisson(dense, n_pcs=K, tol=0, device="cpu", return_model=True, progress_bar=False)


def _with_intercepts(counts: np.ndarray, f: np.ndarray, g: np.ndarray) -> Model:
    """The best intercepts for these scores, which fastglmpca itself holds fixed."""
    kernel, r, c = np.exp(f @ g.T), counts.sum(axis=1), counts.sum(axis=0)
    v = c
    for _ in range(20):
        u = r / (kernel @ v)
        v = c / (u @ kernel)
    return Model.of(np.log(u), np.log(v), f, g)


def glmpca(counts: Any, stopwatch: Stopwatch) -> None:
    from glmpca import glmpca as package

    dense, product = counts.toarray(), package.tcrossprod
    offsets = np.log(dense.mean(axis=0))

    def watched(loadings: np.ndarray, factors: np.ndarray) -> np.ndarray:
        stopwatch(lambda: Model.of(np.zeros(len(loadings)), offsets, loadings, factors))
        return product(loadings, factors)

    with mock.patch.object(package, "tcrossprod", watched):
        package.glmpca(dense, K, fam="poi", Z=np.ones((len(dense), 1)), ctl={"maxIter": 100000, "eps": 0})


# Each with the module to import before its clock starts.
PEERS = {
    "PyTorch Adam": (adam, "torch._dynamo"),
    "SciPy L-BFGS-B, scaled": (scaled_lbfgsb, "scipy.optimize"),
    "fastglmpca": (fastglmpca, "fastglmpca"),
    "glmpca": (glmpca, "glmpca.glmpca"),
}
