"""Each claim holds on a small run, and each of its checks fails under some planted fault."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from gslfast.model.parameters import Parameters
from gslfast.solvers.softmax import training
from gslfast.solvers.softmax.models import Models
from gslfast.studies.checks import judge_check, judge_claim
from gslfast.studies.lab import Case, Lab
from gslfast.studies.registry import built_in, load_module, load_study
from gslfast.studies.tools import geometry, search

CLAIMS = [name for name in built_in() if load_study(name).is_claim]
SMALL = {
    "non_uniqueness": {"u": [0.1, 0.15, 0.2], "starts": 200},
    "theorem_2": {"replicates": 8, "most_starts": 27},
    "proposition_1": {"replicates": 16, "k": 1},
    "simulation": {"replicates": 16, "shapes": "8x6", "k": 1},
    "depth": {"replicates": 16, "width": 16, "depth": [0, 2]},
    "gaussian": {"correlation": [0.3, 0.5, 0.8], "extent": [2, 4]},
    "neural_collapse": {"ridge": [3, 3.1, 3.2, 5, 7.1]},
    "weight_decay": {"replicates": 16, "ridge": [0.002, 0.07, 1]},
}


def run_small(name):
    return Lab(seed=1).run(load_study(name, SMALL.get(name, {"replicates": 16})))


run_without_fault = cache(run_small)


def failed_checks(name, frame):
    """Return the numbers of the claim's checks that fail on this table."""
    rows = [judge_check(check) for check in load_module(name).check(frame)]
    failed = {number for number, row in enumerate(rows) if not row["holds"]}
    assert judge_claim(rows)["holds"] == (not failed)
    return failed


@pytest.mark.parametrize("name", CLAIMS)
def test_the_claim_holds(name):
    assert not failed_checks(name, run_without_fault(name))


def with_result_changed(target, change_result):
    """Make a fault that changes what a function returns. A bare name is looked up in the study's module."""

    def plant(monkeypatch, module):
        owner, function = (module, target) if isinstance(target, str) else target
        original = getattr(owner, function)
        monkeypatch.setattr(owner, function, lambda *args, **keys: change_result(original(*args, **keys)))

    return plant


def misreporting(**columns):
    """Make a fault in which the solver misreports these columns."""

    def change_result(fits):
        wrong = {name: change(fits.columns[name]) for name, change in columns.items()}
        return replace(fits, columns=fits.columns | wrong)

    return with_result_changed((Lab, "fit"), change_result)


def with_parameters_changed(change):
    """Make a fault in which the solver returns other parameters than those that it measured."""
    return with_result_changed((Lab, "fit"), lambda fits: replace(fits, parameters=change(fits.parameters)))


def as_faulty_solver(fit):
    """Make a fault that replaces the solver by `fit`, whose first argument is the real solver."""

    def plant(monkeypatch, _):
        real = Lab.fit
        monkeypatch.setattr(Lab, "fit", lambda lab, *args, **keys: fit(real.__get__(lab), *args, **keys))

    return plant


@as_faulty_solver
def stops_early(fit, p, k, **options):
    return fit(p, k, **options | {"max_iterations": 1, "starts": 1})


@as_faulty_solver
def stops_early_in_silence(fit, p, k, **options):
    fits = fit(p, k, **options | {"max_iterations": 1, "starts": 1})
    return replace(fits, columns=fits.columns | {"status": np.full(len(p), "converged")})


@as_faulty_solver
def stays_at_independence(fit, p, k, **options):
    fits = fit(p, 0)
    return replace(fits, parameters=fits.parameters.padded(k))


@as_faulty_solver
def takes_one_more_dimension(fit, p, k, **options):
    return fit(p, k + 1, **options)


@as_faulty_solver
def loses_dimensions_beyond_two(fit, p, k, **options):
    return fit(p, k if k < 3 else 1, **options)


@as_faulty_solver
def overstates_the_ridge(fit, p, k, ridge, **options):
    return fit(p, k, ridge=1.02 * ridge, **options)


def nudged(q):
    return replace(q, f=1.001 * q.f)


def bent(q):
    return replace(q, f=q.f + 0.01 * q.f**2, g=q.g + 0.01 * np.roll(q.g, 1, axis=1))


def constant_rate(rate):
    return with_result_changed((training.Training, "rates"), lambda rates: np.full_like(rates, rate))


def bound_without_the_least_cell(monkeypatch, module):
    monkeypatch.setattr(module, "bounds", lambda p: (geometry.mutual_information(p) + 1,) * 2)


