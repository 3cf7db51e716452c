import re
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import gslfast


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def names_of(page):
        text, names = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8"), {}
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
        return names

    with pd.option_context("future.infer_string", pd.options.future.infer_string):  # a page changes it
        yield names_of


def test_the_examples_of_the_manual_run(run):
    names = run("large-tables.md")
    assert names["later"].status == names["classifier"].status == "converged"
    assert abs(names["later"].objective - names["fit"].objective) < 1e-9
    assert names["later"].trace["objective"].is_monotonic_decreasing


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_tutorial_shows_what_it_says(run):
    with pytest.warns(gslfast.InputWarning, match="gene7"):
        names = run("tutorials/sparse-counts.md")
    plain, fit, shares = names["plain"], names["fit"], names["shares"]
    assert plain.status == fit.status == "converged"
    assert names["between"](plain.f, names["adata"].obs["batch"]).iloc[0] > 0.9
    assert shares["type"].iloc[:2].min() > 0.75 and shares["batch"].max() < 0.02
    assert fit.phi[2] > 1.8 * fit.phi[3] and fit.phi[5] > 0.8 * fit.phi[3]
    np.testing.assert_array_equal(anndata.read_h5ad("scored.h5ad").obsm["X_gsl"], fit.f)
    new = names["new"]
    np.testing.assert_allclose(fit.score_rows(new, covariates=new.obs["batch"]), fit.f[:3], atol=1e-5)
