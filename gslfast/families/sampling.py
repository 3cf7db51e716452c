"""Find a family, and draw its tables so that each depends on its source and its replicate number alone.

Replicates are drawn in blocks whose size depends only on the shape. Each block has its own generator and is
always drawn whole, so NumPy does the work and no table depends on which others are asked for.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from gslfast.common.errors import InputError
from gslfast.common.grids import Keys, check_point_count, combinations
from gslfast.common.randomness import counts_generator, seed_from
from gslfast.common.text import suggestion
from gslfast.common.user_code import user_file

NAMES = tuple(sorted({path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"sampling"}))
MAX_SAMPLES = 10**12  # beyond this, NumPy's frozen binomial draws too little in the rare cells
_BLOCK_CELLS = 2**14  # changing this changes every table


@dataclass(frozen=True)
class Family:
    """Wraps the module of a family. `source` is a shipped family's name, or the path of a user's file."""

    source: str
    module: ModuleType

    @property
    def name(self) -> str:
        """Return the family's name, which for a user's file is its name without folder and suffix."""
        return Path(self.source).stem

    @property
    def keys(self) -> Keys:
        """Return the family's settings: the arguments of `weights` after the first two, with their limits."""
        return Keys.of(self.name, self.module.weights, 2, getattr(self.module, "LIMITS", None))

    def check_shape(self, rows: int, columns: int) -> None:
        """Refuse a shape that is not square, if the family sets `SQUARE`."""
        if rows != columns and getattr(self.module, "SQUARE", False):
            raise InputError(f"{self.name} tables are square, not {rows}×{columns}")

    def distributions(self, rng: np.random.Generator, shape: tuple[int, ...], keys: Any) -> np.ndarray:
        """Draw distributions of `shape` (tables, n, m), by calling `weights` with `keys` and normalising.

        An `InputError` is raised if the weights have another shape, or cannot be normalised.
        """
        context = nullcontext() if self.source in NAMES else user_file(self.source).running()
        with context:
            weights = np.array(self.module.weights(rng, shape, **keys), dtype=float, order="C")
        if weights.shape != shape:
            raise InputError(f"{self.name} gave weights of shape {weights.shape} when asked for {shape}")
        totals = weights.sum(axis=(1, 2), keepdims=True)
        if not (weights.min() >= 0 and totals.min() > 0 and np.isfinite(totals).all()):
            raise InputError(f"{self.name} gave weights that are negative, not finite or all zero")
        return weights / totals


def load_family(source: str) -> Family:
    """Find a shipped family by its name, or the user's own by the path of its `.py` file."""
    if source in NAMES:
        return Family(source, import_module(f"gslfast.families.{source}"))
    if not source.endswith(".py"):
        hint = suggestion(source, [*NAMES, "the path of a .py file"])
        raise InputError(f"unknown family {source!r}; {hint}")
    module = user_file(source).module
    if not callable(getattr(module, "weights", None)):
        raise InputError(f"the family {source} has no function weights(rng, shape, ...)")
    return Family(source, module)


def family_grid(families: Iterable[str], given: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """List a pair (family, settings) for each family and each combination of its settings' values.

    `given` maps a setting to its values. A family ignores the settings that it does not have.
    """
    grid = []
    for name in families:
        axes = load_family(name).keys.axes(given)
        grid += [(name, keys) for keys in combinations(axes)]
    return grid


def shape_grid(rows: list[Any], columns: list[Any] | None) -> list[tuple[int, int]]:
    """Pair each number of rows with each number of columns. Without columns, the shapes are square."""
    columns = columns or [None]
    check_point_count(len(rows) * len(columns))
    return [(n, m or n) for n in rows for m in columns]


def parse_shape(text: Any) -> tuple[int, int]:
    """Convert text such as `8x6` to (8, 6)."""
    match = re.fullmatch(r"\s*(\d{1,18})\s*[x×]\s*(\d{1,18})\s*", str(text))
    if not match:
        raise InputError(f"must be rows x columns, such as 8x6, not {text!r}")
    return int(match[1]), int(match[2])


@dataclass(frozen=True)
class Source:
    """Describes an endless sequence of random tables, whose members are numbered by replicate."""

    seed: int
    family: str
    rows: int
    columns: int
    keys: Mapping[str, Any] = field(default_factory=dict)
    samples: int | None = None  # pairs drawn from each distribution; None for the distribution itself
    sample_dispersion: float = 0.0  # a count's variance is mean + sample_dispersion * mean**2

    def draw(self, replicates: range) -> tuple[np.ndarray, np.ndarray]:
        """Draw the true distributions and the observed tables of these replicates, each as (tables, n, m).

        The tables are counts if `samples` is set, and otherwise the distributions themselves.
        """
        family = load_family(self.family)
        family.check_shape(self.rows, self.columns)
        keys = family.keys.completed(self.keys)
        identity = [int(self.seed), family.name, keys, int(self.rows), int(self.columns)]
        size = max(1, _BLOCK_CELLS // (self.rows * self.columns))  # tables in a block
        first_block = replicates.start // size
        end_block = max(first_block + 1, math.ceil(replicates.stop / size))

        distributions, tables = [], []
        for block in range(first_block, end_block):
            rng = np.random.default_rng(_seed(identity, block))
            distributions.append(family.distributions(rng, (size, self.rows, self.columns), keys))
            if self.samples is not None:
                tables.append(self._counts(distributions[-1], int(self.samples), identity, block))
        first_drawn = first_block * size
        wanted = slice(replicates.start - first_drawn, replicates.stop - first_drawn)
        truth = np.concatenate(distributions)[wanted]
        if self.samples is None:
            return truth, truth
        return truth, np.concatenate(tables, dtype=float)[wanted]

    def _counts(self, distributions: np.ndarray, samples: int, identity: list[Any], block: int) -> np.ndarray:
        """Draw a table of `samples` counts from each of one block's `distributions` (tables, n, m).

        The counts are multinomial or, with a dispersion, negative binomial with that expected total.
        `identity` and `block` set the seed.
        """
        dispersion = float(self.sample_dispersion)
        if dispersion:
            rng = counts_generator(_seed(identity, block, samples, dispersion))
            gamma_factors = rng.gamma(1 / dispersion, dispersion, distributions.shape)
            return rng.poisson(samples * distributions * gamma_factors)
        rng = counts_generator(_seed(identity, block, samples))
        counts = [rng.multinomial(samples, each.ravel()) for each in distributions]
        return np.reshape(counts, distributions.shape)


def _seed(identity: list[Any], *stream: float) -> int:
    """Return a seed that is a hash of a source's `identity` and of the numbers that name a stream."""
    return seed_from(json.dumps([identity, stream], sort_keys=True))


def sample(
    family: str,
    shape: tuple[int, int],
    replicates: int | range,
    *,
    seed: int = 0,
    samples: int | None = None,
    sample_dispersion: float = 0.0,
    **keys: Any,
) -> np.ndarray:
    """Draw random tables (replicates, rows, columns) from a family, which gets `keys` as its settings.

    The tables are distributions or, given `samples`, that many counts from each of those distributions.
    `replicates` is a number of tables, or the range of their numbers.
    """
    if samples is not None and samples > MAX_SAMPLES:
        raise InputError(f"samples must be at most {MAX_SAMPLES:,}, but is {samples}")
    numbers = replicates if isinstance(replicates, range) else range(replicates)
    return Source(seed, family, *shape, keys, samples, sample_dispersion).draw(numbers)[1]
