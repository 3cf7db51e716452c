"""Which summary figures a config gets, and what each shows. Light to import."""

from collections import Counter
from dataclasses import dataclass

from gslfast.pipeline.points import Point, file_name

MOST_SCORE_PANELS = 12

_GENERAL = {
    "kl_by_k": (
        "Divergence against k",
        "D(P‖Q) of the best fit found, for each family and for the real tables. A line is the median over "
        "the replicates of one setting, and its band runs between the quartiles.",
    ),
    "ranks": (
        "PMI rank against interaction rank",
        "The number of positive tables with each pair of ranks. A table is in E_k exactly when its "
        "interaction rank is at most k; its PMI rank can be up to two higher.",
    ),
    "residuals": (
        "Pythagorean residuals",
        "The size of D(P‖Q) + D(Q‖P_X P_Y) − I over all fits, by status. It is zero at every stationary "
        "point, so it shows that a fit is stationary, and not that it is the best.",
    ),
    "first_start": (
        "How often one start is not enough",
        "The share of tables on which the first start ended at a worse value than the best start did.",
    ),
}
_SCORES = (
    "Scores of the real tables",
    "Rows (circles) and columns (squares) in the first dimensions of each table's fit. A row and a column on "
    "the same side of the origin meet more often than by chance. "
    f"At most {MOST_SCORE_PANELS} tables are shown.",
)
_SWEEP = (
    "A column of panels for each axis that the sweep varies, and a line for each setting of the other axes. "
    "Divergences are medians over the replicates, with bands between the quartiles. They include "
    "unbounded fits, which can lie very far from the distribution."
)


@dataclass(frozen=True)
class FigureFile:
    kind: str
    stem: str  # its path, without a suffix
    title: str
    caption: str
    experiment: str | None = None

    @property
    def png(self) -> str:
        return f"{self.stem}.png"

    @property
    def pdf(self) -> str:
        return f"{self.stem}.pdf"


def figure_files(points: list[Point], output: str) -> list[FigureFile]:
    kinds = dict(_GENERAL) if points else {}
    if any(not point.is_sampled and point.k > 0 for point in points):
        kinds["scores"] = _SCORES
    sizes = Counter(point.experiment for point in points if point.is_sampled)
    return [FigureFile(kind, f"{output}/figures/{kind}", *words) for kind, words in kinds.items()] + [
        FigureFile("sweep", f"{output}/figures/sweep_{file_name(name)}", f"Sweep: {name}", _SWEEP, name)
        for name, size in sizes.items()
        if size > 1
    ]
