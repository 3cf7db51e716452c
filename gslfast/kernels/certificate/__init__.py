"""Compute lower bounds on the least kl of a table. docs/certificate.md has the proofs and the notation.

Each vector lane holds a separate problem. An array's shape is given without its last axis, the lanes.
"""
