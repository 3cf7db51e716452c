"""Finding a solver by its name or path, and running it on a stack of tables."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gslfast.errors import InputError
from gslfast.model.parameters import Parameters
from gslfast.model.solved import Solved
from gslfast.options import Options
from gslfast.randomness import seed_from
from gslfast.sources import code_digest, file_digest
from gslfast.text import suggestion
from gslfast.user_code import USER_ERRORS, Configurable, further_arguments, load_file, located

# The module of each. But for "gsl", its function of that name takes a stack of tables without empty lines.
_BUILT_IN = {
    "gsl": "gslfast.solvers.solve",
    "softmax": "gslfast.solvers.plugins.networks",
    "adam": "gslfast.solvers.plugins.networks",
    "correspondence": "gslfast.solvers.plugins.spectral",
    "pmi_svd": "gslfast.solvers.plugins.spectral",
}
NAMES = tuple(_BUILT_IN)
# Options that a solver may ignore and still give a member of the model.
_HARMLESS = {
    *("starts", "seed", "threads", "smoothing", "max_iterations", "max_seconds", "certify", "weights"),
    *("ridge", "ridge_weights", "effective_n"),
}


@dataclass(frozen=True)
class Solver(Configurable):
    source: str  # a built-in solver's name, or the path of a user's file
    call_seconds: list[float] = field(default_factory=list)  # of a user's function, in the last `solve`

    @property
    def home(self) -> str:
        """Its module or file. Solvers of one home have one digest."""
        return _BUILT_IN[self.source] if self.source in NAMES else self.source

    @property
    def digest(self) -> str:
        return code_digest(self.home) if self.source in NAMES else file_digest(self.home)

    def check_options(self, options: Mapping[str, Any]) -> None:
        """Refuse options that change the model, unless the solver has an argument of that name."""
        for name, value in options.items() if self.name != "gsl" else ():
            if (name not in _HARMLESS and name not in self.keys) or (name, value) == ("ridge", "auto"):
                raise InputError(f"the solver {self.name} cannot fit with `{name}: {value}`")

    def solve(self, stack: np.ndarray, k: int, options: Options, **keys: Any) -> Solved:
        """A table's result does not depend on the others. A table that defeats the solver has its `error`."""
        if self.name == "gsl":
            return self.function(stack, k, options)
        from gslfast.model.distributions import faults, normalised, smoothed
        from gslfast.model.preparation import kept_cells

        given = {name: value for name, value in vars(options).items() if name in options.model_fields_set}
        keys |= {name: given[name] for name in given.keys() & self.keys if given[name] is not None}
        kept = kept_cells(stack.shape, options)
        parameters, errors = Parameters.filled(np.nan, *stack.shape, k), faults(stack * kept)  # type: ignore[call-arg]
        sound = np.flatnonzero(np.equal(errors, None))  # type: ignore[call-overload]
        p = np.zeros(stack.shape)
        p[sound] = smoothed(normalised((stack * kept)[sound]), kept[sound], options.smoothing)
        self.call_seconds.clear()
        for tables, rows, columns in self._groups(sound, p, stack.sum(axis=(1, 2))):
            cells = np.ix_(tables, rows, columns)
            try:
                found = self._call(p[cells], stack[cells], k, options.seed, keys)
            except InputError as error:
                errors[tables] = str(error)
            else:
                parameters.place(tables, rows[None], columns[None], found)
        return Solved.of(parameters, errors)

    def _groups(
        self, tables: np.ndarray, p: np.ndarray, totals: np.ndarray
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """Tables for one call, with their rows and columns. A user's function gets one whole table."""
        _, n, m = p.shape
        if self.source not in NAMES:
            yield from ((table[None], np.arange(n), np.arange(m)) for table in tables)
            return
        kinds = np.column_stack([p.any(axis=2), p.any(axis=1), p.all(axis=(1, 2)), totals.round()])[tables]
        distinct, kind_of = np.unique(kinds, axis=0, return_inverse=True)
        for number, kind in enumerate(distinct):
            yield tables[kind_of.ravel() == number], np.flatnonzero(kind[:n]), np.flatnonzero(kind[n : n + m])

    def _call(self, p: np.ndarray, counts: np.ndarray, k: int, seed: int, keys: dict[str, Any]) -> Parameters:
        if self.source in NAMES:
            extras = {"counts": counts, "seed": seed} if self.name in ("softmax", "adam") else {}
            return self.function(p, min(k, *p.shape[1:]), **extras, **keys)
        rng, began = generator_for(counts[0], seed), time.perf_counter()
        try:
            result = self.function(p[0].copy(), k, rng, **keys)
        except USER_ERRORS as error:
            raise InputError(located(error, self.source)) from None
        finally:
            self.call_seconds.append(time.perf_counter() - began)
        return _checked(result, p[0], k, self.source)


@cache
def load_solver(name: str) -> Solver:
    """A built-in solver by its name, or the user's own by the path of its `.py` file."""
    if name == "gsl":  # which is imported on first use, since checking a config needs no Numba
        return Solver(name, lambda *given: import_module(_BUILT_IN[name]).solve_stack(*given), {}, {}, name)
    if name not in NAMES and not name.endswith(".py"):
        raise InputError(f"unknown solver {name!r}; {suggestion(name, [*NAMES, 'the path of a .py file'])}")
    module = import_module(_BUILT_IN[name]) if name in NAMES else load_file(name)
    if not callable(function := getattr(module, name if name in NAMES else "solve", None)):
        raise InputError(f"the solver {name} has no function solve(p, k, rng, ...)")
    keys = further_arguments(function, 4 if name in NAMES else 3)
    return Solver(Path(name).stem, function, keys, getattr(module, "LIMITS", {}), name)


def generator_for(table: np.ndarray, seed: int) -> np.random.Generator:
    """Random numbers that depend on the table and the seed alone."""
    return np.random.default_rng(seed_from(f"{seed} {np.ascontiguousarray(table).tobytes().hex()}"))


def _checked(result: Any, p: np.ndarray, k: int, path: str) -> Parameters:
    (n, m), rows, columns = p.shape, p.any(axis=1), p.any(axis=0)
    if not isinstance(result, tuple | list) or len(result) != 4:
        raise InputError(f"{path}: solve must return f, g, a, b")
    arrays = {}
    for name, given, shape, used in zip(
        "fgab", result, [(n, k), (m, k), (n,), (m,)], [rows, columns] * 2, strict=True
    ):
        try:
            values = np.asarray(given).astype(float, casting="same_kind")
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"{path}: solve returned {name} that is not an array of real numbers") from None
        values = values[:, None] if k == 1 and (*values.shape, 1) == shape else values
        if values.shape != shape:
            raise InputError(f"{path}: solve returned {name} of shape {values.shape}, not {shape}")
        if not np.isfinite(values[used]).all():
            raise InputError(f"{path}: solve returned NaN or infinity in {name}")
        arrays[name] = values[None]
    return Parameters.from_arrays(arrays)
