import numpy as np
import pytest

from gslfast import families
from gslfast.common.errors import InputError
from gslfast.studies.lab import Lab
from gslfast.studies.registry import built_in, load_study, named_studies
from gslfast.studies.tools import calculus, geometry


@pytest.fixture
def run(check_figure):
    def run_and_draw(name, **settings):
        frame = Lab(seed=1).run(load_study(name, settings))
        check_figure(name, frame)
        return frame

    return run_and_draw


def test_gsl_derivatives_match_finite_differences():
    rng, k = np.random.default_rng(0), 2
    p = geometry.distribution(rng.random((1, 4, 3)))
    point = calculus.pack(geometry.random_member(p, k, rng))
    steps, stack = 1e-5 * np.eye(point.size), p.repeat(point.size, 0)

    def objective(points):
        log_q = calculus.unpack(points, 4, k).log_q()
        return (np.exp(log_q) - p * log_q).sum((1, 2))

    gradient, hessian = calculus.derivatives(p, point, k)
    np.testing.assert_allclose(
        gradient[0], (objective(point + steps) - objective(point - steps)) / 2e-5, atol=1e-8
    )
    above, below = (calculus.derivatives(stack, point + sign * steps, k)[0] for sign in (1, -1))
    np.testing.assert_allclose(hessian[0], (above - below) / 2e-5, atol=1e-8)


def test_the_bottleneck_opens_at_the_planted_rank(run):
    frame = run("bottleneck", replicates=8, shapes="8x6", k=[1, 2, 3], rank=2)
    share = frame.groupby(["source", "k"]).share
    assert share.min()["planted", 2] == pytest.approx(1, abs=1e-9)
    assert share.max()["planted", 1] < 1 - 1e-6
    assert share.max()["dirichlet", 3] < 1 - 1e-6


def test_errors_approach_their_asymptotic_rates(run):
    frame = run("sample_complexity", replicates=600, k=1, samples=10**9)
    assert (frame.kl_to_truth / frame.asymptotic_kl).mean() == pytest.approx(1, abs=0.05)
    assert ((frame.feature_error / frame.asymptotic_feature_error) ** 2).mean() == pytest.approx(1, abs=0.1)


def test_rough_tables_have_more_optima_whose_basins_add_up(run):
    frame = run("landscape", replicates=40, shapes="8x6", k=1, concentration=[0.5, 1000])
    optima = frame.groupby("concentration").optima.mean()
    assert optima[0.5] > 1.2 > optima[1000]
    np.testing.assert_allclose(frame.basins.map(sum), 1)
    assert 0.5 < frame.network_is_best.mean() < 1


@pytest.mark.parametrize("name", built_in())
def test_settings_survive_being_written_to_the_plan(name):
    settings = load_study(name).settings
    assert load_study(name, settings.model_dump(mode="json")).settings == settings


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (["lema_2"], "did you mean 'lemma_2'"),
        ({"lemma_2": {"shapes": "4x4"}}, r"k \+ 3 rows"),
        ({"theorem_2": {"k": 5}}, "fits every shape exactly"),
        ({"theorem_2": {"shapes": "100x100", "k": 9}}, "more than 600 parameters"),
        ({"theorem_2": {"family": "zipff"}}, "did you mean 'zipf'"),
        ({"theorem_2": {"keys": {"concentration": -1}}}, "theorem_2.concentration: .* must be"),
        ({"theorem_2": {"family": "diagonal"}}, "square"),
        ({"non_uniqueness": {"u": 0.25}}, "non_uniqueness.u"),
        ({"simulation": {"samples": 100}}, "10 for each cell"),
    ],
)
def test_impossible_sizes_are_refused(entries, message):
    with pytest.raises(InputError, match=message):
        named_studies(entries)


def test_unbounded_fits_have_no_error_to_the_truth(run):
    frame = run("sample_complexity", replicates=60, k=2, samples=[200, 10_000])
    assert (frame.status == "unbounded").any()
    assert (frame.kl_to_truth.isna() == (frame.status != "converged")).all()


def test_even_tables_are_proved_and_rough_ones_are_not(run):
    frame = run("certificate", replicates=16, shapes="12x10", k=1, concentration=[1, 1e4], samples=10**8)
    assert list(frame.groupby("concentration").certified.mean()) == [0, 1]
    assert (frame.gap > -1e-12).all()


def test_more_pairs_than_32_bits_can_count_are_drawn():
    assert (Lab().sample("uniform", "2x2", 3, samples=10**11).sum((1, 2)) == 10**11).all()


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("theorem_2", [{"shapes": ["8x6", "9x6"]}, {"rows": [8, 9], "columns": 6}]),
        ("theorem_2", [{"shapes": "7x7"}, {"rows": 7}]),
        ("theorem_2", [{"family": "zipf", "exponent": 2}, {"family": ["zipf"], "keys": {"exponent": 2}}]),
        ("theorem_2", [{"k": [1, 2, 3]}, {"k": {"from": 1, "to": 3}}]),
        (
            "lemma_1",
            [
                {"concentration": [0.5, 1, 2]},
                {"concentration": {"from": 0.5, "to": 2, "steps": 3, "log": True}},
            ],
        ),
        (
            "theorem_1",
            [
                {"samples": [100, 316, 1000]},
                {"samples": {"from": "1e2", "to": "1e3", "steps": 3, "log": True}},
            ],
        ),
    ],
)
def test_a_study_takes_a_sweeps_spelling(name, spellings):
    [one], [other] = (named_studies({name: each}) for each in spellings)
    assert one == other != load_study(name)


def test_a_study_meets_the_tables_of_each_family_and_key():
    settings = load_study(
        "lemma_3", {"family": ["zipf", "uniform"], "exponent": [1, 2], "k": 1, "replicates": 3}
    )
    cases = list(Lab(seed=4).cases(settings.settings))
    assert [(case.family, case.keys) for case in cases] == [
        ("zipf", {"exponent": 1}),
        ("zipf", {"exponent": 2}),
        ("uniform", {}),
    ]
    np.testing.assert_array_equal(cases[1].tables(), families.sample("zipf", (8, 6), 3, seed=4, exponent=2))
