import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import gslfast
from benchmarks.inference import clumped_coverage, clumped_table, survey_coverage
from gslfast.analysis import resampling
from gslfast.analysis.bootstrap import aligned


def test_standard_errors_agree_with_logmult_and_gnm(health):
    errors = gslfast.bootstrap(health, 2000)
    assert errors.phi["se"][1] == pytest.approx(0.026055, rel=0.06)  # logmult's jackknife
    # gnm's getContrasts with marginal weights is asymptotic, and so only near
    assert_allclose(errors.mu[1]["se"], [0.29909, 0.31389, 0.31945, 0.27349, 0.31495, 0.28246], rtol=0.15)
    assert (errors.f[1]["low"] < health.f[1]).all() and (health.f[1] < errors.f[1]["high"]).all()


def test_intervals_and_ellipses_cover_the_truth(caith):
    covered = survey_coverage(caith, samples=40, replicates=150)
    assert all(0.89 < share < 0.99 for share in covered.values()), covered


def test_intervals_cover_the_truth_of_clumped_counts():
    covered = clumped_coverage(0.3, range(12), replicates=60, shape=(24, 12))
    assert all(0.88 < covered[kind] < 0.99 for kind in ("f", "g", "ellipses")) and covered["phi"] > 0.85


def test_errors_grow_with_the_dispersion_and_ignore_the_unit():
    counts = clumped_table(0, 0.3, (24, 12))[0]

    def errors(table, **options):
        return gslfast.bootstrap(gslfast.fit(table, 2, starts=1, **options), 60).f[1]["se"]

    assert errors(counts).median() > 1.7 * errors(counts, dispersion=0.001).median()
    assert_allclose(errors(counts / 1000), errors(counts), rtol=0.02)


@pytest.mark.parametrize("options", [{}, {"dispersion": 0}, {"smoothing": 0.01}])
def test_a_single_count_says_little_of_its_column(options):
    singles = np.eye(16)[np.random.default_rng(0).integers(16, size=40)].T
    fit = gslfast.fit(np.hstack([clumped_table(0, 0, (16, 8))[0], singles]), 1, starts=1, **options)
    g = gslfast.bootstrap(fit, 40).g[1]
    excludes_zero = (g["low"] > 0) | (g["high"] < 0)
    assert excludes_zero[8:].sum() <= 4 and excludes_zero[:8].sum() >= 4


def test_intervals_reach_past_a_ridges_bias(example):
    counts = 100 * example("occupational_status").values
    fit, truth = gslfast.fit(counts, 1, ridge=500), gslfast.fit(counts, 1).phi[1]
    phi = gslfast.bootstrap(fit, 50).phi.loc[1]
    assert phi["estimate"] + 3 * phi["se"] < truth
    assert phi["low"] < phi["estimate"] < phi["high"] == pytest.approx(truth, rel=0.03)


@pytest.mark.parametrize(
    ("align", "turn"),
    [("axes", [[0, -1], [1, 0]]), ("axes", [[-1, 0], [0, 1]]), ("rotation", [[0.8, 0.6], [0.6, -0.8]])],
)
def test_alignment_undoes_signs_swaps_and_rotations(caith, align, turn):
    f, g = (scores.to_numpy()[None] @ np.array(turn) for scores in (caith.f, caith.g))
    draws, _ = aligned(caith, {"f": f, "g": g, "phi": caith.phi.to_numpy()[None]}, align)
    assert_allclose(draws["f"][0], caith.f, atol=1e-12)
    assert_allclose(draws["g"][0], caith.g, atol=1e-12)


def test_tied_dimensions_draw_a_caution_and_rotation_steadies_them():
    angles = np.arange(6) * np.pi / 3
    fit = gslfast.fit(np.round(200 * np.exp(np.cos(angles[:, None] - angles))), 2)
    with pytest.warns(gslfast.InputWarning, match="changed order"):
        by_axes = gslfast.bootstrap(fit, 200)
    assert gslfast.bootstrap(fit, 200, align="rotation").f[1]["se"].max() < by_axes.f[1]["se"].max() / 4


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "none"},
        {"weights": "uniform", "smoothing": 0.1},
        {"exclude": "diagonal", "equal_scores": True},
        {"exclude": "diagonal", "margins": "all"},
    ],
)
def test_replicates_keep_the_fits_options(example, options):
    fit = gslfast.fit(1e6 * example("occupational_status").values, 1, **options)
    errors = gslfast.bootstrap(fit, 10)
    assert_allclose(errors.draws["phi"].mean(axis=0), fit.phi, rtol=1e-3)
    assert_allclose(errors.draws["g"].mean(axis=0), fit.g, atol=1e-3)


def test_one_by_one_gives_what_a_stack_gives(health, monkeypatch):
    stacked = gslfast.bootstrap(health, 12)
    monkeypatch.setattr(resampling, "_BATCH_CELLS", 0)
    assert_allclose(gslfast.bootstrap(health, 12).f, stacked.f, atol=1e-6)


