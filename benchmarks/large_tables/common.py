"""The large tables, and the one function that scores every tool on them."""

import os
import re
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse

from benchmarks.reporting import markdown, report

K = 10
_BEST_KNOWN = {"kjv_cooc": 0.2237413, "pbmc": 0.561390}  # kl without a ridge


class Model(NamedTuple):
    """log Q = left · rightᵀ, up to a constant."""

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, a: Any, b: Any, f: Any, g: Any) -> "Model":
        return cls(np.column_stack([f, a, np.ones(len(f))]), np.column_stack([g, np.ones(len(g)), b]))


def load(name: str, quick: bool) -> scipy.sparse.csr_array:
    """Read a reference table, or for a quick run a corner of it."""
    counts = scipy.io.mmread(Path(os.environ["GSLFAST_DATA"], "large", f"{name}.mtx.gz"))
    counts = scipy.sparse.csr_array(counts, dtype=float)
    if quick:
        counts = counts[:400, :400]
        counts = counts[counts.sum(axis=1) > 0][:, counts.sum(axis=0) > 0]
    return counts


class Scorer:
    """Gives any tool's model its objective on one table."""

    def __init__(self, counts: scipy.sparse.csr_array, ridge: float = 0) -> None:
        self.p, self._strength = counts / counts.sum(), ridge / counts.sum()
        self.r, self.c = self.p.sum(axis=1), self.p.sum(axis=0)
        self._entropy = -self.p.data @ np.log(self.p.data)
        self.information = -self.r @ np.log(self.r) - self.c @ np.log(self.c) - self._entropy

    def __call__(self, model: Model) -> float:
        """D(P‖Q) in float64, with Q normalised, plus the least penalty of any scores that give that Q."""
        left, right = model
        total = sum(np.exp(left[top : top + 32] @ right.T).sum() for top in range(0, len(left), 32))
        f, g = (np.linalg.qr(each - each.mean(axis=0), mode="r") for each in model)
        penalty = self._strength and self._strength * np.linalg.norm(f @ g.T, "nuc")
        return float(np.log(total) - np.vdot(left, self.p @ right) - self._entropy + penalty)


def target_of(name: str, other: bool, information: float, reached: Iterable[float]) -> float:
    """Return the kl within 0.1% of the best gain, which may be on record unless the problem is `other`."""
    best = min(np.inf if other else _BEST_KNOWN[name], *reached)
    return best + 0.001 * (information - best)


def iterations_to(values: Any, target: float) -> int:
    """Count the iterations after which a trace is below the target by more than its rounding."""
    return max(1, int(np.searchsorted(-np.asarray(values), 2e-7 - target)))


def print_table(title: str, header: list[str], rows: Iterable[list[Any]]) -> None:
    name = re.sub(r"\W+", "_", title.partition(":")[0].lower())
    report(f"large_tables_{name}", chain([title, ""], markdown(header, rows)))
