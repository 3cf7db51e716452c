"""Rounds of the spectral bound for one table of any size.

A round's bound rules out most score spaces. The next need only cover the rest, where its witness moves less,
so its cells weigh more, and rows with empty cells can take part. docs/certificate.md has the notation.
"""

from typing import NamedTuple

import numpy as np

from gslfast.kernels.certificate.matrices import EPSILON
from gslfast.solvers.certificate.goal import Goal

_ROUNDS = 8
_SHRINKAGES = (0.5, 2.0, 8.0, 32.0)
_QUICK_SHRINKAGE = 8.0
_LEAST_WEIGHTS = (0.25, 0.0)  # a row that keeps no more than this share of its weight sits the round out
_MAX_NUMBERS = 2**22  # n·m²


class Region(NamedTuple):
    """The projectors Π, in the basis `vectors`, with Σ (Π − Π_top)² / `slack` ≤ 1."""

    bound: float
    width: float  # roughly the squared angle that is left
    vectors: np.ndarray  # the top k last
    slack: np.ndarray


def confined_bound(goal: Goal, theta: np.ndarray) -> float:
    """A lower bound on the optimum, from the log Q of a fit."""
    if goal.k == 0 or theta.size * theta.shape[1] > _MAX_NUMBERS or goal.ceiling > 1e3:
        return 0.0
    bound, region = 0.0, None
    with np.errstate(all="ignore"):
        expansion = _Expansion(goal, theta)
        for _ in range(_ROUNDS):
            found = [each for shrinkage in _SHRINKAGES for each in expansion.regions(shrinkage, region)]
            if not found:
                break
            bound = max(bound, *(each.bound for each in found))
            narrowest = min(found, key=lambda each: each.width)
            if goal.met_by(bound) or goal.clock.expired or (region and narrowest.width > 0.97 * region.width):
                break
            region = narrowest
    return bound


def spectral_bound(goal: Goal, theta: np.ndarray) -> float:
    """Return the lower bound of the first round alone, with one witness, from the log Q of a fit."""
    with np.errstate(all="ignore"):
        regions = _Expansion(goal, theta).regions(_QUICK_SHRINKAGE, None)
    return max([0.0, *(region.bound for region in regions)])


