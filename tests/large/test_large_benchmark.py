import numpy as np
import pytest
import scipy.sparse

from benchmarks.large_tables import peers
from benchmarks.large_tables.common import K, Model, Scorer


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
