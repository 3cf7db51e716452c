"""The bound on a ridge fit's objective, in sparse memory. See docs/large-tables.md.

R is Q − P over the roots of the ridge's curvatures. Any Q′ ≥ 0 with P's marginals and ‖R‖₂ ≤ 1 gives the
bound H(Q′) − H(P).
"""

import math
from collections.abc import Callable

import numpy as np

from gslfast.solvers.large.lbfgs import Lbfgs
from gslfast.solvers.large.objective import Objective, Objectives
from gslfast.solvers.large.target import Target, entropy

# This many normal vectors have a squared length below 1 along a given direction with a chance of 3e-12.
_BLOCK = 24
_ROUNDS = 5, 40  # of two passes each: always, and while a certificate is within reach
_IN_USE = 1e-9  # the least penalty of a dimension that is told from the others
_NEARLY_STATIONARY = 1e-3
_POLISHING_STEPS, _POLISHED = 1000, 1e-26


def ridge_bound(
    objectives: Objectives, x: np.ndarray, rng: np.random.Generator, stopped: Callable[[], bool]
) -> float:
    """A lower bound on the objective at any k, from any x. The nearer x is to an optimum, the higher."""
    fit = _Residual(objectives.fine, x)
    if not fit.slack < 100:
        return 0.0
    estimate, rest = fit.norm_of_rest(objectives.coarse, _ROUNDS[0], rng, stopped)
    if estimate < 1 and fit.norm(0) < 1 + _NEARLY_STATIONARY + fit.slack:
        # The bound loses what is left of the gradient, and the objective only its square.
        path = Lbfgs(objectives.fine, x, objectives.coarse)
        while path.steps < _POLISHING_STEPS and path.gain > _POLISHED and not stopped() and path.step():
            pass
        x = path.point.x
        del path
        fit = _Residual(objectives.fine, x)
        rest = fit.norm_of_rest(objectives.fine, _ROUNDS[1], rng, stopped, enough=1 - 1e-4)[1]
    return fit.bound(fit.norm(rest))


