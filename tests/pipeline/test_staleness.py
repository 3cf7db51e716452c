"""A result depends on all that made it, and on nothing else."""

import ast
import os
import py_compile
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import platformdirs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gslfast
from gslfast.common import sources
from gslfast.common.user_code import UseRecord
from gslfast.pipeline.batches import packed
from gslfast.pipeline.config import checked_config
from gslfast.pipeline.cost import MAX_BATCHES, seconds_of
from gslfast.pipeline.points import FitRange

FILES = {
    "mine/family.py": """
import numpy as np
import pkg.sub
from . import beside
def weights(rng, shape):
    return pkg.FLOOR + beside.FLOOR + np.loadtxt("floor.txt") + rng.random(shape)
""",
    "mine/beside.py": "FLOOR = 1",
    "mine/pkg/__init__.py": "FLOOR = 1",
    "mine/pkg/sub.py": "from .deeper import NOTHING",
    "mine/pkg/deeper.py": "NOTHING = 0",
    "floor.txt": "1",
    "mine/solver.py": """
import glob, importlib, sys
import numpy as np, pyarrow.parquet
def solve(p, k, rng):
    sys.path.append("elsewhere")
    size = importlib.import_module("late").SIZE + len(glob.glob("starts/*"))
    size += pyarrow.parquet.read_table("weights.parquet")["w"][0].as_py()
    with open("calls.txt", "a") as calls:
        calls.write("x")
    return np.full((3, k), size) * [[0], [1], [2]], np.eye(3, k), np.log(p.sum(1)), np.log(p.sum(0))
""",
    "elsewhere/late.py": "SIZE = 1",
    "starts/a": "",
    "mine/broken.py": "def solve(p, k, rng):\n    import not_yet_written",
    "one/m.py": "from utils import VALUE\ndef one(fits):\n    return [VALUE] * len(fits)",
    "one/utils/__init__.py": "VALUE = 1",
    "two/m.py": "def two(fits):\n    from utils import VALUE\n    return [VALUE] * len(fits)",
    "two/utils/__init__.py": "VALUE = 2",
    "figure.py": "def draw(fits, figure):\n    figure.suptitle(open('title.txt').read())",
    "title.txt": "A title",
    "study.py": """'''A study'''
import pandas as pd
from gslfast.studies import Check
def run(settings, lab):
    return pd.DataFrame({"x": [float(open("x.txt").read()) + lab.sample("band.py", (2, 2), 1).sum()]})
def check(frame):
    return [Check("x", frame.x, tolerance=5)]
def draw(frame, figure):
    figure.subplots().plot(frame.x, color="C0")
""",
    "x.txt": "1",
    "band.py": "def weights(rng, shape):\n    return 1 + rng.random(shape)",
    "a.csv": ",x,y,z\nu,1,2,3\nv,4,9,6\nw,9,1,1\n",
    "b.csv": ",x,y,z\nu,1,2,3\nv,4,9,6\nw,9,1,2\n",
}
CONFIG = """
seed: 1
sweeps:
  plain: {family: uniform, shapes: 3x3, replicates: 4, k: 0}
  family: {family: mine/family.py, shapes: 3x3, replicates: 8, k: 0}
  solver: {family: uniform, shapes: 3x3, replicates: 16, solver: mine/solver.py}
  broken: {family: uniform, shapes: 3x3, replicates: 32, solver: mine/broken.py}
tables:
  t: {path: "?.csv", k: 0}
metrics: [one/m.py, two/m.py]
figures: {own: figure.py}
studies: [study.py]
"""


@pytest.fixture(scope="module")
def finished(new_project):
    project = new_project()
    for name, text in FILES.items():
        project.write(name, text)
    pd.DataFrame({"w": [1.0]}).to_parquet(project.folder / "weights.parquet")
    project.configure(CONFIG)
    project.snakemake()
    return project


def new_work(project):
    """Count the fits that have no batch yet, and name the rules that have a job file yet to be written."""
    plan = project.planner().plan
    new = {
        rule: [job for job in jobs.values() if not os.path.exists(job.file)]
        for rule, jobs in plan.jobs.items()
    }
    rules = {rule for rule in new if new[rule]}
    if not all(map(os.path.exists, plan.stored)):
        rules.add("diagnose")
    return sum(job.cost.new_fits for job in new["solve"]), rules


