"""The figures show the numbers of fits.parquet, and no two lines look alike."""

import numpy as np
import pytest
from scipy.stats import binomtest

from gslfast.pipeline.stages import plot


def figure_of(project, config, name):
    project.carry_out(config)
    return plot.drawn(project.plan, project.plan.figures[name], plot.grid_points(project.plan))


def test_each_line_of_a_sweep_has_its_own_colour_or_panel(project, sweep):
    config = sweep(rows=[4, 5, 6, 7], smoothing=[0, 0.2, 0.5], concentration=[2, 3, 4], k=0, replicates=5)
    figure = figure_of(project, config, "sweep_a")
    (legend,) = figure.legends
    colours = {
        text.get_text().strip(): line.get_color()
        for text, line in zip(legend.texts, legend.legend_handles, strict=True)
    }
    assert len(set(colours.values())) == 3 and len(figure.axes) == 3
    for axes in figure.axes:
        assert len(axes.lines) == 3
        for line in axes.lines:
            chosen = f"{axes.get_title()} and {line.get_label()}".replace("=", "==")
            medians = project.read().query(chosen).groupby("rows").kl.median()
            np.testing.assert_allclose(line.get_xydata(), medians.reset_index())
            assert line.get_color() == colours[line.get_label()]


def test_kl_by_k_gives_each_sweep_a_panel_but_for_one_of_zeros(project, sweep):
    sweeps = sweep(k=[0, 1, 2])["sweeps"] | sweep("b", family="independent", k=[0, 1])["sweeps"]
    figure = figure_of(project, {"sweeps": sweeps}, "kl_by_k")
    (axes,) = figure.axes
    assert (axes.get_title(), axes.get_yscale(), axes.lines[0].get_ydata()[2]) == ("a", "symlog", 0)
    assert figure.get_supxlabel() == "b: 0 at every k"


def test_a_share_needs_many_tables_and_has_its_interval(project, sweep):
    many, few = (
        sweep(name, rows=8, columns=6, concentration=1, replicates=n) for name, n in (("a", 200), ("b", 1))
    )
    figure = figure_of(project, {"sweeps": many["sweeps"] | few["sweeps"]}, "first_start")
    (axes,), missed = figure.axes, project.read("summary").first_start_missed[0]
    assert axes.lines[0].get_ydata()[0] == missed / 200 > 0
    interval = binomtest(missed, 200).proportion_ci(method="wilson")
    assert axes.collections[0].get_segments()[0][:, 1] == pytest.approx(list(interval), rel=1e-3)
    assert figure.get_supxlabel().endswith("of 1 fits")


@pytest.mark.parametrize(
    "keys",
    [
        {"x": "shapes", "y": "certified", "colour": "k"},
        {"x": "mutual_information", "y": "kl", "panel": "family"},
        {"x": "rows", "y": "seconds_per_fit", "colour": "samples", "panel": "columns"},
        {"x": "concentration", "y": "iterations", "colour": "family"},
    ],
    ids=lambda keys: keys["x"],
)
def test_any_columns_can_be_drawn(project, keys):
    own = {
        "family": ["dirichlet", "uniform"],
        "shapes": ["3x3", "4x3", "4x4"],
        "samples": [None, 1000],
        "k": [0, 1],
    }
    config = {"sweeps": {"a": own | {"replicates": 20}}, "tables": {"t": {"example": "caith"}}}
    figure = figure_of(project, config | {"figures": {"own": keys}}, "own")
    assert {axes.get_xlabel() for axes in figure.axes} == {keys["x"]}
    assert sum(len(line.get_xdata()) for axes in figure.axes for line in axes.lines) == 25


def test_a_run_in_which_every_fit_failed_still_has_its_figures(project):
    project.write("t.csv", ",x,y\na,1,two\nb,3,4\n")
    project.carry_out({"tables": {"t": {"path": "t.csv"}}}, ["plot"])
    assert len(list(project.results.glob("figures/*.png"))) == 5


def test_a_sweep_says_what_it_leaves_out_and_has_no_table_of_its_name(project, sweep):
    config = sweep(samples=3, k=0, solver=["gsl", "pmi_svd"]) | {"tables": {"a": {"example": "caith"}}}
    figure = figure_of(project, config, "sweep_a")
    failed = (project.read().status == "failed").sum()
    assert figure.get_supxlabel() == f"failed fits left out: {failed}; infinite medians left out: 2"
    assert len(figure.axes) == 2


def test_the_scores_shown_are_those_of_gsl(project):
    project.carry_out({"tables": {"t": {"example": "caith", "solver": ["correspondence", "gsl"]}}})
    summary = plot.grid_points(project.plan)
    shown = plot._scores_to_show(summary, project.plan)
    assert {summary[each["summary_row"]]["solver"] for each in shown} == {"gsl"}
