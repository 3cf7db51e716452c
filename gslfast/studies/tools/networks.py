"""What the studies that train networks share: their settings, and telling where a network has landed."""

from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from gslfast.solvers.softmax import regression, training
from gslfast.solvers.softmax.models import Models
from gslfast.studies.lab import Case
from gslfast.studies.protocol import Cases, Count, Positive, Samples
from gslfast.studies.tools.geometry import distribution, gauged, signed_like

SAME_OPTIMUM = 1e-8  # in D(P‖Q)

Epochs = Annotated[Count, Field(le=10_000)] | None
Pairs = Annotated[Samples, Field(le=5_000_000)]
Rate = Annotated[Positive, Field(le=10)]


class Trained(NamedTuple):
    models: Models
    polished: Models  # the local optimum that Newton's method reaches from there
    polished_kl: np.ndarray


class TrainingCases(Cases):
    samples: Pairs = 100_000
    epochs: Epochs = None
    batch_size: Annotated[Count, Field(ge=8)] = training.Training.batch_size
    learning_rate: Rate = training.Training.learning_rate

    @model_validator(mode="after")
    def _fills_the_table(self) -> Self:
        if self.samples < 10 * max(rows * columns for rows, columns in self.shapes):
            raise ValueError("samples must be at least 10 for each cell")
        return self

    def train(self, case: Case, counts: np.ndarray, features: np.ndarray | None = None) -> Models:
        """A network for each table that predicts its columns: whole, or only its softmax layer."""
        start = Models.random(case.rng, counts.shape, case.k, training.START_SCALE)
        if features is not None:
            start.f = features
        return training.train(counts, start, self.schedule(features is not None), case.rng)

    def schedule(self, fixed_features: bool = False) -> training.Training:
        """In float32, as networks usually are: twice as many fit in a vector."""
        return training.Training(self.epochs, self.batch_size, self.learning_rate, fixed_features, np.float32)


def landing(counts: np.ndarray, models: Models) -> Trained:
    """The networks, with the local optimum that each was heading for."""
    p = distribution(counts)
    polished = regression.descend(p, models)
    return Trained(models, polished, polished.kl(p))


def scores(p: np.ndarray, forward: Models, backward: Models) -> tuple[np.ndarray, np.ndarray]:
    """The gauged f above the gauged g, from each network."""
    one = gauged(forward.to_gsl(p), p)
    other = signed_like(gauged(backward.to_gsl(p.mT).transposed(), p), one)
    return np.hstack([one.f, one.g]), np.hstack([other.f, other.g])
