"""Lemma 1: distributions no worse than independence have bounded parameters

This is why a search may stay in a bounded set. From P alone, the lemma gives a floor δ_Q for the cells of Q
and a ceiling M(P) for its parameters. Each point is a member Q of E_k with D(P‖Q) ≤ I: the optimum, a point
along a random ray from it, the end of that ray, where D(P‖Q) = I, or a fit whose spare dimension pushes one
cell as far down as the premise allows. It is drawn as a share of the lemma's bound, so one point in the red
zone would refute the lemma. None comes close: the bounds hold, and are loose. They are tightest for even
tables, which form the cluster on the right.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.model.parameters import Parameters
from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Check, FamilyCases, Grid, Positive
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.tools.geometry import displaced, divergence, largest
from gslfast.studies.verdicts import where_judged

SECONDS = 1


class Settings(FamilyCases):
    concentration: Grid[Positive] = [1, 30]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        p = case.tables()
        for member, q in members(case, p).items():
            yield case.frame(member=member, **measure(p, q))


def members(case: Case, p: np.ndarray) -> dict[str, Parameters]:
    optimum = case.fit(p, starts=4).parameters
    ray = geometry.random_direction(optimum, case.rng)
    reach = _reach(p, optimum, ray)

    # Lower the smallest cell of P that the fit at k − 1 overestimates.
    base = case.lab.fit(p, case.k - 1, starts=4).parameters.padded(case.k)
    push = geometry.independent(p, case.k)
    overestimated = np.where(np.log(p) < base.log_q(), p, 1).reshape(len(p), -1)
    x, y = np.unravel_index(overestimated.argmin(1), case.shape)
    push.a[:], push.b[:] = 0, 0
    base.f[np.arange(len(p)), x, -1], push.g[np.arange(len(p)), y, -1] = 1, -1
    return {
        "optimum": optimum,
        "along a ray": displaced(optimum, ray, reach * case.rng.random(len(p))),
        "end of a ray": displaced(optimum, ray, reach),
        "one cell pushed down": displaced(base, push, _reach(p, base, push)),
    }


def _reach(p: np.ndarray, q: Parameters, direction: Parameters) -> np.ndarray:
    """How far Q can move before D(P‖Q) passes I, by bisection on the logarithm."""
    information, low, high = geometry.information(p), np.full(len(p), -25.0), np.full(len(p), 15.0)
    for _ in range(16):
        middle = (low + high) / 2
        inside = divergence(p, displaced(q, direction, np.exp(middle)).log_q()) <= information + 1e-14
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return np.exp(low)


def bounds(p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """−log δ_Q and M(P)."""
    depth = (geometry.information(p) + 1) / p.min((1, 2))
    m1 = np.maximum(depth, largest(geometry.log_independent(p)))
    return depth, np.maximum(2 * m1, 2 * np.sqrt(p[0].size * m1))


def proofs_parameters(p: np.ndarray, exponent: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
    """α, β, f and g with f·g − α − β = log Q/(P_X P_Y), in the gauge of the lemma's proof."""
    beta = -(p.sum(2, keepdims=True) * exponent).sum(1, keepdims=True)
    alpha = -(p.sum(1, keepdims=True) * (exponent + beta)).sum(2, keepdims=True)
    left, values, right = np.linalg.svd(np.nan_to_num(exponent + alpha + beta), full_matrices=False)
    return alpha, beta, *(side[:, :, :k] * np.sqrt(values[:, None, :k]) for side in (left, right.mT))


def measure(p: np.ndarray, q: Parameters) -> dict[str, np.ndarray]:
    log_q, (depth_bound, parameter_bound) = q.log_q(), bounds(p)
    exponent = log_q - geometry.log_independent(p)
    alpha, beta, f, g = proofs_parameters(p, exponent, q.k)
    longest = np.linalg.norm(np.hstack([f, g]), axis=2).max(1)
    steps = largest(beta), largest(alpha) / 2, largest(f @ g.mT) / 4, longest**2 / (4 * p[0].size)
    return {
        "kl": divergence(p, log_q),
        "mutual_information": geometry.information(p),
        "depth": -log_q.min((1, 2)),
        "depth_bound": depth_bound,
        "parameter": np.maximum.reduce([largest(alpha), largest(beta), longest]),
        "parameter_bound": parameter_bound,
        "step_ratio": np.maximum.reduce(steps) / largest(exponent),
        "rebuilt_error": largest(f @ g.mT - alpha - beta - exponent) / np.maximum(largest(exponent), 1),
    }


def check(frame: pd.DataFrame) -> list[Check]:
    premise = frame.kl <= frame.mutual_information + 1e-9
    note = "A member with D(P‖Q) > I misses the premise, and is left out."
    return [
        where_judged(
            premise, "largest parameter ÷ M(P)", frame.parameter / frame.parameter_bound, 1, note=note
        ),
        where_judged(premise, "−log(least cell of Q) ÷ −log δ_Q", frame.depth / frame.depth_bound, 1),
        where_judged(
            premise, "relative error of log Q, rebuilt from those parameters", frame.rebuilt_error, 1e-9
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    row = drawing.panels(figure, "The least cell of Q", "The largest parameter", height=2.6, sharey=True)
    labels = {"depth": "−log(least cell) ÷ its bound", "parameter": "largest parameter ÷ its bound M(P)"}
    for axes, (column, label) in zip(row, labels.items(), strict=True):
        groups = dict(list((frame[column] / frame[f"{column}_bound"]).groupby(frame.member, sort=False)))
        drawing.strips(axes, groups, ["C0"] * len(groups), 1, median=False)
        axes.set(xlabel=label)
