"""Every case of models/reference.csv, which R's gnm fitted. The terms are given as paths."""

import os
from pathlib import Path

import pandas as pd
import pytest

import gslfast

TERMS = ("offset", "row_covariates", "column_covariates", "cell_covariates", "row_features")
FOLDER = Path(os.environ.get("GSLFAST_DATA", "")) / "models"
CASES = list(pd.read_csv(FOLDER / "reference.csv").itertuples()) if os.environ.get("GSLFAST_DATA") else [None]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case and case.case)
def test_the_fit_is_gnms(case, data_folder):
    table, k = FOLDER / case.table, None if pd.isna(case.k) else int(case.k)
    options = {name: FOLDER / getattr(case, name) for name in TERMS if pd.notna(getattr(case, name))}
    if pd.notna(case.exclude):
        options["exclude"] = case.exclude
    if pd.isna(case.layers):
        fit = gslfast.fit(table, k, **options)
        found = fit.coefficients
    else:
        fit = gslfast.fit_layers(
            table, k, case.layers, variables=["layer", "row", "column", "count"], **options
        )
        found = fit.layer_coefficients.set_axis(
            [
                "dim{}:{}".format(*name) if case.layers == "scores" else str(name)
                for name in fit.layer_coefficients.index
            ]
        )
    assert (fit.status, fit.df, fit.deviance) == (
        "converged",
        case.df,
        pytest.approx(case.deviance, rel=1e-8),
    )
    for entry in case.coefficients.split(";") if pd.notna(case.coefficients) else []:
        name, values = entry.split("=")
        assert found.loc[name].tolist() == pytest.approx(
            [float(each) for each in values.split("±")], abs=1e-5
        )


def test_six_covariates_separate_some_spiders(data_folder):
    with pytest.warns(gslfast.InputWarning, match="run to infinity.* on '"):
        fit = gslfast.fit(FOLDER / "hspider.csv", 0, row_covariates=FOLDER / "hspider_environment.csv")
    assert (fit.status, fit.deviance) == ("unbounded", pytest.approx(442.470, abs=1e-3))
    assert fit.iterations < 200


@pytest.mark.parametrize("seed", range(1, 4))
def test_a_local_optimum_traps_no_seed(seed, data_folder):
    fit = gslfast.fit(FOLDER / "hspider.csv", 1, row_features=FOLDER / "hspider_environment.csv", seed=seed)
    assert (2 * fit.table.values.sum() * fit.local_optima["kl"][:2]).tolist() == pytest.approx(
        [1275.02, 1626.33], abs=0.01
    )
