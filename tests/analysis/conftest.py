from pathlib import Path

import pandas as pd
import pytest

import gslfast

EXAMPLES = Path(gslfast.__file__).parent / "data"


@pytest.fixture(scope="session")
def example():
    return lambda name: gslfast.read_table(EXAMPLES / f"{name}.csv")


@pytest.fixture(scope="session")
def health(example):
    return gslfast.fit(example("mental_health"), 1)


@pytest.fixture(scope="session")
def caith(example):
    return gslfast.fit(example("caith"), 2)


@pytest.fixture(scope="session")
def mobility(example):
    return gslfast.fit(example("occupational_status"), 1, exclude="diagonal")


@pytest.fixture(scope="session")
def awkward(example):
    """Labels that a figure, a page, a spreadsheet or a terminal would act on."""
    table = example("mental_health")
    rows = ["=1+1", "<b>bold</b>", "$5 to $10 \\frac{", "\x1b[31mred\nline", "-3", "naïve;=2+2"]
    columns = ["@SUM(A1)", "+A1", "_under", 'say "hi", twice']
    return gslfast.fit(pd.DataFrame(table.values, pd.Index(rows, name="=$x$"), columns), 2)
