"""What the summary figures share: rows as dictionaries, in groups, with a panel for each."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gslfast.figures.style import literal
from gslfast.text import elided

Row = dict[str, Any]


def panels(count: int, height: float, most_across: int = 4) -> tuple[Figure, list[Axes]]:
    down = math.ceil(count / most_across)
    across = math.ceil(count / down)
    figure = Figure(figsize=(max(2.8 * across, 4.2), height * down))
    return figure, [figure.add_subplot(down, across, number + 1) for number in range(count)]


def short_text(text: Any, most: int) -> str:
    return literal(elided(text, most))


def grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups
