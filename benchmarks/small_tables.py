"""Small tables beside R's gnm and SciPy's L-BFGS-B: `python -m benchmarks.small_tables [--quick]`."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

import gslfast
from benchmarks.reporting import markdown, report

TOTAL = 100_000
STARTS = 16
_TURNS = 10
# Rows, columns, k; tables for gslfast, for L-BFGS-B and for gnm.
CASES = [
    ((8, 6, 1), (10_000, 300, 200)),
    ((8, 6, 2), (4_000, 200, 100)),
    ((20, 15, 2), (400, 60, 20)),
    ((20, 15, 4), (100, 40, 8)),
    ((60, 40, 3), (12, 12, 1)),
]
THROUGHPUT = """
import sys, time, gslfast
from benchmarks.small_tables import draw
stack, threads = draw(int(sys.argv[1]), 8, 6), int(sys.argv[2])
gslfast.fit_many(stack[:100], 1, starts=16)
print(flush=True)
sys.stdin.readline()
began = time.perf_counter()
gslfast.fit_many(stack, 1, starts=16, threads=threads)
print(len(stack) / (time.perf_counter() - began))
"""


def draw(tables: int, n: int, m: int) -> np.ndarray:
    """Dirichlet(1) tables of counts, with zeros raised to 1 so that every tool has an optimum to find."""
    rng = np.random.default_rng(0)
    return np.maximum(rng.multinomial(TOTAL, rng.dirichlet(np.ones(n * m), tables)), 1).reshape(tables, n, m)


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def lbfgsb(counts: np.ndarray, k: int) -> float:
    """The kl of one run from the SVD of log P, with each variable scaled by the root of its marginal."""
    p = counts / counts.sum()
    n, m = p.shape
    root = np.sqrt(np.concatenate([p.sum(axis=1), p.sum(axis=0)]))[:, None]

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        point = scaled.reshape(n + m, k + 1) / root
        f, g = point[:n, 1:], point[n:, 1:]
        log_q = point[:n, :1] + point[n:, 0] + f @ g.T
        q = np.exp(log_q)
        residual, gradient = q - p, np.empty_like(point)
        gradient[:n, 0], gradient[n:, 0] = residual.sum(axis=1), residual.sum(axis=0)
        gradient[:n, 1:], gradient[n:, 1:] = residual @ g, residual.T @ f
        return q.sum() - np.vdot(p, log_q), (gradient / root).ravel()

    scale = root[:n] * root[n:].T
    left, values, right = np.linalg.svd(scale * np.log((1 + p / scale**2) / 2), full_matrices=False)
    start = np.hstack([2 * root * np.log(root), np.vstack([left[:, :k], right[:k].T]) * np.sqrt(values[:k])])
    # The loosest tolerance at which it comes within 1e-6 of the optimum that it is heading for.
    result = minimize(
        objective, start.ravel(), jac=True, method="L-BFGS-B", options={"ftol": 1e-10, "gtol": 0}
    )
    return result.fun - 1 + np.vdot(p, np.log(p))


def gnm(stack: np.ndarray, k: int) -> tuple[float, np.ndarray]:
    """The mean seconds of a fit, and each table's kl."""
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(path := Path(folder, "tables"), stack.reshape(len(stack), -1), "%d")
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), str(path), str(stack.shape[1]), str(k)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    times, deviances = np.array(printed.split(), float).reshape(-1, 2).T
    return times.mean(), deviances / (2 * stack.sum(axis=(1, 2)))


def _ratio(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.1f}"


def compare(n: int, m: int, k: int, sizes: list[int]) -> list[str]:
    stack = draw(sizes[0], n, m)
    gslfast.fit_many(stack[:1], k)
    judged, found = stack[: sizes[1]], {}
    per_fit = seconds(
        lambda: found.update(default=gslfast.fit_many(judged, k, threads=1).kl.to_numpy())
    ) / len(judged)
    found["first"] = gslfast.fit_many(judged, k, starts=1).kl.to_numpy()
    # The two take turns, since the machine's other load changes within seconds.
    own_seconds, peer_seconds, ends = 0.0, 0.0, []
    turns = max(1, min(_TURNS, len(stack) // 100))
    for own, others in zip(np.array_split(stack, turns), np.array_split(judged, turns), strict=True):
        own_seconds += seconds(partial(gslfast.fit_many, own, k, starts=STARTS, threads=1))
        peer_seconds += seconds(partial(ends.extend, (lbfgsb(each, k) for each in others)))
    per_start, times = own_seconds / (STARTS * len(stack)), {"lbfgsb": peer_seconds / len(judged)}
    found["lbfgsb"] = np.array(ends)
    if shutil.which("Rscript"):
        times["gnm"], found["gnm"] = gnm(stack[: sizes[2]], k)

    best = gslfast.fit_many(judged, k, starts=8 * STARTS, seed=1).kl.to_numpy(copy=True)
    for kl in found.values():
        best[: len(kl)] = np.fmin(best[: len(kl)], kl)
    rate = {
        name: f"{np.mean(kl <= best[: len(kl)] * (1 + 1e-6)):.0%} of {len(kl)}" for name, kl in found.items()
    }
    peers = [
        f"{1e3 * times[name]:,.1f} ms, **{_ratio(times[name] / per_start)}×**; {rate[name]}"
        if name in times
        else "not installed"
        for name in ("gnm", "lbfgsb")
    ]
    ours = [f"{1e6 * per_start:,.1f} µs; {rate['first']}", f"{1e3 * per_fit:,.2f} ms; {rate['default']}"]
    return [f"{n}×{m}, k={k}", *ours, *peers]


def throughput(processes: int, threads: int, tables: int) -> float:
    """Tables a second, of processes that start their work together."""
    command = [sys.executable, "-c", THROUGHPUT, str(tables * threads), str(threads)]
    running = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for _ in range(processes)
    ]
    for process in running:
        process.stdout.readline()
    for process in running:
        process.stdin.write("\n")
        process.stdin.flush()
    return sum(float(process.communicate()[0]) for process in running)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the first two cases, at a tenth of the size")
    share, cases = (10, CASES[:2]) if parser.parse_args().quick else (1, CASES)
    with threadpool_limits(1), np.errstate(over="ignore", invalid="ignore"):  # a line search may overflow
        rows = [compare(*case, [size // share for size in sizes]) for case, sizes in cases]
    header = ["table", "gslfast, one start", "gslfast, default", "gnm, one start", "L-BFGS-B, one start"]
    report("small_tables", markdown(header, rows))

    scaling = np.median(
        [throughput(1, 2, 20_000 // share) / throughput(2, 1, 20_000 // share) for _ in range(3)]
    )
    rows = [
        ["two threads against two processes", f"{scaling:.0%}"],
    ]
    report("small_tables_process", markdown(["measure", "value"], rows))


if __name__ == "__main__":
    main()
