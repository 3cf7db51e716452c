"""What a new process and a new machine cost: `python -m benchmarks.start_up [--quick]`."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks.reporting import markdown, report
from gslfast.options import Options
from gslfast.pipeline.project import create_project

CORES = Options().thread_count
LIBRARIES = "import numba, numpy, pandas"
FIT = "import gslfast, numpy; gslfast.fit(numpy.random.default_rng(0).random({}) ** 3, {}, threads={})"


def seconds(*arguments: str, cache: str, folder: str | None = None) -> float:
    began, environment = time.perf_counter(), os.environ | {"GSLFAST_CACHE": cache}
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=True)
    return time.perf_counter() - began


def rows(quick: bool) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as cache:
        seconds("-c", code := FIT.format((8, 6), 1, CORES), cache=cache)
        pairs = [[seconds("-c", each, cache=cache) for each in (code, LIBRARIES)] for _ in range(9)]
    ours, libraries = map(statistics.median, zip(*pairs, strict=True))
    yield ["import and a first 8×6 fit, compiled", f"{ours:.2f}", f"{ours / libraries:.2f}× `{LIBRARIES}`"]
    if quick:
        return
    with tempfile.TemporaryDirectory() as folder:
        create_project(folder)
        whole = seconds("-m", "snakemake", "-j", "16", cache=f"{folder}/cache", folder=folder)
        fits, claims = (
            pd.read_parquet(Path(folder, "results", f"{each}.parquet")) for each in ("fits", "claims")
        )
    converged = f"{(fits.status == 'converged').sum():,} of {len(fits):,} fits converged"
    outcome = f"{converged}; {claims.holds.sum()} of {len(claims)} claims hold"
    yield ["the default experiment, compiling", f"{whole:.0f}", outcome]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the first row")
    report("start_up", markdown(["run", "seconds", ""], rows(parser.parse_args().quick)))


if __name__ == "__main__":
    main()
