import numpy as np
import pandas as pd
import pytest

import gslfast
from benchmarks.inference import clumped_table
from gslfast.common.text import shortened


def words(fit):
    return " ".join(repr(fit).split())


def test_the_summary_has_the_fit_its_status_and_labelled_scores(health):
    text = words(health)
    for part in (
        "6 rows (ses)",
        "N = 1,660",
        "converged: a local minimum",
        "3.57056 on 8 df, p = 0.894",
        "0.1665",
    ):
        assert part in text
    assert "yes: proved" in text and "caution" not in text
    line = next(line for line in repr(health).splitlines() if line.split()[:1] == ["impaired"])
    assert line.split()[2].lstrip("-") == "1.4137"


def test_without_a_proof_the_summary_gives_the_evidence():
    text = words(gslfast.fit([[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]], 1))
    for part in (
        "not proved",
        "starts reached this kl",
        "chance that a better one was missed",
        "0.06681",
        "0.0792",
    ):
        assert part in text
    assert "5 other fits with this kl" in words(gslfast.fit(np.where(np.eye(4), 0.1, 0.05), 1))


def test_an_unbounded_fit_names_what_diverges_and_the_default_says_why_it_has_a_ridge():
    table = gslfast.Table(np.array([[5, 0], [2, 4]]), ["rare", "common"], ["x", "y"])
    with pytest.warns(gslfast.InputWarning, match="unbounded"):
        text = words(gslfast.fit(table, 1, ridge=0))
    assert "lies at infinity" in text and "diverging rows 'rare'" in text and "leave out ridge=0" in text
    assert "ridge 1 with unit weights, by default" in words(gslfast.fit(table, 1))


def test_a_single_start_gives_no_evidence():
    text = words(gslfast.fit([[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]], 1, starts=1))
    assert "evidence none" in text and "reached" not in text and "missed" not in text


def test_variables_are_listed_as_they_were_read(health):
    sheet = pd.DataFrame(
        {"run": pd.Categorical([1, 2, 3] * 2), "dose": [1, 2, 4, 8, 9, 5]}, health.table.rows
    )
    with pytest.warns(gslfast.InputWarning, match="left out"):
        text = words(gslfast.fit(health.table, 0, row_covariates=sheet.assign(twice=2 * sheet["dose"])))
    assert "'run' (factor: '1', '2', '3'), 'dose' (number), 'twice' (number; left out as redundant)" in text


def test_names_that_shorten_or_read_alike_do_not_break_the_summary(health):
    long = {f"{'a' * 20}{number}{'z' * 20}": np.arange(6.0) ** number for number in (1, 2)}
    assert "[2]" in words(gslfast.fit(health.table, 0, row_covariates=pd.DataFrame(long, health.table.rows)))
    clash = pd.DataFrame({"b": list("xyxyxy"), "b[y]": [1, 2, 4, 8, 9, 5]}, health.table.rows)
    with pytest.raises(gslfast.InputError, match=r"two columns named 'b\[y\]'"):
        gslfast.fit(health.table, 0, row_covariates=clash)


def test_the_dispersion_is_shown_where_it_was_estimated(health):
    fit = gslfast.fit(clumped_table(0, 0.5)[0], 0)
    assert f"dispersion {fit.dispersion:.3g}, estimated" in words(fit) and " p = " not in words(fit)
    assert "dispersion" not in words(health)


def test_labels_stay_text_in_a_terminal_and_in_a_notebook(awkward):
    assert "\x1b" not in repr(awkward) and "\\x1b[31mred line" in repr(awkward)
    page = awkward._repr_html_()
    assert "<b>" not in page and "&lt;b&gt;bold&lt;/b&gt;" in page


def test_a_long_table_prints_briefly():
    counts = np.random.default_rng(0).poisson(30, (300, 4))
    text = repr(gslfast.fit(counts, 1, starts=1))
    assert "of 300, the 15 that contribute most" in text and len(text.splitlines()) < 60


def test_shortened_labels_stay_distinct():
    labels = [f"{'a' * 40}{number}{'b' * 40}" for number in range(3)]
    assert len(set(shortened(labels, 20))) == 3 and max(map(len, shortened(labels, 20))) < 26
