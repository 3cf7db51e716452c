"""Stack several tables into one, each with its own margins, and tie their associations together."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from gslfast.model.parameters import COLUMN_EFFECTS, ROW_EFFECTS, Parameters
from gslfast.model.predictor import FACTORS, CellLinks, Groups, Predictor, Side
from gslfast.model.terms.term import Term, coefficients_of, predictor_of

Association = Literal["common", "unidiff", "scores"]

_MARGINS = "layer_margins"  # the block of each layer's b and B
_SCALING: dict[str, Literal["none", "overall", "by_dimension"]] = {
    "common": "none",
    "unidiff": "overall",
    "scores": "by_dimension",
}


class Functions(NamedTuple):
    """Functions of one fit's parameters, with the derivatives from which their errors follow."""

    values: np.ndarray  # (functions,)
    numbers: np.ndarray  # (functions, links): the places in a point of the parameters that each depends on
    slopes: np.ndarray


@dataclass(frozen=True, eq=False)
class Layers(Term):
    """The tie f(layer, x) = factor(layer) · μ(x), on a table whose rows are those of each layer in turn.

    The factors are 1 for "common", one for all dimensions and cell covariates for "unidiff", and one for each
    of those for "scores". The effects of row and column covariates are each layer's own, like its margins.
    """

    association: Association
    terms: tuple[Term, ...]  # those of a single layer
    shape: tuple[int, int, int]  # the layers, and the rows and columns of each
    layer: np.ndarray  # of each stacked row
    row: np.ndarray  # its number within its layer
    column: np.ndarray

    @classmethod
    def of(cls, association: Association, terms: tuple[Term, ...], shape: tuple[int, int, int]) -> "Layers":
        """Make the term for the whole stack."""
        count, n, m = shape
        return cls(
            association, terms, shape, np.arange(count).repeat(n), np.tile(np.arange(n), count), np.arange(m)
        )

    def add_to(self, predictor: Predictor) -> Predictor:
        rows, columns = np.unique(self.row), self.column
        if any(not term.has_values for term in self.terms):  # it may pair each row with a column
            rows = columns = np.union1d(rows, columns)
        single = predictor_of(
            (term.restricted(rows, columns) for term in self.terms), len(rows), len(columns)
        )
        x, y = rows.searchsorted(self.row), columns.searchsorted(self.column)

        is_local, is_scaled = self.association == "scores", self.association == "unidiff"
        cells = {
            name: replace(links.restricted(x, y), is_local=is_local, is_scaled=is_scaled)
            for name, links in single.cells.items()
        }
        of_columns = Side(single.columns.covariates[y], single.columns.levels[y])
        return Predictor(
            rows=replace(Side.plain(len(x)), span=single.rows.span, owners=x, owner_count=len(rows)),
            columns=replace(of_columns, span=single.columns.span, owners=y, owner_count=len(columns)),
            offset=None if single.offset is None else single.offset[np.ix_(x, y)],
            cells={_MARGINS: self._margins(single.rows.covariates[x])} | cells,
            equal_scores=single.equal_scores,
            groups=Groups(self.layer, self.shape[0], _SCALING[self.association]),
        )

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Layers":
        return replace(self, layer=self.layer[rows], row=self.row[rows], column=self.column[columns])

    def describe(self) -> list[str]:
        return [phrase for term in self.terms for phrase in term.describe()]

    def started(self, parameters: Parameters, predictor: Predictor) -> Parameters:
        """Add starting values of the layers' factors, fitted to the free scores, unless they are there."""
        count = predictor.factor_count(parameters.k)
        if not count or FACTORS in parameters.blocks:
            return parameters
        scores = np.zeros((len(parameters.f), *self.shape[:2], parameters.k))
        scores[:, self.layer, self.row] = np.nan_to_num(parameters.f)
        if predictor.equal_scores:
            common = np.zeros((len(scores), 1, *scores.shape[2:]))
            common[:, 0, self.column] = parameters.g
            axes = 2 if count > 1 else (2, 3)
            factors = (scores * common).sum(axis=axes) / np.maximum((common**2).sum(axis=axes), 1e-300)
        else:
            by_factor = (
                scores.transpose(0, 3, 1, 2)
                if count > 1
                else scores.reshape(len(scores), 1, self.shape[0], -1)
            )
            leading = np.linalg.svd(by_factor, full_matrices=False)[0][..., 0]
            factors = leading.mT * self.shape[0] ** 0.5
        return parameters.with_blocks({FACTORS: factors.reshape(len(scores), -1, count)})

    def parameters_of_layer(self, number: int, stacked: Parameters) -> Parameters:
        """Return the parameters of one layer under its own terms, from those of the whole stack."""
        _, n, m = self.shape
        own = stacked.restricted(np.arange(number * n, (number + 1) * n), np.arange(m))
        margins = own.blocks.pop(_MARGINS)[:, number].reshape(len(own.a), m, -1)
        factors = own.blocks.pop(FACTORS, None)
        for name in own.blocks.keys() - {ROW_EFFECTS}:
            if self.association == "scores":
                own.blocks[name] = own.blocks[name][:, number]
            elif factors is not None:
                own.blocks[name] = own.blocks[name] * factors[:, number]
        own.b = own.b + margins[:, :, 0]
        if margins.shape[2] > 1:
            own.blocks[COLUMN_EFFECTS] = margins[:, :, 1:]
        return own

    @property
    def coefficient_names(self) -> list[str]:
        """Name the coefficients that a single layer has."""
        return [name for block in coefficients_of(self.terms) for name in block.names]

    def factors_by_strength(self, parameters: Parameters, predictor: Predictor) -> np.ndarray:
        """Return the numbers of one fit's factors, from the strongest in the first layer down."""
        [factors] = predictor.factors(parameters)
        if factors.shape[1] < 2:
            return np.arange(factors.shape[1])
        [mu], [nu] = predictor.owned_scores(parameters)
        is_used_row, is_used_column = mu.any(axis=1), nu.any(axis=1)
        strengths = np.abs(factors[0]) * mu[is_used_row].std(axis=0) * nu[is_used_column].std(axis=0)
        return np.argsort(-strengths, kind="stable")

    def relative_factors(
        self, parameters: Parameters, order: np.ndarray, numbers: dict[str, np.ndarray]
    ) -> Functions:
        """Return one fit's factors in this order, with each layer's as a ratio to the first layer's."""
        factors, places = parameters.blocks[FACTORS][0].T[order], numbers[FACTORS].T[order]
        ratios = factors / factors[:, :1]
        own_and_first = np.stack(np.broadcast_arrays(places, places[:, :1]), axis=2)
        slopes = np.stack([np.ones_like(ratios), -ratios], axis=2) / factors[:, :1, None]
        return Functions(ratios.ravel(), own_and_first.reshape(-1, 2), slopes.reshape(-1, 2))

    def cell_coefficients(self, parameters: Parameters, numbers: dict[str, np.ndarray]) -> Functions:
        """Return each coefficient of the cell terms: once if it is common, and otherwise in each layer."""
        blocks = coefficients_of(self.terms)
        values = np.concatenate([parameters.blocks[block.block][0] for block in blocks], axis=-1)
        places = np.concatenate([numbers[block.block] for block in blocks], axis=-1)
        recipe, first = np.zeros((places.shape[-1], places.shape[-1])), 0
        for block in blocks:
            own = slice(first, first + len(block.names))
            recipe[own, own], first = block.recipe, own.stop
        # The axes are the coefficient, the layer, and the parameters on which it depends.
        places, slopes, values = (
            np.atleast_2d(places)[None],
            recipe[:, None],
            recipe @ np.atleast_2d(values).T,
        )
        if self.association == "unidiff":
            factors, shape = parameters.blocks[FACTORS][0], (len(recipe), self.shape[0], 1)
            places = np.dstack([places.repeat(self.shape[0], axis=1), numbers[FACTORS][None]])
            slopes = np.dstack([slopes * factors, np.broadcast_to(values[:, :, None], shape)])
            values = values * factors.T
        places, slopes = (each.reshape(values.size, -1) for each in np.broadcast_arrays(places, slopes))
        return Functions(values.ravel(), places, slopes)

    def _margins(self, covariates: np.ndarray) -> CellLinks:
        """Link each cell to its column's intercept in its layer, and to the effects of row covariates."""
        values = np.column_stack([np.ones(len(covariates)), covariates])
        width = values.shape[1]
        index, weight = np.broadcast_arrays(
            self.column[:, None] * width + np.arange(width), values[:, None, :]
        )
        return CellLinks(index, weight, self.shape[2] * width, is_local=True)
