"""A project folder in which tests run real Snakemake, or the same stages within their own process."""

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
from gslfast.families import load_family
from gslfast.pipeline.code import batch_code
from gslfast.pipeline.config import checked_config
from gslfast.pipeline.output_folder import OutputFolder
from gslfast.pipeline.planning import planned
from gslfast.pipeline.project import create_project
from gslfast.pipeline.store import FOLDERS
from gslfast.solvers.plugins import load_solver

PACKAGE = Path(gslfast.__file__).parent


def stage(name):
    return import_module(f"gslfast.pipeline.stages.{name}").run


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
        command, streams = [sys.executable, "-m", "snakemake", *arguments], {"stderr": subprocess.STDOUT}
        done = subprocess.run(
            command, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, **streams
        )
        assert done.returncode == 0, done.stdout.decode()
        return done.stdout.decode()

    def planned(self, *arguments):
        """The number of new fits and the rules with jobs, by a dry run."""
        printed = self.snakemake("-n", *arguments)
        new = int(re.search(r"of which ([\d,]+) are new", printed)[1].replace(",", ""))
        return new, set(re.findall(r"^(?:local)?rule (\w+):", printed, re.MULTILINE))

    def carry_out(self, config, then=()):
        """Make the missing batches and gather them, without Snakemake. Gives the number of fits solved."""
        self.plan, solved = self.planned_for(config), 0
        plan, store = self.plan, self.plan.store
        for name, batch in plan.batches.items():
            tables, parameters, measures = (store.path(stage, name) for stage in FOLDERS)
            if not measures.exists():
                stage("sample")(plan, name, tables)
                if not parameters.exists():
                    stage("solve")(plan, name, tables, parameters)
                    solved += sum(each.size for each in batch.fits)
                stage("diagnose")(plan, name, measures, store.folder / "fits" / name, parameters, tables)
        stage("gather")(plan, self.results / "fits.parquet", store.folder / "index.parquet")
        names = ("summary", "timings", "scores", "store/histograms")
        stage("summarise")(plan, *(self.results / f"{name}.parquet" for name in names))
        for name in plan.analyses:
            stage("analyse")(plan, name, store.folder / "analyses" / f"{name}.json")
        for name in then:
            stage(name)(plan)
        return solved

    def planned_for(self, config):
        for cached in (load_family, load_solver, batch_code):
            cached.cache_clear()
        plan, _ = planned(checked_config({"output": str(self.results)} | config), cores=2)
        folder = OutputFolder(plan)
        folder.check()
        folder.remove_stale()
        return plan

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def read(self, name="fits"):
        return pd.read_parquet(self.results / f"{name}.parquet")

    def result_bytes(self):
        return [(self.results / f"{name}.parquet").read_bytes() for name in ("fits", "summary", "scores")]

    def install_copy(self):
        """Run on a copy of gslfast, laid out as a wheel lays it out, that a test may edit."""
        copy = self.folder / "site" / "gslfast"
        shutil.copytree(PACKAGE, copy)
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
