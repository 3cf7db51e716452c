"""Measure what the pipeline costs beyond its fits: `python -m benchmarks.sweeps [--quick] [PART ...]`."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

import gslfast
from benchmarks.reporting import markdown, report
from gslfast.common.options import usable_cores
from gslfast.families import Source, sample
from gslfast.pipeline.config import checked_config
from gslfast.pipeline.project import create_project
from gslfast.pipeline.stages.solve import solved_stack
from gslfast.solvers.plugins.solver import Solver

SWEEP = {"family": "dirichlet", "rows": 8, "columns": 6, "k": 1}
# Gradient descent, on one table or on a stack.
DESCENT = """
import numpy as np

def {name}(p, k, rng):
    rows, columns = p.sum(-1), p.sum(-2)
    f, g = rng.normal(0, 0.1, (*rows.shape, k)), rng.normal(0, 0.1, (*columns.shape, k))
    a, b = np.log(rows), np.log(columns)
    for _ in range(10_000):
        q = np.exp(f @ g.mT + a[..., None] + b[..., None, :])
        step = 0.1 * (p - q / q.sum((-2, -1), keepdims=True))
        f, g = f + step @ g / rows[..., None], g + step.mT @ f / columns[..., None]
        a, b = a + step.sum(-1) / rows, b + step.sum(-2) / columns
        yield f, g, a, b

