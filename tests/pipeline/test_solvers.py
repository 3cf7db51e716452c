"""Other solvers: how they fail, their steps, and a race through real Snakemake."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest

import gslfast
from gslfast.common.options import Options
from gslfast.families import sample
from gslfast.pipeline import stages, upkeep
from gslfast.pipeline.stages.job import Progress
from gslfast.solvers.plugins import user
from gslfast.solvers.plugins.solver import Solver

TABLES = sample("dirichlet", (4, 3), 6, seed=1, concentration=4)
IS_HIT = TABLES[:, 0, 0] > TABLES[:, 0, 1]
RETURNS = """
import ctypes, os, time, numpy as np
def solve(p, k, rng, shift=0.0, sizes=(3, 4)):
    n, m = p.shape
    f, g, a, b = np.zeros((n, k)), np.zeros((m, k)), np.log(p.sum(1)) + shift, np.log(p.sum(0))
    {}
    return f, g, a, b
"""
YIELDS = """
import ctypes, itertools, os, time, numpy as np
def solve(p, k, rng, steps=40):
    f, g, a, b = np.zeros((4, k)), np.zeros((3, k)), np.log(p.sum(1)), np.log(p.sum(0))
    for step in range(1, steps + 1):
        f[:] = step
        {}
        yield f, g, a, b
    f[:] = -1
"""
# Gradient descent, on one table or on a stack.
DESCENT = """
import numpy as np
def {name}(p, k, rng, total, rate=0.3, steps=60):
    assert np.shape(total) == p.shape[:-2] and np.all(total == 2000)
    rows, columns = p.sum(-1), p.sum(-2)
    f, g = rng.normal(0, 0.1, (*rows.shape, k)), rng.normal(0, 0.1, (*columns.shape, k))
    a, b = np.log(rows), np.log(columns)
    for _ in range(steps):
        q = np.exp(f @ g.mT + a[..., None] + b[..., None, :])
        step = rate * (p - q / q.sum((-2, -1), keepdims=True))
        f, g = f + step @ g / rows[..., None], g + step.mT @ f / columns[..., None]
        a, b = a + step.sum(-1) / rows, b + step.sum(-2) / columns
        yield f, g, a, b
STACK = 8
"""


def solved_by(project, source, stack=None, tables=TABLES, keys=None, **options):
    """Return the result, and for each table its recorded steps."""
    project.write("own.py", source)
    solver, steps = Solver("own.py", keys or {}, stack), [[] for _ in tables]
    solver.on_step = lambda own, step: [steps[table].append(step.number) for table in own]
    try:
        return solver.solve(tables, 1, Options(**options)), steps
    finally:
        user.UserSolver.of("own.py").stop()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("1 / 0", "own.py, line 6: ZeroDivisionError"),
        ("raise SystemExit(3)", "own.py, line 6: SystemExit"),
        ("f = f.T", "f of shape (1, 4), not (4, 1)"),
        ("b[0] = np.nan", "NaN or infinity in b"),
        ("g = g + 1j", "g that is no array of real numbers"),
        ("return f, g", "must return f, g, a, b"),
        ("ctypes.string_at(0)", "own.py: the solver crashed (SIGSEGV"),
        ("os._exit(0)", "own.py: the solver ended its process, with exit status 0"),
        ("time.sleep(1e3)", "own.py: the solver ran on far beyond max_seconds"),
    ],
)
def test_a_solver_that_fails_on_a_table_fails_only_there(project, monkeypatch, line, reason):
    monkeypatch.setattr(user, "_COMPILING_SECONDS", 1)
    source = RETURNS.format(f"import faulthandler; faulthandler.disable()\n    if p[0, 0] > p[0, 1]: {line}")
    solved, _ = solved_by(project, source.replace("\nimport ctypes", "import ctypes"), max_seconds=0.05)
    assert 0 < IS_HIT.sum() < len(TABLES)
    assert (solved.columns["ending"] == "failed").tolist() == IS_HIT.tolist()
    assert all(reason in error for error in solved.columns["error"][IS_HIT])
    np.testing.assert_allclose(solved.parameters.a[~IS_HIT], np.log(TABLES[~IS_HIT].sum(axis=2)))


def test_steps_are_thinned_and_the_last_one_is_the_fit(project):
    solved, steps = solved_by(project, YIELDS.format(""), keys={"steps": 10_000}, tables=TABLES[:1])
    assert steps[0][:4] == [1, 2, 3, 5] and steps[0][-1] == 10_000 and len(steps[0]) < 40
    assert (solved.parameters.f == 10_000).all(), "the change in place after the last yield is no part of it"


@pytest.mark.parametrize(
    ("line", "reason", "last"),
    [
        ("return", "own.py: solve yielded nothing", None),
        ("f[0] = np.nan if step == 25 else 0", "NaN or infinity in f at step 25", 24),
        ("g = g if step < 25 else g.T", "g of shape (1, 3), not (3, 1)", 24),
        ("1 / (step - 25)", "own.py, line 7: ZeroDivisionError", 24),
        ("step == 25 and os._exit(1)", "exit status 1", 20),
    ],
)
def test_a_solver_that_yields_and_fails_keeps_the_steps_before(project, line, reason, last):
    solved, steps = solved_by(project, YIELDS.format(line), tables=TABLES[:2])
    assert all(reason in error for error in solved.columns["error"])
    assert [max(each, default=None) for each in steps] == [last] * 2


def test_max_seconds_ends_a_solver_that_yields_with_its_last_step(project):
    source = YIELDS.format("time.sleep(0.001)")
    solved, steps = solved_by(project, source, keys={"steps": 10**9}, tables=TABLES[:1], max_seconds=0.05)
    assert solved.columns["error"][0] is None and 1 <= steps[0][-1] <= 50
    assert (solved.parameters.f == steps[0][-1]).all()


def test_a_table_of_a_stack_fails_alone_and_an_empty_row_may_be_anything(project):
    source = """import numpy as np
