"""Draw one finished study."""

from matplotlib.figure import Figure

from gslfast.figures.style import paper_style, save_figure
from gslfast.pipeline.parquet import read_parquet
from gslfast.pipeline.plan import Plan
from gslfast.studies.registry import load_module


@paper_style()
def run(plan: Plan, name: str, table: str, *outputs: str) -> None:
    module = load_module(plan.studies[name].source)
    figure = Figure(figsize=getattr(module, "FIGURE_SIZE", (7.2, 3)))
    module.draw(read_parquet(table).to_pandas(), figure)
    save_figure(figure, *outputs)
