"""Sum the losses and residuals of a sparse table, by a pass of the L-BFGS kernels."""

from dataclasses import replace

import numpy as np

from gslfast.model.parameters import Parameters
from gslfast.model.problems import CellSums, SparseProblem
from gslfast.solvers.closed_forms import is_independence
from gslfast.solvers.lbfgs.tiling import Tiling


def sums(problem: SparseProblem, parameters: Parameters, threads: int) -> CellSums:
    """Sum a sparse table's losses and gradient over its cells, as `Problems.sums` does for dense ones."""
    loss, gradient = _loss_and_gradient(problem, parameters, threads)
    unsmoothed_loss = loss
    if problem.model.smoothing:
        unsmoothed = replace(problem, model=replace(problem.model, smoothing=0.0))
        unsmoothed_loss = _loss_and_gradient(unsmoothed, parameters, threads)[0]
    mean_log_q, shortfall = np.zeros(1), np.zeros(1)
    for cells in problem.stored_cells(parameters):
        mean_log_q += cells.p @ cells.log_q
        shortfall += np.maximum(cells.p - np.exp(cells.log_q), 0).sum()
    return CellSums(loss, gradient, unsmoothed_loss, mean_log_q, shortfall)


def null_loss(problem: SparseProblem, null: Parameters, threads: int) -> np.ndarray:
    """Return the loss of the fit at k = 0, which for independence needs no pass."""
    if is_independence(problem.with_k(0)):
        return np.maximum(problem.mutual_information, 0)
    return _loss_and_gradient(problem, null, threads)[0]


def _loss_and_gradient(
    problem: SparseProblem, parameters: Parameters, threads: int
) -> tuple[np.ndarray, Parameters]:
    """Compute a sparse table's loss and its gradient, by one pass of the L-BFGS kernels."""
    tiling = Tiling(problem, threads)
    layout = tiling.layout
    point = layout.points(np.zeros(1, int), parameters)
    slots = point.shape[2]
    by_slot, loss = tiling.sum_residuals(0, point, point, slots, slots)
    against_logits = np.vdot(by_slot[:, : layout.strips], point[:, : layout.strips])
    return np.maximum(loss + against_logits + tiling.loss_constant, 0), layout.gradient(by_slot)
