import numpy as np
import pytest
from gslfast.solvers.small.search import explore

from gslfast.families import sample
from gslfast.model.problems import Problems
from gslfast.options import Options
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
    np.testing.assert_allclose(miss_chance(kl, valid), [3 / 203, 15 / 215, 3 / 23, 15 / 215, 1])


@pytest.mark.parametrize("k", [1, 2])
def test_it_is_calibrated_within_a_factor_of_three(k):
    p = sample("dirichlet", (7, 6), 2_500, seed=3)
    kl = explore(Problems(p, p > 0), k, Options(starts=48, threads=1)).kl
    for starts in (2, 4, 8):
        missed = (kl[:, :starts].min(axis=1) > kl.min(axis=1) + 1e-10).sum()
        assert 1 / 3 < missed / miss_chance(kl[:, :starts]).sum() < 3
