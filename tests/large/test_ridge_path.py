import numpy as np
import pytest
import scipy.sparse

import gslfast
from benchmarks.inference import clumped_table
from gslfast.common.interrupt import stop_requested
from gslfast.solvers import held_out

pytestmark = pytest.mark.filterwarnings("ignore::gslfast.InputWarning")
SHAPES = [(12, 8), (300, 200)]


def draw(shape, strength, mean):
    """Counts, and the distribution behind them."""
    rng = np.random.default_rng(0)
    rates = np.exp(strength * rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1])))
    return rng.poisson(mean * rates).astype(float), rates / rates.sum()


@pytest.mark.parametrize("weights", ["unit", "counts"])
@pytest.mark.parametrize(("shape", "mean"), [((20, 12), 2), ((300, 200), 0.3)])
def test_the_choice_is_near_the_best_for_the_true_distribution(shape, mean, weights):
    counts, truth = draw(shape, 0.5, mean)

    def fit(ridge):
        return gslfast.fit(counts, 3, ridge=ridge, ridge_weights=weights, starts=1)

    chosen = fit("auto")
    fits = [chosen, *(fit(chosen.ridge * factor) for factor in (1 / 16, 1 / 4, 4, 1e6))]
    gains = [(truth * np.log(each.joint() / fits[-1].joint())).sum(axis=None) for each in fits]
    assert chosen.status == "converged" and gains[0] > 0.95 * max(gains) > 0
    assert chosen.objective == fit(chosen.ridge).objective
    path = chosen.ridge_path
    assert path["ridge"][path["held_out_kl"].idxmin()] == chosen.ridge
    assert path["ridge"].max() > chosen.ridge > path["ridge"].min()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_choice_is_repeatable_and_ignores_the_format(shape):
    counts = draw(shape, 0.5, 2)[0]
    one, two = (
        gslfast.fit(each, 2, ridge="auto", starts=1) for each in (counts, scipy.sparse.coo_array(counts))
    )
    assert one.ridge_path.equals(two.ridge_path) and one.f.equals(two.f)
    assert not gslfast.fit(counts, 2, ridge="auto", starts=1, seed=1).ridge_path.equals(one.ridge_path)


@pytest.mark.parametrize("shape", SHAPES)
def test_noise_gets_next_to_independence(shape):
    fit = gslfast.fit(draw(shape, 0, 3)[0], 2, ridge="auto", starts=1)
    assert fit.status == "converged" and fit.kl > 0.95 * fit.mutual_information


def test_each_table_of_a_stack_gets_its_own_value():
    stack = np.array([draw((12, 8), strength, 5)[0] for strength in (0, 1, 0.4)])
    stack = np.r_[stack, stack[:1] / stack[0].sum()]
    fits = gslfast.fit_many(stack, 2, ridge="auto")
    assert fits["ridge"][:3].tolist() == [gslfast.fit(each, 2, ridge="auto").ridge for each in stack[:3]]
    assert fits["ridge"][0] > fits["ridge"][1]
    assert fits["status"].tolist() == ["converged"] * 3 + ["failed"] and "probabilities" in fits["error"][3]


@pytest.mark.parametrize("shape", SHAPES)
def test_probabilities_and_single_counts_are_refused(shape):
    with pytest.raises(gslfast.InputError, match="probabilities has none to hold out"):
        gslfast.fit(draw(shape, 0.5, 1)[1], 2, ridge="auto")
    with pytest.raises(gslfast.InputError, match="no counts to hold out"):
        gslfast.fit(np.eye(shape[1])[np.arange(shape[0]) % shape[1]], 2, ridge="auto")


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (10, {"exclude": "diagonal", "equal_scores": True}),
        (10, {"smoothing": 0.05}),
        (10, {"cell_covariates": "distance"}),
        (10, {"row_covariates": np.arange(10) % 2}),
        (200, {"exclude": "diagonal", "smoothing": 0.05}),
        (200, {"column_covariates": np.arange(200) % 2}),
    ],
)
def test_it_goes_with_the_other_options(size, options):
    counts = 0.75 * draw((size, size), 0.5, 4)[0]
    fit = gslfast.fit(counts, 2, ridge="auto", starts=1, **options)
    assert fit.status == "converged" and np.isfinite(fit.ridge_path["held_out_kl"]).all()
    assert fit.objective == gslfast.fit(counts, 2, ridge=fit.ridge, starts=1, **options).objective


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("k", "limit"), [(0, {}), (2, {"max_seconds": 1e-9})])
def test_no_scores_or_no_time_still_give_a_fit(shape, k, limit):
    fit = gslfast.fit(draw(shape, 0.5, 2)[0], k, ridge="auto", **limit)
    assert fit.status == ("stopped" if limit else "converged") and fit.ridge > 0
    assert fit.kl <= fit.mutual_information + 1e-9


def test_clumped_counts_get_a_ridge_near_the_best():
    counts, means = clumped_table(0, 0.5, (30, 12))

    def divergence(**options):
        q = gslfast.fit(counts, 4, starts=1, **options).joint().to_numpy()
        return (means * np.log(means / means.sum() / q)).sum()

    least = min(divergence(ridge=2.0**power) for power in range(3, 9))
    assert divergence(ridge="auto") < 1.2 * least < divergence(ridge="auto", dispersion=0)


@pytest.mark.parametrize("shape", [(12, 8), (30, 12)])
def test_shares_of_each_row_get_scores_as_counts_do(shape):
    counts = draw(shape, 0.7, 3)[0]
    fit, of_shares = (
        gslfast.fit(each, 1, ridge="auto", starts=1)
        for each in (counts, counts / counts.sum(axis=1)[:, None])
    )
    assert of_shares.phi[1] > 0.3 * fit.phi[1] and abs(of_shares.g[1].corr(fit.g[1])) > 0.8


@pytest.mark.parametrize("shape", [(12, 8), (30, 12)])
def test_the_order_of_the_rows_does_not_matter(shape):
    counts, rng = draw(shape, 0.5, 5)[0], np.random.default_rng(1)
    covariate = rng.normal(size=shape[0])
    orders = [rng.permutation(shape[0]) for _ in range(3)]
    first, *others = (
        gslfast.fit(counts[order], 2, ridge="auto", starts=1, row_covariates=covariate[order])
        for order in orders
    )
    for other in others:
        np.testing.assert_allclose(
            other.ridge_path[["ridge", "held_out_kl"]], first.ridge_path.iloc[:, :2], rtol=1e-4
        )


def test_ctrl_c_on_the_path_gives_the_best_fit_so_far(monkeypatch):
    monkeypatch.setattr(held_out.Fold, "losses", lambda *_: stop_requested.set() or np.ones(1))
    try:
        fit = gslfast.fit(draw((600, 500), 0.5, 1)[0], 2, ridge="auto")
    finally:
        stop_requested.clear()
    assert fit.status == "stopped" and len(fit.ridge_path) == 1 and fit.kl < 0.8 * fit.mutual_information


@pytest.mark.parametrize(("weights", "factor"), [("unit", 1024), ("counts", 1)])
def test_weighted_counts_get_the_ridge_of_the_sample_that_they_are_worth(weights, factor):
    counts, options = draw((12, 8), 0.3, 5)[0], {"ridge": "auto", "ridge_weights": weights}
    options["exclude"] = np.eye(12, 8, dtype=bool)
    sample = gslfast.fit(counts, 2, **options)
    weighted = gslfast.fit(1024 * counts, 2, effective_n=counts.sum(), **options)
    assert (weighted.ridge, weighted.kl) == (factor * sample.ridge, pytest.approx(sample.kl))
