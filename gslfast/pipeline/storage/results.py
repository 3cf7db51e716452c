"""What is stored of each fit."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

_REAL, _WHOLE = pa.float64(), pa.int64()

RESULTS = pa.schema(
    {
        "rows": _WHOLE,
        "columns": _WHOLE,
        "status": pa.string(),
        "error": pa.string(),
        "warnings": pa.string(),
        "kl": _REAL,
        "unsmoothed_kl": _REAL,
        "mutual_information": _REAL,
        "deviance": _REAL,
        "df": _WHOLE,
        "zero_cells": _WHOLE,
        "pythagorean_residual": _REAL,
        "stationarity_residual": _REAL,
        "pmi_rank": _WHOLE,
        "interaction_rank": _WHOLE,
        "rank_gap": _REAL,
        "starts": _WHOLE,
        "hits": _WHOLE,
        "optima": _WHOLE,
        "first_kl": _REAL,
        "miss_chance": _REAL,
        "ties": _WHOLE,
        "certified": pa.bool_(),
        "lower_bound": _REAL,
        "kl_to_truth": _REAL,
        "true_mutual_information": _REAL,
        "true_pmi_rank": _WHOLE,
        "true_interaction_rank": _WHOLE,
    }
)


def rows_of(schema: pa.Schema, count: int, values: Mapping[str, Any]) -> pa.Table:
    """`count` rows from a mix of whole columns and single values. Other columns are null."""
    return pa.table([_column(values.get(each.name), each.type, count) for each in schema], schema=schema)


def _column(value: Any, kind: pa.DataType, count: int) -> Any:
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return value if value.type == kind else value.cast(kind)
    if getattr(value, "ndim", 0):
        return pa.array(value, from_pandas=True).cast(kind)
    return (
        pa.nulls(count, kind) if value is None else pa.repeat(pa.scalar(value, kind, from_pandas=True), count)
    )
