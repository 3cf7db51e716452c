"""The solver for one large or sparse table. Its memory grows with the non-zeros and with (n + m) k."""

from gslfast.solvers.large.measures import measure
from gslfast.solvers.large.search import solve

__all__ = ["measure", "solve"]
