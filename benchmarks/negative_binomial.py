"""Measure how well the negative-binomial fit recovers the scores and the dispersion of overdispersed tables.

`python -m benchmarks.negative_binomial [--quick]` draws 60 × 120 tables of rank 2. The peers are the default
Poisson fit and, if it is installed, PyPI's glmpca with `fam="nb"`. The Poisson fit and glmpca are also given
the penalty that does best against the truth, which no user could choose.

With GSLFAST_DATA, a full run also times `pbmc` at k = 10 and a ridge of 4, in CPU seconds on one thread.
"""

import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy.special import xlogy
from threadpoolctl import threadpool_limits

import gslfast
from benchmarks.reporting import markdown, report

_SHAPE, _K = (60, 120), 2
_DISPERSIONS = (0.1, 1.0, 3.0)
_RIDGES = (1, 4, 16, 64, 256)
_GLMPCA_PENALTIES = (1, 3, 10)
_PBMC_K, _PBMC_RIDGE = 10, 4
_GLMPCA_ITERATIONS = 14  # on pbmc, which takes it many times as long as our whole fit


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
    fit, seconds = timed(gslfast.fit, counts, _K, likelihood="negative_binomial", threads=1)
    error = squared_error(fit.f, fit.g, truth)
    found: dict[str, Any] = {
        "estimate": fit.dispersion,
        "squared error": error,
        "over Poisson's": error / own_error(counts, truth),
        "over Poisson's best": error / min(own_error(counts, truth, ridge=ridge) for ridge in _RIDGES),
    }
    if find_spec("glmpca"):
        (theirs, estimate), their_seconds = timed(glmpca_fit, counts, truth)
        found |= {
            "over glmpca's best": error / theirs,
            "glmpca's estimate": estimate,
            "time over glmpca's": seconds / (their_seconds / len(_GLMPCA_PENALTIES)),
        }
    return found


def recovery(tables: int) -> Iterator[str]:
    """Tabulate the medians of `measured` at each dispersion."""
    names, rows = list(measured(1.0, 0)), []  # which also loads the kernels
    for dispersion in _DISPERSIONS:
        results = [measured(dispersion, seed) for seed in range(tables)]
        medians = [statistics.median(each[name] for each in results) for name in names]
        rows.append([dispersion, *(f"{median:.3g}" for median in medians)])
    return markdown(["dispersion", *names], rows)


def deviance(counts: np.ndarray, means: np.ndarray, dispersion: float) -> float:
    """Return the negative-binomial deviance of any tool's means."""
    log_ratio = np.log1p(dispersion * counts) - np.log1p(dispersion * means)
    return 2 * float((xlogy(counts, counts / means) - (counts + 1 / dispersion) * log_ratio).sum())


def glmpca_means(counts: np.ndarray, dispersion: float) -> np.ndarray:
    """Return glmpca's means of `pbmc`. It starts at our dispersion, and `Z` frees its column intercepts."""
    from glmpca.glmpca import glmpca

    np.random.seed(0)  # noqa: NPY002
    result = glmpca(
        counts,
        _PBMC_K,
        fam="nb",
        ctl={"maxIter": _GLMPCA_ITERATIONS, "eps": 0},
        penalty=_PBMC_RIDGE,
        nb_theta=1 / dispersion,
        Z=np.ones((len(counts), 1)),
    )
    intercepts = result["coefX"] + result["coefZ"].T + np.log(counts.mean(axis=0))
    return np.exp(intercepts + result["loadings"] @ result["factors"].T)


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    """Return the result of a call, and its CPU seconds."""
    began = time.process_time()
    result = function(*arguments, **options)
    return result, time.process_time() - began


def race(folder: Path) -> Iterator[str]:
    """Tabulate the time and the deviance of each fit of `pbmc`, all scored at our estimated dispersion."""
    table = scipy.io.mmread(folder / "large/pbmc.mtx.gz").tocsr()
    fit = partial(gslfast.fit, table, _PBMC_K, ridge=_PBMC_RIDGE, threads=1)
    for likelihood in ("poisson", "negative_binomial"):  # to load the kernels
        fit(likelihood=likelihood, dispersion=0.1, max_iterations=1)
    own, own_seconds = timed(fit, likelihood="negative_binomial")
    poisson, poisson_seconds = timed(fit)
    results = {
        "negative binomial": (own.fitted().to_numpy(), own_seconds),
        "Poisson": (poisson.fitted().to_numpy(), poisson_seconds),
    }
    counts = table.toarray().astype(float)
    if find_spec("glmpca"):
        results[f"glmpca, {_GLMPCA_ITERATIONS} iterations"] = timed(glmpca_means, counts, own.dispersion)
    rows = [
        [
            name,
            f"{seconds:.1f}",
            f"{seconds / own_seconds:.2f}×",
            f"{deviance(counts, means, own.dispersion):,.0f}",
        ]
        for name, (means, seconds) in results.items()
    ]
    return markdown(["pbmc", "seconds", "over the negative binomial's", "deviance"], rows)


def lines(is_quick: bool) -> Iterator[str]:
    """Yield the Markdown tables."""
    yield from recovery(3 if is_quick else 20)
    if not is_quick and os.environ.get("GSLFAST_DATA"):
        yield ""
        yield from race(Path(os.environ["GSLFAST_DATA"]))


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        report("negative_binomial", lines("--quick" in sys.argv))
