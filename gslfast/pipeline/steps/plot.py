"""Draw the summary figures from the diagnosed results."""

from pathlib import Path
from typing import Any

from gslfast.figures import diagnostics, sweeps
from gslfast.figures.labels import labelled_style
from gslfast.figures.style import save_figure
from gslfast.pipeline.planning.figures import MOST_SCORE_PANELS, FigureFile
from gslfast.pipeline.storage.parquet import read_parquet


def run(order: dict[str, Any], output: Path) -> None:
    summary = read_parquet(output / "summary.parquet").to_pylist()
    histograms = read_parquet(output / "store" / "histograms.parquet").to_pylist()
    draw = {
        "kl_by_k": lambda file: sweeps.kl_by_k(summary),
        "first_start": lambda file: sweeps.first_start(summary),
        "sweep": lambda file: sweeps.one_sweep(summary, file.experiment),
        "ranks": lambda file: diagnostics.ranks(histograms),
        "residuals": lambda file: diagnostics.residuals(histograms),
        "scores": lambda file: diagnostics.scores(_scores_to_show(summary, output)),
    }
    for file in (FigureFile(**plain) for plain in order["figures"]):
        with labelled_style():
            figure = draw[file.kind](file)
        save_figure(figure, file.png, file.pdf)


def _scores_to_show(summary: list[dict[str, Any]], output: Path) -> list[dict[str, Any]]:
    """Of each table's fit at the least k that fills a plane, or else at k = 1."""
    chosen: dict[str, int] = {}
    for number, row in enumerate(summary):
        is_drawable = row["table"] is not None and row["k"] > 0 and not row["failed"]
        if is_drawable and (
            row["table"] not in chosen or summary[chosen[row["table"]]]["k"] < min(row["k"], 2)
        ):
            chosen[row["table"]] = number
    wanted = [("summary_row", "in", [-1, *chosen.values()][: MOST_SCORE_PANELS + 1]), ("dimension", "<=", 2)]
    return read_parquet(output / "scores.parquet", filters=wanted).to_pylist()
