"""Compute users' metrics, which are functions from fits, given as plain arrays, to a number for each."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.options import Options
from gslfast.common.user_code import user_file
from gslfast.measures.fits import Fits
from gslfast.model.distributions import is_probabilities, normalised, smoothed
from gslfast.model.masks import kept_mask
from gslfast.model.model import Model
from gslfast.model.preparation import kept_cells, prepare_stack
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
        self.k = k
        self._tables = tables
        self._compute = compute

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in ARRAYS:
            raise AttributeError(f"fits has no {name!r}; it has k, {', '.join(ARRAYS)}")
        values = self._compute(name).view()
        values.flags.writeable = False  # or one metric could change what the next sees
        setattr(self, name, values)
        return values

    def __len__(self) -> int:
        return self._tables

    def __getitem__(self, tables: Any) -> "FitArrays":
        chosen = np.atleast_1d(np.arange(len(self))[tables])
        return FitArrays(len(chosen), self.k, lambda name: getattr(self, name)[chosen])

    def __repr__(self) -> str:
        return f"<{len(self):,} fits at k = {self.k}, with {', '.join(ARRAYS)}>"

    @classmethod
    def joined(cls, parts: list["FitArrays"]) -> "FitArrays":
        """Put the fits of several parts one after another."""

        def compute(name: str) -> np.ndarray:
            return np.concatenate([getattr(part, name) for part in parts])

        return cls(sum(map(len, parts)), parts[0].k, compute)

    @classmethod
    def of_stack(
        cls, stack: np.ndarray, truth: np.ndarray, k: int, options: Options, fits: Fits
    ) -> "FitArrays":
        """Wrap the measured fits of sampled tables."""
        scores = cache(lambda: _scores(stack, k, options, fits))

        def compute(name: str) -> np.ndarray:
            if name in ("p", "total"):
                return _table_array(name, stack, kept_cells(stack.shape, options), options)
            if name == "q":
                return np.exp(fitted_log_q(options, fits))
            return truth if name == "truth" else scores()[name]

        return cls(len(stack), k, compute)

    @classmethod
    def of_fit(cls, fit: Any) -> "FitArrays":
        """Wrap the `Fit` of a user's table."""

        def compute(name: str) -> np.ndarray:
            shape = (1, *fit.table.shape)
            if name in ("p", "total"):
                return _table_array(
                    name, np.asarray(fit.table)[None], kept_mask(fit.excluded, shape), fit.options
                )
            if name == "truth":
                return np.broadcast_to(np.nan, shape)
            return (fit.joint() if name == "q" else getattr(fit, name)).to_numpy()[None]

        return cls(1, fit.k, compute)


def fitted_log_q(options: Options, fits: Fits) -> np.ndarray:
    """Compute log Q of each fit. Q is 0 in excluded cells and empty lines, and NaN for a failed fit."""
    parameters = fits.parameters
    shape = (parameters.a.shape[1], parameters.b.shape[1])
    log_q = Model.of(shape, parameters.k, options).log_q(parameters)
    log_q[np.isnan(log_q) | ~kept_cells(log_q.shape, options)] = -np.inf
    if options.likelihood != "poisson":  # its means need not have the table's total
        with np.errstate(invalid="ignore"):
            log_q -= np.logaddexp.reduce(log_q.reshape(len(log_q), -1), axis=1)[:, None, None]
    log_q[fits.columns["status"] == "failed"] = np.nan
    return log_q


def _table_array(name: str, stack: np.ndarray, kept: np.ndarray, options: Options) -> np.ndarray:
    counts = stack * kept
    if name == "total":
        totals = counts.sum(axis=(1, 2))
        return np.where(is_probabilities(totals), 1.0, totals)
    with np.errstate(invalid="ignore"):
        return smoothed(normalised(counts), kept, options.smoothing)


def _scores(stack: np.ndarray, k: int, options: Options, fits: Fits) -> dict[str, np.ndarray]:
    """Compute f, g, alpha, beta and phi of each table, as a `Fit` has them."""
    from gslfast.result.labelling import reported  # which is slow to import

    tables, n, m = stack.shape
    shapes = {"f": (n, k), "g": (m, k), "alpha": (n,), "beta": (m,), "phi": (k,)}
    scores = {name: np.full((tables, *shape), np.nan) for name, shape in shapes.items()}
    for block, parameters in fits.fitted_blocks(prepare_stack(stack, k, options)):
        arrays = reported(parameters, block, stack, k, options)
        for name, values in scores.items():
            values[block.tables] = arrays[name]
    return scores


@dataclass(frozen=True)
class Metric:
    """One function of a user's file of metrics."""

    name: str
    function: Callable[[FitArrays], Any]
    path: str

    @property
    def place(self) -> str:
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
            cases.add((min(point.k, 50), *((n, m) if point.is_sampled and cells < 1e5 else _TRIAL_SHAPE)))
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
    rng = np.random.default_rng(0)
    shapes = {"f": (n, k), "g": (m, k), "alpha": (n,), "beta": (m,)}
    arrays = {name: rng.normal(0, 0.3, (_TRIAL_TABLES, *shape)) for name, shape in shapes.items()}
    arrays["phi"] = np.sort((arrays["f"] ** 2).mean(axis=1))[:, ::-1]
    arrays["total"] = np.full(_TRIAL_TABLES, 1000.0)
    arrays["q"] = normalised(np.exp(arrays["f"] @ arrays["g"].mT))
    for name in ("p", "truth"):
        arrays[name] = normalised(arrays["q"] * rng.gamma(50, size=arrays["q"].shape))
    return FitArrays(_TRIAL_TABLES, k, arrays.__getitem__)
