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
from gslfast.studies import Check, Grid, Positive
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Case, Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.tools.geometry import displaced, divergence, max_abs

SECONDS = 1


class Settings(FamilyCases):
    """The default tables are rough and even Dirichlet ones, since the bounds depend on the least cell."""

    concentration: Grid[Positive] = [1, 30]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Measure four members of E_k for each table against the bounds of Lemma 1."""
    for case in lab.cases(settings):
        p = case.tables()
        for member, q in members_no_worse_than_independence(case, p).items():
            yield case.frame(member=member, **compare_with_bounds(p, q))


def members_no_worse_than_independence(case: Case, p: np.ndarray) -> dict[str, Parameters]:
    """Build, by name, four members Q of E_k with D(P‖Q) ≤ I: the optimum, and three that are further out."""
    optimum = case.fit(p, starts=4).parameters
    ray = geometry.random_direction(optimum, case.rng)
    ray_length = longest_step(p, optimum, ray)
    return {
        "optimum": optimum,
        "along a ray": displaced(optimum, ray, ray_length * case.rng.random(len(p))),
        "end of a ray": displaced(optimum, ray, ray_length),
        "one cell pushed down": _with_one_cell_lowered(case, p),
    }


def _with_one_cell_lowered(case: Case, p: np.ndarray) -> Parameters:
    """Fit k − 1 dimensions, and use the spare one to lower a single cell of Q as far as D(P‖Q) ≤ I allows."""
    q = case.lab.fit(p, case.k - 1, starts=4).parameters.padded(case.k)
    # The cheapest cell to lower is the smallest one of P that the fit overestimates.
    overestimated = np.where(np.log(p) < q.log_q(), p, 1)
    x, y = np.unravel_index(overestimated.reshape(len(p), -1).argmin(axis=1), case.shape)
    tables = np.arange(len(p))
    q.f[tables, x, -1] = 1
    direction = q.map(np.zeros_like)
    direction.g[tables, y, -1] = -1
    return displaced(q, direction, longest_step(p, q, direction))


def longest_step(p: np.ndarray, q: Parameters, direction: Parameters) -> np.ndarray:
    """Find by bisection how far each Q can move in this direction before D(P‖Q) exceeds I."""
    limit = geometry.mutual_information(p) + 1e-14
    # The bracket is of the step's logarithm.
    low = np.full(len(p), -25.0)
    high = np.full(len(p), 15.0)
    for _ in range(16):
        middle = (low + high) / 2
        moved = displaced(q, direction, np.exp(middle))
        is_inside = divergence(p, moved.log_q()) <= limit
        low = np.where(is_inside, middle, low)
        high = np.where(is_inside, high, middle)
    return np.exp(low)


def bounds(p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the lemma's two bounds for each table: −log δ_Q on −log Q, and M(P) on the parameters."""
    depth_bound = (geometry.mutual_information(p) + 1) / p.min(axis=(1, 2))
    m1 = np.maximum(depth_bound, max_abs(geometry.log_independent(p)))
    m2 = 2 * np.sqrt(p[0].size * m1)
    return depth_bound, np.maximum(2 * m1, m2)


def parameters_of_the_proof(p: np.ndarray, log_ratio: np.ndarray, k: int) -> tuple[np.ndarray, ...]:
    """Split log Q/(P_X P_Y) into α, β and the balanced factors f and g, as the proof of Lemma 1 does."""
    beta = -(geometry.row_marginal(p) * log_ratio).sum(axis=1, keepdims=True)
    alpha = -(geometry.column_marginal(p) * (log_ratio + beta)).sum(axis=2, keepdims=True)
    products = np.nan_to_num(log_ratio + alpha + beta)
    left, singular_values, right = np.linalg.svd(products, full_matrices=False)
    roots = np.sqrt(singular_values[:, None, :k])
    return alpha, beta, left[:, :, :k] * roots, right.mT[:, :, :k] * roots


def compare_with_bounds(p: np.ndarray, q: Parameters) -> dict[str, np.ndarray]:
    """Return columns with each Q's least cell and largest parameter, beside the lemma's bounds on them."""
    log_q = q.log_q()
    log_ratio = log_q - geometry.log_independent(p)
    alpha, beta, f, g = parameters_of_the_proof(p, log_ratio, q.k)
    longest_score = np.linalg.norm(np.hstack([f, g]), axis=2).max(axis=1)
    # Each step of the proof bounds one of these by the largest |log Q/(P_X P_Y)|.
    steps = [max_abs(beta), max_abs(alpha) / 2, max_abs(f @ g.mT) / 4, longest_score**2 / (4 * p[0].size)]
    rebuilt = f @ g.mT - alpha - beta
    depth_bound, parameter_bound = bounds(p)
    return {
        "kl": divergence(p, log_q),
        "mutual_information": geometry.mutual_information(p),
        "depth": -log_q.min(axis=(1, 2)),
        "depth_bound": depth_bound,
        "parameter": np.max([max_abs(alpha), max_abs(beta), longest_score], axis=0),
        "parameter_bound": parameter_bound,
        "step_ratio": np.max(steps, axis=0) / max_abs(log_ratio),
        "rebuilt_error": max_abs(rebuilt - log_ratio) / np.maximum(max_abs(log_ratio), 1),
    }


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that every member with D(P‖Q) ≤ I is within both bounds, and that its parameters rebuild Q."""
    meets_premise = frame.kl <= frame.mutual_information + 1e-9
    return [
        check_where(
            meets_premise,
            "largest parameter ÷ M(P)",
            frame.parameter / frame.parameter_bound,
            tolerance=1,
            note="A member with D(P‖Q) > I misses the premise, and is left out.",
        ),
        check_where(
            meets_premise, "−log(least cell of Q) ÷ −log δ_Q", frame.depth / frame.depth_bound, tolerance=1
        ),
        check_where(
            meets_premise,
            "relative error of log Q, rebuilt from those parameters",
            frame.rebuilt_error,
            tolerance=1e-9,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the least cell and the largest parameter of each kind of member, as shares of their bounds."""
    titles = "The least cell of Q", "The largest parameter"
    panels = drawing.add_panels(figure, *titles, height=2.6, sharey=True)
    labels = {"depth": "−log(least cell) ÷ its bound", "parameter": "largest parameter ÷ its bound M(P)"}
    for axes, (column, label) in zip(panels, labels.items(), strict=True):
        share_of_bound = frame[column] / frame[f"{column}_bound"]
        groups = dict(list(share_of_bound.groupby(frame.member, sort=False)))
        drawing.strip_plot(axes, groups, ["C0"] * len(groups), show_median=False)
        drawing.shade_right_of(axes, 1)
        axes.set(xlabel=label)
