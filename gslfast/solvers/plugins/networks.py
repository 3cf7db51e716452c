"""Softmax regression as a solver: by Newton's method, or as the paper's network."""

import numpy as np

from gslfast.errors import InputError
from gslfast.model.parameters import Parameters
from gslfast.solvers.plugins.solver import generator_for
from gslfast.solvers.softmax import regression, training
from gslfast.solvers.softmax.models import Models
from gslfast.solvers.softmax.regression import MAX_PARAMETERS
from gslfast.solvers.softmax.training import MAX_PAIRS, MAX_STEPS, Training

LIMITS = {"epochs": (1, MAX_STEPS), "batch_size": (1, MAX_PAIRS), "learning_rate": (1e-300, 1e3)}
PAIRS = 100_000  # as in the paper's demo, for a table that has no counts of its own


def softmax(p: np.ndarray, k: int, counts: np.ndarray, seed: int, starts: int = 32) -> Parameters:
    """The best of this many random starts."""
    tables, n, m = p.shape
    if (size := n * k + m * (k + 1)) > MAX_PARAMETERS:
        raise InputError(f"the model has {size:,} parameters, and softmax takes {MAX_PARAMETERS:,}")
    best = Parameters.filled(np.nan, tables, n, m, k)
    for table in range(tables):
        copies = np.repeat(p[table, None], starts, axis=0)
        ends = regression.descend(
            copies, regression.random_start(copies, k, generator_for(counts[table], seed))
        )
        best[[table]] = ends[[np.nan_to_num(ends.kl(copies), nan=np.inf).argmin()]].to_gsl(copies[:1])
    return best


def adam(
    p: np.ndarray,
    k: int,
    counts: np.ndarray,
    seed: int,
    epochs: int | None = None,
    batch_size: int = Training.batch_size,
    learning_rate: float = Training.learning_rate,
) -> Parameters:
    """One network for each table, trained on its pairs. The tables have one total."""
    _, n, m = p.shape
    pairs = total if (total := round(counts[0].sum())) > 1 else PAIRS
    if n * m > training.MAX_CELLS:
        raise InputError(f"adam takes tables of at most {training.MAX_CELLS:,} cells")
    schedule = Training(epochs, batch_size, learning_rate)
    if pairs > MAX_PAIRS or schedule.steps(pairs) > MAX_STEPS:
        raise InputError(f"adam takes at most {MAX_PAIRS:,} pairs and {MAX_STEPS:,} steps")
    own = [Models.random(generator_for(table, seed), (1, n, m), k, training.START_SCALE) for table in counts]
    starts = own[0].map(lambda *parts: np.concatenate(parts), *own[1:])
    return training.train(_rounded(p, pairs), starts, schedule, np.random.default_rng(seed)).to_gsl(p)


def _rounded(p: np.ndarray, pairs: int) -> np.ndarray:
    """Whole counts with this total, each within 1 of its share. A table of counts gets its own back."""
    running = np.rint(pairs * p.reshape(len(p), -1).cumsum(axis=1))
    return np.diff(running, axis=1, prepend=0).reshape(p.shape)
