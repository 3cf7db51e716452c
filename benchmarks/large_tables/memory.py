"""The smoothed fit of a very sparse table, and the peak memory of a process that does only that."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import gslfast
from benchmarks.large_tables.common import K, load, print_table


def report(threads: int, quick: bool) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        row = pool.submit(_fit, threads, quick).result()
    header = ["status", "kl", "stationarity residual", "iterations", "seconds", "peak MB"]
    print_table(f"kjv_bigram with smoothing=0.01: {threads} threads", header, [row])


def _fit(threads: int, quick: bool) -> list:
    counts, began = load("kjv_bigram", quick), time.perf_counter()
    fit = gslfast.fit(counts, K, smoothing=0.01, threads=threads)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    residual = f"{fit.stationarity_residual:.1e}"
    return [fit.status, f"{fit.kl:.7f}", residual, len(fit.trace) - 1, f"{seconds:.0f}", f"{peak / 1e6:.0f}"]
