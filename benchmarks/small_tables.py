"""Small tables beside R's gnm and SciPy's L-BFGS-B: `python -m benchmarks.small_tables [--quick]`."""

import argparse
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import gslfast
from benchmarks.dense_peers import lbfgsb
from benchmarks.reporting import markdown, report, timed

TOTAL = 100_000
REFERENCE_STARTS = 128
_TURNS = 4


class Case(NamedTuple):
    """A size of table, and how many such tables each tool fits."""

    shape: tuple[int, int]
    k: int
    for_gslfast: int
    for_lbfgsb: int
    for_gnm: int


CASES = [
    Case((8, 6), 1, 10_000, 300, 200),
    Case((8, 6), 2, 8_000, 200, 100),
    Case((20, 15), 2, 1_000, 60, 20),
    Case((20, 15), 4, 400, 40, 8),
    Case((60, 40), 3, 100, 20, 1),
]


def draw(tables: int, shape: tuple[int, int]) -> np.ndarray:
    """Draw Dirichlet(1) tables of counts, with zeros raised to 1 so that every tool has an optimum."""
    rng = np.random.default_rng(0)
    counts = rng.multinomial(TOTAL, rng.dirichlet(np.ones(shape[0] * shape[1]), tables))
    return np.maximum(counts, 1).reshape(tables, *shape)


def gnm(stack: np.ndarray, k: int) -> tuple[np.ndarray, float]:
    """Return each table's kl after one start of gnm, and the mean seconds of a fit."""
    script = Path(__file__).with_suffix(".R")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tables")
        np.savetxt(path, stack.reshape(len(stack), -1), "%d")
        command = ["Rscript", script, path, str(stack.shape[1]), str(k)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, deviances = np.array(printed.split(), float).reshape(-1, 2).T
    return deviances / (2 * stack.sum(axis=(1, 2))), seconds.mean()


def compare(case: Case, share: int) -> list[str]:
    """Return a row with each tool's time for a table, and how often it reached the best known kl."""
    stack, k = draw(case.for_gslfast // share, case.shape), case.k
    judged = stack[: case.for_lbfgsb // share]
    own = gslfast.fit_many(stack, k).kl.to_numpy()[: len(judged)]

    # The two take turns, since the machine's other load changes within seconds.
    own_seconds, peer_seconds, of_lbfgsb = 0.0, 0.0, []
    for part, peer_part in zip(np.array_split(stack, _TURNS), np.array_split(judged, _TURNS), strict=True):
        own_seconds += timed(partial(gslfast.fit_many, part, k, threads=1))[1] / len(stack)
        for table in peer_part:
            kl, seconds = timed(partial(lbfgsb, table, k))
            of_lbfgsb.append(kl)
            peer_seconds += seconds / len(judged)
    peers = [(np.array(of_lbfgsb), peer_seconds)]
    if shutil.which("Rscript"):
        peers.append(gnm(stack[: case.for_gnm // share], k))

    best = np.fmin(own, gslfast.fit_many(judged, k, starts=REFERENCE_STARTS, seed=1).kl.to_numpy())
    for kl, _ in peers:
        best[: len(kl)] = np.fmin(best[: len(kl)], kl)

    def reached(kl: np.ndarray) -> str:
        return f"{np.mean(kl <= best[: len(kl)] * (1 + 1e-6)):.0%} of {len(kl)}"

    cells = [f"{1e3 * own_seconds:.3g} ms; {reached(own)}"]
    cells += [
        f"{1e3 * seconds:,.1f} ms, {seconds / own_seconds:,.1f}×; {reached(kl)}" for kl, seconds in peers
    ]
    return [f"{case.shape[0]}×{case.shape[1]}, k={k}", *cells]


def two_threads(shape: tuple[int, int], k: int, tables: int) -> list[str]:
    """Return a row with the speed of `fit_many` on two threads over that on one, best of three each."""
    stack = draw(tables, shape)
    turns = [
        [timed(partial(gslfast.fit_many, stack, k, threads=threads))[1] for threads in (1, 2)]
        for _ in range(3)
    ]
    one, two = np.min(turns, axis=0)
    return [f"{shape[0]}×{shape[1]}, k={k}", f"{one / two:.2f}×"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the first two cases, at a tenth of the size")
    share, cases = (10, CASES[:2]) if parser.parse_args().quick else (1, CASES)
    with threadpool_limits(1):
        rows = [compare(case, share) for case in cases]
    header = ["table", "gslfast, whole search", "L-BFGS-B, one start", "gnm, one start"]
    report("small_tables", markdown(header[: len(rows[0])], rows))

    rows = [two_threads((8, 6), 1, 20_000 // share), two_threads((128, 128), 3, 40 // share)]
    report("threads", markdown(["tables", "two threads against one"], rows))


if __name__ == "__main__":
    main()
