"""Real kills, a full disk and a bad kernel cache: the same command ends the run, with the same results."""

import errno
import os
import resource
import signal
import time

import pytest

from gslfast.pipeline.output_folder import OutputFolder


@pytest.fixture(scope="module")
def config(sweep):
    return sweep(rows=8, columns=6, replicates=6000) | {"batch_seconds": 0.3}


@pytest.fixture(scope="module")
def undisturbed(new_project, config):
    project = new_project()
    project.carry_out(config | {"batch_seconds": None})
    return project.result_bytes()


def wait_for(pattern, project, process):
    while not any(project.results.glob(pattern)):
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.002)


def test_a_run_killed_at_each_stage_ends_as_an_undisturbed_one(project, config, undisturbed):
    project.configure(config)
    for moment in ("store/parameters/.partial-*", "store/measures/[!.]*", ".partial-????????*"):
        process = project.start("fits", start_new_session=True)
        wait_for(moment, project, process)
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
        process.stdout.close()
    assert "of which 0 are new" in project.snakemake("fits", jobs=16)
    assert project.result_bytes() == undisturbed
    assert not list(project.results.glob(".partial-*"))


def test_a_run_that_could_not_write_ends_as_an_undisturbed_one(project, config, undisturbed):
    project.configure(config | {"batch_seconds": None})

    def leave_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000,) * 2)

    assert "File too large" in project.snakemake("fits", succeeds=False, preexec_fn=leave_little_room)
    assert not list(project.results.rglob("*.parquet"))
    project.snakemake("fits", jobs=1)
    assert project.result_bytes() == undisturbed


def test_a_file_system_without_locks_is_noticed(project, config, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    folder = OutputFolder(project.planned_for(config))
    monkeypatch.setattr("fcntl.flock", refuse)
    assert not folder.take()


def test_two_runs_do_not_share_an_output_folder_whatever_the_users_onstart(project, config):
    project.write("Snakefile", (project.folder / "Snakefile").read_text() + "onstart:\n    print('mine')\n")
    project.configure(config)
    first = project.start("fits", start_new_session=True)
    try:
        wait_for("store/outputs.json", project, first)
        os.killpg(first.pid, signal.SIGSTOP)
        assert "another run is writing to results" in project.snakemake("fits", succeeds=False)
    finally:
        os.killpg(first.pid, signal.SIGKILL)
        first.communicate()


def test_jobs_share_an_empty_cache_and_rebuild_a_damaged_one(project, sweep):
    """At k = 0 there is little to compile."""
    cache, config = project.folder / "cache", sweep(k=0, concentration=[2, 4]) | {"batch_seconds": 0.005}
    project.environment |= {"GSLFAST_CACHE": str(cache)}
    project.configure(config)
    project.snakemake("fits")
    fresh, written = project.result_bytes(), {path: path.stat() for path in cache.glob("*.kernel")}

    damaged = min(written, key=lambda path: written[path].st_size)
    damaged.write_bytes(damaged.read_bytes()[:-100] + bytes(100))
    project.snakemake("fits", "-R", "diagnose")
    assert project.result_bytes() == fresh
    assert {path for path in written if path.read_bytes().endswith(bytes(100))} == set()
    assert {path for path in written if path.stat().st_mtime_ns != written[path].st_mtime_ns} == {damaged}
