"""What a running study is handed: seeded tables, random numbers and the solver."""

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
from gslfast.families import parse_shape
from gslfast.measures.fits import Fits
from gslfast.studies.protocol import Cases
from gslfast.studies.registry import Study, running

_NUMBERS_AT_ONCE = 4_000_000


class OwnTable(Protocol):
    """A file of the config's `tables:`. Using an unreadable one raises an `InputError`."""

    @property
    def name(self) -> str: ...

    @property
    def table(self) -> Any:
        """The `Table`."""

    def fit(self, k: int) -> Any:
        """Its `Fit`, with the config's options."""


@dataclass(frozen=True)
class Lab:
    """The second argument of a study's `run`: the run's seed and threads, and what is made with them."""

    seed: int = 0
    threads: int = 1
    tables: tuple[OwnTable, ...] = ()  # filled for a study that sets USES_TABLES = True

    def run(self, study: Study) -> pd.DataFrame:
        """Run a study, and join the parts of its table."""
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
        """The (replicates, rows, columns) tables that a sweep would draw; counts, given `samples`."""
        return families.sample(
            family,
            parse_shape(shape) if isinstance(shape, str) else shape,
            replicates,
            seed=self.seed,
            **keys,
        )

    def rng(self, *labels: Any) -> np.random.Generator:
        """A generator that depends on the seed and these labels alone."""
        return np.random.default_rng(seed_from(" ".join(map(str, (self.seed, *labels)))))

    def fit(self, stack: np.ndarray, k: int, **options: Any) -> Fits:
        """The columns of `fit_many` as `.frame()` or `.columns`, and the gauged `.parameters`."""
        from gslfast.fitting import fit_stack  # reading a config must not import Numba

        return fit_stack(stack, k, self.options(**options))

    def cases(self, settings: Cases) -> Iterator["Case"]:
        """Each shape, k and family, with its replicates in parts that are small enough to hold at once."""
        for shape, k in settings.pairs:
            numbers_per_table = (sum(shape) * (k + 1)) ** 2 * max(1, getattr(settings, "starts", 1) // 32)
            size = max(1, _NUMBERS_AT_ONCE // numbers_per_table)
            for first in range(0, settings.replicates, size):
                replicates = range(first, min(first + size, settings.replicates))
                rng = self.rng(shape, k, first)
                for family, keys in settings.sources:
                    yield Case(self, shape, k, replicates, rng, family, keys)

    def options(self, **options: Any) -> Options:
        return Options(**{"seed": self.seed, "threads": self.threads, **options})


@dataclass(frozen=True)
class Case:
    """Some replicates of one shape, at one k."""

    lab: Lab
    shape: tuple[int, int]
    k: int
    replicates: range
    rng: np.random.Generator
    family: str | None  # that of the settings, if they have one
    keys: dict[str, Any]

    def tables(self, samples: int | None = None) -> np.ndarray:
        """The replicates of the case's own family."""
        return self.sample(str(self.family), samples=samples, **self.keys)

    def sample(self, family: str, **keys: Any) -> np.ndarray:
        return self.lab.sample(family, self.shape, self.replicates, **keys)

    def fit(self, stack: np.ndarray, **options: Any) -> Fits:
        return self.lab.fit(stack, self.k, **options)

    def frame(self, table: Any = slice(None), **columns: Any) -> pd.DataFrame:
        """These columns beside the case's labels: a row for each table, or for each index in `table`."""
        labels = {"rows": self.shape[0], "columns": self.shape[1], "k": self.k}
        source = {"family": Path(self.family).stem, **self.keys} if self.family else {}
        return pd.DataFrame({**source, **labels, "replicate": np.array(self.replicates)[table], **columns})
