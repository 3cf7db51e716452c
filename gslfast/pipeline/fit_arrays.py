"""Fits of one shape and k as plain arrays: what a metric gets, and `load_fits` gives."""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from gslfast.model.masks import kept_mask
from gslfast.options import Options

if TYPE_CHECKING:
    from gslfast.measures.fits import Fits
    from gslfast.result.fit import Fit

ARRAYS = ("p", "q", "truth", "f", "g", "alpha", "beta", "phi")


class FitArrays:
    """Tables are on the first axis of each array. An array is computed when it is first used."""

    p: np.ndarray  # (tables, n, m): the table as it was fitted: smoothed, 0 in excluded cells, summing to 1
    q: np.ndarray  # its fit
    truth: np.ndarray  # the distribution that the table was drawn from; NaN for a user's table
    f: np.ndarray  # (tables, n, k), gauged; NaN in an empty row
    g: np.ndarray  # (tables, m, k)
    alpha: np.ndarray  # (tables, n)
    beta: np.ndarray  # (tables, m)
    phi: np.ndarray  # (tables, k)

    def __init__(self, tables: int, k: int, compute: Callable[[str], np.ndarray]) -> None:
        self.k, self._tables, self._compute = k, tables, compute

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
        def compute(name: str) -> np.ndarray:
            return np.concatenate([getattr(part, name) for part in parts])

        return cls(sum(map(len, parts)), parts[0].k, compute)

    @classmethod
    def of_stack(
        cls, stack: np.ndarray, truth: np.ndarray, k: int, options: Options, fits: "Fits"
    ) -> "FitArrays":
        from gslfast.model.preparation import kept_cells

        scores = cache(lambda: _scores(stack, k, options, fits))

        def compute(name: str) -> np.ndarray:
            if name == "p":
                return _fitted_table(stack, kept_cells(stack.shape, options), options)
            if name == "q":
                return np.exp(fitted_log_q(options, fits))
            return truth if name == "truth" else scores()[name]

        return cls(len(stack), k, compute)

    @classmethod
    def of_fit(cls, fit: "Fit") -> "FitArrays":
        def compute(name: str) -> np.ndarray:
            if name == "truth":
                return np.broadcast_to(np.nan, (1, *fit.table.shape))
            if name != "p":
                return (fit.joint() if name == "q" else getattr(fit, name)).to_numpy()[None]
            kept = kept_mask(fit.excluded, (1, *fit.table.shape))
            return _fitted_table(np.asarray(fit.table)[None], kept, fit.options)

        return cls(1, fit.k, compute)


def fitted_log_q(options: Options, fits: "Fits") -> np.ndarray:
    """Q is 0 in excluded cells and empty lines, and NaN for a failed fit."""
    from gslfast.model.model import Model
    from gslfast.model.preparation import kept_cells

    own = fits.parameters
    log_q = Model.of((own.a.shape[1], own.b.shape[1]), own.k, options).log_q(own)
    log_q[np.isnan(log_q) | ~kept_cells(log_q.shape, options)] = -np.inf
    if options.likelihood != "poisson":  # its means need not have the table's total
        with np.errstate(invalid="ignore"):
            log_q -= np.logaddexp.reduce(log_q.reshape(len(log_q), -1), axis=1)[:, None, None]
    log_q[fits.columns["status"] == "failed"] = np.nan
    return log_q


def _fitted_table(stack: np.ndarray, kept: np.ndarray, options: Options) -> np.ndarray:
    from gslfast.model.distributions import normalised, smoothed

    with np.errstate(invalid="ignore"):
        return smoothed(normalised(stack * kept), kept, options.smoothing)


def _scores(stack: np.ndarray, k: int, options: Options, fits: "Fits") -> dict[str, np.ndarray]:
    """f, g, alpha, beta and phi of each table, as a `Fit` has them."""
    from gslfast.model.preparation import prepare_stack
    from gslfast.result.labelling import reported

    tables, n, m = stack.shape
    shapes = {"f": (n, k), "g": (m, k), "alpha": (n,), "beta": (m,), "phi": (k,)}
    scores = {name: np.full((tables, *shape), np.nan) for name, shape in shapes.items()}
    for block, parameters in fits.fitted_blocks(prepare_stack(stack, k, options)):
        arrays = reported(parameters, block, stack, k, options)
        for name, values in scores.items():
            values[block.tables] = arrays[name]
    return scores
