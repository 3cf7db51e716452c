"""Where the kernels keep each line and parameter of a problem. `kernels.lbfgs` describes their points."""

import math
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gslfast.kernels.lanes import WIDE_LANES, aligned_zeros
from gslfast.kernels.lbfgs.preconditioner import block_pairs
from gslfast.kernels.lbfgs.products import TILE_BUNDLES, TILE_COLUMNS
from gslfast.kernels.lbfgs.workspace import Slots
from gslfast.model.parameters import Parameters
from gslfast.model.problems import AnyProblem

Pair = TypeVar("Pair", bound=tuple)

_LEAST_BASE = 1e-100  # so that the product of two does not underflow
# A block of the Hessian keeps the covariances within groups of slots.
_ALWAYS_ONE_GROUP = 10
_LEAST_GROUP, _MOST_GROUP = 4, 64
_BLOCK_NUMBERS = 5e7  # the memory for groups above the least


class Layout:
    """The tables of a problem in the kernels' orientation, in which a wide one is transposed.

    The longer side is best as the rows, since a pass fits their intercepts and threads share them.
    """

    def __init__(self, problem: AnyProblem) -> None:
        """Orient the problem's tables for the kernels, and count their strips, tiles and slots."""
        _, n, m = problem.shape
        self.is_transposed = m > 2 * n
        self._predictor = problem.model.predictor
        self.shape = self.oriented((n, m))
        self.sides = self.oriented((self._predictor.rows, self._predictor.columns))
        self.masses = self.oriented(problem.marginals)
        self.bases = tuple(np.maximum(mass, _LEAST_BASE) for mass in self.masses)
        self.strips = math.ceil(self.shape[0] / WIDE_LANES)
        self.tiles = math.ceil(self.shape[1] / TILE_COLUMNS)
        self.bundles = self.strips + self.tiles * TILE_BUNDLES
        self.first_score = self.sides[0].basis.rank
        self._other_slots = self.first_score + self.sides[1].basis.rank

    def oriented(self, pair: Pair) -> Pair:
        """Turn a pair for the table's rows and columns into one for the kernels', or back."""
        return pair[::-1] if self.is_transposed else pair  # type: ignore[return-value]

    def bundled(self, of_rows: np.ndarray, of_columns: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
        """Pack each side's values (count, lines, fields) as (count, bundles, fields, 16), padded with 0."""
        (n, m), first_column = self.shape, self.strips * WIDE_LANES
        count, fields = len(of_rows), max(of_rows.shape[2], of_columns.shape[2])
        by_line = np.zeros((count, self.bundles * WIDE_LANES, fields), dtype)
        by_line[:, :n, : of_rows.shape[2]] = of_rows
        by_line[:, first_column : first_column + m, : of_columns.shape[2]] = of_columns
        packed = aligned_zeros((count, self.bundles, fields, WIDE_LANES), dtype)
        packed[:] = by_line.reshape(count, self.bundles, WIDE_LANES, fields).mT
        return packed

    def unbundled(self, packed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Unpack an array (count, bundles, fields, 16) into each side's values (count, lines, fields)."""
        (n, m), first_column = self.shape, self.strips * WIDE_LANES
        by_line = packed.mT.reshape(len(packed), self.bundles * WIDE_LANES, packed.shape[2])
        return by_line[:, :n], by_line[:, first_column : first_column + m]

    def k(self, points: np.ndarray) -> int:
        """Return the number of dimensions of these points' scores."""
        return points.shape[2] - self._other_slots

    def scores(self, points: np.ndarray) -> slice:
        """Return the slots of these points that hold f and g."""
        return slice(self.first_score, self.first_score + self.k(points))

    def unbundled_scores(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores (count, lines, k) that these points give the kernels' rows and columns."""
        return self.unbundled(points[:, :, self.scores(points)])

    def points(self, tables: np.ndarray, parameters: Parameters) -> np.ndarray:
        """Convert parameters, each of one of these tables, to points."""
        rows, columns = self.sides
        of_rows, of_columns = self.oriented(self._predictor.intercepts_and_effects(parameters))
        of_rows, of_columns = of_rows @ columns.basis.coordinates, of_columns @ rows.basis.coordinates
        of_rows[:, :, 0] -= np.log(self.bases[0][tables])
        of_columns[:, :, 0] -= np.log(self.bases[1][tables])
        # Small terms of θ lose the fewest digits.
        level = (self.masses[1][tables] * of_columns[:, :, 0]).sum(axis=1, keepdims=True)
        of_rows[:, :, 0] += level
        of_columns[:, :, 0] -= level

        f, g = self.oriented((parameters.f, parameters.g))
        z, w = (
            np.broadcast_to(side.basis.vectors, (len(f), *side.basis.vectors.shape)) for side in self.sides
        )
        row_slots = np.concatenate([z, f, np.flip(of_rows, axis=2)], axis=2)
        return self.bundled(row_slots, np.concatenate([of_columns, g, np.flip(w, axis=2)], axis=2))

    def parameters(self, tables: np.ndarray, points: np.ndarray) -> Parameters:
        """Convert points, each of one of these tables, to parameters."""
        rows, columns = self.sides
        found = self._split(points, columns.basis.recipe.T, rows.basis.recipe.T)
        of_rows, of_columns = self.oriented(self.bases)
        return replace(found, a=found.a + np.log(of_rows[tables]), b=found.b + np.log(of_columns[tables]))

    def gradient(self, sums: np.ndarray) -> Parameters:
        """Convert the derivatives by a point's slots to those by the parameters."""
        rows, columns = self.sides
        return self._split(sums, columns.basis.coordinates.T, rows.basis.coordinates.T)

    def slots(self, points: np.ndarray, keeps_covariances: bool = True) -> Slots:
        """Describe the slots of these points to the kernels."""
        scores, width = self.scores(points), points.shape[2]
        # Each of these has the rows' slots and the columns'. The intercept or the constant is first.
        free = [width - 1, *range(scores.start, width - 1)], list(range(scores.stop))
        fixed = list(range(scores.start)), list(range(width - 1, scores.stop - 1, -1))
        group = self._group_size(max(map(len, free)) - 1) if keeps_covariances else 1
        pairs = [block_pairs(slots, group) for slots in free]
        features = [0 if side.score_basis is None else side.score_basis.rank for side in self.sides]
        first_bundles, end_bundles = (0, self.strips), (self.strips, self.bundles)
        free_counts, fixed_counts, pair_counts = (list(map(len, lists)) for lists in (free, fixed, pairs))
        sides = np.column_stack(
            [first_bundles, end_bundles, free_counts, fixed_counts, features, pair_counts]
        )
        return Slots(
            scores.start, scores.stop, group, sides, _stacked(free), _stacked(fixed), _stacked(pairs)
        )

    def _split(self, points: np.ndarray, for_rows: np.ndarray, for_columns: np.ndarray) -> Parameters:
        """Take points apart, and multiply each side's intercepts and effects by its matrix."""
        (rows, columns), scores = self.unbundled(points), self.scores(points)
        of_rows = np.flip(rows[:, :, scores.stop :], axis=2) @ for_rows
        of_columns = columns[:, :, : scores.start] @ for_columns
        of_rows, of_columns = self.oriented((of_rows, of_columns))
        f, g = self.oriented((rows[:, :, scores], columns[:, :, scores]))
        with_scores = Parameters(of_rows[:, :, 0], of_columns[:, :, 0], f, g)
        return self._predictor.with_effects(with_scores, of_rows, of_columns)

    def _group_size(self, slots: int) -> int:
        """Return the size of the equal groups into which so many slots fall, within the memory for blocks."""
        if slots <= _ALWAYS_ONE_GROUP:
            return max(slots, 1)
        affordable = 2 * _BLOCK_NUMBERS / (slots * sum(self.shape))
        groups = math.ceil(slots / min(max(affordable, _LEAST_GROUP), _MOST_GROUP))
        return math.ceil(slots / groups)


def _stacked(of_sides: Any) -> np.ndarray:
    """Stack the rows' list and the columns' list in one array, padded with 0."""
    of_rows, of_columns = map(np.array, of_sides)
    both = np.zeros((2, max(len(of_rows), len(of_columns)), *of_rows.shape[1:]), np.int64)
    both[0, : len(of_rows)], both[1, : len(of_columns)] = of_rows, of_columns
    return both