def solve_many(p, k, rng):
    f, g, a, b = np.zeros((6, 4, k)), np.zeros((6, 3, k)), np.log(p.sum(2)), np.log(p.sum(1))
    for step in range(1, 9):
        g[2] = np.nan if step == 6 else 0
        yield f, g, a, b
"""
    tables = TABLES.copy()
    tables[4, 0] = 0
    solved, steps = solved_by(project, source, stack=6, tables=tables)
    assert np.flatnonzero(solved.columns["error"]).tolist() == [2]
    assert [each[-1] for each in steps] == [8, 8, 5, 8, 8, 8]


@pytest.mark.parametrize(
    ("source", "options"),
    [({}, {}), ({"samples": 8_000}, {"ridge": 1}), ({"samples": 10**6}, {"likelihood": "negative_binomial"})],
)
def test_a_large_table_gives_the_same_bits_in_any_stack_and_on_any_threads(source, options):
    tables = sample("planted", (70, 60), 3, seed=1, rank=4, **source)
    together = Solver("gsl", {}).solve(tables, 3, Options(threads=1, **options))
    alone = Solver("gsl", {}).solve(tables[2:], 3, Options(threads=2, **options))
    np.testing.assert_array_equal(together.parameters.f[2:], alone.parameters.f)
    assert together.columns["starts"][2] == alone.columns["starts"][0]


def test_a_long_fit_logs_its_iteration_and_its_loss(project, sweep, monkeypatch, capsys):
    planner = project.planner(sweep(rows=70, columns=60, k=3, replicates=1, starts=1))
    upkeep.write_job_files(planner, list(planner.job_files))
    [job] = planner.plan.jobs["solve"].values()
    monkeypatch.setattr(Progress, "_now", itertools.count(step=100).__next__)  # so that each line is due
    stages.run("sample", 1, job.file, "tables")
    stages.run("solve", 1, job.file, "tables", "parameters", "traces")
    losses = re.findall(r"a at k = 3: iteration \d+, loss (.*)", capsys.readouterr().out)
    table = sample("dirichlet", (70, 60), 1, seed=1, concentration=4)[0]
    assert float(losses[-1]) == pytest.approx(gslfast.fit(table, 3, seed=1, starts=1, ridge=0).kl, abs=1e-7)


RACE = """
seed: 1
sweeps:
  race: &race
    family: planted
    rank: 2
    strength: 1
    shapes: 5x4
    samples: 2000
    replicates: 10
    solver: [gsl, softmax, correspondence, {adam: {learning_rate: [1e-5, 0.03], epochs: 40}},
             {one.py: {rate: [0.01, 0.3]}}, many.py, crash.py]
  alone: {<<: *race, solver: pmi_svd, replicates: 12}
  saddle: {family: dirichlet, shapes: 4x3, k: [0, 1], replicates: 2, solver: flat.py, shift: [0, 3]}
tables:
  eyes: {example: caith, solver: [gsl, flat.py]}
figures:
  own: {script: own.py, experiment: race}
