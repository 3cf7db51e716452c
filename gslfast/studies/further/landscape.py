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

from gslfast.studies import Count, Grid, Positive, Shape, Starts
from gslfast.studies.lab import Lab
from gslfast.studies.tools import drawing, geometry, search
from gslfast.studies.tools.networks import (
    SAME_OPTIMUM,
    Epochs,
    LearningRate,
    TrainingCases,
    TrainingSamples,
    polish,
)

SECONDS = 2


class Settings(TrainingCases):
    """Each table gets `starts` random descents and one network."""

    replicates: Count = 150
    shapes: Grid[Shape] = [(8, 6), (16, 12)]
    concentration: Grid[Annotated[Positive, Field(ge=0.01)]] = [0.3, 1, 3, 10]
    starts: Starts = 32
    samples: TrainingSamples = 10_000
    epochs: Epochs = 30
    learning_rate: LearningRate = 0.03


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Find each table's local optima and their basins from random starts, and see which one Adam reaches."""
    for case in lab.cases(settings):
        rows, columns = case.shape
        samples = settings.samples - rows * columns
        for concentration in settings.concentration:
            counts = case.sample("dirichlet", concentration=concentration, samples=samples) + 1
            p = geometry.distribution(counts)
            descents = search.random_descents(p, case.k, settings.starts, case.rng)
            _, network_kl = polish(counts, settings.train(case, counts))
            fit_kl = case.fit(counts).columns["kl"]
            best_kl = np.min([descents.kl.min(axis=1), network_kl, fit_kl], axis=0)
            optimum_kls, basins = _optima_and_basins(descents)
            yield case.frame(
                concentration=concentration,
                kl=best_kl,
                optima=[len(each) for each in optimum_kls],
                optimum_kls=optimum_kls,
                basins=basins,
                best_basin=(descents.kl <= best_kl[:, None] + SAME_OPTIMUM).mean(axis=1),
                network_is_best=network_kl <= best_kl + SAME_OPTIMUM,
            )


def _optima_and_basins(descents: search.RandomDescents) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """List for each table the sorted KL of its distinct local optima, and the share of starts at each."""
    optimum_kls, basins = [], []
    for kl, is_new in zip(descents.kl, descents.is_new, strict=True):
        optima = np.sort(kl[is_new])
        ends_there = abs(kl - optima[:, None]) <= SAME_OPTIMUM  # (optima, starts)
        optimum_kls.append(optima)
        basins.append(ends_there.mean(axis=1))
    return optimum_kls, basins


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot the number of optima, the best one's basin and Adam's success against the concentration."""
    titles = "Local optima", "The best one's basin", "Adam ends in it"
    optima_axes, basin_axes, network_axes = drawing.add_panels(figure, *titles, height=3)
    frame = frame.assign(basin_percent=100 * frame.best_basin, network_percent=100 * frame.network_is_best)
    _plot_means(optima_axes, frame, "optima")
    optima_axes.set(ylabel="mean number found", ylim=(0, None))
    _plot_means(basin_axes, frame, "basin_percent")
    basin_axes.set(ylabel="random starts (%)", ylim=(0, 102))
    _plot_means(network_axes, frame, "network_percent")
    network_axes.set(ylabel="networks (%)", ylim=(0, 102))
    drawing.add_legend(optima_axes, below=True)


def _plot_means(axes: drawing.Axes, frame: pd.DataFrame, column: str) -> None:
    """Plot a column's mean and standard error against the concentration, a line for each shape and k."""
    for label, group in drawing.group_by_case(frame).items():
        values = group.groupby("concentration")[column]
        means = values.mean()
        axes.errorbar(means.index, means, values.sem(), elinewidth=0.8, label=label, **drawing.MARKED_LINE)
    axes.set(xscale="log", xlabel="concentration")
    drawing.set_x_ticks(axes, frame.concentration)
