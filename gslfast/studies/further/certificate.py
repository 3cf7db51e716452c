"""The certificate: how often a fit is proved to be the best

Counts drawn from Dirichlet tables, and from tables with k planted dimensions. (a–c) The share of fits that
are certified. Proofs come where k dimensions leave little unexplained: even tables, planted ones and many
samples. (d–f) The gap that remains between the KL and its lower bound, as a share of the KL, averaged over
all fits. A sampled table with an empty cell has no quick certificate.
"""

import itertools
from collections.abc import Iterator
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Cases, Count, Grid, Positive, Samples, Shape
from gslfast.studies.tools import drawing

_KEPT = ("kl", "lower_bound", "certified", "status", "zero_cells", "starts")
SECONDS = 1


class Settings(Cases):
    replicates: Count = 100
    shapes: Grid[Shape] = [(5, 4), (8, 6), (12, 10)]
    concentration: Grid[Annotated[Positive, Field(ge=0.01)]] = [3, 10, 30, 300]
    samples: Grid[Samples] = [1_000, 10_000, 1_000_000]
    certify: Literal["quick", "thorough"] = "quick"


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        sources: list[tuple[str, dict]] = [
            ("dirichlet", {"concentration": c}) for c in settings.concentration
        ]
        sources.append(("planted", {"rank": case.k}))
        for (family, keys), samples in itertools.product(sources, settings.samples):
            fits = case.fit(case.sample(family, samples=samples, **keys), certify=settings.certify).columns
            yield case.frame(
                family=family,
                concentration=float(keys.get("concentration", np.nan)),
                samples=samples,
                certify=settings.certify,
                **{name: fits[name] for name in _KEPT},
                gap=fits["kl"] - fits["lower_bound"],
            )


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    frame = frame.assign(
        share=100.0 * frame.certified, left=(100 * frame.gap / frame.kl).mask(frame.certified, 0)
    )
    dirichlet = frame[frame.family == "dirichlet"]
    most_samples, most_even = dirichlet.samples.max(), dirichlet.concentration.max()
    views = {
        f"Dirichlet, N = {most_samples:,}": (dirichlet[dirichlet.samples == most_samples], "concentration"),
        f"Dirichlet({most_even:g})": (dirichlet[dirichlet.concentration == most_even], "samples"),
        "Planted": (frame[frame.family == "planted"], "samples"),
    }
    measures = {"share": f"certified, {frame.certify.iloc[0]} (%)", "left": "remaining gap (% of kl)"}
    panels = drawing.panels(figure, *views, *views, height=2.4)
    for axes, ((y, label), (part, x)) in zip(
        panels, itertools.product(measures.items(), views.values()), strict=True
    ):
        for case, group in drawing.by_case(part).items():
            axes.plot(group.groupby(x)[y].mean(), marker="o", markersize=3, label=case)
        axes.set(xscale="log", xlabel="N" if x == "samples" else x, ylabel=label, ylim=(-3, 103))
    drawing.legend(panels[0], below=True, ncols=3)
