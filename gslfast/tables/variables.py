"""Hold covariates as numbers and factors, and refuse the factors that would give a wrong model."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gslfast.common.errors import InputError
from gslfast.common.text import some_of
from gslfast.tables.formats.grid import intern
from gslfast.tables.labels import spelling_variants
from gslfast.tables.messages import warn

_FEW_LINES = 10  # in fewer, a real factor may well have most of its levels on one line each


@dataclass(frozen=True, eq=False)
class Variables:
    """Hold the covariates or features of a table's rows, or of its columns, in the table's order."""

    frame: pd.DataFrame  # indexed by the table's labels; a column is float64, or categorical for a factor

    @cached_property
    def levels(self) -> dict[str, list[Any] | None]:
        """Return each variable's levels, with the base first, or None for a variable that is a number."""
        return {
            name: list(dtype.categories) if is_factor(dtype) else None
            for name, dtype in self.frame.dtypes.items()
        }

    @property
    def design_names(self) -> list[str]:
        """Name the design's columns: `name` for a number, and `name[level]` for each level but the base."""
        return [each for name, levels in self.levels.items() for each in _design_names(name, levels)]

    def design(self) -> np.ndarray:
        """Build the design matrix, with a column for each number and an indicator for each later level."""
        if not any(map(is_factor, self.frame.dtypes)):
            return self.frame.to_numpy()
        blocks = []
        for _, column in self.frame.items():
            if is_factor(column.dtype):
                blocks.append(_indicators(column.cat.codes.to_numpy(), len(column.cat.categories)))
            else:
                blocks.append(column.to_numpy()[:, None])
        return np.hstack(blocks, dtype=np.float64)

    def check_complete(self, option: str) -> None:
        """Refuse a variable that is missing or infinite on some line."""
        if faults := missing_values(self.frame):
            first = next(iter(faults))
            raise InputError(f"{option} {first!r} {faults[first]}")

    def check_names(self, option: str) -> None:
        """Refuse two variables, or a variable and a level of a factor, that would have one name."""
        names = Counter(self.frame.columns)
        for name, dtype in self.frame.dtypes.items():
            if is_factor(dtype):
                names.update(f"{name}[{level}]" for level in dtype.categories)
        if repeated := [name for name, count in names.items() if count > 1]:
            raise InputError(
                f"{option} has two columns named {some_of(repeated)}, counting each level of a factor as "
                "NAME[LEVEL]; rename one"
            )


@dataclass(frozen=True, eq=False)
class CellVariable:
    """Hold a number, or a level of a factor, for each cell of a table, in the table's order."""

    values: np.ndarray  # (n, m): floats, or a factor's positions in `levels`; NaN where a cell has no value
    levels: list[str] | None = None  # sorted, so that the first is the base; None for numbers

    def design_names(self, name: str) -> list[str]:
        """Name the design's layers: `name` for numbers, and `name[level]` for each level but the base."""
        return _design_names(name, self.levels)

    def design(self) -> np.ndarray:
        """Build an (n, m, j) array of the numbers, or of an indicator for each later level. NaN stays NaN."""
        if self.levels is None:
            return self.values[:, :, None]
        indicators = _indicators(self.values, len(self.levels))
        return np.where(np.isnan(self.values)[:, :, None], np.nan, indicators)

    def as_given(self) -> np.ndarray:
        """Return the (n, m) array of numbers, or of text with "" for no value, that gives this variable."""
        if self.levels is None:
            return self.values
        positions = np.nan_to_num(self.values, nan=len(self.levels)).astype(int)
        return np.array([*self.levels, ""])[positions]


def is_factor(dtype: Any) -> bool:
    """Say whether a column of this type is a factor."""
    return isinstance(dtype, pd.CategoricalDtype)


def as_variable(column: pd.Series, description: str) -> np.ndarray | pd.Categorical:
    """Convert a column to floats or, if it is categorical or text, to a factor. Text is sorted."""
    if is_factor(column.dtype):
        return column.array.remove_unused_categories()
    column = column.infer_objects()
    if column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)
    if column.dtype.kind in "cmM":
        raise InputError(f"{description} must hold real numbers or text, not {column.dtype}")
    text = column.map(str, na_action="ignore")
    return pd.Categorical(text.mask(text == ""))


