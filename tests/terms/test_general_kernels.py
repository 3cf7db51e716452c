"""The kernels against finite differences of a NumPy objective."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gslfast.kernels.general import descent
from gslfast.model.design import Design
from gslfast.model.layers import Layers
from gslfast.model.terms import Side, Terms

RANDOM = np.random.default_rng(0)


def side(n, covariates=0, features=0):
    found = replace(Side.plain(n), covariates=RANDOM.normal(size=(n, covariates)))
    return replace(found, features=RANDOM.normal(size=(n, features))) if features else found


def layered(association, equal_scores=False):
    layers = Layers(
        association, (2, 3, 3), np.arange(2).repeat(3), np.tile(np.arange(3), 2), np.arange(3), equal_scores
    )
    return Terms(side(6, 1), side(3), layers=layers)


CELLS = {
    "offset": RANDOM.normal(size=(10, 9)),
    "cells": RANDOM.normal(size=(10, 9, 2)),
    "cell_names": ("s", "t"),
}
MODELS = {
    "covariates, past one vector and one panel": (Terms(side(10, 3), side(9, 1), **CELLS), False),
    "features": (Terms(side(5, 1, 2), side(6, 0, 2)), False),
    "flipped": (Terms(side(3), side(7, 1)), False),
    "equal scores": (Terms(side(4), side(4)), True),
    "unidiff": (layered("unidiff"), False),
    "equal scores in layers": (layered("scores", True), False),
}


@pytest.mark.parametrize("name", MODELS)
def test_an_iteration_is_two_newton_steps_with_one_hessian(name):
    (terms, equal_scores), random = MODELS[name], np.random.default_rng(1)
    design, (n, m), damping = Design(terms, 2, equal_scores), terms.shape, 400.0
    kept = random.random((1, n, m)) > 0.1
    p, ridge = random.random((1, n, m)) * kept, (random.random((1, n)), random.random((1, m)))
    point, steps = 0.2 * random.normal(size=design.size), 1e-4 * np.eye(design.size)

    def objective(points):
        at = design.parameters(points)
        log_q = terms.log_q(at)
        penalty = (at.f**2).sum(axis=2) @ ridge[0][0] + (at.g**2).sum(axis=2) @ ridge[1][0]
        return (np.exp(log_q) * kept - p * log_q).sum(axis=(1, 2)) + penalty / 2

    def gradient(at):
        return (objective(at + steps) - objective(at - steps)) / 2e-4

    matrix = np.array([gradient(point + step) - gradient(point - step) for step in steps]) / 2e-4
    expected = point
    for _ in range(2):
        expected = expected - np.linalg.solve(matrix + damping * np.eye(design.size), gradient(expected))

    points, progress = point[None].copy(), np.zeros((1, descent.PROGRESS))
    progress[0, [descent.EXACT, descent.DAMPING + 1]] = 1, damping
    model = design.structure, design.counts(p, kept, ridge), np.ones((1, design.size)), np.zeros(1, int)
    scratch = np.zeros((descent.SCRATCH_ROWS, design.size))
    descent.descend(*model, points, progress, *design.workspace(), scratch, 1, np.zeros(1, bool))
    assert_allclose(points[0], expected, atol=1e-8)
    assert progress[0, descent.OBJECTIVE] == pytest.approx(objective(points)[0], rel=1e-13)
    assert_allclose(
        terms.log_q(design.parameters(design.points(design.parameters(points)))),
        terms.log_q(design.parameters(points)),
        atol=1e-12,
    )
