"""Only what changed is done again, and the results never show how they were reached."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gslfast.pipeline.config import checked_config
from gslfast.pipeline.cost import fit_seconds
from gslfast.pipeline.planning.batches import MAX_BATCHES, batch_count, packed, total_seconds
from gslfast.pipeline.points import Piece

EDITS = st.fixed_dictionaries(
    {
        "name": st.sampled_from(["a", "b"]),
        "replicates": st.integers(1, 40),
        "concentration": st.lists(st.sampled_from([2, 4, 8]), min_size=1, unique=True),
        "k": st.lists(st.sampled_from([0, 1]), min_size=1, unique=True),
    }
)


@settings(max_examples=12)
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
    assert len(list(project.results.glob("store/batches/*"))) == 1
    assert not list(project.results.glob("store/fits/*"))
    assert project.carry_out(small) == 0
    assert project.result_bytes() == before
    assert project.carry_out(large) == 70


def test_a_damaged_batch_is_made_again(project, sweep):
    project.carry_out(sweep())
    before, (batch,) = project.result_bytes(), project.results.glob("store/batches/*")
    batch.write_bytes(batch.read_bytes()[:-50])
    assert project.carry_out(sweep()) == 20
    assert project.result_bytes() == before


def test_a_flipped_bit_in_a_batch_is_never_gathered(project, sweep):
    project.carry_out(sweep())
    (batch,) = project.results.glob("store/batches/*")
    content = bytearray(batch.read_bytes())
    content[content.index(project.read().kl[7].tobytes())] ^= 1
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
    pieces = [Piece(point, 5, 5 + size) for point, size in zip(points, sizes, strict=False)]
    batches = packed(pieces, count)
    for piece in pieces:
        parts = [part for batch in batches for part in batch if part.point is piece.point]
        assert [piece.start, *(part.stop for part in parts)] == [*(part.start for part in parts), piece.stop]
    assert max(map(total_seconds, batches)) <= total_seconds(pieces) / count + 0.03 + fit_seconds(points[-1])


@pytest.mark.parametrize("seconds", [10, 100, 1e4, 1e7])
@pytest.mark.parametrize("cores", [2, 64])
def test_no_job_is_a_second_long_and_none_takes_a_day(seconds, cores):
    for batch_seconds in (None, 600):
        count = batch_count(seconds, batch_seconds, cores)
        assert 3 <= seconds / count <= 4 * 3600
        assert count <= MAX_BATCHES


def test_snakemake_runs_only_the_jobs_that_an_edit_needs(project, sweep):
    package, tables = project.install_copy(), {"tables": {"t": {"example": "caith"}}}
    project.configure(sweep() | tables)
    assert project.planned()[0] == 21
    assert not project.results.exists()
    project.snakemake()
    assert project.planned() == (0, set())

    def edit(name):
        (package / name).write_text((package / name).read_text() + "\n# edited\n")

    edit("figures/sweeps.py")
    edit("figures/style.py")
    edit("families/zipf.py")
    new, rules = project.planned("fits", "figures")
    assert (new, rules) == (0, {"order", "plot", "figures"})
    edit("tables/read.py")
    assert project.planned("fits")[0] == 1
    edit("solvers/batch.py")
    assert project.planned("fits")[0] == 21

    project.configure(sweep("renamed", replicates=15) | tables)
    assert "rule solve" not in project.snakemake("fits", "--config", "keep_old_results=true")
    assert project.read().experiment.value_counts().to_dict() == {"renamed": 15, "t": 1}


def test_going_back_to_an_earlier_config_needs_no_record_of_snakemakes(project, sweep):
    for replicates in (20, 10, 20):
        project.configure(sweep(replicates=replicates))
        project.snakemake("fits", "--drop-metadata")
        assert len(project.read()) == replicates
    assert "freed 0.0 MB" in project.snakemake("prune")
    assert project.planned("fits") == (0, set())
