"""A project folder in which tests run real Snakemake, or the same orders within their own process."""

import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import yaml

import gslfast
from gslfast.pipeline.config import checked_config
from gslfast.pipeline.project import create_project
from gslfast.pipeline.run import Run

PACKAGE = Path(gslfast.__file__).parent


class Project:
    def __init__(self, folder):
        create_project(folder)
        self.folder, self.results = folder, folder / "results"
        self.environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}

    def configure(self, config):
        text = config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False)
        (self.folder / "mine.yaml").write_text(text, encoding="utf-8")

    def start(self, *arguments, jobs=2, **popen):
        command = [
            sys.executable,
            "-m",
            "snakemake",
            *arguments,
            "-j",
            str(jobs),
            "--configfile",
            "mine.yaml",
        ]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **streams | popen)

    def snakemake(self, *arguments, succeeds=True, **keywords):
        """What Snakemake printed."""
        process = self.start(*arguments, **keywords)
        printed = process.communicate()[0]
        assert (process.returncode == 0) == succeeds, printed
        return printed

    def command(self, *arguments):
        """What Snakemake printed, given these arguments and no others."""
        command = [sys.executable, "-m", "snakemake", *arguments]
        return subprocess.check_output(command, env=self.environment, stderr=subprocess.STDOUT, text=True)

    def planned(self, *arguments):
        """The number of new fits and the rules with jobs, by a dry run."""
        printed = self.snakemake("-n", *arguments)
        new = int(re.search(r"of which ([\d,]+) are new", printed)[1].replace(",", ""))
        return new, set(re.findall(r"^(?:local)?rule (\w+):", printed, re.MULTILINE))

    def carry_out(self, config, steps=("solve", "gather", "diagnose")):
        """Run these steps without Snakemake, which is many times quicker. Gives the number of fits made."""
        run = Run(checked_config({"output": str(self.results)} | config))
        for order in (order for step in steps for order in run.orders(step)):
            step = import_module(f"gslfast.pipeline.steps.{order.step}")
            step.run(order.task | {"name": order.name, "threads": 1, "outputs": order.outputs}, self.results)
        return sum(piece.stop - piece.start for piece in run.pieces)

    def read(self, name="fits"):
        return pd.read_parquet(self.results / f"{name}.parquet")

    def result_bytes(self):
        return [(self.results / f"{name}.parquet").read_bytes() for name in ("fits", "summary", "scores")]

    def install_copy(self):
        """Run on a copy of gslfast, laid out as a wheel lays it out, that a test may edit."""
        copy = self.folder / "site" / "gslfast"
        shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("workflow", "profiles"):
            shutil.copytree(PACKAGE.parent / name, copy / "project" / name)
        for name in ("Snakefile", "config.yaml"):
            shutil.copy(PACKAGE.parent / name, copy / "project")
        self.environment["PYTHONPATH"] = str(copy.parent)
        return copy


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    return lambda name="project": Project(tmp_path_factory.mktemp("pipeline") / name)


@pytest.fixture
def project(new_project, monkeypatch):
    made = new_project()
    monkeypatch.chdir(made.folder)
    return made


@pytest.fixture(scope="session")
def sweep():
    """A small config of one sweep, with these keys changed."""
    keys = {"family": "dirichlet", "concentration": 4, "rows": 4, "columns": 3, "replicates": 20, "k": 1}
    return lambda name="a", **changes: {"seed": 1, "sweeps": {name: keys | changes}}
