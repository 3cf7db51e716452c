"""Find parameters for prepared tables, by a closed form or by a search with the descent that suits them."""

from typing import Any

import numpy as np

from gslfast.common.options import Options
from gslfast.model.parameters import Parameters
from gslfast.model.preparation import Prepared
from gslfast.model.problems import OPTIMALITY_TOLERANCE, AnyProblem, Problems, row_intercepts
from gslfast.model.solved import ENDING_NAMES, Ending, Solved
from gslfast.solvers import closed_forms
from gslfast.solvers.canonical import Arrangement
from gslfast.solvers.chunks import in_chunks
from gslfast.solvers.clock import Clock, running_clock
from gslfast.solvers.default_ridge import solve_with_default_ridge
from gslfast.solvers.descent import Descent
from gslfast.solvers.dispersion import solve_with_estimated_dispersion
from gslfast.solvers.noise import scramble
from gslfast.solvers.optima import DISTANT_OBJECTIVE
from gslfast.solvers.search import search


def solve_stack(
    stack: np.ndarray, k: int, options: Options, kept: np.ndarray | None = None, progress: Any = False
) -> Solved:
    """Solve each table of a stack (tables, n, m), in chunks and on several threads.

    `kept` is False in cells to leave out, besides those of the option `exclude`.
    """
    tables, n, m = stack.shape
    solved = Solved.failed(tables, n, m, k)
    options = options.for_stack()
    with running_clock(options.max_seconds) as clock:

        def solve_chunk(prepared: Prepared, _: slice, own: Options) -> Solved:
            """Solve one chunk of the stack, under the clock that all chunks share."""
            return solve(prepared, own, clock, None, progress)

        return in_chunks(solve_chunk, solved, stack, k, options, kept)


def solve(
    prepared: Prepared,
    options: Options,
    clock: Clock,
    resume: Parameters | None = None,
    progress: bool = False,
) -> Solved:
    """Solve the prepared tables. `resume` has a first start for each, of the same or a lower k."""
    solved = Solved.failed(*prepared.shape, prepared.k)
    solved.columns["error"] = prepared.errors.copy()
    for block in prepared.blocks:
        start = resume and resume[block.tables].restricted(block.rows, block.columns)
        part = solve_as_asked(block.problem, options, clock, start, progress)
        solved.set_columns(block.tables, part.columns)
        solved.parameters.place(block.tables, block.rows, block.columns, part.parameters)
        solved.history = part.history
    return solved


def solve_as_asked(
    problem: AnyProblem,
    options: Options,
    clock: Clock,
    resume: Parameters | None = None,
    progress: bool = False,
) -> Solved:
    """Solve a problem, and choose its ridge and its dispersion where the options leave them open."""

    def solve_as_given(problem: AnyProblem, own: Options, start: Parameters | None) -> Solved:
        """Solve a problem with the ridge and the dispersion that it has."""
        return solve_problem(problem, own, clock, start, progress)

    def solve_choosing_ridge(problem: AnyProblem, own: Options, start: Parameters | None) -> Solved:
        """Solve a problem with its ridge chosen on held-out counts, by the default rule, or as given."""
        if np.isnan(problem.ridge).any():
            # It imports SciPy, which takes longer than a small table takes to fit.
            from gslfast.solvers.ridge_path import solve_with_chosen_ridge

            return solve_with_chosen_ridge(problem, own, clock, start, solve_as_given, _descent_for)
        if own.ridge is None and problem.model.k:
            return solve_with_default_ridge(problem, own, start, solve_as_given)
        return solve_as_given(problem, own, start)

    if np.isnan(problem.scaled_dispersion).any():
        return solve_with_estimated_dispersion(problem, options, resume, solve_as_given, solve_choosing_ridge)
    return solve_choosing_ridge(problem, options, resume)


