"""Rough costs of work, for sizing batches and for asking a cluster for time and memory.

No result depends on them. `python -m benchmarks.sweeps costs` sets them beside measured times.
"""

import math
from dataclasses import dataclass
from functools import cache

from gslfast.pipeline.points import Piece, Point
from gslfast.pipeline.table_files import locate
from gslfast.solvers.sizing import TYPICAL_STARTS, iteration_cost
from gslfast.tables.paths import table_file

MAX_BATCHES = 5_000  # Snakemake slows down beyond this, so batches grow instead
MAX_BATCH_SECONDS = 4 * 3600
POINT_SECONDS = 0.01  # the solver's cost per call, however few the tables
_SECONDS_PER_CELL = 4e-7
_SECONDS_PER_OPERATION = 8e-8  # of one Newton step, over all the steps of all the starts
_PROOF_SECONDS = 0.2
_SECONDS_PER_ROW = 3e-6  # to gather or summarise
_LARGE_SECONDS = 5.0  # a single fit above this is worth several threads


@dataclass(frozen=True)
class Cost:
    seconds: float = 0  # on one core
    megabytes: float = 0  # beyond what the libraries take
    threads: int = 1

    def runtime(self, attempt: int) -> int:
        """Minutes to ask for, with room for a slow node, a poor estimate and compilation."""
        return min(math.ceil(10 + 4 * self.seconds / 60) * 2 ** (attempt - 1), 24 * 60 - 1)

    def mem_mb(self, attempt: int) -> int:
        return math.ceil(900 + self.megabytes) * 2 ** (attempt - 1)


def fit_seconds(point: Point) -> float:
    """Of one fit, on one core."""
    if not point.is_sampled:
        seconds = 0.05 + 2e-6 * _file_bytes(point.source["path"]) * (point.k + 1)
        return min(seconds, point.options.get("max_seconds", math.inf) + seconds / 20)
    m, n = sorted((point.source["rows"], point.source["columns"]))
    if point.k == 0 or point.k >= m - 1:
        return _SECONDS_PER_CELL * n * m
    d = point.k + 1
    newton = _SECONDS_PER_OPERATION * iteration_cost(n, m, point.k)
    share_of_search = point.options.get("starts", TYPICAL_STARTS) / TYPICAL_STARTS
    search = min(newton, 0.4 + _SECONDS_PER_CELL * n * m * d) * share_of_search * _hardness(point)
    return _SECONDS_PER_CELL * n * m + search + _PROOF_SECONDS * (point.options.get("certify") == "thorough")


def batch_cost(pieces: list[Piece], most_threads: int) -> Cost:
    points = [piece.point for piece in pieces]
    seconds = sum(POINT_SECONDS + fit_seconds(each.point) * (each.stop - each.start) for each in pieces)
    threads = [each.threads or (most_threads if fit_seconds(each) > _LARGE_SECONDS else 1) for each in points]
    return Cost(seconds, max(map(_fit_megabytes, points)), max(threads))


def reading_cost(points: list[Point]) -> Cost:
    """Of gathering or summarising. Quantiles need three copies of one column of one point."""
    rows = [point.replicates for point in points]
    files = [_fit_megabytes(point) for point in points if not point.is_sampled]
    seconds = _SECONDS_PER_ROW * sum(rows) + 0.002 * len(points)
    return Cost(seconds, max([0, *files, *(24e-6 * each for each in rows)]))


def analysis_cost(points: list[Point], refits: int) -> Cost:
    """Of one table's figures, and of fitting it again for the bootstrap and the held-out KL."""
    seconds = sum(3 + refits * fit_seconds(point) / 10 for point in points)
    return Cost(seconds, 2 * max(map(_fit_megabytes, points)), points[0].threads or 1)


def _hardness(point: Point) -> float:
    """Tables with zeros or tiny cells have optima far out, which take many more steps."""
    source = point.source
    per_cell = (source["samples"] or math.inf) / (source["rows"] * source["columns"])
    concentration = source["keys"].get("concentration", 2)
    is_sparse = per_cell * min(concentration, 1) < 50 and not point.options.get("smoothing")
    return 15 if is_sparse or concentration < 0.3 else 1


def _fit_megabytes(point: Point) -> float:
    if point.is_sampled:
        return 2e-4 * point.source["rows"] * point.source["columns"]
    return 4e-5 * _file_bytes(point.source["path"])


@cache
def _file_bytes(path: str) -> int:
    try:
        return table_file(locate(path)).stat().st_size
    except OSError:
        return 0
