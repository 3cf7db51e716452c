"""Kernels for one large table.

A line is a row or a column. Whatever belongs to lines is stored as (blocks, slots, BLOCK): the columns'
blocks, then the rows', each side padded to whole blocks. Vector lanes therefore hold neighbouring lines,
and k is an ordinary loop bound, so that one compilation serves every k.
"""

BLOCK = 64
