import itertools

import numpy as np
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
        {"table": "caith", "k": 2, "side": side, "label": label, "dimension": dimension, "score": score}
        for side, scores in (("row", caith.f), ("column", caith.g))
        for (label, dimension), score in scores.stack().items()
    ]
    figure = diagnostics.scores(rows)
    figure.draw_without_rendering()
    width, height = np.diff(figure.axes[0].transData.transform([(0, 0), (1, 1)]), axis=0)[0]
    assert width == pytest.approx(height, rel=0.01)


def test_residuals_past_the_largest_float_are_drawn(tmp_path):
    fit = gslfast.assess([[5, 3], [2, 4]], [40, -40], [40, -40])
    assert fit.residuals().to_numpy().max() > 1e308
    figure = fit.residual_map()
    figure.savefig(tmp_path / "residuals.png")
    assert figure.axes[0].collections[0].get_clim() == (-1e100, 1e100)
