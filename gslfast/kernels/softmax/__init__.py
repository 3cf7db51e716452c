"""Provide kernels for softmax regression. They share no step with the solver that they are compared with."""
