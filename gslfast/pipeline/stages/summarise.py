"""Reduce each grid point's fits to counts, statistics and a time, and collect the scores and the traces."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import betaincinv

from gslfast.common.sources import fingerprint
from gslfast.pipeline import columns
from gslfast.pipeline.columns import COUNTS, PROBLEM_OPTIONS, QUANTILES, REAL, STATUSES, TEXT, WHOLE
from gslfast.pipeline.points import GridPoint
from gslfast.pipeline.rows import flat, table_ids
from gslfast.pipeline.stages.job import JobFile
from gslfast.pipeline.store import GROUP_ROWS, numbers, rows_of, table_from, write_parquet, write_stream
from gslfast.solvers.plugins import DEFAULT_SOLVER
from gslfast.solvers.plugins.steps import recorded_steps

_COUNTED = (
    "status",
    "certified",
    "starts",
    "kl",
    "first_kl",
    "pythagorean_residual",
    "pmi_rank",
    "interaction_rank",
)
_FIRST = ("rows", "columns", "error", "warnings")
_SMALLEST_RESIDUAL = 1e-20  # smaller ones, and zeros, share its bin
_FEWEST_FOR_A_SHARE = 20
_MOST_IN_A_CURVE = 10_000  # replicates
_HISTOGRAMS = {"histogram": TEXT, "x": REAL, "y": REAL, "count": WHOLE}
_CURVES = {"summary_row": WHOLE, "step": WHOLE, "seconds": REAL, "low": REAL, "median": REAL, "high": REAL}
_SCORES = pa.schema(
    {"experiment": TEXT, "table": TEXT, "k": WHOLE, "summary_row": WHOLE}
    | {"side": TEXT, "label": TEXT, "dimension": WHOLE, "score": REAL}
)

Row = dict[str, Any]


def summarise(job: JobFile) -> None:
    """Write the summary, the timings, the scores and the traces, and what the figures show."""
    types = columns.label_types(job.points)
    coefficients = dict.fromkeys(name for point in job.points for name in job.coefficient_columns(point))
    measures = [*job["summarised"], *coefficients]
    needed = [*_COUNTED, *_FIRST, "objective", "ridge", "df", "deviance", *job["summarised"]]
    every = tuple(dict.fromkeys(needed))
    rivals = _Rivals(job, every)
    rows, curves, histograms = [], [], _Histograms()
    for number, point in enumerate(job.points):
        own = _Measures(job, point, every)
        row = columns.labels(point, types) | _first_values(own) | _counts(own) | _statistics_of(own, measures)
        if rivals.count(point) > 1:
            row |= _statistics("excess_kl", own.values("objective") - rivals.best(point))
        row["ridge"] = _ridge(point, own)
        row["seconds_per_fit"] = _seconds_per_fit(job, point)
        rows.append(row | _for_figures(point, types, row, own))
        histograms.add(point, own)
        if point.key in job["traces"]:
            is_fitted = np.isfinite(own.values("objective"))
            curve = _curve(job, point, rivals.best(point), is_fitted)
            curves += [each | {"summary_row": number} for each in curve]

    summary = columns.summary_types(types, [*measures, *columns.DERIVED_MEASURES])
    timings = types | {
        "ridge": REAL,
        "rows": WHOLE,
        "columns": WHOLE,
        "replicates": WHOLE,
        "seconds_per_fit": REAL,
    }
    plotted = {"position": TEXT, "solver_axes": TEXT, "df": REAL, "N": REAL} | dict.fromkeys(COUNTS, WHOLE)
    plotted |= {
        name: REAL
        for row in rows
        for name in row
        if name.endswith(("_q25", "_median", "_q75", "_mean", "_se"))
    }
    notes = {"seed": job["seed"]}
    with job.publishing() as folder:
        write_parquet(table_from(rows, summary), folder / "summary.parquet", **notes)
        write_parquet(table_from(rows, timings), folder / "timings.parquet", **notes)
        write_stream(_scores(job), _SCORES, folder / "scores.parquet", notes)
        write_stream(_traces(job), pa.schema(columns.TRACES), folder / "traces.parquet", notes)
        write_parquet(table_from(rows, plotted), folder / "store" / "plotted.parquet", **notes)
        write_parquet(histograms.table(), folder / "store" / "histograms.parquet", **notes)
        write_parquet(table_from(curves, _CURVES), folder / "store" / "curves.parquet", **notes)


class _Measures:
    """The measures of one point, which are read at once if it is small, and otherwise a column at a time."""

    def __init__(self, job: JobFile, point: GridPoint, every: tuple[str, ...]) -> None:
        """Read the columns `every` of a point's measures now, if it has few enough replicates."""
        self._job = job
        self.point = point
        self._held = list(job.measures(point, every)) if point.replicates <= GROUP_ROWS else None

    def parts(self, *names: str) -> Iterable[pa.Table]:
        """Return the rows in parts, with at least these columns."""
        return self._held or self._job.measures(self.point, names)

    def values(self, name: str, without: str | None = None) -> np.ndarray:
        """Return one column as reals, leaving out the fits whose status is `without`."""
        arrays = []
        for part in self.parts("status" if without else "rows", name):
            values = numbers(part, name)
            arrays.append(values[~_has_status(part, without)] if without else values)
        return np.concatenate(arrays)


