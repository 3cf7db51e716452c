"""Time the reading of large files against bare library calls: `python -m benchmarks.reading [--quick]`.

Each reading runs in a process of its own, after the imports and one reading of a tiny file. Memory is the
rise of that process's peak. The real matrix, pbmc, is found through GSLFAST_DATA.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import scipy.io
import scipy.sparse

import gslfast
from benchmarks.reporting import markdown, report

QUICK = "--quick" in sys.argv


def read_and_tabulate(path: Path) -> Any:
    """Build the sparse table of a long file with pandas, whose quickest engine for it is Arrow's."""
    frame = pd.read_csv(path, engine="pyarrow")
    places = [frame[name].factorize()[0] for name in frame.columns[:2]]
    return scipy.sparse.csr_array((frame.iloc[:, 2].to_numpy(float), places))


READERS: dict[str, Callable[[Path], Any]] = {
    "gslfast": gslfast.read_table,
    "pandas.read_csv": pd.read_csv,
    "pandas, then csr_array": read_and_tabulate,
    "pyarrow.csv.read_csv": pyarrow.csv.read_csv,
    "scipy.io.mmread": scipy.io.mmread,
}


def write_wide(path: Path, side: int) -> None:
    counts = np.random.default_rng(0).poisson(8, (side, side))
    columns = {f"c{column}": counts[:, column] for column in range(side)}
    write_csv(path, {"name": [f"r{row}" for row in range(side)]} | columns)


def write_long(path: Path, lines: int) -> None:
    """Write a long file with a tenth of the cells of a square table, in random order."""
    random = np.random.default_rng(0)
    side = int((10 * lines) ** 0.5)
    rows, columns = np.divmod(random.choice(side * side, lines, replace=False), side)
    words = pa.array([f"w{number}" for number in range(side)])
    write_csv(
        path,
        {"word": words.take(rows), "context": words.take(columns), "count": 1 + random.poisson(3, lines)},
    )


def write_csv(path: Path, columns: dict[str, Any]) -> None:
    with path.open("wb") as file:
        file.write(",".join(columns).encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(pa.table(columns), file, options)


def peak_megabytes() -> float:
    """Return this process's peak memory from Linux, since `getrusage` starts from the parent's peak."""
    [line] = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) / 1000


def measure(reader: str, tiny: Path, path: Path) -> tuple[float, float]:
    """Return the seconds and the rise in peak megabytes of one reading, after a warm-up on a tiny file."""
    READERS[reader](tiny)
    before = peak_megabytes()
    start = time.perf_counter()
    READERS[reader](path)
    return time.perf_counter() - start, peak_megabytes() - before


def best(reader: str, tiny: Path, path: Path) -> np.ndarray:
    """Return the least seconds and megabytes of readings that each have a new process."""
    runs = []
    for _ in range(1 if QUICK else 2):
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            runs.append(process.submit(measure, reader, tiny, path).result())
    return np.min(runs, axis=0)


def rows(folder: Path) -> Iterator[list[str]]:
    """Write the files into `folder`, and yield a row of the report for each file and peer."""
    side, lines = (500, 200_000) if QUICK else (3000, 10_000_000)
    tiny = folder / "tiny.csv"
    write_long(tiny, 1000)
    write_wide(folder / "wide.csv", side)
    write_long(folder / "long.csv", lines)
    scipy.io.mmwrite(folder / "tiny.mtx", scipy.sparse.eye_array(3))
    text_peers = ["pandas.read_csv", "pyarrow.csv.read_csv"]
    files = {
        f"wide CSV, {side:,} × {side:,}": (tiny, folder / "wide.csv", text_peers),
        f"long CSV, {lines:,} lines": (tiny, folder / "long.csv", [*text_peers, "pandas, then csr_array"]),
    }
    if (pbmc := Path(os.environ.get("GSLFAST_DATA", folder)) / "large" / "pbmc.mtx.gz").exists():
        files["pbmc.mtx.gz"] = folder / "tiny.mtx", pbmc, ["scipy.io.mmread"]
    for name, (tiny, path, peers) in files.items():
        ours = best("gslfast", tiny, path)
        for peer in peers:
            theirs = best(peer, tiny, path)
            seconds, megabytes = zip(ours, theirs, ours / theirs, strict=True)
            yield [
                name,
                peer,
                "{:.2f} / {:.2f} = {:.1f}".format(*seconds),
                "{:.0f} / {:.0f} = {:.1f}".format(*megabytes),
            ]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        header = ["file", "peer", "seconds, ours / peer's", "MB, ours / peer's"]
        report("reading", markdown(header, rows(Path(scratch))))
