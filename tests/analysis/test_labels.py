"""Whatever pairs two sets of rows or columns goes by their labels."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

import gslfast
from gslfast import InputError, InputWarning
from gslfast.analysis.exports import as_text
from gslfast.cli import main
from gslfast.pipeline.points import EXAMPLES


@pytest.fixture
def status():
    table = gslfast.read_table(EXAMPLES / "occupational_status.csv")
    return pd.DataFrame(table.values, list("abcdefgh"), list("abcdefgh"))


@pytest.mark.parametrize("options", [{"exclude": "diagonal"}, {"equal_scores": True}])
def test_a_class_at_two_positions_is_refused_also_if_another_is_misspelt(status, options):
    with pytest.raises(InputError, match="'b' is row 2 and column 1"):
        gslfast.fit(status.rename(columns={"a": "z"}).sort_index(axis=1), 1, **options)


def test_equal_scores_that_are_not_identified_say_so(status):
    """For five classes without their diagonal, gnm's checkEstimable is false for the diagonal at k = 2."""
    five, options = status.iloc[:5, :5], {"exclude": "diagonal", "equal_scores": True}
    with warnings.catch_warnings(action="error"):
        gslfast.fit(five, 1, **options)
    with pytest.warns(InputWarning, match="identify"):
        gslfast.fit(five, 2, **options)


def test_resume_goes_by_label(status, tmp_path):
    fit = gslfast.fit(status, 2)
    fit.save(tmp_path / "fit.npz")
    resumed = gslfast.fit(status.iloc[::-1], 2, resume=tmp_path / "fit.npz", starts=1, max_iterations=1)
    assert resumed.kl == pytest.approx(fit.kl, abs=1e-12)
    with pytest.raises(InputError, match="absent: 'z'"):
        gslfast.fit(status.rename({"a": "z"}), 2, resume=fit)


def test_resume_says_which_options_it_leaves_behind(status):
    with pytest.warns(InputWarning, match="fitted with smoothing"):
        gslfast.fit(status, 1, resume=gslfast.fit(status, 1, smoothing=0.1))


def test_own_lines_get_their_scores_back_without_the_excluded_cells(status):
    mask = np.eye(8, dtype=bool)
    mask[1, 4] = True
    fit = gslfast.fit(status, 1, exclude=mask)
    np.testing.assert_allclose(fit.score_rows(status.iloc[::-1]).iloc[::-1], fit.f, atol=1e-6)
    np.testing.assert_allclose(fit.score_columns(status), fit.g, atol=1e-6)


def test_columns_absent_from_a_new_row_are_zero(status):
    fit, new = gslfast.fit(status, 1), status.iloc[:1].rename({"a": "new"})
    with pytest.warns(InputWarning, match="count as zero: 'h'"):
        scores = fit.score_rows(new.drop(columns="h"))
    pd.testing.assert_frame_equal(scores, fit.score_rows(new.assign(h=0)))


def test_guarded_labels_stay_distinct():
    assert [as_text(label) for label in ("=", "'=", "'a")] == ["'=", "''=", "'a"]


def test_warnings_are_kept_with_the_results(status, tmp_path, capsys):
    status.assign(Total=status.sum(axis=1)).to_csv(tmp_path / "t.csv")
    assert main(["fit", str(tmp_path / "t.csv"), "-k", "0", "--json", "-o", str(tmp_path / "out")]) == 0
    [warning] = json.loads(capsys.readouterr().out)["warnings"]
    assert "'Total' holds totals" in warning
    assert warning in (tmp_path / "out" / "summary.txt").read_text("utf-8")


def test_a_fit_has_what_its_summary_shows():
    fit = gslfast.fit(EXAMPLES / "mental_health.csv", 1)
    assert (fit.aic, fit.bic) == pytest.approx((3.570562 - 16, 3.570562 - 8 * np.log(1660)))
    assert fit.p_value == pytest.approx(0.8936, abs=1e-4)
    assert fit.explained == pytest.approx(1 - 3.570562 / 47.417847)
    assert fit.row_marginal @ fit.mu[1] ** 2 == pytest.approx(1)
    assert fit.column_marginal @ fit.nu[1] ** 2 == pytest.approx(1)


def test_the_numbers_of_a_sliced_frame_are_not_those_of_an_unlabelled_table(status):
    fit, cells = gslfast.fit(status.to_numpy(), 1, exclude="diagonal"), status.to_numpy()
    np.testing.assert_allclose(fit.score_rows(pd.DataFrame(cells).iloc[2:5]), fit.score_rows(cells[2:5]))
