"""Reduce each grid point's fits to counts, quantiles and a time, and collect the scores of users' tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from gslfast.pipeline import columns
from gslfast.pipeline.columns import COUNTS, REAL, TEXT, WHOLE, label_types, labels
from gslfast.pipeline.parquet import (
    GROUP_ROWS,
    numbers,
    rows_of,
    table_from,
    texts,
    write_parquet,
    write_stream,
)
from gslfast.pipeline.plan import Plan
from gslfast.pipeline.points import GridPoint, fingerprint

QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
_COUNTED = ("status", "certified", "kl", "first_kl", "pythagorean_residual", "pmi_rank", "interaction_rank")
_FIRST = {"rows": WHOLE, "columns": WHOLE, "error": TEXT, "warnings": TEXT}
_SMALLEST_RESIDUAL = 1e-20  # smaller ones, and zeros, share its bin
_HISTOGRAMS = {"histogram": TEXT, "x": REAL, "y": REAL, "count": WHOLE}
_SCORES = pa.schema(
    {"experiment": TEXT, "table": TEXT, "k": WHOLE, "summary_row": WHOLE}
    | {"side": TEXT, "label": TEXT, "dimension": WHOLE, "score": REAL}
)


def run(plan: Plan, summary: str, timings: str, scores: str, histograms: str, threads: int = 1) -> None:
    types, measures, rivals = label_types(plan.points), plan.summarised, defaultdict(list)
    every = tuple(dict.fromkeys([*_COUNTED, *_FIRST, "objective", *measures]))
    for point in plan.points:
        rivals[_problem(point)].append(point)

    @lru_cache(maxsize=8)
    def least(problem: str) -> np.ndarray:
        return reduce(np.fmin, (_Columns(plan, each, every).objective() for each in rivals[problem]))

    rows, bins, ranked = [], Counter[tuple[str, float, float]](), set()
    for point in plan.points:
        own = _Columns(plan, point, every)
        counts, own_bins = _tallies(own.parts(*_COUNTED))
        row = labels(point, types) | _first_values(own.parts(*_FIRST)) | counts
        ridge = point.options.get("ridge", 0)
        row |= {"ridge": None if ridge == "auto" else ridge, "seconds_per_fit": _seconds_per_fit(plan, point)}
        for name in measures:
            row |= _quantiles(
                name, abs(own.values(name)) if name == "pythagorean_residual" else own.values(name)
            )
        if point.is_sampled:
            row |= _quantiles("bounded_kl_to_truth", own.values("kl_to_truth", without="unbounded"))
        if len(rivals[_problem(point)]) > 1:
            row |= _quantiles("excess_kl", own.objective() - least(_problem(point)))
        rows.append(row)
        # A table has its ranks once, however many k it is fitted at.
        tables = fingerprint(point.source, point.options.get("smoothing"), point.options.get("exclude"))
        if tables in ranked:
            own_bins = Counter({key: count for key, count in own_bins.items() if key[0] != "ranks"})
        bins.update(own_bins)
        ranked |= {tables for key in own_bins if key[0] == "ranks"}

    quantiles = {
        f"{name}_{each}": REAL for name in (*measures, *columns.DERIVED_MEASURES) for each in QUANTILES
    }
    where = types | {"ridge": REAL, "rows": WHOLE, "columns": WHOLE}
    cells = [dict(zip(_HISTOGRAMS, (*key, count), strict=True)) for key, count in sorted(bins.items())]
    write_parquet(table_from(cells, _HISTOGRAMS), histograms, plan.seed)
    write_parquet(
        table_from(rows, where | {"replicates": WHOLE, "seconds_per_fit": REAL}), timings, plan.seed
    )
    write_stream(_scores(plan), _SCORES, scores, {"seed": plan.seed})
    write_parquet(
        table_from(rows, where | _FIRST | dict.fromkeys(COUNTS, WHOLE) | quantiles), summary, plan.seed
    )


class _Columns:
    """The measures of one point: read at once if it is small, and else a column at a time."""

    def __init__(self, plan: Plan, point: GridPoint, every: tuple[str, ...]) -> None:
        self._plan, self._point = plan, point
        self._held = list(plan.measures(point, every)) if point.replicates <= GROUP_ROWS else None

    def parts(self, *names: str) -> Iterable[pa.Table]:
        return self._held or self._plan.measures(self._point, names)

    def values(self, name: str, without: str | None = None) -> np.ndarray:
        """`without` is a status whose fits are left out."""
        parts = self.parts("status" if without else "rows", name)
        return np.concatenate(
            [
                _numbers(part, name)[texts(part["status"], str) != without if without else ...]
                for part in parts
            ]
        )

    def objective(self) -> np.ndarray:
        """The objective. Format 1 stores only `kl`, which is the same without a ridge."""
        return np.fmax(self.values("objective"), self.values("kl"))


def _problem(point: GridPoint) -> str:
    """The same for points that differ only in their solver."""
    return fingerprint(point.experiment, point.source_key, point.k, point.options)


def _quantiles(name: str, values: np.ndarray) -> dict[str, float]:
    """NumPy's usual linear interpolation, which would give NaN beside an infinite value."""
    values = np.sort(values)
    if not (count := int(np.searchsorted(values, np.nan))):
        return {}
    found = {}
    for suffix, share in QUANTILES.items():
        below, part = divmod(share * (count - 1), 1)
        low, high = float(values[int(below)]), float(values[int(below) + (part > 0)])
        found[f"{name}_{suffix}"] = low if low == high else (1 - part) * low + part * high
    return found


