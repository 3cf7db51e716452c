"""Real kills, a full disk and a bad kernel cache: the same command ends the run, with the same results."""

import os
import resource
import signal
import time

import pytest


@pytest.fixture(scope="module")
def config(sweep):
    return sweep(rows=8, columns=6, replicates=6000) | {"batch_seconds": 0.7}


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
    for moment in ("store/orders/*", "store/batches/.partial-*", "store/batches/[!.]*", ".partial-*"):
        process = project.start("fits", start_new_session=True)
        wait_for(moment, project, process)
        os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() == -signal.SIGKILL
        process.stdout.close()
    assert "of which 0 are new" in project.snakemake("fits", jobs=16)
    assert project.result_bytes() == undisturbed
    assert not list(project.results.glob(".partial-*"))


def test_a_run_that_could_not_write_ends_as_an_undisturbed_one(project, config, undisturbed):
    project.configure(config)

    def leave_room_for_batches_but_not_for_the_whole():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(undisturbed[0]) * 3 // 4,) * 2)

    printed = project.snakemake(
        "fits", succeeds=False, preexec_fn=leave_room_for_batches_but_not_for_the_whole
    )
    assert "File too large" in printed
    assert not (project.results / "fits.parquet").exists()
    assert "of which 0 are new" in project.snakemake("fits", jobs=1)
    assert project.result_bytes() == undisturbed


def test_two_runs_do_not_share_an_output_folder(project, config):
    project.configure(config)
    first = project.start("fits", start_new_session=True)
    try:
        wait_for("store/config.json", project, first)
        os.killpg(first.pid, signal.SIGSTOP)
        assert "another run is writing to results" in project.snakemake("fits", succeeds=False)
    finally:
        os.killpg(first.pid, signal.SIGKILL)
        first.communicate()


def test_jobs_share_an_empty_cache_and_rebuild_a_damaged_one(project):
    """Users' tables have no job that compiles ahead, so these three meet the empty cache together."""
    package, cache = project.install_copy(), project.folder / "cache"
    installed = set(package.rglob("*"))
    for path in installed:
        path.chmod(0o555)
    project.environment |= {"GSLFAST_CACHE": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    tables = {"tables": {"t": {"example": ["caith", "hair_eye", "mental_health"]}}, "batch_seconds": 0.05}
    project.configure(tables)
    assert project.snakemake("fits", jobs=3).count("rule solve:") == 3
    fresh, written = project.read().kl.tolist(), {path: path.stat() for path in cache.glob("*.kernel")}

    damaged = min(written, key=lambda path: written[path].st_size)
    damaged.write_bytes(damaged.read_bytes()[:-100] + bytes(100))
    spoilt = damaged.read_bytes()
    project.configure(tables | {"output": "again"})
    project.results = project.folder / "again"
    project.snakemake("fits", jobs=3)
    assert project.read().kl.tolist() == fresh
    assert damaged.read_bytes() != spoilt
    assert {
        path for path in cache.glob("*.kernel") if path.stat().st_mtime_ns != written[path].st_mtime_ns
    } == {damaged}
    assert set(package.rglob("*")) == installed
