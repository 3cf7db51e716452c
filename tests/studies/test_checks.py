import numpy as np
import pytest

from gslfast.studies import Check
from gslfast.studies.checks import check_where, judge_check, judge_claim


@pytest.mark.parametrize(
    ("check", "holds"),
    [
        (Check("", [0, 1], 1), True),
        (Check("", [], 1), False),
        (Check("", [0, 1.5], 1), False),
        (Check("", [0, 0, 0, np.nan], 1, least_within=0.5), False),
        (Check("", [0] * 95, 1, left_out=5), True),
        (Check("", [0] * 94, 1, left_out=6), False),
        (Check("", [0], 1, left_out=999), False),
        (Check("", [0, 0, 0, 2], 1, least_within=0.75), True),
        (Check("", [0, 0, 2], 1, least_within=0.75), False),
    ],
)
def test_a_check_needs_enough_cases_judged_and_within_the_tolerance(check, holds):
    assert judge_check(check)["holds"] is holds


def test_the_numbers_are_what_they_are_called():
    row = judge_check(check_where([1, 1, 0, 1, 1], "", [0.001, 0.002, 9, 0.004, 0.24], 0.01))
    assert [row[name] for name in ("cases", "left_out", "worst", "median", "within")] == [
        4,
        1,
        0.24,
        0.003,
        0.75,
    ]


def test_a_claim_shows_its_first_failed_check_and_fails_without_any():
    rows = [judge_check(Check(what, [value], 1)) for what, value in (("a", 0), ("b", 2), ("c", 3))]
    assert (judge_claim(rows)["check"], judge_claim(rows[:1])["check"], judge_claim([])["holds"]) == (
        "b",
        "a",
        False,
    )
