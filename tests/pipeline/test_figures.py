"""The figures show the numbers of summary.parquet."""

import numpy as np

from gslfast.figures import sweeps
from gslfast.pipeline.storage.parquet import read_parquet


def summary_of(project, config):
    project.carry_out(config)
    return read_parquet(project.results / "summary.parquet").to_pylist()


def test_a_sweep_is_drawn_over_the_axes_that_it_varies(project, sweep):
    summary = summary_of(project, sweep(rows=[4, 5, 6], smoothing=[0, 0.5]))
    by_smoothing, by_rows, *lower = sweeps.one_sweep(summary, "a").axes
    assert [axes.get_xlabel() for axes in lower] == ["smoothing", "rows"]
    assert len(by_smoothing.lines) == 3
    medians = project.read().query("smoothing == 0.5").groupby("rows").kl.median()
    assert by_rows.lines[1].get_label().strip() == "smoothing = 0.5"
    np.testing.assert_allclose(by_rows.lines[1].get_xydata(), medians.reset_index())


def test_a_crowded_grid_keeps_every_point(project, sweep):
    summary = summary_of(
        project, sweep(rows=[3, 4], concentration=list(range(2, 12)), k=[0, 1], replicates=2)
    )
    (axes,) = sweeps.kl_by_k(summary).axes
    assert [line.get_label().strip() for line in axes.lines] == ["rows = 3", "rows = 4"]
    drawn = np.concatenate([line.get_xydata()[:, 1] for line in axes.lines])
    assert sorted(drawn[~np.isnan(drawn)]) == sorted(row["kl_median"] for row in summary)


def test_a_run_in_which_every_fit_failed_still_has_its_figures(project):
    (project.folder / "t.csv").write_text(",x,y\na,1,two\nb,3,4\n")
    project.carry_out({"tables": {"t": {"path": "t.csv"}}}, ("solve", "diagnose", "plot"))
    assert len(list(project.results.glob("figures/*.png"))) == 5
