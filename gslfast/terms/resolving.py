"""The terms that the options ask for: checked, with factors as indicators, and without what is redundant."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gslfast.errors import InputError, InputWarning
from gslfast.model.masks import excluded_cells
from gslfast.model.terms import REDUNDANT, Side, Terms
from gslfast.options import BUILT_IN_CELL_COVARIATES, Options
from gslfast.tables.aligning import cell_numbers, is_sheet, line_variables
from gslfast.tables.labels import check_paired
from gslfast.tables.table import Table
from gslfast.tables.variables import Variables
from gslfast.text import some_of

MAX_COLUMNS = 5_000  # of covariates, or of features, on one side
MAX_NUMBERS = 250_000_000  # in those columns, or in the terms that have a value for each cell


def with_terms(
    options: Options, table: Table | tuple[Any, Any], excluded: Any = None, *, check: bool = True
) -> Options:
    """The options, with `terms` for this table, or for all tables with these two sizes or sets of labels.

    Paths and names give way to the values themselves. `excluded` is (cells, 2), and by default `exclude`.
    A saved fit turns `check` off, so that it opens even if a new fit would refuse its factors.
    """
    if not options.asks_for_terms:
        return options
    if isinstance(table, Table):
        labels, shape = (table.rows, table.columns), table.shape
    else:
        rows, columns = (each if isinstance(each, pd.Index) else pd.RangeIndex(each) for each in table)
        labels, shape = (rows, columns), (len(rows), len(columns))
    if excluded is None:
        excluded = excluded_cells(options.exclude if np.ndim(options.exclude) < 3 else None, shape)
    used, values, sides = _used_lines(table if isinstance(table, Table) else shape, excluded), {}, []
    for side, own_labels, own_used in zip(("row", "column"), labels, used, strict=True):
        for option in (f"{side}_covariates", f"{side}_features"):
            if (given := getattr(options, option)) is not None:
                annotations = getattr(table, f"{side}_annotations", None)
                values[option] = line_variables(
                    option, given, own_labels, side, annotations, check=check
                ).frame
        sides.append(_side(side, values, own_used))
    terms = Terms(*(_sharing_features(*sides) if options.equal_scores else sides))
    if options.offset is not None or options.cell_covariates is not None:
        if shape[0] * shape[1] > MAX_NUMBERS // 10:
            raise InputError(f"an offset or cell covariates take tables of up to {MAX_NUMBERS // 10:,} cells")
        kept = np.outer(*used)
        kept[tuple(excluded.T)] = False
    if options.offset is not None:
        values["offset"] = cell_numbers("offset", options.offset, *labels)
        terms = replace(terms, offset=_finite_cells("offset", values["offset"], kept, labels))
    if options.cell_covariates is not None:
        values["cell_covariates"] = named = _cell_covariates(options.cell_covariates, *labels)
        finite = {
            name: _finite_cells(f"cell_covariates {name!r}", each, kept, labels)
            for name, each in named.items()
        }
        terms = _with_cell_covariates(terms, finite, kept)
    return options.resolved(terms, **values)


def _cell_covariates(given: Any, rows: pd.Index, columns: pd.Index) -> dict[str, np.ndarray]:
    """Return the values of each cell covariate by name. A file is named by its stem."""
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
        for name, values in each.items():
            if str(name) in named:
                raise InputError(f"cell_covariates has two named {str(name)!r}")
            if isinstance(values, str) and values in BUILT_IN_CELL_COVARIATES:
                values = _built_in(values, rows, columns)
            named[str(name)] = cell_numbers(f"cell_covariates {str(name)!r}", values, rows, columns)
    return named


def _built_in(name: str, rows: pd.Index, columns: pd.Index) -> np.ndarray:
    i, j = np.ogrid[1 : len(rows) + 1, 1 : len(columns) + 1]
    if name == "uniform":
        return i * j
    if len(rows) != len(columns):
        raise InputError(f"cell_covariates={name!r} needs a square table, not {len(rows)} x {len(columns)}")
    check_paired(f"cell_covariates={name!r}", rows, columns)
    return np.abs(i - j) if name == "distance" else i == j


def _used_lines(table: Table | tuple[int, int], excluded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not isinstance(table, Table):
        return np.ones(table[0], bool), np.ones(table[1], bool)
    filled = table.values > 0
    lost = excluded[np.asarray(filled[tuple(excluded.T)])] if len(excluded) else excluded
    rows, columns = (
        filled.sum(axis=1 - axis) > np.bincount(lost[:, axis], minlength=table.shape[axis]) for axis in (0, 1)
    )
    return rows, columns


def _side(side: str, values: dict[str, pd.DataFrame], used: np.ndarray) -> Side:
    found = Side.plain(len(used))
    if (frame := values.get(option := f"{side}_covariates")) is not None:
        covariates, names = _independent_columns(option, frame, found.covariates, used)
        levels = _levels(frame, used)
        flags = np.column_stack([found.levels, *levels.values()])
        found = Side(covariates, None, flags, names, level_names=tuple(levels))
    if (frame := values.get(option := f"{side}_features")) is not None:
        features, names = _independent_columns(option, frame, found.covariates, used)
        found = replace(found, features=features, feature_names=names)
    return found


def _independent_columns(
    option: str, frame: pd.DataFrame, earlier: np.ndarray, used: np.ndarray
) -> tuple[np.ndarray, tuple[str, ...]]:
    count = sum(len(dtype.categories) - 1 if dtype != np.float64 else 1 for dtype in frame.dtypes)
    if count > MAX_COLUMNS or count * len(frame) > MAX_NUMBERS:
        raise InputError(
            f"{option} has {count:,} columns, counting each level of a factor; the limit for "
            f"{len(frame):,} lines is {min(MAX_COLUMNS, MAX_NUMBERS // len(frame)):,}"
        )
    columns, names = Variables(frame).design(), Variables(frame).design_names
    whole = np.hstack([np.ones((used.sum(), 1)), earlier[used], columns[used]])
    own = _is_new(whole, np.linalg.norm(whole, axis=0))[1 + earlier.shape[1] :]
    single = [
        name for name, dtype in frame.dtypes.items() if dtype != np.float64 and len(dtype.categories) < 2
    ]
    _warn_of_redundant(option, single + [name for name, new in zip(names, own, strict=True) if not new])
    return columns[:, own], tuple(name for name, new in zip(names, own, strict=True) if new)


def _is_new(columns: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Whether each column has a part, not negligible beside its length, that the earlier ones lack."""
    if len(columns) > 4 * columns.shape[1]:
        columns = np.asarray(np.linalg.qr(columns, mode="r"))
    basis, new = np.zeros((min(columns.shape), len(columns))), np.zeros(columns.shape[1], bool)
    for number, column in enumerate(columns.T):
        earlier = basis[: new.sum()]
        for _ in range(2):  # Gram-Schmidt keeps its digits if done twice
            column = column - earlier @ column @ earlier
        if (size := np.linalg.norm(column)) > REDUNDANT * lengths[number]:
            basis[len(earlier)], new[number] = column / size, True
    return new


