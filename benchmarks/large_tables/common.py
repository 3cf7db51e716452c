"""The tables, the one function that scores every tool, and printing."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
import scipy.sparse

from benchmarks.reporting import markdown, report

K = 10


class Model(NamedTuple):
    """log Q = left · rightᵀ, up to a constant."""

    left: np.ndarray
    right: np.ndarray

    @classmethod
    def of(cls, a: Any, b: Any, f: Any, g: Any) -> "Model":
        return cls(np.column_stack([f, a, np.ones(len(f))]), np.column_stack([g, np.ones(len(g)), b]))


def load(name: str, quick: bool) -> scipy.sparse.csr_array:
    counts = scipy.io.mmread(Path(os.environ["GSLFAST_DATA"], "large", f"{name}.mtx.gz"))
    counts = scipy.sparse.csr_array(counts, dtype=float)
    if quick:
        counts = counts[:400, :400]
        counts = counts[counts.sum(axis=1) > 0][:, counts.sum(axis=0) > 0]
    return counts


class Scorer:
    def __init__(self, counts: scipy.sparse.csr_array) -> None:
        self.p = counts / counts.sum()
        self.r, self.c = self.p.sum(axis=1), self.p.sum(axis=0)
        self._entropy = -self.p.data @ np.log(self.p.data)
        self.information = -self.r @ np.log(self.r) - self.c @ np.log(self.c) - self._entropy

    def __call__(self, model: Model) -> float:
        """D(P‖Q) in float64, with Q normalised."""
        left, right = model
        total = sum(np.exp(left[top : top + 32] @ right.T).sum() for top in range(0, len(left), 32))
        return float(np.log(total) - np.vdot(left, self.p @ right) - self._entropy)


def print_table(title: str, header: list[str], rows: list[list[Any]]) -> None:
    name = re.sub(r"\W+", "_", title.partition(":")[0].lower())
    report(f"large_tables_{name}", [title, "", *markdown(header, rows)])