def solve_problem(
    problem: AnyProblem,
    options: Options,
    clock: Clock,
    resume: Parameters | None = None,
    progress: bool = False,
) -> Solved:
    """Solve a problem whose ridge and dispersion are fixed, by a closed form or by the search over starts.

    The search sees the rows and columns in canonical order, so that their given order changes nothing.
    """
    if closed_forms.applies(problem):
        solved = _closed_form(problem, options)
    else:
        arrangement = Arrangement.of(problem)
        seeds = scramble(arrangement.content + scramble(np.array([options.seed], np.uint64)))
        descent = _descent_for(problem)(arrangement.apply(problem), seeds, options, clock, progress)
        start = resume and arrangement.apply_to(resume.trimmed(problem.model.k))
        solved = search(descent, start)
        solved.parameters = arrangement.undo(solved.parameters)
        if optima := solved.history.optima:
            optima.parameters = arrangement[np.zeros(len(optima.starts), int)].undo(optima.parameters)
    if isinstance(problem, Problems) and problem.model.likelihood.is_poisson:
        _match_row_totals(problem, solved)
    solved.columns["ridge"][:] = problem.ridge
    solved.columns["dispersion"][:] = problem.dispersion
    return solved


def null_fit(problem: AnyProblem, options: Options) -> Parameters:
    """Return the parameters of the best fit at k = 0, which has the intercepts and terms but no scores."""
    null = problem.with_k(0)
    if closed_forms.is_independence(null):
        return closed_forms.independence(null)
    descent = _unlimited_descent(null, options)
    return descent.descend(np.arange(null.shape[0]), closed_forms.independence(null), None).parameters


def examine(
    problem: AnyProblem, points: Parameters, objective: np.ndarray, stationary: np.ndarray, options: Options
) -> dict[str, Any]:
    """Return the columns `ending`, `certified` and `lower_bound` for parameters that another solver found.

    A descent is run from each `stationary` point, which counts as a saddle if that lowers its objective. The
    other points count as cut short.
    """
    tables = np.arange(len(objective))
    descent = _unlimited_descent(problem, options)
    ending = np.full(len(tables), "cut_short", object)
    candidates = tables[stationary]
    if len(candidates):
        if closed_forms.applies(problem):
            found = _closed_form(problem[candidates], options).columns["ending"]
            least = objective[candidates] if problem.model.k == 0 else np.zeros(len(candidates))
        else:
            ends = descent.descend(candidates, points[candidates], None)
            found, least = ENDING_NAMES[ends.ending], ends.objective
        slack = np.where(found == "unbounded", DISTANT_OBJECTIVE, OPTIMALITY_TOLERANCE)
        is_confirmed = objective[candidates] <= least + slack
        ending[candidates] = np.where(is_confirmed, found, ENDING_NAMES[Ending.SADDLE])
    certified, bound = descent.prove(tables, points, objective, options.certify == "thorough")
    return {"ending": ending, "certified": certified, "lower_bound": bound}


def _descent_for(problem: AnyProblem) -> type[Descent]:
    """Return the class of descent that suits the problem: L-BFGS, general Newton or small-table Newton.

    Each is imported on demand, since it brings its own kernels and libraries.
    """
    if not problem.suits_newton:
        from gslfast.solvers.lbfgs.descent import LbfgsDescent

        return LbfgsDescent
    if problem.model.is_general:
        from gslfast.solvers.general.descent import GeneralDescent

        return GeneralDescent
    from gslfast.solvers.small.descent import SmallDescent

    return SmallDescent


def _closed_form(problem: AnyProblem, options: Options) -> Solved:
    """Solve a problem that needs no search over starts, given that `closed_forms.applies` to it."""
    return closed_forms.solve(problem, null_fit(problem, options))


def _unlimited_descent(problem: AnyProblem, options: Options) -> Descent:
    """Return the descent that suits the problem, with seeds of 0 and without the user's limits on effort."""
    unlimited = options.model_copy(update={"starts": None, "max_iterations": None, "max_seconds": None})
    seeds = np.zeros(problem.shape[0], np.uint64)
    return _descent_for(problem)(problem, seeds, unlimited, Clock())


def _match_row_totals(problems: Problems, solved: Solved) -> None:
    """Where a fit is not at a minimum, set the row intercepts so that Q has P's row totals."""
    tables = np.flatnonzero(solved.columns["ending"] != "minimum")
    if len(tables):
        solved.parameters.a[tables] = row_intercepts(problems[tables], solved.parameters[tables])
