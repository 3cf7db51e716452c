"""Proposition 1 for real networks: width and depth close the gap

Proposition 1 assumes that a network can express any f. Here x and y enter as single real numbers, and pass
through tanh layers before the k features and the softmax. (a, b) Each direction's D(P‖Q) above the GSL
optimum, as a share of what the optimum gains over independence. (c) How far the two networks' gauged (f, g)
are from each other, relative to the optimum's. Small networks fall short, each in its own way; large ones
reach the optimum, and so each other. A line is the median over the tables. Without hidden layers, f is linear
in the input.
"""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from gslfast.solvers.softmax import training
from gslfast.solvers.softmax.models import Models
from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Check, Count, FamilyCases, Grid, K, Positive
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.tools.networks import Epochs, Pairs, TrainingCases, scores
from gslfast.studies.verdicts import where_judged

NEAR = 0.01  # of the gain
MOST = 0.6  # of the tables: a network of any size may end in a poorer optimum
SECONDS = 3


class Settings(TrainingCases, FamilyCases):
    replicates: Count = 32
    k: Grid[K] = [2]
    family: Grid[str] = ["planted"]
    rank: Grid[K] = [2]
    strength: Grid[Positive] = [1]
    width: Grid[Annotated[Count, Field(le=256)]] = [1, 2, 4, 8, 16]
    depth: Grid[Annotated[int, Field(ge=0, le=8)]] = [0, 1, 2, 3]
    epochs: Epochs = 60
    samples: Pairs = 20_000


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    for case in lab.cases(settings):
        # One pair in each cell, so that an optimum exists.
        counts = case.tables(settings.samples - case.shape[0] * case.shape[1]) + 1
        p, fits = geometry.distribution(counts), case.fit(counts)
        best = geometry.kl(p, fits.parameters)
        gain = geometry.information(p) - best
        size = np.linalg.norm(np.hstack([fits.parameters.f, fits.parameters.g]), axis=(1, 2))
        for depth in settings.depth:
            for width in settings.width if depth else [0]:
                forward, backward = (
                    network(settings, case, each, (width,) * depth) for each in (counts, counts.mT)
                )
                one, other = scores(p, forward, backward)
                yield case.frame(
                    depth=depth,
                    width=width,
                    status=fits.columns["status"],
                    kl=best,
                    forward_loss=(forward.kl(p) - best) / gain,
                    backward_loss=(backward.kl(p.mT) - best) / gain,
                    difference=np.linalg.norm(one - other, axis=(1, 2)) / size,
                )


def network(settings: Settings, case: Case, counts: np.ndarray, hidden: tuple[int, ...]) -> Models:
    """It predicts the columns from the number of the row, standardised."""
    numbers = np.arange(counts.shape[1])[:, None]
    inputs = np.tile((numbers - numbers.mean()) / numbers.std(), (len(counts), 1, 1))
    start = Models.random(case.rng, counts.shape, case.k, training.START_SCALE)
    layers = training.DenseLayers.random(case.rng, inputs, hidden, case.k)
    return training.train(counts, start, settings.schedule(), case.rng, layers)


def check(frame: pd.DataFrame) -> list[Check]:
    losses = frame[["forward_loss", "backward_loss"]]
    frame = frame.assign(loss=losses.max(axis=1, skipna=False))
    sizes = frame.groupby(["depth", "width"])
    smallest, largest = (sizes.get_group(size) for size in (min(sizes.groups), max(sizes.groups)))
    on_largest = partial(
        where_judged,
        largest.status == "converged",
        note=f"For the largest networks, of depth {largest.depth.iloc[0]} and width {largest.width.iloc[0]}.",
        least_within=MOST,
    )
    checks = [
        on_largest("share of the gain that the worse direction loses", largest.loss, NEAR),
        on_largest("relative difference of (f, g) between the directions", largest.difference, 0.05),
        where_judged(
            frame.status == "converged",
            "by how much a network beats the GSL optimum, as a share of the gain",
            -losses.min(axis=1, skipna=False),
            1e-9,
            note="Tables whose GSL fit is unfinished are left out.",
        ),
    ]
    if smallest.width.iloc[0] < smallest.k.min():  # too narrow to carry k features
        what = "control: 1 if the smallest networks lose as little"
        checks.append(Check(what, smallest.loss <= NEAR, 0, least_within=MOST))
    return checks


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    row = drawing.panels(figure, "Predicting Y", "Predicting X", "Between the two", height=3)
    labels = {
        "forward_loss": "gain lost (%)",
        "backward_loss": "gain lost (%)",
        "difference": "difference of (f, g) (%)",
    }
    row[1].sharey(row[0])
    for axes, (column, label) in zip(row, labels.items(), strict=True):
        for depth, group in frame.groupby("depth"):
            median = 100 * group.groupby("width")[column].median()
            if depth:
                axes.plot(median, marker="o", markersize=3, label=f"{depth} hidden layer{'s' * (depth > 1)}")
            else:
                axes.axhline(median.iloc[0], color=drawing.GREY, linestyle=":", label="no hidden layer")
        widths = sorted(set(frame.width) - {0})
        axes.set(xscale="log", yscale="log", xlabel="width", ylabel=label)
        axes.set_xticks(widths, map(str, widths))
        axes.set_xticks([], minor=True)
    drawing.legend(row[0], below=True)
