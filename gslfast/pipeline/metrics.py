"""Compute users' metrics, which are functions from fits, given as plain arrays, to a number for each."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.user_code import user_file
from gslfast.model.distributions import normalised
from gslfast.pipeline.points import GridPoint

ARRAYS = ("p", "q", "truth", "total", "f", "g", "alpha", "beta", "phi")
_TRIAL_SHAPE = (40, 40)  # for a user's table, and for a sampled one that is large
_TRIAL_TABLES = 53  # which is unlikely to be n, m or k
_MOST_TRIALS = 20


class FitArrays:
    """Fits of one shape and k, with tables on the first axis. An array is computed when it is first used."""

    p: np.ndarray  # (tables, n, m): the table as it was fitted: smoothed, 0 in excluded cells, summing to 1
    q: np.ndarray  # its fit
    truth: np.ndarray  # the distribution that the table was drawn from; NaN for a user's table
    total: np.ndarray  # (tables,): N, the sum of the kept cells; 1 for a distribution
    f: np.ndarray  # (tables, n, k), gauged; NaN in an empty row
    g: np.ndarray  # (tables, m, k)
    alpha: np.ndarray  # (tables, n)
    beta: np.ndarray  # (tables, m)
    phi: np.ndarray  # (tables, k)

    def __init__(self, tables: int, k: int, compute: Callable[[str], np.ndarray]) -> None:
        """Describe the fits of `tables` tables, whose arrays `compute` makes by name."""
        self.k = k
        self._tables = tables
        self._compute = compute

    def __getattr__(self, name: str) -> np.ndarray:
        """Compute an array on its first use, and cache it read-only."""
        if name not in ARRAYS:
            raise AttributeError(f"fits has no {name!r}; it has k, {', '.join(ARRAYS)}")
        values = self._compute(name).view()
        values.flags.writeable = False  # or one metric could change what the next sees
        setattr(self, name, values)
        return values

    def __len__(self) -> int:
        return self._tables

    def __getitem__(self, tables: Any) -> "FitArrays":
        """Select some of the fits by an index, a slice or a mask."""
        chosen = np.atleast_1d(np.arange(len(self))[tables])
        return FitArrays(len(chosen), self.k, lambda name: getattr(self, name)[chosen])

    def __repr__(self) -> str:
        return f"<{len(self):,} fits at k = {self.k}, with {', '.join(ARRAYS)}>"

    @classmethod
    def joined(cls, parts: list["FitArrays"]) -> "FitArrays":
        """Concatenate several `FitArrays` along the axis of tables."""

        def compute(name: str) -> np.ndarray:
            """Concatenate the parts' arrays of this name."""
            return np.concatenate([getattr(part, name) for part in parts])

        return cls(sum(map(len, parts)), parts[0].k, compute)


@dataclass(frozen=True)
class Metric:
    """One function of a user's file of metrics."""

    name: str
    function: Callable[[FitArrays], Any]
    path: str

    @property
    def place(self) -> str:
        """Return the file and the line that define the metric."""
        return f"{self.path}, line {inspect.unwrap(self.function).__code__.co_firstlineno}"

    def values(self, fits: FitArrays) -> np.ndarray:
        """Compute the metric of each fit. Any mistake is an `InputError` with the file and line."""
        try:
            with np.errstate(all="ignore"), user_file(self.path).running():
                values = np.asarray(self.function(fits))
        except InputError as error:
            raise InputError(f"{error} (in the metric {self.name})") from None
        if values.dtype.kind not in "biuf" or values.shape != (len(fits),):
            raise InputError(f"{self.place}: the metric {self.name} must give one number for each table")
        return values.astype(float)

    def try_out(self, points: list[GridPoint]) -> None:
        """Refuse a metric that fails on made-up fits of every shape and k, before any real one is solved."""
        cases = set()
        for point in points:
            n, m, cells = point.size
            shape = (n, m) if point.is_sampled and cells < 1e5 else _TRIAL_SHAPE
            cases.add((min(point.k, 50), *shape))
        errors = []
        for case in sorted(cases, reverse=True)[:_MOST_TRIALS]:
            try:
                self.values(_made_up(*case))
                return
            except InputError as error:
                errors.append(error)
        if errors:
            raise errors[0]


def load_metrics(paths: Iterable[str]) -> list[Metric]:
    """List each function that these files define, unless its name begins with `_`."""
    metrics = []
    for path in paths:
        module = user_file(path).module
        functions = {name: value for name, value in vars(module).items() if _is_defined_in(module, value)}
        own = [Metric(name, value, path) for name, value in functions.items() if not name.startswith("_")]
        if not own:
            raise InputError(f"{path} defines no function whose name has no leading _")
        metrics += own
    return metrics


def _is_defined_in(module: Any, value: Any) -> bool:
    """Say whether a value is a function that this module defines, rather than imports."""
    is_function = callable(value) and inspect.isfunction(inspect.unwrap(value))
    return is_function and value.__module__ == module.__name__


def metric_columns(metrics: list[Metric], fits: FitArrays, is_fitted: np.ndarray) -> dict[str, np.ndarray]:
    """Compute a column for each metric, and `warnings`. A metric that raises is null for that table alone."""
    warnings = np.full(len(fits), None)
    columns = {"warnings": warnings}
    tables = np.flatnonzero(is_fitted)
    if not len(tables):
        return columns
    fitted = fits if is_fitted.all() else fits[tables]
    for metric in metrics:
        values = columns[metric.name] = np.full(len(fits), np.nan)
        try:
            values[tables] = metric.values(fitted)
        except InputError:
            for table in tables:
                try:
                    values[table] = metric.values(fits[table])[0]
                except InputError as error:
                    warnings[table] = f"{warnings[table]}\n{error}" if warnings[table] else str(error)
    return columns


def _made_up(k: int, n: int, m: int) -> FitArrays:
    """Make up random fits of n×m tables, on which a metric can be tried."""
    rng = np.random.default_rng(0)
    shapes = {"f": (n, k), "g": (m, k), "alpha": (n,), "beta": (m,)}
    arrays = {name: rng.normal(0, 0.3, (_TRIAL_TABLES, *shape)) for name, shape in shapes.items()}
    arrays["phi"] = np.sort((arrays["f"] ** 2).mean(axis=1))[:, ::-1]
    arrays["total"] = np.full(_TRIAL_TABLES, 1000.0)
    arrays["q"] = normalised(np.exp(arrays["f"] @ arrays["g"].mT))
    for name in ("p", "truth"):
        arrays[name] = normalised(arrays["q"] * rng.gamma(50, size=arrays["q"].shape))
    return FitArrays(_TRIAL_TABLES, k, arrays.__getitem__)
