"""What a ridge and covariates give on sparse tables. Times are CPU seconds of whole fits."""

import multiprocessing
import os
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.cluster.vq
import scipy.sparse
import scipy.sparse.linalg
import scipy.special
from threadpoolctl import threadpool_limits

import gslfast
from benchmarks.large_tables.common import K, Model, load, print_table


def defaults(quick: bool) -> None:
    """Time the fit with no options of each large table, to convergence."""
    _timed(load("pbmc", quick=True))  # loads the kernels

    def row(name: str) -> list[Any]:
        fit, seconds = _timed(load(name, quick))
        return [name, f"{fit.ridge:.3g}", fit.status, len(fit.trace) - 1, f"{seconds:.3g}"]

    header = ["table", "ridge", "status", "iterations", "seconds"]
    print_table("Defaults", header, map(row, ["kjv_cooc", "pbmc", "kjv_bigram"]))


def batches(quick: bool) -> None:
    """Cluster the cells of several protocols, with and without the batch as a covariate."""
    counts, rows = load("mixology", quick=False), []
    cells = pd.read_csv(Path(os.environ["GSLFAST_DATA"], "large", "mixology.cells.csv"))
    for name, batch in {"none": None, "batch": cells["batch"].to_numpy()}.items():
        turns = [_timed(counts, ridge=3, row_covariates=batch) for _ in range(1 if quick else 3)]
        fit, seconds = turns[0][0], min(each for _, each in turns)
        centres = scipy.cluster.vq.kmeans(fit.f.to_numpy(), 5, iter=50, rng=0)[0]
        agreement = adjusted_rand_index(scipy.cluster.vq.vq(fit.f.to_numpy(), centres)[0], cells["cell_line"])
        rows.append([name, fit.status, f"{fit.objective:.7f}", f"{agreement:.2f}", f"{seconds:.2f}"])
    header = ["row covariate", "status", "objective", "adjusted Rand index of 5-means", "seconds"]
    print_table("Batches: mixology, ridge=3", header, rows)


def auto(quick: bool) -> None:
    """Compare `ridge="auto"` on held-out counts with the default ridge, and with smoothing instead."""

    def row(name: str) -> list[Any]:
        training, held = _thinned(load(name, quick))
        _timed(training, ridge=1, max_iterations=1)  # loads the kernels
        chosen, seconds = _timed(training, ridge="auto")
        default, default_seconds = _timed(training)
        smoothed = _timed(training, ridge=0, smoothing=0.1)[0]
        gains = [f"{_held_out_gain(fit, held):.4f}" for fit in (chosen, default, smoothed)]
        return [name, chosen.ridge, chosen.status, *gains, f"{seconds / default_seconds:.1f}×"]

    header = ["table", "ridge", "status", "gain", "default", "smoothing=0.1", "time beside the default"]
    title = "Auto: a gain is over independence, in nats a held-out count"
    print_table(title, header, map(row, ["bci", "kjv_cooc", "pbmc"]))


def pca(quick: bool) -> None:
    """Compare the cells' scores with those of PCA of the log counts, by how well they predict counts.

    PCA predicts no counts itself, so its scores are given the genes' best loadings, off the clock.
    """
    training, held = _thinned(load("pbmc", quick))
    _timed(training, max_iterations=1)  # loads the kernels
    fit, seconds = _timed(training)
    began = time.process_time()
    with threadpool_limits(1):
        scores = _principal_components(training.T.tocsr())
    pca_seconds = time.process_time() - began
    regressed = _timed(training, column_features=scores, ridge=fit.ridge)[0]
    early, early_seconds = _timed(training, max_seconds=pca_seconds)
    runs = {
        "gslfast": (fit, seconds),
        "gslfast, with PCA's time as max_seconds": (early, early_seconds),
        "PCA of the log counts": (regressed, pca_seconds),
    }
    rows = [[name, f"{cost:.2f}", f"{_held_out_gain(each, held):.4f}"] for name, (each, cost) in runs.items()]
    print_table("PCA: four fifths of pbmc", ["tool", "seconds", "gain on the other fifth"], rows)


