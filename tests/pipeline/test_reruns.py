"""Only what changed is done again, and the results never show how they were reached."""

import shutil

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gslfast.families import sample
from gslfast.pipeline.batches import assigned, packed
from gslfast.pipeline.config import checked_config
from gslfast.pipeline.cost import MAX_BATCHES, fit_seconds, seconds_of, stage_cost
from gslfast.pipeline.points import FitRange

EDITS = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["a", "b"]),
        "replicates": st.integers(1, 40),
        "concentration": st.lists(st.sampled_from([2, 4, 8]), min_size=1, unique=True),
        "k": st.lists(st.sampled_from([0, 1]), min_size=1, unique=True),
    }
)


@settings(max_examples=8)
@given(st.lists(st.tuples(EDITS, st.sampled_from([0.005, 0.02, None])), min_size=2, max_size=4))
def test_any_edits_make_only_new_fits_and_end_in_the_same_bytes(new_project, sweep, history):
    edited, done = new_project(), set()
    for edit, batch_seconds in history:
        wanted = {
            (c, k, r) for c in edit["concentration"] for k in edit["k"] for r in range(edit["replicates"])
        }
        assert edited.carry_out(sweep(**edit) | {"batch_seconds": batch_seconds}) == len(wanted - done)
        assert len(edited.read()) == len(wanted)
        done |= wanted
    direct = new_project()
    direct.carry_out(sweep(**history[-1][0]))
    assert edited.result_bytes() == direct.result_bytes()


def test_pruning_keeps_just_what_the_config_needs(project, sweep):
    large, small = sweep(k=[0, 1], replicates=50), sweep(replicates=30)
    small["sweeps"] |= sweep("overlapping", replicates=10)["sweeps"]
    project.carry_out(large | {"tables": {"t": {"example": "caith"}}})
    project.carry_out(sweep(rows=5))
    project.carry_out(small)
    before = project.result_bytes()
    project.carry_out(small, ["prune"])
    assert len(list(project.results.glob("store/measures/*"))) == 1
    assert not list(project.results.glob("store/fits/*/*"))
    assert project.carry_out(small) == 0
    assert project.result_bytes() == before
    assert project.carry_out(large) == 70


def test_a_damaged_batch_is_made_again(project, sweep):
    project.carry_out(sweep())
    before = project.result_bytes()
    for damaged, solved in (("measures", 0), ("[mp]*", 20)):
        for path in project.results.glob(f"store/{damaged}/*.parquet"):
            path.write_bytes(path.read_bytes()[:-50])
        assert project.carry_out(sweep()) == solved
        assert project.result_bytes() == before


def test_an_emptied_saved_fit_is_made_again(project):
    project.carry_out(config := {"tables": {"t": {"example": "caith"}}})
    before, (saved,) = project.result_bytes(), project.results.glob("store/fits/*/*.npz")
    saved.write_bytes(b"")
    project.planned_for(config)
    saved.unlink()  # as Snakemake does before a job
    assert project.carry_out(config) == 0
    assert project.result_bytes() == before


def test_a_flipped_bit_in_a_batch_is_never_gathered(project, sweep):
    project.carry_out(sweep())
    (batch,) = project.results.glob("store/measures/*")
    content, file = bytearray(batch.read_bytes()), pq.ParquetFile(batch)
    kl = file.metadata.row_group(0).column(file.schema.names.index("kl"))
    content[kl.data_page_offset + kl.total_compressed_size - 5] ^= 1
    batch.write_bytes(content)
    with pytest.raises(OSError, match=f"{batch.name}.*delete it"):
        project.carry_out(sweep())


def test_a_changed_file_or_option_solves_what_depends_on_it(project, sweep):
    for name in "ab":
        (project.folder / f"{name}.csv").write_text(",x,y,z\nu,1,2,3\nv,4,9,6\nw,9,1,1\n")
    config = sweep() | {"tables": {"t": {"path": "*.csv", "k": [0, 1]}}}
    assert project.carry_out(config) == 24
    (project.folder / "a.csv").touch()
    (project.folder / "b.csv").write_text(",x,y,z\nu,1,2,3\nv,4,9,6\nw,9,1,2\n")
    assert project.carry_out(config) == 2
    assert project.carry_out(config | sweep(starts=2)) == 20
    assert project.carry_out(config | sweep(threads=2)) == 0


@given(st.lists(st.integers(1, 10**7), min_size=1, max_size=6), st.integers(1, 50))
def test_batches_hold_each_fit_once_and_cost_about_the_same(sweep, sizes, count):
    points = checked_config(sweep(rows=[3, 5, 8, 13, 21, 34])).points
    wanted = [FitRange(point, 5, 5 + size) for point, size in zip(points, sizes, strict=False)]
    batches = packed(wanted, count)
    for fits in wanted:
        parts = [part for batch in batches for part in batch if part.point is fits.point]
        assert [fits.start, *(part.stop for part in parts)] == [*(part.start for part in parts), fits.stop]
    assert max(map(seconds_of, batches)) <= seconds_of(wanted) / count + 0.03 + fit_seconds(points[-1])


@pytest.mark.parametrize("replicates", [10**6, 10**10])
@pytest.mark.parametrize("batch_seconds", [None, 600])
def test_no_job_is_a_second_long_and_none_takes_a_day(sweep, replicates, batch_seconds):
    points = checked_config(sweep(rows=8, columns=6, replicates=replicates)).points
    batches = assigned(points, [], batch_seconds, cores=64)
    assert len(batches) <= MAX_BATCHES
    assert all(2 <= seconds_of(fits) <= 7 * 3600 for fits in batches.values())


