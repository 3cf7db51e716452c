"""Draw random tables from families of distributions, which have a module each.

A family's module has a function `weights(rng, shape, **keys)` that gives non-negative numbers of that
`shape`, (tables, rows, columns); each table is then divided by its sum. Its keys are the function's further
arguments. `LIMITS = {key: (least, most)}` and `SQUARE = True` state what the family can take.
"""

from gslfast.families.sampling import (
    MAX_SAMPLES,
    NAMES,
    Source,
    family_grid,
    load_family,
    parse_shape,
    sample,
    shape_grid,
)

__all__ = [
    "MAX_SAMPLES",
    "NAMES",
    "Source",
    "family_grid",
    "load_family",
    "parse_shape",
    "sample",
    "shape_grid",
]
