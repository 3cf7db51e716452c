"""Draw one finished study."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from gslfast.figures.style import paper_style, save_figure
from gslfast.pipeline.storage.parquet import read_parquet
from gslfast.studies.registry import load_module


@paper_style()
def run(order: dict[str, Any], output: Path) -> None:
    figure = Figure(figsize=(7.2, 3))
    frame = read_parquet(output / "studies" / f"{order['name']}.parquet").to_pandas()
    load_module(order["source"]).draw(frame, figure)
    save_figure(figure, *order["files"])
