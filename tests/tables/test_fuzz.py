"""Whatever the bytes, reading ends in a sound table or an InputError; what was written is what is read."""

import csv
import io
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from gslfast import InputError
from gslfast.tables.aligning import cell_variable, line_variables
from gslfast.tables.formats.delimited import read_delimited
from gslfast.tables.options import ReadOptions
from tests.tables.test_formats import BANNER, BARE, LABELLED

pytestmark = pytest.mark.filterwarnings("ignore::gslfast.common.errors.InputWarning")
many = settings(max_examples=5 * settings().max_examples)

CELLS = [
    "",
    " ",
    "0",
    "1",
    "2",
    "3",
    "1.5",
    '"1,234"',
    "-1",
    "inf",
    "NA",
    "a",
    "b",
    "é",
    "x\\y",
    "Total",
    "n",
    "#",
    '"',
]
OPTIONS = {
    "layout": ["wide", "long", "pairs"],
    "header": [True, False],
    "row_labels": [True, False],
    "empty_cells": ["zero", "missing"],
    "totals": ["drop", "keep"],
    "decimal": [","],
    "skip_rows": ["a", "*"],
    "skip_columns": ["b", "?"],
    "label_columns": ["1,2", "a"],
    "skip_lines": [1],
    "where": [{"1": "1"}, {"a": ["b", "2"]}],
    "transpose": [True],
}
SHEET_OPTIONS = [{}, {"columns": "a"}, {"factors": "b"}, {"factors": []}, {"label_column": 2}]
options = st.lists(st.sampled_from([(name, v) for name in OPTIONS for v in OPTIONS[name]]), max_size=2).map(
    dict
)
cells = st.sampled_from(CELLS) | st.sampled_from(CELLS[2:6])
lines = st.integers(1, 5).flatmap(
    lambda width: st.lists(
        st.lists(cells, min_size=width, max_size=width) | st.lists(cells, max_size=6), max_size=8
    )
)


def assert_sound(read, *arguments, **keywords):
    with suppress(InputError):
        table = read(*arguments, **keywords)
        assert table.shape == (len(table.rows), len(table.columns))
        assert table.values.min() >= 0
        assert 0 < table.values.sum() < np.inf


@many
@given(lines, st.sampled_from(",;\t "), options)
def test_any_lines_of_cells(read, lines, delimiter, options):
    assert_sound(read, "\n".join(map(delimiter.join, lines)), **options)


@many
@given(lines, st.sampled_from([["a", "b"], ["1", "2", "3"], range(2)]), st.sampled_from(SHEET_OPTIONS))
def test_any_sheet_of_covariates(tmp_path_factory, lines, labels, options):
    path = tmp_path_factory.getbasetemp() / "any_sheet.csv"
    path.write_text("\n".join(map(",".join, lines)), encoding="utf-8")
    labels = pd.Index(labels)
    with suppress(InputError):
        variables = line_variables("row_covariates", {"path": path, **options}, labels, "row")
        assert variables.design().shape == (len(labels), len(variables.design_names))
        assert np.isfinite(variables.design()).all()
    with suppress(InputError):
        assert cell_variable("zone", path, labels, labels).values.shape == (len(labels), len(labels))


@many
@given(st.lists(st.lists(cells, min_size=5, max_size=5), min_size=1, max_size=14))
def test_any_long_file_with_further_columns(read, lines):
    assert_sound(read, "\n".join(map(",".join, lines)), variables="1,2,3", empty_cells="missing")


@many
@given(st.binary(max_size=40) | st.text(max_size=40).map(str.encode))
def test_any_bytes(read, content):
    assert_sound(read, content)


@many
@given(st.sampled_from(["coordinate", "array"]), st.sampled_from(["general", "symmetric"]), lines)
def test_any_matrix_market_entries(read, storage, symmetry, lines):
    banner = BANNER.replace("coordinate", storage).replace("general", symmetry)
    size = "2 2\n" if storage == "array" else f"3 3 {len(lines)}\n"
    assert_sound(read, banner + size + "\n".join(map(" ".join, lines)), "t.mtx")


@many
@given(
    st.sampled_from(list(LABELLED | BARE)),
    st.floats(0, 1),
    st.binary(max_size=3),
)
def test_any_damage_to_a_binary_file(read, name, share, patch):
    content = (LABELLED | BARE)[name]
    start = int(share * len(content))
    assert_sound(read, content[:start] + patch + content[start + len(patch) :], name)


@many
@given(
    st.lists(st.lists(st.text('ab1 ,;"\né', max_size=5), min_size=1, max_size=4), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_splitting_undoes_the_csv_module(rows, delimiter, quoting):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    grid = read_delimited(stream.getvalue().encode(), ReadOptions(delimiter=delimiter, quotes=True))
    padded = [[cell.strip() for cell in row] + [""] * grid.width for row in rows]
    assert [grid.line(line) for line in range(grid.height)] == [row[: grid.width] for row in padded]
    assert sorted(grid.short_lines.values()) == sorted(len(row) for row in rows if len(row) < grid.width)
    assert len(grid.long_lines) == sum(any(row[grid.width :]) for row in padded)


@many
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, min_side=2),
        elements=st.integers(1, 9999) | st.floats(1e-300, 1e300),
    ),
    st.sampled_from([["b", "a c", "d, e", "f;g", 'h"', "NA", "k"], [1, 2, 5, 10, 20, 50, 99]]),
    st.sampled_from([(",", "."), (";", ","), ("\t", ".")]),
    st.sampled_from(["", "Table 1\n", "Men, by class\n\n"]),
    st.booleans(),
)
def test_a_labelled_table_comes_back_exactly(read, values, labels, marks, title, long):
    frame = pd.DataFrame(values, labels[: len(values)], labels[: values.shape[1]])
    written = frame.rename_axis(index="x", columns="y").stack().rename("count") if long else frame
    text = title + written.to_csv(sep=marks[0], decimal=marks[1])
    table = read(text, totals="keep", decimal=marks[1])
    assert np.array_equal(table.values, values)
    assert list(table.rows) == list(map(str, frame.index))
