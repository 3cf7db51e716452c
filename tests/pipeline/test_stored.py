"""Output folders that a release wrote. They are never regenerated: a new format adds a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import gslfast
from gslfast.pipeline.store import FORMAT_VERSION, read_notes

STORED = Path(__file__).with_name("stored")
FOLDERS = sorted(path.name for path in STORED.iterdir())


def test_there_is_a_folder_of_each_format():
    versions = {read_notes(STORED / name / "fits.parquet")["format_version"] for name in FOLDERS}
    assert versions == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.filterwarnings("error::gslfast.InputWarning")
@pytest.mark.parametrize("name", FOLDERS)
def test_every_row_opens_as_its_fit(name):
    output = STORED / name
    fits = pd.read_parquet(output / "fits.parquet")
    assert fits.samples.notna().any() and fits.path.notna().any()
    for row in fits.itertuples():
        fit = gslfast.load_fit(output, row)
        assert fit.kl == pytest.approx(row.kl, abs=1e-10)
        assert fit.table.shape == (row.rows, row.columns)
        arrays = gslfast.load_fits(output, fits.loc[[row.Index]])
        np.testing.assert_allclose(arrays.phi[0], fit.phi, atol=1e-9)
    first = fits.query("solver == 'gsl'" if "solver" in fits else "k >= 0").iloc[0]
    assert gslfast.load_fit(output, first.table, first.k).kl == pytest.approx(first.kl, abs=1e-10)


def test_a_row_takes_no_further_arguments():
    fits = pd.read_parquet(STORED / "format_1" / "fits.parquet")
    for arguments in ((fits.iloc[0], 2), (fits.iloc[:1],)):
        with pytest.raises(gslfast.InputError, match="one row"):
            gslfast.load_fit(STORED / "format_1", *arguments)


def take_up(project, name):
    shutil.copytree(STORED / name, project.results)
    for file in ("config.yaml", "own.py"):
        if (project.results / file).exists():
            (project.results / file).replace(project.folder / file)
    return pd.read_parquet(STORED / name / "fits.parquet")


def test_keep_old_results_solves_nothing_of_format_2_and_no_earlier_result_is_lost(project):
    stored = take_up(project, "format_2_of_0.1.0")
    project.write("results/figures/first_start.png", "edited by hand")
    assert project.dry_run("fits")[0] == len(stored)
    printed = project.snakemake("fits", "claims", "--config", "keep_old_results=true")
    assert "of which 0 are new:" in printed and "moved to results/earlier-results" in printed
    assert not any((project.results / "logs" / rule).exists() for rule in ("solve", "trace_solver", "study"))
    assert (
        project.results / "earlier-results" / "figures" / "first_start.png"
    ).read_text() == "edited by hand"
    same = stored.columns.difference(["grid_point", "requested_ridge"])  # a table's default ridge has changed
    pd.testing.assert_frame_equal(project.read()[same], stored[same])
    for _, row in project.read().iterrows():
        assert gslfast.load_fit(project.results, row).kl == pytest.approx(row.kl, abs=1e-10)

    project.write("m.py", "def total(fits):\n    return fits.q.sum(axis=(1, 2))")
    assert "of which 0 are new" in project.snakemake(
        "fits", "--config", "keep_old_results=true", "metrics=m.py"
    )
    np.testing.assert_allclose(project.read()[["kl", "total"]], stored[["kl"]].assign(total=1), atol=1e-10)


def test_a_run_on_a_folder_of_format_1_solves_it_again(project):
    stored = take_up(project, "format_1")
    assert f"of which {len(stored)} are new" in project.snakemake("fits")
    np.testing.assert_allclose(project.read().kl, stored.kl, atol=1e-9)
    assert len(list(project.results.glob("store/batches/*.parquet"))) == 1, "stored fits go only by prune"


def test_a_newer_format_is_refused(project):
    take_up(project, "format_2")
    notes = {b"gslfast": json.dumps({"format_version": FORMAT_VERSION + 1})}
    pq.write_table(
        pq.read_table("results/fits.parquet").replace_schema_metadata(notes), "results/fits.parquet"
    )
    assert "which is newer" in project.snakemake(succeeds=False)
    with pytest.raises(gslfast.InputError, match="which is newer"):
        gslfast.load_fit("results", "eyes", 1)


def test_a_family_that_now_draws_other_tables_is_refused(project, monkeypatch):
    stored = take_up(project, "format_2").iloc[2]
    monkeypatch.setattr(
        f"gslfast.families.{stored.family}.weights", lambda rng, shape, concentration=1.0: rng.random(shape)
    )
    assert gslfast.load_fit("results", stored).kl == pytest.approx(stored.kl)
    shutil.rmtree(project.results / "store" / "tables")
    with pytest.raises(gslfast.InputError, match="no longer draws"):
        gslfast.load_fit("results", stored)
