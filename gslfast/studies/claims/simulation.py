"""Section V and Figure 5: the weights that predict X are the feature that predicts Y

The X→Y network is trained on sampled pairs and gives (f, g). Then g(y) is fed, fixed, to a softmax layer that
predicts x, whose weights are f̂. (a) Figure 5, for the first table: each cross, f̂, lands in its circle, f.
(b) The error on every table. The equality needs only a stationary point, so it holds too where the first
network ended in a poorer local optimum.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.studies import Check, Count, Grid, Shape
from gslfast.studies.lab import Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.tools.networks import SAME_OPTIMUM, TrainingCases, polish

TOLERANCE = 0.01
SECONDS = 7


class Settings(TrainingCases, FamilyCases):
    """The defaults include the paper's setting: 8×6 tables with uniformly drawn cells, at k = 1."""

    replicates: Count = 128
    shapes: Grid[Shape] = [(8, 6), (10, 14)]
    family: Grid[str] = ["uniform"]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Train an X→Y network, then a softmax layer that predicts X from its g, and compare f̂ with f."""
    for case in lab.cases(settings):
        counts = case.tables(settings.samples)
        forward = settings.train(case, counts)
        backward = settings.train(case, counts.mT, features=forward.g)
        p_x = geometry.row_marginal(geometry.distribution(counts))
        f = _centred(forward.f, p_x)
        f_hat = _centred(backward.g, p_x)
        _, polished_kl = polish(counts, forward)
        best_kl = case.fit(counts).columns["kl"]
        yield case.frame(
            relative_error=geometry.relative_error(f_hat, f),
            is_optimal=polished_kl <= best_kl + SAME_OPTIMUM,
            f=list(f.reshape(len(f), -1)),
            f_hat=list(f_hat.reshape(len(f), -1)),
        )


def _centred(scores: np.ndarray, p_x: np.ndarray) -> np.ndarray:
    """Subtract from each table's row scores their mean under the row marginal."""
    return scores - (p_x * scores).sum(axis=1, keepdims=True)


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that the second network's weights f̂ are within 1% of the feature f, for most tables."""
    not_optimal = (~frame.is_optimal).sum()
    return [
        Check(
            "‖f̂ − f‖ ÷ ‖f‖, as Adam leaves them",
            frame.relative_error,
            tolerance=TOLERANCE,
            note=f"{not_optimal:,} first networks ended in a poorer optimum, and are included.",
            least_within=0.75,
        )
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Draw the paper's Figure 5 for the first table, and plot the error of f̂ on every table."""
    first = frame.iloc[0]
    titles = f"Figure 5: {first.rows}×{first['columns']}, k = {first.k}", f"All {len(frame):,} tables"
    example_axes, error_axes = drawing.add_panels(figure, *titles, height=3.2)
    _draw_example(example_axes, first)
    _draw_errors(error_axes, frame)


def _draw_example(axes: drawing.Axes, row: pd.Series) -> None:
    """Plot the first dimension of one table's f and f̂ against x."""
    x = np.arange(1, row.rows + 1)
    f = row.f.reshape(-1, row.k)[:, 0]
    f_hat = row.f_hat.reshape(-1, row.k)[:, 0]
    axes.axhline(0, color="0.85", linewidth=0.8)
    axes.plot(x, f, "-o", markersize=8, markerfacecolor="white", linewidth=1, label="$f$, the feature")
    axes.plot(x, f_hat, "x", color="black", markersize=5, markeredgewidth=1.3, label=r"$\hat f$, the weights")
    axes.set(xlabel="x", ylabel="centred score")
    axes.locator_params(axis="x", integer=True)
    axes.set_ylim(top=max(f) + 0.3 * np.ptp(f))  # with room for the legend
    axes.legend(fontsize=8, ncols=2, loc="upper center", columnspacing=1)


def _draw_errors(axes: drawing.Axes, frame: pd.DataFrame) -> None:
    """Plot the relative error of f̂ in a row for each shape and k, marking networks at a poorer optimum."""
    cases = drawing.group_by_case(frame)
    errors = {label: group.relative_error for label, group in cases.items()}
    drawing.strip_plot(axes, errors, ["C0"] * len(cases))
    drawing.shade_right_of(axes, TOLERANCE, text="25% may\nlie here")
    for row, group in enumerate(cases.values()):
        poorer = group.relative_error[~group.is_optimal]
        drawing.draw_strip(axes, row, poorer, "C1", show_median=False, s=9, alpha=0.9)
    axes.set(xlabel=r"$\|\hat f - f\|\, /\, \|f\|$")
    drawing.add_legend_entries(axes, {"at the optimum": "C0", "at a poorer one": "C1"})
    drawing.add_legend(
        axes,
        loc="upper center",
        bbox_to_anchor=(0.4, -0.2),
        ncols=2,
        title="the first network is",
        title_fontsize=8,
    )
