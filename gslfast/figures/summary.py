"""Select and group the rows of a run's summary, one for each grid point, for the figures that show them."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gslfast.common.text import elided
from gslfast.figures.style import literal

ZERO = 1e-12  # a smaller divergence is rounding
_NAMED_BY_VALUE = ("table", "family", "solver", "shapes", "experiment")


@dataclass(frozen=True)
class GridRow:
    """One grid point of the summary."""

    number: int  # of its row in summary.parquet
    position: dict[str, Any]  # its value on each axis that applies to it
    solver_axes: list[str]  # the axes that change how it is solved, and not what
    values: dict[str, float]  # its counts, and statistics such as kl_median
    setting: str = ""  # of its solver, where the best one has been chosen

    @property
    def is_gsl(self) -> bool:
        """Say whether this grid point was fitted by the default solver, gsl."""
        return self.position["solver"] == "gsl"

    def has(self, measure: str) -> bool:
        """Say whether the summary has statistics of this name."""
        return f"{measure}_median" in self.values

    def band(self, measure: str, statistic: str = "median") -> list[float]:
        """Return the median between the quartiles, or the mean with a standard error on each side."""
        names = ("q25", "median", "q75") if statistic == "median" else ("se", "mean")
        values = [self.values.get(f"{measure}_{name}", math.nan) for name in names]
        if statistic == "mean":
            error, mean = values
            values = [mean - error, mean, mean + error]
        is_divergence = "kl" in measure.split("_")
        return [0.0 if is_divergence and abs(each) < ZERO else each for each in values]


@dataclass(frozen=True)
class Summary:
    """Some grid points of the summary, in its order."""

    rows: list[GridRow]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Summary":
        """Read the table that `summarise` writes for the figures."""
        rows = []
        for number, values in enumerate(frame.to_dict("records")):
            position, solver_axes = (json.loads(values.pop(name)) for name in ("position", "solver_axes"))
            rows.append(GridRow(number, position, solver_axes, values))
        return cls(rows)

    def __iter__(self) -> Iterator[GridRow]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def only(self, is_wanted: Callable[[GridRow], Any]) -> "Summary":
        """Keep the rows that pass a test."""
        return Summary(list(filter(is_wanted, self.rows)))

    def shared_with(self, other: "Summary") -> "Summary":
        """Keep the rows that the other summary has too."""
        numbers = {row.number for row in other}
        return self.only(lambda row: row.number in numbers)

    def of_experiment(self, name: str | None) -> "Summary":
        """Keep the rows of one experiment, or all of them."""
        return self if name is None else self.where({"experiment": [name]})

    def where(self, wanted: dict[str, list[Any]]) -> "Summary":
        """Keep the rows with these values. A key of one solver or family does not exclude the others."""

        def is_wanted(row: GridRow) -> bool:
            """Say whether a row has a wanted value on each axis that applies to it.

            A row that lacks a wanted table, family, solver, shape or experiment altogether is refused.
            """
            if any(axis in wanted and axis not in row.position for axis in _NAMED_BY_VALUE):
                return False
            return all(row.position[axis] in wanted[axis] for axis in wanted.keys() & row.position)

        return self.only(is_wanted)

    def total(self, count: str) -> int:
        """Add up a count, such as `failed`."""
        return int(sum(row.values[count] for row in self))

    def medians(self, measure: str) -> np.ndarray:
        """List the finite medians of a measure."""
        medians = np.array([row.band(measure)[1] for row in self])
        return medians[np.isfinite(medians)]

    def count(self, axis: str) -> int:
        """Count the different values on an axis."""
        return len({row.position[axis] for row in self if axis in row.position})

    def is_shared(self, axis: str) -> bool:
        """Say whether an axis applies to every row, unlike the key of one family or solver."""
        return all(axis in row.position for row in self)

    def varied(self, placed: Iterable[str] = ()) -> list[str]:
        """List the axes that, beside those `placed`, are needed to tell the rows apart."""
        chosen = list(placed)
        axes = ["table", "experiment", "family", "solver", *(axis for row in self for axis in row.position)]
        axes = [axis for axis in dict.fromkeys(axes) if self.count(axis) > 1]
        is_one_side_enough = max(self.count("rows"), self.count("columns")) == self.count("shapes")
        if is_one_side_enough or {"rows", "columns"} & set(chosen):
            axes = [axis for axis in axes if axis != "shapes"]
        needed = []
        for axis in axes:
            if len(self._split([*chosen, axis])) > len(self._split(chosen)):
                chosen.append(axis)
                needed.append(axis)
        return needed

    def groups(self, axes: list[str]) -> dict[str, "Summary"]:
        """Split the rows by their values on these axes, with gsl first. Equal labels are numbered."""
        parts = self._split(axes)
        if "solver" in axes:
            parts.sort(key=lambda rows: not rows[0].is_gsl)
        groups: dict[str, Summary] = {}
        for rows in parts:
            label = ", ".join(_named(axis, rows[0]) for axis in axes if axis in rows[0].position)
            groups[f"{label} ({len(groups) + 1})" if label in groups else label] = Summary(rows)
        return groups

    def at_best_settings(self, shown: Collection[str | None] = ()) -> "Summary":
        """Keep only each solver's best setting on the axes that are not `shown`, if solvers are compared."""
        if self.count("solver") < 2:
            return self
        kept = []
        for rows in self._split(["experiment", "solver"]):
            own = Summary(rows)
            axes = [axis for axis in rows[0].solver_axes if own.count(axis) > 1]
            hidden = [axis for axis in axes if axis not in shown]
            for rivals in own._split([axis for axis in axes if axis in shown]):
                best = min(Summary(rivals)._split(hidden), key=_shortfall)
                setting = ", ".join(_named(axis, best[0]) for axis in hidden) if hidden == axes else ""
                for row in best:
                    position = {axis: value for axis, value in row.position.items() if axis not in hidden}
                    kept.append(replace(row, position=position, setting=setting))
        return Summary(sorted(kept, key=lambda row: row.number))

    def _split(self, axes: list[str]) -> list[list[GridRow]]:
        """Group the rows that have the same values on these axes."""
        parts = defaultdict(list)
        for row in self:
            setting = row.setting if "solver" in axes else None
            parts[setting, *map(row.position.get, axes)].append(row)
        return list(parts.values())


def _shortfall(rows: list[GridRow]) -> tuple[float, float]:
    """Return a sort key for a solver's setting: its share of failed fits, then its mean log excess KL."""
    own = Summary(rows)
    excess = own.medians("excess_kl")
    mean_log = float(np.log(np.maximum(excess, ZERO)).mean()) if len(excess) else math.inf
    return round(own.total("failed") / own.total("replicates"), 1), mean_log


def _named(axis: str, row: GridRow) -> str:
    """Write a row's value on an axis for a legend, such as `k = 2` or `adam (learning_rate = 0.1)`."""
    text = value_text(row.position[axis])
    if axis == "solver" and row.setting:
        return f"{text} ({row.setting})"
    return text if axis in _NAMED_BY_VALUE else f"{literal(axis)} = {text}"


def value_text(value: Any) -> str:
    """Write a value of an axis as a figure shows it."""
    if type(value) is int:
        return f"{value:,}"
    if type(value) is float:
        return f"{value:g}"
    return "none" if value is None else literal(elided(value, 40))
