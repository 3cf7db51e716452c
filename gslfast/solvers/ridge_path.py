"""ridge="auto": the value at which a fit of four fifths of the counts best predicts the others.

The values are powers of two. The path begins at a typical one and goes up, then down, each fit from the last,
until two values in a row predict no better. What one table gets does not depend on the others.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gslfast.model.distributions import normalised, smoothed
from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem, Problems
from gslfast.model.solved import Solved
from gslfast.options import Options
from gslfast.solvers.canonical import Arrangement
from gslfast.solvers.clock import Clock
from gslfast.solvers.descent import Descent
from gslfast.solvers.noise import scramble

NOTHING_HELD_OUT = (
    "ridge='auto' has no counts to hold out: each is the only one of its row or column, or the table has too "
    "few. Give a number as ridge or, with a row for each sample, give row_features"
)
_FOLDS = 5
_TYPICAL = 4.0  # with unit weights: a prior under which scores are about ±½
_PATIENCE, _MAX_STEPS = 2, 24
_ITERATIONS = 50, 25  # for the first fit and for each later one; predictions settle long before scores do
_WORTHWHILE = 0.01  # nats, over all the held-out counts
_UNUSED = 1e-6  # the φ of a dimension that the ridge has switched off
_FAINT = 1e-3  # the weight of a held-out line that stays in the table, so that its features give it scores
_MOST_COUNTS = 1e15
_CELLS_AT_ONCE = 2**16


def solve_with_chosen_ridge(
    problem: AnyProblem,
    size: np.ndarray,
    options: Options,
    clock: Clock,
    resume: Parameters | None,
    solve: Callable[[AnyProblem, Parameters | None], Solved],
    descent_for: Callable[[AnyProblem], type[Descent]],
) -> Solved:
    """What `solve` gives at each table's chosen value, with the path of a single table.

    `size` has the number of observations that each table is worth.
    """
    tables, n, m = problem.shape
    ridge = _TYPICAL * 2 ** np.round(np.log2(np.fmin(problem.total, 1e300) / np.fmin(size, 1e300)))
    if problem.model.ridge_weights == "counts":
        ridge = 2 ** np.clip(np.round(np.log2(_TYPICAL * (n + m) / 2 / np.fmin(size, 1e300))), -60, -2)
    if not problem.model.k:  # there are no scores to penalise
        return solve(replace(problem, ridge=ridge), resume)

    counted = problem
    if isinstance(problem, Problems) and problem.unsmoothed is not None:
        counted = replace(problem, p=problem.unsmoothed)
    arrangement = Arrangement.of(counted)
    counted = replace(arrangement.apply(counted), ridge=ridge)
    seeds = scramble(arrangement.content + np.uint64(options.seed))
    descent = descent_for(counted)(counted, seeds, options.changed(starts=1), clock)
    # A table that is cheap enough for many starts is cheap enough to hold out each fifth in turn.
    folds = _folds(counted, size, arrangement.content, options.seed, min(_FOLDS, descent.rounds[-1]))
    path = _Path(list(folds), descent, ridge)
    solved = Solved.failed(tables, n, m, problem.model.k)
    if path.held.any():
        path.walk()
        resume = arrangement.undo(path.best_fit) if clock.expired else resume
        solved = solve(replace(problem, ridge=path.best), resume)
        solved.history.ridge_path = path.of_first_table() if tables == 1 else None
    solved.set_columns(path.held == 0, {"ending": "failed", "error": NOTHING_HELD_OUT})
    return solved


@dataclass
class _Fold:
    training: AnyProblem
    cells: tuple[np.ndarray, ...]  # the table, the row and the column of each cell with held-out counts
    counts: np.ndarray
    weights: np.ndarray  # 1, or that with which the cell's faint line is in the training table

    def losses(self, tables: np.ndarray, fits: Parameters) -> np.ndarray:
        """Σ H log(H/Q) of each table, with H its held-out counts as shares of their total."""
        due, model = np.isin(self.cells[0], tables), self.training.model
        table, x, y = (each[due] for each in self.cells)
        table, counts = tables.searchsorted(table), self.counts[due]
        if isinstance(self.training, Problems):
            log_q = model.log_q(fits)[table, x, y]
        else:
            fit, log_q = (
                model.predictor.folded(fits),
                fits.a[0, x] + fits.b[0, y],
            )
            for at in range(0, len(x), _CELLS_AT_ONCE):
                part = slice(at, at + _CELLS_AT_ONCE)
                log_q[part] += np.einsum("cd,cd->c", fit.f[0, x[part]], fit.g[0, y[part]])
        shares = counts / np.bincount(table, counts)[table]
        return np.bincount(table, counts * (np.log(shares * self.weights[due]) - log_q), len(tables))


class _Path:
    def __init__(self, folds: list[_Fold], descent: Descent, first: np.ndarray) -> None:
        self._folds, self._descent, self._first = folds, descent, first
        self.held: np.ndarray = np.sum(
            [np.bincount(each.cells[0], each.counts, len(first)) for each in folds], axis=0
        )
        self.best, self._least = first.copy(), np.full(len(first), np.inf)
        self._rows: list[dict[str, np.ndarray]] = []

    def walk(self) -> None:
        everyone = np.arange(len(self._first))
        centre, _, unused = self._try(everyone, self._first, None)
        for factor in (2.0, 0.5):
            tables, fits, is_null = everyone, centre, unused
            misses = np.log2(self.best / self._first) * ~unused
            for step in range(1, _MAX_STEPS):
                # Past the value that gives independence all fits are the same.
                due = (misses < _PATIENCE) & (self.held[tables] > 0) & ~(is_null & (factor > 1))
                if not due.any() or self._descent.clock.expired:
                    break
                tables, starts = tables[due], [each[due] for each in fits]
                fits, improved, is_null = self._try(tables, self._first[tables] * factor**step, starts)
                misses = np.where(improved | is_null, 0, misses[due] + 1)
        self._folds.clear()  # they are as large as the table

    def of_first_table(self) -> dict[str, np.ndarray]:
        rows = sorted(self._rows, key=lambda row: -row["ridge"][0])
        return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}

    def _try(
        self, tables: np.ndarray, ridge: np.ndarray, starts: list[Parameters] | None
    ) -> tuple[list[Parameters], np.ndarray, np.ndarray]:
        """Each fold's fits, whether they clearly beat all before, and whether they use no scores."""
        fits, losses, kls, dimensions = [], [], [], []
        own, limit = np.arange(len(tables)), _ITERATIONS[starts is not None]
        for number, fold in enumerate(self._folds):
            problem = replace(fold.training[tables], ridge=ridge)
            options = self._descent.options.changed(max_iterations=limit)
            descent = replace(
                self._descent, problem=problem, seeds=self._descent.seeds[tables], options=options
            )
            if starts is None:
                ends, reached = descent.explore(own, range(1))
                ends = ends[reached[:, 0]]
            else:
                ends = descent.descend(own, starts[number], limit)
            assert problem.penalty is not None
            fit, phi = problem.model.gauge(ends.parameters.map(np.nan_to_num), *problem.marginals)
            losses.append(fold.losses(tables, fit))
            kls.append(ends.objective - problem.penalty.balanced(fit)[1])
            dimensions.append((phi > _UNUSED).sum(axis=1))
            # A descent gives fresh scores to a dimension that has none.
            fits.append(replace(fit, f=fit.f * (phi > _UNUSED)[:, None], g=fit.g * (phi > _UNUSED)[:, None]))
        held, used = np.maximum(self.held[tables], np.finfo(float).tiny), np.max(dimensions, axis=0)
        loss, least = np.sum(losses, axis=0) / held, self._least[tables]
        self._rows.append(
            {"ridge": ridge, "held_out_kl": loss, "kl": np.mean(kls, axis=0), "dimensions": used}
        )
        better = loss < least
        if starts is None:
            self.best_fit = fits[0].map(np.copy)
        self.best[tables[better]], self._least[tables[better]] = ridge[better], loss[better]
        self.best_fit[tables[better]] = fits[0][better]
        return fits, (least - loss) * held > _WORTHWHILE, used == 0


