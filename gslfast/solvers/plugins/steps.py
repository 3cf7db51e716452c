"""Say which of a solver's steps are recorded, and hold one of them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gslfast.common.randomness import seed_from
from gslfast.model.parameters import Parameters

_GROWTH = 1.4  # which records 26 of 10,000 steps


class Step(NamedTuple):
    """Where a solver stands. Steps count from 1, and a solver that returns just once has only step 0."""

    number: int
    seconds: float  # of the solver's own, since it was called
    parameters: Parameters
    errors: Any = None  # for each table, None or why it has failed


def next_recorded(step: int) -> int:
    """Return the step to record after this one."""
    return max(step + 1, math.ceil(step * _GROWTH))


def recorded_steps(last: int) -> Iterator[int]:
    """Yield the steps to record before the last one: 1, 2, 3, 5, 7, 10 and so on."""
    step = 1
    while step < last:
        yield step
        step = next_recorded(step)


def generator_for(tables: np.ndarray, seed: int) -> np.random.Generator:
    """Make a random generator that depends on these tables and the seed alone."""
    return np.random.default_rng(seed_from(f"{seed} {np.ascontiguousarray(tables).tobytes().hex()}"))
