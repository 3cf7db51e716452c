"""What a thorough proof is asked for, and what it may spend."""

from dataclasses import dataclass, field

import numpy as np

from gslfast.solvers.clock import Clock


@dataclass(frozen=True)
class Goal:
    """Bound the optimum of one table, with no more columns than rows, to within `tolerance` of `ceiling`."""

    p: np.ndarray
    kept: np.ndarray
    k: int
    ceiling: float  # no less than the KL of some fit; infinite if none is known
    tolerance: float
    clock: Clock = field(default_factory=Clock)

    def met_by(self, bound: float) -> bool:
        return self.ceiling - bound <= self.tolerance
