"""Measure any solver's parameters on their tables."""

from dataclasses import replace

import numpy as np

from gslfast.common.options import Options
from gslfast.measures.fits import Fits
from gslfast.measures.ranks import can_be_ranked, ranks
from gslfast.measures.verdict import is_stationary, verdict
from gslfast.model.dispersion import default_dispersion, estimate_dispersion
from gslfast.model.distributions import sample_size
from gslfast.model.model import Model
from gslfast.model.parameters import COLUMN_EFFECTS, ROW_EFFECTS, Parameters
from gslfast.model.preparation import Prepared
from gslfast.model.problems import AnyProblem, CellSums, Problems
from gslfast.model.solved import Solved
from gslfast.solvers.chunks import in_chunks
from gslfast.solvers.solve import examine, null_fit


def measure_stack(
    stack: np.ndarray, k: int, options: Options, solved: Solved, kept: np.ndarray | None = None
) -> Fits:
    """Measure any solver's parameters on each table of (tables, n, m)."""
    tables, n, m = stack.shape

    def work(prepared: Prepared, chunk: slice, own: Options) -> Fits:
        """Measure the solved parameters of one chunk of the stack."""
        return measure(prepared, solved[chunk], own)

    return in_chunks(work, Fits.failed(tables, n, m, k), stack, k, options.for_stack(), kept)


def measure(prepared: Prepared, solved: Solved, options: Options) -> Fits:
    """Gauge and measure the parameters of prepared tables, and give each fit its status."""
    fits = Fits.failed(*prepared.shape, prepared.k)
    fits.history = solved.history
    fits.columns["error"] = np.where(prepared.errors.astype(bool), prepared.errors, solved.columns["error"])
    for block in prepared.as_solved(solved, options).blocks:
        part = solved[block.tables]
        part.parameters = part.parameters.restricted(block.rows, block.columns)
        given = part.columns["ending"] != "failed"
        sound = given & part.parameters.is_finite
        fits.columns["error"][block.tables[given & ~sound]] = "the parameters are not all finite"
        if not sound.any():
            continue
        if not sound.all():
            block, part = block[sound], part[sound]
        problem = block.problem
        if np.isnan(problem.scaled_dispersion).any():  # another solver's parameters come without it
            observations = problem.total * problem.observations_per_count
            problem = problem.with_dispersion(estimate_dispersion(problem, part.parameters, observations))
        with np.errstate(over="ignore", invalid="ignore"):
            parameters, columns = _judged(problem, part, options)
            size = sample_size(problem.total, prepared.total[block.tables], options.effective_n)
            columns["deviance"] = 2 * columns.pop("loss") * size
            columns["log_likelihood"] = columns.pop("mean_log_q") * size
            if options.dispersion is None and problem.model.likelihood.is_poisson:
                counted = ~np.isnan(size)  # probabilities have no dispersion
                if counted.any():
                    columns["dispersion"][counted] = default_dispersion(
                        problem[counted], parameters[counted], options
                    )
            if options.margins == "all":  # the excluded cells count, as fitted exactly
                columns["dissimilarity"] *= problem.total / prepared.total[block.tables]
        columns["zero_cells"] = prepared.zero_cells[block.tables]
        columns["df"] = _degrees_of_freedom(problem)
        if problem.shape[1:] == prepared.shape[1:] and _has_ranks(problem):
            columns |= vars(ranks(problem.dense_p(), prepared.k, prepared.is_float32[block.tables]))
        fits.set_columns(block.tables, columns)
        fits.parameters.place(block.tables, block.rows, block.columns, parameters)
    return fits


def _judged(
    problem: AnyProblem, solved: Solved, options: Options
) -> tuple[Parameters, dict[str, np.ndarray]]:
    """Gauge a solver's parameters, and return them with the columns of their measures and status."""
    solved.set_columns(slice(None), {"ridge": problem.ridge, "dispersion": problem.dispersion})
    parameters = _from_format_2(solved.parameters, problem.model).trimmed(problem.model.k)
    unchecked = np.flatnonzero(solved.columns["ending"] == "unchecked")  # these come from another solver
    if len(unchecked) and problem.model.likelihood.is_poisson:
        parameters.a[unchecked] = _normalised(problem[unchecked], parameters[unchecked]).a
    parameters = problem.gauged(parameters)
    measures = _measures(problem, parameters, options)
    if len(unchecked):
        objective, stationary = (
            measures["objective"][unchecked],
            is_stationary(measures, options.tolerance)[unchecked],
        )
        found = examine(problem[unchecked], parameters[unchecked], objective, stationary, options)
        solved.set_columns(unchecked, found)
    columns = verdict(solved.columns, measures, options.tolerance)
    if not problem.model.likelihood.is_poisson:
        columns["first_kl"] = np.full(problem.shape[0], np.nan)  # the search knows only the loss
    return parameters, columns


