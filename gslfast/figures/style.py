"""The one look of every figure, and how a figure is saved."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from cycler import cycler
from matplotlib.figure import Figure

from gslfast.files import atomic_path

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")

_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "savefig.dpi": 160,
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Draw inside this, as a block or a decorator. It leaves the caller's Matplotlib settings alone."""
    with mpl.rc_context(_STYLE):
        yield


def literal(text: object) -> str:
    """A user's label, escaped so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def save_figure(figure: Figure, *paths: str | os.PathLike[str]) -> None:
    """Write the figure to each path, in the format of its suffix, with no date in the file.

    The first one fixes the layout.
    """
    for path in paths:
        metadata = {"CreationDate": None} if Path(path).suffix == ".pdf" else None
        with paper_style(), atomic_path(path) as scratch:
            figure.savefig(scratch, metadata=metadata)
        # Laying it out again would double the time. Outside the style, None means no engine and no dry run.
        with mpl.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
            figure.set_layout_engine(None)
