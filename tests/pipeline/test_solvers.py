"""Other solvers and the user's metrics."""

import numpy as np
import pytest

import gslfast
from gslfast.families import sample

INDEPENDENCE = """
import numpy as np
def solve(p, k, rng, shift=0.0):
    n, m = p.shape
    f, g, a, b = np.zeros((n, k)), np.zeros((m, k)), np.log(p.sum(1)) + shift, np.log(p.sum(0))
    {}
    return f, g, a, b
"""


def test_the_built_in_solvers_meet_the_same_tables_and_are_judged_alike(project, sweep):
    solvers = ["gsl", "softmax", "adam", "correspondence", "pmi_svd"]
    project.carry_out(sweep(solver=solvers, replicates=6, epochs=3, samples=20_000))
    fits = project.read()
    kl, status = (fits.pivot(index="table", columns="solver", values=name) for name in ("kl", "status"))
    excess = kl.sub(kl.gsl, axis=0)
    assert excess.shape == (6, 5) and excess.min().min() > -1e-12
    assert excess.softmax.max() < 1e-10 and 0 < excess.adam.median() < 1e-3
    assert set(status.softmax) == {"converged"} and set(status.correspondence) == {"stopped"}
    summary = project.read("summary").set_index("solver")
    assert summary.excess_kl_median.pmi_svd == pytest.approx(excess.pmi_svd.median(), abs=1e-12)
    assert (project.read("timings").seconds_per_fit > 0).all()
    loaded = gslfast.load_fit("results", fits.table[0], 1, solver="adam")
    assert loaded.kl == pytest.approx(kl.adam[fits.table[0]], abs=1e-14)


def test_a_saddle_is_not_converged_and_a_stored_fit_needs_no_solver(project, sweep):
    project.write("own.py", INDEPENDENCE.format(""))
    config = sweep(solver="own.py", k=[0, 1], shift=[0, 3], replicates=2)
    project.carry_out(config | {"tables": {"t": {"example": "caith", "solver": "own.py"}}})
    fits = project.read()
    np.testing.assert_allclose(fits.kl, fits.mutual_information, atol=1e-14)
    assert fits.groupby("k").status.agg(set).tolist() == [{"converged"}, {"stopped"}]
    (project.folder / "own.py").unlink()
    assert gslfast.load_fit("results", fits.table[0], 1, shift=3).status == "stopped"
    with pytest.raises(gslfast.InputError, match="choose one by shift"):
        gslfast.load_fit("results", fits.table[0], 1)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("1 / 0", "own.py, line 6: ZeroDivisionError"),
        ("raise SystemExit(3)", "own.py, line 6: SystemExit"),
        ("f = f.T", "f of shape (1, 4), not (4, 1)"),
        ("b[0] = np.nan", "NaN or infinity in b"),
        ("return f, g", "must return f, g, a, b"),
    ],
)
def test_a_solver_that_fails_on_a_table_leaves_a_row_with_the_reason(project, sweep, line, reason):
    project.write("own.py", INDEPENDENCE.format(f"if p[0, 0] > p[0, 1]: {line}"))
    project.carry_out(sweep(solver="own.py"))
    fits, tables = project.read(), sample("dirichlet", (4, 3), 20, seed=1, concentration=4)
    assert (fits.status == "failed").tolist() == (tables[:, 0, 0] > tables[:, 0, 1]).tolist()
    assert all(reason in error for error in fits.error[fits.status == "failed"])


def test_random_solvers_give_the_same_bits_in_any_batch(project, new_project, sweep):
    project.write("own.py", INDEPENDENCE.format("f, g = rng.normal(size=f.shape), rng.normal(size=g.shape)"))
    config, other = (
        sweep(solver=["own.py", "adam", "softmax"], epochs=1, samples=500, replicates=5),
        new_project(),
    )
    project.carry_out(config)
    other.carry_out(config | {"batch_seconds": 0.003})
    assert len(other.plan.batches) > len(project.plan.batches)
    assert project.result_bytes() == other.result_bytes()


def test_a_metric_is_a_column_and_its_failure_costs_only_its_value(project, sweep):
    project.write(
        "m.py",
        "from numpy import log\n"
        "def own_kl(fits):\n    return (fits.p * log(fits.p / fits.q)).sum(axis=(1, 2))\n"
        "def top(fits):\n    return fits.phi[:, 0]\n"
        "def _helper(): ...\n",
    )
    project.carry_out(sweep(k=[0, 1]) | {"metrics": ["m.py"], "tables": {"t": {"example": "mental_health"}}})
    fits = project.read()
    assert list(fits.columns[-2:]) == ["own_kl", "top"]
    np.testing.assert_allclose(fits.own_kl, fits.kl, atol=1e-14)
    assert fits.top.isna().tolist() == (fits.k == 0).tolist()
    assert "m.py, line 5: IndexError" in fits.warnings[0]
    assert fits.top.iloc[-1] == pytest.approx(0.1664874, abs=1e-6)
    assert project.read("summary").top_median[1] == pytest.approx(fits.top[20:40].median())


def test_each_file_imports_the_helper_beside_it(project, sweep):
    for number in (1, 2):
        project.write(f"in{number}/own_helper.py", f"VALUE = {number}")
        project.write(
            f"in{number}/m.py", f"from own_helper import VALUE\ndef m{number}(f): return [VALUE] * len(f)"
        )
    project.carry_out(sweep(k=0) | {"metrics": ["in1/m.py", "in2/m.py"]})
    assert project.read()[["m1", "m2"]].mean().tolist() == [1, 2]


def test_an_argument_that_no_config_could_give_keeps_its_default(project, sweep):
    source = INDEPENDENCE.replace("shift=0.0", "shift=0.0, sizes=(3, 4)").format("assert sizes == (3, 4)")
    project.write("own.py", source)
    project.carry_out(sweep(k=0, solver="own.py"))
    assert set(project.read().status) == {"converged"}
