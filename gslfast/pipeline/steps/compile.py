"""Fill the kernel cache for one k, by fitting a few tables of each kind that is to come."""

from pathlib import Path
from typing import Any

from gslfast.pipeline.points import Piece, Point
from gslfast.pipeline.steps.fit_sampled import fitted_rows


def run(order: dict[str, Any], output: Path) -> None:
    for plain in order["points"]:
        list(fitted_rows(Piece(Point(**plain), 0, 2), order["threads"]))
