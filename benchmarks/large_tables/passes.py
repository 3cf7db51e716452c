"""One pass over the cells: beside the machine's limit, on two threads, and on ten times the cells."""

import math
import multiprocessing
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
import scipy.sparse

from benchmarks.large_tables.common import K, load, print_table
from gslfast.kernels.exponential import exp
from gslfast.kernels.lanes import VECTOR_BYTES, aligned_zeros, vectors
from gslfast.kernels.large.bundles import BUNDLE, bundles
from gslfast.model.problems import SparseProblem
from gslfast.solvers.large.objective import working
from gslfast.solvers.large.starts import random_start
from gslfast.solvers.large.target import Target


def report(_: int, quick: bool) -> None:
    tables = {name: load(name, quick) for name in ("kjv_cooc", "pbmc")}
    rows = []
    for dtype in (np.float32, np.float64):
        for name, counts in tables.items():
            cost, limit = _beside_the_limit(counts, dtype)
            rows.append([name, dtype.__name__, f"{cost:.2f}", f"{limit:.2f}", f"{cost / limit:.2f}×"])
    print_table("One pass on one thread", ["table", "precision", "ns a cell", "limit", "ratio"], rows)

    rows = []
    with (
        ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool,
        multiprocessing.Manager() as manager,
    ):
        barrier, seconds = manager.Barrier(2), 0.05 if quick else 0.5
        for name, counts in tables.items():
            apart = together = 0.0
            for _ in range(5):  # in turns, and the best of each
                jobs = [pool.submit(_passes_a_second, counts, 1, seconds, barrier) for _ in range(2)]
                apart = max(apart, sum(job.result() for job in jobs))
                together = max(together, _passes_a_second(counts, 2, seconds))
            rows.append([name, f"{together:.0f}", f"{apart:.0f}", f"{together / apart:.0%}"])
    print_table("Passes a second", ["table", "two threads", "two processes", "share"], rows)

    small = tables["kjv_cooc"]
    large = scipy.sparse.block_array([[small] * 5] * 2, format="csr")
    with _pass(large, np.float32, 1) as ten, _pass(small, np.float32, 1) as one:
        ratio = np.divide(*_least_seconds(ten, one))
    print_table(
        "Ten times the cells", ["table", "time of a pass"], [["kjv_cooc, 2 × 5 copies", f"{ratio:.1f}×"]]
    )


def _beside_the_limit(counts: Any, dtype: type) -> np.ndarray:
    """Nanoseconds a cell of a pass, and of just its 3k + 2 multiply-adds and one exp, loading nothing."""
    x, out = aligned_zeros((2, 4 * BUNDLE, VECTOR_BYTES // np.dtype(dtype).itemsize), dtype)
    cells = math.prod(counts.shape)

    def arithmetic() -> None:
        _multiply_adds(x, (3 * K + 2) * cells // x.size)
        _exponentials(x, out, cells // x.size)

    with _pass(counts, dtype, 1) as run:
        return 1e9 * _least_seconds(run, arithmetic) / cells


@numba.njit
def _multiply_adds(x: np.ndarray, repeats: int) -> None:
    values = bundles(vectors(x))
    a, b, c, d = values[0], values[1], values[2], values[3]
    for _ in range(repeats):
        a, b, c, d = a * a + a, b * b + b, c * c + c, d * d + d
    values[0], values[1], values[2], values[3] = a, b, c, d


@numba.njit
def _exponentials(x: np.ndarray, out: np.ndarray, repeats: int) -> None:
    source, target = bundles(vectors(x)), bundles(vectors(out))
    for repeat in range(repeats):
        for at in range(len(source)):
            target[at] = exp(source[(at + repeat) & 3])


@contextmanager
def _pass(counts: Any, dtype: type, threads: int) -> Iterator[Callable[[], Any]]:
    target = Target(SparseProblem(counts / counts.sum()))
    x = random_start(target, K, np.random.default_rng(0))
    with working(target, threads) as objectives:
        objective = objectives.of(dtype)
        objective(x)
        yield lambda: objective(x)


def _passes_a_second(counts: Any, threads: int, seconds: float, barrier: Any = None) -> float:
    with _pass(counts, np.float32, threads) as run:
        if barrier is not None:
            barrier.wait()
        began, passes = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < seconds:
            run()
            passes += 1
    return passes / elapsed


def _least_seconds(*runs: Callable[[], Any]) -> np.ndarray:
    """The runs take turns, so that they meet the same load on the machine."""
    return np.min([[timeit.timeit(run, number=1) for run in runs] for _ in range(20)], axis=0)
