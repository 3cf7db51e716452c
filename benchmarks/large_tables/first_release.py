"""Large tables beside commit 8e19b36, which `GSLFAST_BASELINE` names. Times are CPU seconds of whole fits."""

import os
from typing import Any

import numpy as np
import scipy.sparse

import gslfast
from benchmarks.large_tables.common import HERE, K, fitting, iterations_to, load, print_table, target_of

SMOOTHED = {"smoothing": 0.01}
_PATIENCE = 4  # times this release's seconds, after which the first is stopped on kjv_bigram
_HEADER = [
    "table",
    "8e19b36",
    "now",
    "faster",
    "iterations",
    "status",
    "kl, less that of 8e19b36, over the gain",
]


def many_dimensions(quick: bool) -> None:
    counts, k = _heavy_genes(quick), 12 if quick else 50
    _converge("Many dimensions", f"{counts.shape[0]:,} genes of pbmc, k={k}", counts, k)


def many_rows(quick: bool) -> None:
    counts, rng = _heavy_genes(quick).T, np.random.default_rng(0)
    means = gslfast.fit(counts, K, threads=1, **SMOOTHED).fitted().to_numpy()
    draws = (rng.poisson(rng.choice(means, 5_000)).astype(float) for _ in range(1 if quick else 20))
    cells = scipy.sparse.vstack([scipy.sparse.csr_array(each) for each in draws], format="csr")
    _converge("Many rows", f"{cells.shape[0]:,} cells, k={K}", cells, K)


def early(quick: bool) -> None:
    """Each is timed with the fewest iterations that reach the target."""
    rows = []
    for name in ("kjv_cooc", "pbmc"):
        counts = load(name, quick)
        with fitting(os.environ["GSLFAST_BASELINE"], counts) as old, fitting(HERE, counts) as new:
            whole = [fit(K, max_iterations=200) for fit in (old, new)]
            target = target_of(name, quick, whole[0].mutual_information, [each.kl for each in whole])
            limits = (iterations_to(each.trace["kl"], target) for each in whole)
            fits = [fit(K, max_iterations=limit) for fit, limit in zip((old, new), limits, strict=True)]
        rows.append([name, *_times(*fits), ", ".join(str(each.kl <= target) for each in fits)])
    print_table("Early: to 0.1% of the best gain", [*_HEADER[:5], "reached"], rows)


def bigrams(quick: bool) -> None:
    counts = load("kjv_bigram", quick)
    with fitting(HERE, counts) as fit:
        new = fit(K, ridge=3)
    with fitting(os.environ["GSLFAST_BASELINE"], counts) as fit:
        old = fit(K, max_seconds=_PATIENCE * new.seconds, **SMOOTHED)
    row = ["kjv_bigram", *_times(old, new), f"{old.status}, {new.status}"]
    print_table(
        "Bigrams: ridge=3 beside smoothing=0.01. If that is stopped, the lead is larger", _HEADER[:6], [row]
    )


def _heavy_genes(quick: bool) -> scipy.sparse.csr_array:
    counts = load("pbmc", quick)
    return counts[np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:1_000])]


def _converge(title: str, name: str, counts: Any, k: int) -> None:
    fits = []
    for tree in (os.environ["GSLFAST_BASELINE"], HERE):
        with fitting(tree, counts) as fit:
            fits.append(fit(k, **SMOOTHED))
    old, new = fits
    excess = (new.kl - old.kl) / (old.mutual_information - old.kl)
    row = [name, *_times(old, new), f"{old.status}, {new.status}", f"{excess:.1e}"]
    print_table(f"{title}: smoothing=0.01, to convergence", _HEADER, [row])


def _times(old: Any, new: Any) -> list[str]:
    iterations = f"{len(old.trace) - 1:,}, {len(new.trace) - 1:,}"
    return [f"{old.seconds:.3g} s", f"{new.seconds:.3g} s", f"{old.seconds / new.seconds:.1f}×", iterations]
