"""Plain Fisher scoring of any formula for log Q, with no knowledge of its structure."""

import math
from types import SimpleNamespace

import numpy as np
from scipy.optimize import minimize
from scipy.special import xlogy


def naive_fit(counts, kept, formula, shapes, starts=4, penalty=None, dispersion=0.0):
    """Return the best of some random starts. `formula` takes arrays of these `shapes`, and gives log counts.

    `penalty` takes the same arrays, and gives the numbers whose squares are added to the deviance.
    """
    sizes = [math.prod(shape) for shape in shapes.values()]
    places = dict(zip(shapes, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))
    y = counts[kept]

    def outputs(x):
        arrays = {name: x[places[name]].reshape(shape) for name, shape in shapes.items()}
        return np.concatenate([formula(**arrays)[kept], penalty(**arrays) if penalty else []])

    def jacobian(x):  # by complex steps
        return np.column_stack([outputs(x + 1e-30j * unit).imag * 1e30 for unit in np.eye(len(x))])

    def objective(x):
        eta, penalised = np.split(outputs(x), [len(y)])
        with np.errstate(over="ignore"):
            rest = np.exp(eta) - y
            if dispersion:
                rest = (y + 1 / dispersion) * np.log((1 + dispersion * np.exp(eta)) / (1 + dispersion * y))
        return (rest + xlogy(y, y) - y * eta).sum() + penalised @ penalised / 2

    def linearised(x):
        """Return the gradient and the expected information."""
        design, (eta, penalised) = jacobian(x), np.split(outputs(x), [len(y)])
        inflation = 1 + dispersion * np.exp(eta)
        weights = np.concatenate([np.exp(eta) / inflation, np.ones(len(penalised))])
        return design.T @ np.concatenate(
            [(np.exp(eta) - y) / inflation, penalised]
        ), design.T * weights @ design

    def descend(x):
        damping = 10.0
        for _ in range(60 if penalty else 100):
            slope, information = linearised(x)
            if np.abs(slope).max() < 1e-6:
                break
            moved = x - np.linalg.solve(information + damping * np.eye(len(x)), slope)
            if objective(moved) <= objective(x) + 1e-11:
                x, damping = moved, max(damping / 4, 1e-7)
            else:
                damping *= 8
        return x

    random = np.random.default_rng(0)
    best = min((descend(0.3 * random.normal(size=sum(sizes))) for _ in range(starts)), key=objective)
    if penalty:  # Fisher scoring crawls along the gauge that a ridge holds
        best = minimize(objective, best, jac=lambda x: linearised(x)[0], tol=1e-7).x
    return SimpleNamespace(
        deviance=2 * objective(best),
        fitted=np.exp(outputs(best)[: len(y)]),
        df=len(y) - np.linalg.matrix_rank(jacobian(random.normal(size=len(best)))[: len(y)]),
        covariance=np.linalg.pinv(linearised(best)[1], 1e-11, hermitian=True),
        estimate=best,
        places=places,
    )
