"""Compute the bounds in plain NumPy, and solve their convex problems. Nothing here imports gslfast."""

import numpy as np
from scipy.special import xlogy


def objective(p, theta, kept=True):
    """Return Σ (P log(P/Q) − P + Q) over the kept cells, for log Q = theta."""
    return np.where(kept, xlogy(p, p) - p * theta - p + np.exp(np.minimum(theta, 600)), 0).sum()


def spectral_bound(p, theta, k):
    """Return the quick bound of a positive table with no more columns than rows, ignoring rounding."""
    q = weight = np.exp(theta)
    value, bound = objective(p, theta), 0.0
    for _ in range(2):
        r = weight.sum(axis=1, keepdims=True)
        for _ in range(2):
            s = 1 / (r / weight).sum(axis=0)
            r = 1 / (s / weight).sum(axis=1, keepdims=True)
        r = (weight / s).min(axis=1, keepdims=True)
        s = (weight / r).min(axis=0)
        r, s = r * s.sum(), s / s.sum()

        centred = theta - (theta @ s)[:, None]
        centred -= (r * centred).sum(axis=0) / r.sum()
        root = np.sqrt(r * s)
        a, ridge = root * centred, 8 * (((q - p) / root) ** 2).sum()
        z = q - p - root * (ridge * a @ np.linalg.inv(a.T @ a + ridge * np.eye(len(s))))
        z -= z.sum(axis=1, keepdims=True) * s
        z -= z.sum(axis=0) * r / r.sum()

        least = p + (z - np.sqrt((z * z / s).sum(axis=1, keepdims=True) * s * (1 - s))) / 2
        ratio, room = np.clip(least / q, 0, 1), value / p
        drop = np.maximum(0, np.log(q / p) + (room + np.sqrt(room * (room + 8))) / 2)
        weight = q * np.maximum(np.where(ratio > 0, (1 + 2 * ratio) / (2 + ratio), 0), 2 / (2 + drop))

        root = np.sqrt((weight / s).min(axis=1, keepdims=True) * s)
        a, b, z = root * centred, (q - p) / root, z / root
        form = z.T @ (b - a - z / 2)
        least_sum = np.linalg.eigvalsh(form + form.T)[: len(s) - k].sum() / 2
        bound = max(bound, min(value, value - (b * b).sum() / 2 + least_sum))
    return bound


def barycentric(centres):
    """Return the scores h (m, k + 1) of every column, from coordinates 1 to k of the free columns."""
    return np.vstack([np.eye(centres.shape[1] + 1), np.c_[1 - centres.sum(axis=1), centres]])


def _design(n, h):
    """Return the design matrix (cells, unknowns) of log Q = c·h + b, for n rows and fixed scores h."""
    m, width = h.shape
    return np.hstack([np.kron(np.eye(n), h), np.tile(np.eye(m)[:, width:], (n, 1))])


def best_given_scores(p, kept, h):
    """Return the least objective that damped Newton steps find with the column scores h held fixed."""
    design = _design(len(p), h)[kept.ravel()]
    counts, theta = p[kept], np.full(kept.sum(), -np.log(kept.sum()))
    for _ in range(60):
        root = np.exp(theta / 2)
        step = design @ np.linalg.lstsq(root[:, None] * design, counts / root - root, rcond=1e-9)[0]
        theta = theta + step / max(1, step.max(), -step.min() / 10)
    return objective(counts, theta)


def box_bound(p, centres, radii, unknowns):
    """Return the bound of one box of a positive table by dense algebra, about the c and b in `unknowns`."""
    (n, m), (free, k) = p.shape, centres.shape
    design = _design(n, barycentric(centres))
    theta, p = design @ unknowns, p.ravel()
    q = np.exp(theta)
    inverse = design @ np.linalg.inv(design.T @ (q[:, None] * design))
    z = -inverse @ design.T @ (q - p)
    by_row = inverse[:, : n * (k + 1)].reshape(n * m, n, k + 1)
    response = (by_row[:, :, :1] - by_row[:, :, 1:]).reshape(n * m, n * k)

    # moves[side] takes a value per cell to the imbalances that it causes at the end of that side.
    moves = np.zeros((free, k, n, k, n, m))
    for y, j, x in np.ndindex(free, k, n):
        moves[y, j, x, j, x, k + 1 + y] = radii[y, j]
    moves = moves.reshape(free * k, n * k, n * m)
    slopes = moves @ (q - p + q * z) @ response.T
    linear, gather = np.abs(slopes).sum(axis=0), moves.sum(axis=0) * q
    feedback = gather @ np.abs(response)
    rest = np.abs(response) @ np.linalg.solve(np.eye(n * k) - feedback, gather @ linear)

    share = 1 / (1 + 1.05 * max(0, (q * (linear + rest - z - 1) / p).max()))
    moving, base = share * q, (1 - share) * p + share * q
    ratio = np.minimum(1, 1 + moving * (z - linear - rest) / base)
    curvature = moving**2 / base * (2 + ratio) / (2 + 4 * ratio)
    tilt = moving * (np.log(base) - theta)
    pull = tilt + 2 * curvature * z

    c = unknowns[: n * (k + 1)].reshape(n, k + 1)
    scores = share * (c[:, 1:] - c[:, :1]).ravel() @ moves
    column = np.tile(np.eye(m), n)
    in_column = moves.any(axis=1)
    scores -= in_column * ((scores @ q) / (column[k + 1 :] @ q).repeat(k))[:, None]
    gradient = scores @ (q - p + q * z) - slopes @ pull
    hessian = (scores * q - slopes * curvature) @ slopes.T
    hessian = (hessian + hessian.T) / 2

    constant = (p * (np.log(p) - 1) + base * (1 - np.log(base)) + share * theta * (q - p)).sum()
    constant -= z @ (tilt + curvature * z) + rest @ (np.abs(pull) + curvature * (rest + 2 * linear))
    constant -= (np.abs(scores) @ (q * rest)).sum()
    return constant - np.abs(gradient).sum() - np.abs(hessian).sum() + np.maximum(np.diag(hessian), 0).sum()
