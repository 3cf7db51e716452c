"""What a new process costs once the kernels are compiled: `python -m benchmarks.start_up`."""

import statistics
import subprocess
import sys
import time

from benchmarks.reporting import markdown, report

LIBRARIES = "import numba, numpy, pandas"
FIT = "import gslfast, numpy; gslfast.fit(numpy.random.default_rng(0).poisson(50, (8, 6)), 1)"


def seconds(code: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    seconds(FIT)  # compiles
    pairs = [(seconds(FIT), seconds(LIBRARIES)) for _ in range(9)]
    ours, libraries = map(statistics.median, zip(*pairs, strict=True))
    row = ["import and a first 8×6 fit", f"{ours:.2f}", f"{ours / libraries:.2f}× `{LIBRARIES}`"]
    report("start_up", markdown(["run", "seconds", ""], [row]))
