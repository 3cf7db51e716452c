import os
import platform
import subprocess
import sys
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gslfast
from gslfast.solvers.small import exploration, newton
from tests.small import oracles

seeds, sides = st.integers(0, 2**32), st.integers(1, 7)


@given(seeds, sides, sides, st.integers(0, 3), st.sampled_from([1e-300, 1 / 3, 1e300]))
def test_scale_order_and_orientation_do_not_matter_even_with_few_starts(seed, n, m, k, scale):
    rng = np.random.default_rng(seed)
    table = rng.gamma(0.5, size=(n, m)) + 1e-3
    rows, columns = rng.permutation(n), rng.permutation(m)
    fit, other = gslfast.fit(table, k, starts=2), gslfast.fit(scale * table[rows][:, columns].T, k, starts=2)
    assert other.kl == pytest.approx(fit.kl, abs=1e-13)
    np.testing.assert_allclose(other.joint().T, fit.joint().to_numpy()[rows][:, columns], atol=1e-9)


@given(seeds, sides, sides, st.integers(0, 4))
def test_the_gauge_and_the_reported_numbers_follow_their_definitions(seed, n, m, k):
    p = oracles.dirichlet(1, n, m, 2.0, seed)[0]
    fit = gslfast.fit(p, k)
    f, g, alpha, beta, phi, q = map(np.asarray, (fit.f, fit.g, fit.alpha, fit.beta, fit.phi, fit.joint()))
    rows, columns = p.sum(1), p.sum(0)
    np.testing.assert_allclose(np.outer(rows, columns) * np.exp(f @ g.T - alpha[:, None] - beta), q)
    np.testing.assert_allclose([*rows @ f, *columns @ g, rows @ alpha], 0, atol=1e-7)
    np.testing.assert_allclose([f.T * rows @ f, g.T * columns @ g], [np.diag(phi)] * 2, atol=1e-11)
    assert (np.diff(phi) <= 0).all()
    assert (f.max(0, initial=0) >= -f.min(0, initial=0) * (1 - 1e-8)).all()
    assert fit.kl == pytest.approx(oracles.kl(p, q), abs=1e-12)
    assert fit.mutual_information == pytest.approx(oracles.kl(p, np.outer(rows, columns)), abs=1e-14)
    assert fit.deviance is None
    assert fit.lower_bound <= fit.kl <= fit.first_kl


@settings(max_examples=8)
@given(seeds, st.integers(1, 2))
def test_no_worse_than_a_general_optimiser(seed, k):
    table = oracles.dirichlet(1, 5, 4, seed=seed)[0]
    assert gslfast.fit(table, k).kl <= oracles.best_kl(table, k) + 1e-12


def mixed_stack(tables):
    rng = np.random.default_rng(1)
    counts = rng.multinomial(
        rng.choice([60, 1000, 10**6], tables), oracles.dirichlet(tables).reshape(tables, -1)
    )
    return counts.reshape(tables, 8, 6)


def test_kl_does_not_rise_with_k():
    kl = np.array([gslfast.fit_many(mixed_stack(30), k).kl for k in range(7)])
    assert np.diff(kl, axis=0).max() <= 1e-10


@pytest.mark.parametrize("k", [1, 2])
def test_results_ignore_threads_and_neighbours_bit_for_bit(k):
    stack = mixed_stack(150)
    whole = gslfast.fit_many(stack, k, threads=1)
    order = np.random.default_rng(0).permutation(150)[:101]
    shuffled = gslfast.fit_many(stack[order], k, threads=3)
    pd.testing.assert_frame_equal(shuffled.set_index(order), whole.loc[order], check_exact=True)
    for table in range(10):
        alone = gslfast.fit_many(stack[table : table + 1], k).set_index(np.array([table]))
        pd.testing.assert_frame_equal(alone, whole.loc[[table]], check_exact=True)


@pytest.mark.parametrize("k", [1, 2])
def test_kernels_for_one_k_and_for_any_k_give_the_same_bits(k, monkeypatch):
    stack = mixed_stack(400)
    fixed = gslfast.fit_many(stack, k, threads=1)
    for module in (newton, exploration):
        monkeypatch.setattr(module, "kernel_width", lambda shape, k, largest: np.zeros(k + 1))
    pd.testing.assert_frame_equal(gslfast.fit_many(stack, k, threads=1), fixed, check_exact=True)


@pytest.mark.filterwarnings("ignore::gslfast.InputWarning")
def test_fit_and_fit_many_agree_bit_for_bit():
    stack = mixed_stack(20)
    stack[0, 2], stack[1, :, 3] = 0, 0
    for table, (_, row) in zip(stack, gslfast.fit_many(stack, 1).iterrows(), strict=True):
        fit = gslfast.fit(table, 1, ridge=0, dispersion=0)
        assert {name: getattr(fit, name) for name in row.index} == {
            name: None if pd.isna(value) else value for name, value in row.items()
        }


def test_tables_whose_starts_disagree_get_more_of_them():
    frame = gslfast.fit_many(oracles.dirichlet(300, concentration=0.6), 1)
    assert frame.starts[frame.optima > 2].min() > frame.starts[frame.optima == 1].max()
    assert (gslfast.fit_many(oracles.dirichlet(5), 1, starts=7).starts == 7).all()


AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}


@pytest.mark.parametrize("target", [{"NUMBA_CPU_NAME": "generic"}, AVX2], ids=["generic", "avx2"])
@pytest.mark.slow
def test_other_instruction_sets_give_the_same_fits(target):
    if target is AVX2 and platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("AVX2 is for x86")
    script = "import gslfast, tests.small.oracles as o; print(gslfast.fit_many(o.dirichlet(50), 1).to_csv())"
    printed = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | target, capture_output=True, text=True, check=True
    )
    theirs, ours = pd.read_csv(StringIO(printed.stdout)), gslfast.fit_many(oracles.dirichlet(50), 1)
    np.testing.assert_allclose(theirs.kl, ours.kl, rtol=0, atol=1e-13)
    assert (theirs.status == "converged").all()
