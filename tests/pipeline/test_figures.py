"""What the figures show, from made-up summaries whose numbers are known."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from gslfast.figures import diagnostics, sweeps
from gslfast.figures.style import COLOURS, paper_style
from gslfast.figures.summary import GridRow, Summary
from gslfast.pipeline.config.figures import FigureEntry
from gslfast.pipeline.stages.summarise import _share


def summary_of(*grids, **measures):
    """Make a row for each point of these grids. A measure is a function of the row's position."""
    rows = []
    for grid in grids:
        axes = {
            "experiment": ["a"],
            "family": ["uniform"],
            "solver": ["gsl"],
            "k": [1],
            "samples": [None],
        } | grid
        for values in itertools.product(*axes.values()):
            position = dict(zip(axes, values, strict=True))
            numbers = {
                "replicates": 20,
                "failed": 0,
                "unbounded": 2,
                "df": 6,
                "N": position["samples"] or math.nan,
            }
            for name, function in measures.items():
                value = function(position)
                factors = {"q25": 0.5, "median": 1, "q75": 2, "mean": 3, "se": 0.25}
                numbers |= {f"{name}_{suffix}": factor * value for suffix, factor in factors.items()}
            rows.append(GridRow(len(rows), position, ["rate", "inertia"], numbers))
    return Summary(rows)


def drawn(drawing):
    with paper_style():
        figure = drawing()
        figure.draw_without_rendering()
    return figure


def entry(summary, **keys):
    settings = FigureEntry(**keys).model_dump(exclude={"script", "file", "title", "caption", "experiment"})
    return drawn(sweeps.lines(summary, **settings))


def legend_of(figure):
    [legend] = figure.legends
    return {
        " ".join(text.get_text().split()): line.get_color()
        for text, line in zip(legend.texts, legend.legend_handles, strict=True)
    }


def test_each_line_of_a_sweep_has_its_own_colour_or_panel():
    grid = {"rank": [4, 5, 6, 7], "smoothing": [0, 0.2, 0.5], "strength": [2, 3, 4]}
    figure = drawn(
        sweeps.sweep(summary_of(grid, kl=lambda at: at["rank"] + at["smoothing"] + 10 * at["strength"]))
    )
    colours = legend_of(figure)
    assert len(set(colours.values())) == 3 and len(figure.axes) == 3
    for axes in figure.axes:
        assert len(axes.lines) == 3
        for line in axes.lines:
            at = {}
            exec(f"{axes.get_title()}; {line.get_label()}", at)
            np.testing.assert_allclose(
                line.get_ydata(), line.get_xdata() + at["smoothing"] + 10 * at["strength"]
            )
            assert line.get_color() == colours[line.get_label()]


def racing():
    """Make 28 settings. The best rate is 5 and the best inertia 2."""
    return summary_of(
        {"solver": ["adam"], "rate": range(15), "k": [1, 2]},
        {"solver": ["gsl"], "k": [1, 2]},
        {"solver": ["mine"], "rate": [4, 5, 6], "inertia": range(4), "k": [1, 2]},
        excess_kl=lambda at: 1e-6 * (1 + abs(at.get("rate", 5) - 5) + abs(at.get("inertia", 2) - 2)),
        seconds_per_fit=lambda at: 1e-3,
    )


def test_every_solver_is_shown_at_its_best_setting_with_gsl_first():
    colours = legend_of(drawn(sweeps.solvers(racing())))
    assert colours == dict(
        zip(["gsl", "adam (rate = 5)", "mine (rate = 5, inertia = 2)"], COLOURS, strict=False)
    )


def test_a_key_that_the_entry_names_is_not_chosen():
    figure = entry(
        racing(), x="rate", y="excess_kl", colour="solver", where={"k": [1], "solver": ["adam", "mine"]}
    )
    assert {line.get_label(): len(line.get_xdata()) for line in figure.axes[0].lines} == {
        "adam": 15,
        "mine": 3,
    }
    assert len(legend_of(entry(racing(), x="k", y="excess_kl", colour="solver", settings="all"))) == 28


