import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gslfast

ROWS, COLUMNS = list("abcde"), list("wxyz")
TABLE = pd.DataFrame(np.random.default_rng(0).poisson(30, (5, 4)), ROWS, COLUMNS)
AGE = pd.Series([3.0, 1, 4, 1, 5], ROWS, name="age")
CELLS = pd.DataFrame(np.random.default_rng(1).normal(size=(5, 4)), ROWS, COLUMNS)


def test_labelled_values_are_matched_by_label_from_memory_and_from_files(tmp_path):
    expected = gslfast.fit(TABLE, 0, row_covariates=AGE.to_numpy(), offset=CELLS.to_numpy()).kl
    age, cells = AGE[::-1], CELLS.iloc[::-1, [2, 0, 3, 1]]
    age.to_csv(tmp_path / "age.csv", index_label="row")
    cells.to_csv(tmp_path / "cells.csv")
    assert gslfast.fit(TABLE, 0, row_covariates=age, offset=cells).kl == pytest.approx(expected)
    files = {"row_covariates": str(tmp_path / "age.csv"), "offset": tmp_path / "cells.csv"}
    assert gslfast.fit(TABLE, 0, **files).kl == pytest.approx(expected)
    assert gslfast.fit_many([TABLE, TABLE], 0, **files)["kl"].tolist() == pytest.approx([expected] * 2)
    with pytest.raises(gslfast.InputError, match="same labels in the same order"):
        gslfast.fit_many([TABLE, TABLE[::-1]], 0, **files)


def test_text_is_a_factor():
    fit = gslfast.fit(TABLE, 0, row_covariates=pd.Series(list("ppqqq"), ROWS, name="batch"))
    apart = [gslfast.fit(part, 0) for part in (TABLE[:2], TABLE[2:])]
    assert (fit.deviance, fit.df) == (pytest.approx(sum(each.deviance for each in apart)), 9)
    assert list(fit.row_covariate_effects) == ["batch[q]"]


def test_the_built_in_cell_covariates(example):
    table, (i, j) = example("occupational_status"), np.ogrid[:8, :8]
    by_hand = {"uniform": (i + 1) * (j + 1), "distance": abs(i - j), "diagonal": i == j}
    named, given = (gslfast.fit(table, 0, cell_covariates=each) for each in (list(by_hand), by_hand))
    pd.testing.assert_frame_equal(named.coefficients, given.coefficients)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_covariates": AGE.where(AGE != 4)}, "row_covariates 'age' is missing or infinite for 'c'"),
        ({"row_features": AGE.replace(5, np.inf)}, "row_features 'age' is missing or infinite for 'e'"),
        (
            {"row_covariates": pd.Series(["p", None, "q", "p", "q"], ROWS, name="batch")},
            "'batch' is missing.* 'b'",
        ),
        ({"row_covariates": AGE.drop("d")}, "row_covariates must have every row.* 'd'"),
        ({"row_covariates": AGE.rename({"b": "a"})}, "has a row twice: 'a'"),
        ({"column_covariates": [1, 2, 3]}, "column_covariates must have the table's 4 columns, not 3"),
        (
            {"row_covariates": pd.Series(["1", "2", "n/a", "4", "5"], ROWS, name="dose")},
            "'dose' holds numbers, but 'n/a'",
        ),
        ({"row_covariates": "absent.csv"}, "there is no file 'absent.csv'"),
        (
            {"offset": CELLS.where(CELLS.loc["b", "y"] != CELLS)},
            "offset has no finite value in row 'b', column 'y'",
        ),
        ({"offset": np.zeros((4, 5))}, r"offset has shape \(4, 5\)"),
        (
            {"cell_covariates": {"far": CELLS.drop(columns="x")}},
            "cell_covariates 'far' must have every column.* 'x'",
        ),
        ({"cell_covariates": CELLS.to_numpy()}, "must map a name"),
        ({"cell_covariates": "distance"}, "needs a square table"),
        ({"effective_n": 0}, "effective_n must be a positive number"),
    ],
)
def test_bad_terms_are_refused_by_name_and_label(options, message):
    with pytest.raises(gslfast.InputError, match=message):
        gslfast.fit(TABLE, 1, **options)


