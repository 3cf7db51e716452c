"""Generalized softmax learning: the best rank-k softmax model of a table of counts."""

import lazy_loader

__version__ = "0.2.0"

# The public names are in __init__.pyi. Each loads on first use, so that printing help does not import Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
