"""Neural collapse: a classifier's last layer, as a ridge fit

Each training sample is a row, with a 1 in the column of its class, so a ridge fit is a last layer whose
features are free. (a) With classes of one size, the samples of a class coincide and the classes form a
regular simplex: with K classes of n samples, the own class's logit leads by log(K √n ÷ ridge − K + 1). (b)
With half the classes large and half small, the small ones merge into one from a ridge of √(their size), which
is minority collapse, and all do from √(the large size). (c) The rank falls in steps. Dashed lines are theory,
with nothing fitted.
"""

from collections.abc import Iterator
from typing import Annotated, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from gslfast.studies.lab import Lab
from gslfast.studies.protocol import MAX_CELLS, Check, Count, Grid, Positive, Sizes
from gslfast.studies.tools import drawing

MERGED = 1e-6  # the difference of logits below which classes are one
STEP = 0.004  # between the ridges beside a threshold, relative to it
SECONDS = 2

Size = Annotated[Count, Field(ge=2, le=10_000)]


class Settings(Sizes):
    classes: Annotated[Count, Field(ge=4, le=100, multiple_of=2)] = 10
    class_size: Size = 100
    large_size: Size = 50
    small_size: Size = 10
    ridge: Grid[Annotated[Positive, Field(ge=0.01)]] = [0.5, 1, 2, 3, 4, 5, 6, 8, 9, 9.9, 11]

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if self.classes**2 * max(self.class_size, self.large_size) > MAX_CELLS // 10:
            raise ValueError(f"classes² × the size of a class may be at most {MAX_CELLS // 10:,}")
        if 2 * self.small_size > self.large_size:
            raise ValueError("large_size must be at least twice small_size")
        return self


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    classes, size = settings.classes, settings.class_size
    balanced = pd.DataFrame([measure(lab, [size] * classes, ridge) for ridge in settings.ridge])
    lead = np.log(np.maximum(classes * np.sqrt(size) / balanced.ridge - classes + 1, 1))
    yield balanced.assign(tables="balanced", expected_margin=lead)

    sizes = [settings.large_size, settings.small_size]
    large, small = np.sqrt(sizes)
    near = [threshold * (1 + steps * STEP) for threshold in (small, large) for steps in (-2, -1, 1, 2)]
    ridges = sorted({*settings.ridge, *near})
    imbalanced = pd.DataFrame([measure(lab, np.repeat(sizes, classes // 2), ridge) for ridge in ridges])
    yield imbalanced.assign(tables="imbalanced", small_threshold=small, large_threshold=large)


def measure(lab: Lab, sizes: list[int] | np.ndarray, ridge: float) -> dict:
    classes, labels = len(sizes), np.arange(len(sizes)).repeat(sizes)
    fits = lab.fit(np.eye(classes)[None, labels], classes - 1, ridge=float(ridge), starts=1)
    logits = fits.parameters.log_q()[0]
    products = np.nan_to_num(logits - logits.mean(0) - logits.mean(1, keepdims=True) + logits.mean())
    # The scores of least penalty, for the classes.
    _, values, right = np.linalg.svd(products, full_matrices=False)
    gram = right.T * values @ right
    lengths = np.sqrt(gram.diagonal())
    others = ~np.eye(classes, dtype=bool)
    leads = (logits[np.arange(len(labels)), labels, None] - logits)[others[labels]]
    return {
        "ridge": ridge,
        "status": fits.columns["status"][0],
        "certified": fits.columns["certified"][0],
        "dimensions": (values > MERGED * np.sqrt(products.size)).sum(),
        "least_margin": leads.min(),
        "most_margin": leads.max(),
        "cosine_error": abs(gram / np.outer(lengths, lengths).clip(MERGED) + 1 / (classes - 1))[others].max(),
        "large_spread": np.ptp(products[:, : classes // 2], axis=1).max(),
        "small_spread": np.ptp(products[:, classes // 2 :], axis=1).max(),
    }


def threshold_error(path: pd.DataFrame, group: str) -> float:
    """The classes merge between the last ridge that parts them and the first that does not: the farther."""
    merged = path[f"{group}_spread"] <= MERGED
    ends = np.array([path.ridge[~merged].max(), path.ridge[merged].min()])
    return abs(ends / path[f"{group}_threshold"].iloc[0] - 1).max()


def check(frame: pd.DataFrame) -> list[Check]:
    balanced, path = (frame[frame.tables == name] for name in ("balanced", "imbalanced"))
    margins = balanced[["least_margin", "most_margin"]].sub(balanced.expected_margin, axis=0)
    apart = balanced[balanced.expected_margin > 0.01]
    return [
        Check(
            "error of the margin, over all samples and classes", margins.abs().max(axis=1, skipna=False), 1e-6
        ),
        Check(
            "error of a cosine between classes, against −1 ÷ (K − 1)",
            apart.cosine_error,
            1e-6,
            "For the ridges that keep the classes apart.",
        ),
        Check(
            "relative error of the ridge at which the small classes merge, and the large",
            [threshold_error(path, group) for group in ("small", "large")],
            0.01,
            f"Fits {STEP:.1%} to either side bracket each, and the farther end of the bracket counts.",
        ),
        Check(
            "1 if a fit is neither converged nor proved to be the optimum",
            (frame.status != "converged") & ~frame.certified,
            0,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    margin, spread, rank = drawing.panels(figure, "The simplex's margin", "Minority collapse", "Its rank")
    balanced, path = (frame[frame.tables == name].sort_values("ridge") for name in ("balanced", "imbalanced"))
    theory: dict = {"color": "black", "linestyle": "--", "linewidth": 0.8}
    margin.plot(balanced.ridge, balanced.expected_margin, label="theory", **theory)
    margin.plot(balanced.ridge, balanced.least_margin, "o", color="C2", markersize=4, label="fitted")
    margin.set(xlabel="ridge", ylabel="lead of the own class's logit")
    drawing.legend(margin)
    for group in ("large", "small"):
        spread.plot(path.ridge, path[f"{group}_spread"], marker="o", markersize=3, label=f"{group} classes")
        for axes in (spread, rank):
            axes.axvline(path[f"{group}_threshold"].iloc[0], **theory)
    spread.set(xlabel="ridge", ylabel="largest difference of logits")
    drawing.legend(spread, frameon=True, edgecolor="white", framealpha=1)
    rank.plot(path.ridge, path.dimensions, "o", color="C3", markersize=3)
    rank.set(xlabel="ridge", ylabel="dimensions in use", yticks=sorted(set(path.dimensions)))
