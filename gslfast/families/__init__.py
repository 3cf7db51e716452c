"""Families of random distributions, a module each.

A family's module has a function `weights(rng, shape, **keys)` that gives non-negative numbers of that
`shape`, (tables, rows, columns); each table is then divided by its sum. Its keys are the function's further
arguments. `LIMITS = {key: (least, most)}` and `SQUARE = True` state what the family can take.
"""

from gslfast.families.family import NAMES, Family, load_family, parse_shape
from gslfast.families.sampling import Source, sample

__all__ = ["NAMES", "Family", "Source", "load_family", "parse_shape", "sample"]
