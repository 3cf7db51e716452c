"""Give a fit its status. It is `converged` if its descent ended at a minimum and its residuals are small."""

from typing import Any

import numpy as np

from gslfast.model.problems import OPTIMALITY_TOLERANCE

TOO_FAR = "the cells or the parameters span more than float64 can fit"


def is_stationary(measures: dict[str, np.ndarray], tolerance: float) -> np.ndarray:
    """Say whether each fit's residuals are within the tolerance. A null Pythagorean one does not count."""
    is_pythagorean = ~(np.abs(measures["pythagorean_residual"]) > tolerance)
    return is_pythagorean & (measures["stationarity_residual"] <= tolerance)


def status_of(ending: np.ndarray, stationary: Any = True) -> np.ndarray:
    """Return the status that goes with the name of each ending."""
    status = np.full(len(ending), "stopped", object)
    status[(ending == "minimum") & stationary] = "converged"
    status[ending == "unbounded"] = "unbounded"
    status[ending == "failed"] = "failed"
    return status


def verdict(
    search: dict[str, np.ndarray], measures: dict[str, np.ndarray], tolerance: float
) -> dict[str, np.ndarray]:
    """Return the columns of the search and the measures, with the status that follows from both."""
    kl, objective = measures["kl"], measures["objective"]
    failed = ~np.isfinite(objective)
    columns = search | measures
    columns["status"] = status_of(
        np.where(failed, "failed", columns.pop("ending")), is_stationary(measures, tolerance)
    )
    columns["error"] = np.where(failed, TOO_FAR, search["error"])
    columns["lower_bound"] = np.fmin(search["lower_bound"], np.nan_to_num(objective))
    # A proof is of the solver's own objective, and stands only if the measured one agrees.
    meets_bound = objective - columns["lower_bound"] <= 2 * OPTIMALITY_TOLERANCE
    columns["certified"] = search["certified"] & meets_bound & ~failed
    # A solver's running objective and the measured kl differ by rounding.
    first_kl = np.where(search["ridge"] > 0, search["first_kl"], np.maximum(search["first_kl"], kl))
    columns["first_kl"] = np.where(search["starts"] == 1, kl, first_kl)
    return columns
