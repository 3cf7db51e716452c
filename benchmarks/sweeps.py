"""What the pipeline costs beyond its fits: `python -m benchmarks.sweeps [--quick] [PART ...]`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.reporting import markdown, report
from gslfast.options import Options
from gslfast.pipeline.config import checked_config
from gslfast.pipeline.cost import fit_seconds
from gslfast.pipeline.points import Piece
from gslfast.pipeline.project import create_project
from gslfast.pipeline.steps.fit_sampled import fitted_rows

PARTS = ("overhead", "jobs", "scaling", "costs")
CORES = Options().thread_count
SWEEP = {"family": "dirichlet", "rows": 8, "columns": 6, "k": 1}
# These are certified after one start, so the pipeline's own costs weigh several times more beside them.
EASY_SWEEP = SWEEP | {"family": "planted", "samples": 100_000}

# Only the call is timed: not the imports, the sampling or the loading of kernels.
FIT_MANY = """
import sys, time, gslfast
from gslfast.families import sample
stack = sample("dirichlet", (8, 6), int(sys.argv[1]), seed=1)
gslfast.fit_many(stack[:1000], 1, seed=1)
began = time.perf_counter()
gslfast.fit_many(stack, 1, seed=1)
print(time.perf_counter() - began)
"""


def fit_many_seconds(tables: int) -> float:
    return float(subprocess.check_output([sys.executable, "-c", FIT_MANY, str(tables)]))


def snakemake(folder: Path, tables: int, jobs: int, sweep: dict = SWEEP) -> tuple[float, float]:
    """The seconds of a whole run, report included, and the megabytes of its largest process."""
    if not folder.exists():
        create_project(folder)
        (folder / "config.yaml").write_text(
            yaml.safe_dump({"seed": 1, "sweeps": {"a": sweep | {"replicates": tables}}})
        )
    began = time.perf_counter()
    with (folder / "printed").open("w") as printed:
        command = [sys.executable, "-m", "snakemake", "-j", str(jobs)]
        process = subprocess.Popen(command, cwd=folder, stdout=printed, stderr=printed)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit((folder / "printed").read_text())
    return time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def pipeline_rows(parts: list[str], tables: int, folder: Path) -> Iterator[list[str]]:
    def row(name: str, seconds: float, ratio: str = "", memory: float | None = None) -> list[str]:
        return [name, f"{seconds:.1f}", ratio, f"{memory:.0f}" if memory else ""]

    fit_many_seconds(1)  # compiles
    if {"overhead", "jobs"} & set(parts):
        seconds, memory = snakemake(folder / "base", tables, CORES)
        yield row(f"pipeline, {tables:,} Dirichlet tables, `-j {CORES}`", seconds, memory=memory)
    if "overhead" in parts:
        alone = fit_many_seconds(tables)
        yield row("`fit_many` on the same tables", alone, f"the pipeline takes {seconds / alone:.2f}× this")
        size = sum(path.stat().st_size for path in (folder / "base" / "results").rglob("*.parquet"))
        idle, _ = snakemake(folder / "base", tables, CORES)
        yield row(f"a run with nothing to do, on {size / tables:.0f} stored bytes a fit", idle)
    if "jobs" in parts:
        crowded, memory = snakemake(folder / "crowded", tables, 16)
        yield row("`-j 16`", crowded, f"{crowded / seconds:.2f}×", memory)
    if "scaling" in parts:
        seconds, memory = snakemake(folder / "easy", tables, CORES, EASY_SWEEP)
        yield row(f"pipeline, {tables:,} planted tables", seconds, memory=memory)
        large, memory = snakemake(folder / "large", 10 * tables, CORES, EASY_SWEEP)
        yield row(f"{10 * tables:,} planted tables", large, f"{large / seconds:.2f}×", memory)


def cost_rows(seconds: float) -> Iterator[str]:
    """The estimate that sizes batches, beside the time of about `seconds` of such fits."""
    yield "| sweep | estimated µs a fit | measured |\n|---|---|---|"
    for changes in (
        {"k": 0},
        {},
        {"k": 3},
        {"family": "planted", "samples": 100_000},
        {"samples": 100},
        {"concentration": 0.1},
        {"rows": 20, "columns": 15, "k": 2},
        {"rows": 60, "columns": 40, "k": 3},
        {"rows": 120, "columns": 80, "k": 3},
    ):
        (point,) = checked_config({"sweeps": {"a": SWEEP | changes}}).points
        count = max(1, round(seconds / fit_seconds(point)))
        list(fitted_rows(Piece(point, 0, 1), 1))
        began = time.process_time()
        list(fitted_rows(Piece(point, 0, count), 1))
        measured = (time.process_time() - began) / count
        name = ", ".join(f"{key} {value}" for key, value in (SWEEP | changes).items())
        yield f"| {name} | {1e6 * fit_seconds(point):,.0f} | {1e6 * measured:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="20,000 tables instead of a million")
    arguments = parser.parse_args()
    parts = arguments.parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    if parts != ["costs"]:
        with tempfile.TemporaryDirectory() as folder:
            rows = pipeline_rows(parts, 20_000 if arguments.quick else 1_000_000, Path(folder))
            report("sweeps", markdown(["measure", "seconds", "ratio", "largest process, MB"], rows))
    if "costs" in parts:
        report("sweep_costs", cost_rows(0.1 if arguments.quick else 1))


if __name__ == "__main__":
    main()
