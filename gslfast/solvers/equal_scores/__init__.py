"""The model of a square table in which rows and columns share their scores: f = g."""

from gslfast.solvers.equal_scores.search import degrees_of_freedom, solve

__all__ = ["degrees_of_freedom", "solve"]
