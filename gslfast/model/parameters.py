"""The parameters of a fit. Arrays have a leading axis of tables, also when there is one table."""

from dataclasses import dataclass, replace

import numpy as np

from gslfast.records import PerTable


@dataclass
class Parameters(PerTable):
    """log Q(x, y) = a(x) + b(y) + f(x)·g(y), in any gauge."""

    a: np.ndarray  # (tables, n)
    b: np.ndarray  # (tables, m)
    f: np.ndarray  # (tables, n, k)
    g: np.ndarray  # (tables, m, k)

    @classmethod
    def filled(cls, value: float, tables: int, n: int, m: int, k: int) -> "Parameters":
        return cls(*(np.full((tables, *shape), value) for shape in ((n,), (m,), (n, k), (m, k))))

    @property
    def k(self) -> int:
        return self.f.shape[-1]

    @property
    def is_finite(self) -> np.ndarray:
        sums = self.a.sum(axis=1) + self.b.sum(axis=1) + self.f.sum(axis=(1, 2)) + self.g.sum(axis=(1, 2))
        return np.isfinite(sums)

    def transposed(self) -> "Parameters":
        return Parameters(self.b, self.a, self.g, self.f)

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Parameters":
        """Those of these rows and columns: the same ones for all tables, or a row of them for each."""
        table = np.arange(len(self.a))[:, None]
        return Parameters(
            self.a[table, rows], self.b[table, columns], self.f[table, rows], self.g[table, columns]
        )

    def place(self, tables: np.ndarray, rows: np.ndarray, columns: np.ndarray, part: "Parameters") -> None:
        """Store those of these rows and columns of these tables: the reverse of `restricted`."""
        table, part = tables[:, None], part.padded(self.k)
        self.a[table, rows], self.f[table, rows] = part.a, part.f
        self.b[table, columns], self.g[table, columns] = part.b, part.g

    def padded(self, k: int) -> "Parameters":
        """The same Q, with zero scores in the dimensions up to k."""
        extra = ((0, 0), (0, 0), (0, k - self.k))
        return replace(self, f=np.pad(self.f, extra), g=np.pad(self.g, extra)) if k > self.k else self

    def trimmed(self, k: int) -> "Parameters":
        """The same Q in at most k dimensions. Later ones must be unused, or k be min(n, m) − 1."""
        if not (self.f[:, :, k:].any(axis=1) & self.g[:, :, k:].any(axis=1)).any():
            return replace(self, f=self.f[:, :, :k], g=self.g[:, :, :k])
        if self.a.shape[1] < self.b.shape[1]:
            return self.transposed().trimmed(k).transposed()
        products = self.f @ self.g.mT
        g = np.tile(np.eye(k + 1)[:, 1:], (len(self.a), 1, 1))
        return replace(self, a=self.a + products[:, :, 0], f=products[:, :, 1:] - products[:, :, :1], g=g)

    def log_q(self) -> np.ndarray:
        """(tables, n, m), so for small tables only."""
        return self.a[:, :, None] + self.b[:, None, :] + self.f @ self.g.mT
