"""The solvers that a config can name: gslfast's search, four others, and a user's own file.

Each gives a `Solved`, which the measures then judge alike.
"""

from gslfast.solvers.plugins.solver import NAMES, Solver, load_solver

__all__ = ["NAMES", "Solver", "load_solver"]