def test_the_convergence_figure_has_each_best_curve_against_time_and_steps():
    summary = racing().where({"k": [1]})
    steps = np.array([1, 10, 100])
    curves = pd.concat(
        pd.DataFrame({"summary_row": row.number, "step": steps, "median": row.position["rate"] / steps})
        for row in summary
        if row.position["solver"] != "gsl"
    )
    curves = curves.assign(seconds=curves.step / 50, low=0, high=100)
    by_time, by_step = drawn(sweeps.convergence(summary, curves)).axes
    assert [len(line.get_xdata()) for line in by_time.lines] == [3, 1, 3], (
        "gsl has no curve here, so it is a point"
    )
    np.testing.assert_allclose(by_time.lines[0].get_xydata().T, [steps / 50, 5 / steps])
    np.testing.assert_allclose(by_step.lines[0].get_xydata().T, [steps, 5 / steps])


def test_an_entry_sets_the_statistic_the_axes_and_a_reference():
    summary = summary_of(
        {"samples": [100, 1000], "k": [1, 2]}, bounded_kl_to_truth=lambda at: at["k"] / at["samples"]
    )
    looks = {
        "xscale": "linear",
        "yscale": "log",
        "ylim": [1e-6, 1],
        "ylabel": "$^$",
        "xlabel": "$N$",
        "size": [5, 3],
    }
    figure = entry(
        summary,
        x="samples",
        y="kl_to_truth",
        where={"k": [2]},
        statistic="mean",
        reference="df/(2N)",
        **looks,
    )
    [axes] = figure.axes
    mean, reference = axes.lines
    np.testing.assert_allclose(mean.get_ydata(), [0.06, 0.006])
    np.testing.assert_allclose(reference.get_ydata(), [0.03, 0.003])
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(0.065)
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_ylim(), axes.get_xlabel()) == (
        "linear",
        "log",
        (1e-6, 1),
        "$N$",
    )
    assert figure.get_size_inches().tolist() == [5, 3]
    assert "unbounded fits left out of D(distribution‖Q): 4" in figure.get_supxlabel()


@pytest.mark.parametrize("draw", [sweeps.kl_by_k, sweeps.sweep])
def test_many_long_labels_stay_inside_the_figure_and_off_the_panels(draw):
    names = [f"a rather long name of a file of covariates, number {number}.csv" for number in range(14)]
    summary = summary_of({"row_covariates": names, "k": list(range(15))}, kl=lambda at: 1 / (1 + at["k"]))
    figure = drawn(draw(summary))
    [legend] = figure.legends or [figure.axes[0].get_legend()]
    box = legend.get_window_extent()
    assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max)
    others = [*figure.axes, *figure.texts]
    assert not any(box.overlaps(each.get_window_extent()) for each in others)
    assert figure.axes[0].bbox.height > 1.5 * figure.dpi


def test_a_figure_with_nothing_to_show_is_not_drawn():
    exact = summary_of({"k": [1, 2]}, kl=lambda at: 1e-17, first_start_missed=lambda at: 0)
    failed = summary_of({"k": [1, 2], "solver": ["gsl", "adam"]}, kl=lambda at: math.nan)
    assert sweeps.kl_by_k(exact) is None and sweeps.first_start(exact) is None
    assert all(draw(failed) is None for draw in (sweeps.kl_by_k, sweeps.sweep, sweeps.solvers))
    histograms = pd.DataFrame(columns=["histogram", "x", "y", "count"])
    assert diagnostics.ranks(histograms) is None and diagnostics.residuals(histograms) is None


def test_the_scores_shown_are_those_of_gsl_in_a_plane():
    summary = summary_of({"table": ["t"], "solver": ["correspondence", "gsl"], "k": [0, 1, 2, 3]})
    assert diagnostics.fits_to_show(summary) == [6]


@pytest.mark.parametrize("count", [0, 7, 200])
def test_a_share_has_its_exact_interval(count):
    share = _share("missed", count, 200)
    assert [share["missed_q25"], share["missed_q75"]] == pytest.approx(
        list(binomtest(count, 200).proportion_ci())
    )
