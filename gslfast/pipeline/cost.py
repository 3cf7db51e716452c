"""Rough costs of work, for sizing batches, for the progress line and for asking a cluster for resources.

No result depends on them. `python -m benchmarks.sweeps costs` sets them beside measured times.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from gslfast.model.sizing import iteration_cost, suits_newton
from gslfast.pipeline.points import FitRange, GridPoint

MAX_BATCHES = 3_000  # Snakemake slows down beyond this, so batches grow instead
MAX_BATCH_SECONDS = 7 * 3600
POINT_SECONDS = 0.004  # for each call of the solver and of the measures, however few the tables
_JOB_SECONDS = 0.7  # to start a process and import what it needs
_SECONDS_PER_CELL = 3e-7  # to draw, store and measure
# A whole search, from the operations of one Newton step. Larger steps use the processor better.
_NEWTON_SECONDS, _NEWTON_POWER = 1.3e-7, 0.72
_TYPICAL_STARTS = 32
_PROOF_SECONDS = 0.2
# For each cell of a table. Nothing is known of a user's solver.
_SOLVER_SECONDS = {"softmax": 1e-4, "adam": 3e-4, "correspondence": 1e-6, "pmi_svd": 1e-6}
_OWN_SOLVER_SECONDS = 1e-4
_SECONDS_PER_ROW = 1.5e-6  # to gather or summarise
_LARGE_SECONDS = 5.0  # a single fit above this is worth several threads
_LIBRARY_MEGABYTES = 450


@dataclass(frozen=True)
class Cost:
    seconds: float = 0  # on one core
    megabytes: float = 0  # beyond what the libraries take
    threads: int = 1

    def runtime(self, attempt: int, default: int | None = None) -> int:
        """Minutes to ask for: the user's default if it is enough, or else with room for a poor estimate."""
        needed = math.ceil(4 * self.seconds / 60)
        first = needed + 10 if default is None else max(needed, default)
        return min(first * 2 ** (attempt - 1), max(24 * 60 - 1, first if default else 0))

    def mem_mb(self, attempt: int, default: int | None = None) -> int:
        needed = math.ceil(_LIBRARY_MEGABYTES + self.megabytes)
        return (needed + _LIBRARY_MEGABYTES if default is None else max(needed, default)) * 2 ** (attempt - 1)


def fit_seconds(point: GridPoint) -> float:
    """Of one fit, on one core."""
    rows, columns, _ = point.size
    (m, n), d, options = sorted((rows, columns)), point.k + 1, point.options
    seconds = _SECONDS_PER_CELL * n * m if point.is_sampled else 0.03 + 1e-6 * point.size[2]
    if point.solver != "gsl":
        return seconds + _SOLVER_SECONDS.get(point.solver, _OWN_SOLVER_SECONDS) * n * m
    if point.k == 0 or (point.k >= m - 1 and not options.get("ridge")):
        return seconds
    if suits_newton(n, m, point.k):
        search = _NEWTON_SECONDS * iteration_cost(n, m, point.k) ** _NEWTON_POWER
    else:
        search = 0.3 + _SECONDS_PER_CELL * n * m * d
    search *= _hardness(point) * options.get("starts", _TYPICAL_STARTS) / _TYPICAL_STARTS
    search += _PROOF_SECONDS * (options.get("certify") == "thorough")
    return seconds + min(search, options.get("max_seconds", math.inf))


def seconds_of(fits: Iterable[FitRange]) -> float:
    return sum(POINT_SECONDS + fit_seconds(each.point) * each.size for each in fits)


def stage_cost(stage: str, fits: list[FitRange], most_threads: int) -> Cost:
    """Of `sample`, `solve` or `diagnose`."""
    points = [each.point for each in fits]
    megabytes = max(map(_fit_megabytes, points))
    if stage != "solve":
        per_cell = _SECONDS_PER_CELL / (8 if stage == "sample" else 2)
        seconds = sum(
            each.size * (per_cell if each.point.is_sampled else 1e-6) * each.point.size[2] for each in fits
        )
        passes = sum(2e-9 * math.prod(each.size[:2]) * (each.k + 1) for each in points if stage == "diagnose")
        return Cost(_JOB_SECONDS + seconds + passes + POINT_SECONDS * len(fits), megabytes)
    threads = [each.threads or (most_threads if _gains_by_threads(each) else 1) for each in points]
    return Cost(_JOB_SECONDS + seconds_of(fits), megabytes, max(threads))


def reading_cost(points: list[GridPoint], measures: int = 0) -> Cost:
    """Of gathering or summarising. Quantiles need each measure of one point at once."""
    rows = [point.replicates for point in points]
    files = [_fit_megabytes(point) for point in points if not point.is_sampled]
    seconds = _JOB_SECONDS + _SECONDS_PER_ROW * sum(rows) + 0.001 * len(points)
    return Cost(seconds, max([0, *files, *(8e-6 * measures * each for each in rows)]))


def analysis_cost(points: list[GridPoint], refits: int) -> Cost:
    """Of one table's figures, and of fitting it again for the bootstrap and the held-out KL."""
    seconds = sum(3 + refits * fit_seconds(point) / 10 for point in points)
    return Cost(seconds, 2 * max(map(_fit_megabytes, points)), points[0].threads or 1)


def disk_bytes(fits: list[FitRange], keep: list[str]) -> float:
    """What a batch's files and its rows of fits.parquet take."""
    tables = {(each.point.source_key, each.start): each for each in fits}.values()
    size = sum(each.size * (170 if each.point.is_sampled else 16 * each.point.size[2]) for each in fits)
    if "tables" in keep:
        size += sum(
            each.size * each.point.size[2] * (8 + 3 * bool(each.point.source.get("samples")))
            for each in tables
        )
    if "parameters" in keep:
        size += sum(each.size * (8 * sum(each.point.size[:2]) * (each.point.k + 1) + 30) for each in fits)
    return size


def _gains_by_threads(point: GridPoint) -> bool:
    return point.solver == "gsl" and fit_seconds(point) > _LARGE_SECONDS


def _hardness(point: GridPoint) -> float:
    """Tables with zeros or tiny cells have optima far out, which take many more steps."""
    if not point.is_sampled or point.options.get("ridge"):
        return 4 if point.options.get("ridge") == "auto" else 1
    per_cell = (point.source["samples"] or math.inf) / point.size[2]
    concentration = point.source["keys"].get("concentration", 2)
    is_sparse = per_cell * min(concentration, 1) < 50 and not point.options.get("smoothing")
    return 25 if is_sparse or concentration < 0.3 else 1


def _fit_megabytes(point: GridPoint) -> float:
    rows, columns, entries = point.size
    cells = entries if point.solver == "gsl" else rows * columns
    return (2e-4 if point.is_sampled else 1e-4) * cells + 5e-4 * (rows + columns) * (point.k + 1)
