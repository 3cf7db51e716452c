"""Lay out the free parameters of a dense table's model as one vector, for Newton's method, df and errors."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from gslfast.common.errors import InputError
from gslfast.kernels.general.objective import LEFT_OUT, NO_PARTNER, Counts, Links, State, Structure
from gslfast.kernels.general.system import System, information
from gslfast.kernels.lanes import LANES, aligned_zeros
from gslfast.model.parameters import Parameters
from gslfast.model.predictor import FACTORS, Predictor, Side

MAX_LINKED = 4_000  # each Newton step solves a dense system of this size
MAX_FACTOR = 250_000_000  # numbers
_LEAST_DAMPING = 1e-14
_NULL = 1e-10  # an eigenvalue of the information is 0 below this, relative to the parameters' mass

# A batch of links, as (variable, parameter, weight, partner). Each broadcasts to (lines, links).
_Batch = tuple[np.ndarray, np.ndarray, Any, Any]


class Design:
    """The place of each free parameter in a point: each group's local ones, the shared, then each row's own.

    Newton's method eliminates the rows' own parameters. If the columns have more, the table is `flipped`.
    Covariates enter by their orthonormal bases.
    """

    def __init__(self, predictor: Predictor, k: int) -> None:
        """Number the free parameters of a predictor with k dimensions, refusing too large a model."""
        self.k = k
        self.flipped = predictor.groups is None and self._count(predictor.transposed) < self._count(predictor)
        self.predictor = predictor.transposed if self.flipped else predictor
        self.shape = self.predictor.shape
        self._first_score = self.predictor.columns.basis.rank
        self._has_own_scores = self.predictor.rows.is_free and not self.predictor.equal_scores
        self.own = self._first_score + k if self._has_own_scores else self._first_score

        local_sizes, shared_shapes = self._local_sizes(), self._shared_shapes(self.predictor)
        self.local, self.shared = sum(local_sizes.values()), self._count(self.predictor)
        self._group_count = self.predictor.groups.count if self.predictor.groups else 1
        self._slots = _padded(self.local) + _padded(self.shared)
        self._first_shared = self._group_count * _padded(self.local)
        self._first_own = self._first_shared + _padded(self.shared)
        self.size = self._first_own + self.shape[0] * self.own
        self._check_size()
        self.numbers = self._numbered(local_sizes, shared_shapes)  # by block, the places in a point
        self._ranks: dict[bytes, int] = {}

    @cached_property
    def structure(self) -> Structure:
        """Return the `Structure` for the kernels: how parameters enter rows, columns and cells."""
        predictor, (n, m) = self.predictor, self.shape
        first_effect = self._first_score + self.k
        effects = first_effect + np.arange(predictor.rows.basis.rank), self.numbers["b"], 1.0, NO_PARTNER
        column_links = [self._score_links(predictor.columns, self.numbers["g"]), effects]
        row_links = []
        if not self._has_own_scores:
            row_links = self._scaled(self._score_links(predictor.rows, self.numbers["f"]))
        cell_links = [batch for name in predictor.cells for batch in self._cell_links(name)]

        first_rows = np.array([0, n])
        if predictor.groups is not None:
            first_rows = predictor.groups.of_row.searchsorted(np.arange(self._group_count + 1))
        stride = _padded(self.local)
        slot = np.concatenate([np.tile(np.arange(stride), self._group_count), np.arange(stride, self._slots)])
        links = _links((n,), row_links), _links((m,), column_links), _links((n, m), cell_links)
        return Structure(
            *links, first_rows, slot, self.own, self.local, self.shared, self._first_score, self.k
        )

    def workspace(self) -> tuple[State, System]:
        """Allocate the arrays that the kernels work in."""
        (n, m), rows, columns = self.shape, self.predictor.rows.basis, self.predictor.columns.basis
        variables = self._first_score + self.k
        width, across = variables + rows.rank, (_padded(m) // LANES, LANES)
        u = np.hstack([np.zeros((n, variables)), rows.vectors])
        v, by_v = aligned_zeros((2, width, *across))
        v.reshape(width, -1)[: columns.rank, :m] = columns.vectors.T
        cell, residual, weight = aligned_zeros((3, n, *across))
        state = State(u, v, cell, residual, weight, np.zeros((n, variables)), by_v)

        by_slot = aligned_zeros((self.size + variables + 1, self._slots // LANES, LANES))
        factor, coupling, solution = by_slot[: self.size], by_slot[self.size : -1], by_slot[-1]
        system = System(
            blocks=np.zeros((n, variables, variables)),
            factor=factor.reshape(self.size, -1),
            factor_vectors=factor,
            coupling=coupling.reshape(variables, -1),
            coupling_vectors=coupling,
            weights=aligned_zeros((1, *across)),
            column_blocks=aligned_zeros((width, width, *across)),
            solution=solution.reshape(1, -1),
            solution_vectors=solution,
        )
        return state, system

    def counts(
        self,
        p: np.ndarray,
        kept: np.ndarray,
        ridge: tuple[np.ndarray, np.ndarray] | None = None,
        dispersion: np.ndarray | None = None,
        unit: np.ndarray | None = None,
    ) -> Counts:
        """Arrange tables (tables, n, m) for the kernels, whose objective is then in multiples of `unit`.

        `ridge` has the penalty's curvatures, and `dispersion` is each table's, in the units of p.
        """
        tables, n, m = p.shape
        rows, columns = ridge or (np.zeros((tables, n)), np.zeros((tables, m)))
        if self.flipped:
            p, kept, rows, columns = p.mT, kept.mT, columns, rows
        unit = np.ones((tables, 1)) if unit is None else unit[:, None]
        offset = -np.log(unit)[:, :, None]
        if self.predictor.offset is not None:
            offset = offset + self.predictor.offset
        return Counts(
            p=_in_vectors(p / unit[:, :, None]),
            offset=_in_vectors(np.where(kept, offset, LEFT_OUT), LEFT_OUT),
            row_ridge=np.ascontiguousarray(rows / unit),
            column_ridge=_in_vectors(columns / unit),
            dispersion=np.zeros((tables, 1)) if dispersion is None else dispersion[:, None] * unit,
        )

    def masses(self, weights: np.ndarray) -> np.ndarray:
        """Sum the cells' weights (tables, n, m) over each parameter's cells, to scale it (tables, size)."""
        weights = weights.mT if self.flipped else weights
        rows, columns = np.einsum("txy->tx", weights), np.einsum("txy->ty", weights)
        masses = np.zeros((len(weights), self.size))
        masses[:, self._first_own :] = rows.repeat(self.own, axis=1)
        of_lines = rows, columns, weights.reshape(len(weights), -1)
        for links, lines in zip(self.structure[:3], of_lines, strict=True):
            if links.variable.size:
                places = np.arange(0, masses.size, self.size)[:, None] + links.parameter.ravel()
                shares = lines[:, :, None] * links.weight**2
                masses += np.bincount(places.ravel(), shares.ravel(), masses.size).reshape(masses.shape)
        return np.where(masses > 0, masses, 1.0)

    def points(self, parameters: Parameters) -> np.ndarray:
        """Pack parameters as vectors (tables, size), projecting the scores onto their constraints."""
        parameters = parameters.transposed() if self.flipped else parameters
        predictor, points = self.predictor, np.zeros((len(parameters.a), self.size))
        of_rows, of_columns = predictor.intercepts_and_effects(parameters)
        own = of_rows @ predictor.columns.basis.coordinates
        points[:, self.numbers["b"]] = of_columns @ predictor.rows.basis.coordinates
        for name in predictor.cells.keys() & parameters.blocks.keys():
            points[:, self.numbers[name]] = parameters.blocks[name]
        if FACTORS in self.numbers:
            points[:, self.numbers[FACTORS]] = predictor.factors(parameters)

        f, g = predictor.owned_scores(parameters)
        if predictor.equal_scores:
            f = g = (f + g) / 2
        points[:, self.numbers["g"]] = _free_scores(predictor.columns, g)
        if self._has_own_scores:
            own = np.concatenate([own, f], axis=2)
        else:
            points[:, self.numbers["f"]] = _free_scores(predictor.rows, f)
        points[:, self._first_own :] = own.reshape(len(points), -1)
        return points

    def parameters(self, points: np.ndarray) -> Parameters:
        """Unpack vectors of free parameters (tables, size) as `Parameters`."""
        predictor = self.predictor
        own = points[:, self._first_own :].reshape(len(points), -1, self.own)
        of_rows = own[:, :, : self._first_score] @ predictor.columns.basis.recipe.T
        of_columns = points[:, self.numbers["b"]] @ predictor.rows.basis.recipe.T
        blocks = {name: points[:, self.numbers[name]] for name in self.numbers.keys() - {"b", "f", "g"}}
        g = _line_scores(predictor.columns, points[:, self.numbers["g"]])
        if self._has_own_scores:
            f = own[:, :, self._first_score :]
        else:
            f = _line_scores(predictor.rows, points[:, self.numbers["f"]])
        found = Parameters(of_rows[:, :, 0], of_columns[:, :, 0], f, g, dict(sorted(blocks.items())))
        if FACTORS in blocks:
            found.f = f * predictor.row_factors(found)
        found = predictor.with_effects(found, of_rows, of_columns)
        return found.transposed() if self.flipped else found

    def rank(self, cells: np.ndarray, parameters: Parameters | None = None) -> int:
        """Return the rank of the Jacobian of log Q in these cells (n, m), at given or random parameters."""
        if parameters is not None:
            return _Information(self, cells * 1.0, self.points(parameters)[0]).rank()
        key = cells.tobytes()
        if key not in self._ranks:
            point = np.random.default_rng(0).normal(size=self.size)
            self._ranks[key] = _Information(self, cells * 1.0, point).rank()
        return self._ranks[key]

    def errors(
        self, weights: np.ndarray, point: np.ndarray, numbers: np.ndarray, slopes: np.ndarray
    ) -> np.ndarray:
        """Return the standard errors of functions of the parameters, under these weights of the cells (n, m).

        Function i has the derivatives `slopes[i]` by the local or shared parameters `numbers[i]`. Its error
        is NaN if the table does not determine it.
        """
        return _Information(self, weights, point).errors(numbers, slopes)

    def _shared_shapes(self, predictor: Predictor) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the shared blocks. "b" holds b and B, for the basis of the row covariates."""
        shapes: dict[str, tuple[int, ...]] = {"g": (predictor.columns.score_count, self.k)}
        if not (predictor.rows.is_free or predictor.equal_scores):
            shapes["f"] = (predictor.rows.score_count, self.k)
        shapes["b"] = (predictor.shape[1], predictor.rows.basis.rank)
        return shapes | {name: (links.size,) for name, links in predictor.cells.items() if not links.is_local}

    def _local_sizes(self) -> dict[str, int]:
        """Return the sizes of the blocks that each group of rows has to itself."""
        sizes = {name: links.size for name, links in self.predictor.cells.items() if links.is_local}
        if factor_count := self.predictor.factor_count(self.k):
            sizes[FACTORS] = factor_count
        return sizes

    def _count(self, predictor: Predictor) -> int:
        """Count the parameters that all rows share under this predictor."""
        return sum(map(math.prod, self._shared_shapes(predictor).values()))

    def _check_size(self) -> None:
        """Refuse a model whose Newton system would be too large."""
        linked = self.local + self.shared
        if linked > MAX_LINKED or self.size * self._slots > MAX_FACTOR:
            raise InputError(
                f"this model is for small tables: up to {MAX_LINKED:,} parameters beside the longer side's "
                f"own, and {MAX_FACTOR:,} for that number times all parameters. At k = {self.k} this table "
                f"has {linked:,}, and {self.size:,} in all"
            )

    def _numbered(
        self, local_sizes: dict[str, int], shared_shapes: dict[str, tuple[int, ...]]
    ) -> dict[str, np.ndarray]:
        """Assign each local and shared parameter its index in the parameter vector, by block."""
        numbers, first = {}, 0
        group_starts = _padded(self.local) * np.arange(self._group_count)[:, None]
        for name, size in local_sizes.items():
            numbers[name] = group_starts + first + np.arange(size)
            first += size
        first = self._first_shared
        for name, shape in shared_shapes.items():
            numbers[name] = first + np.arange(math.prod(shape)).reshape(shape)
            first += math.prod(shape)
        if self.predictor.equal_scores:
            numbers["f"] = numbers["g"]
        return numbers

    def _score_links(self, side: Side, numbers: np.ndarray) -> _Batch:
        """Link each line's scores to the parameters `numbers` (free scores, k)."""
        variables = self._first_score + np.arange(self.k)
        owners = slice(None) if side.owners is None else side.owners
        if side.span is None:
            return variables, numbers[owners], 1.0, NO_PARTNER
        weights = side.span.vectors[owners].repeat(self.k, axis=1)
        return np.tile(variables, side.span.rank), numbers.ravel(), weights, NO_PARTNER

    def _scaled(self, batch: _Batch) -> list[_Batch]:
        """Return the links of the rows' scores, multiplied by their groups' factors if there are any."""
        if self.predictor.groups is None or FACTORS not in self.numbers:
            return [batch]
        factors = self.numbers[FACTORS][self.predictor.groups.of_row]
        dimensions = batch[0] - self._first_score
        return _product(batch, factors[:, dimensions % factors.shape[1]])

    def _cell_links(self, name: str) -> list[_Batch]:
        """Link each cell to the coefficients of this block."""
        links, groups = self.predictor.cells[name], self.predictor.groups
        numbers = self.numbers[name].ravel()[self.predictor.flat_index(name)]
        batch = np.zeros(numbers.shape[2], int), numbers, links.weight, NO_PARTNER
        if groups is None or not links.is_scaled:
            return [batch]
        return _product(batch, self.numbers[FACTORS][groups.of_row][:, None, :])