def test_many_small_grid_points_share_few_batches(sweep):
    config = sweep(rows=8, columns=6, concentration={"from": 1, "to": 1000}, k=[1, 2], replicates=10)
    assert 3 * len(assigned(checked_config(config).points, [], None, cores=64)) <= 40


def test_a_vast_table_in_a_small_file_asks_for_time_by_its_shape(project):
    project.write(
        "graph.mtx", "%%MatrixMarket matrix coordinate integer general\n30000 30000 2\n1 2 1\n2 1 1\n"
    )
    (point,) = checked_config({"tables": {"t": {"path": "graph.mtx"}}}).points
    cost = stage_cost("solve", [FitRange(point, 0, 1)], 8)
    assert cost.seconds > 60 and cost.threads == 8


def test_snakemake_runs_only_the_jobs_that_an_edit_needs(project, sweep):
    package, config = project.install_copy(), sweep() | {"metrics": ["m.py"]}
    gathering = {"diagnose", "gather", "summarise", "fits"}

    def append(path, text):
        path.write_text(path.read_text("utf-8") + text, "utf-8")

    project.write("m.py", "def one(fits):\n    return fits.phi[:, 0]\n")
    project.configure(config)
    assert project.planned("fits")[0] == 20
    assert not project.results.exists()
    project.snakemake("fits")
    for path in (project.folder / "m.py", project.folder / "mine.yaml", package / "solvers" / "search.py"):
        append(path, "\n# a comment\n")
    for name in ("figures/sweeps.py", "families/zipf.py", "tables/read.py"):
        append(package / name, "\nEDITED = True\n")
    assert project.planned("fits") == (0, set())
    assert project.planned("fits", "-R", "solve") == (20, {"solve", *gathering})
    assert project.planned("fits", "-F", "--until", "sample") == (0, {"sample"})
    append(project.folder / "m.py", "def two(fits):\n    return fits.phi[:, 0]\n")
    assert project.planned("fits") == (0, gathering)
    append(package / "solvers" / "search.py", "\nEDITED = True\n")
    assert project.planned("fits") == (20, {"solve", *gathering})

    project.configure(config | sweep("renamed", replicates=15))
    assert "of which 0 are new" in project.snakemake("fits", "--config", "keep_old_results=true")
    assert project.read().groupby("experiment").two.count().to_dict() == {"renamed": 15}


def test_a_grid_grows_and_shrinks_with_nothing_kept_and_no_record_of_snakemakes(project, sweep):
    for replicates, new in ((10, 10), (20, 10), (5, 0)):
        project.configure(sweep(replicates=replicates, k=0) | {"keep": []})
        assert f"of which {new} are new" in project.snakemake("fits", "--drop-metadata")
        assert len(project.read()) == replicates
    assert {path.parent.name for path in project.results.glob("store/*/*.parquet")} == {"measures"}
    assert "freed" in project.snakemake("prune")
    assert len(list(project.results.glob("store/measures/*"))) == 1
    assert project.planned("fits")[0] == 0


def test_a_new_metric_solves_nothing_though_the_tables_are_not_kept(project, sweep):
    project.write("m.py", "def corner(fits):\n    return fits.p[:, 0, 0]\n")
    project.configure(sweep(k=0) | {"keep": "parameters"})
    project.snakemake("fits")
    assert "without --touch" in project.snakemake(
        "fits", "--touch", "--config", "metrics=m.py", succeeds=False
    )
    assert "of which 0 are new" in project.snakemake("fits", "--config", "metrics=m.py")
    assert project.read().corner.tolist() == pytest.approx(
        sample("dirichlet", (4, 3), 20, seed=1, concentration=4)[:, 0, 0]
    )
    assert not list(project.results.glob("store/tables/*"))


def test_results_of_edited_code_go_when_a_run_begins(project, sweep):
    project.write("mine/own.py", "from own_floor import LEAST\ndef weights(r, s): return LEAST + r.random(s)")
    project.write("own_floor.py", "LEAST = 1")
    config = {"sweeps": {"a": {"family": "mine/own.py", "shapes": "3x3", "k": 0}}}
    project.carry_out(config)
    project.planned_for(config)
    assert len(project.read()) == 1
    project.write("own_floor.py", "LEAST = 2")
    project.planned_for(config)
    assert not list(project.results.glob("*.parquet"))


def test_files_that_were_made_elsewhere_count_by_their_own_code(project, sweep):
    config = {"seed": 1, "sweeps": {"a": {"family": "own.py", "shapes": "3x3", "k": 0}}}
    project.configure(config)
    project.write("own.py", "def weights(r, s): return 1 + r.random(s)")
    project.snakemake("fits")
    project.write("own.py", "def weights(r, s): return 9 + r.random(s)")
    project.snakemake("fits", "--touch")
    assert "of which 0 are new" in project.snakemake("fits")

    for path in sorted(project.results.glob("store/*/*.parquet"), reverse=True):
        path.touch()  # as a run from another folder, with the first family, would leave it
    assert "of which 1 are new" in project.snakemake("fits", "--until", "solve")

    project.carry_out(config)
    project.write("m.py", "def one(fits): return [1] * len(fits)")
    shutil.rmtree(project.folder / ".snakemake")
    project.snakemake("fits", "--config", "keep_old_results=true", "metrics=m.py")
    assert project.read().one.tolist() == [1]
