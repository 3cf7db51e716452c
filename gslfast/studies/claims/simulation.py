"""Section V and Figure 5: the weights that predict X are the feature that predicts Y

The X→Y network is trained on sampled pairs and gives (f, g). Then g(y) is fed, fixed, to a softmax layer that
predicts x, whose weights are f̂. (a) Figure 5, for the first table: each cross, f̂, lands in its circle, f.
(b) The error on every table. The equality needs only a stationary point, so it holds too where the first
network ended in a poorer local optimum.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Check, Count, FamilyCases, Grid, Shape
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.tools.networks import SAME_OPTIMUM, TrainingCases, landing

TOLERANCE = 0.01
SECONDS = 3


class Settings(TrainingCases, FamilyCases):
    replicates: Count = 250
    shapes: Grid[Shape] = [(8, 6), (10, 14)]
    family: Grid[str] = ["uniform"]


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        counts = case.tables(settings.samples)
        forward = settings.train(case, counts)
        backward = settings.train(case, counts.mT, features=forward.g)
        p_x = geometry.distribution(counts).sum(2, keepdims=True)
        f, f_hat = (scores - (p_x * scores).sum(1, keepdims=True) for scores in (forward.f, backward.g))
        yield case.frame(
            relative_error=geometry.relative_error(f_hat, f),
            is_optimal=landing(counts, forward).polished_kl <= case.fit(counts).columns["kl"] + SAME_OPTIMUM,
            f=list(f.reshape(len(f), -1)),
            f_hat=list(f_hat.reshape(len(f), -1)),
        )


def check(frame: pd.DataFrame) -> list[Check]:
    note = f"{(~frame.is_optimal).sum():,} first networks ended in a poorer optimum, and are included."
    return [
        Check("‖f̂ − f‖ ÷ ‖f‖, as Adam leaves them", frame.relative_error, TOLERANCE, note, least_within=0.75)
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    first = frame.iloc[0]
    title = f"Figure 5: {first.rows}×{first['columns']}, k = {first.k}"
    example, spread = drawing.panels(figure, title, f"All {len(frame):,} tables", height=3.2)
    x, f, f_hat = np.arange(1, first.rows + 1), first.f[:: first.k], first.f_hat[:: first.k]
    example.axhline(0, color="0.85", linewidth=0.8)
    example.plot(x, f, "-o", markersize=8, markerfacecolor="white", linewidth=1, label="$f$, the feature")
    example.plot(
        x, f_hat, "x", color="black", markersize=5, markeredgewidth=1.3, label=r"$\hat f$, the weights"
    )
    example.set(xlabel="x", ylabel="centred score")
    example.locator_params(axis="x", integer=True)
    example.set_ylim(top=max(f) + 0.3 * np.ptp(f))
    example.legend(fontsize=8, ncols=2, loc="upper center", columnspacing=1)

    cases = drawing.by_case(frame)
    drawing.strips(
        spread, {label: group.relative_error for label, group in cases.items()}, ["C0"] * len(cases)
    )
    drawing.fails_right(spread, TOLERANCE, text="25% may lie here")
    for place, group in enumerate(cases.values()):
        drawing.strip(
            spread, place, group.relative_error[~group.is_optimal], "C1", median=False, s=9, alpha=0.9
        )
    spread.set(xlabel=r"$\|\hat f - f\|\, /\, \|f\|$")
    drawing.key(spread, {"at the optimum": "C0", "at a poorer one": "C1"})
    drawing.legend(
        spread,
        loc="upper center",
        bbox_to_anchor=(0.4, -0.2),
        ncols=2,
        title="the first network is",
        title_fontsize=8,
    )
