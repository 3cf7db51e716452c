"""Files in the layouts of other tools, and sample sheets, whose right readings are reference data."""

import csv
import warnings

import pandas as pd
import pytest

import gslfast
from gslfast import InputError, read_covariates, read_table


def is_met(folder, case, warnings_count):
    """Say whether a file is read right, or gets the message that its case asks for."""
    path = folder / case["file"]
    size = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            table = read_table(path)
            size = [str(number) for number in (*table.shape, round(table.values.sum()))]
            messages = [str(each.message) for each in caught] if warnings_count else []
        except InputError as error:
            messages = [str(error)]
    is_right = size == [case["rows"], case["columns"], case["total"]]
    names = case["names"].split(";")
    is_asked = any(all(name in message.replace(str(path), "") for name in names) for message in messages)
    return {"read": is_right, "ask": is_asked, "read_or_ask": is_right or is_asked}[case["accept"]]


@pytest.mark.parametrize(("name", "warnings_count"), [("cases.csv", True), ("more_cases.csv", False)])
def test_every_case(data_folder, name, warnings_count):
    folder = data_folder / "files"
    with (folder / name).open(encoding="utf-8") as file:
        cases = list(csv.DictReader(file))
    assert cases
    assert [case["file"] for case in cases if not is_met(folder, case, warnings_count)] == []


def test_sample_sheets_give_the_deviance_of_glm(data_folder):
    """R: glm(count ~ sample + species * covariate, poisson)."""
    folder = data_folder / "sheets"
    by_run, by_warmth = (80.24, 36), (579.06, 40)
    survey = folder / "survey.xlsx"
    for table, covariates, expected in [
        (folder / "counts.csv", folder / "runs.csv", by_run),
        (folder / "counts.csv", read_covariates(folder / "sheet.csv", columns=["run"]), by_run),
        (folder / "counts.csv", folder / "metadata.tsv", by_warmth),
        (folder / "numbered.csv", pd.read_csv(folder / "shuffled.csv"), by_warmth),
        (read_table(survey, sheet="animals"), {"path": survey, "sheet": "water"}, by_warmth),
    ]:
        fit = gslfast.fit(table, 0, row_covariates=covariates)
        assert (round(fit.deviance, 2), fit.df) == expected