def _folds(
    problem: AnyProblem, size: np.ndarray, contents: np.ndarray, seed: int, count: int
) -> Iterator[_Fold]:
    """Each count goes to one of five parts at random. So does, whole, the fraction of a cell."""
    tables, n, _ = problem.shape
    if isinstance(problem, Problems):
        cells = np.nonzero(problem.p)
        shares = problem.p[cells]
    else:
        indptr, columns = problem.p.indptr, problem.p.indices
        rows = np.repeat(np.arange(n, dtype=columns.dtype), np.diff(indptr))
        cells, shares = (np.zeros(len(rows), np.int8), rows, columns), problem.p.data
    total = np.fmin(size, _MOST_COUNTS)
    counts = shares * total[cells[0]]
    rest = (counts * (1 + 1e-12)).astype(np.int64)
    fractions = np.where(counts - rest > 1e-9 * counts, counts - rest, 0)
    counts = rest + fractions
    bounds = cells[0].searchsorted(np.arange(tables + 1))
    draws = [
        (np.random.default_rng([seed, each]), slice(*bounds[at : at + 2])) for at, each in enumerate(contents)
    ]
    homes = np.concatenate([rng.integers(_FOLDS, size=len(rest[own]), dtype=np.int8) for rng, own in draws])
    for fold in range(count):
        whole = np.concatenate([rng.binomial(rest[own], 1 / (_FOLDS - fold)) for rng, own in draws])
        rest -= whole
        yield _fold(problem, cells, counts, whole + fractions * (homes == fold), total)


def _fold(
    problem: Any, cells: tuple[np.ndarray, ...], counts: np.ndarray, held: np.ndarray, total: np.ndarray
) -> _Fold:
    """A line that would be empty keeps its counts, and is not predicted unless it has features."""
    training, predictor, shape = counts - held, problem.model.predictor, problem.shape
    kept, faint = np.zeros((2, len(counts)), bool)
    for axis, side in ((1, predictor.rows), (2, predictor.columns)):
        lines = cells[0].astype(np.int64) * shape[axis] + cells[axis]
        marked = kept if side.span is None else faint
        marked |= (np.bincount(lines, training) == 0)[lines]
    training[faint], training[kept] = _FAINT * counts[faint], counts[kept]
    sums, scored = np.bincount(cells[0], training), (held > 0) & ~kept
    if isinstance(problem, Problems):
        p = np.zeros(shape)
        p[cells] = training
        problem = replace(
            problem, p=smoothed(normalised(p), problem.kept, problem.model.smoothing), unsmoothed=None
        )
    else:
        p = type(problem.p)(
            (training / sums, problem.p.indices.copy(), problem.p.indptr.copy()), shape=shape[1:]
        )
        p.eliminate_zeros()
        problem = replace(problem, p=p)
    problem = replace(problem, total=problem.total * (sums / total))
    return _Fold(
        problem, tuple(each[scored] for each in cells), held[scored], np.where(faint[scored], _FAINT, 1)
    )
