import numpy as np
import pytest
import scipy.sparse

from benchmarks.large_tables import peers
from benchmarks.large_tables.common import K, Model, Scorer
from benchmarks.large_tables.sparse_counts import adjusted_rand_index


def test_the_scorer_gives_the_kl_of_the_normalised_model(dense, planted):
    table = dense(planted(70, 40, 2, 1))
    parameters = table.random_parameters(2, np.random.default_rng(0))
    model = Model.of(parameters.a[0] + 3, parameters.b[0], parameters.f[0], parameters.g[0])
    parameters.a -= np.log(table.q(parameters).sum())
    assert Scorer(scipy.sparse.csr_array(table.p))(model) == pytest.approx(table.kl(parameters), abs=1e-12)


def test_the_scipy_peer_reaches_an_exact_fit():
    rng, models = np.random.default_rng(0), []
    counts = scipy.sparse.csr_array(np.exp(rng.normal(size=(40, K)) @ rng.normal(size=(K, 30)) / 10))
    peers.scaled_lbfgsb(counts, lambda model: models.append(model()))
    assert Scorer(counts)(models[-1]) < 1e-10


def test_the_scipy_peer_and_the_scorer_have_the_objective_of_a_ridge_fit(dense, planted):
    table, models = dense(planted(40, 30, 2, 3), ridge=8), []
    counts = scipy.sparse.csr_array(table.counts)
    peers.scaled_lbfgsb(counts, lambda model: models.append(model()), ridge=8)
    assert Scorer(counts, 8)(models[-1]) == pytest.approx(table.fit(K).objective, abs=1e-9)


def test_the_adjusted_rand_index():
    assert adjusted_rand_index([0, 0, 1, 1], list("bbaa")) == 1
    assert adjusted_rand_index([0, 0, 1, 1], [0, 0, 1, 2]) == pytest.approx(4 / 7)