STACK = {stack}
"""
# Changes to SWEEP, for which the estimated cost of a fit is set beside the measured one.
COSTED = [
    {},
    {"k": 3},
    {"family": "planted", "samples": 100_000},
    {"samples": 100},
    {"concentration": 0.1},
    {"rows": 20, "columns": 15, "k": 2},
    {"family": "planted", "rows": 20, "columns": 15, "samples": 100_000, "likelihood": "negative_binomial"},
    *({"rows": side, "columns": side, "k": 3} for side in (32, 64, 128, 512)),
    *(
        {"family": "planted", "rank": 3, "rows": side, "columns": side, "k": 3, "samples": 100 * side**2}
        for side in (32, 64, 128, 512, 1024)
    ),
]

Rows = Iterator[list[str]]


class Run(NamedTuple):
    """What one run of Snakemake took."""

    seconds: float
    megabytes: float  # of the largest process
    printed: str


class Project:
    """A new project in an empty folder, with one sweep or else with the default config."""

    def __init__(self, folder: Path, sweep: dict[str, Any] | None = None, **keys: Any) -> None:
        self.folder = folder
        self.results = folder / "results"
        create_project(folder)
        if sweep:
            (folder / "config.yaml").write_text(yaml.safe_dump({"seed": 1, "sweeps": {"a": sweep}} | keys))

    def run(self, *targets: str, **environment: str) -> Run:
        """Time `snakemake -j 16`."""
        command = [sys.executable, "-m", "snakemake", *targets, "-j", "16"]
        with tempfile.TemporaryFile("w+") as log:
            began = time.perf_counter()
            process = subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, env=os.environ | environment
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - began
            log.seek(0)
            printed = log.read()
        if status:
            raise SystemExit(printed)
        return Run(seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3), printed)

    def bytes_in(self, *patterns: str) -> int:
        """Add up the sizes of the results that match these patterns."""
        return sum(path.stat().st_size for pattern in patterns for path in self.results.glob(pattern))


def default(folder: Path, tables: int) -> Rows:
    """Time the default run: with no compiled kernel, with all of them, and with nothing to do."""
    cache = str(folder / "cache")
    cold = Project(folder / "cold").run(GSLFAST_CACHE=cache)
    yield ["the default run, with nothing compiled", f"{cold.seconds:.0f} s", ""]
    project = Project(folder / "warm")
    yield ["the default run", f"{project.run(GSLFAST_CACHE=cache).seconds:.0f} s", ""]
    idle = project.run(GSLFAST_CACHE=cache)
    (folder / "Snakefile").write_text("rule nothing:\n    input: []\n")
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "snakemake", "-j1"], cwd=folder, check=True, capture_output=True)
    ratio = idle.seconds / (time.perf_counter() - began)
    yield [
        "a run with nothing to do",
        f"{idle.seconds:.1f} s",
        f"{ratio:.1f}× Snakemake on an empty workflow",
    ]


def million(folder: Path, tables: int) -> Rows:
    """Time a sweep beside `fit_many` on a tenth of its tables, and measure its memory and its disk."""
    tenth = tables // 10
    stack = sample("dirichlet", (8, 6), tenth, seed=1)
    gslfast.fit_many(stack[:1000], 1, seed=1)  # loads the kernels
    began = time.perf_counter()
    gslfast.fit_many(stack, 1, seed=1)
    alone = (time.perf_counter() - began) / tenth

    project = Project(folder / "all", SWEEP | {"replicates": tables})
    run = project.run()
    ratio = f"{run.seconds / tables / alone:.2f}× `fit_many`, for each table"
    yield [f"{tables:,} Dirichlet(1) 8×6 tables", f"{run.seconds:.1f} s", ratio]
    yield ["its largest process", f"{run.megabytes:.0f} MB", ""]
    yield ["the disk of a fit", f"{project.bytes_in('**/*.parquet') / tables:.0f} bytes", ""]
    bare = Project(folder / "bare", SWEEP | {"replicates": tenth}, keep=[])
    bare.run("fits")
    yield ["with `keep: []`", f"{bare.bytes_in('**/*.parquet') / tenth:.0f} bytes", ""]


def grid(folder: Path, tables: int) -> Rows:
    """Time a sweep of many small grid points."""
    sweep = SWEEP | {"concentration": {"from": 1, "to": 1000}, "k": [1, 2], "replicates": 10}
    run = Project(folder, sweep).run()
    jobs = re.findall(r"(\d+) jobs", run.printed)[0]
    yield ["2,000 grid points of 10 tables", f"{run.seconds:.0f} s, {jobs} jobs", ""]


def trace(folder: Path, tables: int) -> Rows:
    """Time the jobs that trace 10,000 steps of a solver, beside the same solver in a bare loop."""
    counts = {"solve_many": max(tables // 1000, 100), "solve": max(tables // 100_000, 4)}
    for name, count in counts.items():
        source = DESCENT.format(name=name, stack=count // 4)
        stack = sample("dirichlet", (8, 6), count, seed=1)
        functions: dict[str, Any] = {}
        exec(source, functions)
        began = time.perf_counter()
        for p in np.split(stack, 4) if name == "solve_many" else stack:
            deque(functions[name](p, 1, np.random.default_rng(0)), maxlen=0)
        alone = time.perf_counter() - began

        # In one batch, so that its job has the machine to itself, as the bare loop had.
        sweep = SWEEP | {"replicates": count, "solver": "descent.py"}
        project = Project(folder / name, sweep, batch_seconds=3600)
        (project.folder / "descent.py").write_text(source)
        project.run("fits")
        [log] = project.results.glob("logs/solve/*.log")
        seconds = float(re.findall(r"done in ([\d.]+) s", log.read_text())[0])
        what = f"10,000 steps of `{name}` on {count:,} tables"
        yield [what, f"{seconds:.1f} s", f"{seconds / alone:.2f}× the solver alone"]
        if name == "solve_many":
            size = project.bytes_in("traces.parquet", "store/traces/*.parquet")
            yield ["the disk of a trace", f"{size / count:,.0f} bytes", ""]


def cost_rows(seconds: float) -> Rows:
    """Set the estimate that sizes batches beside the processor time of about `seconds` of such fits."""
    for changes in COSTED:
        [point] = checked_config({"sweeps": {"a": SWEEP | changes}}).points
        _, stack = Source(**point.source).draw(range(max(2, round(seconds / point.seconds))))
        solver = Solver(point.solver, {})
        solved_stack(point, stack, solver, 1)  # compiles the kernels, which depend on the length of a stack
        began = time.process_time()
        solved_stack(point, stack, solver, 1)
        measured = (time.process_time() - began) / len(stack)
        name = ", ".join(f"{key} {value}" for key, value in (SWEEP | changes).items())
        yield [name, f"{1e6 * point.seconds:,.0f}", f"{1e6 * measured:,.0f}"]


PARTS = {part.__name__: part for part in (default, million, grid, trace)}


def rows_of(parts: list[str], tables: int) -> Rows:
    """Run these parts, each in a folder of its own."""
    with tempfile.TemporaryDirectory() as folder:
        Project(Path(folder), SWEEP | {"k": [1, 2], "replicates": 100}).run("fits")  # compiles
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            yield from PARTS[part](Path(folder), tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}, or else costs")
    parser.add_argument("--quick", action="store_true", help="20,000 tables for a million; no default run")
    arguments = parser.parse_args()
    parts = arguments.parts or [part for part in PARTS if not (arguments.quick and part == "default")]
    if parts == ["costs"]:
        report("sweep_costs", markdown(["sweep", "estimated µs a fit", "measured"], cost_rows(0.5)))
        return
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    rows = rows_of(parts, 20_000 if arguments.quick else 1_000_000)
    report("sweeps", markdown([f"on {usable_cores()} cores", "measured", "which is"], rows))


if __name__ == "__main__":
    main()
