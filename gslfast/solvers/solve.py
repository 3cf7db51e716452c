"""From prepared tables to parameters: by a closed form, or by the search with the descent that suits."""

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
    """Solve each table of (tables, n, m). `kept` is False in cells to leave out, beside `exclude`."""
    solved, options = Solved.failed(*stack.shape, k), options.for_stack()  # type: ignore[call-arg]
    with running_clock(options.max_seconds) as clock:
        return in_chunks(
            lambda part, _, own: solve(part, own, clock, None, progress), solved, stack, k, options, kept
        )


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

    def as_it_is(problem: AnyProblem, own: Options, start: Parameters | None) -> Solved:
        return solve_problem(problem, own, clock, start, progress)

    def choosing_ridge(problem: AnyProblem, own: Options, start: Parameters | None) -> Solved:
        if np.isnan(problem.ridge).any():
            # It imports SciPy, which takes longer than a small table takes to fit.
            from gslfast.solvers.ridge_path import solve_with_chosen_ridge

            return solve_with_chosen_ridge(problem, own, clock, start, as_it_is, _descent_for)
        if own.ridge is None and problem.model.k:
            return solve_with_default_ridge(problem, own, start, as_it_is)
        return as_it_is(problem, own, start)

    if np.isnan(problem.scaled_dispersion).any():
        return solve_with_estimated_dispersion(problem, options, resume, as_it_is, choosing_ridge)
    return choosing_ridge(problem, options, resume)


def solve_problem(
    problem: AnyProblem,
    options: Options,
    clock: Clock,
    resume: Parameters | None = None,
    progress: bool = False,
) -> Solved:
    """Solve a problem at the ridge and the dispersion that it has."""
    if closed_forms.applies(problem):
        solved = _closed_form(problem, options)
    else:
        arrangement = Arrangement.of(problem)
        seeds = scramble(arrangement.content + scramble(np.array([options.seed], np.uint64)))
        descent = _descent_for(problem)(arrangement.apply(problem), seeds, options, clock, progress)
        solved = search(descent, resume and arrangement.apply_to(resume.trimmed(problem.model.k)))
        solved.parameters = arrangement.undo(solved.parameters)
        if optima := solved.history.optima:
            optima.parameters = arrangement[np.zeros(len(optima.starts), int)].undo(optima.parameters)
    if isinstance(problem, Problems) and problem.model.likelihood.is_poisson:
        _match_row_totals(problem, solved)
    solved.columns["ridge"][:] = problem.ridge
    solved.columns["dispersion"][:] = problem.dispersion
    return solved


def null_fit(problem: AnyProblem, options: Options) -> Parameters:
    """Return the parameters of the fit at k = 0."""
    null = problem.with_k(0)
    if closed_forms.is_independence(null):
        return closed_forms.independence(null)
    descent = _descent_for(null)(null, np.zeros(null.shape[0], np.uint64), _unlimited(options), Clock())
    return descent.descend(np.arange(null.shape[0]), closed_forms.independence(null), None).parameters


def examine(
    problem: AnyProblem, points: Parameters, objective: np.ndarray, stationary: np.ndarray, options: Options
) -> dict[str, Any]:
    """Return the ending and the proof of parameters from elsewhere, by descending from them."""
    tables = np.arange(len(objective))
    descent = _descent_for(problem)(problem, np.zeros(len(tables), np.uint64), _unlimited(options), Clock())
    ending = np.full(len(tables), "cut_short", object)
    if len(still := tables[stationary]):
        if closed_forms.applies(problem):
            found = _closed_form(problem[still], options).columns["ending"]
            least = objective[still] * (problem.model.k == 0)
        else:
            ends = descent.descend(still, points[still], None)
            found, least = ENDING_NAMES[ends.ending], ends.objective
        slack = np.where(found == "unbounded", DISTANT_OBJECTIVE, OPTIMALITY_TOLERANCE)
        ending[still] = np.where(objective[still] <= least + slack, found, ENDING_NAMES[Ending.SADDLE])
    certified, bound = descent.prove(tables, points, objective, options.certify == "thorough")
    return {"ending": ending, "certified": certified, "lower_bound": bound}


def _descent_for(problem: AnyProblem) -> type[Descent]:
    """Return the descent that suits a problem. Each is imported on demand, since it loads its kernels."""
    if not problem.suits_newton:
        from gslfast.solvers.lbfgs.descent import LbfgsDescent

        return LbfgsDescent
    if problem.model.is_general:
        from gslfast.solvers.general.descent import GeneralDescent

        return GeneralDescent
    from gslfast.solvers.small.descent import SmallDescent

    return SmallDescent


def _closed_form(problem: AnyProblem, options: Options) -> Solved:
    return closed_forms.solve(problem, null_fit(problem, options))


def _unlimited(options: Options) -> Options:
    return options.model_copy(update=dict.fromkeys(("starts", "max_iterations", "max_seconds")))


def _match_row_totals(problems: Problems, solved: Solved) -> None:
    """Where a fit is not at a minimum, set the row intercepts so that Q has P's row totals."""
    if len(tables := np.flatnonzero(solved.columns["ending"] != "minimum")):
        solved.parameters.a[tables] = row_intercepts(problems[tables], solved.parameters[tables])
