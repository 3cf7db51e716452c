"""Fitting one table of any size, dense or sparse, with the solver that suits it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gslfast.errors import InputError
from gslfast.options import Options
from gslfast.solvers.certificate import certify
from gslfast.solvers.clock import Clock
from gslfast.solvers.contract import Parameters, Problems, SparseProblem
from gslfast.solvers.dense import fit_dense
from gslfast.solvers.distributions import (
    ALL_ZERO,
    TOO_WIDE,
    UNEQUAL_EMPTIES,
    marginals,
    normalised,
    smoothed,
    spans_too_much,
)
from gslfast.solvers.fits import Fits, deviance, report
from gslfast.solvers.freedom import degrees_of_freedom
from gslfast.solvers.gauge import gauge
from gslfast.solvers.precompile import helpers_on_standby
from gslfast.solvers.ranks import fits_in_memory, ranks
from gslfast.solvers.shapes import sparse_mask
from gslfast.solvers.sizing import is_small

_MAX_EQUAL_SCORES_CELLS = 10**7
_MAX_PROOF_CELLS = 10**5


@dataclass
class Fitted:
    """The fit of one table, and the part of the table that took part in it."""

    fits: Fits  # of the whole table
    rows: np.ndarray  # those that are not empty
    columns: np.ndarray
    counts: Any  # of those rows and columns, with 0 in excluded cells
    excluded: np.ndarray  # (cells, 2), numbered within `counts`


def fit_table(
    values: Any,
    excluded: np.ndarray,
    k: int,
    options: Options,
    clock: Clock,
    resume: Parameters | None = None,
    progress: bool = False,
) -> Fitted:
    """Fit checked `values`, an array or a CSR array, without the `excluded` cells (cells, 2)."""
    n, m = values.shape
    counts = _without(values, excluded)
    filled = counts > 0
    rows, columns = np.flatnonzero(filled.sum(axis=1)), np.flatnonzero(filled.sum(axis=0))
    if not len(rows):
        raise InputError(ALL_ZERO)
    if spans_too_much(counts[None] if isinstance(counts, np.ndarray) else counts.data[None, None]):
        raise InputError(TOO_WIDE)
    if options.equal_scores and not np.array_equal(rows, columns):
        raise InputError(UNEQUAL_EMPTIES)
    zero_cells = n * m - len(excluded) - filled.sum()
    if (len(rows), len(columns)) != values.shape:
        counts = counts[rows][:, columns]
        excluded = excluded[np.isin(excluded[:, 0], rows) & np.isin(excluded[:, 1], columns)]
        excluded = np.column_stack([rows.searchsorted(excluded[:, 0]), columns.searchsorted(excluded[:, 1])])
    resume = resume and _restricted(resume, rows, columns, min(k, len(rows) - 1, len(columns) - 1))

    if is_small(len(rows), len(columns), k, options.equal_scores):
        if options.equal_scores and len(rows) ** 2 > _MAX_EQUAL_SCORES_CELLS:
            raise InputError(f"equal_scores is for small tables, not {len(rows)} x {len(rows)}")
        kept = np.ones(counts.shape, bool)
        kept[tuple(excluded.T)] = False
        with helpers_on_standby(len(rows), len(columns), k, options):
            part = fit_dense(_array(counts)[None], kept[None], k, options, clock, resume)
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
    fits.history = part.history
    return Fitted(fits, rows, columns, counts, excluded)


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
    p.data = normalised(p.data[None, None])[0, 0]
    mask = sparse_mask(excluded, (n, m))
    problem = SparseProblem(p, options.smoothing, mask)
    solutions = large.solve(problem, k, options, clock, resume, progress)
    rows, columns = marginals(p, excluded, options.smoothing)
    parameters, _ = gauge(solutions.parameters, rows[None], columns[None])
    if options.certify == "thorough" and n * m <= _MAX_PROOF_CELLS:
        kept = np.ones((1, n, m), bool) if mask is None else ~mask.toarray()[None]
        problems = Problems(smoothed(p.toarray()[None], kept, options.smoothing), kept)
        proof = certify(problems, parameters, thorough=True, clock=clock)
        solutions.certified, solutions.lower_bound = proof
        solutions.miss_chance[solutions.certified] = 0
    measures = large.measure(problem, parameters, threads=options.threads)

    fits = Fits.failed(1, n, m, k)
    fits.set_columns(slice(None), report(solutions, measures) | {"df": degrees_of_freedom(n, m, k, excluded)})
    if mask is None and (options.smoothing or p.nnz == n * m) and fits_in_memory(n, m):
        fits.set_columns(slice(None), vars(ranks(smoothed(p.toarray()[None], True, options.smoothing), k)))
    return replace(fits, parameters=parameters, history=solutions.history)


def _without(values: Any, cells: np.ndarray) -> Any:
    if not len(cells):
        return values
    if isinstance(values, np.ndarray):
        values = values.copy()
        values[tuple(cells.T)] = 0
        return values
    return values - values.multiply(sparse_mask(cells, values.shape))  # which drops the zeros that it makes


def _array(counts: Any) -> np.ndarray:
    return np.ascontiguousarray(counts if isinstance(counts, np.ndarray) else counts.toarray())


def _restricted(whole: Parameters, rows: np.ndarray, columns: np.ndarray, k: int) -> Parameters:
    part = whole.restricted(rows, columns, k)
    if np.isnan(part.a).any() or np.isnan(part.b).any():
        raise InputError(
            "resume has no scores for some rows or columns of this table: they were empty in its own"
        )
    return part
