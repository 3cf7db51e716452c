"""Kernels for one large table. A line is a row or a column.

k is an ordinary loop bound, so that one compilation serves every k.
"""
