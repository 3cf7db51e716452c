import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gslfast
from benchmarks.bootstrap_coverage import coverage
from gslfast.analysis import resampling
from gslfast.analysis.bootstrap import aligned


def test_standard_errors_agree_with_logmult_and_gnm(health):
    errors = gslfast.bootstrap(health, 2000)
    assert errors.phi["se"][1] == pytest.approx(0.026055, rel=0.06)  # logmult's jackknife
    # gnm's getContrasts with marginal weights is asymptotic, and so only near
    assert_allclose(errors.mu[1]["se"], [0.29909, 0.31389, 0.31945, 0.27349, 0.31495, 0.28246], rtol=0.15)
    assert (errors.f[1]["low"] < health.f[1]).all() and (health.f[1] < errors.f[1]["high"]).all()


def test_intervals_and_ellipses_cover_the_truth(caith):
    covered = coverage(caith, samples=100, replicates=200)
    assert all(0.89 < share < 0.99 for share in covered.values()), covered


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
        {"ridge": 2e7},
        {"ridge": 0.1, "ridge_weights": "counts"},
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


def test_a_replicate_may_end_at_a_rival_optimum():
    fit = gslfast.fit([[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]], 1, smoothing=0.05)
    counts = fit.table.values
    stack = np.random.default_rng(0).multinomial(365, counts.ravel() / 365, 40).reshape(40, 4, 4)
    searched = [gslfast.fit(table, 1, smoothing=0.05).phi[1] for table in stack]
    assert_allclose(
        resampling.fit_replicates(fit, 40, np.random.default_rng(0), fit.options).draws["phi"][:, 0],
        searched,
        rtol=1e-6,
    )


def test_a_bootstrap_repeats_and_follows_its_seed(health):
    first, again, other = (gslfast.bootstrap(health, 50, seed=seed).phi for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_replicates_that_diverge_are_counted_and_said():
    fit = gslfast.fit([[12, 3, 1], [3, 9, 2], [1, 2, 8], [0, 1, 0]], 1)
    with pytest.warns(gslfast.InputWarning, match="unbounded"):
        errors = gslfast.bootstrap(fit, 100)
    assert len(errors.status) == 100 and np.isfinite(errors.f).all(axis=None)
    assert "Not every replicate converged" in repr(errors)


def test_fits_that_have_no_bootstrap_are_refused(health):
    counts = health.table.values
    for fit, cause in [
        (gslfast.fit(counts / counts.sum(), 1), "probabilities"),
        (gslfast.fit([[5, 0], [2, 4]], 1, ridge=0), "smoothing"),
        (gslfast.fit(counts, 0), "k = 0"),
        (gslfast.fit(counts * 1e300, 1), "observations"),
        (counts, "result of gslfast.fit"),
    ]:
        with pytest.raises(gslfast.InputError, match=cause):
            gslfast.bootstrap(fit)
    with pytest.raises(gslfast.InputError, match="level"):
        gslfast.bootstrap(health, level=95)


def test_a_skewed_bootstrap_says_so(data_folder):
    """The profile likelihood of this phi gives 0.33 to 0.68."""
    fit = gslfast.fit(data_folder / "tables" / "glass.csv", 1, exclude="diagonal", equal_scores=True)
    with pytest.warns(gslfast.InputWarning, match=r"long upper tail.* from 0\.3\d+ to 0\.6"):
        gslfast.bootstrap(fit)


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
