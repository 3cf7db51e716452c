"""What the pipeline costs beyond its fits: `python -m benchmarks.sweeps [--quick] [PART ...]`.

GSLFAST_BASELINE names a checkout of the first release, for the rows that compare with it.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from benchmarks.reporting import markdown, report
from gslfast.common.options import usable_cores
from gslfast.families import Source
from gslfast.pipeline.config import checked_config
from gslfast.pipeline.cost import fit_seconds
from gslfast.pipeline.stages.solve import solved_stack

ROOT, BASELINE = Path(__file__).parents[1], os.environ.get("GSLFAST_BASELINE")
SWEEP = {"family": "dirichlet", "rows": 8, "columns": 6, "k": 1}
# These are fitted exactly by one start, so the pipeline's own costs weigh several times more beside them.
EASY_SWEEP = SWEEP | {"family": "planted"}
INIT = "from gslfast.pipeline.project import create_project; create_project('.')"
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

Rows = Iterator[list[str]]


class Timed(NamedTuple):
    seconds: float
    megabytes: float  # of the largest process
    disk_bytes: int
    summary_seconds: float  # until fits.parquet and the summary figures were there
    printed: str


def snakemake(sweep: dict | None, source: Any = ROOT, is_cold: bool = False, **keys: Any) -> Timed:
    """A whole run of `snakemake -j 16`, report included, in a new project. No sweep means the default."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as printed:
        folder, cache = Path(name), {"GSLFAST_CACHE": f"{name}/cache"} if is_cold else {}
        place: Any = {"cwd": folder, "env": os.environ | cache | {"PYTHONPATH": str(source)}}
        subprocess.run([sys.executable, "-c", INIT], check=True, **place)
        if sweep:
            (folder / "config.yaml").write_text(yaml.safe_dump({"seed": 1, "sweeps": {"a": sweep}} | keys))
        began, command = time.time(), [sys.executable, "-m", "snakemake", "-j", "16"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=printed, stderr=printed, **place).pid, 0)
        seconds, results = time.time() - began, folder / "results"
        printed.seek(0)
        if status:
            raise SystemExit(printed.read())
        return Timed(
            seconds,
            usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3),
            sum(path.stat().st_size for path in results.rglob("*.parquet")),
            max(path.stat().st_mtime for path in (results / "fits.parquet", *results.glob("figures/*.png")))
            - began,
            printed.read(),
        )


def default(tables: int) -> Rows:
    ours = snakemake(None, is_cold=True)
    yield [
        "the default run, with an empty cache",
        f"{ours.seconds:.0f} s, {len(ours.printed.splitlines())} lines",
        "",
    ]
    yield [
        "of that, until `fits.parquet` and the summary figures",
        f"{ours.summary_seconds / ours.seconds:.0%}",
        "≤ 50%",
    ]
    if BASELINE:
        first = snakemake(None, BASELINE, is_cold=True).seconds
        yield [f"against the first release's {first:.0f} s", f"{ours.seconds / first:.2f}×", "≤ 0.6×"]


def million(tables: int) -> Rows:
    alone = float(subprocess.check_output([sys.executable, "-c", FIT_MANY, str(tables)], cwd=ROOT))
    ours, bare = (
        snakemake(SWEEP | {"replicates": n}, **keys)
        for n, keys in ((tables, {}), (tables // 10, {"keep": []}))
    )
    yield [f"{tables:,} Dirichlet(1) 8×6 tables", f"{ours.seconds:.1f} s", ""]
    yield [
        f"against `fit_many`'s {alone:.1f} s",
        f"{ours.seconds / alone:.2f}×",
        "≤ 2×; 1.3× with the first release's search",
    ]
    yield ["disk for a fit", f"{ours.disk_bytes / tables:.0f} bytes", "≤ 1,000"]
    yield ["with `keep: []`", f"{bare.disk_bytes / (tables // 10):.0f} bytes", "≤ 200"]
    if BASELINE:
        snakemake(SWEEP, BASELINE)  # compiles
        first = snakemake(SWEEP | {"replicates": tables}, BASELINE).seconds
        yield [f"against the first release's {first:.0f} s", f"{first / ours.seconds:.1f}× faster", "≥ 2×"]


def scaling(tables: int) -> Rows:
    small, large = (snakemake(EASY_SWEEP | {"replicates": n}) for n in (tables, 10 * tables))
    name = f"{10 * tables:,} planted tables in {large.seconds:.0f} s, against a tenth of them"
    yield [name, f"{large.seconds / small.seconds:.1f}×", "≤ 11×"]
    yield ["its largest process", f"{large.megabytes:.0f} MB", "≤ 1,000"]


def grid(tables: int) -> Rows:
    run = snakemake(SWEEP | {"concentration": {"from": 1, "to": 1000}, "k": [1, 2], "replicates": 10})
    jobs = re.findall(r"(\d+) jobs", run.printed)[0]
    yield ["2,000 grid points of 10 tables", f"{jobs} jobs, {run.seconds:.0f} s", "≤ 50 jobs"]


def cost_rows(seconds: float) -> Rows:
    """The estimate that sizes batches, beside the time of about `seconds` of such fits."""
    for changes in (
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
        _, stack = Source(**point.source).draw(range(max(1, round(seconds / fit_seconds(point)))))
        solved_stack(point, stack[:1], 1)
        began = time.process_time()
        solved_stack(point, stack, 1)
        measured = (time.process_time() - began) / len(stack)
        name = ", ".join(f"{key} {value}" for key, value in (SWEEP | changes).items())
        yield [name, f"{1e6 * fit_seconds(point):,.0f}", f"{1e6 * measured:,.0f}"]


PARTS = {part.__name__: part for part in (default, million, scaling, grid)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}, or else costs")
    parser.add_argument(
        "--quick", action="store_true", help="20,000 tables for a million, and no default run"
    )
    arguments = parser.parse_args()
    parts = arguments.parts or list(PARTS)[arguments.quick :]
    if parts == ["costs"]:
        report("sweep_costs", markdown(["sweep", "estimated µs a fit", "measured"], cost_rows(0.5)))
        return
    if unknown := set(parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}")
    if parts != ["default"]:
        snakemake(SWEEP | {"replicates": 100})  # compiles
    rows = (row for part in parts for row in PARTS[part](20_000 if arguments.quick else 1_000_000))
    report("sweeps", markdown([f"on {usable_cores()} cores", "measured", "floor"], rows))


if __name__ == "__main__":
    main()