class _Expansion:
    """The objective about one point."""

    def __init__(self, goal: Goal, theta: np.ndarray) -> None:
        self.p, self.theta, self.k, self.ceiling = goal.p, theta, goal.k, goal.ceiling
        p = goal.p
        self.q = q = np.where(goal.kept, np.exp(theta), 0)
        self.rounding = 2 * (sum(p.shape) + 8) * EPSILON
        log_p = np.log(np.where(p > 0, p, 1.0))
        error = 8 * EPSILON * (p + q) * (np.abs(log_p) + np.abs(theta) + 1)
        self.row_floor = (p * (log_p - theta - 1) + q - error).sum(axis=1) * (1 - self.rounding)
        room = self.ceiling / p
        self.by_confinement = 2 / (2 + np.maximum(0, theta - log_p + (room + np.sqrt(room * (room + 8))) / 2))

        inverse = np.where(q > 1e-100, 1 / q, 0)
        r = q.sum(axis=1, keepdims=True)
        for _ in range(2):
            s = 1 / (r * inverse).sum(axis=0)
            r = 1 / (s * inverse).sum(axis=1, keepdims=True)
        self.s = s / s.sum()
        self.r = (q / self.s).min(axis=1, keepdims=True)

    def regions(self, shrinkage: float, region: Region | None) -> list[Region]:
        """What one witness proves, with and without the rows that would spoil it."""
        usable = self.r[:, 0] > 1e-100
        if usable.sum() <= self.k + 1:
            return []
        share = self._witness(usable, shrinkage, region)[2] / self.r[usable]
        found, tried = [], 0
        for least in _LEAST_WEIGHTS:
            rows = np.flatnonzero(usable)[share[:, 0] > least]
            if len(rows) > max(tried, self.k + 1):
                tried = len(rows)
                found += self._region(rows, *self._witness(rows, shrinkage, region))
        return found

    def _witness(self, rows: np.ndarray, shrinkage: float, region: Region | None) -> tuple[np.ndarray, ...]:
        """Z on these rows, the rounding in it, and the row weights r that it allows."""
        p, q, r, s = self.p[rows], self.q[rows], self.r[rows], self.s
        root = np.sqrt(r * s)
        a = root * _centred(self.theta[rows], r, s)
        ridge = shrinkage * (((q - p) / root) ** 2).sum() + 1e-14 * (a * a).sum() + 1e-100
        z = q - p - root * ridge * np.linalg.solve(a.T @ a + ridge * np.eye(len(s)), a.T).T
        z -= z.sum(axis=1, keepdims=True) * s
        z -= z.sum(axis=0) * r / r.sum()
        blur = self.rounding * (np.abs(z).sum() + np.abs(q - p).sum()) + 1e-100

        scaled = z / np.sqrt(s)
        norm = np.sqrt((scaled**2).sum(axis=1, keepdims=True))
        least = (scaled - norm * np.sqrt(1 - s + self.rounding)) / 2
        if region is not None:
            least = np.fmax(least, _least_in_region(scaled, region, self.k))
        least -= 1e-7 * norm + 4 * blur * np.sqrt((1 / s).sum())
        ratio = np.minimum(1, (p + np.sqrt(s) * least) / q)
        by_range = np.where(ratio > 0, (1 + 2 * ratio) / (2 + ratio), 0)
        weight = (1 - 1e-9) * q * np.fmax(by_range, self.by_confinement[rows])
        return z, blur, (weight / s).min(axis=1, keepdims=True)

    def _region(self, rows: np.ndarray, z: np.ndarray, blur: np.ndarray, r: np.ndarray) -> list[Region]:
        """The bound and the region that a witness gives; none if some row has no weight."""
        p, q, theta, s, k = self.p[rows], self.q[rows], self.theta[rows], self.s, self.k
        root = np.sqrt(r * s)
        a, b, z = root * _centred(theta, r, s), (q - p) / root, z / root
        form = z.T @ (b - a - z / 2)
        norms = (a * a + b * b + z * z).sum()
        error = (blur * (r / r.sum() + s) + self.rounding * q) / root
        noise = ((error + self.rounding * (root * (np.abs(theta) + 1) + np.abs(a))) ** 2).sum()
        margin = len(s) * self.rounding * norms + 4 * np.sqrt(noise * norms) + 4 * noise
        if not margin < 1:
            return []
        values, vectors = np.linalg.eigh((form + form.T) / 2)
        floor = self.row_floor[rows].sum()
        bound = floor - (b * b).sum() / 2 + values[:-k].sum() - margin
        gap = max(self.ceiling - bound, 1e-100)
        distance = np.abs(values - (values[-k] + values[-k - 1]) / 2) + 0.02 * gap
        slack = 2 * gap * (1 + 0.04 * k) / (distance[:, None] + distance)
        return [Region(min(bound, floor), slack[-k, :-k].mean(), vectors, slack)]


def _centred(cells: np.ndarray, r: np.ndarray, s: np.ndarray) -> np.ndarray:
    cells = cells - (cells @ s)[:, None]
    return cells - (r * cells).sum(axis=0) / r.sum()


def _least_in_region(scaled: np.ndarray, region: Region, k: int) -> np.ndarray:
    """The least that each cell of `scaled`·(I − Π) can be, by Cauchy and Schwarz."""
    vectors = region.vectors
    rotated = scaled @ vectors
    products = rotated[:, None, :] * vectors
    spread = rotated**2 @ region.slack @ (vectors**2).T
    crossed = ((products @ region.slack) * products).sum(axis=2)
    return rotated[:, :-k] @ vectors[:, :-k].T - np.sqrt((spread * (1 + 1e-9) + crossed) / 2)
