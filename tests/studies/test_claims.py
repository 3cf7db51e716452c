"""Each claim holds on a small run, and fails once its experiment is given something wrong."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from gslfast.model.parameters import Parameters
from gslfast.solvers.softmax import training
from gslfast.solvers.softmax.models import Models
from gslfast.studies.lab import Case, Lab
from gslfast.studies.protocol import Check
from gslfast.studies.registry import PAPER_ORDER, load_module, study
from gslfast.studies.tools import geometry, search
from gslfast.studies.verdicts import judged, verdict

SMALL = {
    "non_uniqueness": {"u": [0.1, 0.15, 0.2]},
    "proposition_1": {"replicates": 8},
    "simulation": {"replicates": 8, "shapes": "8x6"},
}


def measured(name):
    return Lab(seed=1).run(study(name, SMALL.get(name, {"replicates": 16})))


honest = cache(measured)


def failed_checks(name, frame):
    rows = [judged(check) for check in load_module(name).check(frame)]
    failed = {number for number, row in enumerate(rows) if not row["holds"]}
    assert verdict(rows)["holds"] == (not failed)
    return failed


@pytest.mark.parametrize("name", PAPER_ORDER)
def test_the_claim_holds(name):
    assert not failed_checks(name, honest(name))


def nudged(q):
    return replace(q, f=1.001 * q.f)


def far_out(members):
    return {name: geometry.normalised(replace(q, f=1e6 * q.f)) for name, q in members.items()}


def with_less_rank(fits):
    return replace(fits, columns=fits.columns | {"pmi_rank": fits.columns["pmi_rank"] - 2})


def shuffled(models):
    return replace(models, g=models.g[:, ::-1])


# The claim; the function whose result is spoilt, and how; the checks that must then fail.
FAULTS = [
    ("lemma_1", "members", far_out, {0, 1, 3}),
    ("theorem_1", "raised", lambda p: geometry.distribution(np.where(p < 2e-3, 0, p)), {1}),
    ("theorem_1", (Case, "fit"), lambda fits: replace(fits, parameters=nudged(fits.parameters)), {0}),
    ("lemma_2", (Case, "fit"), with_less_rank, {0, 3}),
    ("lemma_2", (Case, "fit"), lambda fits: replace(fits, columns=fits.columns | {"kl": 0.0}), {1, 2}),
    (
        "non_uniqueness",
        "example",
        lambda p: geometry.distribution(p + np.diag([0.04, 0.01, 0, 0.02])),
        {0, 3},
    ),
    ("non_uniqueness", "example", lambda p: p[:, ::-1], {1}),
    ("non_uniqueness", (search, "random_descents"), lambda ends: ends._replace(kl=ends.kl + 1), {2}),
    ("stationarity", (Case, "fit"), lambda fits: replace(fits, parameters=nudged(fits.parameters)), {0, 1}),
    ("stationarity", (geometry, "with_marginals"), nudged, {1}),
    ("property_1", "padded", lambda q: replace(q, f=np.dstack([q.f[:, :, :-1], q.a])), {0}),
    ("property_2", (search, "stationary_points"), lambda points: replace(points, q=nudged(points.q)), {0}),
    ("property_3", (Case, "sample"), lambda p: geometry.distribution(p + 0.01 * np.eye(8, 6)), {0, 1}),
    ("property_3", (Case, "sample"), lambda p: np.exp(geometry.log_independent(p)), {2, 4}),
    ("property_3", (geometry, "independent"), lambda q: replace(q, a=q.a[:, ::-1]), {3}),
    ("lemma_3", (Models, "to_gsl"), lambda q: replace(q, a=q.a + 1e-6), {0, 1, 3}),
    ("lemma_3", (Models, "from_gsl"), lambda models: replace(models, b=-models.b), {2, 3}),
    ("theorem_2", "regress", lambda models: replace(models, f=1.01 * models.f), {0, 1}),
    ("remark_1", (Models, "to_gsl"), nudged, {0}),
    ("remark_1", (search, "stationary_points"), lambda points: replace(points, q=nudged(points.q)), {1}),
    ("proposition_1", (Parameters, "transposed"), lambda q: replace(q, f=q.f[:, ::-1]), {0, 1}),
    ("proposition_1", (training.Training, "rates"), lambda rates: np.full_like(rates, 0.1), {1}),
    ("simulation", (training.Training, "rates"), lambda rates: np.full_like(rates, 0.03), {0}),
    ("simulation", (training, "train"), shuffled, {0}),
]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "target", "spoil", "expected"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_wrong_input_makes_the_claim_fail(monkeypatch, name, target, spoil, expected):
    owner, function = (load_module(name), target) if isinstance(target, str) else target
    original = getattr(owner, function)
    monkeypatch.setattr(owner, function, lambda *args, **keys: spoil(original(*args, **keys)))
    monkeypatch.setitem(SMALL, "theorem_2", {"replicates": 8, "most_starts": 16})
    assert failed_checks(name, measured(name)) >= expected


@pytest.mark.parametrize(
    ("name", "column", "value", "check"),
    [
        ("lemma_1", "step_ratio", 1.01, 2),
        ("stationarity", "status", "stopped", 2),
        ("property_2", "pythagorean_residual", 0.0, 1),
        ("simulation", "relative_error", np.nan, 0),
    ],
)
def test_a_wrong_measurement_makes_the_claim_fail(name, column, value, check):
    assert check in failed_checks(name, honest(name).assign(**{column: value}))


def test_every_claim_has_a_fault():
    assert {fault[0] for fault in FAULTS} == set(PAPER_ORDER)


@pytest.mark.parametrize("values", [[], [0, np.nan], [0, 1.5]])
def test_no_case_a_nan_or_one_bad_case_fails(values):
    assert not judged(Check("", values, 1))["holds"]


def test_the_4x4_example_has_its_independently_computed_values():
    each = honest("non_uniqueness").drop_duplicates("u")
    expected = [
        [0.054115321, 0.043854753, 0.033771520, 6],
        [0.273837779, 0.225800815, 0.153106991, 6],
        [0.666169480, 0.560423342, 0.300269028, 12],
    ]
    np.testing.assert_allclose(
        each[["mutual_information", "witness", "optimum", "minimisers"]], expected, atol=1e-9
    )


def test_the_experiments_reach_the_cases_they_are_about():
    ranks = honest("lemma_2")
    assert set(ranks.pmi_rank - ranks.k) == {0, 1, 2, 3}
    points = honest("property_2")
    assert set(points.kind) == {*search.KINDS, "moved away"}
    assert ((points.kind == "saddle") & (points.captured > 0.01)).any()  # not only P_X P_Y
    assert honest("property_1").control_gradient.min() > 1e-6
    assert honest("lemma_3").control.min() > 1e-6
    assert (honest("theorem_1").query("tables == 'zeros'").status == "unbounded").any()


@pytest.mark.parametrize("name", PAPER_ORDER)
def test_the_figure_can_be_drawn(name, check_figure):
    check_figure(name, honest(name))
