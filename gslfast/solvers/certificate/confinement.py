"""Compute the spectral bound of one table of any size with NumPy, once or in rounds of confinement.

A round's bound rules out most score spaces. The next round need only cover the rest, where its witness moves
less. So its cells get larger weights, and rows with empty cells can take part. The symbols Z, W, r, s, A, B,
M and Π are those of docs/certificate.md.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gslfast.kernels.certificate.algebra import EPSILON
from gslfast.kernels.certificate.spectral import SHRINKAGE
from gslfast.model.problems import OPTIMALITY_TOLERANCE
from gslfast.solvers.clock import Clock

_MAX_ROUNDS = 8
_SHRINKAGES = (0.5, 2.0, 8.0, 32.0)  # each gives a witness to try
_LEAST_WEIGHT_SHARES = (0.25, 0.0)  # a row that keeps no more than this share of its weight is left out
_MAX_NUMBERS = 2**22  # n·m², the size of the largest array of a round


@dataclass(frozen=True)
class ProofTask:
    """Describes a table, with no more columns than rows, whose optimum at k dimensions is to be bounded."""

    p: np.ndarray  # (n, m)
    kept: np.ndarray  # (n, m): false in excluded cells
    k: int
    kl_ceiling: float  # an upper bound on the kl of some fit; infinite if none is known
    clock: Clock = field(default_factory=Clock)

    def is_proved_by(self, bound: float) -> bool:
        """Say whether this lower bound is close enough to the known fit's kl to certify that fit."""
        return self.kl_ceiling - bound <= OPTIMALITY_TOLERANCE


class _Witness(NamedTuple):
    """Holds a dual variable Z for some of the table's rows, and the row weights that are valid for it."""

    z: np.ndarray  # (rows, m)
    error: np.ndarray  # a bound on the rounding error in the row and column sums of z
    r: np.ndarray  # (rows, 1)


class _Ellipsoid(NamedTuple):
    """Holds a lower bound, and the projectors Π of any better fit: Σ (Π − Π₀)² / square_radii ≤ 1."""

    bound: float
    width: float  # roughly the squared angle that is left between Π and Π₀
    vectors: np.ndarray  # (m, m): the basis in which Π is written; Π₀ projects on the last k columns
    square_radii: np.ndarray  # (m, m)


def spectral_bound(task: ProofTask, log_q: np.ndarray) -> float:
    """Return a lower bound on the optimum from a single witness, built from a fit's `log_q` (n, m)."""
    with np.errstate(all="ignore"):
        ellipsoids = _Expansion(task, log_q).ellipsoids(SHRINKAGE, None)
    return max([0.0, *(each.bound for each in ellipsoids)])


def confined_bound(task: ProofTask, log_q: np.ndarray) -> float:
    """Return a lower bound on the optimum from rounds of the spectral bound about a fit's `log_q` (n, m).

    Each round covers only the score spaces that the last one left open. The rounds end when the fit is
    proved or they stop gaining. The bound is 0 at k = 0, and for a huge table or a hopeless fit.
    """
    n, m = log_q.shape
    if task.k == 0 or n * m * m > _MAX_NUMBERS or task.kl_ceiling > 1e3:
        return 0.0
    bound = 0.0
    known: _Ellipsoid | None = None
    with np.errstate(all="ignore"):
        expansion = _Expansion(task, log_q)
        for _ in range(_MAX_ROUNDS):
            found = []
            for shrinkage in _SHRINKAGES:
                found += expansion.ellipsoids(shrinkage, known)
            if not found:
                break
            bound = max(bound, *(each.bound for each in found))
            narrowest = min(found, key=lambda each: each.width)
            has_stalled = known is not None and narrowest.width > 0.97 * known.width
            if task.is_proved_by(bound) or task.clock.expired or has_stalled:
                break
            known = narrowest
    return bound


