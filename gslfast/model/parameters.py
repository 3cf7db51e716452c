"""Hold the parameters of fits. Arrays have a leading axis of tables, also when there is one table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gslfast.common.records import PerTable

# The two blocks that have an entry for each line. They are the slopes that go with the intercepts a and b.
ROW_EFFECTS = "row_effects"  # A (tables, n, q)
COLUMN_EFFECTS = "column_effects"  # B (tables, m, p)
_TRANSPOSED = {ROW_EFFECTS: COLUMN_EFFECTS, COLUMN_EFFECTS: ROW_EFFECTS}
_CORE = ("a", "b", "f", "g")


@dataclass
class Parameters(PerTable):
    """The parameters of log Q(x, y) = a(x) + b(y) + f(x)·g(y) + the model's other terms, in any gauge."""

    a: np.ndarray  # (tables, n)
    b: np.ndarray  # (tables, m)
    f: np.ndarray  # (tables, n, k)
    g: np.ndarray  # (tables, m, k)
    # Those of the other terms, for their standardised values. A block that is absent has no effect.
    blocks: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def filled(cls, value: float, tables: int, n: int, m: int, k: int) -> "Parameters":
        """Make parameters without further blocks, with this value everywhere."""
        a, b, f, g = (np.full((tables, *shape), value) for shape in ((n,), (m,), (n, k), (m, k)))
        return cls(a, b, f, g)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Parameters":
        """Rebuild parameters from the result of `arrays`."""
        blocks = {name: values for name, values in arrays.items() if name not in _CORE}
        return cls(arrays["a"], arrays["b"], arrays["f"], arrays["g"], blocks)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return a, b, f, g and the other blocks by name."""
        return {"a": self.a, "b": self.b, "f": self.f, "g": self.g, **self.blocks}

    @property
    def k(self) -> int:
        """Return the number of dimensions of the scores."""
        return self.f.shape[-1]

    @property
    def is_finite(self) -> np.ndarray:
        """Say for each table whether all its parameters are finite."""
        sums = (values.sum(axis=tuple(range(1, values.ndim))) for values in self.arrays().values())
        return np.isfinite(sum(sums))

    def __getitem__(self, tables: Any) -> Self:
        """Select the parameters of these tables."""
        blocks = {name: values[tables] for name, values in self.blocks.items()}
        return type(self)(self.a[tables], self.b[tables], self.f[tables], self.g[tables], blocks)

    def __setitem__(self, tables: Any, other: "Parameters") -> None:
        """Overwrite the parameters of these tables, adding any blocks that only `other` has."""
        self._make_room_for(other)
        own = self.arrays()
        for name, values in other.arrays().items():
            own[name][tables] = values

    def map(self, function: Callable[..., np.ndarray], *others: Self) -> Self:
        """Apply `function` to each array, together with the same array of each of `others`."""
        records = (self, *others)
        a, b, f, g = (function(*[getattr(each, name) for each in records]) for name in _CORE)
        blocks = {name: function(*[each.blocks[name] for each in records]) for name in self.blocks}
        return type(self)(a, b, f, g, blocks)

    def with_blocks(self, blocks: Mapping[str, np.ndarray]) -> "Parameters":
        """Return a copy with these blocks added or replaced."""
        return replace(self, blocks={**self.blocks, **blocks})

    def transposed(self) -> "Parameters":
        """Return the parameters of the transposed tables."""
        blocks = {_TRANSPOSED.get(name, name): values for name, values in self.blocks.items()}
        return Parameters(self.b, self.a, self.g, self.f, blocks)

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Parameters":
        """Select these rows and columns, given once for all tables or as (tables, lines)."""
        places = _places(np.arange(len(self.a)), rows, columns)
        arrays = self.arrays().items()
        return self.from_arrays(
            {name: each[places[name]] if name in places else each for name, each in arrays}
        )

    def place(self, tables: np.ndarray, rows: np.ndarray, columns: np.ndarray, part: "Parameters") -> None:
        """Store `part` at these rows and columns of these tables, which reverses `restricted`."""
        self._make_room_for(part)
        places, own = _places(tables, rows, columns), self.arrays()
        for name, values in part.padded(self.k).arrays().items():
            own[name][places.get(name, tables)] = values

    def padded(self, k: int) -> "Parameters":
        """Return the same Q, with zero scores in the dimensions up to k."""
        if k <= self.k:
            return self
        f, g = (np.zeros((*scores.shape[:2], k), scores.dtype) for scores in (self.f, self.g))
        f[:, :, : self.k], g[:, :, : self.k] = self.f, self.g
        return replace(self, f=f, g=g)

    def trimmed(self, k: int) -> "Parameters":
        """Return at most k dimensions. Q is the same if the later ones are unused, or k is min(n, m) − 1."""
        n, m = self.a.shape[1], self.b.shape[1]
        is_saturated = k >= min(n, m) - 1
        if not (is_saturated and (self.f[:, :, k:].any(axis=1) & self.g[:, :, k:].any(axis=1)).any()):
            return replace(self, f=self.f[:, :, :k], g=self.g[:, :, :k])
        if n < m:
            return self.transposed().trimmed(k).transposed()
        # Each column but the first becomes a dimension.
        products = self.f @ self.g.mT
        g = np.tile(np.eye(k + 1)[:, 1:], (len(self.a), 1, 1))
        return replace(self, a=self.a + products[:, :, 0], f=products[:, :, 1:] - products[:, :, :1], g=g)

    def log_q(self) -> np.ndarray:
        """Return a + b + f·g as a dense array (tables, n, m). `Model.log_q` adds the other terms."""
        return self.a[:, :, None] + self.b[:, None, :] + self.f @ self.g.mT

    def _make_room_for(self, other: "Parameters") -> None:
        """Add, as NaN, the blocks that only `other` has."""
        leading = {ROW_EFFECTS: self.a.shape, COLUMN_EFFECTS: self.b.shape}
        for name, values in other.blocks.items():
            if name not in self.blocks:
                axes = leading.get(name, self.a.shape[:1])
                # Threads fill one record, and `setdefault` lets only the first of them add a block.
                self.blocks.setdefault(name, np.full(axes + values.shape[len(axes) :], np.nan))


def _places(tables: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> dict[str, tuple[np.ndarray, ...]]:
    """Return the index of these tables' rows or columns in each array that has an entry for each line."""
    of_rows, of_columns = (tables[:, None], rows), (tables[:, None], columns)
    return dict.fromkeys(("a", "f", ROW_EFFECTS), of_rows) | dict.fromkeys(
        ("b", "g", COLUMN_EFFECTS), of_columns
    )
