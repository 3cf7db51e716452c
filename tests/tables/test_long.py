import numpy as np
import pandas as pd
import pytest

from gslfast import InputError, InputWarning

LINES = ["b,y,5", "b,x,1", "a,y,2", "a,x,9"]
LONG = "\n".join(LINES) + "\n"
PAIRS = "b,y\n" * 5 + "b,x\n" + "a,y\n" * 2 + "a,x\n" * 9


@pytest.mark.parametrize(
    "text",
    [
        LONG,
        "hair,eye,count\n" + LONG,
        "hair,eye,people\n" + LONG,
        "hair,eye,0\n" + LONG,
        ",hair,eye,n\n" + "".join(f"{number},{line}\n" for number, line in enumerate(LINES)),
        "n,hair,eye\n" + "".join(f"{line[4]},{line[:3]}\n" for line in LINES),
    ],
)
def test_long_files_keep_the_order_of_their_labels(read, text):
    table = read(text)
    assert (table.values.tolist(), list(table.rows), list(table.columns)) == (
        [[5, 1], [2, 9]],
        ["b", "a"],
        ["y", "x"],
    )


@pytest.mark.parametrize(
    "above", ["", "hair,eye\n", "Survey\nhair,eye\n", "Exported,2024\nBy,me\n\nhair,eye\n"]
)
@pytest.mark.parametrize("below", ["", "\nSource: a survey, 1973\n"])
@pytest.mark.filterwarnings("ignore:.*left out as a (title|note)")
def test_raw_pairs_are_counted(read, above, below):
    table = read(above + PAIRS + below)
    assert (table.values.tolist(), list(table.rows), list(table.columns)) == (
        [[9, 2], [1, 5]],
        ["a", "b"],
        ["x", "y"],
    )
    assert table.columns.name == ("eye" if above else None)


def test_the_diagonal_of_a_square_table_is_its_diagonal(read):
    table = read("from,to,n\na,b,1\na,a,2\nb,a,3")
    assert (table.values.tolist(), list(table.columns)) == ([[2, 1], [3, 0]], ["a", "b"])


def test_numbers_as_labels_are_in_order_of_size(read):
    table = read("x,y,count\n10,2,1\n9,2,2\n10,1,3")
    assert (table.values.tolist(), list(table.rows)) == ([[0, 2], [3, 1]], ["9", "10"])


@pytest.mark.parametrize(
    ("text", "options", "cells"),
    [
        ("1,1,5\n1,2,1\n2,1,2\n2,2,9", {"layout": "long"}, [[5, 1], [2, 9]]),
        ("1,1,5\n1,2,1\n2,1,2\n2,2,9", {"layout": "wide"}, [[1, 1, 5], [1, 2, 1], [2, 1, 2], [2, 2, 9]]),
        ("x,y\n1,1\n1,2\n2,1\n2,2\n1,1", {"layout": "pairs"}, [[2, 1], [1, 1]]),
        ("s,h,e,n\nf,a,x,1\nm,a,x,2\nf,b,y,4\nm,b,y,8", {"variables": ["h", "e", "n"]}, [[3, 0], [0, 12]]),
        ("s,h,e\nf,a,x\nm,a,x\nf,b,y\nm,b,y", {"variables": "e,s"}, [[1, 1], [1, 1]]),
        ("f,a,x\nm,a,x\nf,b,y\nm,b,y", {"variables": [2, 3]}, [[2, 0], [0, 2]]),
        ("word,context\nword,a\na,context", {"header": True}, [[0, 1], [1, 0]]),
        ("h,e,n\na,x,1\na,y,\nb,y,2", {"empty_cells": "zero"}, [[1, 0], [0, 2]]),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(read, text, options, cells):
    with pytest.raises(InputError, match=next(iter(options))):
        read(text)
    assert read(text, **options).values.tolist() == cells


@pytest.mark.parametrize(
    ("text", "options", "warning", "total"),
    [
        ("Survey of 1973\n\nhair,eye,n\n" + LONG, {}, "title: line 1", 17),
        (LONG + "Source: a survey, table 3, 1973", {}, "note: line 5", 17),
        ("hair,eye,n,remark\n" + LONG.replace("\n", ",checked\n"), {}, "column 'remark'", 17),
        ("h,e,n\n" + LONG + "h,e,n\nc,x,3", {}, "header: line 6", 20),
        (LONG + "Total,,17", {}, "line 5 holds totals", 17),
        (LONG + "Sum,y,7\nSum,x,10", {}, "row 'Sum' holds totals", 17),
        (LONG + "b,y,3", {"layout": "long"}, "added up", 20),
        (LONG + "B,y,3", {}, "'b', 'B' are nearly alike", 20),
        (PAIRS + "NA,y", {}, "'NA' in line 18, column 1 is read as a category", 18),
        (PAIRS + "NA,y\na,", {"empty_cells": "missing"}, "left out: 2 of them", 17),
    ],
)
def test_a_likely_reading_comes_with_a_warning(read, text, options, warning, total):
    with pytest.warns(InputWarning, match=warning):
        assert read(text, **options).values.sum() == total


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LONG + "b,y,3", {}, r"duplicate cell \('b', 'y'\) in line 1 and line 5"),
        (LONG.replace("5", "five"), {}, "line 1, column 3 holds the text 'five'"),
        (LONG + "b,y,-1", {"layout": "long"}, "line 5, column 3 is negative"),
        (PAIRS + "a,", {}, "line 18, column 2 has an empty label"),
        (PAIRS + "a", {}, "line 18 .* truncated"),
        (PAIRS, {"layout": "long"}, "needs 3 columns"),
        ("h,e\n" + PAIRS, {"variables": "h,eye"}, "'eye' does not name one column"),
    ],
)
def test_a_broken_file_is_refused_with_the_place(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_a_missing_count_is_marked_but_an_absent_cell_is_zero(read):
    table = read("h,e,n\na,x,1\na,y,NA\nb,y,2", empty_cells="missing")
    assert table.missing.tolist() == [[False, True], [False, False]]


def test_many_labels_come_out_sparse(read):
    pairs = pd.DataFrame(np.random.default_rng(0).integers(600, size=(5000, 2)), columns=["word", "context"])
    pairs = pairs.map("w{}".format)
    expected = pd.crosstab(pairs.word, pairs.context)
    for text in (pairs.to_csv(index=False), pairs.value_counts().to_csv()):
        table = read(text)
        assert table.is_sparse
        assert np.array_equal(table, expected.loc[table.rows, table.columns])
        assert table.shape == expected.shape
