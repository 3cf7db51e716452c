"""Neural collapse: a classifier's last layer, as a ridge fit

Each training sample is a row, with a 1 in the column of its class, so a ridge fit is a last layer whose
features are free. (a) With classes of one size, the samples of a class coincide and the classes form a
regular simplex: with K classes of n samples, the own class's logit leads by log(K √n ÷ ridge − K + 1). (b)
With half the classes large and half small, the small ones merge into one from a ridge of √(their size), which
is minority collapse, and all do from √(the large size). (c) The rank falls in steps. Dashed lines are theory,
with nothing fitted.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from gslfast.studies import Check, Count, Grid, Positive, Sizes
from gslfast.studies.lab import Lab
from gslfast.studies.settings import MAX_CELLS
from gslfast.studies.tools import drawing

SAME_LOGIT = 1e-6  # classes have merged if their logits are this close
RIDGE_STEP = 0.004  # between the ridges beside a threshold, relative to it
SECONDS = 2

ClassSize = Annotated[Count, Field(ge=2, le=10_000)]


class Settings(Sizes):
    """The balanced table has classes of `class_size`. In the other, half are large and half are small."""

    classes: Annotated[Count, Field(ge=4, le=100, multiple_of=2)] = 10
    class_size: ClassSize = 100
    large_size: ClassSize = 50
    small_size: ClassSize = 10
    ridge: Grid[Annotated[Positive, Field(ge=0.01)]] = [0.5, 1, 2, 3, 4, 5, 6, 8, 9, 9.9, 11]

    @model_validator(mode="after")
    def _check_class_sizes(self) -> Self:
        """Refuse tables with too many cells, or large classes that are less than twice the small ones."""
        if self.classes**2 * max(self.class_size, self.large_size) > MAX_CELLS // 10:
            raise ValueError(f"classes² × the size of a class may be at most {MAX_CELLS // 10:,}")
        if 2 * self.small_size > self.large_size:
            raise ValueError("large_size must be at least twice small_size")
        return self


def run(settings: Settings, lab: Lab) -> Iterator[pd.DataFrame]:
    """Fit a balanced and an imbalanced classification table at each ridge, beside what theory predicts."""
    classes = settings.classes
    sizes = np.full(classes, settings.class_size)
    balanced = pd.DataFrame([fit_last_layer(lab, sizes, ridge) for ridge in settings.ridge])
    odds = classes * np.sqrt(settings.class_size) / balanced.ridge - classes + 1
    yield balanced.assign(tables="balanced", expected_margin=np.log(np.maximum(odds, 1)))

    large_threshold = np.sqrt(settings.large_size)
    small_threshold = np.sqrt(settings.small_size)
    ridges = set(settings.ridge)
    for threshold in (small_threshold, large_threshold):
        ridges.update(threshold * (1 + steps * RIDGE_STEP) for steps in (-2, -1, 1, 2))
    sizes = np.repeat([settings.large_size, settings.small_size], classes // 2)
    imbalanced = pd.DataFrame([fit_last_layer(lab, sizes, ridge) for ridge in sorted(ridges)])
    yield imbalanced.assign(
        tables="imbalanced", small_threshold=small_threshold, large_threshold=large_threshold
    )


def fit_last_layer(lab: Lab, class_sizes: np.ndarray, ridge: float) -> dict[str, Any]:
    """Fit a table with a one-hot row for each sample, and return its rank, margins and spreads of logits."""
    classes = len(class_sizes)
    labels = np.arange(classes).repeat(class_sizes)
    one_hot = np.eye(classes)[labels]
    fits = lab.fit(one_hot[None], classes - 1, ridge=float(ridge), starts=1)
    logits = fits.parameters.log_q()[0]
    own_logits = logits[np.arange(len(labels)), labels]
    margins = (own_logits[:, None] - logits)[one_hot == 0]

    centred = logits - logits.mean(axis=0) - logits.mean(axis=1, keepdims=True) + logits.mean()
    centred = np.nan_to_num(centred)
    _, singular_values, right = np.linalg.svd(centred, full_matrices=False)
    # The classes' scores of least penalty are the right singular vectors times the roots of the values.
    gram = right.T * singular_values @ right
    lengths = np.sqrt(gram.diagonal())
    cosines = gram / np.outer(lengths, lengths).clip(min=SAME_LOGIT)
    cosines_between_classes = cosines[~np.eye(classes, dtype=bool)]
    return {
        "ridge": ridge,
        "status": fits.columns["status"][0],
        "certified": fits.columns["certified"][0],
        "dimensions": (singular_values > SAME_LOGIT * np.sqrt(centred.size)).sum(),
        "least_margin": margins.min(),
        "most_margin": margins.max(),
        "cosine_error": abs(cosines_between_classes + 1 / (classes - 1)).max(),
        "large_spread": np.ptp(centred[:, : classes // 2], axis=1).max(),
        "small_spread": np.ptp(centred[:, classes // 2 :], axis=1).max(),
    }


def threshold_error(imbalanced: pd.DataFrame, group: str) -> float:
    """Bound the relative error of the ridge at which the "small" or "large" classes merge, against theory.

    They merge between the last ridge that keeps them apart and the first that does not. The farther counts.
    """
    has_merged = imbalanced[f"{group}_spread"] <= SAME_LOGIT
    bracket = np.array([imbalanced.ridge[~has_merged].max(), imbalanced.ridge[has_merged].min()])
    threshold = imbalanced[f"{group}_threshold"].iloc[0]
    return abs(bracket / threshold - 1).max()


def check(frame: pd.DataFrame) -> list[Check]:
    """Check the simplex's margins and angles, and the ridges at which classes merge, against theory."""
    balanced = frame[frame.tables == "balanced"]
    imbalanced = frame[frame.tables == "imbalanced"]
    margin_errors = balanced[["least_margin", "most_margin"]].sub(balanced.expected_margin, axis=0)
    return [
        Check(
            "error of the margin, over all samples and classes",
            margin_errors.abs().max(axis=1, skipna=False),
            tolerance=1e-6,
        ),
        Check(
            "error of a cosine between classes, against −1 ÷ (K − 1)",
            balanced.cosine_error[balanced.expected_margin > 0.01],
            tolerance=1e-6,
            note="For the ridges that keep the classes apart.",
        ),
        Check(
            "relative error of the ridge at which the small classes merge, and the large",
            [threshold_error(imbalanced, group) for group in ("small", "large")],
            tolerance=0.01,
            note=f"Fits {RIDGE_STEP:.1%} to either side bracket each, "
            "and the farther end of the bracket counts.",
        ),
        Check(
            "1 if a fit is neither converged nor proved to be the optimum",
            (frame.status != "converged") & ~frame.certified,
            tolerance=0,
        ),
    ]


