"""What a ridge and covariates give on sparse tables. Times are CPU seconds of whole fits."""

import os
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.cluster.vq
import scipy.sparse
import scipy.special

import gslfast
from benchmarks.large_tables.common import HERE, K, Model, fitting, load, print_table


def batches(quick: bool) -> None:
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
    _auto("Auto", ["bci", "kjv_cooc", "pbmc"], quick)


def auto_bigrams(quick: bool) -> None:
    """The smoothed fits would take thousands of iterations."""
    _auto("Auto bigrams: fits without a ridge stop at 200 iterations", ["kjv_bigram"], quick, 200)


def _auto(title: str, names: list[str], quick: bool, limit: int | None = None) -> None:
    def row(name: str) -> list[Any]:
        training, held = _thinned(load(name, quick))
        _timed(training, ridge=1, max_iterations=1)  # loads the kernels
        chosen, seconds = _timed(training, ridge="auto")
        rivals = [_timed(training, smoothing=each, max_iterations=limit)[0] for each in (0, 0.01, 0.1)]
        gains = [f"{_held_out_gain(fit, held):.4f}" for fit in (chosen, *rivals)]
        cost = seconds / _timed(training, ridge=chosen.ridge)[1]
        return [name, chosen.ridge, chosen.status, *gains, f"{seconds:.3g}", f"{cost:.1f}×"]

    header = ["table", "ridge", "status", "gain", "smoothing=0", "0.01", "0.1", "seconds", "beside one fit"]
    print_table(f"{title}: a gain is over independence, in nats a held-out count", header, map(row, names))


def million(quick: bool) -> None:
    """Poisson counts around a planted interaction of rank 10, with 5% of the cells filled."""
    rng, blocks = np.random.default_rng(0), []
    g, b = rng.normal(size=(K, 1_000)) / K**0.5, rng.normal(size=1_000) / 2
    for _ in range(1 if quick else 200):
        shares = scipy.special.softmax((rng.normal(size=(5_000, K)) @ g + b).astype(np.float32), axis=1)
        # Each row's draws, by one search in the running sums of all the rows.
        draws = np.repeat(np.arange(5_000), rng.poisson(55, 5_000))
        cells = np.cumsum(shares, dtype=float).searchsorted(draws + rng.random(len(draws)))
        lines = np.divmod(np.minimum(cells, shares.size - 1).astype(np.int32), 1_000)
        blocks.append(scipy.sparse.csr_array((np.ones(len(cells)), lines), shape=shares.shape))
    counts = scipy.sparse.vstack(blocks, format="csr")
    with fitting(HERE, counts) as fit:
        done = fit(K, ridge=0)
    n, m = counts.shape
    row = [f"{n:,} × {m:,}", f"{counts.nnz / n / m:.1%}", done.status, len(done.trace) - 1]
    header = ["table", "filled", "status", "iterations", "seconds", "peak of the process"]
    print_table(
        "Million: the default fit", header, [[*row, f"{done.seconds:.0f}", f"{done.bytes / 1e9:.2f} GB"]]
    )


def adjusted_rand_index(one: Any, other: Any) -> float:
    table = pd.crosstab(np.asarray(one), np.asarray(other)).to_numpy()
    parts = table, table.sum(axis=1), table.sum(axis=0), table.sum()
    both, rows, columns, pairs = (np.sum(scipy.special.comb(each, 2)) for each in parts)
    return (both - rows * columns / pairs) / ((rows + columns) / 2 - rows * columns / pairs)


def _timed(counts: Any, **options: Any) -> tuple[gslfast.Fit, float]:
    began = time.process_time()
    with warnings.catch_warnings(action="ignore", category=gslfast.InputWarning):
        return gslfast.fit(counts, K, threads=1, **options), time.process_time() - began


def _thinned(counts: Any) -> tuple[Any, Any]:
    """Four fifths of the counts and the others, in the rows and columns that keep some."""
    held = counts.copy()
    held.data = np.random.default_rng(1).binomial(counts.data.astype(int), 0.2).astype(float)
    training = counts - held
    rows, columns = training.sum(axis=1) > 0, training.sum(axis=0) > 0
    return training[rows][:, columns], held[rows][:, columns]


def _held_out_gain(fit: gslfast.Fit, held: Any) -> float:
    left, right = Model.of(-fit.alpha, -fit.beta, fit.f, fit.g)
    return float(np.vdot(left, held @ right) / held.sum())
