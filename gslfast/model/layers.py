"""Several tables as one: their rows stand one above another, and the layer is a row covariate."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

_MAX_ALTERNATIONS = 500


@dataclass(frozen=True, eq=False)
class Layers:
    """The tie among the stacked rows' scores: f(layer, x) = factor(layer) · μ(x), in each dimension.

    The factors are 1 for "common", one for all dimensions for "unidiff", and free for "scores".
    """

    association: Literal["common", "unidiff", "scores"]
    shape: tuple[int, int, int]  # layers, and the rows and columns of each
    layer: np.ndarray  # of each stacked row
    row: np.ndarray  # its number within its layer
    column: np.ndarray
    equal_scores: bool = False  # whether μ is g

    def restricted(self, rows: np.ndarray, columns: np.ndarray) -> "Layers":
        return replace(self, layer=self.layer[rows], row=self.row[rows], column=self.column[columns])

    def unstacked(self, values: np.ndarray) -> np.ndarray:
        """(tables, stacked rows, k) as (tables, layers, rows, k), with 0 for the rows that are left out."""
        whole = np.zeros((len(values), *self.shape[:2], values.shape[2]))
        whole[:, self.layer, self.row] = values
        return whole

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """Values for each dimension (..., k), summed over the dimensions that share a factor."""
        return values.sum(axis=-1, keepdims=True) if self.association == "unidiff" else values

    def factorised(self, f: np.ndarray, g: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factors (tables, layers, k) and the μ (tables, rows, k) whose products are nearest to f."""
        whole, present = self.unstacked(f), self.unstacked(np.ones_like(f))
        factors, mu = np.ones_like(whole[:, :, 0]), np.zeros_like(whole[:, 0])

        def best_mu(factors: np.ndarray) -> np.ndarray:
            each = factors[:, :, None]
            return _ratio((whole * each).sum(axis=1), (present * each**2).sum(axis=1), 0)

        def best_factors(mu: np.ndarray) -> np.ndarray:
            sums = (whole * mu[:, None]).sum(axis=2), (present * mu[:, None] ** 2).sum(axis=2)
            found = _ratio(self.pooled(sums[0]), self.pooled(sums[1]), 1)
            return np.where(found.any(axis=1, keepdims=True), found, 1) + np.zeros_like(factors)

        if self.equal_scores:
            mu[:, self.column] = g
            return factors if self.association == "common" else best_factors(mu), mu
        if self.association != "common":
            products = self.pooled(np.einsum("tlxd,tjxd->tljd", whole, whole)).transpose(0, 3, 1, 2)
            leading = np.linalg.eigh(np.nan_to_num(products) + 1e-300)[1][..., -1].mT
            factors *= leading * self.shape[0] ** 0.5
            for _ in range(0 if present.all() else _MAX_ALTERNATIONS):
                earlier, factors = factors, best_factors(best_mu(factors))
                if np.abs(factors - earlier).max() < 1e-14:
                    break
        return factors, best_mu(factors)

    def gradients(self, by_f: np.ndarray, by_g: np.ndarray, f: np.ndarray, g: np.ndarray) -> list[np.ndarray]:
        """The gradients by the free parameters, from those by f and by g."""
        (factors, mu), by_f = self.factorised(f, g), self.unstacked(by_f)
        by_mu = (by_f * factors[:, :, None]).sum(axis=1)
        found = [by_mu[:, self.column] + by_g] if self.equal_scores else [by_mu, by_g]
        return found + [self.pooled((by_f * mu[:, None]).sum(axis=2))] * (self.association != "common")


def _ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float) -> np.ndarray:
    return np.divide(top, bottom, out=np.full_like(top, otherwise), where=bottom > 0)
