"""The bound on a ridge fit's objective, in sparse memory. docs/certificate.md has the proof.

R is Q − P over the roots of the ridge's curvatures. Any Q′ ≥ 0 with P's marginals and ‖R‖₂ ≤ 1 gives the
bound H(Q′) − H(P). All arrays here are in the kernels' orientation.
"""

import math
from typing import Any

import numpy as np

from gslfast.model.distributions import entropy
from gslfast.model.problems import SparseProblem
from gslfast.solvers.lbfgs.finishing import Finisher
from gslfast.solvers.lbfgs.runner import FLOAT64, Paths, Runner

# This many normal vectors have a squared length below 1 along a given direction with a chance of 3e-12.
_BLOCK = 24
# Rounds of Lanczos's method, of two passes each: always, and while a certificate is within reach.
_FEW_ROUNDS, _MANY_ROUNDS = 5, 40
_LEAST_PENALTY = 1e-9  # of a dimension that is told from the others
_NEARLY_STATIONARY = 1e-3
_POLISHING_STEPS, _POLISHED_GAIN = 1000, 1e-26
_HOPELESS_SLACK = 100.0


def ridge_bound(finisher: Finisher, path: Paths, rng: np.random.Generator) -> float:
    """Return a lower bound on the objective at any k, from any point. It is highest at an optimum."""
    residuals = _Residuals(finisher, path)
    if not residuals.slack < _HOPELESS_SLACK:
        return 0.0
    dtype = np.float32 if finisher.allows_float32[0] else np.float64
    estimate, rest = residuals.norm_of_rest(dtype, _FEW_ROUNDS, rng)
    if estimate < 1 and residuals.norm(0) < 1 + _NEARLY_STATIONARY + residuals.slack:
        polish(finisher.runner, path)
        residuals = _Residuals(finisher, path)
        rest = residuals.norm_of_rest(np.float64, _MANY_ROUNDS, rng, threshold=1 - 1e-4)[1]
    return residuals.bound(residuals.norm(rest))


def polish(runner: Runner, paths: Paths) -> None:
    """Descend far past the tolerance: the bound loses the whole gradient, the objective only its square."""
    runner.run(paths, FLOAT64, _POLISHING_STEPS, _POLISHED_GAIN, 1.0)


