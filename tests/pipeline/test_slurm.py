"""The SLURM profile, on a real one-node SLURM that the test starts."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

QUICK_POLLS = ("--slurm-init-seconds-before-status-checks", "1", "--slurm-no-account", "--latency-wait", "5")


@pytest.fixture
def slurm(data_folder):
    """The environment in which the cluster's commands work."""
    script = data_folder / "slurm" / "slurm-up.sh"
    if not (script.exists() and shutil.which("sbatch") and os.geteuid() == 0):
        pytest.skip("starting SLURM needs its packages, root and slurm/slurm-up.sh in GSLFAST_DATA")
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:
        started = subprocess.run([script, "start", folder], capture_output=True, text=True)
        if started.returncode:
            pytest.skip(f"SLURM does not start here: {started.stderr}")
        try:
            yield {"SLURM_CONF": f"{folder}/slurm.conf", "PATH": f"{folder}/bin:{os.environ['PATH']}"}
        finally:
            subprocess.run([script, "stop", folder], check=True)


def test_a_cluster_gives_the_local_results_though_a_job_is_cancelled(slurm, project, new_project):
    project.write("t.csv", ",x,y,z\nu,1,2,3\nv,4,9,6\nw,9,1,1\n")
    config = {"seed": 1, "tables": {"it's é": {"path": "t.csv"}}}
    local = new_project()
    local.carry_out(config)

    def ask(*command):
        return subprocess.run(command, env=project.environment, capture_output=True, text=True).stdout.split()

    project.environment |= slurm
    project.configure(config)
    arguments = ("fits", "--profile", "profiles/slurm", *QUICK_POLLS)
    with (project.folder / "printed").open("w") as printed:
        process = project.start(*arguments, jobs=4, stdout=printed)
    try:
        while not (running := ask("squeue", "--noheader", "--states=RUNNING", "--format=%i")):
            assert process.poll() is None, (project.folder / "printed").read_text()
            time.sleep(0.1)
        ask("scancel", running[0])
        (project.folder / "mine.yaml").rename("renamed.yaml")
        assert process.wait(timeout=300) == 0, (project.folder / "printed").read_text()
    finally:
        process.kill()

    assert project.result_bytes() == local.result_bytes()
    log = Path(slurm["SLURM_CONF"]).with_name("jobs.log").read_text().splitlines()
    jobs = [dict(word.split("=", 1) for word in line.split() if "=" in word) for line in log]
    assert sorted(job["JobState"] for job in jobs) == ["CANCELLED"] + ["COMPLETED"] * 5
    assert int(jobs[1]["TimeLimit"]) == 2 * int(jobs[0]["TimeLimit"])
