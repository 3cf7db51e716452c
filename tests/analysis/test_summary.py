import numpy as np

import gslfast
from gslfast.text import shortened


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


def test_an_unbounded_fit_names_what_diverges_and_suggests_a_ridge():
    text = words(
        gslfast.fit(gslfast.Table(np.array([[5, 0], [2, 4]]), ["rare", "common"], ["x", "y"]), 1, ridge=0)
    )
    assert "lies at infinity" in text and "diverging rows 'rare'" in text and "--smoothing" in text
    assert "so few counts a cell" in text and 'ridge="auto"' in text
    assert "auto" not in words(gslfast.fit([[0.5, 0], [0.2, 0.3]], 1))  # which probabilities cannot take


def test_labels_stay_text_in_a_terminal_and_in_a_notebook(awkward):
    assert "\x1b" not in repr(awkward) and "\\x1b[31mred line" in repr(awkward)
    page = awkward._repr_html_()
    assert "<b>" not in page and "&lt;b&gt;bold&lt;/b&gt;" in page


def test_a_long_table_prints_briefly():
    counts = np.random.default_rng(0).poisson(30, (300, 4))
    text = repr(gslfast.fit(counts, 1, starts=1))
    assert "15 heaviest of 300" in text and len(text.splitlines()) < 60


def test_shortened_labels_stay_distinct():
    labels = [f"{'a' * 40}{number}{'b' * 40}" for number in range(3)]
    assert len(set(shortened(labels, 20))) == 3 and max(map(len, shortened(labels, 20))) < 26