def test_numbers_with_a_stray_word_never_become_a_factor_in_silence():
    with pytest.raises(gslfast.InputError, match="holds numbers, but '#DIV/0!' for 'c'"):
        gslfast.fit(TABLE, 0, row_covariates=pd.Series(["0.5", "0", "#DIV/0!", "0", "0.5"], ROWS))
    with pytest.warns(gslfast.InputWarning, match="but 'X' for 'c', so it is taken for a factor"):
        assert gslfast.fit(TABLE, 0, row_covariates=pd.Series(list("12X12"), ROWS)).df == 6


def test_an_excluded_cell_needs_no_offset():
    exclude = CELLS.loc["b", "y"] == CELLS
    whole, lacking = (
        gslfast.fit(TABLE, 1, offset=each, exclude=exclude) for each in (CELLS, CELLS.mask(exclude))
    )
    assert lacking.kl == pytest.approx(whole.kl)


@pytest.mark.parametrize(
    ("name", "redundant", "needed"),
    [
        ("row_covariates", pd.DataFrame({"age": AGE, "extra": 2 * AGE + 1}), AGE),
        ("row_features", pd.DataFrame({"extra": 7, "age": AGE}), AGE),
        ("cell_covariates", {"s": CELLS, "extra": CELLS.add(AGE, axis=0)}, {"s": CELLS}),
    ],
)
def test_a_redundant_term_is_left_out_with_a_warning(name, redundant, needed):
    with pytest.warns(gslfast.InputWarning, match=f"left out of {name}.*'extra'"):
        fit = gslfast.fit(TABLE, 1, **{name: redundant})
    expected = gslfast.fit(TABLE, 1, **{name: needed})
    assert (fit.kl, fit.df) == (pytest.approx(expected.kl), expected.df)


def test_weighted_counts_warn_unless_their_worth_is_given(example):
    counts, options = (
        example("occupational_status").values,
        {"cell_covariates": "uniform", "exclude": "diagonal"},
    )
    for call in (lambda: gslfast.fit(counts * 0.37, 0)), (lambda: gslfast.fit_many([counts * 0.37], 0)):
        with pytest.warns(gslfast.InputWarning, match="fractions.*effective_n"):
            call()
    with warnings.catch_warnings(action="error"):
        expected = gslfast.fit(counts, 0, **options)
        assert gslfast.fit(counts / counts.sum(), 0).deviance is None
        for scale in 0.37, 1 / counts.sum():
            fit = gslfast.fit(counts * scale, 0, effective_n=counts.sum(), **options)
            assert_allclose(
                [fit.deviance, fit.bic, fit.log_likelihood],
                [expected.deviance, expected.bic, expected.log_likelihood],
            )
            assert_allclose(fit.coefficients, expected.coefficients)


def test_the_log_likelihood_and_the_dissimilarity():
    fit = gslfast.fit(TABLE, 1, offset=CELLS)
    q, p = fit.joint().to_numpy(), TABLE.to_numpy() / TABLE.to_numpy().sum()
    assert_allclose(
        [fit.log_likelihood, fit.dissimilarity], [(TABLE.to_numpy() * np.log(q)).sum(), abs(p - q).sum() / 2]
    )


def test_assess_takes_an_offset_and_no_other_term():
    fit = gslfast.fit(TABLE, 1, offset=CELLS)
    assessed = gslfast.assess(TABLE, fit.f, fit.g, b=np.log(fit.column_marginal) - fit.beta, offset=CELLS)
    assert (assessed.status, assessed.kl) == ("converged", pytest.approx(fit.kl))
    with pytest.raises(gslfast.InputError, match="no row_covariates"):
        gslfast.assess(TABLE, fit.f, fit.g, row_covariates=AGE)


