"""Estimate the cost of work, to size batches, to ask a cluster for resources and to tell the time left.

No result depends on these figures. `python -m benchmarks.sweeps costs` sets them beside measured times.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gslfast.model.sizing import iteration_cost, suits_newton
from gslfast.pipeline.points import FitRange, GridPoint
from gslfast.solvers.plugins import DEFAULT_SOLVER, networks
from gslfast.solvers.softmax.training import Training

MAX_BATCHES = 3_000  # Snakemake slows down beyond this, so batches grow instead
MAX_BATCH_SECONDS = 7 * 3600
POINT_SECONDS = 0.004  # for each call of the solver and of the measures, however few the tables
_JOB_SECONDS = 1.0  # to start a process and import what it needs
_SECONDS_PER_CELL = 3e-7  # to draw, store and measure
# A whole search, from the operations of one Newton step. Larger steps use the processor better.
_NEWTON_SECONDS, _NEWTON_POWER = 1.3e-7, 0.72
_LBFGS_SECONDS, _LBFGS_SECONDS_PER_SCORE_AND_CELL = 0.01, 4e-8
_NEWTON_STARTS, _LBFGS_STARTS = 32, 8  # in a typical search
_DISPERSION_SECONDS, _NEGATIVE_BINOMIAL_FACTOR = 0.02, 3
_PROOF_SECONDS = 0.2
# For each cell of a table. Nothing is known of a user's solver.
_SOLVER_SECONDS = {"softmax": 1e-4, "correspondence": 1e-6, "pmi_svd": 1e-6}
_OWN_SOLVER_SECONDS = 1e-4
_ADAM_SECONDS_PER_PAIR, _ADAM_SECONDS_PER_CELL = 2e-9, 3e-9  # in each step
_SECONDS_PER_ROW = 1.5e-6  # to gather or summarise
_STUDY_SECONDS = 8  # at its default sizes, unless it says otherwise
_LARGE_SECONDS = 5.0  # a single fit above this is worth several threads
_LIBRARY_MEGABYTES = 450


@dataclass(frozen=True)
class Cost:
    """What one job is expected to take."""

    seconds: float = 0.1  # on one core
    megabytes: float = 0  # beyond what the libraries take
    threads: int | None = 1  # None for as many as there are
    new_fits: int = 0
    disk_bytes: float = 0
    own_solver: str | None = None  # which makes `seconds` a mere guess

    def minutes(self, default: int | None) -> int:
        """Return the minutes to request: four times the estimate, but at least `default`.

        Without a default, ten minutes are added.
        """
        needed = math.ceil(4 * self.seconds / 60)
        return needed + 10 if default is None else max(needed, default)

    def mem_mb(self, default: int | None) -> int:
        """Return the megabytes to request: the estimate plus the libraries', but at least `default`.

        Without a default, the libraries' share is added again as a margin.
        """
        needed = math.ceil(_LIBRARY_MEGABYTES + self.megabytes)
        return needed + _LIBRARY_MEGABYTES if default is None else max(needed, default)


def fit_seconds(point: GridPoint) -> float:
    """Estimate the time of one fit on one core, from drawing its table to measuring it."""
    n, m, stored_cells = point.size
    handling = _SECONDS_PER_CELL * n * m if point.is_sampled else 0.03 + 1e-6 * stored_cells
    if point.solver == DEFAULT_SOLVER:
        solving = _search_seconds(point)
    elif point.solver == "adam":
        solving = _training_seconds(point)
    else:
        solving = _SOLVER_SECONDS.get(point.solver, _OWN_SOLVER_SECONDS) * n * m
    return handling + min(solving, point.options.get("max_seconds", math.inf))


def _search_seconds(point: GridPoint) -> float:
    """Estimate the seconds that the default solver takes for one fit, over all its starts."""
    (n, m, _), k, options = point.size, point.k, point.options
    if k == 0 or (k >= min(n, m) - 1 and not options.get("ridge")):
        return 0
    hardness = _hardness(point)
    if suits_newton(n, m, k, is_rough=hardness > 1):
        seconds = _NEWTON_SECONDS * iteration_cost(n, m, k) ** _NEWTON_POWER
        typical_starts = _NEWTON_STARTS
    else:
        seconds = _LBFGS_SECONDS + _LBFGS_SECONDS_PER_SCORE_AND_CELL * n * m * (k + 1)
        typical_starts = _LBFGS_STARTS
    seconds *= hardness * options.get("starts", typical_starts) / typical_starts
    if options.get("likelihood") == "negative_binomial":
        seconds = _DISPERSION_SECONDS + _NEGATIVE_BINOMIAL_FACTOR * seconds
    return seconds + _PROOF_SECONDS if options.get("certify") == "thorough" else seconds


def _hardness(point: GridPoint) -> float:
    """Estimate how many times longer than usual a fit takes, for sparse tables or `ridge: auto`."""
    if point.options.get("ridge") == "auto":
        return 4
    if not point.is_sampled or point.options.get("ridge"):
        return 1
    per_cell = (point.source["samples"] or math.inf) / point.size[2]
    concentration = point.source["keys"].get("concentration", 2)
    is_sparse = per_cell * min(concentration, 1) < 50 and not point.options.get("smoothing")
    return 40 if is_sparse or concentration < 0.3 else 1


def _training_seconds(point: GridPoint) -> float:
    """Estimate the seconds that the `adam` solver takes for one fit."""
    schedule = Training(**point.solver_keys)
    pairs = point.source.get("samples") or networks.PAIRS
    per_step = _ADAM_SECONDS_PER_PAIR * min(schedule.batch_size, pairs)
    per_step += _ADAM_SECONDS_PER_CELL * point.size[0] * point.size[1] * (point.k + 1)
    return per_step * min(schedule.steps(pairs), networks.MAX_STEPS)


def seconds_of(fits: Iterable[FitRange]) -> float:
    """Estimate the time of all these fits on one core."""
    return sum(POINT_SECONDS + each.point.seconds * each.size for each in fits)


def solving_cost(fits: list[FitRange], new_fits: int, keep: list[str]) -> Cost:
    """Estimate the cost of a `solve` job. `new_fits` counts those of its fits that the config asks for."""
    points = [each.point for each in fits]
    asked = [each.threads for each in points if each.threads]
    is_large = any(each.solver == DEFAULT_SOLVER and each.seconds > _LARGE_SECONDS for each in points)
    threads = max(asked) if asked else None if is_large else 1
    seconds = _JOB_SECONDS + seconds_of(fits)
    return Cost(seconds, _megabytes(points), threads, new_fits, _disk_bytes(fits, keep), points[0].own_solver)


def tracing_cost(fits: list[FitRange]) -> Cost:
    """Estimate a job of `trace_solver`, which runs the whole search once and its first start many times."""
    solving = solving_cost(fits, 0, [])
    return Cost(_JOB_SECONDS + 3 * seconds_of(fits), solving.megabytes, solving.threads)


def handling_cost(fits: list[FitRange], is_measuring: bool) -> Cost:
    """Estimate a job of `sample` or of `diagnose`."""
    seconds = _JOB_SECONDS + POINT_SECONDS * len(fits)
    for each in fits:
        n, m, stored_cells = each.point.size
        per_cell = _SECONDS_PER_CELL / (2 if is_measuring else 8) if each.point.is_sampled else 1e-6
        seconds += each.size * stored_cells * per_cell
        if is_measuring:
            seconds += 2e-9 * n * m * (each.point.k + 1)
    return Cost(seconds, _megabytes([each.point for each in fits]))


def reading_cost(points: list[GridPoint], columns: int = 0) -> Cost:
    """Estimate the cost of a job that reads every fit, holding `columns` columns of one point at once."""
    rows = [point.replicates for point in points]
    seconds = _JOB_SECONDS + _SECONDS_PER_ROW * sum(rows) + 0.001 * len(points)
    saved_fits = _megabytes([point for point in points if not point.is_sampled])
    return Cost(seconds, max(saved_fits, 8e-6 * columns * max(rows, default=0)))


def analysis_cost(points: list[GridPoint], refits: int) -> Cost:
    """Estimate the cost of analysing one table: its figures, and `refits` bootstrap or held-out fits."""
    seconds = sum(3 + refits * point.seconds / 10 for point in points)
    return Cost(seconds, 2 * _megabytes(points), points[0].threads or 1)


def study_cost(study: Any, tables: list[GridPoint]) -> Cost:
    """Estimate a study's cost from its module's `SECONDS`, scaled by its settings against the defaults."""
    growth = _study_work(study.settings) / _study_work(type(study.settings)())
    seconds = getattr(study.module, "SECONDS", _STUDY_SECONDS) * growth
    return Cost(_JOB_SECONDS + seconds + 10 * sum(point.seconds for point in tables), 1_000)


def _study_work(settings: Any) -> float:
    """Return a relative measure of a study's work: the product of the sizes in its settings."""
    factors = [getattr(settings, name, 1) for name in ("replicates", "starts", "epochs")]
    factors += [len(value) for _, value in settings if isinstance(value, list)]
    factors.append(max(map(math.prod, getattr(settings, "shapes", [(1,)]))) ** 2)
    if hasattr(settings, "epochs"):
        factors.append(getattr(settings, "samples", 1))
    return math.prod(each for each in factors if isinstance(each, int) and each)


def _disk_bytes(fits: list[FitRange], keep: list[str]) -> float:
    """Estimate the bytes on disk of a batch's files and of its rows of fits.parquet."""
    size = 0.0
    counted_tables = set()
    for point, start, stop in fits:
        n, m, cells = point.size
        each = 170 if point.is_sampled else 16 * cells
        if "parameters" in keep:
            each += 8 * (n + m) * (point.k + 1) + 30
        if "tables" in keep and (point.source_key, start) not in counted_tables:
            counted_tables.add((point.source_key, start))
            each += cells * (11 if point.source.get("samples") else 8)
        size += each * (stop - start)
    return size


def _megabytes(points: list[GridPoint]) -> float:
    """Estimate the memory of the largest of these fits."""
    sizes = [0.0]
    for point in points:
        n, m, stored_cells = point.size
        cells = stored_cells if point.solver == DEFAULT_SOLVER else n * m
        sizes.append((2e-4 if point.is_sampled else 1e-4) * cells + 5e-4 * (n + m) * (point.k + 1))
    return max(sizes)