class _Expansion:
    """Bounds the objective from below by a quadratic in log Q about one fit."""

    def __init__(self, task: ProofTask, log_q: np.ndarray) -> None:
        """Compute what all witnesses for the fit `log_q` (n, m) share: Q, each row's kl, and the weights."""
        p = task.p
        q = np.where(task.kept, np.exp(log_q), 0)
        self.task = task
        self.log_q = log_q
        self.q = q
        self.rounding = 2 * (sum(p.shape) + 8) * EPSILON

        log_p = np.log(np.where(p > 0, p, 1.0))
        error = 8 * EPSILON * (p + q) * (np.abs(log_p) + np.abs(log_q) + 1)
        least_terms = p * (log_p - log_q - 1) + q - error
        self.row_kl_floor = least_terms.sum(axis=1) * (1 - self.rounding)

        # No better fit has a log Q that is lower by more than `drop`.
        relative_kl = task.kl_ceiling / p
        drop = log_q - log_p + (relative_kl + np.sqrt(relative_kl * (relative_kl + 8))) / 2
        self.by_confinement = 2 / (2 + np.maximum(0, drop))

        # Alternating harmonic means fit r·s to Q, and heed its small cells.
        inverse = np.where(q > 1e-100, 1 / q, 0)
        r = q.sum(axis=1, keepdims=True)
        for _ in range(2):
            s = 1 / (r * inverse).sum(axis=0)
            r = 1 / (s * inverse).sum(axis=1, keepdims=True)
        self.s = s / s.sum()
        self.r = (q / self.s).min(axis=1, keepdims=True)

    def ellipsoids(self, shrinkage: float, known: _Ellipsoid | None) -> list[_Ellipsoid]:
        """Return up to two bounds with their ellipsoids, without and with the rows that get little weight.

        `shrinkage` selects the witness. It need only cover the `known` ellipsoid, if there is one.
        """
        usable = np.flatnonzero(self.r[:, 0] > 1e-100)
        rows_to_exceed = self.task.k + 1
        if len(usable) <= rows_to_exceed:
            return []
        weight_share = self._witness(usable, shrinkage, known).r / self.r[usable]
        found = []
        for least_share in _LEAST_WEIGHT_SHARES:
            rows = usable[weight_share[:, 0] > least_share]
            if len(rows) > rows_to_exceed:
                rows_to_exceed = len(rows)  # so that the same rows are not tried twice
                ellipsoid = self._ellipsoid(rows, self._witness(rows, shrinkage, known))
                if ellipsoid is not None:
                    found.append(ellipsoid)
        return found

    def _witness(self, rows: np.ndarray, shrinkage: float, known: _Ellipsoid | None) -> _Witness:
        """Build the witness for these rows: the residual Q − P minus a shrunken copy of the interaction.

        Its row weights are valid for every score space in the `known` ellipsoid, or for all if that is None.
        """
        p, q = self.task.p[rows], self.q[rows]
        r, s = self.r[rows], self.s
        root = np.sqrt(r * s)
        a = root * _double_centred(self.log_q[rows], r, s)
        ridge = shrinkage * (((q - p) / root) ** 2).sum() + 1e-14 * (a * a).sum() + 1e-100
        gram = a.T @ a + ridge * np.eye(len(s))
        z = q - p - root * ridge * np.linalg.solve(gram, a.T).T
        z -= z.sum(axis=1, keepdims=True) * s
        z -= z.sum(axis=0) * r / r.sum()
        error = self.rounding * (np.abs(z).sum() + np.abs(q - p).sum()) + 1e-100

        # `least` bounds each cell of Y/√s from below.
        scaled = z / np.sqrt(s)
        norm = np.sqrt((scaled**2).sum(axis=1, keepdims=True))
        least = (scaled - norm * np.sqrt(1 - s + self.rounding)) / 2
        if known is not None:
            least = np.fmax(least, _least_over_ellipsoid(scaled, known, self.task.k))
        least -= 1e-7 * norm + 4 * error * np.sqrt((1 / s).sum())
        ratio = np.minimum(1, (p + np.sqrt(s) * least) / q)
        by_range = np.where(ratio > 0, (1 + 2 * ratio) / (2 + ratio), 0)
        weight = (1 - 1e-9) * q * np.fmax(by_range, self.by_confinement[rows])
        return _Witness(z, error, r=(weight / s).min(axis=1, keepdims=True))

    def _ellipsoid(self, rows: np.ndarray, witness: _Witness) -> _Ellipsoid | None:
        """Return the lower bound that a witness for these rows proves, and the ellipsoid it leaves open.

        Returns None if the margin for rounding is useless, as it is when some row has no weight.
        """
        p, q = self.task.p[rows], self.q[rows]
        log_q = self.log_q[rows]
        r, s = witness.r, self.s
        k = self.task.k
        root = np.sqrt(r * s)
        a = root * _double_centred(log_q, r, s)
        b = (q - p) / root
        z = witness.z / root

        square_norms = (a * a + b * b + z * z).sum()
        error = (witness.error * (r / r.sum() + s) + self.rounding * q) / root
        error += self.rounding * (root * (np.abs(log_q) + 1) + np.abs(a))
        square_error = (error**2).sum()
        margin = len(s) * self.rounding * square_norms
        margin = margin + 4 * np.sqrt(square_error * square_norms) + 4 * square_error
        if not margin < 1:
            return None

        form = z.T @ (b - a - z / 2)
        values, vectors = np.linalg.eigh((form + form.T) / 2)
        kl_floor = self.row_kl_floor[rows].sum()
        bound = kl_floor - (b * b).sum() / 2 + values[:-k].sum() - margin

        gap = max(self.task.kl_ceiling - bound, 1e-100)
        midpoint = (values[-k] + values[-k - 1]) / 2
        distance = np.abs(values - midpoint) + 0.02 * gap
        square_radii = 2 * gap * (1 + 0.04 * k) / (distance[:, None] + distance)
        width = square_radii[-k, :-k].mean()
        return _Ellipsoid(min(bound, kl_floor), width, vectors, square_radii)


def _double_centred(cells: np.ndarray, r: np.ndarray, s: np.ndarray) -> np.ndarray:
    """Return `cells` (n, m) minus its row means weighted by `s` (m,), and its column means by `r` (n, 1)."""
    cells = cells - (cells @ s)[:, None]
    return cells - (r * cells).sum(axis=0) / r.sum()


def _least_over_ellipsoid(scaled: np.ndarray, ellipsoid: _Ellipsoid, k: int) -> np.ndarray:
    """Return a lower bound (n, m) on each cell of `scaled` @ (I − Π), over all Π of rank k in the ellipsoid.

    It is the value at the ellipsoid's centre, less what the Cauchy–Schwarz inequality allows.
    """
    vectors, square_radii = ellipsoid.vectors, ellipsoid.square_radii
    rotated = scaled @ vectors
    at_centre = rotated[:, :-k] @ vectors[:, :-k].T
    products = rotated[:, None, :] * vectors
    squares = rotated**2 @ square_radii @ (vectors**2).T
    cross_terms = ((products @ square_radii) * products).sum(axis=2)
    return at_centre - np.sqrt((squares * (1 + 1e-9) + cross_terms) / 2)