def test_each_metric_has_the_package_beside_it_and_no_bytecode_is_left(finished):
    assert finished.read()[["one", "two"]].mean().tolist() == [1, 2]
    assert not list(finished.folder.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("file", "old", "new", "fits"),
    [
        ("floor.txt", "1", "2", 8),
        ("mine/pkg/__init__.py", "1", "2", 8),
        ("mine/pkg/deeper.py", "0", "1", 8),
        ("mine/beside.py", "1", "2", 8),
        ("mine/family.py", "+ rng", "+ 2 * rng", 8),
        ("elsewhere/late.py", "1", "2", 16),
        ("mine/solver.py", "[2]", "[3]", 16),
        ("b.csv", "1,2\n", "1,3\n", 1),
        ("config.yaml", "replicates: 4", "replicates: 7", 3),
        ("config.yaml", "replicates: 4", "replicates: 4, starts: 2", 4),
        ("config.yaml", "replicates: 4", "replicates: 2, threads: 2", 0),
        ("config.yaml", "plain:", "renamed:", 0),
        ("one/utils/__init__.py", "1", "3", 0),
        ("two/utils/__init__.py", "2", "3", 0),
    ],
)
def test_an_edit_makes_just_its_own_fits_new_until_it_is_undone(finished, copy_of, file, old, new, fits):
    project = copy_of(finished)
    project.edit(file, old, new)
    found, rules = new_work(project)
    assert found == fits and rules >= {"gather", "summarise", "write_report"} and "study" not in rules
    project.write(file, (finished.folder / file).read_text())
    assert new_work(project) == (0, set())


@pytest.mark.parametrize(
    ("file", "fits"),
    [("starts/b", 16), ("weights.parquet", 16), ("mine/not_yet_written.py", 32), ("other.txt", 0)],
)
def test_a_new_file_counts_where_the_code_looked_for_it(finished, copy_of, file, fits):
    project = copy_of(finished)
    project.write(file, "")
    assert new_work(project)[0] == fits


@pytest.mark.parametrize(
    ("file", "old", "new", "rules"),
    [
        ("mine/solver.py", "def solve", "# a comment\ndef solve", set()),
        ("mine/beside.py", "1", "1  # a comment", set()),
        ("calls.txt", "x", "y", set()),
        ("title.txt", "A", "The", {"plot_script", "write_report"}),
        ("study.py", "A study", "The study", {"write_report"}),
        ("study.py", "C0", "C1", {"draw", "write_report"}),
        ("study.py", "=5", "=6", {"judge", "write_report"}),
        ("x.txt", "1", "2", {"study", "copy_study", "draw", "judge", "write_report"}),
        ("band.py", "1", "2", {"study", "copy_study", "draw", "judge", "write_report"}),
    ],
)
def test_other_edits_solve_nothing(finished, copy_of, file, old, new, rules):
    project = copy_of(finished)
    project.edit(file, old, new)
    assert new_work(project) == (0, rules)


def test_downloaded_weights_count_but_compiled_kernels_do_not(tmp_path):
    cache = platformdirs.user_cache_path()
    record = UseRecord(tmp_path, ignored=())
    record.read(cache / "gslfast" / "kernel")
    assert not list(tmp_path.iterdir())
    record.read(cache / "huggingface" / "weights.npy")
    assert len(list(tmp_path.iterdir())) == 1


def test_new_code_runs_though_its_file_keeps_its_size_its_date_and_its_bytecode(finished, copy_of):
    project = copy_of(finished)
    helper = project.folder / "two" / "utils" / "__init__.py"
    py_compile.compile(helper, doraise=True)
    status = helper.stat()
    helper.write_text("VALUE = 7")
    os.utime(helper, ns=(status.st_atime_ns, status.st_mtime_ns))
    project.edit("b.csv", "1,2\n", "1,3\n")  # so that a.csv is measured in a batch that cannot be made again
    before = project.snapshot()
    assert project.dry_run("fits")[0] == 1
    assert project.snapshot() == before
    project.snakemake("fits")
    assert set(project.read().two.dropna()) == {7}
    assert not list(project.results.glob("figures/*.png")), "nothing that is out of date is left"
    assert project.dry_run("fits", "-F")[0] == 61