def _levels(frame: pd.DataFrame, used: np.ndarray) -> dict[str, np.ndarray]:
    levels: dict[str, np.ndarray] = {}
    for name, column in frame.items():
        values = column.to_numpy() if column.dtype == np.float64 else column.cat.codes.to_numpy()
        distinct = np.unique(values[used])
        if column.dtype != np.float64:
            levels |= {f"{name}[{column.cat.categories[code]}]": values == code for code in distinct}
        elif len(distinct) == 2:
            levels |= {f"{name}[{value:g}]": values == value for value in distinct}
    return levels


def _sharing_features(rows: Side, columns: Side) -> tuple[Side, Side]:
    if rows.features is None or columns.features is None:
        given = columns if rows.features is None else rows
        rows, columns = (
            replace(side, features=given.features, feature_names=given.feature_names)
            for side in (rows, columns)
        )
    elif not np.array_equal(rows.features, columns.features):
        raise InputError("equal_scores has one set of scores: give row_features or column_features, not both")
    return rows, columns


def _finite_cells(
    option: str, values: np.ndarray, kept: np.ndarray, labels: tuple[pd.Index, pd.Index]
) -> np.ndarray:
    """A cell that is not fitted may lack a value."""
    lacking = ~np.isfinite(values)
    for row, column in np.argwhere(lacking & kept)[:1]:
        raise InputError(
            f"{option} is {values[row, column]} in row {some_of([labels[0][row]])}, column "
            f"{some_of([labels[1][column]])}; give a finite number, or exclude that cell"
        )
    return np.where(lacking, 0.0, values)


def _with_cell_covariates(terms: Terms, named: dict[str, np.ndarray], kept: np.ndarray) -> Terms:
    if not named:
        return terms
    cells = np.dstack(list(named.values()))
    fitted = (
        cells * kept[:, :, None]
    )  # so that no rounding error of the other cells counts as a part of its own
    own = _is_new(_interactions(terms, fitted, kept)[kept], np.linalg.norm(cells[kept], axis=0))
    names = np.array(list(named), object)
    _warn_of_redundant("cell_covariates", names[~own].tolist())
    return replace(terms, cells=cells[:, :, own], cell_names=tuple(names[own])) if own.any() else terms


def _interactions(terms: Terms, cells: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """What the intercepts and the row and column covariates leave of `cells` (n, m, j), on the kept cells."""
    (n, m), rows, columns = terms.shape, terms.rows.basis.vectors, terms.columns.basis.vectors

    residuals, (x, y) = terms.decomposed(cells)[2], np.nonzero(~kept)
    if not 0 < len(x) <= 2_000:
        return residuals
    # A cell that is left out is free to take the value that leaves least.
    projector = (np.equal.outer(x, x) - rows[x] @ rows[x].T / n) * (
        np.equal.outer(y, y) - columns[y] @ columns[y].T / m
    )
    filled = cells.copy()
    filled[x, y] -= np.linalg.lstsq(projector, residuals[x, y], rcond=1e-11)[0]
    return terms.decomposed(filled)[2]


def _warn_of_redundant(option: str, names: list[str]) -> None:
    if names:
        message = (
            f"left out of {option}, as the intercepts and earlier terms already hold them: {some_of(names)}"
        )
        warnings.warn(message, InputWarning, stacklevel=2)
