"""Check `miss_chance`, the evidence for a fit that has no proof."""

import numpy as np
import pytest

import gslfast
from gslfast.families import sample
from gslfast.solvers.optima import miss_chance


def test_the_odds_count_distinct_values_among_finished_starts():
    kl = np.array(
        [
            [0.2, 0.2, 0.2 + 1e-14, 0.2],
            [0.3, 0.1, 0.2, 0.1],
            [0.1, np.nan, np.inf, 0.5],
            [1e-7, 2e-7, 1e-7, 0.0],
            [np.nan] * 4,
        ]
    )
    valid = kl != 0.5
    np.testing.assert_allclose(miss_chance(kl, valid), [3 / 203, 15 / 215, np.nan, 15 / 215, np.nan])


@pytest.mark.parametrize("k", [1, 2])
def test_it_is_calibrated_within_a_factor_of_three(k):
    p = sample("dirichlet", (7, 6), 2_500, seed=3)
    best = gslfast.fit_many(p, k, starts=48).kl
    for starts in (2, 4, 8):
        few = gslfast.fit_many(p, k, starts=starts)
        assert 1 / 3 < (few.kl > best + 1e-10).sum() / few.miss_chance.sum() < 3


def test_it_is_not_too_hopeful_on_very_rough_tables():
    p = sample("dirichlet", (6, 6), 2_000, seed=3, concentration=0.5)
    best, default = gslfast.fit_many(p, 1, starts=256, seed=1).kl, gslfast.fit_many(p, 1)
    assert (default.kl > best + 1e-10).sum() <= 2 * default.miss_chance.sum()