def _principal_components(cells: scipy.sparse.csr_array) -> np.ndarray:
    """Return the rows' scores by the usual recipe: the median total, log1p, centring and ARPACK."""
    totals = cells.sum(axis=1)
    logs = (cells * (np.median(totals) / totals)[:, None]).tocsr().log1p().astype(np.float32)
    operator = scipy.sparse.linalg.aslinearoperator
    means = operator(np.ones((len(totals), 1), np.float32)) @ operator(logs.mean(axis=0)[None])
    left, values, _ = scipy.sparse.linalg.svds(operator(logs) - means, K, random_state=0)
    return left * values


def million(quick: bool) -> None:
    """Fit a million rows in a process of their own, whose peak of memory includes making the table."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        row = process.submit(_fit_long_table, 1 if quick else 200).result()
    header = ["table", "filled", "status", "iterations", "seconds", "peak of the process"]
    print_table("Million: the default fit", header, [row])


def _fit_long_table(block_count: int) -> list[Any]:
    counts = _long_table(block_count)
    _timed(counts[:5_000], max_iterations=3)  # loads the kernels
    fit, seconds = _timed(counts)
    n, m = counts.shape
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    table = [f"{n:,} × {m:,}", f"{counts.nnz / n / m:.1%}"]
    return [*table, fit.status, len(fit.trace) - 1, f"{seconds:.0f}", f"{gigabytes:.2f} GB"]


def _long_table(block_count: int) -> scipy.sparse.csr_array:
    """Draw blocks of 5,000 rows of counts around a planted interaction of rank 10, 5% filled."""
    rng, blocks = np.random.default_rng(0), []
    g, b = rng.normal(size=(K, 1_000)) / K**0.5, rng.normal(size=1_000) / 2
    for _ in range(block_count):
        shares = scipy.special.softmax((rng.normal(size=(5_000, K)) @ g + b).astype(np.float32), axis=1)
        # Each row's draws, by one search in the running sums of all the rows.
        draws = np.repeat(np.arange(5_000), rng.poisson(55, 5_000))
        cells = np.cumsum(shares, dtype=float).searchsorted(draws + rng.random(len(draws)))
        lines = np.divmod(np.minimum(cells, shares.size - 1).astype(np.int32), 1_000)
        blocks.append(scipy.sparse.csr_array((np.ones(len(cells)), lines), shape=shares.shape))
    return scipy.sparse.vstack(blocks, format="csr")


def adjusted_rand_index(one: Any, other: Any) -> float:
    """Return the agreement of two labellings: 1 if they group alike, and 0 at chance."""
    table = pd.crosstab(np.asarray(one), np.asarray(other)).to_numpy()
    parts = table, table.sum(axis=1), table.sum(axis=0), table.sum()
    both, rows, columns, pairs = (np.sum(scipy.special.comb(each, 2)) for each in parts)
    return (both - rows * columns / pairs) / ((rows + columns) / 2 - rows * columns / pairs)


def _timed(counts: Any, **options: Any) -> tuple[gslfast.Fit, float]:
    began = time.process_time()
    with warnings.catch_warnings(action="ignore", category=gslfast.InputWarning):
        return gslfast.fit(counts, K, threads=1, **options), time.process_time() - began


def _thinned(counts: Any) -> tuple[Any, Any]:
    """Split the counts into four fifths and one, in the rows and columns that keep some."""
    held = counts.copy()
    held.data = np.random.default_rng(1).binomial(counts.data.astype(int), 0.2).astype(float)
    training = counts - held
    rows, columns = training.sum(axis=1) > 0, training.sum(axis=0) > 0
    return training[rows][:, columns], held[rows][:, columns]


def _held_out_gain(fit: gslfast.Fit, held: Any) -> float:
    left, right = Model.of(-fit.alpha, -fit.beta, fit.f, fit.g)
    return float(np.vdot(left, held @ right) / held.sum())
