"""The examples and the names in the pipeline's pages, and its tutorial."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import yaml

from gslfast.pipeline import config
from gslfast.pipeline.config import figures, sweeps, tables
from gslfast.pipeline.config.yaml_files import read_yaml

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_examples_run_and_every_column_is_described(project, capsys):
    (project.folder / "banded.py").write_text(blocks("config.md", "python")[0])
    for text in reversed(blocks("config.md", "yaml")):
        project.configure(text)
        assert project.carry_out(read_yaml(project.folder / "mine.yaml")) == len(project.read()) > 100
    exec(blocks("results.md", "python")[0], {})
    assert len(capsys.readouterr().out.splitlines()) > 8

    page = (DOCS / "results.md").read_text(encoding="utf-8")
    for name in (
        column for table in ("fits", "summary", "scores", "timings") for column in project.read(table)
    ):
        assert "`" + re.sub(r".*(_q\d+|_median)$", r"NAME\1", name) + "`" in page


def test_the_commands_are_ones_that_snakemake_takes(project, sweep):
    project.configure(sweep())
    (project.folder / "config.yaml").write_text(yaml.safe_dump(sweep(replicates=7)))
    commands = blocks("config.md", "sh")[0].splitlines()[::2] + blocks("clusters.md", "sh")
    counts = [project.command(*shlex.split(line, comments=True)[1:], "-n") for line in commands]
    assert [re.search(r"has (\d+) fits", printed)[1] for printed in counts] == ["7", "20", "20"]


def test_every_key_is_described():
    page = (DOCS / "config.md").read_text(encoding="utf-8")
    for key in (*config.KEYS, *sweeps.KEYS, *tables.READ_KEYS, *tables.ANALYSIS_KEYS, *figures.KEYS):
        assert f"`{key}`" in page


def test_the_tutorial(tmp_path):
    def shell(commands):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "PYTHONPATH": str(DOCS.parent)}
        done = subprocess.run(
            ["bash", "-ec", commands], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    page, folder = "tutorials/experiments.md", tmp_path / "bands"
    begin, run = blocks(page, "sh")
    shell(begin)
    for block in blocks(page, "(?:python|yaml)"):
        name = block.splitlines()[0].removeprefix("# ")
        with (folder / name).open("a" if name == "Snakefile" else "w", encoding="utf-8") as file:
            file.write(block)
    shell(f"cd bands; {run} snakemake --report snakemake.html")

    fits, hardest = (
        pd.read_parquet(folder / "results/fits.parquet"),
        pd.read_csv(folder / "results/hardest.csv"),
    )
    kl = fits.fillna({"steps": 0}).pivot(index=["table", "k"], columns="steps", values="kl")
    assert kl.shape == (120, 3) and (kl[0] <= kl[300] + 1e-12).all() and kl[300].median() < kl[30].median()
    assert (fits.query("solver == 'descent'").status == "stopped").mean() > 0.5
    report = (folder / "results/report.html").read_text("utf-8")
    for shown in ("misfit", "after 300 steps of descent", "The hardest tables", hardest.table[4]):
        assert report.index(shown) < report.rindex("Solvers: bands")
    assert "gaps.png" in (folder / "snakemake.html").read_text("utf-8")
