"""Check the certificate through `fit` and `fit_many`, as users meet it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gslfast
from gslfast.families import sample
from gslfast.model.problems import OPTIMALITY_TOLERANCE

# The correspondence-analysis start misses the best optimum of both.
DECEPTIVE = {
    0.066816: [[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]],
    0.075505: [[3, 16, 5, 444], [118, 6, 5, 94], [1, 4, 31, 2], [4, 5, 20, 10]],
}


def test_the_example_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "certificate.md").read_text(encoding="utf-8")
    [example] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})


@pytest.mark.parametrize("optimum", DECEPTIVE)
def test_the_best_optimum_is_certified_and_a_poorer_one_is_not(optimum):
    best = gslfast.fit(DECEPTIVE[optimum], 1, certify="thorough")
    assert best.certified
    assert best.lower_bound == pytest.approx(optimum, abs=5e-7)
    first = gslfast.fit(DECEPTIVE[optimum], 1, certify="thorough", starts=1)
    assert first.certified == (first.kl <= best.kl + OPTIMALITY_TOLERANCE)
    assert 0.99 * optimum < first.lower_bound <= best.kl


@pytest.mark.parametrize(("u", "optimum"), [(0.10, 0.033771520), (0.15, 0.153106991), (0.20, 0.300269028)])
def test_tied_optima_are_certified(u, optimum):
    fit = gslfast.fit(np.where(np.eye(4), u, (1 - 4 * u) / 12), 1, certify="thorough")
    assert fit.certified
    assert fit.ties > 0
    assert fit.lower_bound == pytest.approx(optimum, abs=1e-9)


def test_a_certified_fit_gets_no_more_starts():
    frame = gslfast.fit_many(sample("planted", (8, 6), 500, samples=100_000), 1)
    assert frame.certified.mean() > 0.99
    assert frame.starts[frame.certified].eq(1).mean() > 0.99
    assert frame.miss_chance[frame.certified].eq(0).all()


@pytest.mark.parametrize(
    ("concentration", "how", "tables", "floor"),
    [(100, "quick", 500, 0.8), (100, "thorough", 60, 0.98), (1, "thorough", 8, 0.75)],
)
def test_the_share_of_dirichlet_tables(concentration, how, tables, floor):
    frame = gslfast.fit_many(sample("dirichlet", (8, 6), tables, concentration=concentration), 1, certify=how)
    assert frame.certified.mean() >= floor
    assert frame.lower_bound.between(0, frame.kl).all()
    assert (frame.kl - frame.lower_bound)[frame.certified].max() <= OPTIMALITY_TOLERANCE


def test_every_positive_reference_table_is_certified_at_the_deviance_of_gnm(data_folder):
    proved = 0
    for row in pd.read_csv(data_folder / "tables" / "reference.csv").itertuples():
        table = pd.read_csv(data_folder / "tables" / f"{row.table}.csv", index_col=0)
        if table.to_numpy().all() and 1 <= row.k <= 3 and row.k < min(table.shape) - 1:
            fit = gslfast.fit(table, row.k, certify="thorough")
            assert fit.certified, row
            assert 2 * table.to_numpy().sum() * fit.lower_bound == pytest.approx(row.deviance, abs=1e-5)
            proved += 1
    assert proved == 18


@pytest.mark.parametrize(("name", "k", "exclude"), [("glass", 1, "diagonal"), ("housetasks", 2, None)])
def test_excluded_and_empty_cells_can_be_certified(data_folder, name, k, exclude):
    table = pd.read_csv(data_folder / "tables" / f"{name}.csv", index_col=0)
    assert gslfast.fit(table, k, exclude=exclude, certify="thorough").certified


def test_an_optimum_at_infinity_is_bounded_closely(data_folder):
    fit = gslfast.fit(
        pd.read_csv(data_folder / "tables" / "jobsat.csv", index_col=0), 1, ridge=0, certify="thorough"
    )
    assert fit.status == "unbounded"
    assert 0 <= fit.kl - fit.lower_bound < 1e-7