def _from_format_2(parameters: Parameters, model: Model) -> Parameters:
    """Convert parameters that a pipeline of format 2 stored, whose blocks are in the user's units."""
    if "B" not in parameters.blocks:
        return parameters
    names = {"A": ROW_EFFECTS, "B": COLUMN_EFFECTS, "c": "cell_covariates"}
    blocks = {names[name]: values for name, values in parameters.blocks.items() if values.size}
    return model.in_own_units(replace(parameters, blocks=blocks))


def _measures(problem: AnyProblem, parameters: Parameters, options: Options) -> dict[str, np.ndarray]:
    """Compute the measures of gauged parameters from the sums over their cells. NaN is null."""
    model, ridge, penalty = problem.model, problem.penalty, np.zeros(problem.shape[0])
    if ridge is not None:
        parameters, penalty = ridge.balanced(parameters)
    sums = _sums(problem, parameters, options)
    gradient = sums.gradient
    if ridge is not None:
        by_f = gradient.f + ridge.curvatures[0][:, :, None] * parameters.f
        by_g = gradient.g + ridge.curvatures[1][:, :, None] * parameters.g
        gradient = replace(gradient, f=by_f, g=by_g)
    slopes = [each.reshape(len(penalty), -1) for each in model.predictor.free_gradients(parameters, gradient)]

    # The divergences are those of the distribution Q = μ/Σμ, whichever likelihood gave μ.
    poisson = problem if model.likelihood.is_poisson else problem.as_poisson()
    of_q = sums if poisson is problem else _sums(poisson, _normalised(problem, parameters), options)
    null = null_fit(poisson, options)
    unknown = np.full(len(penalty), np.nan)
    has_pythagoras = model.likelihood.is_poisson and model.predictor.is_log_linear
    return {
        "loss": sums.loss,
        "penalty": penalty,
        "objective": sums.loss + penalty,
        "kl": of_q.loss,
        "unsmoothed_kl": of_q.unsmoothed_loss,
        "mutual_information": _null_loss(poisson, null, options),
        "dissimilarity": of_q.shortfall,
        "mean_log_q": sums.mean_log_q if model.likelihood.is_poisson else unknown,
        "stationarity_residual": np.abs(np.hstack(slopes)).max(axis=1),
        "pythagorean_residual": _pythagorean(gradient, parameters, null) if has_pythagoras else unknown,
    }


def _pythagorean(gradient: Parameters, parameters: Parameters, null: Parameters) -> np.ndarray:
    """Return D(P‖Q) + D(Q‖Q₀) + penalty − D(P‖Q₀), which is Σ (Q − P) (1 + log(Q/Q₀)) + penalty.

    log(Q/Q₀) is linear in each block of parameters, so this sum follows from the penalised gradient.
    """
    own, of_null = parameters.arrays(), null.arrays()
    total = gradient.a.sum(axis=1)
    for name, slopes in gradient.arrays().items():
        # The sums by f and by g each hold f·g once.
        change = own[name] / 2 if name in ("f", "g") else own.get(name, 0) - of_null.get(name, 0)
        total += np.einsum("ti->t", (slopes * change).reshape(len(total), -1))
    return total


def _normalised(problem: AnyProblem, parameters: Parameters) -> Parameters:
    """Shift the intercepts so that Q sums to 1 over the kept cells."""
    log_total = np.logaddexp.reduce(problem.log_row_totals(parameters), axis=1)
    return replace(parameters, a=parameters.a - log_total[:, None])


def _sums(problem: AnyProblem, parameters: Parameters, options: Options) -> CellSums:
    """Sum the losses and the gradient over the cells of dense tables, or of a sparse one."""
    if isinstance(problem, Problems):
        return problem.sums(parameters)
    from gslfast.measures import sparse  # it brings the large solver's kernels and SciPy

    return sparse.sums(problem, parameters, options.thread_count)


def _null_loss(problem: AnyProblem, null: Parameters, options: Options) -> np.ndarray:
    """Return each table's loss at `null`, its fit at k = 0, for dense tables or a sparse one."""
    if isinstance(problem, Problems):
        return problem.loss(null)
    from gslfast.measures import sparse

    return sparse.null_loss(problem, null, options.thread_count)


def _degrees_of_freedom(problem: AnyProblem) -> np.ndarray:
    """Return each table's residual degrees of freedom, or one value if all exclude the same cells."""
    tables = range(1 if problem.has_one_mask else problem.shape[0])
    return np.array([problem.model.degrees_of_freedom(problem.excluded_cells(table)) for table in tables])


def _has_ranks(problem: AnyProblem) -> bool:
    """Say whether some table is positive in every cell, and small enough to have its ranks found."""
    if (problem.has_zeros | problem.has_excluded).all():
        return False
    return problem.is_dense or can_be_ranked(*problem.shape[1:])