def missing_values(frame: pd.DataFrame) -> dict[str, str]:
    """Say, by name and as the end of a sentence, where each variable is missing or infinite."""
    if any(map(is_factor, frame.dtypes)):
        is_missing = (frame.isna() | frame.isin([np.inf, -np.inf])).to_numpy()
    else:
        is_missing = ~np.isfinite(frame.to_numpy())
    faults = {}
    for number in np.flatnonzero(is_missing.any(axis=0)):
        name = frame.columns[number]
        faults[name] = f"is missing or infinite for {some_of(frame.index[is_missing[:, number]])}"
    return faults


def factor_fault(name: str, factor: pd.Categorical, declared: Collection[str], noun: str) -> str | None:
    """Say, as the end of a sentence, why a factor would give a wrong model, or return None.

    A level for each `noun` (row, column or cell) is always a fault. Levels that differ only in case or
    spacing, are numbers with a unit or mostly occur once are a fault unless the user `declared` the factor.
    """
    levels = factor.categories
    if len(levels) == len(factor) > 1:
        fault = (
            f"has a level for each {noun} ({some_of(levels, 3)}), as an id has, "
            "which would fit every count exactly"
        )
        if pd.to_numeric(levels.map(str), errors="coerce").notna().all():
            fault += "; if it is a number that is stored as text, give factors=[] or convert it"
        return fault
    if name in declared:
        return None
    if variants := spelling_variants(levels):
        return (
            f"has the levels {some_of(variants)}, which differ only in case or spacing; "
            f"spell them alike or, if they do differ, give factors={[*declared, name]}"
        )
    if len(levels) > 2 and (suffix := _common_unit(name, levels)):
        return (
            f"holds numbers with the unit {suffix!r} ({some_of(levels, 3)}); remove the unit or, "
            f"if it is a factor, give factors={[*declared, name]}"
        )
    single_levels = np.count_nonzero(factor.value_counts() == 1)
    if len(factor) >= _FEW_LINES and single_levels > len(factor) * 2 / 3:
        return (
            f"has a level of its own for nearly each {noun} ({some_of(levels, 3)}), as an id or a "
            f"remark has; if it is a factor, give factors={[*declared, name]}"
        )
    return None


def stray_text_fault(name: str, column: pd.Series, used: np.ndarray | slice) -> str | None:
    """Say, as the end of a sentence, that a column holds numbers and a stray word, or return None.

    `used` picks the lines that the table has. A likely factor, such as 1, 2, X, only gets a warning.
    """
    column = column.infer_objects()
    if is_factor(column.dtype) or column.dtype.kind != "O":
        return None
    places, distinct = column.factorize()
    words, [codes] = intern([pa.array([*map(str, distinct), ""], pa.string())])
    is_number = words.is_number[codes][places]
    is_stray = ~is_number & (codes != 0)[places]
    numbers = words.rough_numbers(codes[words.is_number[codes]])
    if len(numbers) < 2 or not is_stray.any():
        return None
    stray = column[is_stray]
    owners = "a line without a label" if pd.isna(stray.index[0]) else some_of(stray.index)
    mixture = f"holds numbers, but {stray.iloc[0]!r} for {owners}"
    if is_stray[used].sum() > is_number[used].sum():
        return None
    if len(numbers) == 2 and (numbers == numbers.round()).all() and is_stray[used].any():
        warn(f"{mixture}, so it is taken for a factor")
        return None
    return f"{mixture}; correct that or, if it is a factor, give factors={[name]} or make it categorical"


def _common_unit(name: str, levels: pd.Index) -> str | None:
    """Return the unit that follows a number in every level, if it is a sign or the name has it: `dose_mg`."""
    units = {re.sub(r"[-−]?\d[\d.,]*", "", str(level), count=1).strip() for level in levels}
    if len(units) > 1:
        return None
    [unit] = units
    is_sign = unit == "%" or (len(unit) == 1 and unicodedata.category(unit) == "Sc")  # of a currency
    ends_name = unit.casefold() in re.split(r"[\s_()\[\]]+", name.casefold())[1:]
    follows_number = all(str(level).endswith(unit) for level in levels)
    return unit if is_sign or (ends_name and follows_number) else None


def _design_names(name: str, levels: list[Any] | None) -> list[str]:
    """Name a variable's columns in the design: itself, or each of its levels but the first."""
    if levels is None:
        return [name]
    return [f"{name}[{level}]" for level in levels[1:]]


def _indicators(positions: np.ndarray, level_count: int) -> np.ndarray:
    """Turn positions of levels into a last axis of indicators, one for each level but the first."""
    return positions[..., None] == np.arange(1, level_count)