def test_keep_old_results_uses_the_fits_and_the_studies_of_earlier_code(finished, copy_of):
    project = copy_of(finished)
    for file in ("floor.txt", "x.txt", "elsewhere/late.py"):
        project.edit(file, "1", "2")
    new, rules = project.dry_run("--config", "keep_old_results=true")
    assert (new, rules) == (0, {"write_job_files", "write_report", "everything"} | rules & {"all"})


def test_a_job_refuses_code_and_data_that_changed_while_it_waited(finished, copy_of):
    project = copy_of(finished)
    plan = project.planner().plan
    [solver] = [job for job in plan.jobs["solve"].values() if "mine/solver.py" in job.users_files]
    [files] = [job for job in plan.jobs["sample"].values() if "a.csv" in job.users_files]
    project.edit("mine/solver.py", "[2]", "[3]")
    project.edit("a.csv", "9", "8")
    tables = solver.file.replace("batches", "tables").replace(".json", ".parquet")
    for arguments in (
        ["1", "solve", solver.file, tables, "out", "steps"],
        ["1", "sample", files.file, "out"],
    ):
        done = subprocess.run(
            [sys.executable, "-m", "gslfast.pipeline.stages", *arguments], capture_output=True, text=True
        )
        assert "has changed since this run began" in done.stderr and not os.path.exists("out")


def test_fits_are_made_again_if_a_helper_was_edited_during_their_run_and_put_back(project, sweep):
    project.write(
        "own.py",
        "import helper, numpy\ndef weights(rng, shape):\n    return numpy.ones(shape) * helper.CELLS",
    )
    project.write("helper.py", "CELLS = [[1, 1], [1, 1]]")
    project.write("edited.py", "CELLS = [[3, 1], [1, 3]]")
    project.configure({"sweeps": {"a": {"family": "own.py", "shapes": "2x2", "replicates": 1, "k": 0}}})
    snakefile = (project.folder / "Snakefile").read_text()
    project.write("Snakefile", f"{snakefile}onstart:\n    shell('mv edited.py helper.py')\n")
    project.snakemake("fits")
    assert project.read().kl.item() == pytest.approx(0.75 * np.log(1.5) + 0.25 * np.log(0.5))

    project.write("Snakefile", snakefile)
    project.write("helper.py", "CELLS = [[1, 1], [1, 1]]")
    project.snakemake("fits")
    assert project.read().kl.item() == pytest.approx(0, abs=1e-12)


def test_pruning_keeps_just_what_the_config_needs(finished, copy_of):
    project = copy_of(finished)
    project.write("results/store/tables/own.parquet", "mine")
    project.configure(
        CONFIG.replace("replicates: 16", "replicates: 5")
        .replace("  family:", "  #")
        .replace("?.csv", "[a].csv")
    )
    assert "freed" in project.snakemake("prune")
    assert new_work(project)[0] == 0
    assert len(pd.read_parquet(project.results / "store" / "parameters")) == 4 + 5 + 32 + 1
    assert len(list(project.results.glob("store/fits/*/*.npz"))) == 1
    assert (project.results / "store" / "tables" / "own.parquet").read_text() == "mine"
    project.configure(CONFIG)
    assert new_work(project)[0] == 8 + 11 + 1


@pytest.mark.parametrize(
    ("pattern", "fits"), [("measures/*", 0), ("fits/*/*.npz", 0), ("parameters/*", 62), ("batches/*", 62)]
)
def test_a_file_that_is_cut_short_is_passed_over_and_not_deleted(finished, copy_of, pattern, fits):
    project = copy_of(finished)
    for path in project.results.glob(f"store/{pattern}"):
        path.write_bytes(path.read_bytes()[:-50])
    before = project.snapshot()
    found, rules = new_work(project)
    assert found == fits and rules >= {"diagnose", "gather"}
    assert project.snapshot() == before