class _Residual:
    """R at one point, split by the spans U and V of its scores, along which it is −1 at an optimum."""

    def __init__(self, objective: Objective, x: np.ndarray) -> None:
        self.target = target = objective.target
        self.x = x = target.balanced(x.copy(), principal=True)
        rows, columns = target.sides
        assert rows.curvature is not None and columns.curvature is not None
        self._roots = np.sqrt(rows.curvature)[:, None], np.sqrt(columns.curvature)[:, None]
        f, g = (x[side.lines, 1:] * root for side, root in zip(target.sides, self._roots, strict=True))
        used = np.einsum("ld,ld->d", g, g) > _IN_USE
        self._u, self._v = u, v = np.linalg.qr(f[:, used])[0], np.linalg.qr(g[:, used])[0]
        right, left, self._sums = self._products(objective, u, v)
        within = u.T @ right
        self._parts = _norm(within), _norm(left - v @ within.T), _norm(right - u @ within)

        # No distribution with P's marginals has a larger norm than this (Schur's test).
        self._ceiling = math.sqrt(
            (rows.mass / rows.curvature).max() * (columns.mass / columns.curvature).max()
        )
        # (1 − excess)·Q + excess·E has P's marginals, for some distribution E on the kept cells.
        totals = columns.mass + self._sums.columns[:, 0]
        self._excess = excess = max(float(np.max(1 - columns.mass / totals)), 1e-15)
        missing = np.maximum(columns.mass - (1 - excess) * totals, 0) + 1e-16 * columns.mass
        missing /= missing.sum()
        widest = math.sqrt((missing / columns.mass).max()) + math.sqrt((totals / columns.mass).max())
        exists = _can_be_filled(target, missing) and np.isfinite(totals).all()
        self.slack = (excess * widest + 1e-15) * self._ceiling if exists else math.inf

    def norm(self, rest: float) -> float:
        """At least ‖R‖₂ once the marginals are matched, if `rest` is at least its norm outside U and V."""
        within, across, down = self._parts
        if not math.isfinite(rest):
            return math.inf
        return _norm(np.array([[within, across], [down, rest]])) + self.slack

    def norm_of_rest(
        self,
        objective: Objective,
        rounds: int,
        rng: np.random.Generator,
        stopped: Callable[[], bool],
        enough: float = 0,
    ) -> tuple[float, float]:
        """The norm outside U and V, from below and from above, by block Lanczos.

        With `enough`, it ends as soon as both lie on one side of that.
        """
        u, v, m = self._u, self._v, self.target.shape[1]
        block = rng.standard_normal((m, _BLOCK))
        tangent, basis, gram = _norm(block), np.empty((m, 0)), np.empty((0, 0))
        rounding, low, high = 40 * float(np.finfo(objective.dtype).eps) * self._ceiling, 0.0, math.inf
        for degree in range(rounds):
            if stopped():
                return math.inf, high
            block = block[:, : m - basis.shape[1]]
            for _ in range(2):
                block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
            basis = np.hstack([basis, block])
            image = self._products(objective, u[:, :0], block - v @ (v.T @ block))[0]
            image -= u @ (u.T @ image)
            block = self._products(objective, image, v[:, :0])[1]
            block -= v @ (v.T @ block)
            gram = np.pad(gram, (0, block.shape[1]))
            gram[-block.shape[1] :] = block.T @ basis
            low = math.sqrt(max(np.linalg.eigvalsh(gram)[-1], 0))
            complete = basis.shape[1] == m
            high = (low + rounding) * (1 if complete else _inflation(degree, tangent))
            if complete or (enough and not low < enough < high):
                break
        return low, high

    def bound(self, norm: float) -> float:
        """H(Q′) − H(P), for the Q′ that lies 1/`norm` of the way from P to Q with its marginals matched."""
        if not math.isfinite(norm):
            return 0.0
        target, way = self.target, 1 / max(norm, 1)
        filled = way * self._excess  # E's share; entropy is concave, and E's is at least its marginal's
        mixed = self._entropy_of_mixture((way - filled) / (1 - filled))
        bound = (1 - filled) * mixed + filled * entropy(target.rows.mass) - target.entropy
        return max(bound - 1e-13 * (1 + target.entropy), 0.0)

    def _entropy_of_mixture(self, share: float) -> float:
        """At most H((1 − share)·P + share·Q), and exactly that without smoothing."""
        target = self.target
        # The total and the entropy of Q, and of P, outside the stored cells.
        rest = np.array([[1, entropy(target.rows.mass) + self._sums.entropy], [1, target.entropy]])
        total = 0.0
        for rows, columns, values, log_q in target.stored_log_q(self.x, self._sums.intercepts):
            q, p = (
                np.exp(log_q),
                target.share * values + target.rows.floor[rows] * target.columns.floor[columns],
            )
            rest -= [[q.sum(), -(q * log_q).sum()], [p.sum(), entropy(p)]]
            total += entropy((1 - share) * p + share * q)
        weights = np.array([share, 1 - share])[: 1 + bool(target.smoothing)]
        masses, entropies = np.maximum(rest[: len(weights)], 0).T
        # By concavity, as if the two were spread alike over those cells.
        parts = weights @ entropies - sum(
            weight * entropy(np.array([mass])) for weight, mass in zip(weights, masses, strict=True)
        )
        return float(total + parts + entropy(np.array([weights @ masses])))

    def _products(self, objective: Objective, left: np.ndarray, right: np.ndarray) -> tuple:
        """R right, Rᵀ left, and the sums of that pass."""
        values = np.ones((len(left), 1 + left.shape[1]))
        np.divide(left, self._roots[0], out=values[:, 1:])
        sums = objective.residual_sums(self.x, values, right / self._roots[1])
        return (
            sums.rows / self._roots[0],
            sums.columns[:, 1:] / self._roots[1],
            sums._replace(rows=np.empty(0)),
        )


def _can_be_filled(target: Target, columns: np.ndarray) -> bool:
    """Whether a distribution on the kept cells has P's row totals and these. Enough, by Gale's theorem."""
    x, y = target.excluded
    return not len(x) or np.bincount(y, target.rows.mass[x]).max() + np.bincount(x, columns[y]).max() < 1


def _inflation(degree: int, tangent: float) -> float:
    """The most by which a norm exceeds its estimate in a Krylov space.

    `tangent` bounds that of the angle between the top vector and the start. If the squares differ by a share
    γ, then √γ · T(1 + 2γ) ≤ tangent, with T the Chebyshev polynomial of this degree.
    """
    gaps = np.geomspace(1e-6, 4 * tangent**2, 2000)
    growth = np.cosh(np.minimum(degree * np.arccosh(1 + 2 * gaps), 100))
    return math.sqrt(1 + gaps[np.argmax(np.sqrt(gaps) * growth > tangent)])


def _norm(matrix: np.ndarray) -> float:
    gram = matrix.T @ matrix
    return math.sqrt(np.linalg.eigvalsh(gram).max(initial=0)) if np.isfinite(gram).all() else math.inf
