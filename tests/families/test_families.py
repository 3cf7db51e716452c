import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gslfast.common.errors import InputError
from gslfast.families import MAX_SAMPLES, NAMES, Source, sample


def centred_log(stack):
    logs = np.log(stack)
    logs -= logs.mean(axis=1, keepdims=True)
    return logs - logs.mean(axis=2, keepdims=True)


def test_the_six_families_are_shipped():
    assert NAMES == ("diagonal", "dirichlet", "independent", "planted", "uniform", "zipf")


@given(st.sampled_from(NAMES), st.integers(0, 900), st.integers(0, 600), st.sampled_from([None, 50]))
def test_a_table_does_not_depend_on_the_others_drawn(family, start, count, samples):
    whole = sample(family, (6, 6), 1500, seed=3, samples=samples)
    part = sample(family, (6, 6), range(start, start + count), seed=3, samples=samples)
    assert np.array_equal(part, whole[start : start + count])
    np.testing.assert_allclose(whole.sum(axis=(1, 2)), samples or 1)


def test_spelling_and_defaults_do_not_matter_but_values_do():
    default = sample("zipf", (4, 3), 5)
    assert np.array_equal(default, sample("zipf", (4, 3), 5, concentration=1, exponent=1.0))
    assert np.array_equal(sample("planted", (4, 3), 5, rank=2), sample("planted", (4, 3), 5, rank=2.0))
    assert not np.array_equal(default, sample("zipf", (4, 3), 5, seed=1))
    assert len(np.unique(sample("uniform", (8, 6), 2000)[:, 0, 0])) == 2000


def test_samples_affect_only_the_draw():
    distributions, counts = Source(1, "dirichlet", 8, 6, samples=10_000).draw(range(500))
    assert np.array_equal(distributions, sample("dirichlet", (8, 6), 500, seed=1))
    pearson = ((counts - 10_000 * distributions) ** 2 / (10_000 * distributions)).sum(axis=(1, 2))
    assert pearson.mean() == pytest.approx(47, abs=2)


@pytest.mark.parametrize("concentration", [0.05, 0.5, 20])
def test_a_dirichlet_cell_is_beta(concentration):
    cells = sample("dirichlet", (4, 3), 4000, concentration=concentration)[:, 1, 2]
    assert stats.kstest(cells, stats.beta(concentration, 11 * concentration).cdf).pvalue > 0.001


def test_uniform_cells_are_uniform_below_the_largest():
    tables = sample("uniform", (4, 3), 500)
    ratios = tables / tables.max(axis=(1, 2), keepdims=True)
    assert stats.kstest(ratios[ratios < 1], "uniform").pvalue > 0.001


def test_planted_tables_have_their_rank_and_strength():
    interaction = centred_log(sample("planted", (8, 6), 3000, rank=2, strength=0.7))
    assert (np.linalg.matrix_rank(interaction, tol=1e-9) == 2).all()
    assert (interaction**2).mean() == pytest.approx(0.7**2 * (7 / 8) * (5 / 6), rel=0.05)


def test_zipf_independent_and_diagonal_follow_their_formulas():
    power_law = 1 / np.outer([1, 2, 3], [1, 2]) ** 2
    zipf = sample("zipf", (3, 2), 1, exponent=2, concentration=1e14)[0]
    np.testing.assert_allclose(zipf, power_law / power_law.sum(), rtol=1e-5)
    np.testing.assert_allclose(centred_log(sample("independent", (5, 4), 20)), 0, atol=1e-12)
    np.testing.assert_allclose(sample("diagonal", (4, 4), 1, mass=0.4)[0], 0.05 + 0.05 * np.eye(4))


def test_a_tiny_concentration_still_gives_distributions():
    np.testing.assert_allclose(sample("independent", (2, 2), 500, concentration=1e-5).sum(axis=(1, 2)), 1)


@pytest.mark.parametrize(
    ("family", "keys", "message"),
    [
        ("dirichlt", {}, "did you mean 'dirichlet'"),
        ("dirichlet", {"concentration": 0}, "concentration must be a number from"),
        ("dirichlet", {"rank": 1}, "no key 'rank'"),
        ("planted", {"rank": 1.5}, "whole number"),
        ("diagonal", {}, "square"),
        ("absent.py", {}, "there is no file"),
    ],
)
def test_impossible_requests_are_refused(family, keys, message):
    with pytest.raises(InputError, match=message):
        sample(family, (4, 3), 1, **keys)


def test_a_users_family_that_gives_negative_weights_is_named(tmp_path):
    (tmp_path / "signed.py").write_text("def weights(rng, shape):\n    return rng.normal(size=shape)\n")
    with pytest.raises(InputError, match="signed gave weights that are negative"):
        sample(str(tmp_path / "signed.py"), (4, 3), 1)


@pytest.mark.parametrize("dispersion", [0.1, 2])
def test_overdispersed_counts_are_negative_binomial(dispersion):
    counts = sample("diagonal", (2, 2), 5000, samples=100, mass=0.6, sample_dispersion=dispersion)[:, 0, 0]
    expected = stats.nbinom(1 / dispersion, 1 / (1 + 30 * dispersion))
    assert (expected.mean(), expected.var()) == pytest.approx((30, 30 + dispersion * 30**2))
    edges = [-1, *np.unique(expected.ppf(np.linspace(0.1, 0.9, 9))), np.inf]
    observed = np.diff((counts[:, None] <= edges).sum(axis=0))
    assert stats.chisquare(observed, 5000 * np.diff(expected.cdf(edges))).pvalue > 0.001


def test_a_dispersion_changes_only_the_draw_and_no_table_depends_on_the_others():
    plain, clumped = (Source(1, "dirichlet", 6, 6, {}, 500, each) for each in (0, 0.5))
    truths, counts = clumped.draw(range(1000))
    assert np.array_equal(truths, plain.draw(range(1000))[0])
    assert np.array_equal(clumped.draw(range(600, 610))[1], counts[600:610])


def test_rare_cells_are_drawn_right_at_the_most_samples():
    counts = sample("diagonal", (2, 2), 20_000, samples=MAX_SAMPLES, mass=0.32 / MAX_SAMPLES)
    assert counts[:, 0, 0].mean() == pytest.approx(0.16, abs=0.01)
    with pytest.raises(InputError, match="samples must be at most"):
        sample("uniform", (2, 2), 1, samples=MAX_SAMPLES + 1)
