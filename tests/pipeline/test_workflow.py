"""The workflow among a user's files, rules and mistakes, through Snakemake."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from gslfast.common.errors import InputError
from gslfast.common.files import atomic_path
from gslfast.pipeline.project import create_project, snakefile

WAITS = """import os, time, numpy as np
def solve(p, k, rng):
    while not os.path.exists("go"):
        time.sleep(0.01)
    return np.zeros((4, k)), np.zeros((3, k)), np.log(p.sum(1)), np.log(p.sum(0))
"""
DIES_WRITING = """import os, socket, sys
from gslfast.common.files import atomic_path
socket.gethostname = lambda: sys.argv[2]
with atomic_path(sys.argv[1]) as scratch:
    scratch.write_text("half")
    print(scratch, flush=True)
    os._exit(0)
"""


def test_a_users_file_in_the_way_is_named_and_left_alone(project, sweep):
    project.configure(sweep() | {"output": "."})
    for name in ("report.html", "figures/scores.png", "store/index.parquet", "logs/gather.log"):
        project.write(name, "mine")
    before = project.snapshot()
    printed = project.snakemake("fits", succeeds=False)
    assert (
        "index.parquet was not written by gslfast" in printed and "figures/scores.png, report.html" in printed
    )
    assert project.snapshot() == before


def test_a_run_under_way_keeps_out_a_second_and_spares_a_file_that_appears(project, sweep):
    project.write("Snakefile", (project.folder / "Snakefile").read_text() + "onstart:\n    print('mine')\n")
    project.write("waits.py", WAITS)
    project.configure(sweep(solver="waits.py", replicates=1))
    first = project.start("fits", start_new_session=True)
    try:
        while not any(project.results.glob("logs/solve/*.log")):
            assert first.poll() is None
            time.sleep(0.05)
        assert "another run is writing to results" in project.snakemake("fits", succeeds=False)
        project.write("results/fits.parquet", "mine")
        project.write("go", "")
        printed = first.communicate()[0]
    finally:
        if first.poll() is None:
            os.killpg(first.pid, signal.SIGKILL)
    assert first.returncode and "fits.parquet was not written by gslfast" in printed
    assert (project.results / "fits.parquet").read_text() == "mine"


@pytest.mark.parametrize(("target", "folder"), [("fits", ".gslfast"), ("prune", "store/parameters")])
def test_a_run_removes_only_the_partial_file_of_a_dead_job_on_this_machine(project, sweep, target, folder):
    def left_by_a_job_on(host):
        command = [sys.executable, "-c", DIES_WRITING, path, host]
        return Path(subprocess.check_output(command, env=project.environment, text=True).strip())

    project.configure(sweep(k=0))
    path = project.results / folder / "file"
    dead = left_by_a_job_on(socket.gethostname())
    remote = left_by_a_job_on("another-node")
    with atomic_path(path) as live:
        live.write_text("half")
        assert dead.exists()
        project.snakemake(target)
        assert (dead.exists(), remote.exists(), live.exists()) == (False, True, True)


def test_a_broken_study_and_a_malformed_file_are_one_line_each(project):
    project.write("own.py", "def run(settings, lab):\n    return 1 / 0\ndef draw(frame, figure): ...")
    project.configure({"studies": ["own.py"]})
    printed = project.snakemake("claims", "results/studies/own.parquet", succeeds=False)
    assert "gslfast: error: own.py, line 2: ZeroDivisionError" in printed
    assert len([line for line in printed.splitlines() if "left" not in line]) <= 8, printed

    project.write("table.csv", 'a,b\n1,"2\n')
    project.configure(
        {"studies": [{"lemma_3": {"replicates": 1, "k": 1}}], "figures": {"table": "table.csv"}}
    )
    printed = project.snakemake(succeeds=False)
    assert "gslfast: error: figures.table: cannot read table.csv" in printed
    assert len([line for line in printed.splitlines() if "left" not in line]) <= 8, printed


def test_a_mistake_is_one_message_before_any_job(project, sweep):
    project.configure(sweep(replicats=3))
    printed = project.snakemake(succeeds=False)
    assert "sweeps.a.replicats: unknown key; did you mean 'replicates'? (config.yaml, line" in printed
    assert len(printed.splitlines()) < 6 and not project.results.exists()


def test_an_output_that_cannot_be_written_is_one_line(project, sweep):
    project.configure(sweep() | {"output": "config.yaml/results"})
    printed = project.snakemake(succeeds=False)
    assert "cannot write to config.yaml/results" in printed and "Traceback" not in printed


def test_a_configfile_line_and_a_directory_choose_the_config(project, sweep):
    project.write("elsewhere/config.yaml", yaml.safe_dump(sweep(replicates=7)))
    assert "has 7 fits" in project.snakemake("-n", "--directory", "elsewhere")
    project.write("mine.yaml", yaml.safe_dump(sweep()))
    project.write("Snakefile", 'configfile: "mine.yaml"\n' + (project.folder / "Snakefile").read_text())
    assert "has 20 fits" in project.snakemake("-n")
    assert not project.results.exists()


def test_another_workflow_can_load_ours_as_a_module_and_add_a_rule_for_each_batch(project, sweep):
    (project.folder / "profiles" / "default" / "config.yaml").write_text("keep-going: false\n")
    (project.folder / "Snakefile").write_text(
        "import gslfast\nconfigfile: 'config.yaml'\n"
        "module rc:\n    snakefile: gslfast.snakefile()\n    config: config['rc']\n"
        "use rule * from rc as rc_*\n"
        "rule each:\n    input: rc.TABLES, rc.PARAMETERS, rc.MEASURES\n    output: touch('seen/{batch}')\n"
        "rule plot:\n    input: rules.rc_gather.output.fits, expand('seen/{batch}', batch=rc.RUN.batches)\n"
    )
    project.configure({"unrelated": 1, "rc": sweep(samples="1e3", k=0)})
    project.snakemake("plot")
    assert project.read().samples.tolist() == [1000] * 20
    assert len(list(project.folder.glob("seen/*"))) == 1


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