class _Rivals:
    """The points, of any experiment, that minimise the same objective on the same tables."""

    def __init__(self, job: JobFile, every: tuple[str, ...]) -> None:
        """Group the job's points by the problem that they solve."""
        self._job = job
        self._every = every
        self._problems = {point.key: self._problem(point) for point in job.points}
        self._points: dict[str, dict[str, GridPoint]] = defaultdict(dict)
        for point in sorted(job.points, key=lambda point: point.replicates):
            self._points[self._problems[point.key]][point.key] = point
        self._least = lru_cache(maxsize=8)(self._least_objectives)

    def count(self, point: GridPoint) -> int:
        """Count the different ways in which a point's problem is solved."""
        return len(self._points[self._problems[point.key]])

    def best(self, point: GridPoint) -> np.ndarray:
        """Return the least objective of any fit of each of a point's tables."""
        return self._least(self._problems[point.key])[: point.replicates]

    def _problem(self, point: GridPoint) -> str:
        """Return an id that points share if they have the same tables and the same objective."""
        options = {name: value for name, value in point.options.items() if name in PROBLEM_OPTIONS}
        if not point.is_sampled:  # a table's default ridge is known only once it is fitted
            options["ridge"] = _ridge(point, _Measures(self._job, point, self._every))
        elif options.get("ridge") == "auto":  # whose value may differ between seeds
            return point.key
        return fingerprint(point.source_key, point.k, options, point.option_files)

    def _least_objectives(self, problem: str) -> np.ndarray:
        """Return, for each replicate, the least objective that any point of this problem reached."""
        points = self._points[problem].values()
        least = np.full(max(point.replicates for point in points), np.nan)
        for point in points:
            own = least[: point.replicates]
            np.fmin(own, _Measures(self._job, point, self._every).values("objective"), out=own)
        return least


def _has_status(part: pa.Table, status: str | None) -> np.ndarray:
    """Return a mask of the rows that have this status."""
    return pc.equal(part["status"], status).to_numpy()


def _ridge(point: GridPoint, measures: _Measures) -> float | None:
    """Return the ridge of a point's fits, or None if it is chosen for each of many tables."""
    ridge = point.all_options["ridge"]
    if isinstance(ridge, int | float):
        return float(ridge)
    return None if point.is_sampled else float(np.nan_to_num(measures.values("ridge")[0]))


def _statistics_of(own: _Measures, measures: list[str]) -> Row:
    """Compute the statistics of each of these measures over a point's replicates."""
    row: Row = {}
    for name in measures:
        values = own.values(name)
        row |= _statistics(name, abs(values) if name == "pythagorean_residual" else values)
    if own.point.is_sampled:
        row |= _statistics("bounded_kl_to_truth", own.values("kl_to_truth", without="unbounded"))
    return row


def _statistics(name: str, values: np.ndarray) -> Row:
    """Compute the quantiles, the mean and its standard error, of the values that are not NaN."""
    values = np.sort(values[~np.isnan(values)])
    if not len(values):
        return {}
    found = {f"{name}_{suffix}": _quantile(values, share) for suffix, share in QUANTILES.items()}
    with np.errstate(invalid="ignore", over="ignore"):
        found[f"{name}_mean"] = float(values.mean())
        if len(values) > 1:
            found[f"{name}_se"] = float(values.std(ddof=1) / math.sqrt(len(values)))
    return found


