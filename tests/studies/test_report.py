import io
import re

from PIL import Image

from gslfast.report import render
from gslfast.studies import Check
from gslfast.studies.checks import judge_check


def text_of(claims=(), summary=(), figures=()):
    page = render(list(figures), list(claims), list(claims), list(summary), seed=1, config="", versions={})
    return " ".join(re.sub(r"<.*?>|&nbsp;", " ", page.partition("<body>")[2]).split())


def point(solver="gsl", k=1, kl_median=0.1, **counts):
    zeros = dict.fromkeys(
        ["converged", "unbounded", "stopped", "failed", "certified", "first_start_missed"], 0
    )
    row = {"solver": solver, "k": k, "kl_median": kl_median, "replicates": 2000, "first_start_judged": 2000}
    return row | zeros | counts


def test_exact_fits_and_other_solvers_stay_out_of_the_shares():
    text = text_of(
        summary=[
            point(k=0, converged=2000, certified=2000),
            point(kl_median=0.0, converged=2000, certified=2000),
            point(kl_median=None, failed=2000),
            point(converged=1990, unbounded=10, certified=1, first_start_missed=200),
            point("<i>mine", stopped=2000),
        ]
    )
    assert (
        "5,990 of 8,000 fits converged. 10 ran off to infinity. 2,000 failed. 2,000 needed a search" in text
    )
    assert "&lt;0.1% are proved" in text and "missed it in 10% of the 2,000" in text
    assert "Other solvers: 2,000 fits by &lt;i&gt;mine. 2,000 are approximations." in text


def test_misses_are_not_spoken_of_where_no_first_start_was_judged():
    text = text_of(summary=[point(converged=2000, first_start_judged=0)])
    assert "2,000 needed a search" in text and "missed" not in text


def test_a_claims_row_shows_the_worst_case_and_what_was_left_out():
    png = io.BytesIO()
    Image.new("RGB", (4, 4)).save(png, "PNG")
    figure = {"kind": "claim", "image": png.getvalue(), "study": "own", "title": "Own", "caption": "See."}
    row = {"claim": "own"} | judge_check(Check("error", [0.001, 0.0023, 0.24], 0.3, left_out=1))
    text = text_of([row], figures=[figure])
    assert "0 of 1 hold; failed: own" in text
    assert "3 1 25%; 5% may be 0.0023 0.24 0.3 100% ✗ FAILS" in text
