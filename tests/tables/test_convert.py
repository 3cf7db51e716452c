import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gslfast import InputError, InputWarning, Table, read_table
from gslfast.tables.convert import as_table

CELLS = [[1, 0, 3], [4, 5, 0]]


@pytest.mark.parametrize(
    "data",
    [
        CELLS,
        tuple(map(tuple, CELLS)),
        [[Decimal(1), False, Fraction(3)], [4.0, np.int8(5), 0]],
        *(np.array(CELLS, dtype) for dtype in ("u1", ">i4", "f2", "f8", object)),
        np.asfortranarray(CELLS),
        np.ma.array(CELLS),
        *(pd.DataFrame(CELLS).astype(dtype) for dtype in ("Int64", "Float32", "int64[pyarrow]", object)),
        pd.DataFrame(CELLS).astype("category"),
        Table(np.array(CELLS), pd.Index(["a", "b"]), pd.RangeIndex(3)),
    ],
)
def test_dense_input_becomes_floats(data):
    table = as_table(data)
    assert table.values.tolist() == CELLS
    assert table.values.dtype == np.float64
    assert table.values.flags.c_contiguous
    assert table.missing is None


def test_booleans_and_extreme_cells_are_counts():
    assert as_table(np.eye(2, dtype=bool)).values.tolist() == [[1, 0], [0, 1]]
    assert as_table([[1e-300, 1e300], [10**30, 0]]).values.tolist() == [[1e-300, 1e300], [1e30, 0]]


@pytest.mark.parametrize("storage", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.coo_matrix])
def test_sparse_input_stays_sparse(kind, storage):
    values = as_table(kind(np.array(CELLS)).asformat(storage)).values
    assert isinstance(values, sparse.csr_array)
    assert (values.toarray().tolist(), values.nnz) == (CELLS, 4)


def test_duplicates_add_up_without_overflow_or_a_change_to_the_input():
    data = np.array([100, 0, 100], np.int8)
    for matrix in (
        sparse.coo_array((data, ([0, 0, 0], [1, 0, 1])), shape=(2, 2)),
        sparse.csr_array((data, [1, 0, 1], [0, 3, 3]), shape=(2, 2)),
        sparse.csc_array((data, [0, 1, 0], [0, 0, 3]), shape=(2, 2)),
    ):
        values = as_table(matrix).values
        assert (values.toarray().tolist(), values.nnz) == ([[0, 200], [0, 0]], 1)
        assert matrix.data.tolist() == [100, 0, 100]


def test_a_sparse_frame_and_a_vast_matrix_are_not_made_dense():
    assert as_table(pd.DataFrame.sparse.from_spmatrix(sparse.eye_array(3).tocsc())).is_sparse
    assert as_table(sparse.coo_array(([1], ([5], [7])), shape=(10**6, 10**6))).values[5, 7] == 1


def test_masked_and_excluded_cells_are_missing_and_the_input_is_untouched():
    cells = np.array([[np.nan, 2], [3, 4]])
    for table in (
        as_table(np.ma.masked_invalid(cells)),
        as_table(cells, "diagonal"),
        as_table(cells, cells != 2),
    ):
        assert table.values.tolist() == [[0, 2], [3, 4]]
        assert table.missing.tolist() == [[True, False], [False, False]]
    assert np.isnan(cells[0, 0])


@pytest.mark.parametrize("kind", [list, np.array, sparse.csc_array, pd.DataFrame])
@pytest.mark.parametrize(("cell", "cause"), [(-1, "negative"), (np.nan, "NaN"), (-np.inf, "infinite")])
def test_a_bad_cell_is_named(kind, cell, cause):
    with pytest.raises(InputError, match=f"row 1, column 2 is {cause}"):
        as_table(kind([[1, 0, 3], [0, 5, cell]]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((2, 2)), "all zero"),
        (sparse.csr_array((2, 2)), "all zero"),
        ([[1, 2], [3]], "ragged rows: row 1 has 1"),
        ([[1, 2], [3, "4"]], "row 1, column 1 is text"),
        ([[1, 2], [None, 4]], "row 1, column 0 is NaN"),
        ([[1, 10**400]], "column 1 is infinite"),
        ([[1e308, 1e308]], "too large"),
        ([[1j, 2]], "real numbers"),
        ([1, 2], "two dimensions"),
        (np.ones((2, 2, 2)), "two dimensions"),
        (np.ones((0, 3)), "empty"),
        ({"a": 1}, "not dict"),
        (pd.DataFrame({"a": pd.array([1, None], "Int64")}, ["x", "y"]), "row 'y', column 'a' is NaN"),
        (pd.DataFrame({"name": ["x", "y"], "a": [1, 2]}), "text.*set_index"),
        (pd.DataFrame(CELLS, ["x", "x"]), "duplicate row label 'x'"),
        (Table(-np.ones((1, 1)), pd.RangeIndex(1), pd.RangeIndex(1)), "negative"),
    ],
)
def test_what_is_no_table_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        as_table(data)


@pytest.mark.parametrize("name", ["All", "Both"])
@pytest.mark.parametrize("levels", [1, 2])
def test_the_margins_of_a_crosstab_are_left_out(name, levels):
    data = pd.DataFrame(np.random.default_rng(0).integers(3, size=(900, 3)), columns=list("xyz"))
    arguments = [data.x, data.z][:levels], data.y
    with pytest.warns(InputWarning, match="holds totals"):
        table = as_table(pd.crosstab(*arguments, margins=True, margins_name=name))
    assert np.array_equal(table.values, pd.crosstab(*arguments))
    assert (table.rows.name, table.columns.name) == (["x", "x / z"][levels - 1], "y")


def test_rows_that_merely_add_up_are_kept():
    assert as_table([[10, 70, 80], [30, 50, 80], [40, 120, 160]]).shape == (3, 3)
    product = pd.DataFrame(100 * np.outer([1, 2, 3], [1, 2, 3]), list("abc"), list("xyz"))
    assert as_table(product).shape == (3, 3)


def test_labels_that_read_csv_left_in_a_column_become_the_index():
    table = as_table(pd.DataFrame({"from\\to": [1, 2], "1": [5, 6], "2": [7, 8]}))
    assert (table.values.tolist(), table.rows.name, table.columns.name) == ([[5, 7], [6, 8]], "from", "to")


def test_dense_input_does_not_import_scipy_and_paths_import_nothing_heavy():
    code = """
import sys, gslfast.tables.options, gslfast.tables.paths
assert "numpy" not in sys.modules
from gslfast.tables.convert import as_table
import pandas
as_table(pandas.DataFrame([[1, 2]], ["a"]))
print("scipy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_long_frame_is_read_as_its_file_is(read):
    long = pd.DataFrame({"hair": list("bbaac"), "eye": list("yxyxx"), "count": [5, 1, 2, 9, 4]})
    coded = long.assign(hair=[2, 2, 1, 1, 3], eye=[8, 7, 8, 7, 7])
    pairs = long.loc[long.index.repeat(long["count"]), ["hair", "eye"]]
    for frame in (long, long[::2], long.astype({"hair": "category"}), coded, pairs):
        found, expected = as_table(frame), read(frame.to_csv(index=False))
        assert np.array_equal(found, expected) and found.rows.equals(expected.rows)
    assert as_table(long.set_index(["hair", "eye"])["count"]).values.tolist() == [[5, 1], [2, 9], [0, 4]]
    with pytest.raises(InputError, match=r"more than two variables.*read_table"):
        as_table(pairs.assign(sex="f"))
    assert read_table(long.assign(sex="f"), variables="eye,sex,count").values.tolist() == [[7], [14]]