class _Information:
    """The Fisher information at a point, scaled by the parameters' masses, as the kernels factorise it."""

    def __init__(self, design: Design, weights: np.ndarray, point: np.ndarray) -> None:
        """Compute and factorise the Fisher information at a point, under these weights of the cells."""
        [masses] = design.masses(weights[None])
        if design.k:
            masses *= 1 + np.mean(point[design.numbers["g"]] ** 2)
        # With every cell left out, Q is 0 and the weights are those that stand in for P.
        stack = design.counts(weights[None], np.zeros((1, *weights.shape), bool))
        state, system = design.workspace()
        counts = Counts(*(each[0] for each in stack))
        information(design.structure, counts, state, system, point, _LEAST_DAMPING * masses)

        n, stride, groups = design.shape[0], _padded(design.local), len(design.structure.first_rows) - 1
        self._scale, self._stride, self._first_shared = masses**-0.5, stride, groups * stride
        own_scale = self._scale[design.size - n * design.own :].reshape(n, 1, design.own)
        self._own_factors = _upper_factors(system.blocks[:, : design.own, : design.own].mT) * own_scale

        linked_rows, shared_slots = system.factor[n * design.own :], slice(stride, stride + design.shared)
        self._local_factors = np.zeros((groups, 0, 0))
        if design.local:
            local_rows = linked_rows[: self._first_shared].reshape(groups, stride, -1)
            local_scale = self._scale[: self._first_shared].reshape(groups, 1, stride)[:, :, : design.local]
            self._local_factors = _upper_factors(local_rows[:, : design.local, : design.local]) * local_scale

        shared = slice(self._first_shared, self._first_shared + design.shared)
        self._coupling = linked_rows[: self._first_shared, shared_slots] * self._scale[shared]
        self._schur = linked_rows[shared, shared_slots] * self._scale[shared] * self._scale[shared, None]

    def rank(self) -> int:
        """Return the numerical rank of the information matrix."""
        # Pivots would not do: that of a null direction can be large after a small one.
        matrices = [self._schur, *(each.mT @ each for each in (self._own_factors, self._local_factors))]
        return sum(int((np.linalg.eigvalsh(each, "U") > _NULL).sum()) for each in matrices if each.size)

    def errors(self, numbers: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return delta-method standard errors of functions of the parameters, or NaN if undetermined.

        Function i has the derivatives `slopes[i]` by the parameters `numbers[i]`.
        """
        numbers, slopes = np.broadcast_arrays(numbers, slopes * self._scale[numbers])
        functions = np.broadcast_to(np.arange(len(numbers))[:, None], numbers.shape)
        is_local = numbers < self._first_shared
        gradients = np.zeros((len(numbers), len(self._schur)))
        np.add.at(
            gradients, (functions[~is_local], numbers[~is_local] - self._first_shared), slopes[~is_local]
        )
        variances = np.zeros(len(numbers))
        if is_local.any():
            solved = self._solved_locally(
                slopes[is_local], functions[is_local], numbers[is_local], len(numbers)
            )
            variances += solved.multiply(solved).sum(axis=1)
            gradients -= solved @ self._coupling

        values, axes = np.linalg.eigh(self._schur, "U")
        along, known = (gradients @ axes) ** 2, values > _NULL
        squares = (slopes**2).sum(axis=1)
        is_determined = (along[:, ~known].sum(axis=1) <= 1e-8 * squares) & (_NULL * variances <= squares)
        variances += along[:, known] @ (1 / values[known])
        return np.where(is_determined, np.sqrt(variances), np.nan)

    def _solved_locally(
        self, slopes: np.ndarray, functions: np.ndarray, numbers: np.ndarray, count: int
    ) -> Any:
        """Multiply sparse gradients by the inverse of each group's factor."""
        from scipy import sparse  # a tenth of a second, which only fits with groups need

        groups, local, _ = self._local_factors.shape
        inverses = np.zeros((groups, self._stride, self._stride))
        inverses[:, :local, :local] = np.linalg.inv(self._local_factors + 1e-100 * np.eye(local))
        gradients = sparse.csr_array((slopes, (functions, numbers)), shape=(count, self._first_shared))
        return gradients @ sparse.bsr_array((inverses, np.arange(groups), np.arange(groups + 1))).tocsr()


def _upper_factors(blocks: np.ndarray) -> np.ndarray:
    """Return a stack of upper Cholesky factors from the kernels' form, whose diagonal is inverted."""
    factors, diagonal = np.triu(blocks), np.arange(blocks.shape[-1])
    inverses = factors[:, diagonal, diagonal]
    factors[:, diagonal, diagonal] = 1 / np.where(inverses > 0, inverses, np.inf)
    return factors


def _padded(count: int) -> int:
    """Round a count up to a multiple of the SIMD width, `LANES`."""
    return -(-count // LANES) * LANES


def _in_vectors(values: np.ndarray, padding: float = 0.0) -> np.ndarray:
    """Pad the last axis to a multiple of `LANES`, and split it into aligned SIMD vectors."""
    *leading, m = values.shape
    whole = aligned_zeros((*leading, _padded(m)))
    whole[..., :m] = values
    whole[..., m:] = padding
    return whole.reshape(*leading, -1, LANES)


def _product(batch: _Batch, factors: np.ndarray) -> list[_Batch]:
    """Return the links of each of a batch's parameters times the parameter in `factors`."""
    variables, numbers, weights, _ = batch
    return [(variables, numbers, weights, factors), (variables, factors, weights, numbers)]


def _links(lines: tuple[int, ...], batches: list[_Batch]) -> Links:
    """Join batches of links for the rows (n,), the columns (m,) or the cells (n, m)."""
    count = sum(len(batch[0]) for batch in batches)
    variable, weight = np.empty(count, np.int32), np.empty((*lines, count))
    parameter, partner = np.empty((2, *lines, count), np.int32)
    arrays: list[np.ndarray] = [variable, parameter, weight, partner]
    first = 0
    for batch in batches:
        last = first + len(batch[0])
        for array, values in zip(arrays, batch, strict=True):
            array[..., first:last] = values
        first = last
    shape = math.prod(lines), count
    return Links(variable, parameter.reshape(shape), weight.reshape(shape), partner.reshape(shape))


def _free_scores(side: Side, scores: np.ndarray) -> np.ndarray:
    """Return the free parameters of these scores: themselves, or their coefficients in the side's span."""
    return scores if side.span is None else side.span.components(scores)


def _line_scores(side: Side, free: np.ndarray) -> np.ndarray:
    """Expand a side's free score parameters to a score for each line, before any group's factors."""
    scores = free if side.span is None else side.span.vectors @ free
    return scores if side.owners is None else scores[:, side.owners]
