"""Run experiments on the paper's claims and beyond them. Each study is one module.

The first line of a study's docstring is its title, and the rest is the caption of its figure. It defines:

    Settings                  its sizes: a subclass of `Sizes`
    run(settings, lab)        the experiment; returns a DataFrame, or yields its parts
    draw(frame, figure)       draws that DataFrame on an empty Matplotlib figure
    check(frame)              only for a claim: returns a list of `Check`
    SECONDS                   optional: its running time at the default settings, for scheduling
"""

from gslfast.common.grids import Grid
from gslfast.studies.checks import Check
from gslfast.studies.settings import Count, K, Positive, Samples, Shape, Sizes, Starts

__all__ = ["Check", "Count", "Grid", "K", "Positive", "Samples", "Shape", "Sizes", "Starts"]
