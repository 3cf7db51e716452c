"""The whole workflow, through Snakemake."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import gslfast
from gslfast.errors import InputError
from gslfast.pipeline.project import create_project, snakefile

ODD = 'l\'été "a/b" $(touch hacked); {x}'
CONFIG = f"""
output: my résultats
sweeps:
  007: {{family: [dirichlet, uniform, planted, zipf, independent], rows: 4, columns: 3,
         replicates: 10, k: [0, 1]}}
  no: {{family: diagonal, mass: 0.4, rows: 4, samples: [null, 1e5], smoothing: 1e-3}}
  ? {ODD}
  : {{family: own.py, power: [1, 2.5], rows: 3, columns: 3}}
tables:
  mental_health: {{example: mental_health, analysis: true}}
  odd: {{path: "data/*"}}
"""


@pytest.fixture(scope="module")
def finished(new_project):
    project = new_project("a project's folder")
    project.results = project.folder / "my résultats"
    (project.folder / "own.py").write_text(
        "def weights(rng, shape, power=1):\n    return rng.random(shape) ** power\n"
    )
    (project.folder / "data").mkdir()
    (project.folder / "data" / "it's `a` $\\frac$ {é}.csv").write_text(
        ",$x^$,y,z\nu,1,2,3\nv,4,9,6\nw,9,1,1\n"
    )
    (project.folder / "data" / "broken.csv").write_text(",x,y\na,1,-2\nb,3,4\n")
    project.configure(CONFIG)
    project.printed = project.snakemake(jobs=16)
    return project


def test_a_config_runs_its_own_experiments_and_no_others(finished):
    fits = finished.read()
    assert fits.experiment.value_counts().to_dict() == {
        "007": 100,
        "no": 2,
        ODD: 2,
        "mental_health": 1,
        "odd": 2,
    }
    assert not (finished.folder / "hacked").exists()
    assert fits.query("status == 'converged'").pythagorean_residual.abs().max() <= 1e-9
    assert fits.query("family == 'planted' and k == 1").kl.max() < 1e-12
    assert set(fits.query("family == 'independent'").pmi_rank) == {0}


def test_the_end_of_a_run_counts_and_names_the_failures(finished):
    assert "1 failed" in finished.printed
    assert "failed: data/broken.csv" in finished.printed
    assert len(finished.printed.splitlines()) < 16


def test_every_figure_log_and_analysis_is_written(finished):
    drawn = {path.stem for path in finished.results.glob("figures/*.png")}
    assert drawn == {path.stem for path in finished.results.glob("figures/*.pdf")}
    assert drawn > {"kl_by_k", "ranks", "residuals", "first_start", "scores", "sweep_007", "sweep_no"}
    assert len(drawn) == 8
    assert all(list(finished.results.glob(f"logs/{rule}/*.tsv")) for rule in ("sample", "solve", "diagnose"))
    assert all("done in" in path.read_text() for path in finished.results.glob("logs/solve/*.log"))
    read = "".join(path.read_text() for path in finished.results.glob("logs/sample/*.log"))
    assert "as wide: 6 rows x 4 columns, total 1,660; nothing left out" in read
    assert (finished.results / "tables" / "mental_health" / "summary.txt").exists()


def test_the_scores_are_the_published_ones(finished):
    scores = finished.read("scores").query("table == 'mental_health' and side == 'column'").score.to_numpy()
    np.testing.assert_allclose(
        np.abs(scores) / np.sqrt(0.1664874), [1.6775, 0.1404, 0.1370, 1.4137], atol=1e-4
    )


def test_any_row_loads_as_a_fit(finished):
    for row in finished.read().query("status != 'failed' and not replicate > 0").itertuples():
        fit = gslfast.load_fit(finished.results, row.table, row.k)
        assert (fit.kl, fit.table.shape) == (pytest.approx(row.kl, abs=1e-14), (row.rows, row.columns))


def test_an_unchanged_config_runs_no_job(finished):
    assert "Nothing to be done" in finished.snakemake("figures", "all")


def test_the_rule_graph_has_the_stages(finished):
    graph = finished.snakemake("--rulegraph")
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[first], names[second]) for first, second in re.findall(r"(\d+) -> (\d+)", graph)}
    assert edges > {("sample", "solve"), ("solve", "diagnose"), ("diagnose", "gather"), ("summarise", "plot")}


def test_results_that_are_gone_or_cut_short_are_made_again(finished):
    before, summary = finished.result_bytes(), finished.results / "tables" / "mental_health" / "summary.txt"
    (finished.results / "fits.parquet").write_bytes(before[0][:-100])
    (finished.results / "scores.parquet").unlink()
    for path in (finished.results / "store" / "outputs.json", *finished.folder.glob(".snakemake/gslfast/*")):
        path.write_bytes(path.read_bytes()[:20])
    summary.unlink()
    assert "of which 0 are new" in finished.snakemake("--until", "gather", "summarise", "analyse")
    assert finished.result_bytes() == before
    assert summary.exists()


def test_removed_experiments_go_and_the_users_files_stay(finished, sweep):
    (notes := finished.results / "tables" / "mental_health" / "notes.txt").write_text("mine")
    finished.configure(sweep(k=0) | {"output": finished.results.name})
    finished.snakemake("fits")
    assert not list(finished.results.glob("figures/sweep_*"))
    assert list(finished.results.glob("tables/*/*")) == [notes]
    finished.snakemake("--delete-all-output")
    assert not list(finished.results.glob("*.parquet"))
    assert notes.read_text() == "mine"


def test_a_configfile_line_and_a_directory_choose_the_config(project, sweep):
    project.write("elsewhere/config.yaml", yaml.safe_dump(sweep(replicates=7)))
    assert "has 7 fits" in project.command("-n", "--directory", "elsewhere")
    project.configure(sweep())
    project.write("Snakefile", 'configfile: "mine.yaml"\n' + (project.folder / "Snakefile").read_text())
    assert "has 20 fits" in project.command("-n")


def test_the_profiles_resources_count(project, sweep):
    project.configure(sweep())
    printed = project.snakemake(
        "-n", "fits", "--default-resources", "mem_mb=3000", "--set-resources", "solve:runtime=77"
    )
    assert "mem_mb=3000" in printed.partition("rule sample")[2].partition("\n[")[0]
    assert "runtime=77" in printed.partition("rule solve")[2].partition("\n[")[0]


def test_an_output_that_cannot_be_written_is_one_line(project, sweep):
    project.configure(sweep() | {"output": "mine.yaml/results"})
    printed = project.snakemake(succeeds=False)
    assert "cannot write to mine.yaml/results" in printed and "Traceback" not in printed


def test_a_mistake_is_one_message_before_any_job(project, sweep):
    project.configure(sweep(replicats=3))
    printed = project.snakemake(succeeds=False)
    assert "sweeps.a.replicats: unknown key; did you mean 'replicates'?" in printed
    assert len(printed.splitlines()) < 6
    assert "Traceback" not in printed
    assert not project.results.exists()


def test_another_workflow_can_load_ours_as_a_module(project, sweep):
    (project.folder / "profiles" / "default" / "config.yaml").write_text("keep-going: false\n")
    (project.folder / "Snakefile").write_text(
        "import gslfast\n"
        "module rc:\n    snakefile: gslfast.snakefile()\n    config: config['rc']\n"
        "use rule * from rc as rc_*\n"
        "rule plot:\n    input: rules.rc_gather.output.fits\n    output: touch('plotted')\n"
    )
    project.configure({"unrelated": 1, "rc": sweep(samples="1e3", k=0)})
    project.snakemake("plot")
    assert project.read().samples.tolist() == [1000] * 20


def test_init_replaces_no_file(tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(InputError, match=r"config\.yaml"):
        create_project(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_linter_asks_only_for_conda():
    """Jobs run in the environment that gslfast is installed in."""
    command = [sys.executable, "-m", "snakemake", "--lint"]
    done = subprocess.run(command, cwd=Path(snakefile()).parent, capture_output=True, text=True)
    assert set(re.findall(r"\* (.*):", done.stderr)) == {
        "Specify a conda environment or container for each rule."
    }
