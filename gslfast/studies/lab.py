"""Give a running study its seeded tables, its random numbers and the solver."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from gslfast import families
from gslfast.common.errors import InputError
from gslfast.common.options import Options
from gslfast.common.randomness import seed_from
from gslfast.measures.fits import Fits
from gslfast.studies.registry import Study, running
from gslfast.studies.settings import Cases, as_shape

_MAX_NUMBERS_PER_CASE = 4_000_000


class ConfigTable(Protocol):
    """A study sees each file of the config's `tables:` this way. An unreadable one raises `InputError`."""

    @property
    def name(self) -> str:
        """Return the table's name in the config."""

    @property
    def table(self) -> Any:
        """Read the file, and return its `Table`."""

    def fit(self, k: int) -> Any:
        """Fit the table with k dimensions and the config's options, and return the `Fit`."""


@dataclass(frozen=True)
class Lab:
    """A lab samples and fits tables with the run's seed and threads. A study's `run` is handed one."""

    seed: int = 0
    threads: int = 1
    tables: tuple[ConfigTable, ...] = ()  # filled for a study that sets USES_TABLES = True

    def run(self, study: Study) -> pd.DataFrame:
        """Run a study's experiment, and join the DataFrames that it gives into one."""
        module = study.module
        with running(study.source):
            result = module.run(study.settings, self)
            parts = list(result) if isinstance(result, Iterator | list | tuple) else [result]
        if not parts or not all(isinstance(part, pd.DataFrame) for part in parts):
            raise InputError(f"{study.source}: run must return a DataFrame, or yield its parts")
        return pd.concat(parts, ignore_index=True)

    def sample(
        self, family: str, shape: tuple[int, int] | str, replicates: int | range, **keys: Any
    ) -> np.ndarray:
        """Draw the stack of distributions that a sweep with this seed would, or of counts given `samples`."""
        return families.sample(family, as_shape(shape), replicates, seed=self.seed, **keys)

    def rng(self, *labels: Any) -> np.random.Generator:
        """Return a random generator that depends on the seed and these labels alone."""
        text = " ".join(str(each) for each in (self.seed, *labels))
        return np.random.default_rng(seed_from(text))

    def fit(self, stack: np.ndarray, k: int, **options: Any) -> Fits:
        """Fit every table of a stack. The result has the columns of `fit_many`, and the gauged parameters."""
        from gslfast.fitting import fit_stack  # reading a config must not import Numba

        defaults: dict[str, Any] = {"seed": self.seed, "threads": self.threads}
        return fit_stack(stack, k, Options(**(defaults | options)))

    def cases(self, settings: Cases) -> Iterator["Case"]:
        """Yield a `Case` for each shape, k and family, splitting the replicates to fit in memory."""
        for shape, k in settings.shapes_with_k:
            size = _replicates_per_case(shape, k, getattr(settings, "starts", 1))
            for first in range(0, settings.replicates, size):
                replicates = range(first, min(first + size, settings.replicates))
                rng = self.rng(shape, k, first)
                for family, keys in settings.families_with_keys:
                    yield Case(self, shape, k, replicates, rng, family, keys)


def _replicates_per_case(shape: tuple[int, int], k: int, starts: int) -> int:
    """Return how many tables to handle at once, so that their dense Hessians and starts fit in memory."""
    parameters = sum(shape) * (k + 1)
    numbers_per_table = parameters**2 * max(1, starts // 32)
    return max(1, _MAX_NUMBERS_PER_CASE // numbers_per_table)


@dataclass(frozen=True)
class Case:
    """A case is a range of replicates of one shape and family, to be fitted at one k."""

    lab: Lab
    shape: tuple[int, int]
    k: int
    replicates: range
    rng: np.random.Generator
    family: str | None  # None if the settings have no `family`
    keys: dict[str, Any]

    def tables(self, samples: int | None = None) -> np.ndarray:
        """Draw the case's replicates from its own family: distributions, or counts given `samples`."""
        return self.sample(str(self.family), samples=samples, **self.keys)

    def sample(self, family: str, **keys: Any) -> np.ndarray:
        """Draw the case's replicates, in its shape, from the named family."""
        return self.lab.sample(family, self.shape, self.replicates, **keys)

    def fit(self, stack: np.ndarray, **options: Any) -> Fits:
        """Fit every table of a stack at the case's k."""
        return self.lab.fit(stack, self.k, **options)

    def frame(self, table_numbers: Any = slice(None), **columns: Any) -> pd.DataFrame:
        """Make a DataFrame of these columns, labelled with the case's family, shape, k and replicates.

        It has a row for each table of the case, or for each entry of `table_numbers`.
        """
        labels: dict[str, Any] = {}
        if self.family:
            labels = {"family": Path(self.family).stem, **self.keys}
        labels["rows"], labels["columns"] = self.shape
        labels["k"] = self.k
        labels["replicate"] = np.array(self.replicates)[table_numbers]
        return pd.DataFrame(labels | columns)
