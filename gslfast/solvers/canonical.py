"""One arrangement for all scalings, permutations and transpositions of a table.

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
    """The order as given, which large tables and tables with terms keep."""

    content: np.ndarray  # (tables,): a hash that is the same for every version of the table

    @staticmethod
    def of(problem: AnyProblem) -> "Arrangement":
        if not isinstance(problem, Problems):
            return Arrangement(np.zeros(1, np.uint64))
        rows, columns = _line_hashes(problem)
        by_rows, by_columns = rows.sum(axis=1), columns.sum(axis=1)
        if problem.model.has_values:  # all tables share the terms, so the starts are arranged instead
            return Arrangement(by_rows + by_columns)
        tables, n, m = problem.shape
        transposed = by_rows < by_columns if n == m else np.full(tables, n < m)
        return _Sorted(by_rows + by_columns, *_orders(problem, rows, columns), transposed)

    def apply(self, problem: AnyProblem) -> AnyProblem:
        return problem

    def apply_to(self, given: Parameters) -> Parameters:
        return given

    def undo(self, arranged: Parameters) -> Parameters:
        """Parameters of the arranged tables, as parameters of the tables as given."""
        return arranged


@dataclass
class _Sorted(Arrangement):
    rows: np.ndarray  # (tables, n): the table's rows, in canonical order
    columns: np.ndarray
    transposed: np.ndarray  # (tables,): whether the table is transposed after that, to be tall

    def apply(self, problem: AnyProblem) -> AnyProblem:
        assert isinstance(problem, Problems)
        tables, n, m = problem.shape
        cells = (np.arange(tables)[:, None] * n + self.rows)[:, :, None] * m + self.columns[:, None, :]
        if n == m:
            cells = np.where(self.transposed[:, None, None], cells.mT, cells)
        elif n < m:
            cells = np.ascontiguousarray(cells.mT)
        return replace(problem, p=problem.p.take(cells), kept=problem.kept.take(cells), unsmoothed=None)

    def apply_to(self, given: Parameters) -> Parameters:
        return self._flipped(given.restricted(self.rows, self.columns))

    def undo(self, arranged: Parameters) -> Parameters:
        parameters = self._flipped(arranged)
        given = parameters.map(lambda each: np.empty(each.shape))
        given.place(np.arange(len(self.rows)), self.rows, self.columns, parameters)
        return given

    def _flipped(self, parameters: Parameters) -> Parameters:
        n, m = self.rows.shape[1], self.columns.shape[1]
        if n != m:
            return parameters.transposed() if n < m else parameters
        flip = self.transposed
        return parameters.map(lambda own, other: np.where(flip, other.T, own.T).T, parameters.transposed())


def line_orders(problems: Problems) -> tuple[np.ndarray, np.ndarray]:
    """Each table's rows (tables, n) and columns, in canonical order."""
    return _orders(problems, *_line_hashes(problems))


def _line_hashes(problems: Problems) -> tuple[np.ndarray, np.ndarray]:
    # Cells are rounded to 20 bits, so that the rounding errors of a rescaling do not change their hash.
    rounded = (np.ascontiguousarray(problems.p).view(np.uint64) + np.uint64(1 << 31)) >> np.uint64(32)
    cells = scramble(rounded - ~problems.kept)
    rows, columns = scramble(np.einsum("txy->tx", cells)), scramble(np.einsum("txy->ty", cells))
    # Small counts give many lines the same cells. The lines that those cells lie across tell them apart.
    return scramble(np.einsum("txy,ty->tx", cells, columns)), scramble(np.einsum("txy,tx->ty", cells, rows))


def _orders(problems: Problems, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if problems.model.equal_scores:  # a category's row and column stay together
        rows = columns = rows + columns
    return rows.argsort(kind="stable"), columns.argsort(kind="stable")
