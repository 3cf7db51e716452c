"""One arrangement for all scalings, permutations and transpositions of a table.

Starts are drawn for that arrangement and seeded from the table's content. So all those versions of a table
get the same starts and reach the same optimum, even where the search misses the best one.
"""

from dataclasses import dataclass

import numpy as np

from gslfast.solvers.contract import Parameters, PerTable, Problems


def scramble(bits: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser: a hash of each uint64."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@dataclass
class Arrangement(PerTable):
    rows: np.ndarray  # (tables, n): the table's rows, in canonical order
    columns: np.ndarray
    transposed: np.ndarray  # (tables,): whether the table is transposed after that, to be tall
    content: np.ndarray  # (tables,): a hash that is the same for every version of the table

    @classmethod
    def of(cls, problems: Problems) -> "Arrangement":
        # Cells are rounded to 20 bits, so that the rounding errors of a rescaling do not change their hash.
        rounded = (np.ascontiguousarray(problems.p).view(np.uint64) + np.uint64(1 << 31)) >> np.uint64(32)
        cells = scramble(rounded - ~problems.kept)
        rows, columns = scramble(cells.sum(axis=2)), scramble(cells.sum(axis=1))
        # Small counts give many lines the same cells. The lines that those cells lie across tell them apart.
        rows, columns = (cells * columns[:, None, :]).sum(axis=2), (cells * rows[:, :, None]).sum(axis=1)
        rows, columns = scramble(rows), scramble(columns)
        by_rows, by_columns = rows.sum(axis=1), columns.sum(axis=1)
        _, n, m = cells.shape
        transposed = by_rows < by_columns if n == m else np.full(len(cells), n < m)
        return cls(
            rows.argsort(kind="stable"), columns.argsort(kind="stable"), transposed, by_rows + by_columns
        )

    def apply(self, problems: Problems) -> Problems:
        tables, n, m = problems.p.shape
        cells = (np.arange(tables)[:, None] * n + self.rows)[:, :, None] * m + self.columns[:, None, :]
        if n == m:
            cells = np.where(self.transposed[:, None, None], cells.transpose(0, 2, 1), cells)
        elif n < m:
            cells = cells.transpose(0, 2, 1)
        return problems.map(lambda each: each.take(cells))

    def apply_to(self, given: Parameters) -> Parameters:
        table = np.arange(len(self.rows))[:, None]
        rows, columns = (table, self.rows), (table, self.columns)
        return self._flipped(Parameters(given.a[rows], given.b[columns], given.f[rows], given.g[columns]))

    def undo(self, arranged: Parameters) -> Parameters:
        """Parameters of the arranged tables, as parameters of the tables as given."""
        parameters = self._flipped(arranged)
        given = parameters.map(lambda each: np.empty(each.shape))
        table = np.arange(len(self.rows))[:, None]
        given.a[table, self.rows], given.f[table, self.rows] = parameters.a, parameters.f
        given.b[table, self.columns], given.g[table, self.columns] = parameters.b, parameters.g
        return given

    def _flipped(self, parameters: Parameters) -> Parameters:
        n, m = self.rows.shape[1], self.columns.shape[1]
        if n != m:
            return parameters.transposed() if n < m else parameters
        flip = self.transposed
        return parameters.map(lambda own, other: np.where(flip, other.T, own.T).T, parameters.transposed())
