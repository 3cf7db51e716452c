"""Give variables of the rows an effect on each column, and variables of the columns one on each row."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from gslfast.model.gauge import weighted_mean
from gslfast.model.parameters import COLUMN_EFFECTS, ROW_EFFECTS, Parameters
from gslfast.model.predictor import ABSENT_DEPTH, Predictor, Side
from gslfast.model.terms.line_values import LineValues, read_line_values
from gslfast.model.terms.request import Request
from gslfast.model.terms.term import Estimates, Term, Weights, Zeros

_DIVERGING_SHARE = 1e-6  # an effect diverges if its component in the null space exceeds this
_STEEP = 8.0  # an effect on its way to infinity changes log Q by more than this


@dataclass(frozen=True, eq=False)
class SideCovariates:
    """The covariates of one side. The methods speak of rows, whose covariates have effects on the columns."""

    variables: LineValues
    levels: np.ndarray  # (lines, levels), boolean: each level of the factors and two-valued covariates
    level_names: tuple[str, ...]

    @classmethod
    def read(cls, request: Request, side: str) -> "SideCovariates":
        """Read the covariates of the "row" or "column" side, which may be none."""
        option, used = f"{side}_covariates", request.used[side]
        variables = read_line_values(request, option, side)
        if variables is None:
            none = np.zeros((len(used), 0))
            return cls(LineValues(given=none, values=none), none.astype(bool), ())
        levels = _levels(request.values[option], used)
        flags = np.array([mask for _, mask in levels], bool).reshape(len(levels), len(used)).T
        return cls(variables, flags, tuple(name for name, _ in levels))

    def add_to(self, side: Side) -> Side:
        """Return the side of a predictor with these covariates."""
        return replace(side, covariates=self.variables.values, levels=self.levels, coding=self.variables)

    def restricted(self, lines: np.ndarray) -> "SideCovariates":
        """Select these lines."""
        return replace(self, variables=self.variables.restricted(lines), levels=self.levels[lines])

    def without_absent(self, effects: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the columns' weights, set to nearly 0 where an extreme effect shows an absent level."""
        if not self.levels.size:
            return weights
        given = self.variables.given
        low, high = given.min(axis=0), given.max(axis=0)
        steps = (high - low) * ((given == low) | (given == high)).all(axis=0)  # 0 unless it has two values
        deviations = (effects - weighted_mean(effects, weights)) @ self.variables.recipe.T
        is_far = (np.abs(deviations) * steps > ABSENT_DEPTH / 2).any(axis=2)
        return np.where(is_far, 1e-12 * weights, weights)

    def infinite_effects(self, side: Side, effects: np.ndarray, zeros: Zeros, labels: pd.Index) -> list[str]:
        """Name the effects (m, p) that run to infinity, as in "batch[b] on 'gene'"."""
        if not self.variables.names:
            return []
        found = self._absent_levels(side, zeros)
        if zeros.kept is None or zeros.alive is None:
            found += self._separating_effects(zeros.p, effects @ self.variables.recipe.T)
        else:
            found += self._undetermined_effects(side, zeros.kept, zeros.alive)
        found = list(dict.fromkeys(found))
        spelt = labels[[column for _, column in found]].tolist()
        return [f"{name} on {label!r}" for (name, _), label in zip(found, spelt, strict=True)]

    def _absent_levels(self, side: Side, zeros: Zeros) -> list[tuple[str, Any]]:
        """Find each level and column such that the level has kept cells in the column, but no count."""
        excluded = np.zeros((zeros.p.shape[1], self.levels.shape[1]))
        np.add.at(excluded, zeros.excluded[:, 1], self.levels[zeros.excluded[:, 0]])
        has_cells = (excluded < self.levels.sum(axis=0)).T
        return [(self.level_names[level], y) for level, y in np.argwhere(side.absent(zeros.p) & has_cells)]

    def _undetermined_effects(self, side: Side, kept: np.ndarray, alive: np.ndarray) -> list[tuple[str, Any]]:
        """List the (name, column) of each effect that only cells with a vanished Q determine."""
        vectors, directions = side.basis.vectors, self.variables.recipe @ side.basis.recipe[1:]
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)

        def is_undetermined(cells: np.ndarray) -> np.ndarray:
            """Say for each covariate whether these cells of a column leave its effect undetermined."""
            values, axes = np.linalg.eigh(vectors[cells].T @ vectors[cells] / len(vectors))
            return np.linalg.norm(directions @ axes[:, values < 1e-13], axis=1) > _DIVERGING_SHARE

        found = []
        for y in np.flatnonzero((kept & ~alive).any(axis=0)):
            diverges = is_undetermined(alive[:, y]) & ~is_undetermined(kept[:, y])
            found += [(name, y) for name in compress(self.variables.names, diverges)]
        return found

    def _separating_effects(self, p: Any, effects: np.ndarray) -> list[tuple[str, Any]]:
        """List the (name, column) of each numeric effect that diverges by separation in a sparse table.

        Such an effect lowers Q in the column's zero cells and leaves it unchanged in the positive ones.
        """
        given = self.variables.given
        width = np.ptp(given, axis=0)
        is_numeric = ((given > given.min(axis=0)) & (given < given.max(axis=0))).any(axis=0)
        columns = np.flatnonzero(np.abs(effects) @ (width * is_numeric) > _STEEP)
        if not len(columns):
            return []
        found, steep = [], p[:, columns].tocsc()
        for number, y in enumerate(columns):
            counted = steep.indices[steep.indptr[number] : steep.indptr[number + 1]]
            moves, direction = (given - given[counted[0]]) / width, effects[y] * width
            direction -= np.linalg.lstsq(moves[counted], moves[counted] @ direction, rcond=1e-9)[0]
            if (moves @ direction).max() < 1e-9:
                found += [
                    (name, y) for name in compress(self.variables.names, is_numeric & (abs(direction) > 1e-3))
                ]
        return found