def _tallies(parts: Iterable[pa.Table]) -> tuple[dict[str, int], Counter]:
    counts, bins = Counter(dict.fromkeys(COUNTS, 0)), Counter[tuple[str, float, float]]()
    for part in parts:
        status = texts(part["status"], str)
        certified, kl, first_kl, residual, pmi, interaction = (_numbers(part, name) for name in _COUNTED[1:])
        half_decade = np.floor(2 * np.log10(np.maximum(np.abs(residual), _SMALLEST_RESIDUAL))) / 2
        for name in columns.STATUSES:
            if (chosen := status == name).any():
                counts[name] += int(chosen.sum())
                bins.update(_binned(f"residuals of {name}", half_decade[chosen], 0))
        bins.update(_binned("ranks", interaction, pmi))
        counts["replicates"] += len(part)
        counts["certified"] += int((certified == 1).sum())
        # Under a ridge, a worse optimum may have the smaller kl.
        counts["first_start_missed"] += int((abs(first_kl - kl) > 1e-6 * kl + 1e-10).sum())
    return dict(counts), bins


def _binned(name: str, x: np.ndarray, y: Any) -> dict[tuple[str, float, float], int]:
    packed = 2 * x * 2**20 + y  # x is a multiple of 1/2, and y a rank
    values, counts = np.unique(packed[np.isfinite(packed)], return_counts=True)
    return {
        (name, value // 2**20 / 2, value % 2**20): n
        for value, n in zip(values.tolist(), counts.tolist(), strict=True)
    }


def _first_values(parts: Iterable[pa.Table]) -> dict[str, Any]:
    """The shape, and the first error and warning if there is any."""
    values: dict[str, Any] = {}
    for part in parts:
        for name in _FIRST.keys() - values.keys():
            if part[name].null_count < len(part):
                values[name] = part[name].drop_null()[0].as_py()
    return values


def _seconds_per_fit(plan: Plan, point: GridPoint) -> float:
    """Over all the point's stored fits. NaN where format 1 holds some."""
    ranges = plan.index[point.key]
    seconds = [
        plan.measures_file(batch).notes.get("seconds", {}).get(point.key, np.nan) for batch, _, _ in ranges
    ]
    return float(np.average(seconds, weights=[stop - start for _, start, stop in ranges]))


def _numbers(part: pa.Table, name: str) -> np.ndarray:
    """Format 1 lacks the later columns."""
    return numbers(part[name]) if part.schema.get_field_index(name) >= 0 else np.full(len(part), np.nan)


def _scores(plan: Plan) -> Iterator[pa.Table]:
    for number, point in enumerate(plan.points):
        if not point.is_sampled and (fit := plan.saved_fit(point)):
            where = {"experiment": point.experiment, "table": point.name, "k": point.k, "summary_row": number}
            for side, scores in (("row", fit.f), ("column", fit.g)):
                names = {"side": side, "label": pa.array([str(label) for label in scores.index])}
                for dimension, column in enumerate(scores.to_numpy().T, start=1):
                    yield rows_of(
                        _SCORES, len(column), where | names | {"dimension": dimension, "score": column}
                    )
