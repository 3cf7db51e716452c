"""How well parameters fit a large table, in one float64 pass."""

from dataclasses import replace

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import SparseProblem
from gslfast.options import Options
from gslfast.solvers.large.objective import working
from gslfast.solvers.large.target import Target


def measures(
    problem: SparseProblem, parameters: Parameters, null: Parameters, options: Options
) -> dict[str, np.ndarray]:
    """As `dense.measures`."""
    target = Target(problem)
    x, independent, information = target.point(parameters), target.point(null), target.information
    with working(target, options.thread_count) as objectives:
        _, kl, gradient = objectives.fine(x)
        sums = objectives.fine.moments(x, np.zeros((0, 2), np.int64))
        if problem.excluded is not None:
            information = objectives.fine(independent).kl
    unsmoothed_kl = kl
    if problem.model.smoothing > 0:
        unsmoothed = replace(problem, model=replace(problem.model, smoothing=0.0))
        with working(Target(unsmoothed), options.thread_count) as objectives:
            unsmoothed_kl = objectives.fine(x).kl
    explained = target.against_log_ratio(sums, x, independent)
    values = {
        "kl": max(kl, 0.0),
        "unsmoothed_kl": max(unsmoothed_kl, 0.0),
        "mutual_information": max(information, 0.0),
        "penalty": 0.0,
        "pythagorean_residual": kl + explained - information,
        "stationarity_residual": np.abs(gradient).max(),
    }
    return {name: np.array([value]) for name, value in values.items()}


def log_total(problem: SparseProblem, parameters: Parameters, options: Options) -> np.ndarray:
    """log Σ Q over the kept cells."""
    target = Target(problem)
    with working(target, options.thread_count) as objectives:
        return np.log1p([target.surplus(objectives.fine(target.point(parameters)).gradient)])
