import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.special import xlogy

import gslfast
from benchmarks.inference import clumped_table
from gslfast.common.options import Options
from gslfast.model.preparation import prepare_table
from gslfast.model.problems import SparseProblem
from gslfast.solvers import held_out

NO_CELLS = np.zeros((0, 2), int)


def dealt(counts, count, is_sparse=False, excluded=NO_CELLS, **options):
    """Yield each fold's training counts, its held-out counts and the mask of the cells that it scores."""
    problem = prepare_table(counts, excluded, 0, Options(**options)).blocks[0].problem
    if is_sparse and problem.is_dense:
        sizes = {name: getattr(problem, name) for name in ("model", "total", "ridge", "dispersion")}
        problem = SparseProblem(csr_array(problem.p[0]), **sizes)
    for fold in held_out.Folds(problem, Options(**options), count):
        held, scored = np.zeros(counts.shape), np.zeros(counts.shape, bool)
        held[fold.cells[1:]], scored[fold.cells[1:]] = fold.weights * fold.counts, True
        training = fold.training(problem)
        assert len(training.excluded_cells()) == len(excluded) + scored.sum() * fold.is_whole_cells
        yield training.dense_p()[0] * training.total, held, scored


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("dispersion", [0, None])
def test_the_folds_hold_out_every_count_once(is_sparse, dispersion):
    counts = clumped_table(0, 0.2)[0] + 2 + np.random.default_rng(0).random((40, 20))
    folds = dealt(counts, 5, is_sparse, dispersion=dispersion)
    training, held, scored = map(np.array, zip(*folds, strict=True))
    assert_allclose(training + held, [counts] * 5)
    assert_allclose(held.sum(axis=0), counts)
    if dispersion == 0:
        assert_allclose(held.sum(axis=(1, 2)) / counts.sum(), 0.2, atol=2 / counts.sum() ** 0.5)
    else:
        assert (scored.sum(axis=2) == 4).all() and (scored.sum(axis=1) == 8).all()


def test_no_line_is_emptied_and_no_excluded_cell_is_scored():
    counts = np.hstack([clumped_table(0, 0.2)[0], np.eye(40, 10)])
    for training, _, scored in dealt(counts, 5, excluded=np.array([[3, 4]])):
        assert (
            training.any(axis=0).all() and not scored[3, 4] and not scored[:, 20:][counts[:, 20:] > 0].any()
        )


def test_a_huge_table_is_represented_by_a_block(monkeypatch):
    monkeypatch.setattr(held_out, "_BLOCK_CELLS", 0)
    counts = clumped_table(0, 0.2, (300, 300), level=-2.5)[0]
    counts += np.eye(300)
    _, held, scored = map(np.array, zip(*dealt(counts, 5, is_sparse=True), strict=True))
    assert scored.sum() <= 2 * np.count_nonzero(counts) < counts.size / 3
    assert held.sum() == pytest.approx(counts.sum(), rel=0.1)


def test_held_out_observations_are_scored_by_their_divergence(example):
    counts, expected = np.asarray(example("hair_eye")), 0.0
    for training, held, _ in dealt(counts, 3, seed=7):
        q = np.outer(training.sum(axis=1), training.sum(axis=0)) / training.sum() ** 2
        expected += xlogy(held, held / held.sum() / q).sum() / counts.sum()
    for table in (counts, csr_array(counts)):
        assert gslfast.choose_k(table, [0], folds=3, seed=7)["held_out_kl"][0] == pytest.approx(expected)


def test_held_out_cells_are_scored_as_negative_binomial():
    counts, a, expected = clumped_table(0, 0.2)[0], 0.3, 0.0
    for training, _, scored in dealt(counts, 4, dispersion=a):
        rows = np.ones(40)
        for _ in range(100):  # quasi-independence, by iterative scaling
            columns = training.sum(axis=0) / (rows @ ~scored)
            rows = training.sum(axis=1) / (~scored @ columns)
        y, mean = counts[scored], np.outer(rows, columns)[scored]
        expected += (xlogy(y, y / mean) - (y + 1 / a) * np.log((1 + a * y) / (1 + a * mean))).sum()
    choice = gslfast.choose_k(counts, [0], folds=4, dispersion=a)
    assert choice["held_out_kl"][0] == pytest.approx(expected / counts.sum())


@pytest.mark.filterwarnings("ignore:these coefficients run to infinity")
def test_a_level_that_is_wholly_held_out_does_not_swamp_the_loss():
    counts, batch = clumped_table(0, 0.2)[0], np.arange(40) % 2
    counts[1::2, 0] = 0
    absent = gslfast.choose_k(counts, [0], row_covariates=batch)["held_out_kl"][0]
    counts[1, 0] = 30
    assert gslfast.choose_k(counts, [0], row_covariates=batch)["held_out_kl"][0] < 2 * absent
