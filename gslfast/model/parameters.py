"""The parameters of a fit. Arrays have a leading axis of tables, also when there is one table."""

import threading
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gslfast.records import PerTable

_making_room = threading.Lock()


@dataclass
class Parameters(PerTable):
    """log Q(x, y) = a(x) + b(y) + f(x)·g(y) + the model's other terms, in any gauge."""

    a: np.ndarray  # (tables, n)
    b: np.ndarray  # (tables, m)
    f: np.ndarray  # (tables, n, k)
    g: np.ndarray  # (tables, m, k)
    # The effects of covariates. None stands for zeros.
    B: np.ndarray | None = None  # (tables, m, p): of the row covariates
    A: np.ndarray | None = None  # (tables, n, q): of the column covariates
    c: np.ndarray | None = None  # (tables, j): of the cell covariates

    @classmethod
    def filled(cls, value: float, tables: int, n: int, m: int, k: int) -> "Parameters":
        return cls(*(np.full((tables, *shape), value) for shape in ((n,), (m,), (n, k), (m, k))))

    @property
    def k(self) -> int:
        return self.f.shape[-1]

    @property
    def is_finite(self) -> np.ndarray:
        sums = self.a.sum(axis=1) + self.b.sum(axis=1) + self.f.sum(axis=(1, 2)) + self.g.sum(axis=(1, 2))
        for effects in (self.B, self.A, self.c):
            if effects is not None:
                sums += effects.sum(axis=tuple(range(1, effects.ndim)))
        return np.isfinite(sums)

    def __setitem__(self, tables: Any, other: "Parameters") -> None:
        self._make_room_for(other)
        for name, values in other._per_table():
            getattr(self, name)[tables] = values

    def transposed(self) -> "Parameters":
        return Parameters(self.b, self.a, self.g, self.f, self.A, self.B, self.c)

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Parameters":
        """The parameters of these rows and columns, given once for all tables or as (tables, lines)."""
        table = np.arange(len(self.a))[:, None]
        B, A = (
            each if each is None else each[table, lines]
            for each, lines in ((self.B, columns), (self.A, rows))
        )
        return Parameters(
            self.a[table, rows],
            self.b[table, columns],
            self.f[table, rows],
            self.g[table, columns],
            B,
            A,
            self.c,
        )

    def place(self, tables: np.ndarray, rows: np.ndarray, columns: np.ndarray, part: "Parameters") -> None:
        """Store `part` at these rows and columns of these tables: the reverse of `restricted`."""
        table, part = tables[:, None], part.padded(self.k)
        self.a[table, rows], self.f[table, rows] = part.a, part.f
        self.b[table, columns], self.g[table, columns] = part.b, part.g
        self._make_room_for(part)
        for name, where in (("B", (table, columns)), ("A", (table, rows)), ("c", tables)):
            if (values := getattr(part, name)) is not None:
                getattr(self, name)[where] = values

    def padded(self, k: int) -> "Parameters":
        """The same Q, with zero scores in the dimensions up to k."""
        extra = ((0, 0), (0, 0), (0, k - self.k))
        return replace(self, f=np.pad(self.f, extra), g=np.pad(self.g, extra)) if k > self.k else self

    def trimmed(self, k: int) -> "Parameters":
        """In at most k dimensions. Q is the same if the later ones are unused, or if k is min(n, m) − 1."""
        saturated = k >= min(self.a.shape[1], self.b.shape[1]) - 1
        if not (saturated and (self.f[:, :, k:].any(axis=1) & self.g[:, :, k:].any(axis=1)).any()):
            return replace(self, f=self.f[:, :, :k], g=self.g[:, :, :k])
        if self.a.shape[1] < self.b.shape[1]:
            return self.transposed().trimmed(k).transposed()
        products = self.f @ self.g.mT
        g = np.tile(np.eye(k + 1)[:, 1:], (len(self.a), 1, 1))
        return replace(self, a=self.a + products[:, :, 0], f=products[:, :, 1:] - products[:, :, :1], g=g)

    def log_q(self) -> np.ndarray:
        """(tables, n, m), so for small tables only. `Model.log_q` adds the other terms."""
        return self.a[:, :, None] + self.b[:, None, :] + self.f @ self.g.mT

    def _make_room_for(self, other: "Parameters") -> None:
        """Add, as NaN, the effects that only `other` has. Locked, since threads fill one record."""
        for name, shape in (("B", self.b.shape), ("A", self.a.shape), ("c", self.a.shape[:1])):
            if (values := getattr(other, name)) is not None:
                with _making_room:
                    if getattr(self, name) is None:
                        setattr(self, name, np.full((*shape, values.shape[-1]), np.nan))
