"""Offer softmax regression as a solver: by Newton's method, or as the paper's network."""

from collections.abc import Iterator

import numpy as np

from gslfast.common.errors import InputError
from gslfast.model.parameters import Parameters
from gslfast.solvers.plugins.steps import generator_for, recorded_steps
from gslfast.solvers.softmax import regression, training
from gslfast.solvers.softmax.models import Models
from gslfast.solvers.softmax.regression import MAX_ITERATIONS, MAX_PARAMETERS
from gslfast.solvers.softmax.training import MAX_PAIRS, MAX_STEPS, Training

LIMITS = {"epochs": (1, MAX_STEPS), "batch_size": (1, MAX_PAIRS), "learning_rate": (1e-300, 1e3)}
PAIRS = 100_000  # as in the paper's demo, for a table that has no counts of its own


def softmax(
    p: np.ndarray,
    k: int,
    counts: np.ndarray,
    seed: int,
    starts: int = 32,
    max_iterations: int = MAX_ITERATIONS,
) -> Parameters:
    """Run Newton's method on the cross-entropy from random starts, and keep each table's best."""
    tables, n, m = p.shape
    size = n * k + m * (k + 1)
    if size > MAX_PARAMETERS:
        raise InputError(f"the model has {size:,} parameters, and softmax takes {MAX_PARAMETERS:,}")
    best = Parameters.filled(np.nan, tables, n, m, k)
    for table in range(tables):
        copies = np.repeat(p[table, None], starts, axis=0)
        first = regression.random_start(copies, k, generator_for(counts[table], seed))
        ends = regression.descend(copies, first, max_iterations)
        lowest = np.nan_to_num(ends.kl(copies), nan=np.inf).argmin()
        best[[table]] = ends[[lowest]].to_gsl(copies[:1])
    return best


def adam(
    p: np.ndarray,
    k: int,
    counts: np.ndarray,
    seed: int,
    epochs: int | None = None,
    batch_size: int = Training.batch_size,
    learning_rate: float = Training.learning_rate,
) -> Iterator[tuple[int, Parameters]]:
    """Train a network on each table's pairs, and yield the recorded steps. The tables have one total."""
    _, n, m = p.shape
    pairs = _pair_count(counts[0].sum())
    schedule = Training(epochs, batch_size, learning_rate)
    if n * m > training.MAX_CELLS:
        raise InputError(f"adam takes tables of at most {training.MAX_CELLS:,} cells")
    if pairs > MAX_PAIRS or schedule.steps(pairs) > MAX_STEPS:
        raise InputError(f"adam takes at most {MAX_PAIRS:,} pairs and {MAX_STEPS:,} steps")
    own = [Models.random(generator_for(table, seed), (1, n, m), k, training.START_SCALE) for table in counts]
    starts = own[0].followed_by(*own[1:])
    shuffle_seed = int(np.random.default_rng(seed).integers(2**63))
    pauses = list(recorded_steps(schedule.steps(pairs)))
    for step, models in training.training_steps(
        _rounded(p, pairs), starts, schedule, shuffle_seed, None, pauses
    ):
        yield step, models.to_gsl(p)


def tables_at_once(total: float) -> int:
    """Return how many tables of this total `adam` may be given in one call."""
    return training.networks_at_once(_pair_count(total))


def _pair_count(total: float) -> int:
    """Return the number of pairs to train on: the rounded total, or 100,000 for probabilities."""
    return round(total) if round(total) > 1 else PAIRS


def _rounded(p: np.ndarray, pairs: int) -> np.ndarray:
    """Round to whole counts with this total, each within 1 of its share. Counts come back as they were."""
    running = np.rint(pairs * p.reshape(len(p), -1).cumsum(axis=1))
    return np.diff(running, axis=1, prepend=0).reshape(p.shape)