def test_a_passing_fault_of_the_file_system_is_an_error_and_costs_no_file(finished, copy_of):
    project = copy_of(finished)
    fault = """import errno, sys
def hook(event, arguments):
    if event == "open" and "store/parameters/" in str(arguments[0]):
        raise OSError(errno.ESTALE, "Stale file handle", str(arguments[0]))
sys.addaudithook(hook)
"""
    project.write("Snakefile", fault + (project.folder / "Snakefile").read_text())
    before = project.snapshot()
    printed = project.snakemake(succeeds=False)
    assert "Stale file handle" in printed and "Traceback" not in printed
    assert project.snapshot() == before


def test_an_edit_to_gslfast_counts_unless_it_is_a_comment_or_only_draws(tmp_path):
    package = tmp_path / "gslfast"
    shutil.copytree(gslfast.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))

    def digest_after(file, text):
        with (package / file).open("a") as module:
            module.write(text)
        code = "from gslfast.common.sources import *; print(package_digest('gslfast.pipeline.stages.solve'))"
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)

    first = digest_after("solvers/solve.py", "\n# a comment\n")
    assert first.decode().strip() == sources.package_digest("gslfast.pipeline.stages.solve")
    assert digest_after("figures/style.py", "\nEDITED = True\n") == first
    assert digest_after("kernels/lanes.py", "\nEDITED = True\n") != first


@pytest.mark.slow
def test_only_prose_is_left_out_of_the_digest_of_any_module_of_gslfast():
    """Python's parser is the judge. A body that was only a docstring gets `pass`, so that it still parses."""
    for path in Path(gslfast.__file__).parent.rglob("*.py"):
        text = path.read_text("utf-8")
        tree = ast.parse(text)
        lines = text.splitlines(keepends=True)
        for node in sorted(filter(has_docstring, ast.walk(tree)), key=lambda node: -node.body[0].lineno):
            if len(node.body) == 1 and node is not tree:
                lines.insert(node.body[0].end_lineno, " " * node.body[0].col_offset + "pass\n")
                node.body.append(ast.Pass())
            del node.body[0]
        assert ast.dump(ast.parse(sources.without_prose("".join(lines)))) == ast.dump(tree), path


def has_docstring(node):
    return isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node)


def test_a_digest_is_the_same_in_every_version_of_python():
    """The expected value is from Python 3.11. Later versions add fields to the tree and pad f-strings."""
    code = "class A(B):\n    def f(x, *, y=None):\n        return f'{x:>{y}} é', lambda: [*x, ...]\n"
    assert sources.code_digest(code) == "4b215aa852e2b522"


@given(st.lists(st.integers(1, 10**7), min_size=1, max_size=6), st.integers(1, 50))
def test_batches_hold_each_fit_once_and_cost_about_the_same(sweep, sizes, count):
    points = checked_config(sweep(rows=[3, 5, 8, 13, 21, 34])).points
    wanted = [FitRange(point, 5, 5 + size) for point, size in zip(points, sizes, strict=False)]
    batches = packed(wanted, count)
    for fits in wanted:
        parts = [part for batch in batches for part in batch if part.point is fits.point]
        assert [fits.start, *(part.stop for part in parts)] == [*(part.start for part in parts), fits.stop]
    assert max(map(seconds_of, batches)) <= seconds_of(wanted) / count + 0.03 + points[-1].seconds


@pytest.mark.parametrize("replicates", [10**6, 10**10])
@pytest.mark.parametrize("batch_seconds", [None, 600])
def test_no_job_is_a_second_long_and_none_takes_a_day(project, sweep, replicates, batch_seconds):
    config = sweep(rows=8, columns=6, replicates=replicates) | {"batch_seconds": batch_seconds}
    jobs = project.planner(config, cores=64).plan.jobs["solve"].values()
    assert len(jobs) <= MAX_BATCHES and all(2 <= job.cost.seconds <= 7 * 3600 for job in jobs)


def test_many_small_grid_points_share_few_batches(project, sweep):
    config = sweep(rows=8, columns=6, concentration={"from": 1, "to": 1000}, k=[1, 2], replicates=10)
    assert len(project.planner(config, cores=64).batches) <= 13