def _quantile(ordered: np.ndarray, share: float) -> float:
    """Return a quantile of sorted values by linear interpolation, without NaN beside infinite ones."""
    below, part = divmod(share * (len(ordered) - 1), 1)
    low = float(ordered[int(below)])
    high = float(ordered[int(below) + 1]) if part else low
    return low if low == high else (1 - part) * low + part * high


def _counts(own: _Measures) -> Row:
    """Count a point's fits by status, those that are certified, and those whose first start missed."""
    counts = dict.fromkeys(COUNTS, 0)
    has_starts = own.point.solver == DEFAULT_SOLVER and own.point.k > 0
    for part in own.parts(*_COUNTED):
        certified, starts, kl, first_kl = (
            numbers(part, name) for name in ("certified", "starts", "kl", "first_kl")
        )
        # A single start tells nothing of what it missed, unless it is proved to be the best.
        is_judged = ((starts > 1) | (certified == 1)) & has_starts
        # Under a ridge, a worse optimum may have the smaller kl.
        has_missed = abs(first_kl - kl) > 1e-6 * kl + 1e-10
        flags = {name: _has_status(part, name) for name in STATUSES}
        flags |= {
            "certified": certified == 1,
            "first_start_judged": is_judged,
            "first_start_missed": is_judged & has_missed,
        }
        counts["replicates"] += len(part)
        for name, chosen in flags.items():
            counts[name] += int(chosen.sum())
    return counts


def _first_values(own: _Measures) -> Row:
    """Return the shape, and the first error and warning if there is any."""
    values: Row = {}
    for part in own.parts(*_FIRST):
        for name in _FIRST:
            if name not in values and part[name].null_count < len(part):
                values[name] = part[name].drop_null()[0].as_py()
    return values


def _seconds_per_fit(job: JobFile, point: GridPoint) -> float:
    """Return the solver's mean seconds for one of a point's fits, over all its batches."""
    places = job.places(point)
    seconds = [job.measures_file(place).notes["seconds"].get(place.stored_as, np.nan) for place in places]
    return float(np.average(seconds, weights=[place.stop - place.start for place in places]))


def _for_figures(point: GridPoint, types: columns.Types, row: Row, own: _Measures) -> Row:
    """Compute a point's extra columns for figures: its axes' values, df, N, time and shares."""
    solver_axes = [
        *point.solver_keys,
        *(name for name in columns.OPTION_COLUMNS if name not in PROBLEM_OPTIONS),
    ]
    values: Row = {
        "position": json.dumps(columns.position(point, types)),
        "solver_axes": json.dumps(solver_axes),
    }
    values["df"] = _statistics("df", own.values("df")[:GROUP_ROWS]).get("df_median")
    values["N"] = point.source.get("samples")
    if not point.is_sampled and (kl := row.get("kl_median")):
        values["N"] = own.values("deviance")[0] / (2 * kl)
    fitted = row["replicates"] - row["failed"]
    if fitted:
        seconds = row["seconds_per_fit"]
        values |= _band("seconds_per_fit", seconds, seconds, seconds, 0.0)
    for name, total in (("certified", fitted), ("first_start_missed", row["first_start_judged"])):
        if total >= _FEWEST_FOR_A_SHARE:
            values |= _share(name, row[name], total)
    return values


def _share(name: str, count: int, total: int) -> Row:
    """Return count/total as a measure's statistics, with a Clopper–Pearson 95% interval as quartiles."""
    share = count / total
    low = betaincinv(count, total - count + 1, 0.025) if count else 0.0
    high = betaincinv(count + 1, total - count, 0.975) if count < total else 1.0
    return _band(name, low, share, high, math.sqrt(share * (1 - share) / total))


def _band(name: str, low: float, middle: float, high: float, error: float) -> Row:
    """Name a value, its interval and its error as the figures expect a measure's statistics."""
    values = {"q25": low, "median": middle, "q75": high, "mean": middle, "se": error}
    return {f"{name}_{suffix}": value for suffix, value in values.items()}


