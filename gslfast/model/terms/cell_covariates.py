"""Give variables of the cells a coefficient each: one for a number, and one for each level of a factor."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.errors import InputError
from gslfast.common.options import BUILT_IN_CELL_COVARIATES
from gslfast.common.text import some_of
from gslfast.model.basis import Standardised
from gslfast.model.parameters import Parameters
from gslfast.model.predictor import CellLinks, Predictor
from gslfast.model.terms.request import MAX_NUMBERS, Request, warn_of_redundant
from gslfast.model.terms.term import Coefficients, Term, Weights
from gslfast.tables.aligning import cell_variable, is_sheet
from gslfast.tables.labels import check_paired
from gslfast.tables.variables import CellVariable

MAX_COEFFICIENTS = 4_000
_MAX_FREE_CELLS = 2_000  # with more excluded cells, a covariate that only they set apart is not noticed


@dataclass(frozen=True, eq=False)
class CellCovariates(Term):
    """The term Σ c_j S_j(x, y).

    Numbers are fitted as what the intercepts, the lines' covariates and the earlier numbers leave of them, so
    no origin, unit or correlation costs digits. A factor keeps its indicators, which need one link a cell.
    """

    block: str
    variable_names: tuple[str, ...]
    names: tuple[str, ...]  # of the coefficients
    links: CellLinks
    recipe: np.ndarray  # the coefficients are recipe @ block
    removed: Parameters  # for each coefficient, the part of its S that the other terms hold instead
    unknown: np.ndarray | None

    @classmethod
    def of(
        cls,
        option: str,
        variables: Mapping[str, CellVariable],
        request: Request,
        quiet: frozenset[str] = frozenset(),
    ) -> "CellCovariates | None":
        """Make the term from these variables, or return None if all are redundant.

        Redundant ones are left out, with a warning unless their name is in `quiet`.
        """
        names = [each for name, variable in variables.items() for each in variable.design_names(name)]
        _check_size(option, len(names), request.kept.size)
        masks = [request.unknown_cells(f"{option} {name!r}", each.values) for name, each in variables.items()]
        unknown = [mask for mask in masks if mask is not None]
        counts = [len(variable.design_names(name)) for name, variable in variables.items()]
        source = np.repeat(np.arange(len(variables)), counts)  # each coefficient's variable
        is_number = np.array([variable.levels is None for variable in variables.values()])[source]

        given = np.concatenate([each.design() for each in variables.values()], axis=2).transpose(2, 0, 1)
        removed, rest = _split(given, request)
        given, kept_rest = given[:, request.kept].T, rest[:, request.kept].T
        is_new = Standardised.of(kept_rest, given).is_new if names else np.zeros(0, bool)
        is_loud = np.array([name not in quiet for name in variables])[source]
        constant = [name for name, count in zip(variables, counts, strict=True) if not count]
        warn_of_redundant(option, constant + list(compress(names, ~is_new & is_loud)))
        if not is_new.any():
            return None

        numbers = is_new & is_number
        places = np.cumsum(is_new) - 1  # among the coefficients that are left
        recipe = np.eye(is_new.sum())
        whitening = np.linalg.inv(np.linalg.qr(kept_rest[:, numbers], "r")) * len(given) ** 0.5
        recipe[np.ix_(places[numbers], places[numbers])] = whitening
        weights = [rest[numbers].transpose(1, 2, 0) @ whitening]
        indexes = [np.broadcast_to(places[numbers], weights[0].shape)]
        for number, variable in enumerate(variables.values()):
            if variable.levels is not None:
                level = np.nan_to_num(variable.values[:, :, None]).astype(int)
                # The base level has no coefficient.
                weights.append(np.r_[False, is_new[source == number]][level])
                indexes.append(np.r_[0, np.maximum(places[source == number], 0)][level])
        links = CellLinks(np.concatenate(indexes, axis=2), np.concatenate(weights, axis=2), len(recipe))
        removed = removed.map(lambda values: (values.T * is_number).T)[is_new]
        variable_names = tuple(compress(variables, np.bincount(source, is_new, len(variables))))
        lacking = np.any(unknown, axis=0) if unknown else None
        return cls(option, variable_names, tuple(compress(names, is_new)), links, recipe, removed, lacking)

    def add_to(self, predictor: Predictor) -> Predictor:
        return replace(predictor, cells=predictor.cells | {self.block: self.links}).with_unknown(self.unknown)

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "CellCovariates":
        unknown = None if self.unknown is None else self.unknown[np.ix_(rows, columns)]
        links, removed = self.links.restricted(rows, columns), self.removed.restricted(rows, columns)
        return replace(self, links=links, removed=removed, unknown=unknown)

    def describe(self) -> list[str]:
        return [f"{self.block.replace('_', ' ')} {some_of(self.variable_names, 5)}"]

    def coefficients(self) -> Coefficients:
        return Coefficients(self.block, self.names, self.recipe)

    def in_given_units(self, parameters: Parameters, predictor: Predictor, weights: Weights) -> Parameters:
        c = parameters.blocks.get(self.block, np.zeros((len(parameters.a), len(self.names)))) @ self.recipe.T
        return self._shifted(parameters, -c).with_blocks({self.block: c})

    def in_own_units(self, parameters: Parameters) -> Parameters:
        if (c := parameters.blocks.get(self.block)) is None:
            return parameters
        return self._shifted(parameters, c).with_blocks({self.block: np.linalg.solve(self.recipe, c.T).T})

    def reported_blocks(self, fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
        if fields["coefficients"] is None:
            return {}
        return {
            self.block: fields["coefficients"]["estimate"]
            .reindex(self.names, fill_value=0.0)
            .to_numpy()[None]
        }

    def _shifted(self, parameters: Parameters, c: np.ndarray) -> Parameters:
        """Add c (tables, j) times the removed parts to the intercepts and the effects of covariates."""
        arrays = parameters.arrays()
        for name, values in self.removed.arrays().items():
            if values.size:
                arrays[name] = arrays.get(name, 0) + np.tensordot(c, values, 1)
        return Parameters.from_arrays(arrays)


def resolve(request: Request) -> CellCovariates | None:
    """Make the term from the option `cell_covariates`, if that is given."""
    if request.options.cell_covariates is None:
        return None
    request.check_cell_count()
    rows, columns = request.labels["row"], request.labels["column"]
    variables, values = {}, {}
    for name, given in _by_name(request.options.cell_covariates).items():
        if isinstance(given, str) and given in BUILT_IN_CELL_COVARIATES:
            variables[name] = _built_in(given, rows, columns)
            values[name] = given if given == "symmetric" else variables[name].values
        else:
            variables[name] = cell_variable(
                f"cell_covariates {name!r}", given, rows, columns, check=request.check
            )
            values[name] = variables[name].as_given()
    request.values["cell_covariates"] = values
    if not variables:
        return None
    # Which pairs of a symmetric factor are redundant is no fault of the user's.
    symmetric = frozenset(name for name, given in values.items() if isinstance(given, str))
    return CellCovariates.of("cell_covariates", variables, request, symmetric)


def _by_name(given: Any) -> dict[str, Any]:
    """Return the source of each cell covariate by name. A file is named by its stem."""
    named = {}
    for each in given if isinstance(given, list | tuple) else [given]:
        if isinstance(each, str | os.PathLike):
            each = {Path(each).stem: each}
        elif is_sheet(each):
            each = {Path(dict(each)["path"]).stem: each}
        if not isinstance(each, Mapping):
            raise InputError(
                "cell_covariates must map a name to each covariate's values, as in {'distance': matrix}, "
                f"or be one or more of {', '.join(BUILT_IN_CELL_COVARIATES)}"
            )
        for name, source in each.items():
            if str(name) in named:
                raise InputError(f"cell_covariates has two named {str(name)!r}")
            named[str(name)] = source
    return named


def _built_in(name: str, rows: pd.Index, columns: pd.Index) -> CellVariable:
    """Make a built-in cell covariate: "uniform", "distance", "diagonal" or "symmetric"."""
    i, j = np.indices((len(rows), len(columns))) + 1.0
    if name == "uniform":
        return CellVariable(i * j)
    if len(rows) != len(columns):
        raise InputError(f"cell_covariates={name!r} needs a square table, not {len(rows)} x {len(columns)}")
    check_paired(f"cell_covariates={name!r}", rows, columns)
    if name == "distance":
        return CellVariable(np.abs(i - j))
    if name == "diagonal":
        return CellVariable((i == j) * 1.0)
    # Each pair of categories is a level, and the whole diagonal is the base.
    first, second = np.triu_indices(len(rows), 1)
    _check_size("cell_covariates", len(first), i.size)
    levels = np.zeros(i.shape)
    levels[first, second] = levels[second, first] = 1 + np.arange(len(first))
    return CellVariable(levels, ["", *(f"{x}:{y}" for x, y in zip(rows[first], rows[second], strict=True))])


def _check_size(option: str, count: int, cells: int) -> None:
    """Refuse cell covariates that have too many coefficients for a table of this many cells."""
    if count > MAX_COEFFICIENTS or count * cells > MAX_NUMBERS:
        raise InputError(
            f"{option} has {count:,} coefficients, counting each level of a factor; the limit for "
            f"{cells:,} cells is {min(MAX_COEFFICIENTS, MAX_NUMBERS // cells):,}"
        )


def _split(cells: np.ndarray, request: Request) -> tuple[Parameters, np.ndarray]:
    """Split values (j, n, m) into the intercepts and effects that fit the kept cells best, and the rest."""
    (count, n, m), (rows, columns), predictor = cells.shape, request.used_lines(), request.predictor()
    x, y = np.ix_(rows, columns)
    kept = request.kept[x, y]
    level = cells[:, request.kept].mean(axis=1) if kept.any() else np.zeros(count)
    centred = cells[:, x, y] - level[:, None, None]
    filled = _filled(np.where(kept, centred, 0), kept, predictor)
    of_rows, of_columns, used_rest = predictor.decomposed(filled)
    of_rows[:, :, 0] += level[:, None]
    part = Parameters.filled(0.0, count, len(rows), len(columns), 0)

    removed, rest = Parameters.filled(0.0, count, n, m, 0), np.zeros(cells.shape)
    removed.place(np.arange(count), rows, columns, predictor.with_effects(part, of_rows, of_columns))
    rest[:, x, y] = used_rest + np.where(np.isfinite(centred), centred - filled, 0)
    return removed.map(np.nan_to_num), rest


def _filled(cells: np.ndarray, kept: np.ndarray, predictor: Predictor) -> np.ndarray:
    """Impute, in place, each cell that is not kept from the intercepts and effects of the kept ones."""
    (n, m), (x, y) = predictor.shape, np.nonzero(~kept)
    if not 0 < len(x) <= _MAX_FREE_CELLS:
        return cells
    rows, columns = predictor.rows.basis.vectors[x], predictor.columns.basis.vectors[y]
    projector = (np.equal.outer(x, x) - rows @ rows.T / n) * (np.equal.outer(y, y) - columns @ columns.T / m)
    residuals = predictor.decomposed(cells)[2][:, x, y]
    cells[:, x, y] -= np.linalg.lstsq(projector, residuals.T, rcond=1e-11)[0].T
    return cells
