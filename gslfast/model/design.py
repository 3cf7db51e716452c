"""The free parameters of a dense table's model, as one vector: what Newton's method, df and errors need.

Covariates and features enter through their orthonormal bases, so their scales and correlations do not matter.
"""

import math
from functools import cached_property

import numpy as np

from gslfast.errors import InputError
from gslfast.kernels.general.objective import LEFT_OUT, Counts, Links, State, Structure
from gslfast.kernels.general.system import System, information
from gslfast.kernels.lanes import LANES, aligned_zeros
from gslfast.model.parameters import Parameters
from gslfast.model.terms import REDUNDANT, Basis, Terms

MAX_SHARED = 4_000  # each Newton step solves a dense system of this size
MAX_FACTOR = 250_000_000  # numbers
_LEAST_DAMPING = 1e-14
_NULL = 1e-10  # an eigenvalue of the information, relative to the mass behind the parameters


class Design:
    """Where each free parameter stands in the vector: the `shared` ones first, then each row's `own`.

    Newton's method eliminates the rows' own. If the columns have more, the table is `flipped`.
    """

    def __init__(self, terms: Terms, k: int, equal_scores: bool) -> None:
        self.k, self.layers = k, terms.layers if k else None
        self.equal_scores = equal_scores and k > 0
        self.flipped = terms.layers is None and self._count(terms.transposed) < self._count(terms)
        self.terms = terms = terms.transposed if self.flipped else terms
        self.shape, self.bases = terms.shape, terms.score_bases(self.equal_scores)
        self.scores, self.shared = terms.columns.basis.rank, self._count(terms)
        self.own = self.scores + k * (self.bases[0] is None and not (self.equal_scores or self.layers))
        self.padded = -(-self.shared // LANES) * LANES
        self.size = self.padded + self.shape[0] * self.own
        if self.shared > MAX_SHARED or self.size * self.padded > MAX_FACTOR:
            raise InputError(
                "equal scores, layers, an offset and cell covariates are for small tables: up to "
                f"{MAX_SHARED:,} parameters beside the longer side's own, and {MAX_FACTOR:,} for that number "
                f"times all parameters. At k = {k} this table has {self.shared:,}, and {self.size:,} in all"
            )
        self._number_parameters()
        self._standardise_cells()

    @classmethod
    def of(cls, terms: Terms, k: int, equal_scores: bool) -> "Design":
        if (key := (cls, k, equal_scores and k > 0)) not in terms.cache:
            terms.cache[key] = cls(terms, k, equal_scores)
        return terms.cache[key]

    @cached_property
    def structure(self) -> Structure:
        (n, m), k, scores = self.shape, self.k, self.scores
        f, width = scores + np.arange(k), scores + k + self.terms.rows.basis.rank
        columns = [
            _score_links(f, self._g, self.bases[1], self.layers.column if self.layers else None),
            (np.arange(scores + k, width), self._effects, 1.0, -1),
            (width + np.arange(len(self.coefficients)), self.coefficients, 1.0, -1),
        ]
        if self.layers is None:
            rows = [_score_links(f, self._f, self.bases[0])] * (self.own < scores + k)
        elif self.layers.association == "common":
            rows = [(f, self._f[self.layers.row], 1.0, -1)]
        else:
            scores_of_row, factors = self._f[self.layers.row], self.factors[self.layers.layer]
            rows = [(f, scores_of_row, 1.0, factors), (f, factors, 1.0, scores_of_row)]
        cells = in_vectors(self._cells.transpose(0, 2, 1))
        return Structure(_links(n, rows), _links(m, columns), cells, self.own, self.shared, scores, k)

    def workspace(self) -> tuple[State, System]:
        (n, m), rows, columns = self.shape, self.terms.rows.basis, self.terms.columns.basis
        variables, across = self.scores + self.k, (-(-m // LANES), LANES)
        u = np.hstack([np.zeros((n, variables)), rows.vectors])
        length = u.shape[1] + len(self.coefficients)
        by_column = aligned_zeros((length * (3 + length) + n, *across))
        v, by_v, weighted = by_column[: 3 * length].reshape(3, length, *across)
        v.reshape(length, -1)[: self.scores, :m] = columns.vectors.T
        by_shared = aligned_zeros((self.size + variables + 1, self.padded // LANES, LANES))
        factor, coupling, solution = by_shared[: self.size], by_shared[self.size : -1], by_shared[-1]
        system = System(
            np.zeros((n, variables, variables)),
            factor.reshape(self.size, -1),
            factor,
            coupling.reshape(variables, -1),
            coupling,
            weighted,
            by_column[3 * length : -n].reshape(length, length, *across),
            solution.reshape(1, -1),
            solution,
        )
        return State(u, v, by_column[-n:], np.zeros((n, variables)), by_v), system

    def counts(self, p: np.ndarray, kept: np.ndarray, ridge: tuple[np.ndarray, ...] | None = None) -> Counts:
        """Tables (tables, n, m) as the kernels take them. `ridge` has the penalty's curvatures."""
        rows, columns = ridge or (np.zeros(p.shape[:2]), np.zeros(p.shape[::2]))
        if self.flipped:
            p, kept, rows, columns = p.mT, kept.mT, columns, rows
        offset = np.where(kept, 0.0 if self.terms.offset is None else self.terms.offset, LEFT_OUT)
        return Counts(
            in_vectors(p), in_vectors(offset, LEFT_OUT), np.array(rows, order="C"), in_vectors(columns)
        )

    def masses(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The weight (tables, size) behind each parameter, from that of each row and column."""
        rows, columns = (columns, rows) if self.flipped else (rows, columns)
        masses = np.zeros((len(rows), self.size))
        masses[:, self.padded :] = rows.repeat(self.own, axis=1)
        for links, lines in ((self.structure.rows, rows), (self.structure.columns, columns)):
            weights = lines.repeat(links.first[1:] - links.first[:-1], axis=1) * links.weight**2
            places = np.arange(0, masses.size, self.size)[:, None] + links.parameter
            masses += np.bincount(places.ravel(), weights.ravel(), masses.size).reshape(masses.shape)
        return np.where(masses > 0, masses, 1.0)

    def points(self, parameters: Parameters) -> np.ndarray:
        """(tables, size). Scores that the model does not allow are projected on those that it does."""
        parameters = parameters.transposed() if self.flipped else parameters
        terms, f, g = self.terms, parameters.f, parameters.g
        rows, columns = terms.rows.basis, terms.columns.basis
        B, A, c = terms.effects(parameters)
        by_row = np.concatenate([parameters.a[:, :, None], A], axis=2) @ columns.coordinates
        by_column = np.concatenate([parameters.b[:, :, None], B], axis=2) @ rows.coordinates
        if len(self.coefficients):
            by_row += np.einsum("xdj,tj->txd", self._by_row, c)
            by_column += np.einsum("ydj,tj->tyd", self._by_column, c)
        points = np.zeros((len(f), self.size))
        if self.layers is not None:
            factors, points[:, self._f] = self.layers.factorised(f, g)
            if not self.layers.equal_scores:
                points[:, self._g[self.layers.column]] = g
            if self.layers.association != "common":
                points[:, self.factors] = factors
        else:
            points[:, self._g] = _in_basis((f + g) / 2 if self.equal_scores else g, self.bases[1])
            if self.own > self.scores:
                by_row = np.concatenate([by_row, f], axis=2)
            elif not self.equal_scores and self.k:
                points[:, self._f] = _in_basis(f, self.bases[0])
        points[:, self._effects], points[:, self.coefficients] = by_column, c * self.cell_scale
        points[:, self.padded :] = by_row.reshape(len(f), -1)
        return points

    def parameters(self, points: np.ndarray) -> Parameters:
        own = points[:, self.padded :].reshape(len(points), -1, self.own)
        by_row, by_column = own[:, :, : self.scores], points[:, self._effects]
        c = points[:, self.coefficients] / self.cell_scale
        if len(self.coefficients):
            by_row = by_row - np.einsum("xdj,tj->txd", self._by_row, c)
            by_column = by_column - np.einsum("ydj,tj->tyd", self._by_column, c)
        by_row = by_row @ self.terms.columns.basis.recipe.T
        by_column = by_column @ self.terms.rows.basis.recipe.T
        f, g = points[:, self._f], points[:, self._g]
        if self.layers is not None:
            f, g = f[:, self.layers.row], g[:, self.layers.column]
            if self.layers.association != "common":
                f = f * points[:, self.factors[self.layers.layer]]
        else:
            rows, columns = self.bases
            f = own[:, :, self.scores :] if self.own > self.scores or not self.k else _from_basis(f, rows)
            g = _from_basis(g, columns)
        found = Parameters(
            by_row[:, :, 0], by_column[:, :, 0], f, g, by_column[:, :, 1:], by_row[:, :, 1:], c
        )
        return found.transposed() if self.flipped else found

    def rank(self, cells: np.ndarray, parameters: Parameters | None = None) -> int:
        """The rank of the Jacobian of log Q in these cells (n, m), at given or else random parameters."""
        if parameters is not None:
            return self._rank(cells, self.points(parameters)[0])
        if (key := (self, cells.tobytes())) not in self.terms.cache:
            self.terms.cache[key] = self._rank(cells, np.random.default_rng(0).normal(size=self.size))
        return self.terms.cache[key]

    def errors(self, q: np.ndarray, point: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Standard errors for N = 1 of functions with these gradients (functions, shared), at the fit q.

        They are NaN for a function that the table does not determine.
        """
        matrix, scale, _ = self._information(q, point)
        values, axes = np.linalg.eigh(matrix, "U")
        along, known = (gradients * scale @ axes) ** 2, values > _NULL
        determined = along[:, ~known].sum(axis=1) <= 1e-8 * along.sum(axis=1)
        return np.where(determined, np.sqrt(along[:, known] @ (1 / values[known])), np.nan)

    def _rank(self, cells: np.ndarray, point: np.ndarray) -> int:
        matrix, _, factors = self._information(cells.astype(np.float64), point)
        # Pivots would not do: that of a null direction can be large after a small one.
        by_rows = np.linalg.eigvalsh(factors @ factors.mT)
        return int((np.linalg.eigvalsh(matrix, "U") > _NULL).sum() + (by_rows > _NULL).sum())

    def _information(
        self, weights: np.ndarray, point: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scaled upper triangle for the shared parameters, its scale, and each row's scaled factor."""
        [masses] = self.masses(weights.sum(axis=1)[None], weights.sum(axis=0)[None])
        counts = Counts(
            *(each[0] for each in self.counts(weights[None], np.zeros((1, *weights.shape), bool)))
        )
        state, system = self.workspace()
        masses *= 1 + np.mean(point[self._g] ** 2) if self.k else 1
        information(self.structure, counts, state, system, point, _LEAST_DAMPING * masses)
        scale, own = masses[: self.shared] ** -0.5, np.arange(self.own)
        matrix = system.factor[-self.padded :][: self.shared, : self.shared] * scale * scale[:, None]
        factors = np.tril(system.blocks[:, : self.own, : self.own])
        factors[:, own, own] = np.where(factors[:, own, own] > 0, factors[:, own, own], np.inf) ** -1.0
        return matrix, scale, factors / np.sqrt(masses[self.padded :]).reshape(-1, self.own, 1)

    def _shapes(self, terms: Terms) -> list[tuple[int, ...]]:
        """The shapes of the shared parameters: of g, f, the layers' factors, b with B, and c."""
        m, k, layers = terms.shape[1], self.k, self.layers
        rows, columns = terms.score_bases(self.equal_scores)
        f = 0 if rows is None or self.equal_scores else rows.rank
        g = columns.rank if columns else m
        factors = (0, 0)
        if layers is not None:
            f, g = 0 if layers.equal_scores else layers.shape[1], layers.shape[2]
            factors = layers.shape[0], {"common": 0, "unidiff": 1, "scores": k}[layers.association]
        return [(g, k), (f, k), factors, (m, terms.rows.basis.rank), (len(terms.cell_names),)]

    def _count(self, terms: Terms) -> int:
        return sum(map(math.prod, self._shapes(terms)))

    def _number_parameters(self) -> None:
        numbers, first = [], 0
        for shape in self._shapes(self.terms):
            numbers.append(np.arange(first, first := first + math.prod(shape)).reshape(shape))
        self._g, self._f, factors, self._effects, self.coefficients = numbers
        self.factors = factors.repeat(self.k, axis=1) if factors.shape[1] == 1 else factors  # (layers, k)
        if self.equal_scores or (self.layers and self.layers.equal_scores):
            self._f = self._g

    def _standardise_cells(self) -> None:
        """Each cell covariate, less what the rows' and columns' effects can take, and of mean square 1."""
        if (cells := self.terms.cells) is None:
            self._cells, self.cell_scale = np.zeros((*self.shape, 0)), np.ones(0)
            return
        self._by_row, self._by_column, rest = self.terms.decomposed(cells)
        spread = np.sqrt((rest**2).mean(axis=(0, 1)))
        own = spread > 0.01 * REDUNDANT * np.sqrt((cells**2).mean(axis=(0, 1)))
        self.cell_scale = np.where(own, spread, 1.0)
        self._cells = rest * own / self.cell_scale


def in_vectors(values: np.ndarray, padding: float = 0.0) -> np.ndarray:
    """With the last axis padded, and split into vectors."""
    *leading, m = values.shape
    count = -(-m // LANES)
    whole = aligned_zeros((*leading, count * LANES))
    whole[..., :m], whole[..., m:] = values, padding
    return whole.reshape(*leading, count, LANES)


def _score_links(
    variables: np.ndarray, numbers: np.ndarray, basis: Basis | None, lines: np.ndarray | None = None
) -> tuple:
    if basis is None:
        return variables, numbers if lines is None else numbers[lines], 1.0, -1
    weights = basis.vectors.repeat(len(variables), axis=1)
    return np.tile(variables, basis.rank), numbers.ravel(), weights, -1


def _links(lines: int, groups: list[tuple]) -> Links:
    """From groups of (variable, parameter, weight, partner), each of which broadcasts to (lines, links)."""
    count = sum(len(group[0]) for group in groups)
    arrays, first = [np.empty((lines, count), kind) for kind in (int, int, float, int)], 0
    for group in groups:
        places = slice(first, first := first + len(group[0]))
        for array, values in zip(arrays, group, strict=True):
            array[:, places] = values
    return Links(np.arange(lines + 1) * count, *(array.ravel() for array in arrays))


def _in_basis(scores: np.ndarray, basis: Basis | None) -> np.ndarray:
    return scores if basis is None else basis.vectors.T @ scores / len(basis.vectors)


def _from_basis(coordinates: np.ndarray, basis: Basis | None) -> np.ndarray:
    return coordinates if basis is None else basis.vectors @ coordinates
