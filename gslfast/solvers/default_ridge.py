"""Choose the default ridge: none if the unpenalised fit is finite, and otherwise one that suits the noise.

The value is √k times the deviance per positive cell of a rough fit. For Poisson counts that are well fitted,
that is a prior under which f·g has a variance of 1, whatever k. It grows with the noise of the counts, and is
in proportion to their unit, so that counts and percentages get the same fit.
"""

import math
from collections.abc import Callable

import numpy as np

from gslfast.common.interrupt import stop_requested
from gslfast.common.options import Options
from gslfast.model.dispersion import count_unit, positive_cells
from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem, Problems
from gslfast.model.solved import Solved

Solve = Callable[[AnyProblem, Options, Parameters | None], Solved]

# A table with this many cells and this share of zeros seldom has a finite fit, and is slow to show it.
_LARGE_CELLS, _SPARSE_SHARE = 10_000, 0.1
# From this dispersion a zero says little of its negative-binomial mean, so even small tables diverge.
_STRONG_DISPERSION = 0.5
_LARGEST_MODEST_PRODUCT = 5.0  # f·g must be larger than this to make a cell vanish
_MOST_OF_VANISHING = 1 / 3  # as a share of the ridge at which all scores vanish


def solve_with_default_ridge(
    problem: AnyProblem, options: Options, resume: Parameters | None, solve: Solve
) -> Solved:
    """Solve each table without a ridge, or with the default one if its scores would grow without bound."""
    tables, n, m = problem.shape
    needs_ridge = _needs_ridge_at_once(problem)
    solved = Solved.failed(tables, n, m, problem.model.k)
    if not needs_ridge.all():
        tried = np.flatnonzero(~needs_ridge)
        plain = solve(problem[tried], options, resume and resume[tried])
        needs_ridge[tried] = _ran_off(problem[tried], plain, options)
        solved[tried], solved.history = plain, plain.history
    if needs_ridge.any():
        due = np.flatnonzero(needs_ridge)
        penalised = problem[due].with_ridge(
            default_ridge(problem[due], options, solve), options.ridge_weights
        )
        held_in = solve(penalised, options, resume and resume[due])
        solved[due], solved.history = held_in, held_in.history
    return solved


def default_ridge(problem: AnyProblem, options: Options, solve: Solve) -> np.ndarray:
    """Compute each table's default ridge, from the deviance per positive cell of a rough fit."""
    tables, n, m = problem.shape
    # These are all shares of the table's total.
    unit, filled = np.empty(tables), np.empty(tables)
    for table in range(tables):
        cells, zero_share = positive_cells(problem, table)
        unit[table], filled[table] = count_unit(cells, zero_share), len(cells)
    most = _MOST_OF_VANISHING * _vanishing_strengths(problem, options.ridge_weights)

    def ridge_for(noise: np.ndarray) -> np.ndarray:
        """Convert each table's noise level to a ridge in the option's units, capped to keep its scores."""
        strength = math.sqrt(problem.model.k) * noise
        if options.ridge_weights == "counts":  # a line of average size gets the same penalty
            return np.minimum(strength * math.sqrt(n * m), most)
        return np.minimum(strength, most) * np.minimum(problem.total, np.finfo(float).max)

    rough = solve(problem.with_ridge(ridge_for(unit), options.ridge_weights), options.for_rough_fit(), None)
    return ridge_for(np.fmax(2 * rough.columns["first_kl"] / filled, unit))


def _needs_ridge_at_once(problem: AnyProblem) -> np.ndarray:
    """Say which tables get a ridge without an unpenalised try: sparse ones, if large or overdispersed."""
    (tables, n, m), model = problem.shape, problem.model
    # Smoothing leaves no zeros, and scores that follow from features seldom diverge.
    if model.smoothing or model.has_features:
        return np.zeros(tables, bool)
    is_due = np.full(tables, n * m >= _LARGE_CELLS)
    if not model.likelihood.is_poisson:
        is_due |= problem.dispersion >= _STRONG_DISPERSION
    for table in np.flatnonzero(is_due).tolist():
        is_due[table] = positive_cells(problem, table)[1] >= _SPARSE_SHARE
    return is_due


def _ran_off(problem: AnyProblem, solved: Solved, options: Options) -> np.ndarray:
    """Say which unpenalised fits need a ridge: their scores diverge, or they have zeros and gave up."""
    ending = solved.columns["ending"]
    ran_off = ending == "unbounded"
    if problem.model.has_values and ran_off.any():
        # A ridge does not hold the coefficients, so it is no cure if only they diverge.
        gauged = problem[ran_off].gauged(solved.parameters[ran_off])
        f, g = (np.linalg.norm(scores, axis=2).max(axis=1) for scores in (gauged.f, gauged.g))
        ran_off[ran_off] = f * g > _LARGEST_MODEST_PRODUCT
    is_limited = options.max_iterations is not None or options.max_seconds is not None
    gave_up = np.isin(ending, ["stalled"] if is_limited else ["stalled", "cut_short"])
    if not problem.model.smoothing and not stop_requested.is_set():
        for table in np.flatnonzero(gave_up).tolist():
            ran_off[table] = positive_cells(problem, table)[1] > 0
    return ran_off


def _vanishing_strengths(problem: AnyProblem, ridge_weights: str) -> np.ndarray:
    """Return the strength of penalty from which each table's fit is independence, if it has no terms.

    That is the largest singular value of P − P_X P_Y, with each line divided by the root of its weight.
    """
    # SciPy takes longer to import than a small table takes to fit.
    from scipy.sparse.linalg import aslinearoperator, svds

    strengths = np.empty(problem.shape[0])
    for table, (rows, columns) in enumerate(zip(*problem.marginals, strict=True)):
        p = problem.p[table] if isinstance(problem, Problems) else problem.p
        if ridge_weights == "counts":
            rows, columns = np.sqrt(rows), np.sqrt(columns)
            p = p / rows[:, None] / columns
        residuals = aslinearoperator(p) - aslinearoperator(rows[:, None]) @ aslinearoperator(columns[None])
        [strengths[table]] = svds(residuals, 1, tol=1e-3, return_singular_vectors=False, rng=0)
    return strengths