def ignores_the_layers(monkeypatch, _):
    train = training.train
    monkeypatch.setattr(training, "train", lambda *arguments: train(*arguments[:4]))


def control_has_the_row_marginal(monkeypatch, _):
    member = geometry.random_member
    monkeypatch.setattr(
        geometry, "random_member", lambda p, *rest: geometry.with_row_marginal(member(p, *rest), p)
    )


nudged_points = with_result_changed(
    (search, "stationary_points"), lambda points: replace(points, q=nudged(points.q))
)
nearly_all_stopped = misreporting(status=lambda status: np.where(np.arange(len(status)), "stopped", status))
not_moved = with_result_changed((geometry, "random_direction"), lambda q: q.map(np.zeros_like))

# For each claim: a fault, and the checks that it must fail.
FAULTS = {
    "lemma_1": [
        (bound_without_the_least_cell, {0, 1}),
        (with_result_changed("parameters_of_the_proof", lambda parts: (-parts[0], *parts[1:])), {2}),
        (with_result_changed("longest_step", lambda reach: 2 * reach), {0, 1, 2}),
    ],
    "theorem_1": [
        (stops_early, {0, 1, 2}),
        (nearly_all_stopped, {0, 1, 2}),
        (stops_early_in_silence, {0}),
        (with_result_changed("raise_zeros", lambda p: geometry.distribution(np.where(p < 2e-3, 0, p))), {1}),
        (stays_at_independence, {2}),
    ],
    "lemma_2": [
        (misreporting(pmi_rank=lambda rank: rank - 2), {0, 3}),
        (takes_one_more_dimension, {1, 2}),
        (nearly_all_stopped, {1, 2}),
    ],
    "non_uniqueness": [
        (
            with_result_changed(
                "example_table", lambda p: geometry.distribution(p + np.diag([0.04, 0.01, 0, 0.02]))
            ),
            {0, 3},
        ),
        (with_result_changed("example_table", lambda p: p[:, ::-1]), {1}),
        (with_result_changed((search, "random_descents"), lambda ends: ends._replace(kl=ends.kl + 1)), {2}),
    ],
    "stationarity": [
        (stops_early_in_silence, {0}),
        (stays_at_independence, {1}),
        (nearly_all_stopped, {0, 1}),
        (with_result_changed((geometry, "with_marginals"), nudged), {2}),
    ],
    "property_1": [
        (
            with_result_changed(
                (Parameters, "padded"), lambda q: replace(q, f=np.dstack([q.f[:, :, :-1], q.a]))
            ),
            {0},
        ),
        (stops_early_in_silence, {0}),
        (loses_dimensions_beyond_two, {1}),
        (nearly_all_stopped, {0, 1}),
    ],
    "property_2": [(stops_early_in_silence, {0}), (nearly_all_stopped, {0}), (not_moved, {1})],
    "property_3": [
        (
            with_result_changed((Case, "sample"), lambda p: geometry.distribution(p + 0.01 * np.eye(8, 6))),
            {0, 1},
        ),
        (with_result_changed((Case, "sample"), lambda p: np.exp(geometry.log_independent(p))), {2, 4}),
        (with_result_changed((geometry, "independence_model"), lambda q: replace(q, a=q.a[:, ::-1])), {3}),
        (nearly_all_stopped, {0, 1, 2, 4}),
    ],
    "lemma_3": [
        (with_result_changed((Models, "to_gsl"), lambda q: replace(q, a=q.a + 1e-6)), {0, 1, 3}),
        (with_result_changed((Models, "from_gsl"), lambda models: replace(models, b=-models.b)), {2, 3}),
        (control_has_the_row_marginal, {4}),
    ],
    "theorem_2": [
        (with_result_changed("regress", lambda models: replace(models, f=1.01 * models.f)), {0, 1}),
        (stays_at_independence, {0}),
    ],
    "remark_1": [
        (with_result_changed((Models, "to_gsl"), nudged), {0}),
        (nudged_points, {1}),
        (nearly_all_stopped, {1}),
    ],
    "proposition_1": [
        (with_result_changed((Models, "to_gsl"), lambda q: replace(q, f=1.2 * q.f[:, ::-1])), {0, 1}),
        (constant_rate(0.1), {0}),
        (nearly_all_stopped, {0, 1}),
    ],
    "simulation": [
        (constant_rate(0.03), {0}),
        (with_result_changed((training, "train"), lambda models: replace(models, g=models.g[:, ::-1])), {0}),
    ],
    "depth": [
        (constant_rate(1e-4), {0, 1}),
        (with_parameters_changed(lambda q: replace(q, f=0.5 * q.f)), {2}),
        (ignores_the_layers, {3}),
    ],
    "gaussian": [
        (with_parameters_changed(lambda q: replace(q, f=1.01 * q.f)), {0, 2, 3}),
        (with_parameters_changed(bent), {1}),
    ],
    "neural_collapse": [
        (overstates_the_ridge, {0, 2}),
        (with_parameters_changed(bent), {1}),
        (stops_early, {3}),
    ],
    "weight_decay": [(overstates_the_ridge, {0, 1}), (nearly_all_stopped, {0, 1})],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "plant", "expected"),
    [
        pytest.param(name, *fault, id=f"{name}-{number}")
        for name, faults in FAULTS.items()
        for number, fault in enumerate(faults)
    ],
)
def test_a_planted_fault_fails_the_claim(monkeypatch, name, plant, expected):
    plant(monkeypatch, load_module(name))
    assert failed_checks(name, run_small(name)) >= expected