class _Histograms:
    """Counts the tables with each pair of ranks, and the fits with each size of residual."""

    def __init__(self) -> None:
        """Start with every histogram empty."""
        self._counts: Counter[tuple[str, float, float]] = Counter()
        self._ranked: set[str] = set()

    def add(self, point: GridPoint, own: _Measures) -> None:
        """Count a point's fits. A table has its ranks once, however many ways it is fitted."""
        tables = fingerprint(point.source, point.options.get("smoothing"), point.options.get("exclude"))
        is_new = tables not in self._ranked
        for part in own.parts(*_COUNTED):
            size = np.maximum(abs(numbers(part, "pythagorean_residual")), _SMALLEST_RESIDUAL)
            half_decade = np.floor(2 * np.log10(size)) / 2
            for status in STATUSES:
                is_approximate = status == "stopped" and point.solver != DEFAULT_SOLVER
                chosen = half_decade[_has_status(part, status)]
                self._add("approximate" if is_approximate else status, chosen, np.zeros(len(chosen)))
            if is_new and self._add("ranks", numbers(part, "interaction_rank"), numbers(part, "pmi_rank")):
                self._ranked.add(tables)

    def table(self) -> pa.Table:
        """Return a row for each bin."""
        bins = [
            dict(zip(_HISTOGRAMS, (*key, count), strict=True)) for key, count in sorted(self._counts.items())
        ]
        return table_from(bins, _HISTOGRAMS)

    def _add(self, histogram: str, x: np.ndarray, y: np.ndarray) -> bool:
        """Count the finite pairs (x, y) in a histogram, and say whether there were any."""
        pairs = (x + 1j * y)[np.isfinite(x + y)]  # complex, so that `unique` takes pairs quickly
        for pair, count in zip(*np.unique(pairs, return_counts=True), strict=True):
            self._counts[histogram, pair.real, pair.imag] += int(count)
        return len(pairs) > 0


def _curve(job: JobFile, point: GridPoint, best: np.ndarray, is_fitted: np.ndarray) -> list[Row]:
    """Give the quartiles of the excess over the best fit at each recorded step, and the median time to there.

    A table whose solver has ended counts with its last step.
    """
    parts = []
    for fits, part in job.steps(point):
        parts.append(part)
        if fits.stop >= _MOST_IN_A_CURVE:
            break
    rows = pa.concat_tables(parts)[:_MOST_IN_A_CURVE]
    lengths = pc.list_value_length(rows["step"]).to_numpy()
    tables = np.flatnonzero((lengths > 0) & is_fitted[: len(rows)])
    if not len(tables):
        return []
    step, seconds, objective = (flat(rows[name]) for name in ("step", "seconds", "objective"))
    first_entry = (np.cumsum(lengths) - lengths)[tables]
    table_of_entry = np.repeat(np.arange(len(rows)), lengths)
    last_step = int(step[first_entry + lengths[tables] - 1].max())
    curve = []
    for number in [*recorded_steps(last_step), last_step]:
        reached = np.bincount(table_of_entry[step <= number], minlength=len(rows))[tables]
        entry = first_entry + np.maximum(reached, 1) - 1
        low, median, high = np.quantile(objective[entry] - best[tables], [0.25, 0.5, 0.75])
        curve.append(
            {"step": number, "seconds": np.median(seconds[entry]), "low": low, "median": median, "high": high}
        )
    return curve


def _traces(job: JobFile) -> Iterator[pa.Table]:
    """Yield the rows of traces.parquet."""
    schema = pa.schema(columns.TRACES)
    by_key = {point.key: point for point in sorted(job.points, key=lambda point: point.replicates)}
    for key in dict.fromkeys(point.key for point in job.points):  # once, though experiments may share it
        for fits, part in job.steps(by_key[key]):
            lengths = pc.list_value_length(part["step"]).to_numpy()
            values = {name: pc.list_flatten(part[name]) for name in part.column_names}
            tables = table_ids(fits).take(np.repeat(np.arange(len(part)), lengths))
            yield rows_of(schema, len(tables), values | {"grid_point": key, "table": tables})


def _scores(job: JobFile) -> Iterator[pa.Table]:
    """Yield the rows of scores.parquet."""
    for number, point in enumerate(job.points):
        fit = None if point.is_sampled else job.saved_fit(point)
        if fit is None:
            continue
        where = {"experiment": point.experiment, "table": point.name, "k": point.k, "summary_row": number}
        for side, scores in (("row", fit.f), ("column", fit.g)):
            names = {"side": side, "label": pa.array([str(label) for label in scores.index])}
            for dimension, column in enumerate(scores.to_numpy().T, start=1):
                yield rows_of(_SCORES, len(column), where | names | {"dimension": dimension, "score": column})
