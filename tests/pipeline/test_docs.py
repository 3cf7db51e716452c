"""The examples and the names in docs/config.md and docs/results.md."""

import re
import shlex
from pathlib import Path

import yaml

from gslfast.pipeline import config
from gslfast.pipeline.config import sweeps, tables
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
    for name in (column for table in ("fits", "summary", "scores") for column in project.read(table)):
        assert "`" + re.sub(r".*(_q\d+|_median)$", r"NAME\1", name) + "`" in page


def test_the_commands_are_ones_that_snakemake_takes(project, sweep):
    project.configure(sweep())
    (project.folder / "config.yaml").write_text(yaml.safe_dump(sweep(replicates=7)))
    commands = blocks("config.md", "sh")[0].splitlines()[::2] + blocks("clusters.md", "sh")
    counts = [project.command(*shlex.split(line, comments=True)[1:], "-n") for line in commands]
    assert [re.search(r"has (\d+) fits", printed)[1] for printed in counts] == ["7", "20", "20"]


def test_every_key_is_described():
    page = (DOCS / "config.md").read_text(encoding="utf-8")
    for key in (*config._KEYS, *sweeps._KEYS, *tables._READ_KEYS, *tables._ANALYSIS_KEYS):
        assert f"`{key}`" in page
