"""Values from R's gnm 1.1-2 and logmult 0.7.5, and from an independent Newton solver."""

from importlib.resources import files

import numpy as np
import pandas as pd
import pytest

import gslfast
from tests.small import oracles


def shipped(name):
    return gslfast.read_table(files("gslfast") / "data" / f"{name}.csv")


@pytest.mark.parametrize(
    ("table", "k", "kl"),
    [
        ([[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]], 0, 0.471972),
        ([[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]], 1, 0.030548),
        ([[40, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]], 2, 0.002269),
        ([[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]], 1, 0.066816),
        ([[3, 16, 5, 444], [118, 6, 5, 94], [1, 4, 31, 2], [4, 5, 20, 10]], 1, 0.075505),
    ],
)
def test_small_tables(table, k, kl):
    fit = gslfast.fit(table, k)
    assert (fit.status, fit.kl) == ("converged", pytest.approx(kl, abs=5e-7))


# gnm(Freq ~ row + col + instances(Mult(row, col), k), family = poisson), with + Diag(row, col) to exclude
@pytest.mark.parametrize(
    ("name", "k", "exclude", "deviance", "df"),
    [
        ("mental_health", 1, None, 3.570562451, 8),
        ("hair_eye", 2, None, 0.2645305026, 1),
        ("caith", 1, None, 64.62236371, 6),
        ("occupational_status", 3, None, 25.17844461, 16),
        ("occupational_status", 0, "diagonal", 446.8403414, 41),
        ("occupational_status", 2, "diagonal", 13.88366697, 17),
    ],
)
def test_shipped_tables(name, k, exclude, deviance, df):
    fit = gslfast.fit(shipped(name), k, exclude=exclude)
    assert (fit.status, fit.deviance, fit.df) == ("converged", pytest.approx(deviance, rel=1e-8), df)


def test_mental_health_scores():
    fit = gslfast.fit(shipped("mental_health"), 1)
    assert fit.phi[1] == pytest.approx(0.1664874, abs=5e-8)
    root = -np.sqrt(fit.phi[1])
    np.testing.assert_allclose(
        fit.f[1] / root, [1.1123, 1.1214, 0.3711, -0.0270, -1.0104, -1.8182], atol=5e-5
    )
    np.testing.assert_allclose(fit.g[1] / root, [1.6775, 0.1404, -0.1370, -1.4137], atol=5e-5)
    assert list(fit.f.index) == list("ABCDEF")


@pytest.mark.parametrize(("weights", "phi"), [("marginal", [0.4943, 0.1099]), ("none", [3.0669, 0.3755])])
def test_weights_change_phi_and_not_q(weights, phi):
    fit = gslfast.fit(shipped("caith"), 2, weights=weights)
    np.testing.assert_allclose(fit.phi, phi, atol=5e-5)
    np.testing.assert_allclose(fit.joint(), gslfast.fit(shipped("caith"), 2).joint(), rtol=1e-12)


@pytest.mark.parametrize(
    ("u", "kl", "count"), [(0.1, 0.033771520, 6), (0.15, 0.153106991, 6), (0.2, 0.300269028, 12)]
)
def test_every_tied_optimum_of_the_diagonal_example_is_found(u, kl, count):
    fit = gslfast.fit(oracles.diagonal_example(u), 1)
    assert (fit.kl, fit.optima, fit.ties) == (pytest.approx(kl, abs=1e-9), count, count - 1)
    assert fit.local_optima.tied.all()
    assert sorted(np.concatenate(fit.local_optima.starts)) == list(range(fit.starts))


@pytest.mark.parametrize("name", ["reference", "reference_excluded_diagonal"])
def test_no_worse_than_gnm_on_real_tables(data_folder, name):
    exclude = "diagonal" if "excluded" in name else None
    for row in pd.read_csv(data_folder / "tables" / f"{name}.csv").itertuples():
        fit = gslfast.fit(
            gslfast.read_table(data_folder / "tables" / f"{row.table}.csv"), row.k, exclude=exclude, ridge=0
        )
        finite = getattr(row, "finite", "yes") == "yes"
        assert (fit.status, fit.df) == ("converged" if finite else "unbounded", row.df), row
        if row.deviance > 0:
            assert fit.deviance <= row.deviance * (1 + 1e-6), row


def test_no_worse_than_gnm_on_random_tables(data_folder):
    stack = pd.read_csv(data_folder / "tables/random_8x6.csv", index_col=0).to_numpy().reshape(-1, 8, 6)
    reference = pd.read_csv(data_folder / "tables/random_8x6_reference.csv").deviance
    frame = gslfast.fit_many(stack, 1)
    assert (frame.deviance <= reference * (1 + 1e-6)).all()
    assert (frame.status == "converged").all()
