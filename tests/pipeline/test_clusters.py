"""What jobs ask of a cluster, and the SLURM profile on a real one-node SLURM that the test starts."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from gslfast.pipeline.console import time_left
from gslfast.pipeline.cost import Cost
from gslfast.pipeline.plan import Job

PROFILE = ("--profile", "profiles/slurm")
QUICK_POLLS = ("--slurm-init-seconds-before-status-checks", "1", "--slurm-no-account", "--latency-wait", "5")
TABLE = ",x,y,z\nu,1,2,3\nv,4,9,6\nw,9,1,1\n"
# A small file that declares a vast table, which is estimated to need much memory and many threads.
VAST = "%%MatrixMarket matrix coordinate integer general\n{0} {0} 2\n1 2 1\n2 1 1\n"


def requests(project, rule, *arguments):
    printed = project.snakemake("-n", "fits", *arguments, jobs=16)
    lines = re.findall(rf"rule {rule}:\n(?:.+\n)*? +resources: (.*)", printed)
    return [dict(each.split("=", 1) for each in line.split(", ")) for line in lines]


def test_a_job_asks_for_the_larger_of_the_default_and_the_estimate(project, sweep):
    project.write("vast.mtx", VAST.format(1_500_000))
    project.configure(sweep() | {"tables": {"t": {"path": "vast.mtx", "max_seconds": 100}}})
    defaults = ["--default-resources", "mem_mb=2000*attempt", "mem_mb_per_cpu=1000", "runtime=6"]
    small, vast = sorted(requests(project, "solve", *defaults), key=lambda each: int(each["mem_mb"]))
    assert (small["mem_mb"], small["mem_mb_per_cpu"], small["runtime"]) == ("2000", "1000", "6")
    assert int(vast["mem_mb"]) == int(vast["mem_mb_per_cpu"]) > 3000 and int(vast["runtime"]) > 6
    assert {
        each["runtime"] for each in requests(project, "solve", "--set-resources", "solve:runtime=77")
    } == {"77"}


@pytest.mark.parametrize(
    ("expression", "attempt", "megabytes"), [("2000*attempt", "3", "8000"), ("2000*attempt**3", "2", "16000")]
)
def test_a_retry_doubles_the_memory_unless_the_default_grows_faster(
    project, sweep, expression, attempt, megabytes
):
    project.configure(sweep())
    [asked] = requests(project, "solve", "--attempt", attempt, "--default-resources", f"mem_mb={expression}")
    assert asked["mem_mb"] == megabytes


def test_the_profiles_batch_length_survives_other_settings(project, sweep):
    project.configure(sweep(rows=8, columns=6, replicates=10**7))
    seconds = sum(job.cost.seconds for job in project.planner().plan.jobs["solve"].values())
    assert len(requests(project, "solve", *PROFILE, "--config", "seed=2")) == pytest.approx(
        seconds / 600, abs=1
    )


def test_the_time_left_follows_the_pace_of_each_kind_of_job():
    def job(rule, seconds, solver=None):
        return Job("", f"logs/{rule}/a.log", Cost(seconds, own_solver=solver))

    slow, waiting = job("solve", 10, "mine.py"), job("solve", 30, "mine.py")
    assert not time_left([(slow, 0, 0), (waiting, 0, 0)], 1)[2], "nothing is known of a user's solver yet"
    share, seconds, is_known = time_left([(slow, 0.1, 50), (waiting, 0, 0), (job("gather", 5), 0, 0)], 1)
    assert (
        is_known
        and seconds == pytest.approx(450 + 1500 + 5, rel=1e-3)
        and share == pytest.approx(50 / 2005, rel=1e-3)
    )


class Cluster:
    def __init__(self, folder, project):
        self.folder = Path(folder)
        self.project = project
        project.environment |= {
            "SLURM_CONF": f"{folder}/slurm.conf",
            "PATH": f"{folder}/bin:{os.environ['PATH']}",
        }

    def ask(self, *command):
        return subprocess.run(
            command, env=self.project.environment, capture_output=True, text=True
        ).stdout.split()

    def start(self, *arguments):
        with (self.project.folder / "printed").open("a") as printed:
            return self.project.start(
                *arguments, *PROFILE, *QUICK_POLLS, jobs=4, stdout=printed, start_new_session=True
            )

    def wait_for_jobs(self, process, state):
        while not (found := self.ask("squeue", "--noheader", f"--states={state}", "--format=%i")):
            assert process.poll() is None, (self.project.folder / "printed").read_text()
            time.sleep(0.1)
        return found

    def finish(self, process):
        try:
            assert process.wait(timeout=400) == 0, (self.project.folder / "printed").read_text()
        finally:
            process.kill()

    def ended_jobs(self):
        lines = (self.folder / "jobs.log").read_text().splitlines()
        return [dict(word.split("=", 1) for word in line.split() if "=" in word) for line in lines]


@pytest.fixture
def cluster(data_folder, project):
    script = data_folder / "slurm" / "slurm-up.sh"
    if not (script.exists() and shutil.which("sbatch") and os.geteuid() == 0):
        pytest.skip("starting SLURM needs its packages, root and slurm/slurm-up.sh in GSLFAST_DATA")
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:
        started = subprocess.run([script, "start", folder], capture_output=True, text=True)
        if started.returncode:
            pytest.skip(f"SLURM does not start here: {started.stderr}")
        try:
            yield Cluster(folder, project)
        finally:
            subprocess.run([script, "stop", folder], check=True)


@pytest.mark.slow
def test_a_cluster_gives_the_local_results_after_a_kill_a_cancelled_job_and_an_edit(
    cluster, project, new_project
):
    config = {"seed": 1, "tables": {"it's é": {"path": "t.csv"}}}
    local = new_project()
    local.write("t.csv", TABLE)
    local.configure(config)
    local.snakemake("fits")
    project.write("run/t.csv", TABLE)
    project.write("Snakefile", 'workdir: "run"\n' + (project.folder / "Snakefile").read_text())
    project.results = project.folder / "run" / "results"
    project.configure(config)

    # The first run is killed while its job is held in the queue.
    cluster.ask("scontrol", "update", "PartitionName=main", "State=DOWN")
    killed = cluster.start("fits")
    [old] = cluster.wait_for_jobs(killed, "PENDING")
    cluster.ask("scontrol", "hold", old)
    os.killpg(killed.pid, signal.SIGHUP)
    killed.wait()
    cluster.ask("scontrol", "update", "PartitionName=main", "State=UP")

    process = cluster.start("fits")
    cluster.ask("scancel", cluster.wait_for_jobs(process, "RUNNING")[0])
    project.configure({"seed": 2, "tables": {"other": {"path": "missing.csv"}}})
    cluster.finish(process)
    assert project.result_bytes() == local.result_bytes()
    jobs = cluster.ended_jobs()
    assert sorted(job["JobState"] for job in jobs) == ["CANCELLED"] + ["COMPLETED"] * 5
    assert int(jobs[1]["TimeLimit"]) == 2 * int(jobs[0]["TimeLimit"])

    project.configure(config)
    dates = {path: path.stat().st_mtime_ns for path in project.results.rglob("*.parquet")}
    cluster.ask("scontrol", "release", old)
    while cluster.ask("squeue", "--noheader"):
        time.sleep(0.2)
    assert len(cluster.ended_jobs()) == 7
    assert {path: path.stat().st_mtime_ns for path in project.results.rglob("*.parquet")} == dates
    assert project.dry_run("fits") == (0, set())


@pytest.mark.slow
def test_each_task_of_an_array_gets_enough_memory_and_only_its_own_cpus(cluster, project):
    """The larger table would use eight threads, but is given one CPU of a node that binds no cores."""
    for name, side in (("a", 100_000), ("b", 400_000)):
        project.write(f"{name}.mtx", VAST.format(side))
    project.configure({"tables": {"t": {"path": "?.mtx"}}})
    needed = max(job.cost.mem_mb(0) for job in project.planner().plan.jobs["solve"].values())
    project.snakemake("fits", "--until", "sample")  # only jobs that are ready together become an array
    arguments = [
        "--until",
        "solve",
        "--slurm-array-jobs",
        "solve",
        "--cores",
        "1",
        "--default-resources",
        "mem_mb=100",
    ]
    cluster.finish(cluster.start("fits", *arguments))
    tasks = [job for job in cluster.ended_jobs() if "ArrayTaskId" in job]
    assert len(tasks) == 2 and all(
        int(re.search(r"mem=(\d+)M", job["Tres"])[1]) >= needed > 1000 for job in tasks
    )
    assert [
        path.read_text().count("solve on 1 thread") for path in project.results.glob("logs/solve/*.log")
    ] == [1, 1]
