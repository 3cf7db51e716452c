"""Choose the ridge for ridge="auto" by five-fold cross-validation.

The values are powers of two. The path begins at a typical one and goes up, then down, each fit from the last,
until two values in a row predict no better. What one table gets does not depend on the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from gslfast.common.options import Options
from gslfast.model.dispersion import estimate_dispersion
from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem, Problems
from gslfast.model.solved import Solved
from gslfast.solvers.canonical import Arrangement
from gslfast.solvers.clock import Clock
from gslfast.solvers.default_ridge import Solve
from gslfast.solvers.descent import Descent, Ends
from gslfast.solvers.held_out import Fold, Folds, FoldStack
from gslfast.solvers.noise import scramble

NOTHING_HELD_OUT = (
    "ridge='auto' has no counts to hold out: each is the only one of its row or column, or the table has too "
    "few. Give a number as ridge or, with a row for each sample, give row_features"
)
_FOLDS = 5
_MOST_CELLS_FOR_ALL_FOLDS = 100_000  # in a larger table one fold is evidence enough
_TYPICAL_RIDGE = 4.0  # with unit weights: a prior under which scores are about ±½
_MOST_MISSES, _MOST_STEPS = 2, 24
_FIRST_ITERATIONS, _LATER_ITERATIONS = 50, 25  # predictions settle long before scores do
_LEAST_GAIN = 0.01  # in nats, over all the held-out counts
_UNUSED_PHI = 1e-6  # that of a dimension which the ridge has switched off


def solve_with_chosen_ridge(
    problem: AnyProblem,
    options: Options,
    clock: Clock,
    resume: Parameters | None,
    solve: Solve,
    descent_for: Callable[[AnyProblem], type[Descent]],
) -> Solved:
    """Solve each table at the ridge that predicts its held-out counts best.

    The history of a single table gets the values that were tried.
    """
    tables, n, m = problem.shape
    if not problem.model.k:  # there are no scores to penalise
        ridge = _typical_ridge(problem, problem.total * problem.observations_per_count)
        return solve(replace(problem, ridge=ridge), options, resume)

    unsmoothed = problem
    if isinstance(problem, Problems) and problem.unsmoothed is not None:
        unsmoothed = replace(problem, p=problem.unsmoothed, unsmoothed=None)
    arrangement = Arrangement.of(unsmoothed)
    arranged = arrangement.apply(unsmoothed)
    folds = Folds(arranged, options, _FOLDS)
    first = _typical_ridge(problem, folds.observations)
    seeds = scramble(arrangement.content + np.uint64(options.seed))
    descent = descent_for(arranged)(replace(arranged, ridge=first), seeds, options.changed(starts=1), clock)
    stack_count = None if n * m <= _MOST_CELLS_FOR_ALL_FOLDS else 1
    path = _Path(list(islice(folds.stacks(), stack_count)), descent)
    del folds  # like the path's own, they are as large as the table

    solved = Solved.failed(tables, n, m, problem.model.k)
    if path.held_out.any():
        path.walk()
        if clock.expired:
            resume = arrangement.undo(path.best_fit)
        solved = solve(replace(problem, ridge=path.best_ridge), options, resume)
        if tables == 1:
            solved.history.ridge_path = path.of_first_table()
    solved.set_columns(path.held_out == 0, {"ending": "failed", "error": NOTHING_HELD_OUT})
    return solved


def _typical_ridge(problem: AnyProblem, observations: np.ndarray) -> np.ndarray:
    """Return the power of two (tables,) at which the path begins."""
    _, n, m = problem.shape
    observations = np.fmin(observations, 1e300)
    if problem.model.ridge_weights == "counts":
        return 2 ** np.clip(np.round(np.log2(_TYPICAL_RIDGE * (n + m) / 2 / observations)), -60, -2)
    return _TYPICAL_RIDGE * 2 ** np.round(np.log2(np.fmin(problem.total, 1e300) / observations))


@dataclass
class _Step:
    """The outcome of fitting some tables at one ridge each."""

    fits: list[Parameters]  # of each stack of folds
    has_improved: np.ndarray  # whether they predict clearly better than at all earlier values
    has_no_scores: np.ndarray  # whether the ridge switched every dimension off


class _Path:
    """The ridges that were tried on each table, and the best of them."""

    def __init__(self, stacks: list[FoldStack], descent: Descent) -> None:
        """Build each fold's training tables, and begin the path at the ridge of the descent's problem."""
        self._descent, self._first = descent, descent.problem.ridge
        self._stacks = [(stack, stack.training(descent.problem)) for stack in stacks]
        self._dispersion = np.nan_to_num(descent.problem.dispersion)
        self._least_loss = np.full(len(self._first), np.inf)
        self._rows: list[dict[str, np.ndarray]] = []
        self.held_out: np.ndarray = np.sum([stack.held_out() for stack in stacks], axis=0)
        self.best_ridge = self._first.copy()

    def walk(self) -> None:
        """Try the first value, then double it, and then halve it, for as long as predictions improve."""
        every_table = np.arange(len(self._first))
        first = self._try(every_table, self._first, None)
        for factor in (2.0, 0.5):
            tables, step = every_table, first
            # Each doubling that led to the best value so far counts as a miss on the way down.
            misses = np.where(first.has_no_scores, 0, np.log2(self.best_ridge / self._first))
            for power in range(1, _MOST_STEPS):
                due = (misses < _MOST_MISSES) & (self.held_out[tables] > 0)
                if factor > 1:  # past the value that switches all scores off, all fits are the same
                    due &= ~step.has_no_scores
                if not due.any() or self._descent.clock.expired:
                    break
                starts = [fit[np.resize(due, len(fit.a))] for fit in step.fits]
                tables = tables[due]
                step = self._try(tables, self._first[tables] * factor**power, starts)
                misses = np.where(step.has_improved | step.has_no_scores, 0, misses[due] + 1)
        self._stacks.clear()

    def of_first_table(self) -> dict[str, np.ndarray]:
        """Return the columns of `Fit.ridge_path`, from the largest ridge down."""
        rows = sorted(self._rows, key=lambda row: -row["ridge"][0])
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def _try(self, tables: np.ndarray, ridge: np.ndarray, starts: list[Parameters] | None) -> _Step:
        """Fit every fold of these tables at these ridges, and record how well the fits predict."""
        fits, losses, kls, dimensions = [], [], [], []
        for number, (stack, training) in enumerate(self._stacks):
            folds = len(stack.folds)
            problem = replace(training[stack.places(tables)], ridge=np.tile(ridge, folds))
            ends = self._descend(problem, np.tile(tables, folds), None if starts is None else starts[number])
            fit, phi = problem.model.gauge(ends.parameters.map(np.nan_to_num), *problem.marginals)
            if starts is None and number == 0:
                self._settle_dispersion(stack.folds[0], problem[: len(tables)], fit[: len(tables)])
            assert problem.penalty is not None
            losses.append(stack.losses(problem, tables, fit, self._dispersion[tables]))
            kls.append(ends.objective - problem.penalty.balanced(fit)[1])
            is_used = phi > _UNUSED_PHI
            dimensions.append(is_used.sum(axis=1))
            # A descent gives fresh scores to a dimension that has none.
            fits.append(replace(fit, f=fit.f * is_used[:, None], g=fit.g * is_used[:, None]))

        held_out = np.maximum(self.held_out[tables], np.finfo(float).tiny)
        loss = np.sum(losses, axis=0) / held_out
        kl = np.concatenate(kls).reshape(-1, len(tables)).mean(axis=0)
        used = np.concatenate(dimensions).reshape(-1, len(tables)).max(axis=0)
        self._rows.append({"ridge": ridge, "held_out_kl": loss, "kl": kl, "dimensions": used})
        first_fold = fits[0][: len(tables)]
        gain = (self._least_loss[tables] - loss) * held_out
        if starts is None:
            self.best_fit = first_fold.map(np.copy)
        is_best = gain > 0
        self.best_ridge[tables[is_best]] = ridge[is_best]
        self._least_loss[tables[is_best]] = loss[is_best]
        self.best_fit[tables[is_best]] = first_fold[is_best]
        return _Step(fits, gain > _LEAST_GAIN, used == 0)

    def _descend(self, problem: AnyProblem, tables: np.ndarray, starts: Parameters | None) -> Ends:
        """Take a few steps on each table, from its start or else from the descent's own first one."""
        iterations = _FIRST_ITERATIONS if starts is None else _LATER_ITERATIONS
        options = self._descent.options.changed(max_iterations=iterations)
        descent = replace(self._descent, problem=problem, seeds=self._descent.seeds[tables], options=options)
        numbers = np.arange(len(tables))
        if starts is not None:
            return descent.descend(numbers, starts, iterations)
        ends, reached = descent.explore(numbers, range(1))
        return ends[reached[:, 0]]

    def _settle_dispersion(self, fold: Fold, problem: AnyProblem, fit: Parameters) -> None:
        """Estimate, unless it was given, the dispersion at which all a table's predictions are scored."""
        if fold.is_whole_cells and np.isnan(problem.dispersion).any():
            observations = fold.observations * (problem.total / self._descent.problem.total)
            self._dispersion = np.nan_to_num(estimate_dispersion(problem, fit, observations))
