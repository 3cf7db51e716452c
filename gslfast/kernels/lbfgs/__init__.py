"""Preconditioned L-BFGS for tables too large for Newton's method, compiled whole.

A line is a row or a column. Sixteen lines make a bundle, with a line in each lane of a vector. A point is an
array (bundles, slots, 16): first the bundles of the rows, then those of the columns. A row's slots hold
[1, Z, f, A, a] and a column's [b, B, g, W, 1], and their inner product θ gives

    Q(x, y) = base(x) · base(y) · exp(offset(x, y) + θ(x, y)).

Z and W are covariates, and B and A their effects. The bases are the marginals, which keeps θ small enough for
float32. The number of slots is an ordinary loop bound, so one compilation for each precision serves every k.
"""
