"""Kernels for softmax regression. They share no step with the GSL solver, which they are compared with."""
