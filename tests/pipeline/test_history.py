"""Whatever the edits, dry runs, kills and faults before it, a run ends as a fresh one does."""

import os
import random
import resource
import signal
import time

import pytest

FAMILY = (
    "import numpy as np\ndef weights(rng, shape):\n    return np.loadtxt('floor.txt') + rng.random(shape)\n"
)
SOLVER = """import numpy as np
from helper import SIZE
def solve(p, k, rng):
    f, g = rng.normal(0, SIZE, (len(p), k)), np.ones((p.shape[1], k)).cumsum(0)
    return f, g, np.log(p.sum(1)), np.log(p.sum(0))
"""
USERS_FILES = [
    "notes.txt",
    "figures/mine.png",
    "logs/gather.log",
    "store/tables/mine.parquet",
    "tables/t/notes.txt",
]


class History:
    """Random steps of a researcher in one project."""

    def __init__(self, project, seed):
        self.project = project
        self.rng = random.Random(seed)
        self.files = {"family.py": FAMILY, "solver.py": SOLVER}
        self.users_files = {}
        self.config = {"seed": 1}
        for edit in (self.edit_grid, self.edit_data, self.edit_helper, self.edit_table, self.edit_metric):
            edit()

    def write_all(self, project):
        for name, text in self.files.items():
            project.write(name, text)
        project.configure(self.config)

    def edit_grid(self):
        choice = self.rng.choice
        sweep = {"family": choice(["family.py", "uniform"]), "shapes": "4x3", "k": choice([1, [0, 1]])}
        sweep |= {"replicates": choice([2, 4, 9]), "solver": choice(["gsl", ["gsl", "solver.py"]])}
        self.config["sweeps"] = {choice("ab"): sweep}
        self.config["tables"] = {"t": {"path": "*.csv", "k": 0, "analysis": choice([False, False, True])}}

    def edit_data(self):
        self.files["floor.txt"] = str(self.rng.choice([1, 2]))

    def edit_helper(self):
        self.files["helper.py"] = f"SIZE = {self.rng.choice([1, 2])}"

    def edit_table(self):
        self.files[self.rng.choice(["a.csv", "b.csv"])] = f",x,y\nu,{self.rng.choice([1, 2])},2\nv,4,9\n"

    def edit_metric(self):
        self.files["m.py"] = f"def corner(fits):\n    return fits.p[:, 0, {self.rng.choice([0, 1])}]"
        self.config["metrics"] = "m.py"

    def edit_storage(self):
        self.config["keep"] = self.rng.choice([[], ["parameters"], ["tables", "parameters"]])
        self.config["batch_seconds"] = self.rng.choice([None, 0.05])

    def add_users_file(self):
        name = self.rng.choice(USERS_FILES)
        self.users_files[name] = f"mine {self.rng.random()}"
        self.project.write(f"results/{name}", self.users_files[name])

    def edit_result(self):
        """Change a result by hand. The run is refused, and the researcher moves the file as it says."""
        results = sorted(self.project.results.glob("*.parquet"))
        if results:
            path = self.rng.choice(results)
            path.write_text("edited")
            assert f"{path.name} has changed since gslfast wrote it" in self.project.snakemake(succeeds=False)
            path.rename(path.with_suffix(".edited"))
            self.users_files[path.with_suffix(".edited").name] = "edited"

    def run(self):
        self.project.snakemake(
            *self.rng.choice([["fits"], ["fits"], [], ["fits", "-R", "diagnose"], ["prune"]])
        )

    def touch(self):
        self.project.snakemake("--touch")

    def dry_run(self):
        before = self.project.snapshot()
        self.project.snakemake("-n")
        assert self.project.snapshot() == before

    def kill(self):
        """Kill a run, with all its jobs, once it has made a random number of files."""
        before, count = set(self.project.results.rglob("*")), self.rng.randint(1, 25)
        process = self.project.start(start_new_session=True)
        while process.poll() is None and len(listed(self.project.results) - before) < count:
            time.sleep(0.01)
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()

    def step(self, number):
        edits = [self.edit_grid, self.edit_grid, self.edit_data, self.edit_helper, self.edit_table]
        edits += [self.edit_metric, self.edit_storage, self.add_users_file]
        runs = [
            self.run,
            self.run,
            self.run,
            self.kill,
            self.kill,
            self.dry_run,
            self.touch,
            self.edit_result,
        ]
        action = self.rng.choice(runs if number % 2 else edits)
        print(number, action.__name__, self.config)
        self.write_all(self.project)
        action()


def listed(folder):
    return {folder.joinpath(top, name) for top, folders, files in os.walk(folder) for name in files + folders}


def published(project):
    """Return the results, without their content where that holds timings."""
    found = {}
    for path in project.results.rglob("*"):
        name = path.relative_to(project.results).as_posix()
        if path.is_file() and not name.startswith(("store/", "logs/", ".gslfast/")):
            is_timed = any(
                word in name for word in ("timings", "traces", "solvers_", "report", "fit.npz", ".gslfast")
            )
            found[name] = None if is_timed or "convergence_" in name else path.read_bytes()
    return found


@pytest.mark.slow
def test_a_random_history_ends_as_a_fresh_run(project, new_project):
    history = History(project, int(os.environ.get("HISTORY_SEED", 1)))
    for number in range(30):
        history.step(number)
    fresh = new_project()
    history.write_all(project)
    project.snakemake(jobs=16)
    for key in ("keep", "batch_seconds"):
        history.config.pop(key, None)
    history.write_all(fresh)
    fresh.snakemake()
    assert {name: (project.results / name).read_text() for name in history.users_files} == history.users_files
    ours = {name: content for name, content in published(project).items() if name not in history.users_files}
    assert ours.keys() == published(fresh).keys()
    assert [name for name, content in published(fresh).items() if ours[name] != content] == []
    assert not list(project.results.rglob(".partial-*"))
    assert "Nothing to be done" in project.snakemake("-n")


def test_a_full_disk_and_a_touch_leave_no_stale_result(project, sweep):
    def leave_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000,) * 2)

    project.configure(sweep(k=0, replicates=6000) | {"keep": []})
    assert "File too large" in project.snakemake("fits", succeeds=False, preexec_fn=leave_little_room)
    assert not list(project.results.rglob("*.parquet"))
    project.snakemake("fits")
    assert {path.parent.name for path in project.results.glob("store/*/*.parquet")} == {"measures", "traces"}
    project.configure(sweep(k=0, replicates=2) | {"keep": []})
    project.snakemake("fits", "--touch")
    assert "of which 0 are new" in project.snakemake("fits")
    assert len(project.read()) == 2
