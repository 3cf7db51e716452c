"""From measurements to whether a claim holds."""

from typing import Any

import numpy as np

from gslfast.studies.protocol import Check


def judged(check: Check) -> dict[str, Any]:
    values = np.asarray(check.values, dtype=float).ravel()
    worst = float(values.max()) if len(values) else np.nan
    measured = {"cases": len(values), "worst": worst, "tolerance": float(check.tolerance)}
    return measured | {"holds": worst <= measured["tolerance"], "check": check.what, "note": check.note}


def verdict(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """A claim holds if all its checks do. Its row is that of its first failed check, or else of its first."""
    rows = rows or [judged(Check("the study made no check", [], 0))]
    return next((row for row in rows if not row["holds"]), rows[0])
