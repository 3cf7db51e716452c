"""Reduce each grid point's fits to counts, quantiles and histograms, one column at a time."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gslfast.pipeline.points import Point, fingerprint
from gslfast.pipeline.storage.columns import label_schema, labels
from gslfast.pipeline.storage.parquet import write_parquet, write_stream
from gslfast.pipeline.storage.results import rows_of
from gslfast.pipeline.storage.store import Store

STATUSES = ("converged", "unbounded", "stopped", "failed")
_COUNTS = ("replicates", *STATUSES, "certified", "first_start_missed")
_MEASURES = ("kl", "mutual_information", "kl_to_truth", "pythagorean_residual", "starts", "optima")
_QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
_COUNTED = ("status", "certified", "kl", "first_kl", "pythagorean_residual", "pmi_rank", "interaction_rank")
_FIRST = {"rows": pa.int64(), "columns": pa.int64(), "error": pa.string(), "warnings": pa.string()}
_SMALLEST_RESIDUAL = 1e-20  # smaller ones, and zeros, share its bin

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_HISTOGRAMS = pa.schema({"histogram": _TEXT, "x": _REAL, "y": _REAL, "count": _WHOLE})
_SCORES = pa.schema(
    {"experiment": _TEXT, "table": _TEXT, "k": _WHOLE, "summary_row": _WHOLE}
    | {"side": _TEXT, "label": _TEXT, "dimension": _WHOLE, "score": _REAL}
)


def run(order: dict[str, Any], output: Path) -> None:
    store, points = Store(output, order["keep_old"]), [Point(**plain) for plain in order["points"]]
    summary, histograms, ranked = [], Counter[tuple[str, float, float]](), set()
    for point in points:
        counts, bins = _tallies(point, store)
        summary.append(labels(point) | _first_values(point, store) | counts | _quantiles(point, store))
        # A table has its ranks once, however many k it is fitted at.
        tables = fingerprint(point.source, point.options.get("smoothing"), point.options.get("exclude"))
        histograms.update({key: n for key, n in bins.items() if key[0] != "ranks" or tables not in ranked})
        ranked.add(tables)

    seed, quantiles = order["seed"], {f"{name}_{each}": _REAL for name in _MEASURES for each in _QUANTILES}
    schema = pa.schema(
        [*label_schema(points), *pa.schema(_FIRST | dict.fromkeys(_COUNTS, _WHOLE) | quantiles)]
    )
    cells = [dict(zip(_HISTOGRAMS.names, (*key, n), strict=True)) for key, n in sorted(histograms.items())]
    write_parquet(pa.Table.from_pylist(cells, _HISTOGRAMS), store.folder / "histograms.parquet", seed)
    write_stream(_scores(points, store), _SCORES, output / "scores.parquet", {"seed": seed})
    write_parquet(pa.Table.from_pylist(summary, schema), output / "summary.parquet", seed)


def _tallies(point: Point, store: Store) -> tuple[dict[str, int], Counter]:
    counts, bins = Counter(dict.fromkeys(_COUNTS, 0)), Counter[tuple[str, float, float]]()
    for table in store.rows(point, _COUNTED):
        status = table["status"].combine_chunks().dictionary_encode()
        kl, first_kl, residual, pmi, interaction = (_numbers(table, name) for name in _COUNTED[2:])
        half_decade = np.floor(2 * np.log10(np.maximum(np.abs(residual), _SMALLEST_RESIDUAL))) / 2
        for number, name in enumerate(status.dictionary.to_pylist()):
            chosen = status.indices.to_numpy() == number
            counts[name] += int(chosen.sum())
            bins.update(_binned(f"residuals of {name}", half_decade[chosen], 0))
        bins.update(_binned("ranks", interaction, pmi))
        counts["replicates"] += len(table)
        counts["certified"] += int((_numbers(table, "certified") == 1).sum())
        counts["first_start_missed"] += int((first_kl > kl * (1 + 1e-6) + 1e-10).sum())
    return dict(counts), bins


def _binned(name: str, x: np.ndarray, y: Any) -> dict[tuple[str, float, float], int]:
    packed = 2 * x * 2**20 + y  # x is a multiple of 1/2, and y a rank
    values, counts = np.unique(packed[np.isfinite(packed)], return_counts=True)
    return {
        (name, value // 2**20 / 2, value % 2**20): n
        for value, n in zip(values.tolist(), counts.tolist(), strict=True)
    }


def _first_values(point: Point, store: Store) -> dict[str, Any]:
    """The shape, and the first error and warning if there is any."""
    values: dict[str, Any] = {}
    for table in store.rows(point, tuple(_FIRST)):
        for name in _FIRST.keys() - values.keys():
            if table[name].null_count < len(table):
                values[name] = table[name].drop_null()[0].as_py()
    return values


def _quantiles(point: Point, store: Store) -> dict[str, float]:
    found: dict[str, float] = {}
    for name in _MEASURES:
        values = np.concatenate([_numbers(table, name) for table in store.rows(point, (name,))])
        values = values[~np.isnan(values)]
        if name == "pythagorean_residual":
            np.abs(values, out=values)
        if len(values):
            # Interpolating towards an infinite kl_to_truth would give NaN.
            method: Any = "higher" if np.isinf(values).any() else "linear"
            quantiles = np.quantile(values, list(_QUANTILES.values()), method=method, overwrite_input=True)
            found |= {f"{name}_{each}": value for each, value in zip(_QUANTILES, quantiles, strict=True)}
    return found


def _numbers(table: pa.Table, name: str) -> np.ndarray:
    """With NaN for null."""
    return table[name].cast(_REAL).to_numpy()


def _scores(points: list[Point], store: Store) -> Iterator[pa.Table]:
    for number, point in enumerate(points):
        if not point.is_sampled and (fit := store.saved_fit(point)):
            where = {"experiment": point.experiment, "table": point.name, "k": point.k, "summary_row": number}
            for side, scores in (("row", fit.f), ("column", fit.g)):
                names = {"side": side, "label": pa.array([str(label) for label in scores.index])}
                for dimension, column in enumerate(scores.to_numpy().T, start=1):
                    yield rows_of(
                        _SCORES, len(column), where | names | {"dimension": dimension, "score": column}
                    )
