"""Time a whole default fit of each case of models/reference.csv, against one start of R's gnm.

`python -m benchmarks.models [--quick]` needs GSLFAST_DATA, and Rscript with gnm for the ratios. Both sides
have their data in memory, and run on one thread.
"""

import os
import shutil
import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

import gslfast
from benchmarks.reporting import markdown, report

_TERMS = ("offset", "row_covariates", "column_covariates", "cell_covariates", "row_features")


def own_fit(folder: Path, case: Any) -> Callable[[], Any]:
    """Read the files of a case, and return a function that fits it."""
    k = None if pd.isna(case.k) else int(case.k)
    options: dict[str, Any] = {"threads": 1, "exclude": case.exclude if pd.notna(case.exclude) else None}
    if pd.notna(case.layers):
        variables = ["layer", "row", "column", "count"]
        layers = gslfast.fit_layers(folder / case.table, 0, "separate", variables=variables).fits
        return partial(
            gslfast.fit_layers, {name: fit.table for name, fit in layers.items()}, k, case.layers, **options
        )
    for name in _TERMS:
        if pd.notna(file := getattr(case, name)):
            values = pd.read_csv(folder / file, index_col=0).rename(index=str)
            options[name] = {file: values} if name == "cell_covariates" else values
    return partial(gslfast.fit, gslfast.read_table(folder / case.table), k, **options)


def gnm(folder: Path, starts: int) -> dict[str, tuple[float, float]]:
    """Return for each case gnm's seconds for a start, and the share of its starts that reach the best fit."""
    if not shutil.which("Rscript"):
        return {}
    command = ["Rscript", str(Path(__file__).with_suffix(".R")), str(folder), str(starts)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    printed = subprocess.run(command, capture_output=True, text=True, check=True, env=environment).stdout
    return {
        name: (float(seconds), float(share)) for name, seconds, share in map(str.split, printed.splitlines())
    }


def lines(folder: Path, repeats: int) -> Iterator[str]:
    """Yield a Markdown table of the cases, and the median ratio."""
    peer, rows, ratios = gnm(folder, repeats), [], []
    for case in pd.read_csv(folder / "reference.csv").itertuples():
        call = own_fit(folder, case)
        fit, seconds = call(), statistics.median(timeit.repeat(call, number=1, repeat=repeats))
        agrees = fit.deviance <= case.deviance * (1 + 1e-6) and fit.df == case.df
        rows.append([case.case, "yes" if agrees else "NO", fit.starts, f"{1e3 * seconds:.1f}"])
        if peer:
            theirs, share = peer[case.case]
            ratios.append(theirs / seconds)
            rows[-1] += [f"{1e3 * theirs:.1f}", f"{share:.0%}", f"{ratios[-1]:.1f}×"]
    header = ["case", "R's deviance and df", "starts", "gslfast, ms"]
    if peer:
        header += ["one start of gnm, ms", "its starts at the best", "ratio"]
    yield from markdown(header, rows)
    yield ""
    yield f"Median ratio: **{statistics.median(ratios):.1f}×**." if peer else "Rscript is not installed."


if __name__ == "__main__":
    if os.environ.get("GSLFAST_DATA"):
        report("models", lines(Path(os.environ["GSLFAST_DATA"], "models"), 3 if "--quick" in sys.argv else 7))
    else:
        print("benchmarks.models is skipped: GSLFAST_DATA is not set")
