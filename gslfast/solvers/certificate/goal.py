"""What a thorough proof is asked for, and what it may spend."""

import time
from dataclasses import dataclass

import numpy as np

from gslfast.interrupt import stop_requested


@dataclass(frozen=True)
class Goal:
    """Bound the optimum of one table, with no more columns than rows, to within `tolerance` of `ceiling`."""

    p: np.ndarray
    kept: np.ndarray
    k: int
    ceiling: float  # no less than the KL of some fit; infinite if none is known
    tolerance: float
    deadline: float | None = None

    def met_by(self, bound: float) -> bool:
        return self.ceiling - bound <= self.tolerance

    def expired(self) -> bool:
        return stop_requested.is_set() or (self.deadline is not None and time.monotonic() > self.deadline)
