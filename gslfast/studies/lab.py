"""What a running study is handed: seeded tables, random numbers and the solver."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gslfast import families
from gslfast.options import Options
from gslfast.solvers.batch import Fits, fit_stack


class OwnTable(NamedTuple):
    """A file of the config's `tables:`."""

    name: str
    path: str
    read_options: dict[str, Any]
    fit_options: dict[str, Any]


@dataclass(frozen=True)
class Lab:
    seed: int = 0
    threads: int = 1
    tables: tuple[OwnTable, ...] = ()  # filled for a study that sets USES_TABLES = True

    def sample(self, family: str, shape: tuple[int, int], replicates: int, **keys: Any) -> np.ndarray:
        """The (replicates, rows, columns) tables that a sweep would draw; counts, given `samples`."""
        return families.sample(family, shape, replicates, seed=self.seed, **keys)

    def rng(self, *labels: Any) -> np.random.Generator:
        """A generator that depends on the seed and these labels alone."""
        digest = hashlib.sha256(" ".join(map(str, (self.seed, *labels))).encode()).digest()
        return np.random.default_rng(int.from_bytes(digest))

    def fit(self, stack: np.ndarray, k: int, **options: Any) -> Fits:
        """The columns of `fit_many` as `.frame()` or `.columns`, and the gauged `.parameters`."""
        return fit_stack(stack, k, self.options(**options))

    def options(self, **options: Any) -> Options:
        return Options.from_keywords({"seed": self.seed, "threads": self.threads, **options})
