"""Find the standard errors of a model's coefficients, and those of its estimates that are infinite."""

from itertools import compress
from typing import Any

import numpy as np

from gslfast.common.options import Options
from gslfast.model.dispersion import observations_in
from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem, Problems
from gslfast.model.terms.term import Zeros

_SANDWICH_STEP = 1e-4


def coefficient_errors(problem: AnyProblem, parameters: Parameters, options: Options) -> np.ndarray:
    """Return the `standard_errors` (tables, coefficients) of the model's coefficients."""
    model, errors = problem.model, [np.zeros((problem.shape[0], 0))]
    for block in model.coefficients:
        assert isinstance(problem, Problems)
        numbers = model.design.numbers[block.block][None]
        errors.append(standard_errors(problem, parameters.trimmed(model.k), options, numbers, block.recipe))
    return np.hstack(errors)


def standard_errors(
    problem: Problems, parameters: Parameters, options: Options, numbers: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """Return the errors (tables, functions) of functions of the parameters, as `Design.errors` takes them.

    They follow from the expected information and the dispersion. They are NaN for a function that is infinite
    or that the counts do not determine, and under a ridge.
    """
    model, errors = problem.model, np.full((problem.shape[0], len(slopes)), np.nan)
    if model.ridge_weights and model.k:
        return errors
    weights, observations = problem.information_weights(parameters), observations_in(problem, options)
    # The dispersion that the likelihood has not weighed the cells by.
    ignored = problem.dispersion if model.likelihood.is_poisson else np.zeros(len(errors))
    for table, point in enumerate(model.design.points(parameters)):
        own = weights[table]
        unit_variances = model.design.errors(own, point, numbers, slopes) ** 2
        variances = unit_variances / observations[table]
        if ignored[table] != 0:
            # The sandwich adds dispersion · I⁻¹ (Σ Q² x xᵀ) I⁻¹, which is how I⁻¹ falls as Q² is added to Q.
            step = _SANDWICH_STEP / own.max()
            stepped = model.design.errors(own + step * own**2, point, numbers, slopes) ** 2
            variances += ignored[table] * np.maximum(unit_variances - stepped, 0) / step
        errors[table] = np.sqrt(variances)
    return errors


def infinite_effects(problem: AnyProblem, parameters: Parameters, labels: tuple[Any, Any]) -> list[str]:
    """Name the estimates of one fit that run to infinity. `labels` are those of the rows and the columns.

    An estimate is infinite if the kept cells determine it, but those in which Q has not vanished do not.
    """
    model = problem.model
    if not (model.has_effects and problem.has_zeros[0]):
        return []
    parameters, kept, alive = parameters.trimmed(model.k), None, None
    if isinstance(problem, Problems):
        alive = problem.information_weights(parameters)[0] > 0
        kept = problem.kept[0] & ~model.predictor.absent_cells(problem.p)[0]
    zeros = Zeros(problem.table(), problem.excluded_cells(), kept, alive)
    names = [
        name
        for term in model.terms
        for name in term.infinite_effects(parameters, model.predictor, zeros, labels)
    ]
    if kept is None or alive is None or not (model.coefficients and (kept & ~alive).any()):
        return names
    design = problem.with_k(0).model.design
    for block in model.coefficients:
        errors = design.errors(
            alive * 1.0, np.zeros(design.size), design.numbers[block.block][None], block.recipe
        )
        names += compress(block.names, np.isnan(errors))
    return names
