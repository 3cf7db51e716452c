"""Account for the probability that parameters from elsewhere give to rows and columns without a count.

A fit leaves those lines out, since its optimum gives them nothing. A network's last layer need not.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gslfast.common.options import Options
from gslfast.model.masks import sparse_mask
from gslfast.model.model import Model
from gslfast.model.parameters import Parameters
from gslfast.model.problems import SparseProblem
from gslfast.result.cells import log_q_at
from gslfast.result.data import counted_total, effective_n_per_count, kept_counts
from gslfast.result.fit import Fit


def whole_log_row_totals(given: Parameters, options: Options, excluded: np.ndarray) -> np.ndarray:
    """Return the log of each row's total of Q without a, over all the lines whose parameters are finite."""
    from scipy.sparse import csr_array  # SciPy takes longer to import than a small table takes to fit

    shape = given.a.shape[1], given.b.shape[1]
    has_row, has_column = np.isfinite(given.f[0]).all(axis=1), np.isfinite(given.g[0]).all(axis=1)
    b = np.where(has_column & np.isfinite(given.b), given.b, -np.inf)
    f, g = np.where(has_row[:, None], given.f, 0), np.where(has_column[:, None], given.g, 0)
    whole = SparseProblem(csr_array(shape), sparse_mask(excluded, shape), model=Model.of(shape, 0, options))
    with np.errstate(invalid="ignore"):  # a row may have no kept cell
        [totals] = whole.log_row_totals(Parameters(np.zeros(given.a.shape), b, f, g))
    return np.where(has_row, totals, np.nan)


def with_mass_in_empty_lines(fitted: Fit, log_share: float) -> Fit:
    """Correct a fit that was measured without its empty lines, whose other lines have this share of Q."""
    lost = -math.expm1(log_share)
    if lost <= fitted.options.tolerance:
        return fitted
    losses = {
        name: getattr(fitted, name) - log_share for name in ("kl", "unsmoothed_kl", "first_kl", "objective")
    }
    # An unbounded or converged fit would give those lines nothing.
    verdict: dict[str, Any] = {
        "status": "stopped",
        "certified": False,
        "diverging_rows": [],
        "diverging_columns": [],
    }
    fitted = replace(fitted, beta=fitted.beta - log_share, _log_q_parts=None, **losses, **verdict)
    rows, columns, counts = kept_counts(fitted)
    shortfall = np.maximum(counts - counts.sum() * np.exp(log_q_at(fitted, rows, columns)), 0).sum()
    changes: dict[str, Any] = {
        "dissimilarity": float(shortfall / counted_total(fitted)),
        "stationarity_residual": max(fitted.stationarity_residual, lost),
        "pythagorean_residual": None,
    }
    if fitted.deviance is not None and fitted.log_likelihood is not None:
        size = counts.sum() * effective_n_per_count(fitted)
        changes["deviance"] = fitted.deviance - 2 * size * log_share
        changes["log_likelihood"] = fitted.log_likelihood + size * log_share
    return replace(fitted, **changes)
