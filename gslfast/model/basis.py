"""Turn given columns into orthonormal ones, so that their units, origins and correlations do not matter."""

from dataclasses import dataclass, field

import numpy as np

_REDUNDANT = 1e-9  # a column is redundant if the earlier ones explain all but this share of its spread
_ROUNDING = 1e-14  # the relative error with which a given number may have been computed
_COLUMNS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Basis:
    """Uncorrelated vectors of mean square 1 that span a constant, which comes first, and given columns."""

    vectors: np.ndarray  # (lines, rank)
    recipe: np.ndarray  # (1 + columns, rank): vectors = [1, columns] @ recipe
    coordinates: np.ndarray  # (1 + columns, rank): [1, columns] = vectors @ coordinates.T

    @classmethod
    def of(cls, columns: np.ndarray) -> "Basis":
        """Find an orthonormal basis of a constant and these columns (lines, columns), even if redundant."""
        lines, count = columns.shape
        if not count:
            return cls(np.ones((lines, 1)), np.ones((1, 1)), np.ones((1, 1)))
        mean = columns.mean(axis=0)
        centred = columns - mean
        spread = np.abs(centred).max(axis=0)
        spread[spread <= _ROUNDING * np.abs(mean)] = np.inf
        left, values, right = np.linalg.svd(centred / spread, full_matrices=False)
        used = values > 0.01 * _REDUNDANT * values[0]
        rank = 1 + used.sum()

        vectors = np.ones((lines, rank))
        vectors[:, 1:] = left[:, used] * lines**0.5
        recipe = np.eye(1 + count, rank)
        recipe[1:, 1:] = right[used].T / spread[:, None] * (lines**0.5 / values[used])
        recipe[0, 1:] = -mean @ recipe[1:, 1:]
        coordinates = np.eye(1 + count, rank)
        coordinates[1:, 0] = mean
        coordinates[1:, 1:] = centred.T @ vectors[:, 1:] / lines
        return cls(vectors, recipe, coordinates)

    @property
    def rank(self) -> int:
        """Return the number of vectors, with the constant."""
        return self.vectors.shape[1]

    def components(self, values: np.ndarray) -> np.ndarray:
        """Return the least-squares coefficients (..., rank, k) of values (..., lines, k) in the basis."""
        return self.vectors.T @ values / len(self.vectors)

    def projected(self, values: np.ndarray) -> np.ndarray:
        """Project values (..., lines, k) onto the span of the basis."""
        return self.vectors @ self.components(values)

    def regress(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Regress (tables, lines, k) on the constant and the columns, with these weights of the lines.

        The results are the coefficients (tables, 1 + columns, k) and the residuals.
        """
        weighted = self.vectors.T * weights[:, None, :]
        if self.rank == 1:
            mean = weighted @ values / weights.sum(axis=1)[:, None, None]
            return self.recipe @ mean, values - mean
        solution = np.linalg.solve(weighted @ self.vectors, weighted @ values)
        return self.recipe @ solution, values - self.vectors @ solution


@dataclass(frozen=True, eq=False)
class Standardised:
    """The columns that earlier ones do not already hold, made uncorrelated and of mean square 1, in order."""

    is_new: np.ndarray  # (given columns,)
    vectors: np.ndarray  # (lines, new columns)
    triangle: np.ndarray  # upper: the new columns are vectors @ triangle

    @classmethod
    def of(cls, columns: np.ndarray, given: np.ndarray) -> "Standardised":
        """Orthonormalise `columns` by Gram-Schmidt, leaving out those that earlier ones span.

        `columns` are the `given` ones with the intercepts projected out. `given` sets the tolerance.
        """
        lines, count = columns.shape
        spreads = np.linalg.norm(given - given.mean(axis=0), axis=0)
        # Far from its origin a column has few digits of its own, and passes that noise on to later ones.
        noise = _ROUNDING * np.linalg.norm(given, axis=0) / np.where(spreads > 0, spreads, 1)
        basis, is_new = np.zeros((min(lines, count), lines)), np.zeros(count, bool)
        rank, least_share = 0, _REDUNDANT
        for first in range(0, count, _COLUMNS_AT_ONCE):
            batch, rank_before = _without(columns.T[first : first + _COLUMNS_AT_ONCE], basis[:rank]), rank
            for number, column in enumerate(batch, first):
                rest = _without(column, basis[rank_before:rank])
                size = np.linalg.norm(rest)
                if size > max(least_share, noise[number]) * spreads[number] > 0 and rank < len(basis):
                    basis[rank], is_new[number] = rest / size, True
                    rank, least_share = rank + 1, max(least_share, noise[number])
        triangle = np.triu(basis[:rank] @ columns[:, is_new]) / lines**0.5
        return cls(is_new, basis[:rank].T * lines**0.5, triangle)


@dataclass(frozen=True, eq=False)
class Coding:
    """The names of given columns, and the affine map that standardises them."""

    names: tuple[str, ...] = ()
    centre: np.ndarray = field(default_factory=lambda: np.zeros(0))
    recipe: np.ndarray = field(default_factory=lambda: np.eye(0))

    def standardise(self, given: np.ndarray) -> np.ndarray:
        """Centre and transform values (lines, names) by the map that standardised the fitted ones."""
        return (given - self.centre) @ self.recipe


def centred(columns: np.ndarray) -> np.ndarray:
    """Subtract each column's mean, twice, since the mean of large numbers is itself rounded."""
    columns = columns - columns.mean(axis=0)
    return columns - columns.mean(axis=0)


def _without(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Project the span of the orthonormal rows of `basis` out of `vectors`, twice for accuracy."""
    if not len(basis):
        return vectors
    vectors = vectors - vectors @ basis.T @ basis
    return vectors - vectors @ basis.T @ basis
