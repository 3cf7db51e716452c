"""Time a bootstrap replicate against a gnm fit, on one thread.

A replicate's time is that of the whole `bootstrap` call, from drawing to intervals, over their number. gnm
eliminates the row effects, and is timed from its own start and from the fit to the original table.
"""

import argparse
import shutil
import subprocess
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import gslfast
from benchmarks.inference import EXAMPLES
from benchmarks.reporting import markdown, report

CASES = [
    ("mental_health", 1, {}, "Mult(row, col)"),
    ("hair_eye", 1, {}, "Mult(row, col)"),
    ("caith", 2, {}, "instances(Mult(row, col), 2)"),
    ("occupational_status", 1, {"exclude": "diagonal"}, "Diag(row, col) + Mult(row, col)"),
    (
        "occupational_status",
        1,
        {"exclude": "diagonal", "equal_scores": True},
        "Diag(row, col) + MultHomog(row, col)",
    ),
    ("occupational_status", 0, {"cell_covariates": "uniform"}, "I(as.numeric(row) * as.numeric(col))"),
    ("occupational_status", 1, {"cell_covariates": "diagonal"}, "I(row == col) + Mult(row, col)"),
]


def replicate_seconds(fit: gslfast.Fit, replicates: int) -> float:
    """Return the median time of three bootstraps, over the number of their replicates."""
    times = []
    with warnings.catch_warnings(action="ignore", category=gslfast.InputWarning):
        for _ in range(3):
            start = time.perf_counter()
            gslfast.bootstrap(fit, replicates, threads=1)
            times.append(time.perf_counter() - start)
    return float(np.median(times)) / replicates


def gnm_seconds(path: Path, terms: str, tables: int) -> list[float]:
    """Return gnm's deviance on the table itself, and its time per fit from each kind of start."""
    command = ["Rscript", str(Path(__file__).with_suffix(".R")), str(path), terms, str(tables)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [float(each) for each in printed.split()]


def row(name: str, k: int, options: dict[str, Any], terms: str, replicates: int, tables: int) -> list[object]:
    """Time one case with both tools, after checking that they fit the same model."""
    path = EXAMPLES / f"{name}.csv"
    fit = gslfast.fit(path, k, **options)
    deviance, *peers = gnm_seconds(path, terms, tables)
    if not np.isclose(deviance, fit.deviance, rtol=1e-4):
        raise SystemExit(f"{name}: gnm's deviance is {deviance}, and ours {fit.deviance}")
    ours = replicate_seconds(fit, replicates)
    cells = [text for peer in peers for text in (f"{1e3 * peer:.1f} ms", f"{peer / ours:,.0f}×")]
    return [", ".join([name, *options]), k, f"{1e6 * ours:.0f} µs", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    replicates, tables = (500, 10) if parser.parse_args().quick else (2000, 50)
    if not shutil.which("Rscript"):
        raise SystemExit("This benchmark needs R with gnm (Debian's r-cran-gnm).")
    header = ["table", "k", "a replicate", "gnm", "ratio", "gnm, started at the fit", "ratio"]
    report("bootstrap", markdown(header, (row(*case, replicates, tables) for case in CASES)))


if __name__ == "__main__":
    main()
