import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import gslfast
from tests.small import oracles

TABLE = np.array([[40.0, 10, 2, 1], [12, 30, 9, 3], [3, 11, 25, 14], [1, 2, 8, 50]])
BAD_CELLS = [(-1, "negative"), (np.nan, "NaN"), (np.inf, "infinite")]


def with_cell(value):
    table = TABLE.copy()
    table[1, 2] = value
    return table


@pytest.mark.parametrize(
    ("table", "cause"), [*((with_cell(value), cause) for value, cause in BAD_CELLS), (0 * TABLE, "zero")]
)
def test_a_bad_table_raises_alone_and_costs_a_batch_nothing(table, cause):
    with pytest.raises(ValueError, match=cause):
        gslfast.fit(table, 1)
    frame = gslfast.fit_many([TABLE, table, TABLE], 1)
    assert list(frame.status) == ["converged", "failed", "converged"]
    assert cause in frame.error[1]
    assert frame.kl[0] == frame.kl[2] == gslfast.fit(TABLE, 1).kl
    assert list(gslfast.fit_many([table], 1).status) == ["failed"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": -1}, "k must be at least 0.*negative"),
        ({"k": 1.5}, "k must be a whole number"),
        ({"k": True}, "k must be a whole number"),
        ({"k": 10**9}, "k must be at most"),
        ({"k": 1, "starts": 0}, "starts"),
        ({"k": 1, "strats": 3}, "did you mean 'starts'"),
        ({"k": 1, "smoothing": float("nan")}, "smoothing"),
        ({"k": 1, "max_seconds": -1}, "max_seconds"),
        ({"k": 1, "certify": "yes"}, "quick, thorough"),
        ({"k": 1, "exclude": np.ones((2, 2), bool)}, "shape"),
        ({"k": 1, "exclude": np.full((4, 4), 0.5)}, "true and false"),
    ],
)
def test_bad_options_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        gslfast.fit(TABLE, **arguments)
    with pytest.raises(ValueError, match=message):
        gslfast.fit_many([TABLE], **arguments)


def test_an_empty_stack_gives_an_empty_frame_and_one_table_a_hint():
    empty = gslfast.fit_many(np.zeros((0, 4, 4)), 1)
    assert (len(empty), list(empty)) == (0, list(gslfast.fit_many([TABLE], 1)))
    with pytest.raises(ValueError, match="use fit for one table"):
        gslfast.fit_many(TABLE, 1)


@pytest.mark.parametrize("container", [np.asarray, csr_array, pd.DataFrame])
def test_empty_lines_keep_their_place_with_nan_scores(container):
    padded = np.insert(np.insert(TABLE, 1, 0, axis=0), 4, 0, axis=1)
    with pytest.warns(gslfast.InputWarning, match="empty"):
        fit = gslfast.fit(container(padded), 1)
    plain = gslfast.fit(TABLE, 1)
    assert (fit.kl, fit.df, fit.zero_cells, fit.pmi_rank) == (plain.kl, plain.df, 9, None)
    np.testing.assert_array_equal(fit.f, np.insert(plain.f.to_numpy(), 1, np.nan, axis=0))
    assert fit.joint().iloc[1].sum() == 0


def test_an_excluded_cell_may_hold_anything():
    mask = np.isnan(with_cell(np.nan))
    fit = gslfast.fit(TABLE, 1, exclude=mask)
    assert (fit.df, fit.joint().iloc[1, 2]) == (3, 0)
    assert fit.deviance == pytest.approx(2 * (TABLE.sum() - 9) * fit.kl)
    assert gslfast.fit(with_cell(np.nan), 1, exclude=mask).kl == fit.kl
    assert gslfast.fit(np.ma.array(TABLE, mask=mask), 1).kl == fit.kl
    assert gslfast.fit(csr_array(TABLE), 1, exclude=csr_array(mask)).kl == fit.kl
    frame = gslfast.fit_many([with_cell(1e6), TABLE], 1, exclude=[mask, 0 * mask])
    assert list(frame.kl) == [fit.kl, gslfast.fit(TABLE, 1).kl]


def test_a_diagonal_whose_labels_do_not_match_is_refused():
    with pytest.raises(ValueError, match="one order"):
        gslfast.fit(pd.DataFrame(TABLE, list("abcd"), list("bacd")), 1, exclude="diagonal")