"""


@pytest.fixture(scope="module")
def race(new_project):
    project = new_project()
    project.write("one.py", DESCENT.format(name="solve"))
    project.write("many.py", DESCENT.format(name="solve_many"))
    project.write("crash.py", RETURNS.format("ctypes.string_at(0)"))
    project.write("flat.py", RETURNS.format("assert sizes == (3, 4)"))
    project.write(
        "own.py",
        "def draw(fits, figure, summary, traces):\n"
        "    assert set(traces.table) <= set(fits.table) and set(summary.experiment) == {'race'}\n"
        "    figure.add_subplot().plot(summary.seconds_per_fit, summary.excess_kl_mean)\n",
    )
    project.configure(RACE)
    project.snakemake("fits", "results/figures/convergence_race.png", "results/figures/own.png")
    return project


def test_all_solvers_meet_the_same_tables_and_are_judged_alike(race):
    fits = race.read().query(
        "experiment == 'race' and learning_rate != 1e-5 and rate != 0.01 or solver == 'gsl'"
    )
    fits = fits.query("experiment == 'race'")
    kl, status = (fits.pivot(index="table", columns="solver", values=name) for name in ("kl", "status"))
    excess = kl.sub(kl.gsl, axis=0)
    assert excess.shape == (10, 7) and excess.min().min() > -1e-12
    assert excess.softmax.max() < 1e-10 and 0 < excess.adam.median() < 1e-3
    assert set(status.softmax) <= {"converged", "unbounded"} and set(status.correspondence) == {"stopped"}
    assert set(status.crash) == {"failed"} and "crash.py: the solver crashed (SIGSEGV" in race.printed
    counts = race.read().status.value_counts()
    assert f"0 stopped, {counts.failed} failed, and {counts.stopped} approximations by" in race.printed
    assert (race.read("timings").query("solver != 'crash'").seconds_per_fit > 0).all()


def test_the_excess_is_over_the_fits_of_any_sweep(race):
    fits = race.read().query("family == 'planted'")
    excess = fits.objective - fits.groupby("table").objective.transform("min")
    summary = race.read("summary").query("family == 'planted'").set_index("grid_point")
    expected = excess.groupby(fits.grid_point).median()
    np.testing.assert_allclose(summary.excess_kl_median, expected[summary.index], atol=1e-15)
    assert summary.query("experiment == 'alone'").excess_kl_median.iloc[0] > 1e-5


def test_each_trace_ends_at_its_fit(race):
    traces, fits = race.read("traces"), race.read().set_index(["grid_point", "table"])
    assert list(traces.columns) == ["grid_point", "table", "step", "seconds", "kl", "objective"]
    for _, own in traces.groupby(["grid_point", "table"]):
        assert own.step.is_monotonic_increasing and own.step.is_unique and own.seconds.is_monotonic_increasing
    last = traces.groupby(["grid_point", "table"]).last()
    np.testing.assert_allclose(last.kl, fits.kl[last.index], atol=1e-12)
    assert fits.solver[last.index].value_counts().to_dict() == {
        "adam": 20,
        "one": 20,
        "gsl": 11,
        "many": 10,
        "softmax": 10,
    }
    assert set(last.step[fits.solver[last.index] == "one"]) == {60}
    assert (traces.groupby(["grid_point", "table"]).size() > 3).all()
    assert all((race.results / "figures" / f"{name}.png").exists() for name in ("convergence_race", "own"))


def test_a_step_is_measured_from_its_own_parameters(race):
    row = race.read().query("solver == 'one' and rate == 0.3").iloc[3]
    counts = sample("planted", (5, 4), 4, seed=1, samples=2000, rank=2, strength=1)[3]
    names = {}
    exec(DESCENT.format(name="solve"), names)
    steps = list(names["solve"](counts / 2000, 1, user.generator_for(counts, 1), 2000))
    traces = race.read("traces")
    trace = traces[(traces.grid_point == row.grid_point) & (traces.table == row.table)]
    assert len(trace) > 10
    p = counts / 2000
    for step, kl in zip(trace.step, trace.kl, strict=True):
        f, g, a, b = steps[step - 1]
        q = np.exp(f @ g.T + a[:, None] + b)
        assert kl == pytest.approx(np.sum(p * np.log(p * q.sum() / q), where=p > 0), abs=1e-13)


def test_a_saddle_is_not_converged_and_a_stored_fit_needs_no_solver(race, copy_of):
    fits = race.read().query("solver == 'flat'")
    np.testing.assert_allclose(fits.kl, fits.mutual_information, atol=1e-14)
    assert fits.groupby("k").status.agg(set).tolist() == [{"converged"}, {"stopped"}]
    (copy_of(race).folder / "flat.py").unlink()
    assert gslfast.load_fit("results", fits.table.iloc[0], 1, shift=3).status == "stopped"
    with pytest.raises(gslfast.InputError, match="choose one by shift"):
        gslfast.load_fit("results", fits.table.iloc[0], 1)


def test_random_solvers_give_the_same_bits_after_any_growth_as_in_one_call(race, copy_of):
    """The race has 10 replicates. It has solved 16 for many.py, whose stacks hold 8."""
    project = copy_of(race)
    adam = {"learning_rate": 0.03, "epochs": 40}
    entry = {"family": "planted", "rank": 2, "strength": 1, "shapes": "5x4", "samples": 2000}
    entry |= {"replicates": 18, "solver": ["many.py", {"adam": adam}]}
    project.configure({"seed": 1, "sweeps": {"race": entry}})
    assert "of which 10 are new" in project.snakemake("results/fits.parquet")
    stored = pd.read_parquet(project.results / "store" / "parameters")
    tables = sample("planted", (5, 4), 24, seed=1, samples=2000, rank=2, strength=1)
    for name, solver in {"many": Solver("many.py", {}, 8), "adam": Solver("adam", adam)}.items():
        fits = project.read()
        rows = fits.loc[fits.solver == name, ["grid_point", "table"]].merge(stored)
        at_once = solver.solve(tables, 1, Options(seed=1)).parameters
        np.testing.assert_array_equal(np.stack(rows.f), at_once.f[:18, :, 0])
    user.UserSolver.of("many.py").stop()
