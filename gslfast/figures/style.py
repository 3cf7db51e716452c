"""Give every figure the same look, and save it."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser
from matplotlib.ticker import FuncFormatter, LogFormatterSciNotation, NullLocator

from gslfast.common.files import atomic_path

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")

_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # or each drawing searches for room
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "mathtext.default": "regular",  # each further font adds a fifth of a second to a PDF
    "pdf.fonttype": 42,
    "ps.fonttype": 42,  # which PDFs read too, and else embed the font once more for symbols
    "savefig.dpi": 160,
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Apply gslfast's Matplotlib style within a block or a decorated function, and then undo it."""
    with mpl.rc_context(_STYLE):
        yield


def literal(text: object) -> str:
    """Escape a user's label, so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def mathtext_or_literal(text: str) -> str:
    """Keep an axis label such as `$N$` as mathematics, but escape one that Matplotlib could not read."""
    try:
        MathTextParser("path").parse(text)
    except ValueError:
        return literal(text)
    return text


def _plain_log_ticks(figure: Figure) -> None:
    """Label wide logarithmic axes in plain text, without minor ticks. Mathtext and ticks are slow to draw."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        low, high = sorted(axis.get_view_interval())
        if isinstance(axis.get_major_formatter(), LogFormatterSciNotation) and high >= 10 * low:
            axis.set_major_formatter(FuncFormatter(power_of_ten))
            axis.set_minor_locator(NullLocator())


def power_of_ten(value: float, _position: Any = None) -> str:
    """Write a tick's value, with a superscript if it is a large or a small power of ten."""
    exponent = round(math.log10(value)) if value > 0 else 0
    if abs(exponent) <= 2 or not math.isclose(value, 10.0**exponent):
        return f"{value:g}"
    return "10" + str(exponent).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def save_figure(figure: Figure, *paths: str | os.PathLike[str]) -> None:
    """Write the figure to each path, in the format of its suffix, with no date in the file.

    The first one fixes the layout.
    """
    _plain_log_ticks(figure)
    for path in paths:
        metadata = {"CreationDate": None} if Path(path).suffix == ".pdf" else None
        with paper_style(), atomic_path(path) as scratch:
            figure.savefig(scratch, metadata=metadata)
        # Laying it out again would double the time. Outside the style, None means no engine and no dry run.
        with mpl.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
            figure.set_layout_engine(None)
