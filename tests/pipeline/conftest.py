"""A project folder in which tests run real Snakemake."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

import gslfast
from gslfast.common import user_code
from gslfast.pipeline.config import checked_config
from gslfast.pipeline.planning import Planner
from gslfast.pipeline.project import create_project

PACKAGE = Path(gslfast.__file__).parent


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.results = folder / "results"
        self.environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent)}
        self.printed = ""

    def configure(self, config):
        self.write(
            "config.yaml", config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False)
        )

    def start(self, *arguments, jobs=2, **popen):
        command = [sys.executable, "-m", "snakemake", *arguments, "-j", str(jobs)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **streams | popen)

    def snakemake(self, *arguments, succeeds=True, **keywords):
        """Run Snakemake, and return what it printed."""
        process = self.start(*arguments, **keywords)
        self.printed = process.communicate()[0]
        assert succeeds is None or (process.returncode == 0) == succeeds, self.printed
        return self.printed

    def dry_run(self, *arguments):
        """Return the number of new fits and the rules with jobs."""
        printed = self.snakemake("-n", *arguments)
        new = int(re.search(r"of which ([\d,]+) are new", printed)[1].replace(",", ""))
        return new, set(re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):", printed, re.MULTILINE))

    def planner(self, config=None, cores=2):
        """Plan a config, or the project's, as a new process in the current folder would."""
        user_code._user_file.cache_clear()
        config = config or yaml.safe_load((self.folder / "config.yaml").read_text("utf-8"))
        return Planner(checked_config(config), config, cores)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def edit(self, name, old, new):
        text = (self.folder / name).read_text("utf-8")
        assert old in text
        self.write(name, text.replace(old, new))

    def read(self, name="fits"):
        return pd.read_parquet(self.results / f"{name}.parquet")

    def result_bytes(self):
        return [(self.results / f"{name}.parquet").read_bytes() for name in ("fits", "summary", "scores")]

    def snapshot(self):
        """Return the content and the date of everything outside .snakemake/."""
        paths = [path for path in self.folder.rglob("*") if ".snakemake" not in path.parts]
        return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}

    def copy(self, folder):
        shutil.copytree(self.folder, folder, symlinks=True)
        copied = Project(folder)
        copied.results = folder / self.results.relative_to(self.folder)
        return copied


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    def make(name="project"):
        folder = tmp_path_factory.mktemp("pipeline") / name
        create_project(folder)
        return Project(folder)

    return make


@pytest.fixture
def project(new_project, monkeypatch):
    made = new_project()
    monkeypatch.chdir(made.folder)
    return made


@pytest.fixture
def copy_of(tmp_path, monkeypatch):
    """Copy a finished project that tests share, and enter the copy."""

    def enter(finished):
        copied = finished.copy(tmp_path / "copy")
        monkeypatch.chdir(copied.folder)
        return copied

    return enter


@pytest.fixture(scope="session")
def sweep():
    """Make a small config of one sweep, with these keys changed."""
    keys = {"family": "dirichlet", "concentration": 4, "rows": 4, "columns": 3, "replicates": 20, "k": 1}
    return lambda name="a", **changes: {"seed": 1, "sweeps": {name: keys | changes}}
