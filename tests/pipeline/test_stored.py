"""Output folders that a release wrote. They are never regenerated: a new format adds a folder."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import gslfast
from gslfast.families import load_family
from gslfast.pipeline import format_1
from gslfast.pipeline.config import checked_config
from gslfast.pipeline.config.yaml_files import read_yaml
from gslfast.pipeline.parquet import FORMAT_VERSION, read_notes, write_parquet
from gslfast.pipeline.planning import planned

STORED = Path(__file__).with_name("stored")
VERSIONS = range(1, FORMAT_VERSION + 1)


@pytest.mark.filterwarnings("error::gslfast.InputWarning")
@pytest.mark.parametrize("version", VERSIONS)
def test_every_row_opens_as_its_fit(version):
    output = STORED / f"format_{version}"
    assert read_notes(output / "fits.parquet")["format_version"] == version
    fits = pd.read_parquet(output / "fits.parquet")
    assert fits.family.nunique() == 6 and fits.samples.notna().any() and fits.path.notna().any()
    for row in fits.itertuples():
        fit = gslfast.load_fit(output, row.table, row.k)
        assert fit.kl == pytest.approx(row.kl, abs=1e-10)
        assert gslfast.load_fit(output, row).kl == gslfast.load_fit(output, fits.loc[row.Index]).kl == fit.kl
        assert fit.table.shape == (row.rows, row.columns)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_run_takes_up_the_stored_fits(version, project):
    output = STORED / f"format_{version}"
    shutil.copytree(output / "store", project.results / "store")
    assert project.carry_out(read_yaml(output / "config.yaml") | {"keep_old_results": True}) == 0
    for name in ("fits", "summary", "scores"):
        stored = pd.read_parquet(output / f"{name}.parquet").drop(columns="requested_ridge", errors="ignore")
        pd.testing.assert_frame_equal(project.read(name)[stored.columns], stored)
    for row in project.read().itertuples():
        assert gslfast.load_fit(project.results, row).kl == pytest.approx(row.kl, abs=1e-10)


def test_a_family_that_now_draws_other_tables_is_refused(project):
    family = project.folder / "own.py"
    family.write_text("def weights(rng, shape):\n    return 1 + rng.random(shape)\n")
    project.carry_out({"sweeps": {"a": {"family": str(family), "rows": 4, "columns": 3}}})
    family.write_text(family.read_text().replace("1 +", "2 +"))
    load_family.cache_clear()
    assert gslfast.load_fit(project.results, project.read().table[0], 1).kl == pytest.approx(
        project.read().kl[0]
    )
    shutil.rmtree(project.results / "store" / "tables")
    with pytest.raises(gslfast.InputError, match="no longer draws"):
        gslfast.load_fit(project.results, project.read().table[0], 1)


def test_a_row_takes_no_further_arguments():
    fits = pd.read_parquet(STORED / "format_1" / "fits.parquet")
    for arguments in ((fits.iloc[0], 2), (fits.iloc[:1],)):
        with pytest.raises(gslfast.InputError, match="one row"):
            gslfast.load_fit(STORED / "format_1", *arguments)


def test_snakemake_solves_a_folder_of_format_1_again_only_if_asked(project):
    shutil.copytree(STORED / "format_1", project.results)
    project.configure((project.results / "config.yaml").read_text())
    assert project.planned("fits")[0] == 16
    assert "of which 0 are new" in project.snakemake("fits", "--config", "keep_old_results=true")
    assert project.read().kl.tolist() == pd.read_parquet(STORED / "format_1" / "fits.parquet").kl.tolist()
    assert set(project.read().solver) == {"gsl"}


@pytest.mark.parametrize(("seed", "column", "is_kept"), [(1, "x", True), (2, "x", False), (1, "y", False)])
def test_the_results_of_format_1_are_known_by_its_jobs(project, monkeypatch, seed, column, is_kept):
    project.write("own.py", "def run(settings, lab): ...\ndef draw(frame, figure): frame.x")
    (project.results / "store" / "orders").mkdir(parents=True)
    job = {"step": "study", "name": "own", "source": "own.py", "seed": seed, "settings": {}, "tables": []}
    job |= {"output": "old", "outputs": ["old/studies/own.parquet", "old/figures/gone.png"]}
    project.write("results/store/orders/study-own-0.json", json.dumps(job))
    project.write("results/figures/gone.png", "old")
    with monkeypatch.context() as patch:
        patch.setattr("gslfast.pipeline.parquet.FORMAT_VERSION", 1)
        write_parquet(pd.DataFrame({column: [7]}), project.results / "studies" / "own.parquet", seed)
    config = {"seed": 1, "studies": ["own.py"], "keep_old_results": True}
    format_1.keep_studies(planned(checked_config(config), cores=1)[0])
    plan = project.planned_for(config)
    assert plan.store.study(plan.studies["own"].stem).exists() == is_kept
    assert not (project.results / "figures" / "gone.png").exists()


def test_a_users_figure_in_a_folder_of_format_1_is_not_replaced(project, sweep):
    shutil.copytree(STORED / "format_1", project.results)
    project.write("results/figures/gap.png", "mine")
    with pytest.raises(gslfast.InputError, match="is not from gslfast"):
        project.planned_for(sweep() | {"figures": {"gap": {"x": "k", "y": "kl"}}})
