"""Softmax models, and their conversions to and from GSL parameters (Lemma 3)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gslfast.common.records import PerTable
from gslfast.model.parameters import Parameters


def log_sum_exp(logs: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Keeps the summed axes. SciPy's would cost each job a third of a second to import."""
    top = logs.max(axis, keepdims=True)
    return top + np.log(np.exp(logs - top).sum(axis, keepdims=True))


@dataclass
class Models(PerTable):
    """P(y|x) = softmax_y(f(x)·g(y) + b(y)), for each of a stack of tables."""

    f: np.ndarray  # (tables, n, k)
    g: np.ndarray  # (tables, m, k)
    b: np.ndarray  # (tables, m)

    @classmethod
    def random(cls, rng: np.random.Generator, shape: tuple[int, ...], k: int, scale: float) -> Self:
        tables, n, m = shape
        scores = rng.normal(0, scale, (tables, n + m, k))
        return cls(scores[:, :n], scores[:, n:], np.zeros((tables, m)))

    @classmethod
    def from_gsl(cls, parameters: Parameters) -> Self:
        """The model with Q's P(y|x). In the paper's terms, b = log P_Y − β."""
        return cls(parameters.f, parameters.g, parameters.b)

    def to_gsl(self, p: np.ndarray) -> Parameters:
        """Q = P_X(x) P(y|x). In the paper's terms, α is the logarithm of the softmax's denominator."""
        alpha = log_sum_exp(self.logits(), 2)[:, :, 0]
        return Parameters(np.log(p.sum(2)) - alpha, self.b, self.f, self.g)

    def logits(self) -> np.ndarray:
        return self.f @ self.g.transpose(0, 2, 1) + self.b[:, None, :]

    def log_conditional(self) -> np.ndarray:
        logits = self.logits()
        return logits - log_sum_exp(logits, 2)

    def kl(self, p: np.ndarray) -> np.ndarray:
        """D(P ‖ P_X P(y|x))."""
        observed = np.divide(p, p.sum(2, keepdims=True), out=np.ones_like(p), where=p > 0)
        return (p * (np.log(observed) - self.log_conditional())).sum((1, 2))
