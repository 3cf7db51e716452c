"""From tables and parameters to measured fits."""

from dataclasses import replace
from typing import Any

import numpy as np

from gslfast.measures import dense
from gslfast.measures.fits import Fits
from gslfast.measures.ranks import can_be_ranked, ranks
from gslfast.measures.verdict import is_stationary, verdict
from gslfast.model.dispersion import default_dispersion
from gslfast.model.distributions import sample_size, smoothed
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import Block, Prepared
from gslfast.model.problems import AnyProblem, Problems
from gslfast.model.solved import Solved
from gslfast.options import Options
from gslfast.solvers.chunks import in_chunks
from gslfast.solvers.solve import examine, null_fit


def measure_stack(
    stack: np.ndarray, k: int, options: Options, solved: Solved, kept: np.ndarray | None = None
) -> Fits:
    """Measure any solver's parameters on each table of (tables, n, m)."""
    fits, options = Fits.failed(*stack.shape, k), options.for_stack()  # type: ignore[call-arg]
    return in_chunks(
        lambda part, chunk, own: measure(part, solved[chunk], own), fits, stack, k, options, kept
    )


def measure(prepared: Prepared, solved: Solved, options: Options) -> Fits:
    fits = Fits.failed(*prepared.shape, prepared.k)
    fits.history = solved.history
    fits.columns["error"] = np.where(prepared.errors.astype(bool), prepared.errors, solved.columns["error"])
    for whole in prepared.at_ridges(solved.columns["ridge"], options).blocks:
        part = solved[whole.tables]
        part.parameters = part.parameters.restricted(whole.rows, whole.columns)
        given = part.columns["ending"] != "failed"
        sound = given & part.parameters.is_finite
        fits.columns["error"][whole.tables[given & ~sound]] = "the parameters are not all finite"
        if not sound.any():
            continue
        block, part = (whole, part) if sound.all() else (whole[sound], part[sound])
        with np.errstate(over="ignore", invalid="ignore"):
            parameters, columns = _measure_block(block, part, options)
            size = sample_size(block.problem.total, prepared.total[block.tables], options.effective_n)
            columns["deviance"] = 2 * columns["kl"] * size
            columns["log_likelihood"] = columns.pop("mean_log_q", np.nan) * size
            if options.dispersion is None and block.problem.model.likelihood.is_poisson:
                weighted = options.effective_n is not None
                columns["dispersion"] = default_dispersion(block.problem, parameters, size, weighted)
        columns["zero_cells"] = prepared.zero_cells[block.tables]
        if block.problem.shape[1:] == prepared.shape[1:]:
            columns |= _ranks(block.problem, prepared.k)
        fits.set_columns(block.tables, columns)
        fits.parameters.place(block.tables, block.rows, block.columns, parameters)
    return fits


def _measure_block(
    block: Block, solved: Solved, options: Options
) -> tuple[Parameters, dict[str, np.ndarray]]:
    search, problem = solved.columns, block.problem
    for name in ("ridge", "dispersion"):  # another solver's parameters come without them
        search[name] = np.where(np.isnan(search[name]), getattr(problem, name), search[name])
    problem = replace(problem, ridge=search["ridge"], dispersion=search["dispersion"])
    storage: Any = dense
    if not isinstance(problem, Problems):
        from gslfast.measures import sparse

        storage = sparse

    parameters = solved.parameters.trimmed(problem.model.k)
    if len(unchecked := np.flatnonzero(search["ending"] == "unchecked")):
        log_total = storage.log_total(problem[unchecked], parameters[unchecked], options)
        parameters.a[unchecked] -= log_total[:, None]
    parameters = problem.gauged(parameters)
    measures = storage.measures(problem, parameters, null_fit(problem, options), options)
    if len(unchecked):
        objective, stationary = measures["kl"] + measures["penalty"], is_stationary(measures)
        found = examine(
            problem[unchecked], parameters[unchecked], objective[unchecked], stationary[unchecked], options
        )
        solved.set_columns(unchecked, found)
    return parameters, verdict(search, measures) | {"df": _degrees_of_freedom(problem)}


def _degrees_of_freedom(problem: AnyProblem) -> np.ndarray:
    tables, n, m = problem.shape
    distinct = 1 if not isinstance(problem, Problems) or (problem.kept == problem.kept[0]).all() else tables
    return np.array(
        [problem.model.degrees_of_freedom(n, m, problem.excluded_cells(each)) for each in range(distinct)]
    )


def _ranks(problem: AnyProblem, k: int) -> dict[str, np.ndarray]:
    if isinstance(problem, Problems):
        return vars(ranks(problem.p, k))
    (_, n, m), smoothing = problem.shape, problem.model.smoothing
    if problem.excluded is None and (smoothing or problem.p.nnz == n * m) and can_be_ranked(n, m):
        return vars(ranks(smoothed(problem.p.toarray()[None], True, smoothing), k))
    return {}
