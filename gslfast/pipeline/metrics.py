"""Users' metrics: functions from fits to a number for each."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gslfast.errors import InputError
from gslfast.pipeline.fit_arrays import FitArrays
from gslfast.pipeline.points import GridPoint
from gslfast.user_code import USER_ERRORS, load_file, located

_TRIAL_SHAPE = (40, 40)  # for a user's table, and for a sampled one that is large
_MOST_TRIALS = 20


@dataclass(frozen=True)
class Metric:
    name: str
    function: Callable[[FitArrays], Any]
    path: str

    @property
    def place(self) -> str:
        return f"{self.path}, line {inspect.unwrap(self.function).__code__.co_firstlineno}"

    def values(self, fits: FitArrays) -> np.ndarray:
        """The metric of each fit, or an `InputError` with the file and line."""
        try:
            with np.errstate(all="ignore"):
                given = self.function(fits)
        except USER_ERRORS as error:
            raise InputError(f"{located(error, self.path)} (in the metric {self.name})") from None
        try:
            values = np.asarray(given)
        except ValueError:
            values = np.asarray(None)
        if values.dtype.kind not in "biuf" or values.shape != (len(fits),):
            raise InputError(f"{self.place}: the metric {self.name} must give one number for each table")
        return values.astype(float)


def load_metrics(files: tuple[str, ...]) -> list[Metric]:
    """Each function that these files define, whose name has no leading `_`."""
    metrics = []
    for path in files:
        module = load_file(path)
        own = [
            Metric(name, value, path)
            for name, value in vars(module).items()
            if name[0] != "_"
            and inspect.isfunction(inspect.unwrap(value) if callable(value) else None)
            and value.__module__ == module.__name__
        ]
        if not own:
            raise InputError(f"{path} defines no function whose name has no leading _")
        metrics += own
    return metrics


def metric_columns(metrics: list[Metric], fits: FitArrays, is_fitted: np.ndarray) -> dict[str, np.ndarray]:
    """A column for each metric, and `warnings`. A metric that raises is null for that table alone."""
    columns = {"warnings": np.full(len(fits), None)}
    tables = np.flatnonzero(is_fitted)
    fitted = fits if is_fitted.all() else fits[tables]
    for metric in metrics if len(tables) else ():
        columns[metric.name] = np.full(len(fits), np.nan)
        try:
            columns[metric.name][tables] = metric.values(fitted)
        except InputError:
            for table in tables:
                try:
                    columns[metric.name][table] = metric.values(fits[table])[0]
                except InputError as error:
                    columns["warnings"][table] = "\n".join(
                        filter(None, (columns["warnings"][table], str(error)))
                    )
    return columns


def try_out(metric: Metric, points: list[GridPoint]) -> None:
    """Refuse a metric that fails on made-up fits of every shape and k, before any real one is solved."""
    shapes = (
        point.size[:2] if point.is_sampled and point.size[2] < 1e5 else _TRIAL_SHAPE for point in points
    )
    cases = sorted({(min(point.k, 50), *shape) for point, shape in zip(points, shapes, strict=True)})
    errors = []
    for case in cases[::-1][:_MOST_TRIALS]:
        try:
            metric.values(_made_up(*case))
            return
        except InputError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _made_up(k: int, n: int, m: int) -> FitArrays:
    rng, tables = np.random.default_rng(0), 53  # which is unlikely to be n, m or k
    f, g = rng.normal(0, 0.3, (tables, n, k)), rng.normal(0, 0.3, (tables, m, k))
    q = np.exp(f @ g.mT)
    cells = {"q": q, "p": q * rng.gamma(50, size=q.shape), "truth": q * rng.gamma(50, size=q.shape)}
    arrays = {name: values / values.sum(axis=(1, 2), keepdims=True) for name, values in cells.items()}
    arrays |= {
        "f": f,
        "g": g,
        "alpha": rng.normal(0, 0.1, (tables, n)),
        "beta": rng.normal(0, 0.1, (tables, m)),
    }
    arrays["phi"] = np.sort((f**2).mean(axis=1))[:, ::-1]
    return FitArrays(tables, k, arrays.__getitem__)
