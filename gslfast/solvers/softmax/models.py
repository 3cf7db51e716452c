"""Define softmax models, and convert them to and from GSL parameters (Lemma 3)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gslfast.common.records import PerTable
from gslfast.model.parameters import Parameters


def log_sum_exp(logs: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Return log Σ exp(logs) over these axes without overflow, and keep the axes with length 1.

    SciPy's would cost each job a third of a second to import.
    """
    top = logs.max(axis, keepdims=True)
    return top + np.log(np.exp(logs - top).sum(axis, keepdims=True))


@dataclass
class Models(PerTable):
    """Hold a model P(y|x) = softmax_y(f(x)·g(y) + b(y)) for each table of a stack."""

    f: np.ndarray  # (tables, n, k)
    g: np.ndarray  # (tables, m, k)
    b: np.ndarray  # (tables, m)

    @classmethod
    def random(cls, rng: np.random.Generator, shape: tuple[int, ...], k: int, scale: float) -> Self:
        """Draw models for a stack of this shape, with b = 0 and normal scores of deviation `scale`."""
        tables, n, m = shape
        scores = rng.normal(0, scale, (tables, n + m, k))
        return cls(scores[:, :n], scores[:, n:], np.zeros((tables, m)))

    @classmethod
    def from_gsl(cls, parameters: Parameters) -> Self:
        """Return the softmax models with the same P(y|x) as a GSL fit's Q. In the paper, b = log P_Y − β."""
        return cls(parameters.f, parameters.g, parameters.b)

    def to_gsl(self, p: np.ndarray) -> Parameters:
        """Return the GSL parameters of Q = P_X(x) P(y|x), where P_X is the row marginal of `p`.

        In the paper's terms, α is the logarithm of the softmax's denominator.
        """
        alpha = log_sum_exp(self.logits(), 2)[:, :, 0]
        return Parameters(np.log(p.sum(2)) - alpha, self.b, self.f, self.g)

    def logits(self) -> np.ndarray:
        """Return f(x)·g(y) + b(y), as an array (tables, n, m)."""
        return self.f @ self.g.transpose(0, 2, 1) + self.b[:, None, :]

    def log_conditional(self) -> np.ndarray:
        """Return the model's log P(y|x), as an array (tables, n, m)."""
        logits = self.logits()
        return logits - log_sum_exp(logits, 2)

    def kl(self, p: np.ndarray) -> np.ndarray:
        """Return for each table the KL divergence D(P ‖ P_X P(y|x)), where P(y|x) is the model's."""
        observed = np.divide(p, p.sum(2, keepdims=True), out=np.ones_like(p), where=p > 0)
        return (p * (np.log(observed) - self.log_conditional())).sum((1, 2))
