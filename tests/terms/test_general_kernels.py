"""The general kernels against finite differences of a NumPy objective."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gslfast.common.options import Options
from gslfast.kernels.general import descent
from gslfast.model.model import Model
from gslfast.model.terms.layers import Layers
from gslfast.model.terms.resolving import with_terms

NORMAL = np.random.default_rng(0).normal


def model_of(n, m, **options):
    return Model.of((n, m), 2, with_terms(Options(**options), (n, m)))


def layered(association, n=3, **options):
    single = model_of(n, n, **options)
    return single.with_terms((Layers.of(association, single.terms, (3, n, n)),), (3 * n, n))


MODELS = {
    "covariates, past one vector and one panel": model_of(
        10,
        9,
        row_covariates=NORMAL(size=(10, 3)),
        column_covariates=NORMAL(size=9),
        offset=NORMAL(size=(10, 9)),
        cell_covariates={
            "s": NORMAL(size=(10, 9)),
            "t": np.array(list("pqr"))[np.arange(90).reshape(10, 9) % 7 % 3],
        },
    ),
    "features": model_of(
        5,
        6,
        row_covariates=NORMAL(size=5),
        row_features=NORMAL(size=(5, 2)),
        column_features=NORMAL(size=(6, 2)),
    ),
    "flipped": model_of(3, 7, column_covariates=NORMAL(size=7), cell_covariates="uniform"),
    "equal scores": model_of(4, 4, equal_scores=True),
    "unidiff": layered("unidiff", cell_covariates=["uniform", "diagonal"]),
    "equal scores in layers": layered("scores", equal_scores=True, cell_covariates="distance"),
    "layers past one vector": layered(
        "unidiff", 5, row_covariates=NORMAL(size=5), row_features=NORMAL(size=(5, 2))
    ),
}


@pytest.mark.parametrize("dispersion", [0, 0.8])
@pytest.mark.parametrize("name", MODELS)
def test_an_iteration_is_two_newton_steps_with_one_hessian(name, dispersion):
    model, random = MODELS[name], np.random.default_rng(1)
    design, (n, m), damping = model.design, model.shape, 400.0
    kept = random.random((1, n, m)) > 0.1
    p, ridge = random.random((1, n, m)) * kept, (random.random((1, n)), random.random((1, m)))
    point, steps = 0.2 * random.normal(size=design.size), 1e-4 * np.eye(design.size)

    def loss(q):
        of_mean = (p + 1 / dispersion) * np.log1p(dispersion * q) if dispersion else q
        return ((of_mean - p * np.log(q)) * kept).sum(axis=(1, 2))

    def objective(points):
        at = design.parameters(points)
        penalty = (at.f**2).sum(axis=2) @ ridge[0][0] + (at.g**2).sum(axis=2) @ ridge[1][0]
        return loss(np.exp(model.log_q(at))) - loss(np.where(kept, p, 1)) + penalty / 2

    def gradient(at):
        return (objective(at + steps) - objective(at - steps)) / 2e-4

    matrix = np.array([gradient(point + step) - gradient(point - step) for step in steps]) / 2e-4
    expected = point
    for _ in range(2):
        expected = expected - np.linalg.solve(matrix + damping * np.eye(design.size), gradient(expected))

    points, progress = point[None].copy(), np.zeros((1, descent.PROGRESS_COLUMNS))
    progress[0, [descent.IS_NEAR, descent.DAMPING + 1]] = 1, damping
    counts = design.counts(p, kept, ridge, np.array([dispersion]))
    tables = counts, np.ones((1, design.size)), np.zeros(1, int)
    workspace = *design.workspace(), np.zeros((descent.SCRATCH_ROWS, design.size))
    descent.descend(design.structure, *tables, points, progress, *workspace, 1, np.zeros(1, bool))
    assert_allclose(points[0], expected, atol=1e-8)
    assert progress[0, descent.OBJECTIVE] == pytest.approx(objective(points)[0], rel=1e-13)

    parameters = design.parameters(points)
    again = design.parameters(design.points(parameters))
    assert_allclose(model.log_q(again), model.log_q(parameters), atol=1e-12)
