"""Lemma 1: distributions no worse than independence have bounded parameters

Members Q of E_k with D(P‖Q) ≤ I: the optimum, points along random rays from it, the ends of those rays,
where D(P‖Q) = I, and P_X P_Y with one cell pushed down as far as the premise allows. (a) The depth of each
Q's least cell against the bound −log δ_Q. (b) Its largest parameter against M(P). Every point must lie below
the dashed line, and its distance from the line is how loose the bound is.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.model.parameters import Parameters
from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Cases, Check, Grid, Positive
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.tools.geometry import displaced, divergence, largest


class Settings(Cases):
    concentration: Grid[Positive] = [1, 30]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        for concentration in settings.concentration:
            p = case.sample("dirichlet", concentration=concentration)
            for member, q in members(case, p).items():
                yield case.frame(concentration=concentration, member=member, **measure(p, q))


def members(case: Case, p: np.ndarray) -> dict[str, Parameters]:
    optimum = case.fit(p, starts=4).parameters
    ray = geometry.random_direction(optimum, case.rng)
    reach = _reach(p, optimum, ray)

    # Lower the smallest cell of P that independence overestimates.
    base, push = geometry.independent(p, case.k), geometry.independent(p, case.k)
    overestimated = np.where(np.log(p) < base.log_q(), p, 1).reshape(len(p), -1)
    x, y = np.unravel_index(overestimated.argmin(1), case.shape)
    push.a[:], push.b[:] = 0, 0
    base.f[np.arange(len(p)), x, 0], push.g[np.arange(len(p)), y, 0] = 1, -1
    return {
        "one cell pushed down": displaced(base, push, _reach(p, base, push)),
        "end of a ray": displaced(optimum, ray, reach),
        "along a ray": displaced(optimum, ray, reach * case.rng.random(len(p))),
        "optimum": optimum,
    }


def _reach(p: np.ndarray, q: Parameters, direction: Parameters) -> np.ndarray:
    """How far Q can move before D(P‖Q) passes I, by bisection on the logarithm."""
    information, low, high = geometry.information(p), np.full(len(p), -30.0), np.full(len(p), 10.0)
    for _ in range(20):
        middle = (low + high) / 2
        inside = divergence(p, displaced(q, direction, np.exp(middle)).log_q()) <= information + 1e-14
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return np.exp(low)


def measure(p: np.ndarray, q: Parameters) -> dict[str, np.ndarray]:
    """The bounds, and what they bound, in the gauge of the lemma's proof."""
    (_, n, m), k = p.shape, q.f.shape[2]
    log_q, log_independent, information = q.log_q(), geometry.log_independent(p), geometry.information(p)
    exponent = log_q - log_independent
    beta = -(p.sum(2, keepdims=True) * exponent).sum(1, keepdims=True)
    alpha = -(p.sum(1, keepdims=True) * (exponent + beta)).sum(2, keepdims=True)
    product = exponent + alpha + beta
    left, values, right = np.linalg.svd(product, full_matrices=False)
    scores = np.concatenate([left, right.mT], axis=1)[:, :, :k] * np.sqrt(values[:, None, :k])
    longest = np.linalg.norm(scores, axis=2).max(1)

    depth_bound = (information + 1) / p.min((1, 2))
    m1, tightest = np.maximum(depth_bound, largest(log_independent)), largest(exponent)
    steps = largest(beta), largest(alpha) / 2, largest(product) / 4, longest**2 / (4 * n * m)
    return {
        "kl": divergence(p, log_q),
        "mutual_information": information,
        "depth": -log_q.min((1, 2)),
        "depth_bound": depth_bound,
        "parameter": np.maximum.reduce([largest(alpha), largest(beta), longest]),
        "parameter_bound": np.maximum(2 * m1, 2 * np.sqrt(n * m * m1)),
        "step_ratio": np.maximum.reduce(steps) / tightest,
    }


def check(frame: pd.DataFrame) -> list[Check]:
    parameter, depth = frame.parameter / frame.parameter_bound, frame.depth / frame.depth_bound
    return [
        Check(
            "largest parameter ÷ M(P)",
            parameter,
            1,
            f"The median bound is {1 / parameter.median():,.0f} times too large.",
        ),
        Check(
            "−log(least cell of Q) ÷ −log δ_Q",
            depth,
            1,
            f"The median bound is {1 / depth.median():,.0f} times too large.",
        ),
        Check("each step of the proof, with the least valid M₁: value ÷ bound", frame.step_ratio, 1 + 1e-9),
        Check("the premise: D(P‖Q) − I", frame.kl - frame.mutual_information, 1e-9),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    cells, parameters = drawing.panels(figure, "The least cell of Q", "The largest parameter")
    for axes, column in ((cells, "depth"), (parameters, "parameter")):
        # Falling sizes keep the members that nearly coincide in view.
        for size, (member, group) in zip((6, 16, 6, 1.5), frame.groupby("member", sort=False), strict=True):
            drawing.cloud(axes, group[f"{column}_bound"], group[column], label=member, s=size)
        drawing.diagonal(axes, "the bound")
    cells.set(xlabel=r"$-\log \delta_Q$", ylabel=r"$-\log\, \min Q$")
    parameters.set(xlabel="$M(P)$", ylabel=r"largest of $|\alpha|, |\beta|, \|f\|, \|g\|$")
    drawing.legend(cells, below=True)
