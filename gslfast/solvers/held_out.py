"""Hold out part of a table, and score how well a fit of the rest predicts it.

`choose_k` and ridge="auto" share these folds. Independent observations are assigned to folds one by one.
Overdispersed counts are held out by whole cells, since the two parts of one cell would share its noise, and
that would reward overfitting.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from gslfast.common.options import Options
from gslfast.model.dispersion import (
    MOST_OBSERVATIONS,
    block_counts,
    is_dispersion_estimable,
    observations_in,
    observations_shown,
    representative_block,
)
from gslfast.model.distributions import normalised, smoothed
from gslfast.model.likelihood import NEGATIVE_BINOMIAL
from gslfast.model.masks import sparse_mask
from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem, Problems
from gslfast.solvers.canonical import Arrangement, line_orders

# A wholly held-out line stays in the training table with this weight, so that its features give it scores.
_FEATURE_LINE_WEIGHT = 1e-3
# Every held-out cell costs memory, even if it is 0. So the cells are dealt from a block of at most this size,
# or twice the number of positive cells.
_BLOCK_CELLS = 2_000_000
_CELLS_AT_ONCE = 2**16
_MOST_STACKED_CELLS = 10_000
# No held-out cell is predicted below this share of what independence gives it. Otherwise a level of a factor
# whose counts are all held out, and whose effect is therefore −∞, would outweigh the rest of the table.
_LEAST_PREDICTION = 1e-3
_LARGEST_LOG_Q = 100.0  # keeps the loss of an unbounded fit finite

Cells = tuple[np.ndarray, np.ndarray, np.ndarray]  # the table, the row and the column of each


@dataclass
class Fold:
    """One split of each table into training counts and held-out ones. All counts are in observations."""

    observations: np.ndarray  # (tables,): of the whole table
    training_cells: Cells
    training_counts: np.ndarray
    cells: Cells  # those that are held out and scored
    counts: np.ndarray
    weights: np.ndarray  # how many cells of the table each stands for
    log_scales: np.ndarray  # the log of each cell's expected count, less the training fit's log Q
    is_whole_cells: bool

    def training(self, problem: AnyProblem) -> AnyProblem:
        """Return the problem with only the training counts."""
        tables, n, m = problem.shape
        totals = np.bincount(self.training_cells[0], self.training_counts, tables)
        problem = replace(problem, total=problem.total * (totals / self.observations))
        if isinstance(problem, Problems):
            counts, kept = np.zeros(problem.shape), problem.kept.copy()
            counts[self.training_cells] = self.training_counts
            kept[self.cells] = not self.is_whole_cells
            p = normalised(counts)
            smoothing = problem.model.smoothing
            return replace(
                problem, p=smoothed(p, kept, smoothing), kept=kept, unsmoothed=p if smoothing else None
            )
        p = csr_array((self.training_counts / totals, self.training_cells[1:]), shape=(n, m))
        excluded = problem.excluded_cells()
        if self.is_whole_cells:
            excluded = np.vstack([excluded, np.column_stack(self.cells[1:])])
        return replace(problem, p=p, excluded=sparse_mask(excluded, (n, m)))

    def held_out(self) -> np.ndarray:
        """Return the number of observations (tables,) that the scored cells stand for."""
        return np.bincount(self.cells[0], self.weights * self.counts, len(self.observations))

    def losses(
        self, problem: AnyProblem, tables: np.ndarray, fits: Parameters, dispersion: np.ndarray
    ) -> np.ndarray:
        """Return half the deviance of these tables' held-out counts, from `fits` of their training `problem`.

        Whole cells are scored as negative binomial, at each table's `dispersion`.
        """
        due = np.isin(self.cells[0], tables)
        table, row, column = (each[due] for each in self.cells)
        table, counts = tables.searchsorted(table), self.counts[due]
        log_q = np.minimum(_log_q_at(problem, fits, (table, row, column)), _LARGEST_LOG_Q)
        if self.is_whole_cells:
            rows, columns = problem.marginals
            log_q = np.maximum(
                log_q, np.log(_LEAST_PREDICTION * rows[table, row]) + np.log(columns[table, column])
            )
            losses = NEGATIVE_BINOMIAL.loss(counts, log_q + self.log_scales[due], dispersion[table])
        else:  # the means add up to the counts, so the cells without a count add nothing
            losses = counts * (np.log(counts) - log_q - self.log_scales[due])
        return np.bincount(table, self.weights[due] * losses, len(tables))


@dataclass
class FoldStack:
    """Folds whose training tables are fitted as one stack, with all the tables of the first fold first."""

    folds: list[Fold]

    def training(self, problem: AnyProblem) -> AnyProblem:
        """Return the stack of the problem's training tables."""
        tables: list[Any] = [fold.training(problem) for fold in self.folds]  # all of one kind
        return tables[0].followed_by(*tables[1:])

    def places(self, tables: np.ndarray) -> np.ndarray:
        """Return where these tables of each fold stand in the stack."""
        count = len(self.folds[0].observations)
        return np.concatenate([tables + number * count for number in range(len(self.folds))])

    def held_out(self) -> np.ndarray:
        """Return the number of observations (tables,) that these folds hold out."""
        return np.sum([fold.held_out() for fold in self.folds], axis=0)

    def losses(
        self, problem: AnyProblem, tables: np.ndarray, fits: Parameters, dispersion: np.ndarray
    ) -> np.ndarray:
        """Sum `Fold.losses` over the folds. `problem` and `fits` are those at the `places` of `tables`."""
        parts = np.split(np.arange(problem.shape[0]), len(self.folds))
        losses = [
            fold.losses(problem[part], tables, fits[part], dispersion)
            for fold, part in zip(self.folds, parts, strict=True)
        ]
        return np.sum(losses, axis=0)