class _Residuals:
    """R at one point, split by the spans U and V of its scores, along which it is −1 at an optimum."""

    def __init__(self, finisher: Finisher, path: Paths) -> None:
        """Split the scaled residuals at a descent's point by the spans of its scores, and bound them.

        The descent's point is first moved to its principal axes, and given the row totals of P.
        """
        runner, self._layout = finisher.runner, finisher.layout
        assert isinstance(finisher.problem, SparseProblem) and runner.curvatures is not None
        self._problem = finisher.problem
        self._tiling = runner.tiling
        self._clock = runner.monitor.clock
        path.points = finisher.on_principal_axes(path)
        runner.run(path, FLOAT64, 0)  # which gives Q the row totals of P
        self._point, self._kl = path.points, float(path.objective[0] - path.penalty[0])

        [row_mass], [column_mass] = self._layout.masses
        [row_ridge], [column_ridge] = runner.curvatures
        self._roots = np.sqrt(row_ridge)[:, None], np.sqrt(column_ridge)[:, None]
        [f], [g] = self._layout.unbundled_scores(self._point)
        f, g = f * self._roots[0], g * self._roots[1]
        used = np.einsum("ld,ld->d", g, g) > _LEAST_PENALTY
        self._u, self._v = u, v = np.linalg.qr(f[:, used])[0], np.linalg.qr(g[:, used])[0]
        # The first vector on the left gives the columns' surplus.
        right, left = self._products(np.hstack([self._roots[0], u]), v, np.float64)
        surplus, left = left[:, 0] * self._roots[1][:, 0], left[:, 1:]
        within = u.T @ right
        self._parts = _norm(within), _norm(left - v @ within.T), _norm(right - u @ within)
        # Σ (Q − P) log Q, in which the rows' intercepts have no part.
        log_columns = self._layout.unbundled(self._point)[1][0, :, 0] + np.log(self._layout.bases[1][0])
        self._against_log_q = surplus @ log_columns + float(np.sum(f * (right @ (v.T @ g))))

        # No distribution with P's marginals has a larger norm than this (Schur's test).
        by_row, by_column = (row_mass / row_ridge).max(), (column_mass / column_ridge).max()
        self._ceiling = math.sqrt(by_row) * math.sqrt(by_column)
        # (1 − excess)·Q + excess·E has P's marginals, for some distribution E on the kept cells.
        totals = column_mass + surplus
        self._excess = max(float(np.max(1 - column_mass / totals)), 1e-15)
        missing = np.maximum(column_mass - (1 - self._excess) * totals, 0) + 1e-16 * column_mass
        missing /= missing.sum()
        widest = math.sqrt((missing / column_mass).max()) + math.sqrt((totals / column_mass).max())
        exists = self._can_be_filled(row_mass, missing) and np.isfinite(totals).all()
        self.slack = (self._excess * widest + 1e-15) * self._ceiling if exists else math.inf

    def norm(self, rest: float) -> float:
        """Bound ‖R‖₂ once the marginals are matched, given a bound on its norm outside U and V."""
        within, across, down = self._parts
        if not math.isfinite(rest):
            return math.inf
        return _norm(np.array([[within, across], [down, rest]])) + self.slack

    def norm_of_rest(
        self, dtype: Any, rounds: int, rng: np.random.Generator, threshold: float | None = None
    ) -> tuple[float, float]:
        """Bound the norm outside U and V from below and from above, by block Lanczos.

        With a threshold, it ends as soon as both bounds lie on one side of that.
        """
        u, v, m = self._u, self._v, len(self._v)
        block = rng.standard_normal((m, _BLOCK))
        tangent = _norm(block)
        basis, gram = np.empty((m, 0)), np.empty((0, 0))
        rounding = 40 * float(np.finfo(dtype).eps) * self._ceiling
        low, high = 0.0, math.inf
        for degree in range(rounds):
            if self._clock.expired:
                return math.inf, high
            block = block[:, : m - basis.shape[1]]
            for _ in range(2):  # Gram-Schmidt keeps its digits if done twice
                block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
            basis = np.hstack([basis, block])
            image = self._products(u[:, :0], block - v @ (v.T @ block), dtype)[0]
            block = self._products(image - u @ (u.T @ image), v[:, :0], dtype)[1]
            block -= v @ (v.T @ block)
            gram = np.pad(gram, (0, block.shape[1]))
            gram[-block.shape[1] :] = block.T @ basis
            low = math.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0))
            is_complete = basis.shape[1] == m
            high = (low + rounding) * (1 if is_complete else _inflation(degree, tangent))
            if is_complete or (threshold is not None and not low < threshold < high):
                break
        return low, high

    def bound(self, norm: float) -> float:
        """Return H(Q′) − H(P), where Q′ lies 1/`norm` of the way from P to Q with matched marginals."""
        if not math.isfinite(norm):
            return 0.0
        [row_mass], of_p = self._layout.masses[0], float(self._problem.entropy[0])
        way = 1 / max(norm, 1)
        filled = way * self._excess  # E's share. Entropy is concave, and E's is at least its marginal's.
        mixed = self._entropy_of_mixture((way - filled) / (1 - filled), of_p)
        bound = (1 - filled) * mixed + filled * _entropy(row_mass) - of_p
        return max(bound - 1e-13 * (1 + of_p), 0.0)

    def _entropy_of_mixture(self, share: float, of_p: float) -> float:
        """Bound H((1 − share)·P + share·Q) from below, given H(P). It is exact without smoothing."""
        problem = self._problem
        # The totals and the entropies of Q and of P, outside the stored cells.
        masses, entropies = np.ones(2), np.array([of_p + self._kl - self._against_log_q, of_p])
        total = 0.0
        for cells in problem.stored_cells(self._layout.parameters(np.zeros(1, int), self._point)):
            q = np.exp(cells.log_q)
            masses -= q.sum(), cells.smoothed.sum()
            entropies -= -(q @ cells.log_q), _entropy(cells.smoothed)
            total += _entropy((1 - share) * cells.smoothed + share * q)
        weights = np.array([share, 1 - share if problem.model.smoothing else 0])
        masses, entropies = np.maximum(masses, 0), np.maximum(entropies, 0)
        # By concavity, as if the two were spread alike over those cells.
        spreads = entropies - entropy(masses[:, None])
        return float(total + weights @ spreads + _entropy(np.array([weights @ masses])))

    def _products(self, left: np.ndarray, right: np.ndarray, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return R @ right and Rᵀ @ left, from one pass."""
        values = self._layout.bundled((left / self._roots[0])[None], (right / self._roots[1])[None], dtype)
        sums = self._tiling.sum_residuals(0, self._point, values, right.shape[1], left.shape[1])[0]
        [of_rows], [of_columns] = self._layout.unbundled(sums)
        return of_rows[:, : right.shape[1]] / self._roots[0], of_columns[:, : left.shape[1]] / self._roots[1]

    def _can_be_filled(self, rows: np.ndarray, columns: np.ndarray) -> bool:
        """Say whether a distribution on the kept cells surely has these marginals, by Gale's theorem."""
        x, y = self._layout.oriented(tuple(self._problem.excluded_cells().T))
        return not len(x) or np.bincount(y, rows[x]).max() + np.bincount(x, columns[y]).max() < 1


def _inflation(degree: int, tangent: float) -> float:
    """Return the largest factor by which a norm can exceed its estimate in a Krylov space.

    `tangent` bounds that of the angle between the top vector and the start. If the squares differ by a share
    γ, then √γ · T(1 + 2γ) ≤ tangent, with T the Chebyshev polynomial of this degree.
    """
    gaps = np.geomspace(1e-6, 4 * tangent**2, 2000)
    growth = np.cosh(np.minimum(degree * np.arccosh(1 + 2 * gaps), 100))
    return math.sqrt(1 + gaps[np.argmax(np.sqrt(gaps) * growth > tangent)])


def _entropy(values: np.ndarray) -> float:
    """Return −Σ v log v of an array."""
    return float(entropy(values[None])[0])


def _norm(matrix: np.ndarray) -> float:
    """Return the largest singular value of a thin matrix, or infinity if the matrix is not finite."""
    gram = matrix.T @ matrix
    return math.sqrt(np.linalg.eigvalsh(gram).max(initial=0)) if np.isfinite(gram).all() else math.inf
