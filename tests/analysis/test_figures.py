import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gslfast
from gslfast.figures import diagnostics


@pytest.fixture(scope="module")
def crowded():
    random = np.random.default_rng(0)
    counts = random.poisson(40 * np.exp(0.4 * random.normal(size=(120, 2)) @ random.normal(size=(2, 6))))
    rows = [
        f"Occupation {number} with a title that goes on for far longer than fits" for number in range(120)
    ]
    return gslfast.fit(gslfast.Table(counts, rows, list("uvwxyz")), 2, starts=1)


def test_the_biplot_draws_each_score_with_its_label_and_ellipse(caith):
    (axes,) = caith.biplot(gslfast.bootstrap(caith, 50)).axes
    assert sorted(text.get_text() for text in axes.texts) == sorted([*caith.f.index, *caith.g.index])
    drawn = np.vstack([points.get_offsets() for points in axes.collections])
    assert_allclose(sorted(drawn.tolist()), sorted(np.vstack([caith.f, caith.g]).tolist()))
    assert len(axes.patches) == 9


def test_many_long_labels_neither_collide_nor_leave_the_frame(crowded):
    figure = crowded.biplot()
    figure.draw_without_rendering()
    (axes,) = figure.axes
    boxes = [text.get_window_extent().padded(-1) for text in axes.texts]
    assert len(boxes) > 20
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(axes.bbox.contains(*box.min) and axes.bbox.contains(*box.max) for box in boxes)
    assert f"{len(boxes)} of 126 points" in figure.texts[0].get_text()


def test_the_residual_map_of_a_long_table_says_what_it_shows(crowded):
    figure = crowded.residual_map()
    figure.draw_without_rendering()
    assert figure.axes[0].get_ylabel() == "rows: the 50 heaviest of 120"
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert not any(one.overlaps(other) for one, other in itertools.pairwise(boxes))


def test_dollar_signs_are_not_read_as_mathematics(awkward):
    # The label's broken \frac would raise if they were.
    for figure in (awkward.biplot(), awkward.biplot(dimensions=2), awkward.residual_map()):
        assert figure._repr_png_().startswith(b"\x89PNG")


def test_impossible_plots_are_refused(caith, health):
    for dimensions in (3, (1, 1), (0, 1), "x"):
        with pytest.raises(gslfast.InputError, match="dimensions"):
            caith.biplot(dimensions=dimensions)
    with pytest.raises(gslfast.InputError, match="another fit"):
        caith.biplot(gslfast.bootstrap(health, 10))


def test_the_map_of_scores_has_one_scale_on_both_axes(caith):
    rows = [
        {"side": side, "label": label, "dimension": dimension, "score": score}
        for side, scores in (("row", caith.f), ("column", caith.g))
        for (label, dimension), score in scores.stack().items()
    ]
    figure = diagnostics.scores(pd.DataFrame(rows).assign(summary_row=0, table="caith", k=2))()
    figure.draw_without_rendering()
    width, height = np.diff(figure.axes[0].transData.transform([(0, 0), (1, 1)]), axis=0)[0]
    assert width == pytest.approx(height, rel=0.01)


def test_residuals_past_the_largest_float_are_drawn(tmp_path):
    fit = gslfast.assess([[5, 3], [2, 4]], [40, -40], [40, -40])
    assert fit.residuals().to_numpy().max() > 1e308
    figure = fit.residual_map()
    figure.savefig(tmp_path / "residuals.png")
    assert figure.axes[0].collections[0].get_clim() == (-1e100, 1e100)


@pytest.mark.parametrize(
    "options", [{}, {"weights": "none"}, {"margins": "all"}, {"equal_scores": True, "margins": "all"}]
)
def test_contributions_are_shares_of_phi(mobility, options):
    fit, counts = gslfast.fit(mobility.table, 1, exclude="diagonal", **options), mobility.table.values
    counted = counts if "margins" in options else counts * (1 - np.eye(8))
    rows, columns = counted.sum(axis=1) / counted.sum(), counted.sum(axis=0) / counted.sum()
    if "equal_scores" in options:
        rows = columns = (rows + columns) / 2
    if "weights" in options:
        rows = columns = 1
    assert_allclose(fit.contributions("row")[1], rows * fit.f[1] ** 2 / fit.phi[1])
    assert_allclose(fit.contributions("column")[1], columns * fit.g[1] ** 2 / fit.phi[1])


def test_an_unused_dimension_has_no_contributions(example):
    shares = gslfast.fit(example("caith"), 4).contributions("column")
    assert shares[4].isna().all() and shares[3].sum() == pytest.approx(1)


@pytest.fixture(scope="module")
def cells():
    """300 cells of two types, which differ in 6 light genes of 150."""
    random, kind = np.random.default_rng(0), np.arange(300) % 2
    means = np.full((300, 150), 8.0)
    means[:, :6] = np.where(kind[:, None] == np.arange(6) % 2, 5, 0.5)
    labels = [f"cell{number}" for number in range(300)], [f"gene{number}" for number in range(150)]
    obs = pd.DataFrame({"type": np.array(["B", "T"])[kind], "depth": means.sum(axis=1) + kind}, labels[0])
    return gslfast.fit(
        gslfast.Table(random.poisson(means), *labels, row_annotations=obs), 2, starts=1, ridge=20
    )


def test_one_dimension_shows_the_lines_that_carry_it_in_order(cells):
    of_cells, of_genes = cells.biplot(dimensions=1).axes
    genes = [label.get_text() for label in of_genes.get_yticklabels()]
    assert {*genes[:3], *genes[-3:]} == {f"gene{number}" for number in range(6)}
    assert cells.g[1][genes].is_monotonic_decreasing
    assert len(of_cells.collections[0].get_offsets()) == 300 and of_cells.get_ylabel() == "rank"


def test_cells_are_coloured_and_not_named(cells):
    kinds = cells.table.row_annotations["type"]
    for colour in ("type", kinds[::-1], kinds.tolist()):
        [axes] = cells.biplot(colour=colour).axes
        assert {text.get_text()[:4] for text in axes.texts} == {"gene"}
        colours = axes.collections[0].get_facecolors()
        assert_allclose(axes.collections[0].get_offsets(), cells.f)
        assert (colours[::2] == colours[0]).all() and (colours[1::2] != colours[0]).any(axis=1).all()
    assert cells.biplot(colour="depth").axes[1].get_ylabel() == "depth"
    with pytest.raises(gslfast.InputError, match="did you mean 'type'"):
        cells.biplot(colour="typ")


def test_a_constrained_fit_shows_its_variables(example):
    table = example("occupational_status")
    sheet = pd.DataFrame({"rank": range(8), "collar": ["white"] * 5 + ["blue"] * 3}, table.rows)
    fit, weights = gslfast.fit(table, 2, row_features=sheet), table.values.sum(axis=1)
    [axes] = fit.biplot(colour="collar").axes
    assert {"rank", "collar[white]", "collar[blue]"} <= {text.get_text() for text in axes.texts}
    covariances = np.cov(sheet["rank"], fit.f.T, aweights=weights)
    correlations = covariances[0, 1:] / np.sqrt(covariances[0, 0] * np.diag(covariances)[1:])
    [tip] = [text.xy for text in axes.texts if not text.get_text()]
    assert_allclose(tip / np.linalg.norm(tip), correlations / np.linalg.norm(correlations))
    features = fit.biplot(dimensions=1).axes[-1]
    names = [label.get_text() for label in features.get_yticklabels()]
    assert features.collections[0].get_offsets()[names.index("rank"), 0] == pytest.approx(correlations[0])