def test_numbers_in_another_order_are_not_matched_by_position_in_silence(tmp_path):
    numbered, age = TABLE.reset_index(drop=True), AGE.reset_index(drop=True)
    for table, covariate in (numbered[::-1], age), (numbered, age[::-1]):
        with pytest.warns(gslfast.InputWarning, match="number their rows in different orders"):
            gslfast.fit(table, 0, row_covariates=covariate)
    with pytest.warns(gslfast.InputWarning, match="offset and the table number their rows"):
        gslfast.fit(numbered[::-1], 0, offset=CELLS.reset_index(drop=True))
    pd.DataFrame({"age": age, "rank": range(5)}).to_csv(tmp_path / "bare.csv", index=False)
    bare = gslfast.fit(numbered, 0, row_covariates=tmp_path / "bare.csv")
    assert list(bare.row_covariate_effects) == ["age", "rank"]
    with pytest.raises(gslfast.InputError, match="no column that holds the table's row labels"):
        gslfast.fit(TABLE, 0, row_covariates=tmp_path / "bare.csv")
    with warnings.catch_warnings(action="error"):
        by_position = gslfast.fit(numbered[::-1], 0, row_covariates=age.to_numpy()[::-1])
    assert by_position.kl == pytest.approx(gslfast.fit(TABLE, 0, row_covariates=AGE).kl)


def test_covariates_may_come_from_several_places(tmp_path):
    square = (AGE**2).rename("square")
    square[::-1].to_csv(tmp_path / "square.csv", index_label="row")
    fit = gslfast.fit(TABLE, 0, row_covariates=[AGE, str(tmp_path / "square.csv")])
    whole = gslfast.fit(TABLE, 0, row_covariates=pd.concat([AGE, square], axis=1))
    pd.testing.assert_frame_equal(fit.row_covariate_effects, whole.row_covariate_effects)


def test_a_masked_offset_is_missing():
    with pytest.raises(gslfast.InputError, match="offset has no finite value in row 'a', column 'w'"):
        gslfast.fit(TABLE, 0, offset=np.ma.array(CELLS, mask=np.eye(5, 4)))


def test_a_cell_covariate_that_lies_wholly_in_excluded_cells_is_left_out(example):
    table = example("occupational_status")
    with pytest.warns(gslfast.InputWarning, match="left out of cell_covariates.*'diagonal'"):
        fit = gslfast.fit(table, 0, cell_covariates=["uniform", "diagonal"], exclude="diagonal")
    plain = gslfast.fit(table, 0, cell_covariates="uniform", exclude="diagonal")
    pd.testing.assert_frame_equal(fit.coefficients, plain.coefficients)


def test_a_factor_and_a_column_cannot_share_a_name():
    covariates = pd.DataFrame({"b": list("xyxyx"), "b[y]": AGE}, ROWS)
    with pytest.raises(gslfast.InputError, match=r"two columns named 'b\[y\]'"):
        gslfast.fit(TABLE, 0, row_covariates=covariates)


def test_a_saved_fit_opens_although_a_new_fit_would_refuse_its_factor(tmp_path):
    genotypes = pd.DataFrame({"genotype": ["AA", "Aa", "aa", "AA", "Aa"]}, ROWS)
    with pytest.raises(gslfast.InputError, match="differ only in case"):
        gslfast.fit(TABLE, 0, row_covariates=genotypes)
    fit = gslfast.fit(TABLE, 1, row_covariates=gslfast.read_covariates(genotypes, factors="genotype"))
    fit.save(tmp_path / "fit.npz")
    loaded = gslfast.Fit.load(tmp_path / "fit.npz")
    pd.testing.assert_frame_equal(loaded.fitted(), fit.fitted())
    assert loaded.score_rows(TABLE[:2], covariates=genotypes[:2]).shape == (2, 1)
