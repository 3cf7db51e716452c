"""Define the checks that make a study a claim, and decide whether they hold."""

from typing import Any, NamedTuple

import numpy as np

# The columns of claims.parquet and checks.parquet, after `claim`.
COLUMN_TYPES = {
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


class Check(NamedTuple):
    """A claim makes one or more checks, each of which measures a number on every case. Smaller is better.

    A check passes if it has cases, none is NaN, enough are within the tolerance and few enough were left out.
    """

    what: str
    values: Any  # one number per case
    tolerance: float
    note: str = ""  # what else was measured, and why cases were left out
    left_out: int = 0  # cases that could not be judged, and have no value
    most_left_out: float = 0.05  # as a share of all cases
    least_within: float = 1.0  # the share of the values that must be within the tolerance


def check_where(can_be_judged: Any, what: str, values: Any, tolerance: float, **fields: Any) -> Check:
    """Make a `Check` of the values where `can_be_judged` is true, and count the others as left out."""
    is_kept = np.asarray(can_be_judged, dtype=bool)
    left_out = int((~is_kept).sum())
    return Check(what, np.asarray(values)[is_kept], tolerance, left_out=left_out, **fields)


def judge_check(check: Check) -> dict[str, Any]:
    """Summarise a check's values and decide whether it passes, as a row of checks.parquet."""
    values = np.asarray(check.values, dtype=float).ravel()
    left_out = int(check.left_out)
    worst = median = within = np.nan
    if len(values):
        worst = float(values.max())
        median = float(np.median(values))
        within = float(np.mean(values <= check.tolerance))
    holds = (
        not np.isnan(worst)
        and within >= check.least_within
        and left_out / (len(values) + left_out) <= check.most_left_out
    )
    return {
        "cases": len(values),
        "worst": worst,
        "tolerance": float(check.tolerance),
        "holds": bool(holds),
        "check": check.what,
        "note": check.note,
        "median": median,
        "within": within,
        "least_within": float(check.least_within),
        "left_out": left_out,
        "most_left_out": float(check.most_left_out),
    }


def judge_claim(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Pick the row of `judge_check` that stands for a claim: the first that failed, or else the first.

    A claim without any check fails.
    """
    if not rows:
        return judge_check(Check("the study made no check", [], 0))
    failed = [row for row in rows if not row["holds"]]
    return failed[0] if failed else rows[0]
