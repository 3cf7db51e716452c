"""Plain Fisher scoring of any formula for log Q, with no knowledge of its structure."""

import math
from types import SimpleNamespace

import numpy as np
from scipy.optimize import minimize


def poisson_fit(counts, kept, formula, shapes, starts=4, penalised=(), ridge=0.0):
    """The best of some random starts. `formula` takes arrays of these `shapes`, and gives log counts."""
    sizes = [math.prod(shape) for shape in shapes.values()]
    places = dict(zip(shapes, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True))
    y, pull = counts[kept], np.zeros(sum(sizes))
    for name in penalised:
        pull[places[name]] = ridge

    def log_mean(x):
        return formula(**{name: x[places[name]].reshape(shape) for name, shape in shapes.items()})[kept]

    def jacobian(x):  # by complex steps
        return np.column_stack([log_mean(x + 1e-30j * unit).imag * 1e30 for unit in np.eye(len(x))])

    def objective(x):
        eta = log_mean(x)
        with np.errstate(over="ignore"):
            return (np.exp(eta) - y * eta - y + y * np.log(np.maximum(y, 1e-300))).sum() + pull @ x**2 / 2

    def descend(x):
        damping = 10.0
        for _ in range(100):
            design, mean = jacobian(x), np.exp(log_mean(x))
            slope = design.T @ (mean - y) + pull * x
            if np.abs(slope).max() < 1e-6:
                break
            step = np.linalg.solve(design.T * mean @ design + np.diag(pull + damping), slope)
            x, damping = (
                (x - step, max(damping / 4, 1e-7))
                if objective(x - step) <= objective(x) + 1e-11
                else (x, damping * 8)
            )
        return x

    random = np.random.default_rng(0)
    best = min((descend(0.3 * random.normal(size=sum(sizes))) for _ in range(starts)), key=objective)
    if ridge:  # Fisher scoring crawls along the gauge that a ridge holds
        best = minimize(
            objective, best, jac=lambda x: jacobian(x).T @ (np.exp(log_mean(x)) - y) + pull * x, tol=1e-8
        ).x
    design, mean = jacobian(best), np.exp(log_mean(best))
    return SimpleNamespace(
        deviance=2 * objective(best),
        fitted=mean,
        df=len(y) - np.linalg.matrix_rank(jacobian(random.normal(size=len(best)))),
        covariance=np.linalg.pinv(design.T * mean @ design, 1e-11, hermitian=True),
        estimate=best,
        places=places,
    )