def draw(frame: pd.DataFrame, figure: drawing.Figure) -> None:
    """Plot against the ridge the balanced table's margin, and the other's spread of logits and its rank."""
    titles = "The simplex's margin", "Minority collapse", "Its rank"
    margin_axes, spread_axes, rank_axes = drawing.add_panels(figure, *titles)
    balanced = frame[frame.tables == "balanced"].sort_values("ridge")
    imbalanced = frame[frame.tables == "imbalanced"].sort_values("ridge")

    margin_axes.plot(balanced.ridge, balanced.expected_margin, label="theory", **drawing.THEORY_LINE)
    margin_axes.plot(balanced.ridge, balanced.least_margin, "o", color="C2", markersize=4, label="fitted")
    margin_axes.set(xlabel="ridge", ylabel="lead of the own class's logit")
    drawing.add_legend(margin_axes)

    for group in ("large", "small"):
        spread = imbalanced[f"{group}_spread"]
        spread_axes.plot(imbalanced.ridge, spread, label=f"{group} classes", **drawing.MARKED_LINE)
        for axes in (spread_axes, rank_axes):
            axes.axvline(imbalanced[f"{group}_threshold"].iloc[0], **drawing.THEORY_LINE)
    spread_axes.set(xlabel="ridge", ylabel="largest difference of logits")
    drawing.add_legend(spread_axes, frameon=True, edgecolor="white", framealpha=1)

    rank_axes.plot(imbalanced.ridge, imbalanced.dimensions, "o", color="C3", markersize=3)
    rank_axes.set(xlabel="ridge", ylabel="dimensions in use", yticks=sorted(set(imbalanced.dimensions)))