@pytest.mark.parametrize("options", [{"dispersion": 0, "ridge": 0}, {"dispersion": 0.3, "ridge": 2}])
def test_a_sparse_table_is_redrawn_as_sparse_with_the_right_moments(options, monkeypatch):
    counts = np.random.default_rng(0).poisson(8, (7, 5)) * (1 - np.eye(7, 5))
    fit = gslfast.fit(csr_array(counts), 1, starts=1, **options)
    monkeypatch.setattr(resampling, "_CELLS_AT_ONCE", 20)  # four rows, and then three
    sampler = resampling.sampler_for(fit, 0)
    tables = [sampler.table() for _ in range(1000)]
    assert all(isinstance(table, csr_array) and table.data.all() for table in tables)
    if fit.ridge:  # negative binomial about the fit
        mean = fit.fitted().to_numpy()
        variance = mean + 0.3 * mean**2
    else:  # multinomial about the counts
        mean = counts
        variance = counts * (1 - counts / counts.sum())
    drawn = np.array([table.toarray() for table in tables])
    assert (np.abs(drawn.mean(axis=0) - mean) <= 4 * np.sqrt(variance / 1000)).all()
    assert drawn.var(axis=0).sum() == pytest.approx(variance.sum(), rel=0.05)


def test_a_replicate_may_end_at_a_rival_optimum():
    fit = gslfast.fit([[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]], 1, smoothing=0.05)
    stack = resampling.sampler_for(fit, 0).stack(40)
    searched = [gslfast.fit(table, 1, smoothing=0.05).phi[1] for table in stack]
    assert_allclose(
        resampling.fit_replicates(fit, 40, fit.options).draws["phi"][:, 0],
        searched,
        rtol=1e-6,
    )


def test_a_bootstrap_repeats_and_follows_its_seed(health):
    first, again, other = (gslfast.bootstrap(health, 50, seed=seed).phi for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_replicates_that_would_diverge_get_the_default_ridge_or_are_counted():
    counts = [[12, 3, 1], [3, 9, 2], [1, 2, 8], [0, 1, 0]]
    assert set(gslfast.bootstrap(gslfast.fit(counts, 1), 100).status) == {"converged"}
    with pytest.warns(gslfast.InputWarning, match="unbounded.*the default ridge"):
        errors = gslfast.bootstrap(gslfast.fit(counts, 1, ridge=0), 100)
    assert len(errors.status) == 100 and np.isfinite(errors.f).all(axis=None)
    assert "Not every replicate converged" in repr(errors)


@pytest.mark.filterwarnings("ignore:the fit is unbounded")
def test_fits_that_have_no_bootstrap_are_refused(health):
    counts = health.table.values
    for fit, cause in [
        (gslfast.fit(counts / counts.sum(), 1), "probabilities"),
        (gslfast.fit([[5, 0], [2, 4]], 1, ridge=0), "default ridge"),
        (gslfast.fit(np.arange(1, 301).reshape(100, 3), 2), "give a dispersion"),
        (gslfast.fit(counts, 0), "k = 0"),
        (gslfast.fit(counts * 1e300, 1), "observations"),
        (counts, "result of gslfast.fit"),
    ]:
        with pytest.raises(gslfast.InputError, match=cause):
            gslfast.bootstrap(fit)
    with pytest.raises(gslfast.InputError, match="level"):
        gslfast.bootstrap(health, level=95)


def test_a_skewed_bootstrap_reaches_the_profile_likelihoods_interval(data_folder):
    """The profile likelihood of this phi gives 0.33 to 0.68."""
    fit = gslfast.fit(data_folder / "tables" / "glass.csv", 1, exclude="diagonal", equal_scores=True)
    phi = gslfast.bootstrap(fit, 500).phi.loc[1]
    assert 0.2 < phi["low"] < 0.35 and 0.58 < phi["high"] < 0.7


def test_threads_do_not_change_a_bootstrap(caith):
    one, two = (gslfast.bootstrap(caith, 300, threads=threads).f for threads in (1, 2))
    assert one.equals(two)
    with pytest.raises(gslfast.InputError, match="threads must be at least 1"):
        gslfast.bootstrap(caith, threads=0)


def test_the_time_limit_counts_for_a_small_table(health):
    hurried = dataclasses.replace(health, options=health.options.changed(max_seconds=1e-9))
    with pytest.raises(gslfast.InputError, match=r"stopped.*max_seconds"):
        gslfast.bootstrap(hurried, 100_000)
    assert set(gslfast.bootstrap(hurried, 20, max_seconds=np.inf).status) == {"converged"}


def test_replicates_past_the_time_limit_are_said_and_left_out(health, monkeypatch):
    def fit_and_expire(fit, stack, options, clock, found):
        fit_stack(fit, stack, options, clock, found)
        if len(stack) == 100:
            clock.expire()

    fit_stack, whole = resampling._fit_stack, gslfast.bootstrap(health, 100)
    monkeypatch.setattr(resampling, "_BATCH_CELLS", 100 * 24)
    monkeypatch.setattr(resampling, "_fit_stack", fit_and_expire)
    with pytest.warns(gslfast.InputWarning, match="200 stopped, 100 converged.*max_seconds"):
        assert_allclose(gslfast.bootstrap(health, 300, max_seconds=100).f, whole.f)


@pytest.mark.parametrize("factor", [0.37, 1 / 1660])
def test_errors_follow_effective_n_and_not_the_total(health, factor):
    weighted = gslfast.fit(health.table.values * factor, 1, effective_n=1660)
    assert_allclose(gslfast.bootstrap(weighted, 400).phi["se"], 0.026055, rtol=0.12)  # logmult's jackknife
    assert (weighted.bic, weighted.p_value) == pytest.approx((3.570562451 - 8 * np.log(1660), 0.893644835))
    assert (weighted.residuals("deviance") ** 2).sum(axis=None) == pytest.approx(3.570562451)
