"""Compiled arithmetic. Kernels know arrays only."""
