"""Cluster the starts of each table: by optimum after Newton descents, and by basin after sweeps."""

from typing import Any

import numpy as np

from gslfast.kernels.exponential import exp
from gslfast.kernels.jit import kernel, subroutine
from gslfast.kernels.lanes import lane, minimum, register_vectors
from gslfast.kernels.small.sweeps import STARTS_PER_VECTOR, Lines

EMPTY_WEIGHT = 1e-3  # of P_X P_Y, added to P: starts that empty different cells are in different basins
_ROUNDING = 1e-6  # of kl in float32


@kernel
def group(
    value: np.ndarray,
    value_tolerance: np.ndarray,
    signature: np.ndarray,
    signature_tolerance: np.ndarray,
    leader: np.ndarray,
) -> None:
    """Cluster the starts of each table by objective value and signature, and fill in each one's `leader`.

    A start joins the first earlier leader that agrees with it in both, within the larger of their two
    tolerances. If there is none, it leads a cluster of its own. All arrays are (tables, starts).
    """
    tables, starts = value.shape
    for t in range(tables):
        for start in range(starts):
            leader[t, start] = start
            for other in range(start):
                if leader[t, other] != other:
                    continue
                value_gap = abs(value[t, start] - value[t, other])
                signature_gap = abs(signature[t, start] - signature[t, other])
                value_limit = max(value_tolerance[t, start], value_tolerance[t, other])
                signature_limit = max(signature_tolerance[t, start], signature_tolerance[t, other])
                if value_gap <= value_limit and signature_gap <= signature_limit:
                    leader[t, start] = other
                    break


@kernel
def find_leaders(
    rows: Lines,
    columns: Lines,
    mass: np.ndarray,
    information: np.ndarray,
    share: float,
    theta: np.ndarray,
    values: np.ndarray,
    leaders: np.ndarray,
) -> None:
    """Cluster the swept starts of each table by basin, and fill `leaders` with the best start of each basin.

    The start with the least kl leads all that are near it, then the best of the rest does, and so on. A start
    is near if its weighted squared distance in θ is within `share` of the leader's kl.

    `mass` (tables, n) is P_X, and `information` (tables,) is the mutual information. `theta` (vectors, n, m,
    lanes) and `values` (vectors, lanes) are scratch space. `leaders` (tables, starts) must begin as −1.
    """
    tables, starts = leaders.shape
    for table in range(tables):
        target, exposure = rows.target[table], rows.exposure[table]
        for vector in range(len(theta)):
            own = register_vectors(rows.points)[table, vector]
            other = register_vectors(columns.points)[table, vector]
            value = _evaluate(target, exposure, mass[table], own, other, register_vectors(theta)[vector])
            register_vectors(values)[vector] = value + information[table]
        while True:
            leader, least = -1, np.float32(np.inf)
            for start in range(starts):
                kl = values[start // STARTS_PER_VECTOR, start % STARTS_PER_VECTOR]
                if leaders[table, start] < 0 and (leader < 0 or kl < least):
                    leader, least = start, kl
            if leader < 0:
                break
            leaders[table, leader] = leader
            radius = share * (least - _ROUNDING)
            centre = theta[leader // STARTS_PER_VECTOR, :, :, leader % STARTS_PER_VECTOR]
            distance = register_vectors(values)[0]  # only to give it a type
            for start in range(starts):
                vector, slot = start // STARTS_PER_VECTOR, start % STARTS_PER_VECTOR
                if slot == 0:
                    thetas = register_vectors(theta)[vector]
                    distance = _distance(target, exposure, mass[table], thetas, centre)
                if leaders[table, start] < 0 and lane(distance, slot) <= radius:
                    leaders[table, start] = leader


@subroutine
def _evaluate(target: Any, exposure: Any, mass: Any, own: Any, other: Any, theta: Any) -> Any:
    """Fill in θ from the rows' and the columns' parameters, and return kl less the mutual information."""
    total = zero = minimum(abs(own[0, 0]), 0)
    for x in range(len(own)):
        line = zero - 1
        for y in range(len(other)):
            cell = own[x, 0] + other[y, 0]
            for i in range(1, own.shape[1]):
                cell += own[x, i] * other[y, i]
            theta[x, y] = cell
            line += exposure[x, y] * exp(cell) - target[x, y] * cell
        total += mass[x] * line
    return total


@subroutine
def _distance(target: Any, exposure: Any, mass: Any, theta: Any, centre: Any) -> Any:
    """Return each lane's sum of (θ − centre)² over the cells, weighted by P + EMPTY_WEIGHT · P_X P_Y."""
    total = zero = minimum(abs(theta[0, 0]), 0)
    for x in range(len(mass)):
        line = zero
        for y in range(target.shape[1]):
            gap = theta[x, y] - centre[x, y]
            line += (target[x, y] + np.float32(EMPTY_WEIGHT) * exposure[x, y]) * gap * gap
        total += mass[x] * line
    return total
