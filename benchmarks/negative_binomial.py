"""Measure how well the negative-binomial fit recovers the scores and the dispersion of overdispersed tables.

`python -m benchmarks.negative_binomial [--quick]` draws 60 × 120 tables of rank 2. The peers are the default
Poisson fit and, if it is installed, PyPI's glmpca with `fam="nb"`. The Poisson fit and glmpca are also given
the penalty that does best against the truth, which no user could choose.
"""

import statistics
import sys
import time
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

import gslfast
from benchmarks.reporting import markdown, report

_SHAPE, _K = (60, 120), 2
_DISPERSIONS = (0.1, 1.0, 3.0)
_RIDGES = (1, 4, 16, 64, 256)
_GLMPCA_PENALTIES = (1, 3, 10)


def drawn(dispersion: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw a table's counts, and return them with its true f·g."""
    rng, (n, m) = np.random.default_rng(seed), _SHAPE
    deviations = np.array([0.8, 0.55])
    products = (rng.normal(size=(n, _K)) * deviations) @ (rng.normal(size=(m, _K)) * deviations).T
    mean = np.exp(rng.normal(0, 0.3, (n, 1)) + rng.normal(2.3, 0.5, m) + products)
    return rng.negative_binomial(1 / dispersion, 1 / (1 + dispersion * mean)), products


def squared_error(f: Any, g: Any, truth: np.ndarray) -> float:
    """Return the mean squared error of f·g, without the part that the intercepts can take."""
    error = np.asarray(f) @ np.asarray(g).T - truth
    error -= error.mean(axis=0)
    error -= error.mean(axis=1, keepdims=True)
    return float((error**2).mean())


def own_error(counts: np.ndarray, truth: np.ndarray, **options: Any) -> float:
    """Return the squared error of a fit by gslfast."""
    fit = gslfast.fit(counts, _K, threads=1, **options)
    return squared_error(fit.f, fit.g, truth)


def glmpca_fit(counts: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """Return glmpca's least squared error over the penalties, and its dispersion there."""
    from glmpca.glmpca import GlmpcaError, glmpca

    found = []
    for penalty in _GLMPCA_PENALTIES:
        np.random.seed(0)  # noqa: NPY002 (glmpca draws its start from the global generator)
        try:
            result = glmpca(counts.T, _K, fam="nb", penalty=penalty, nb_theta=1)
        except GlmpcaError:
            continue
        error = squared_error(result["factors"], result["loadings"], truth)
        found.append((error, float(result["glmpca_family"].family.alpha)))
    return min(found, default=(np.inf, np.nan))


def measured(dispersion: float, seed: int) -> dict[str, float]:
    """Fit one table in every way."""
    counts, truth = drawn(dispersion, seed)
    began = time.process_time()
    fit = gslfast.fit(counts, _K, likelihood="negative_binomial", threads=1)
    seconds, error = time.process_time() - began, squared_error(fit.f, fit.g, truth)
    found: dict[str, Any] = {
        "estimate": fit.dispersion,
        "squared error": error,
        "over Poisson's": error / own_error(counts, truth),
        "over Poisson's best": error / min(own_error(counts, truth, ridge=ridge) for ridge in _RIDGES),
    }
    if find_spec("glmpca"):
        began = time.process_time()
        theirs, estimate = glmpca_fit(counts, truth)
        each = (time.process_time() - began) / len(_GLMPCA_PENALTIES)
        found |= {
            "over glmpca's best": error / theirs,
            "glmpca's estimate": estimate,
            "time over glmpca's": seconds / each,
        }
    return found


def lines(tables: int) -> Iterator[str]:
    """Give the medians at each dispersion."""
    names, rows = list(measured(1.0, 0)), []  # which also loads the kernels
    for dispersion in _DISPERSIONS:
        results = [measured(dispersion, seed) for seed in range(tables)]
        rows.append(
            [dispersion, *(f"{statistics.median(each[name] for each in results):.3g}" for name in names)]
        )
    yield from markdown(["dispersion", *names], rows)


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        report("negative_binomial", lines(3 if "--quick" in sys.argv else 20))