def test_smoothing_is_a_fit_of_the_smoothed_table():
    p = with_cell(0) / with_cell(0).sum()
    fit = gslfast.fit(p, 1, smoothing=0.1)
    assert fit.kl == pytest.approx(gslfast.fit(0.9 * p + 0.1 * np.outer(p.sum(1), p.sum(0)), 1).kl, abs=1e-14)
    assert fit.unsmoothed_kl == pytest.approx(oracles.kl(p, fit.joint().to_numpy()), abs=1e-12)


def test_resume_continues_from_the_earlier_fit():
    table = [[6, 3, 9, 29], [20, 30, 4, 3], [147, 6, 15, 22], [62, 1, 4, 4]]
    best = gslfast.fit(table, 1)
    assert gslfast.fit(table, 1, starts=1).kl > best.kl + 0.01
    assert gslfast.fit(table, 1, starts=1, resume=best).kl == pytest.approx(best.kl, abs=1e-14)
    assert gslfast.fit(table, 2, starts=1, resume=best).kl < best.kl - 0.01
    with pytest.raises(ValueError, match="same or a higher k"):
        gslfast.fit(table, 0, resume=best)


@pytest.mark.parametrize(
    ("table", "pmi", "interaction"),
    [
        (np.outer([1, 2, 7], [3, 1e-9, 5, 11]), 0, 0),
        (np.exp(np.outer([-1, 0, 0.5, 2], [-1, 0, 1, 1.5])), 3, 1),
        (1e300 * TABLE, 4, 3),
        (np.exp(1e-7 * np.outer([-1, 0, 1], [-1, 0, 1])), 2, 1),
        (with_cell(0), None, None),
    ],
)
def test_ranks(table, pmi, interaction):
    fit = gslfast.fit(table, 1)
    assert (gslfast.pmi_rank(table), gslfast.interaction_rank(table)) == (pmi, interaction)
    assert (fit.pmi_rank, fit.interaction_rank) == (pmi, interaction)


def test_rank_gap_is_the_next_singular_value():
    centring = np.eye(4) - 0.25
    assert gslfast.fit(TABLE, 1).rank_gap == pytest.approx(
        np.linalg.svd(centring @ np.log(TABLE) @ centring)[1][1]
    )


@pytest.mark.parametrize("k", [0, 1])
def test_a_mask_that_splits_the_table_gives_the_df_of_its_parts(k):
    table = np.random.default_rng(0).poisson(30, (6, 6))
    with pytest.warns(gslfast.InputWarning, match="identify"):
        fit = gslfast.fit(table, k, exclude=np.kron(1 - np.eye(2), np.ones((3, 3))))
    parts = gslfast.fit_many([table[:3, :3], table[3:, 3:]], k)
    assert (fit.df, fit.deviance) == (parts.df.sum(), pytest.approx(parts.deviance.sum()))


def test_a_list_of_tables_keeps_its_masks_and_labels():
    mask = np.isnan(with_cell(np.nan))
    frame = gslfast.fit_many([np.ma.array(TABLE, mask=mask), csr_array(TABLE)], 1)
    assert list(frame.kl) == [gslfast.fit(TABLE, 1, exclude=mask).kl, gslfast.fit(TABLE, 1).kl]
    with pytest.raises(ValueError, match="one order"):
        gslfast.fit_many([pd.DataFrame(TABLE, list("abcd"), list("bacd"))], 1, exclude="diagonal")


@pytest.mark.parametrize("size", [4, 150])
def test_cells_whose_ratio_underflows_are_refused(size):
    good = np.random.default_rng(0).uniform(1, 2, (size, size))
    bad = good * np.r_[1e-300, 1e300, np.ones(size - 2)]
    with pytest.raises(ValueError, match="1e305"):
        gslfast.fit(bad, 1)
    assert list(gslfast.fit_many([bad, good], 1, starts=1).status) == ["failed", "converged"]


def test_ranks_allow_for_single_precision():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(60, 8)) @ rng.normal(size=(8, 50)) / 2
    table = np.exp(logits.astype(np.float32))
    table /= table.sum()
    assert gslfast.interaction_rank(table) == gslfast.fit(table, 0).interaction_rank == 8
    assert gslfast.fit_many([table, np.exp(logits + 1e-8 * np.eye(60, 50))], 0)[
        "interaction_rank"
    ].tolist() == [8, 49]
