"""Put all scalings, permutations and transpositions of a table into one canonical arrangement.

Starts are drawn for that arrangement and seeded from the table's content. So all those versions of a table
get the same starts and reach the same optimum, even where the search misses the best one.
"""

from dataclasses import dataclass, replace

import numpy as np

from gslfast.common.records import PerTable
from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem, Problems
from gslfast.solvers.noise import scramble


@dataclass
class Arrangement(PerTable):
    """Describes the order in which each table is searched. This base class keeps the order as given."""

    content: np.ndarray  # (tables,): a hash that is the same for every version of the table

    @staticmethod
    def of(problem: AnyProblem) -> "Arrangement":
        """Return the canonical arrangement of a problem's tables, with a hash of each table's content.

        A sparse table keeps its order and has the hash 0. Tables with covariates or the like keep theirs too.
        """
        if not isinstance(problem, Problems):
            return Arrangement(np.zeros(1, np.uint64))
        row_hashes, column_hashes = _line_hashes(problem)
        by_rows = row_hashes.sum(axis=1)
        by_columns = column_hashes.sum(axis=1)
        content = by_rows + by_columns
        if problem.model.has_values:  # all tables share the terms, so the starts are arranged instead
            return Arrangement(content)
        tables, n, m = problem.shape
        transposed = by_rows < by_columns if n == m else np.full(tables, n < m)
        rows, columns = _sort_by_hash(problem, row_hashes, column_hashes)
        return _SortedArrangement(content, rows, columns, transposed)

    def apply(self, problem: AnyProblem) -> AnyProblem:
        """Return the problem with its tables in this arrangement, which in the base class changes nothing."""
        return problem

    def apply_to(self, given: Parameters) -> Parameters:
        """Convert parameters of the given tables to those of the arranged tables, which here are the same."""
        return given

    def undo(self, arranged: Parameters) -> Parameters:
        """Convert parameters of the arranged tables to those of the given tables, which here are the same."""
        return arranged


@dataclass
class _SortedArrangement(Arrangement):
    """Sorts each table's rows and columns by their hashes, and then transposes it if it is wide."""

    rows: np.ndarray  # (tables, n): the table's rows, in canonical order
    columns: np.ndarray  # (tables, m)
    transposed: np.ndarray  # (tables,): for a square table, the hashes decide

    def apply(self, problem: AnyProblem) -> AnyProblem:
        """Return the problem with each table and its mask sorted, and transposed where that is due."""
        assert isinstance(problem, Problems)
        tables, n, m = problem.shape
        flat_rows = np.arange(tables)[:, None] * n + self.rows
        flat_cells = flat_rows[:, :, None] * m + self.columns[:, None, :]
        if n == m:
            flat_cells = np.where(self.transposed[:, None, None], flat_cells.mT, flat_cells)
        elif n < m:
            flat_cells = np.ascontiguousarray(flat_cells.mT)
        p = problem.p.take(flat_cells)
        kept = problem.kept.take(flat_cells)
        return replace(problem, p=p, kept=kept, unsmoothed=None)

    def apply_to(self, given: Parameters) -> Parameters:
        """Convert parameters of the given tables to those of the sorted and transposed tables."""
        return self._swap_sides(given.restricted(self.rows, self.columns))

    def undo(self, arranged: Parameters) -> Parameters:
        """Convert parameters of the sorted and transposed tables back to those of the given tables."""
        parameters = self._swap_sides(arranged)
        given = parameters.map(lambda array: np.empty(array.shape))
        given.place(np.arange(len(self.rows)), self.rows, self.columns, parameters)
        return given

    def _swap_sides(self, parameters: Parameters) -> Parameters:
        """Exchange the row and the column parameters of those tables that this arrangement transposes."""
        n, m = self.rows.shape[1], self.columns.shape[1]
        if n != m:
            return parameters.transposed() if n < m else parameters
        # `.T` puts the axis of tables last, where the mask broadcasts.
        return parameters.map(
            lambda own, swapped: np.where(self.transposed, swapped.T, own.T).T, parameters.transposed()
        )


def line_orders(problems: Problems) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each table's rows (tables, n) and columns (tables, m) in canonical order."""
    return _sort_by_hash(problems, *_line_hashes(problems))


def _line_hashes(problems: Problems) -> tuple[np.ndarray, np.ndarray]:
    """Hash each row (tables, n) and each column (tables, m), in a way that ignores the order of the cells."""
    # Cells are rounded to 20 bits, so that the rounding errors of a rescaling do not change their hash.
    bits = np.ascontiguousarray(problems.p).view(np.uint64)
    rounded = (bits + np.uint64(1 << 31)) >> np.uint64(32)
    is_excluded = ~problems.kept
    cells = scramble(rounded - is_excluded)
    rows = scramble(np.einsum("txy->tx", cells))
    columns = scramble(np.einsum("txy->ty", cells))
    # Small counts give many rows the same cells. The hashes of those cells' columns tell them apart.
    refined_rows = scramble(np.einsum("txy,ty->tx", cells, columns))
    refined_columns = scramble(np.einsum("txy,tx->ty", cells, rows))
    return refined_rows, refined_columns


def _sort_by_hash(
    problems: Problems, row_hashes: np.ndarray, column_hashes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices that sort each table's rows, and its columns, by their hashes.

    With equal scores both sides get one order, so that a category's row and column stay together.
    """
    if problems.model.equal_scores:
        row_hashes = column_hashes = row_hashes + column_hashes
    return row_hashes.argsort(kind="stable"), column_hashes.argsort(kind="stable")
