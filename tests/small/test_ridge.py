"""Ridge fits of small tables, against theory's closed forms and a general optimiser."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import gslfast
from tests.small import oracles

SPARSE = np.array(
    [[9, 3, 0, 0, 1], [2, 8, 4, 0, 0], [0, 3, 9, 2, 0], [0, 0, 2, 7, 5], [1, 0, 0, 3, 6], [4, 0, 0, 0, 0]]
)


def least_objective(table, k, ridge, weights, kept=True):
    counts = table * kept
    p, (n, m) = counts / counts.sum(), table.shape
    w, v = (counts.sum(1), counts.sum(0)) if weights == "counts" else (np.ones(n), np.ones(m))

    def objective(vector):
        a, b, f, g = oracles.unpack(vector, n, m, k)
        log_q, own = a[:, None] + b + f @ g.T, ridge / counts.sum()
        residual = kept * np.exp(log_q) - p
        value = (residual - p * log_q).sum() + own / 2 * (w @ (f * f) + v @ (g * g)).sum()
        by_f, by_g = residual @ g + own * w[:, None] * f, residual.T @ f + own * v[:, None] * g
        return value, oracles.pack(residual.sum(1), residual.sum(0), by_f, by_g)

    rng = np.random.default_rng(0)
    scores = [(rng.normal(0, 0.3, (n, k)), rng.normal(0, 0.3, (m, k))) for _ in range(4)]
    starts = [oracles.pack(np.log(p.sum(1)), np.log(p.sum(0)), f, g) for f, g in scores]
    with np.errstate(all="ignore"):
        values = [
            minimize(objective, start, (), "BFGS", True, options={"gtol": 1e-9}).fun for start in starts
        ]
    return np.nanmin(values) + (p[p > 0] * np.log(p[p > 0])).sum()


@settings(max_examples=12)
@given(st.integers(0, 2**32), st.integers(1, 3), st.sampled_from(["unit", "counts"]), st.booleans())
def test_the_objective_is_that_of_a_general_optimiser_and_the_bound_is_below_it(seed, k, weights, diagonal):
    rng = np.random.default_rng(seed)
    table = rng.poisson(rng.gamma(0.7, 8, (5, 5))) + np.roll(np.eye(5), 1, axis=0)
    ridge = 10 ** rng.uniform(-1.5, 0) * (5 if weights == "unit" else 0.5)
    fit = gslfast.fit(table, k, ridge=ridge, ridge_weights=weights, exclude="diagonal" if diagonal else None)
    least = least_objective(table, k, ridge, weights, ~np.eye(5, dtype=bool) if diagonal else True)
    assert (fit.status, fit.df, fit.ridge) == ("converged", None, ridge)
    assert fit.objective == pytest.approx(fit.kl + fit.penalty, abs=1e-15)
    assert fit.objective == pytest.approx(least, abs=1e-9) or fit.objective < least
    assert 0 < fit.lower_bound <= least + 1e-12


def test_the_penalty_is_a_nuclear_norm():
    fit = gslfast.fit(SPARSE, 2, ridge=0.7)
    log_q = np.log(fit.joint().to_numpy())
    centred = log_q - log_q.mean(0) - log_q.mean(1)[:, None] + log_q.mean()
    assert fit.penalty == pytest.approx(0.7 / SPARSE.sum() * np.linalg.norm(centred, "nuc"), rel=1e-10)
    assert gslfast.fit(SPARSE, 2, ridge=0).status == "unbounded"


def test_independence_begins_at_the_maximal_correlation():
    p = SPARSE / SPARSE.sum()
    correlation = np.linalg.svd(p / np.sqrt(np.outer(p.sum(1), p.sum(0))))[1][1]
    below, above = (
        gslfast.fit(SPARSE, 2, ridge=share * correlation, ridge_weights="counts") for share in (0.99, 1.01)
    )
    assert below.phi[1] > 1e-3 and above.phi[1] < 1e-9
    assert below.certified and above.certified


@pytest.mark.parametrize("ridge", [1e3, 1e300])
def test_a_huge_ridge_gives_independence(ridge):
    fit = gslfast.fit(SPARSE, 2, ridge=ridge)
    assert (fit.status, fit.certified) == ("converged", True)
    assert fit.objective == pytest.approx(fit.mutual_information, abs=1e-14)


@pytest.mark.parametrize("ridge", [1e-3, 1e-6, 1e-9, 1e-12, 1e-300])
def test_a_tiny_ridge_gives_an_honest_status(ridge):
    positive, sparse = gslfast.fit(SPARSE + 1, 2, ridge=ridge), gslfast.fit(SPARSE, 2, ridge=ridge)
    assert positive.status == "converged"
    assert positive.kl == pytest.approx(gslfast.fit(SPARSE + 1, 2).kl, abs=1e-8)
    assert sparse.status in ("converged", "stopped") and sparse.lower_bound <= sparse.objective
    assert sparse.status == "stopped" or sparse.stationarity_residual <= 1e-9


@pytest.mark.parametrize("ridge", [-1, np.nan, np.inf, "automatic", True])
def test_a_bad_ridge_is_refused(ridge):
    with pytest.raises(gslfast.InputError, match="ridge must be"):
        gslfast.fit(SPARSE, 1, ridge=ridge)


def test_a_poorer_optimum_is_not_certified():
    table = [[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]]
    first, best = gslfast.fit(table, 1, ridge=0.01, starts=1), gslfast.fit(table, 1, ridge=0.01)
    assert first.objective > best.objective + 0.01
    assert not first.certified and first.lower_bound <= best.objective


def test_each_table_of_a_stack_has_its_own_total():
    frame = gslfast.fit_many([SPARSE, 10 * SPARSE], 2, ridge=1)
    assert frame.objective[0] == gslfast.fit(SPARSE, 2, ridge=1).objective
    assert frame.objective[1] == pytest.approx(gslfast.fit(SPARSE, 2, ridge=0.1).objective, abs=1e-13)


def test_the_reference_values(data_folder):
    for row in pd.read_csv(data_folder / "tables" / "reference_ridge.csv").itertuples():
        table = pd.read_csv(data_folder / "tables" / f"{row.table}.csv", index_col=0)
        fit = gslfast.fit(table, row.k, ridge=row.ridge, ridge_weights=row.ridge_weights)
        assert (fit.status, fit.certified) == ("converged", row.residual_norm == 1), row
        assert fit.lower_bound <= fit.objective <= row.objective + 1e-8, row
