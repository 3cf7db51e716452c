"""From a model and a table to parameters: plain Python that drives the kernels. `solve.py` is the way in."""
