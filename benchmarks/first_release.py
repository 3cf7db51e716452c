"""Small tables beside the first release: `python -m benchmarks.first_release [--quick] [PART…]`.

`GSLFAST_BASELINE` names a folder that holds commit 8e19b36, as `git worktree add` makes one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import gslfast
from benchmarks.certificate import ROUGH, UNBOUNDED_SLACK
from benchmarks.reporting import markdown, report
from gslfast.families import sample

# Rows, columns, k, and tables enough for about two seconds of the first release.
SPEED = [(8, 6, 1, 10_000), (8, 6, 2, 3_000), (20, 15, 2, 500), (20, 15, 4, 100), (60, 40, 3, 48)]
FIRST_FITS = [(8, 6, 1), (8, 6, 2), (20, 15, 5), (600, 500, 3)]
REFERENCE_STARTS = 256
_TURNS = 3
_FIT_MANY = """
import sys, time, numpy, gslfast
stack, k, timed = numpy.load(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "timed"
if timed:
    gslfast.fit_many(stack, k)
began = time.perf_counter()
fits = gslfast.fit_many(stack, k, threads=1 if timed else None)
fits.assign(seconds=time.perf_counter() - began).to_parquet(sys.argv[1] + ".parquet")
"""
_FIT = "import sys, numpy, gslfast; gslfast.fit(numpy.load(sys.argv[1])[0], int(sys.argv[2]), threads=1)"


def _trees() -> tuple[str, str]:
    return os.environ["GSLFAST_BASELINE"], str(Path(gslfast.__file__).parents[1])


def _run(tree: str, code: str, stack: np.ndarray, k: int, how: str) -> pd.DataFrame:
    """In a new process that imports gslfast from `tree`. A "cold" one has an empty cache of kernels."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := f"{folder}/stack.npy", stack)
        environment = os.environ | {"PYTHONPATH": tree} | ({"GSLFAST_CACHE": folder} if how == "cold" else {})
        began = time.perf_counter()
        subprocess.run([sys.executable, "-P", "-c", code, path, str(k), how], env=environment, check=True)
        seconds = time.perf_counter() - began
        return pd.DataFrame({"seconds": [seconds]}) if how == "cold" else pd.read_parquet(path + ".parquet")


def _counts(n: int, m: int, tables: int) -> np.ndarray:
    return sample("dirichlet", (n, m), tables, seed=11, samples=100_000 if n < 100 else 10**7)


def speed(scale: float) -> Iterator[str]:
    """The default `fit_many` on one thread. The two take turns, and each counts its best turn."""

    def row(n: int, m: int, k: int, tables: int) -> list[str]:
        stack = _counts(n, m, max(8, int(tables * scale)))
        turns = [[_run(tree, _FIT_MANY, stack, k, "timed") for tree in _trees()] for _ in range(_TURNS)]
        old, new = (min(fits.seconds[0] for fits in runs) / len(stack) for runs in zip(*turns, strict=True))
        gap = turns[0][1].kl - turns[0][0].kl
        outcome = f"{(gap < -1e-7).sum()} better, {(gap > 1e-7).sum()} worse, of {len(stack):,}"
        return [f"{n}×{m}, k={k}", f"{1e3 * old:.3g} ms", f"{1e3 * new:.3g} ms", f"{old / new:.1f}×", outcome]

    return markdown(["a table of", "8e19b36", "now", "faster", "kl"], (row(*case) for case in SPEED))


def first_fit(scale: float) -> Iterator[str]:
    """A whole process on one thread, with nothing compiled."""

    def row(n: int, m: int, k: int) -> list[str]:
        old, new = (_run(tree, _FIT, _counts(n, m, 1), k, "cold").seconds[0] for tree in _trees())
        return [f"{n}×{m}, k={k}", f"{old:.1f} s", f"{new:.1f} s", f"{old / new:.1f}×"]

    cases = FIRST_FITS if scale == 1 else FIRST_FITS[:1]
    return markdown(["a first fit of", "8e19b36", "now", "faster"], (row(*case) for case in cases))


def misses(scale: float) -> Iterator[str]:
    """How often each default search ends above the best of both and of many other starts."""

    def row(shape: tuple[int, int], concentration: float, samples: int | None, k: int) -> list[object]:
        tables = int(10_000 * scale)
        stack = sample("dirichlet", shape, tables, seed=11, samples=samples, concentration=concentration)
        old, new = _run(_trees()[0], _FIT_MANY, stack, k, "once"), gslfast.fit_many(stack, k)
        runs = old, new, gslfast.fit_many(stack, k, starts=REFERENCE_STARTS, seed=1)
        reached = np.min(
            [fits.kl + (fits.status == "unbounded") * UNBOUNDED_SLACK + 1e-10 for fits in runs], axis=0
        )
        name = f"Dirichlet({concentration}) {shape[0]}×{shape[1]}, N={samples or '∞'}, k={k}"
        missed = [(fits.kl > reached).sum() for fits in (old, new)]
        return [name, f"{tables:,}", *missed, f"{new.miss_chance.sum():.1f}"]

    header = ["tables", "fits", "missed by 8e19b36", "missed now", "sum of miss_chance"]
    return markdown(header, (row(*case) for case in ROUGH))


PARTS = {part.__name__: part for part in (speed, first_fit, misses)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="a twentieth of the tables")
    arguments = parser.parse_args()
    if "GSLFAST_BASELINE" not in os.environ:
        print("skipped: GSLFAST_BASELINE is not set")
        return
    for name in arguments.parts or PARTS:
        report(f"first_release_{name}", PARTS[name](0.05 if arguments.quick else 1))


if __name__ == "__main__":
    main()
