"""Kernels for small dense tables, with one problem in each vector lane."""