@pytest.mark.parametrize("name", CLAIMS)
def test_every_check_has_a_fault(name):
    checks = load_module(name).check(run_without_fault(name))
    assert set().union(*(expected for _, expected in FAULTS[name])) == set(range(len(checks)))


def test_the_4x4_example_has_its_independently_computed_values():
    each = run_without_fault("non_uniqueness").drop_duplicates("u")
    expected = [
        [0.054115321, 0.043854753, 0.033771520, 6],
        [0.273837779, 0.225800815, 0.153106991, 6],
        [0.666169480, 0.560423342, 0.300269028, 12],
    ]
    np.testing.assert_allclose(
        each[["mutual_information", "witness", "optimum", "minimisers"]], expected, atol=1e-9
    )


def test_the_simplex_has_its_margin_and_the_minority_collapses_in_steps():
    frame = run_without_fault("neural_collapse").set_index(["tables", "ridge"])
    assert frame.least_margin["balanced", 3] == pytest.approx(3.19184715, abs=1e-6)
    assert [frame.dimensions["imbalanced", ridge] for ridge in (3.1, 3.2, 5, 7.1)] == [9, 5, 4, 0]


def test_the_gaussian_has_its_association():
    assert run_without_fault("gaussian").set_index(["correlation", "extent"]).phi[0.8, 4] == pytest.approx(
        2.21987, abs=1e-5
    )


def test_a_moderate_ridge_predicts_best_and_a_large_one_leaves_independence():
    medians = (
        run_without_fault("weight_decay")
        .query("is_on_grid")
        .groupby("ridge")[["held_out_loss", "dimensions"]]
        .median()
    )
    assert medians.held_out_loss.idxmin() == 0.07
    assert (medians.dimensions[0.002], medians.dimensions[1]) == (5, 0)


def test_the_experiments_reach_the_cases_they_are_about():
    ranks = run_without_fault("lemma_2")
    assert set(ranks.pmi_rank - ranks.k) == {0, 1, 2, 3}
    points = run_without_fault("property_2")
    assert set(points.kind) == {*search.KINDS, "moved away"}
    assert ((points.kind == "saddle") & (points.captured > 0.01)).any()  # not only P_X P_Y
    assert run_without_fault("property_1").control_gradient.min() > 1e-6
    assert run_without_fault("lemma_3").control.min() > 1e-6
    assert (run_without_fault("theorem_1").query("tables == 'zeros'").status == "unbounded").any()


def test_proposition_1_accounts_for_every_table_and_shows_the_networks_as_trained():
    frame = run_without_fault("proposition_1")
    row = judge_claim([judge_check(check) for check in load_module("proposition_1").check(frame)])
    assert row["cases"] + row["left_out"] == 16
    assert row["worst"] == frame.difference[frame.outcome == "both optimal"].max() > 1e-4


@pytest.mark.parametrize("name", CLAIMS)
def test_the_figure_can_be_drawn(name, check_figure):
    check_figure(name, run_without_fault(name))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["theorem_1", "property_1", "property_2", "proposition_1", "weight_decay"])
def test_the_figure_of_a_claim_without_a_finished_fit_can_be_drawn(name, monkeypatch, check_figure):
    misreporting(status=lambda status: np.full(len(status), "stopped"))(monkeypatch, None)
    check_figure(name, run_small(name), may_be_empty=True)
