"""Proposition 1 for real networks: width and depth close the gap

Proposition 1 assumes that a network can express any f. Here x and y enter as single real numbers, and pass
through tanh layers before the k features and the softmax. (a, b) Each direction's D(P‖Q) above the GSL
optimum, as a share of what the optimum gains over independence. (c) How far the two networks' gauged (f, g)
are from each other, relative to the optimum's. Small networks fall short, each in its own way; large ones
reach the optimum, and so each other. A line is the median over the tables. Without hidden layers, f is linear
in the input.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from gslfast.solvers.softmax import training
from gslfast.solvers.softmax.models import Models
from gslfast.studies import Check, Count, Grid, K, Positive
from gslfast.studies.checks import check_where
from gslfast.studies.lab import Case, Lab
from gslfast.studies.settings import FamilyCases
from gslfast.studies.tools import drawing, geometry
from gslfast.studies.tools.networks import Epochs, TrainingCases, TrainingSamples, aligned_scores

LOSS_TOLERANCE = 0.01  # as a share of what the optimum gains over independence
LEAST_WITHIN = 0.6  # a network of any size may end in a poorer optimum
SECONDS = 3


class Settings(TrainingCases, FamilyCases):
    """The networks have `depth` hidden layers of `width` units each."""

    replicates: Count = 32
    k: Grid[K] = [2]
    family: Grid[str] = ["planted"]
    rank: Grid[K] = [2]
    strength: Grid[Positive] = [1]
    width: Grid[Annotated[Count, Field(le=256)]] = [1, 2, 4, 8, 16]
    depth: Grid[Annotated[int, Field(ge=0, le=8)]] = [0, 1, 2, 3]
    epochs: Epochs = 60
    samples: TrainingSamples = 20_000


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Train networks of each depth and width in both directions, and compare them with the GSL optimum."""
    for case in lab.cases(settings):
        rows, columns = case.shape
        # One pair is put in each cell, so that an optimum exists.
        counts = case.tables(settings.samples - rows * columns) + 1
        p = geometry.distribution(counts)
        fits = case.fit(counts)
        best_kl = geometry.kl(p, fits.parameters)
        gain = geometry.mutual_information(p) - best_kl
        size_of_scores = np.linalg.norm(geometry.stacked_scores(fits.parameters), axis=(1, 2))
        for depth in settings.depth:
            widths = settings.width if depth else [0]
            for width in widths:
                hidden = (width,) * depth
                forward = train_on_row_numbers(settings, case, counts, hidden)
                backward = train_on_row_numbers(settings, case, counts.mT, hidden)
                forward_scores, backward_scores = aligned_scores(p, forward, backward)
                yield case.frame(
                    depth=depth,
                    width=width,
                    status=fits.columns["status"],
                    kl=best_kl,
                    forward_loss=(forward.kl(p) - best_kl) / gain,
                    backward_loss=(backward.kl(p.mT) - best_kl) / gain,
                    difference=np.linalg.norm(forward_scores - backward_scores, axis=(1, 2)) / size_of_scores,
                )


def train_on_row_numbers(
    settings: Settings, case: Case, counts: np.ndarray, hidden: tuple[int, ...]
) -> Models:
    """Train a network with these hidden widths on each table, to predict the column from the row's number."""
    tables, rows, _ = counts.shape
    numbers = np.arange(rows)[:, None]
    standardised = (numbers - numbers.mean()) / numbers.std()
    inputs = np.tile(standardised, (tables, 1, 1))
    start = Models.random(case.rng, counts.shape, case.k, training.START_SCALE)
    layers = training.DenseLayers.random(case.rng, inputs, hidden, case.k)
    return training.train(counts, start, settings.schedule(), case.rng, layers)


def check(frame: pd.DataFrame) -> list[Check]:
    """Check that the largest networks reach the optimum and agree, none beats it, and narrow ones miss it."""
    losses = frame[["forward_loss", "backward_loss"]]
    frame = frame.assign(loss=losses.max(axis=1, skipna=False))
    by_size = frame.groupby(["depth", "width"])
    smallest = by_size.get_group(min(by_size.groups))
    largest = by_size.get_group(max(by_size.groups))
    note = f"For the largest networks, of depth {largest.depth.iloc[0]} and width {largest.width.iloc[0]}."
    checks = [
        check_where(
            largest.status == "converged",
            "share of the gain that the worse direction loses",
            largest.loss,
            tolerance=LOSS_TOLERANCE,
            note=note,
            least_within=LEAST_WITHIN,
        ),
        check_where(
            largest.status == "converged",
            "relative difference of (f, g) between the directions",
            largest.difference,
            tolerance=0.05,
            note=note,
            least_within=LEAST_WITHIN,
        ),
        check_where(
            frame.status == "converged",
            "by how much a network beats the GSL optimum, as a share of the gain",
            -losses.min(axis=1, skipna=False),
            tolerance=1e-9,
            note="Tables whose GSL fit is unfinished are left out.",
        ),
    ]
    if smallest.width.iloc[0] < smallest.k.min():  # too narrow to carry k features
        checks.append(
            Check(
                "control: 1 if the smallest networks lose as little",
                smallest.loss <= LOSS_TOLERANCE,
                tolerance=0,
                least_within=LEAST_WITHIN,
            )
        )
    return checks


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot each direction's median loss, and the gap between the two, against the width for each depth."""
    panels = drawing.add_panels(figure, "Predicting Y", "Predicting X", "Between the two", height=3)
    panels[1].sharey(panels[0])
    labels = {
        "forward_loss": "gain lost (%)",
        "backward_loss": "gain lost (%)",
        "difference": "difference of (f, g) (%)",
    }
    for axes, (column, label) in zip(panels, labels.items(), strict=True):
        for depth, group in frame.groupby("depth"):
            median = 100 * group.groupby("width")[column].median()
            if depth:
                layers = "1 hidden layer" if depth == 1 else f"{depth} hidden layers"
                axes.plot(median, label=layers, **drawing.MARKED_LINE)
            else:
                axes.axhline(median.iloc[0], color=drawing.GREY, linestyle=":", label="no hidden layer")
        axes.set(xscale="log", yscale="log", xlabel="width", ylabel=label)
        drawing.set_x_ticks(axes, frame.width[frame.depth > 0])
    drawing.add_legend(panels[0], below=True)
