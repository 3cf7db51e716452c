"""Train softmax networks for the studies, and compare what they have learnt."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from gslfast.solvers.softmax import regression, training
from gslfast.solvers.softmax.models import Models
from gslfast.studies.lab import Case
from gslfast.studies.settings import Cases, Count, Positive, Samples
from gslfast.studies.tools import geometry

SAME_OPTIMUM = 1e-8  # two local optima count as one if their D(P‖Q) are this close

Epochs = Annotated[Count, Field(le=10_000)] | None
TrainingSamples = Annotated[Samples, Field(le=5_000_000)]
LearningRate = Annotated[Positive, Field(le=10)]


class TrainingCases(Cases):
    """These are the settings of a study that trains networks by Adam on sampled pairs."""

    samples: TrainingSamples = 100_000
    epochs: Epochs = None
    batch_size: Annotated[Count, Field(ge=8)] = training.Training.batch_size
    learning_rate: LearningRate = training.Training.learning_rate

    @model_validator(mode="after")
    def _check_samples(self) -> Self:
        """Refuse fewer than 10 samples for each cell of the largest shape."""
        most_cells = max(rows * columns for rows, columns in self.shapes)
        if self.samples < 10 * most_cells:
            raise ValueError("samples must be at least 10 for each cell")
        return self

    def train(self, case: Case, counts: np.ndarray, features: np.ndarray | None = None) -> Models:
        """Train a network on each table to predict its columns. Given `features`, only the softmax learns."""
        start = Models.random(case.rng, counts.shape, case.k, training.START_SCALE)
        if features is not None:
            start.f = features
        schedule = self.schedule(fixed_features=features is not None)
        return training.train(counts, start, schedule, case.rng)

    def schedule(self, fixed_features: bool = False) -> training.Training:
        """Return Adam's epochs, batch size and learning rate, for training in the usual float32."""
        return training.Training(self.epochs, self.batch_size, self.learning_rate, fixed_features, np.float32)


def polish(counts: np.ndarray, networks: Models) -> tuple[Models, np.ndarray]:
    """Continue trained networks by Newton's method, and return the local optima reached, with their KL."""
    p = geometry.distribution(counts)
    optima = regression.descend(p, networks)
    return optima, optima.kl(p)


def aligned_scores(p: np.ndarray, forward: Models, backward: Models) -> tuple[np.ndarray, np.ndarray]:
    """Return the stacked scores (f, g) of the X→Y and of the Y→X network, in one gauge, signs included."""
    forward_q = geometry.in_standard_gauge(forward.to_gsl(p), p)
    backward_q = geometry.in_standard_gauge(backward.to_gsl(p.mT).transposed(), p)
    backward_q = geometry.with_signs_of(backward_q, forward_q)
    return geometry.stacked_scores(forward_q), geometry.stacked_scores(backward_q)
