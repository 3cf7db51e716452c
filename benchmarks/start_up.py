"""Measure what a new process costs, with and without compiled kernels: `python -m benchmarks.start_up`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gslfast
from benchmarks.reporting import markdown, report

LIBRARIES = "import numba, numpy, pandas"
FIT = "import gslfast, numpy; gslfast.fit(numpy.random.default_rng(0).poisson(50, {shape}), 1)"
TABLE = str(Path(gslfast.__file__).parent / "data" / "caith.csv")
# The arguments of Python for each run.
RUNS = {
    "import and a first 8×6 fit": ["-c", FIT.format(shape=(8, 6))],
    "import and a first 200×150 fit": ["-c", FIT.format(shape=(200, 150))],
    "`gslfast fit caith.csv`": ["-m", "gslfast.cli", "fit", TABLE],
}


def seconds(arguments: list[str], **environment: str) -> float:
    """Time a new Python process."""
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, env=os.environ | environment
    )
    return time.perf_counter() - began


def rows() -> Iterator[list[str]]:
    """Time each run in turn with the import of the libraries alone, and take the medians."""
    for name, arguments in RUNS.items():
        with tempfile.TemporaryDirectory() as cache:
            cold = seconds(arguments, GSLFAST_CACHE=cache)
            pairs = [(seconds(arguments, GSLFAST_CACHE=cache), seconds(["-c", LIBRARIES])) for _ in range(5)]
        ours, libraries = map(statistics.median, zip(*pairs, strict=True))
        yield [name, f"{cold:.1f}", f"{ours:.2f}", f"{ours / libraries:.2f}× `{LIBRARIES}`"]


if __name__ == "__main__":
    report("start_up", markdown(["run", "seconds, with nothing compiled", "after that", "which is"], rows()))
