"""The landscape: local optima, their basins, and where gradient training ends

Counts drawn from Dirichlet tables, with one pair added to each cell so that an optimum exists. A low
concentration makes a rough table, and the rougher and larger a table, the less one run can be trusted.
(a) The mean number of local optima that random starts find. (b) The share of those starts that end in the
best one. (c) The share of networks, trained by minibatch Adam, that end in its basin. Bars are one standard
error.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from gslfast.studies.lab import Lab
from gslfast.studies.protocol import Count, Grid, Positive, Shape, Starts
from gslfast.studies.tools import drawing, geometry, search
from gslfast.studies.tools.networks import SAME_OPTIMUM, Epochs, Pairs, Rate, TrainingCases, landing

SECONDS = 2


class Settings(TrainingCases):
    replicates: Count = 150
    shapes: Grid[Shape] = [(8, 6), (16, 12)]
    concentration: Grid[Annotated[Positive, Field(ge=0.01)]] = [0.3, 1, 3, 10]
    starts: Starts = 32
    samples: Pairs = 10_000
    epochs: Epochs = 30
    learning_rate: Rate = 0.03


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        drawn = settings.samples - case.shape[0] * case.shape[1]
        for concentration in settings.concentration:
            counts = case.sample("dirichlet", concentration=concentration, samples=drawn) + 1
            endings = search.random_descents(geometry.distribution(counts), case.k, settings.starts, case.rng)
            network = landing(counts, settings.train(case, counts)).polished_kl
            best = np.minimum.reduce([endings.kl.min(1), network, case.fit(counts).columns["kl"]])
            optima = [np.sort(kl[new]) for kl, new in zip(endings.kl, endings.is_new, strict=True)]
            yield case.frame(
                concentration=concentration,
                kl=best,
                optima=list(map(len, optima)),
                optimum_kls=optima,
                basins=[
                    (abs(kl - each[:, None]) <= SAME_OPTIMUM).mean(1)
                    for kl, each in zip(endings.kl, optima, strict=True)
                ],
                best_basin=(endings.kl <= best[:, None] + SAME_OPTIMUM).mean(1),
                network_is_best=network <= best + SAME_OPTIMUM,
            )


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    row = drawing.panels(figure, "Local optima", "The best one's basin", "Adam ends in it", height=3)
    measures = {
        "optima": (1, "mean number found"),
        "best_basin": (100, "random starts (%)"),
        "network_is_best": (100, "networks (%)"),
    }
    for axes, (column, (scale, label)) in zip(row, measures.items(), strict=True):
        for case, group in drawing.by_case(frame).items():
            values = (scale * group[column]).groupby(group.concentration)
            axes.errorbar(
                values.mean().index,
                values.mean(),
                values.sem(),
                marker="o",
                markersize=3,
                elinewidth=0.8,
                label=case,
            )
        axes.set(xscale="log", xlabel="concentration", ylabel=label, ylim=(0, 102 if scale == 100 else None))
    drawing.legend(row[0], below=True)
