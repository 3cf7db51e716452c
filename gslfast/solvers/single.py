"""Fitting one table of any size, dense or sparse, with the solver that suits it."""

from dataclasses import replace
from typing import Any

import numpy as np

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.solvers import dense
from gslfast.solvers.certificate import certify
from gslfast.solvers.clock import Clock
from gslfast.solvers.contract import Parameters, Problems, SparseProblem
from gslfast.solvers.fits import Fits, deviance, report
from gslfast.solvers.freedom import degrees_of_freedom
from gslfast.solvers.gauge import gauge
from gslfast.solvers.ranks import fits_in_memory, ranks
from gslfast.solvers.small.newton import iteration_cost

# Newton's cost grows with the cube of the unknowns. Near here the two solvers take equally long.
_NEWTON_LIMIT = 5e6
_MAX_EQUAL_SCORES_CELLS = 10**7
_MAX_PROOF_CELLS = 10**5


def is_small(n: int, m: int, k: int, options: Options) -> bool:
    """Whether the table is fitted as a dense array. At a saturating k that is no larger than the scores."""
    return options.equal_scores or k >= min(n, m) - 1 or iteration_cost(n, m, k) <= _NEWTON_LIMIT


def fit_table(
    values: Any,
    excluded: np.ndarray,
    k: int,
    options: Options,
    clock: Clock,
    resume: Parameters | None = None,
    progress: bool = False,
) -> Fits:
    """Fit checked `values`, an array or a CSR array, without the `excluded` cells (cells, 2).

    `details` gains the "rows" and "columns" that are not empty, and their "counts" and "excluded" cells.
    """
    n, m = values.shape
    counts = _without(values, excluded)
    filled = counts > 0
    rows, columns = np.flatnonzero(filled.sum(axis=1)), np.flatnonzero(filled.sum(axis=0))
    if not len(rows):
        raise InputError(dense.ALL_ZERO)
    if dense.spans_too_much(counts[None] if isinstance(counts, np.ndarray) else counts.data[None, None]):
        raise InputError(dense.TOO_WIDE)
    if options.equal_scores and not np.array_equal(rows, columns):
        raise InputError(dense.UNEQUAL_EMPTIES)
    zero_cells = n * m - len(excluded) - filled.sum()
    if (len(rows), len(columns)) != values.shape:
        counts = counts[rows][:, columns]
        excluded = excluded[np.isin(excluded[:, 0], rows) & np.isin(excluded[:, 1], columns)]
        excluded = np.column_stack([rows.searchsorted(excluded[:, 0]), columns.searchsorted(excluded[:, 1])])
    resume = resume and _restricted(resume, rows, columns, min(k, len(rows) - 1, len(columns) - 1))

    if is_small(len(rows), len(columns), k, options):
        if options.equal_scores and len(rows) ** 2 > _MAX_EQUAL_SCORES_CELLS:
            raise InputError(f"equal_scores is for small tables, not {len(rows)} x {len(rows)}")
        kept = np.ones(counts.shape, bool)
        kept[tuple(excluded.T)] = False
        part = dense.fit_dense(_array(counts)[None], kept[None], k, options, clock, resume)
    else:
        part = _fit_large(counts, excluded, k, options, clock, resume, progress)

    fits = Fits.failed(1, n, m, k)
    fits.set_columns(
        0, {name: column[0] for name, column in part.columns.items()} | {"zero_cells": zero_cells}
    )
    if counts.shape != values.shape:
        fits.set_columns(0, dict.fromkeys(("pmi_rank", "interaction_rank", "rank_gap"), np.nan))
    with np.errstate(over="ignore"):
        fits.columns["deviance"] = deviance(part.columns["kl"], values.sum(), counts.sum())
    fits.set_parameters(np.zeros(1, int), rows[None], columns[None], part.parameters)
    fits.details = part.details | {"rows": rows, "columns": columns, "counts": counts, "excluded": excluded}
    return fits


def _fit_large(
    counts: Any,
    excluded: np.ndarray,
    k: int,
    options: Options,
    clock: Clock,
    resume: Parameters | None,
    progress: bool,
) -> Fits:
    from scipy.sparse import csr_array

    from gslfast.solvers import large

    n, m = counts.shape
    p = csr_array(counts, copy=True)
    p.data = dense.normalised(p.data[None, None])[0, 0]
    mask = (
        csr_array((np.ones(len(excluded), bool), tuple(excluded.T)), shape=(n, m)) if len(excluded) else None
    )
    problem = SparseProblem(p, options.smoothing, mask)
    solutions = large.solve(
        problem, k, replace(options, max_seconds=clock.seconds_left), resume=resume, progress=progress
    )
    parameters, _ = gauge(solutions.parameters, *marginals(p, excluded, options.smoothing))
    if options.certify == "thorough" and n * m <= _MAX_PROOF_CELLS:
        kept = np.ones((1, n, m), bool) if mask is None else ~mask.toarray()[None]
        problems = Problems(dense.smoothed(p.toarray()[None], kept, options.smoothing), kept)
        proof = certify(problems, parameters, thorough=True, deadline=clock.deadline)
        solutions.certified, solutions.lower_bound = proof
        solutions.miss_chance[solutions.certified] = 0
    measures = large.measure(problem, parameters, threads=options.threads)

    fits = Fits.failed(1, n, m, k)
    fits.set_columns(slice(None), report(solutions, measures) | {"df": degrees_of_freedom(n, m, k, excluded)})
    if mask is None and (options.smoothing or p.nnz == n * m) and fits_in_memory(n, m):
        fits.set_columns(
            slice(None), vars(ranks(dense.smoothed(p.toarray()[None], True, options.smoothing), k))
        )
    return replace(fits, parameters=parameters, details=solutions.details)


def marginals(counts: Any, excluded: np.ndarray, smoothing: float) -> tuple[np.ndarray, np.ndarray]:
    """P_X (1, n) and P_Y (1, m) of the fitted table. Smoothing moves them only if cells are excluded."""
    rows, columns = (dense.normalised(counts.sum(axis=axis)[None, None])[0, 0] for axis in (1, 0))
    if not (smoothing and len(excluded)):
        return rows[None], columns[None]
    lost = rows[excluded[:, 0]] * columns[excluded[:, 1]]
    return tuple(
        ((1 - smoothing) * side + smoothing * (side - np.bincount(at, lost, len(side))) / (1 - lost.sum()))[
            None
        ]
        for side, at in zip((rows, columns), excluded.T, strict=True)
    )


def _without(values: Any, cells: np.ndarray) -> Any:
    if not len(cells):
        return values
    if isinstance(values, np.ndarray):
        values = values.copy()
        values[tuple(cells.T)] = 0
        return values
    from scipy.sparse import csr_array

    # Subtraction drops the zeros that it makes.
    return values - values.multiply(csr_array((np.ones(len(cells)), tuple(cells.T)), shape=values.shape))


def _array(counts: Any) -> np.ndarray:
    return np.ascontiguousarray(counts if isinstance(counts, np.ndarray) else counts.toarray())


def _restricted(whole: Parameters, rows: np.ndarray, columns: np.ndarray, k: int) -> Parameters:
    part = Parameters(whole.a[:, rows], whole.b[:, columns], whole.f[:, rows, :k], whole.g[:, columns, :k])
    if np.isnan(part.a).any() or np.isnan(part.b).any():
        raise InputError(
            "resume has no scores for some rows or columns of this table: they were empty in its own"
        )
    return part
