"""Experiments, one module each: the paper's claims, and studies beyond it.

A study module has a docstring, whose first line is its title and whose rest is its figure's caption, and:

    Settings                  its sizes: a subclass of `Sizes`
    run(settings, lab)        the experiment; returns a DataFrame, or yields its parts
    draw(frame, figure)       draws that DataFrame on an empty Matplotlib figure
    check(frame)              only for a claim: returns a list of `Check`
"""

from gslfast.common.grids import Grid
from gslfast.studies.protocol import Check, Count, K, Positive, Samples, Shape, Sizes, Starts

__all__ = ["Check", "Count", "Grid", "K", "Positive", "Samples", "Shape", "Sizes", "Starts"]
