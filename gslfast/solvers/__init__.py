"""Solvers: plain Python that drives the kernels, behind the one contract in `contract.py`."""
