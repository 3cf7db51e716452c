"""How well parameters fit a large table, in one float64 pass."""

from dataclasses import replace

import numpy as np

from gslfast.options import Options
from gslfast.solvers.clock import Clock
from gslfast.solvers.contract import Measures, Parameters, SparseProblem
from gslfast.solvers.large.objective import working
from gslfast.solvers.large.search import solve
from gslfast.solvers.large.target import Target


def measure(problem: SparseProblem, parameters: Parameters, threads: int | None = None) -> Measures:
    """The measures of gauged parameters, as `solvers.measures.measure` gives them for dense tables."""
    target, options = Target(problem), Options(threads=threads)
    x, independent, information = target.point(parameters), target.independence, target.information
    with working(target, options.thread_count) as objectives:
        _, kl, gradient = objectives.fine(x)
        sums = objectives.fine.moments(x, np.zeros((0, 2), np.int64))
        if problem.excluded is not None:
            independent = target.point(solve(problem, 0, options, Clock()).parameters)
            information = objectives.fine(independent).kl
    unsmoothed_kl = kl
    if problem.smoothing > 0:
        with working(Target(replace(problem, smoothing=0.0)), options.thread_count) as objectives:
            unsmoothed_kl = objectives.fine(x).kl
    explained = target.against_log_ratio(sums, x, independent)
    return Measures(
        kl=np.array([max(kl, 0.0)]),
        unsmoothed_kl=np.array([max(unsmoothed_kl, 0.0)]),
        mutual_information=np.array([max(information, 0.0)]),
        pythagorean_residual=np.array([kl + explained - information]),
        stationarity_residual=np.array([np.abs(gradient).max()]),
    )
