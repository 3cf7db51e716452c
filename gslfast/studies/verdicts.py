"""From measurements to whether a claim holds."""

from typing import Any

import numpy as np

from gslfast.studies.protocol import Check

# The columns of claims.parquet and checks.parquet, after `claim`.
SCHEMA = {
    "cases": "int64",
    "worst": "float64",
    "tolerance": "float64",
    "holds": "bool",
    "check": "string",
    "note": "string",
    "median": "float64",
    "within": "float64",
    "least_within": "float64",
    "left_out": "int64",
    "most_left_out": "float64",
}


def judged(check: Check) -> dict[str, Any]:
    values, left_out = np.asarray(check.values, dtype=float).ravel(), int(check.left_out)
    worst, median, within = (
        (values.max(), np.median(values), np.mean(values <= check.tolerance)) if len(values) else [np.nan] * 3
    )
    holds = (
        not np.isnan(worst)
        and within >= check.least_within
        and left_out / (len(values) + left_out) <= check.most_left_out
    )
    return {
        "cases": len(values),
        "worst": float(worst),
        "tolerance": float(check.tolerance),
        "holds": bool(holds),
        "check": check.what,
        "note": check.note,
        "median": float(median),
        "within": float(within),
        "least_within": float(check.least_within),
        "left_out": left_out,
        "most_left_out": float(check.most_left_out),
    }


def where_judged(judgeable: Any, what: str, values: Any, tolerance: float, **rest: Any) -> Check:
    """A check of the values where `judgeable` is true, which counts the others as left out."""
    kept = np.asarray(judgeable, dtype=bool)
    return Check(what, np.asarray(values)[kept], tolerance, left_out=int((~kept).sum()), **rest)


def verdict(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """A claim holds if all its checks do. Its row is that of its first failed check, or else of its first."""
    rows = rows or [judged(Check("the study made no check", [], 0))]
    return next((row for row in rows if not row["holds"]), rows[0])
