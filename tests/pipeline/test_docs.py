"""The examples and the names in the pipeline's pages, and its tutorial."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import yaml

from gslfast.common.options import Options
from gslfast.pipeline.config import Config, checked_config
from gslfast.pipeline.config.experiments import Sweep, TableEntry
from gslfast.pipeline.config.figures import FigureEntry
from gslfast.pipeline.config.reading import read_yaml
from gslfast.pipeline.stages import MODULES

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_example_configs_are_valid(project):
    project.write("banded.py", blocks("config.md", "python")[0])
    project.write("mine/descent.py", "def solve(p, k, rng, rate): ...")
    race = f"sweeps:\n  a:\n    family: uniform\n    rows: 3\n    {blocks('config.md', 'text')[0]}"
    counts = []
    for text in (*blocks("config.md", "yaml"), race):
        project.configure(text)
        counts.append(len(checked_config(read_yaml(project.folder / "config.yaml")).points))
    assert counts == [26, 4, 6]


def test_the_example_of_loading_runs(tmp_path, monkeypatch, capsys):
    (tmp_path / "results").symlink_to(Path(__file__).with_name("stored") / "format_3")
    monkeypatch.chdir(tmp_path)
    exec(blocks("results.md", "python")[0], {})
    assert len(capsys.readouterr().out.splitlines()) > 5


def test_the_commands_are_ones_that_snakemake_takes(project, sweep):
    project.write("mine.yaml", yaml.safe_dump(sweep()))
    for line in (blocks("config.md", "sh")[0].splitlines()[-1], blocks("clusters.md", "sh")[0]):
        assert "has 20 fits" in project.snakemake(*shlex.split(line, comments=True)[1:], "-n")


def test_every_key_and_rule_is_described():
    page = (DOCS / "config.md").read_text(encoding="utf-8")
    keys = {key for model in (Config, Sweep, TableEntry, FigureEntry) for key in model.model_fields}
    assert [
        key for key in keys - Options.model_fields.keys() | MODULES.keys() if f"`{key}`" not in page
    ] == []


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

    summary = pd.read_parquet(folder / "results/summary.parquet")
    best = summary.groupby(["width", "solver"]).excess_kl_median.min().unstack()
    assert len(summary) == 10 and not summary.failed.any()
    assert (best.gsl < 1e-12).all()
    assert 100 * best.momentum[3] < best.descent[3]
    assert 1e-4 < best.momentum[1] < best.descent[1]
    hardest = pd.read_csv(folder / "results/hardest.csv")
    report = (folder / "results/report.html").read_text("utf-8")
    for shown in ("misfit", "after 300 steps of descent", "The hardest tables", hardest.table[4]):
        assert report.index(shown) < report.rindex("Convergence: bands")
    assert report.rindex("Convergence: bands") > report.rindex("Solvers: bands")
    assert not re.search(r'(src|href)="(?!data:|#)', report)
    assert set(re.findall(r'href="#(.*?)"', report)) <= set(re.findall(r'id="(.*?)"', report))
    assert all(
        name in (folder / "snakemake.html").read_text("utf-8")
        for name in ("gaps.png", "convergence_bands.png")
    )