class Folds:
    """The folds of a problem's tables. They follow from a table's content and the seed, not its order."""

    def __init__(self, problem: AnyProblem, options: Options, count: int) -> None:
        """Prepare to split tables of counts into `count` folds, by whole cells if they are overdispersed."""
        if isinstance(problem, Problems) and problem.unsmoothed is not None:
            problem = replace(problem, p=problem.unsmoothed, unsmoothed=None)
        tables, n, m = problem.shape
        self._problem, self._count = problem, count
        self._orders = line_orders(problem) if isinstance(problem, Problems) else None
        self._seeds = [[options.seed, content] for content in Arrangement.of(problem).content]

        observations = observations_in(problem, options)
        if options.effective_n is None and options.likelihood == "poisson":
            # Shares and small weights cannot be dealt out as they stand, whatever the table's size.
            observations = np.maximum(observations, observations_shown(problem))
        self.observations = np.minimum(observations, MOST_OBSERVATIONS)
        self._cells, shares = self._positive_cells()
        self._counts = _rounded(shares * self.observations[self._cells[0]])

        if options.dispersion is not None:
            is_clumped = options.dispersion > 0
        else:
            is_clumped = is_dispersion_estimable(n, m) or options.likelihood != "poisson"
        # With a row for each sample, its one positive cell cannot be told from the others.
        has_single_cells = len(shares) == tables * max(n, m)
        self.is_whole_cells = is_clumped and not has_single_cells

    def __iter__(self) -> Iterator[Fold]:
        """Generate the folds one at a time, since each is as large as the tables."""
        rngs = [np.random.default_rng(seed) for seed in self._seeds]
        return self._deal_cells(rngs) if self.is_whole_cells else self._deal_observations(rngs)

    def stacks(self) -> Iterator[FoldStack]:
        """Yield the folds in stacks: all in one for small dense tables, and otherwise one in each."""
        _, n, m = self._problem.shape
        if self._problem.is_dense and n * m <= _MOST_STACKED_CELLS:
            yield FoldStack(list(self))
        else:
            yield from (FoldStack([fold]) for fold in self)

    def _positive_cells(self) -> tuple[Cells, np.ndarray]:
        """Return the positive cells and their shares, in canonical order."""
        if self._orders is None:
            p = self._problem.p.tocoo()  # type: ignore[union-attr]
            return (np.zeros(p.nnz, np.int8), p.row, p.col), p.data
        rows, columns = self._orders
        every_table = np.arange(len(rows))[:, None, None]
        table, row, column = np.nonzero(self._problem.p[every_table, rows[:, :, None], columns[:, None]])
        cells = table, rows[table, row], columns[table, column]
        return cells, self._problem.p[cells]

    def _deal_observations(self, rngs: list[np.random.Generator]) -> Iterator[Fold]:
        """Yield folds that split the observations at random. A count's fractional part goes to one fold."""
        left = self._counts.astype(np.int64)
        fractions = self._counts - left
        bounds = self._cells[0].searchsorted(np.arange(1, len(rngs)))
        own_cells = list(zip(rngs, np.split(left, bounds), strict=True))  # views, which follow `left`
        fraction_folds = np.concatenate([rng.integers(self._count, size=len(own)) for rng, own in own_cells])
        for fold in range(self._count):
            whole = np.concatenate([rng.binomial(own, 1 / (self._count - fold)) for rng, own in own_cells])
            left -= whole
            yield self._observation_fold(whole + fractions * (fraction_folds == fold))

    def _observation_fold(self, held: np.ndarray) -> Fold:
        """Make the fold that holds out the counts `held` from the positive cells.

        A line that would be left empty keeps its counts and is not scored. If it has features, it keeps
        them at a tiny weight and is scored.
        """
        training = self._counts - held
        unpredictable, by_features = np.zeros((2, len(held)), bool)
        predictor = self._problem.model.predictor
        for axis, side in ((1, predictor.rows), (2, predictor.columns)):
            marked = unpredictable if side.span is None else by_features
            marked |= self._empty_lines(axis, training)[self._cells[0], self._cells[axis]]
        training = np.where(by_features, _FEATURE_LINE_WEIGHT * self._counts, training)
        training = np.where(unpredictable, self._counts, training)

        scored = (held > 0) & ~unpredictable
        cells = _chosen(self._cells, scored)
        held_totals = np.bincount(cells[0], held[scored], len(self.observations))
        # A line that is wholly held out keeps its own total.
        whole_line_scales = np.bincount(self._cells[0], training) / _FEATURE_LINE_WEIGHT
        scales = np.where(by_features[scored], whole_line_scales[cells[0]], held_totals[cells[0]])
        return Fold(
            observations=self.observations,
            training_cells=_chosen(self._cells, training > 0),
            training_counts=training[training > 0],
            cells=cells,
            counts=held[scored],
            weights=np.ones(scored.sum()),
            log_scales=np.log(scales),
            is_whole_cells=False,
        )

    def _deal_cells(self, rngs: list[np.random.Generator]) -> Iterator[Fold]:
        """Yield folds that hold out whole cells, along diagonals of the shuffled table to spread evenly."""
        tables, n, m = self._problem.shape
        row_groups, column_groups = np.empty((tables, n), np.int16), np.empty((tables, m), np.int16)
        for number, rng in enumerate(rngs):
            for side, groups in enumerate((row_groups, column_groups)):
                order = slice(None) if self._orders is None else self._orders[side][number]
                groups[number, order] = rng.permutation(groups.shape[1]) % self._count
        blocks = [self._block(number) for number in range(tables)]
        table, row, column, counts, weights = map(np.concatenate, zip(*blocks, strict=True))
        folds = (row_groups[table, row] + column_groups[table, column]) % self._count
        for fold in range(self._count):
            dealt = folds == fold
            yield self._cell_fold(_chosen((table, row, column), dealt), counts[dealt], weights[dealt])

    def _block(self, table: int) -> tuple[np.ndarray, ...]:
        """Return the table, row, column, count and weight of each cell of one table that may be held out."""
        problem = self._problem[table : table + 1]
        most_cells = max(_BLOCK_CELLS, 2 * int(np.count_nonzero(self._cells[0] == table)))
        rows, columns = representative_block(problem, most_cells)
        p, kept = block_counts(problem, rows.lines, columns.lines)
        row, column = np.nonzero(kept)
        counts = _rounded(p[kept] * self.observations[table])
        weights = rows.weights[row] * columns.weights[column]
        return np.full(len(row), table), rows.lines[row], columns.lines[column], counts, weights

    def _cell_fold(self, cells: Cells, counts: np.ndarray, weights: np.ndarray) -> Fold:
        """Make a fold without these cells, except for those of a line that would be left empty."""
        numbers, held_numbers = (
            np.ravel_multi_index(each, self._problem.shape) for each in (self._cells, cells)
        )
        remaining = self._counts * ~np.isin(numbers, held_numbers[counts > 0])
        scored = np.ones(len(counts), bool)
        for axis in (1, 2):
            scored &= ~self._empty_lines(axis, remaining)[cells[0], cells[axis]]
        is_training = ~np.isin(numbers, held_numbers[scored & (counts > 0)])
        training_cells, training_counts = _chosen(self._cells, is_training), self._counts[is_training]
        return Fold(
            observations=self.observations,
            training_cells=training_cells,
            training_counts=training_counts,
            cells=_chosen(cells, scored),
            counts=counts[scored],
            weights=weights[scored],
            log_scales=np.log(np.bincount(training_cells[0], training_counts))[cells[0][scored]],
            is_whole_cells=True,
        )

    def _empty_lines(self, axis: int, counts: np.ndarray) -> np.ndarray:
        """Return which rows (axis 1) or columns (axis 2) of each table have none of these counts."""
        has_counts = np.zeros((len(self.observations), self._problem.shape[axis]), bool)
        has_counts[self._cells[0][counts > 0], self._cells[axis][counts > 0]] = True
        return ~has_counts


def _chosen(cells: Cells, mask: np.ndarray) -> Cells:
    """Select the cells where the mask is true, as arrays of their tables, rows and columns."""
    table, row, column = cells
    return table[mask], row[mask], column[mask]


def _rounded(counts: np.ndarray) -> np.ndarray:
    """Return the counts without the rounding errors that normalising gave the whole ones."""
    whole = np.rint(counts)
    return np.where(np.abs(counts - whole) <= 1e-9 * counts, whole, counts)


def _log_q_at(problem: AnyProblem, fits: Parameters, cells: Cells) -> np.ndarray:
    """Return the fits' log Q in these cells, without making a sparse table dense."""
    if isinstance(problem, Problems):
        return problem.model.log_q(fits)[cells]
    _, rows, columns = cells
    fits = problem.model.predictor.folded(fits)
    log_q = fits.a[0, rows] + fits.b[0, columns]
    for first in range(0, len(rows), _CELLS_AT_ONCE):
        part = slice(first, first + _CELLS_AT_ONCE)
        log_q[part] += np.einsum("cd,cd->c", fits.f[0, rows[part]], fits.g[0, columns[part]])
    return log_q