@dataclass(frozen=True, eq=False)
class Covariates(Term):
    """The terms Z(x)·B(y) and A(x)·W(y). They are one object, since their gauge ties A to Z."""

    rows: SideCovariates
    columns: SideCovariates

    def add_to(self, predictor: Predictor) -> Predictor:
        return replace(
            predictor, rows=self.rows.add_to(predictor.rows), columns=self.columns.add_to(predictor.columns)
        )

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Covariates":
        return Covariates(self.rows.restricted(rows), self.columns.restricted(columns))

    def absorb(self, parameters: Parameters, predictor: Predictor, weights: Weights) -> Parameters:
        """Make f and A uncorrelated with Z, and g with W, and centre these three and B."""
        rows, columns = predictor.rows.basis, predictor.columns.basis
        if predictor.equal_scores:  # they stay equal only if both lose the same part
            f = g = predictor.common_basis.regress(parameters.f, weights[0])[1]
            lost_f = rows.regress(parameters.f - f, weights[0])[0]
            lost_g = columns.regress(parameters.g - g, weights[0])[0]
        else:
            lost_f, f = rows.regress(parameters.f, weights[0])
            lost_g, g = columns.regress(parameters.g, weights[1])
        of_rows, of_columns = predictor.intercepts_and_effects(parameters)
        of_rows += f @ lost_g.mT
        of_columns += parameters.g @ lost_f.mT
        separated = predictor.with_effects(replace(parameters, f=f, g=g), of_rows, of_columns)
        return self._with_centred_effects(separated, predictor, weights)

    def in_given_units(self, parameters: Parameters, predictor: Predictor, weights: Weights) -> Parameters:
        if predictor.cells:  # converting their terms has moved the effects
            parameters = self._with_centred_effects(parameters, predictor, weights)
        of_rows, of_columns = predictor.intercepts_and_effects(parameters)
        for effects, variables in ((of_rows, self.columns.variables), (of_columns, self.rows.variables)):
            effects[:, :, 1:] = effects[:, :, 1:] @ variables.recipe.T
            effects[:, :, 0] -= effects[:, :, 1:] @ variables.centre
        return predictor.with_effects(parameters, of_rows, of_columns)

    def in_own_units(self, parameters: Parameters) -> Parameters:
        own = replace(
            parameters, a=parameters.a.copy(), b=parameters.b.copy(), blocks=dict(parameters.blocks)
        )
        sides = (own.a, ROW_EFFECTS, self.columns.variables), (own.b, COLUMN_EFFECTS, self.rows.variables)
        for intercepts, block, variables in sides:
            if block in own.blocks:
                intercepts += own.blocks[block] @ variables.centre
                own.blocks[block] = own.blocks[block] @ np.linalg.inv(variables.recipe).T
        return own

    def report(self, parameters: Parameters, predictor: Predictor) -> dict[str, Estimates]:
        A, B = predictor.effects(parameters)
        fields = {
            "row_covariate_effects": Estimates(B, self.rows.variables.names, "column"),
            "column_covariate_effects": Estimates(A, self.columns.variables.names, "row"),
        }
        return {name: estimates for name, estimates in fields.items() if estimates.names}

    def reported_blocks(self, fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
        sides = {
            COLUMN_EFFECTS: (fields["row_covariate_effects"], self.rows.variables.names),
            ROW_EFFECTS: (fields["column_covariate_effects"], self.columns.variables.names),
        }
        return {
            block: effects.reindex(columns=names, fill_value=0.0).to_numpy()[None]
            for block, (effects, names) in sides.items()
            if effects is not None and names
        }

    def infinite_effects(
        self, parameters: Parameters, predictor: Predictor, zeros: Zeros, labels: tuple[Any, Any]
    ) -> list[str]:
        [A], [B] = predictor.effects(parameters)
        masks = (None if mask is None else mask.T for mask in (zeros.kept, zeros.alive))
        transposed = Zeros(zeros.p.T, zeros.excluded[:, ::-1], *masks)
        on_columns = self.rows.infinite_effects(predictor.rows, B, zeros, labels[1])
        return on_columns + self.columns.infinite_effects(predictor.columns, A, transposed, labels[0])

    def _with_centred_effects(
        self, parameters: Parameters, predictor: Predictor, weights: Weights
    ) -> Parameters:
        """Return the same Q with A centred and uncorrelated with Z, and with B centred."""
        of_rows, of_columns = predictor.intercepts_and_effects(parameters)
        A, B = of_rows[:, :, 1:], of_columns[:, :, 1:]  # views, through which the effects change
        lost_A, A[:] = predictor.rows.basis.regress(A, self.columns.without_absent(A, weights[0]))
        of_columns += predictor.columns.covariates @ lost_A.mT
        mean_B = weighted_mean(B, self.rows.without_absent(B, weights[1]))
        B -= mean_B
        of_rows[:, :, 0] += mean_B[:, 0] @ predictor.rows.covariates.T
        return predictor.with_effects(parameters, of_rows, of_columns)


def resolve(request: Request) -> Covariates | None:
    """Make the term from the options `row_covariates` and `column_covariates`, if either is given."""
    if request.options.row_covariates is None and request.options.column_covariates is None:
        return None
    rows, columns = SideCovariates.read(request, "row"), SideCovariates.read(request, "column")
    return Covariates(rows, columns) if rows.variables.names or columns.variables.names else None


def _levels(frame: pd.DataFrame, used: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """List the name and the mask of the lines for each level of the factors and the two-valued numbers.

    A number has one slope, so both of its values go by the name of that.
    """
    levels = []
    for name, column in frame.items():
        if column.dtype != np.float64:
            codes, categories = column.cat.codes.to_numpy(), column.cat.categories
            levels += [(f"{name}[{categories[code]}]", codes == code) for code in np.unique(codes[used])]
        elif len(distinct := np.unique(column.to_numpy()[used])) == 2:
            levels += [(str(name), column.to_numpy() == value) for value in distinct]
    return levels
