import bz2
import gzip
import io
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from scipy import sparse

from gslfast import InputError, InputWarning, read_table
from gslfast.tables import size
from gslfast.tables.formats import text as text_format
from gslfast.tables.paths import source_files

CELLS = [[1.125, 0, 3, 1500], [4, 5, 0, 7], [0, 2, 6, 1]]
FRAME = pd.DataFrame(CELLS, pd.Index(["a", "b", "é"], name="hair"), pd.Index([1, 2, 3, 4], name="eye"))
LONG = FRAME.stack().rename("count")
BANNER = "%%MatrixMarket matrix coordinate integer general\n"


def saved(save, *arguments, **keywords):
    stream = io.BytesIO()
    save(stream, *arguments, **keywords)
    return stream.getvalue()


def workbook(stream, **sheets):
    book = openpyxl.Workbook()
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for place, value in cells.items():
            sheet[place] = value
    book.save(stream)


LABELLED = {
    "wide.xlsx": saved(FRAME.to_excel),
    "offset.xlsx": saved(FRAME.to_excel, startrow=2, startcol=1),
    "misnamed.csv": saved(FRAME.to_excel),
    "text.xls": FRAME.to_csv().replace("1.125", "1.1250").encode(),
    "long.xlsx": saved(LONG.reset_index().to_excel, index=False),
    "merged.xlsx": saved(LONG.to_excel),
    "wide.parquet": saved(FRAME.to_parquet),
    "column.parquet": saved(FRAME.rename(columns=str).reset_index().to_parquet),
    "long.parquet": saved(LONG.reset_index().astype({"hair": "category"}).to_parquet),
    "categorical.parquet": saved(FRAME.set_axis(pd.CategoricalIndex(list("1234")), axis=1).to_parquet),
    "long.dta": saved(
        LONG.reset_index().astype({"hair": "category"}).to_stata, write_index=False, version=118
    ),
    "indexed.parquet": saved(LONG.to_frame().to_parquet),
    "labels.npz": saved(np.savez, counts=CELLS, rows=list(FRAME.index), columns=[1, 2, 3, 4]),
}
BARE = {
    "dense.npy": saved(np.save, np.asfortranarray(CELLS)),
    "dense.npz": saved(np.savez_compressed, CELLS),
    "dense.mtx": saved(scipy.io.mmwrite, np.array(CELLS)),
    "sparse.npz": saved(sparse.save_npz, sparse.csc_array(CELLS)),
    "sparse.mtx.gz": gzip.compress(saved(scipy.io.mmwrite, sparse.coo_array(CELLS))),
}


@pytest.mark.parametrize("name", LABELLED)
def test_labelled_formats(read, name):
    table = read(LABELLED[name], name)
    assert (table.values.tolist(), list(table.rows), list(table.columns)) == (
        CELLS,
        list("abé"),
        list("1234"),
    )


@pytest.mark.parametrize("name", BARE)
def test_array_formats(read, name):
    table = read(BARE[name], name)
    assert np.array_equal(table, CELLS)
    assert table.is_sparse == name.startswith("sparse")


@pytest.mark.parametrize("name", [name for name in LABELLED | BARE if name != "text.xls"])
def test_a_truncated_file_is_refused(read, name):
    content = (LABELLED | BARE)[name]
    with pytest.raises(InputError, match="truncated"):
        read(content[: len(content) * 7 // 8], name)


def test_sheets_and_arrays_are_chosen_by_name(read):
    first, second = {"A1": 1, "B1": 5, "A2": 2, "B2": 3}, {"A1": 7, "B1": 5, "A2": 2, "B2": 3}
    assert read(saved(workbook, notes={"A1": "Read me"}, men=first), "t.xlsx").values[0, 0] == 1
    for name, content in {
        "t.xlsx": saved(workbook, men=first, women=second),
        "t.npz": saved(np.savez, men=[[1]], women=[[7]]),
    }.items():
        for options in ({}, {"sheet": "other"}):
            with pytest.raises(InputError, match=r"'men', 'women'"):
                read(content, name, **options)
        assert read(content, name, sheet="women").values[0, 0] == 7


def test_nan_in_an_array_is_an_empty_cell(read):
    content = saved(np.save, [[np.nan, 1], [2, 3]])
    with pytest.raises(InputError, match=r"row 0, column 0 is NaN.*empty_cells"):
        read(content, "t.npy")
    assert read(content, "t.npy", empty_cells="missing").missing.tolist() == [[True, False], [False, False]]


@pytest.mark.parametrize(
    ("text", "cells"),
    [
        (BANNER + "% a comment\n\n 2  2  3\r\n1\t2   5\r\n\n2 1 0\n1 2 1", [[0, 6], [0, 0]]),
        (BANNER + "2 2 2\n1 1 3.5\n% between\n2 2 +1e+1\n", [[3.5, 0], [0, 10]]),
        (BANNER.replace("integer", "unsigned-integer") + "1 2 1\n1 2 7\n", [[0, 7]]),
        (BANNER.replace("general", "symmetric") + "2 2 2\n1 1 3\n2 1 5\n", [[3, 5], [5, 0]]),
        (BANNER.replace("integer", "pattern") + "2 2 2\n1 1\n2 1\n", [[1, 0], [1, 0]]),
        ("%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n3e0\n", [[1, 2], [2, 3]]),
    ],
)
def test_kinds_of_matrix_market(read, text, cells):
    assert np.asarray(read(text, "t.mtx")).tolist() == cells


@pytest.mark.parametrize(
    ("text", "first_word"),
    [
        ("2 0:4 2:1\n0\n1 1:7\n", 0),
        ("0 1:4 3:1\n1\n0 2:7\n", 1),
        ("# written by scikit-learn\n+1 qid:1 0:4 2:1 # first\n-1 \n+1 1:7.0", 0),
    ],
    ids=["LDA-C", "SVMlight", "SVMlight from 0"],
)
def test_a_corpus_of_word_and_count_pairs(read, text, first_word):
    table = read(text, "corpus.txt")
    assert np.asarray(table).tolist() == [[4, 0, 1], [0, 0, 0], [0, 7, 0]]
    assert list(table.columns) == [first_word, first_word + 1, first_word + 2]


def test_a_compressed_file_is_known_by_its_content(read):
    text = b",a,b\nx,1,2\ny,3,5\n"
    assert (
        read(text, "t.csv.gz").values.tolist() == read(bz2.compress(text)).values.tolist() == [[1, 2], [3, 5]]
    )


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("#DIV/0!", "error #DIV/0!"), ("#REF!", "error #REF!"), ("=B2+1", "formula without a saved value")],
)
def test_a_spreadsheet_error_is_named_and_never_zero(read, cell, cause):
    content = saved(FRAME.replace(5, cell).to_excel)
    for options in ({}, {"empty_cells": "zero"}):
        with pytest.raises(InputError, match=f"row 3, column 3 holds .*{cause}") as refusal:
            read(content, "t.xlsx", **options)
        assert "zero" not in str(refusal.value)
    assert np.argwhere(read(content, "t.xlsx", empty_cells="missing").missing).tolist() == [[1, 1]]


def test_a_spreadsheet_error_is_no_label(read):
    for frame in (FRAME, LONG.reset_index().set_index("hair")):
        with pytest.raises(InputError, match="#REF!"):
            read(saved(frame.rename({"b": "#REF!"}).to_excel), "t.xlsx")


def test_a_formula_gives_its_saved_value(read):
    stream = io.BytesIO()
    unsaved = zipfile.ZipFile(io.BytesIO(saved(FRAME.replace(5, "=2+3").to_excel)))
    with zipfile.ZipFile(stream, "w") as book:
        for name in unsaved.namelist():
            book.writestr(name, re.sub(rb"</f><v ?/>|</f><v></v>", b"</f><v>5</v>", unsaved.read(name)))
    assert read(stream.getvalue(), "t.xlsx").values.tolist() == CELLS


def npy_declaring(shape):
    return saved(
        np.lib.format.write_array_header_1_0, {"descr": "<f8", "fortran_order": False, "shape": shape}
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.mtx", BANNER + "2 2 2\n1 1 3\n", "truncated: line 2 declares 2 entries, but 1 follow"),
        ("t.mtx", BANNER + "2 2 1\n1 1 3\n2 2 1\n", "header is wrong"),
        ("t.mtx", BANNER + "2 2 2\n1 1 3,5\n2 2 1\n", "line 3 must hold the numbers"),
        ("t.mtx", BANNER + "2 2 1\n0 1 3\n", "Line 3: Row index out of bounds"),
        ("t.mtx", BANNER + "2 2 1\n2 1 -3\n", "row 1, column 0 is negative"),
        ("t.mtx", BANNER + "2 2 1\n1 1 3 4\n", "line 3 must hold the numbers"),
        ("t.mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n", "truncated"),
        ("t.json", "{}", "not supported"),
        ("t.mtx", BANNER + "2 2 0\n", "all zero"),
        ("t.mtx", BANNER + "1000000000 1000000000 1\n1 1 1\n", "too large"),
        ("t.mtx", BANNER + "9 9 99999999999999\n1 1 1\n", "too large"),
        ("t.mtx", BANNER.replace("general", "symmetric") + "2 2 2\n1 2 3\n2 1 3\n", "both sides"),
        ("t.mtx", BANNER.replace("integer", "complex") + "1 1 1\n1 1 3 0\n", "line 1 must be like"),
        ("t.npy", npy_declaring((10**6, 10**6)), "too large"),
        ("t.npy", npy_declaring((10**4, 10**4)), "truncated"),
        ("t.npy", saved(np.save, np.array([[{}]])), "pickled"),
        ("t.npy", saved(np.save, np.ones((2, 2, 2))), "two dimensions"),
        (
            "t.npz",
            saved(np.savez, format=b"csr", shape=[1, 2], data=[1], indices=[9], indptr=[0, 1]),
            "damaged",
        ),
        ("t.xlsx", saved(workbook, far={"A1": 1, "XFD1048576": 1}), "too large.*XFD1048576"),
        ("t.xlsx", saved(FRAME.replace(5, "x").to_excel), r"row 3, column 3 \('b', '2'\) holds the text"),
        ("t.parquet", saved(FRAME.replace(5, np.nan).to_parquet), "row 2, column 3 .* is empty"),
        ("t.ldac", "2 1:14 3:1\n2 1:4 2:4\n3 1:1 2:5\n", "document 3 of this LDA-C file declares 3 words"),
        ("t.svm", "1 1:14 3:1\n1,2 1:4\n", "line 2 must hold LDA-C or SVMlight"),
        ("t.rds", b"X", "not supported"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


def test_an_option_that_cannot_apply_is_refused(read):
    with pytest.raises(InputError, match="layout='long' does not apply"):
        read(BARE["dense.npy"], "t.npy", layout="long")


def test_a_path_that_is_no_file_is_refused(tmp_path):
    for path, message in ((tmp_path / "absent.csv", "no such file"), (tmp_path, "folder"), (3, "path")):
        with pytest.raises(InputError, match=message):
            read_table(path)


def test_label_files_beside_a_matrix(tmp_path):
    files = [tmp_path / name for name in ("a.b.mtx.gz", "a.b.rows.txt", "a.b.cols.txt")]
    files[0].write_bytes(BARE["sparse.mtx.gz"])
    files[1].write_bytes(b"G1\tTP53\r\nG2\tTP53\r\nnan\r\n")
    assert source_files(files[0]) == files[:2]
    assert list(read_table(files[0]).rows) == ["G1\tTP53", "G2\tTP53", "nan"]
    for text, message in (("a\nb\n", "a.b.cols.txt: there are 2 labels"), ("a\nb\nc\na", "duplicate column")):
        files[2].write_text(text)
        with pytest.raises(InputError, match=message):
            read_table(files[0])


def test_a_10x_folder(tmp_path):
    files = [tmp_path / name for name in ("matrix.mtx.gz", "features.tsv.gz", "barcodes.tsv")]
    files[0].write_bytes(BARE["sparse.mtx.gz"])
    files[1].write_bytes(gzip.compress(b"G1\tTP53\tGene\nG2\tTP53\tGene\nG3\tCD4\tGene\n"))
    files[2].write_text("AA-1\nAC-1\nAG-1\nAT-1\n")
    table = read_table(tmp_path)
    assert (list(table.rows), table.columns[3], source_files(tmp_path)) == (["G1", "G2", "G3"], "AT-1", files)


@pytest.mark.parametrize("name", ["bci", "kjv_bigram", "pbmc"])
def test_real_matrices_match_scipy(data_folder, name):
    path = data_folder / "large" / f"{name}.mtx.gz"
    table = read_table(path)
    assert (table.values != scipy.io.mmread(path, spmatrix=False)).nnz == 0
    assert list(table.rows) == (path.parent / f"{name}.rows.txt").read_text().splitlines()


def test_a_bag_of_words(tmp_path):
    (tmp_path / "docword.kos.txt.gz").write_bytes(gzip.compress(b"2\n3\n3\n1 1 4\n1 3 1\n2 2 6\n"))
    (tmp_path / "vocab.kos.txt").write_text("ant\nbee\ncow\n")
    table = read_table(tmp_path / "docword.kos.txt.gz")
    assert (np.asarray(table).tolist(), list(table.columns)) == (
        [[4, 0, 1], [0, 6, 0]],
        ["ant", "bee", "cow"],
    )


@pytest.mark.parametrize(("by", "files"), [("eye", 4), ("hair", 3)])
def test_a_partitioned_folder_keeps_the_order_of_its_variables(tmp_path, by, files):
    LONG.rename("sold").reset_index().to_parquet(tmp_path / "sales", partition_cols=[by])
    table = read_table(tmp_path / "sales")
    assert pd.DataFrame(table.values, table.rows).sort_index().to_numpy().tolist() == CELLS
    assert len(source_files(tmp_path / "sales")) == files


def test_pickled_labels_are_left_unread(read):
    with pytest.warns(InputWarning, match="'rows' cannot be read"):
        assert (
            read(saved(np.savez, CELLS, rows=np.array(list("abc"), object)), "t.npz").values.tolist() == CELLS
        )


def ods_cell(text, more=""):
    return f'<table:table-cell office:value-type="string" {more}><text:p>{text}</text:p></table:table-cell>'


def ods(rows):
    prefixes = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text", "calcext")
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    sheet = f'<table:table table:name="s">{body}</table:table>'
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f"<office:document-content {prefixes}>{sheet}</office:document-content>")
    return stream.getvalue()


def test_labels_that_are_merged_in_an_ods_sheet(read):
    rows = [ods_cell("hair") + ods_cell("eye") + ods_cell("n")]
    for hair, (first, second) in {"a": (1, 2), "b": (3, 4)}.items():
        rows += [ods_cell(hair, 'table:number-rows-spanned="2"') + ods_cell("x") + ods_cell(first)]
        rows += ["<table:covered-table-cell/>" + ods_cell("y") + ods_cell(second)]
    with pytest.warns(InputWarning, match="read as the one above it"):
        assert read(ods(rows), "t.ods").values.tolist() == [[1, 2], [3, 4]]


def test_an_error_in_an_ods_sheet_is_named(read):
    error = ods_cell("#DIV/0!", 'office:string-value="" calcext:value-type="error"')
    rows = ["".join(map(ods_cell, "pab")), "".join(map(ods_cell, "x12")), ods_cell("y") + error + ods_cell(4)]
    with pytest.raises(InputError, match="row 3, column 2 holds the spreadsheet error #DIV/0!"):
        read(ods(rows), "t.ods", empty_cells="zero")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_text_past_the_limit_is_refused(read, monkeypatch, pack):
    content = b",a,b\nx,1,2\ny,3,5" + b"\n" * 99
    monkeypatch.setattr(text_format, "MAX_TEXT_BYTES", len(content))
    assert read(pack(content)).values.tolist() == [[1, 2], [3, 5]]
    with pytest.raises(InputError, match="too large"):
        read(pack(content + b"\n"))


def test_the_size_of_a_table_is_estimated_from_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(size, "_HEAD_BYTES", 100_000)
    random = np.random.default_rng(0)
    graph = sparse.random_array((3000, 2000), density=0.005, rng=random)
    edges, wide = pd.DataFrame({"x": graph.row, "y": graph.col, "n": 1}), random.poisson(3, (900, 200))
    for name, write, expected in [
        ("t.mtx", lambda path: scipy.io.mmwrite(path, graph), (3000, 2000, 30_000)),
        ("t.npz", lambda path: sparse.save_npz(path, graph), (3000, 2000, 30_000)),
        ("t.npy", lambda path: np.save(path, wide), (900, 200, 180_000)),
        ("t.parquet", edges.to_parquet, (3000, 2000, 30_000)),
        ("long.csv", lambda path: edges.to_csv(path, index=False), (3000, 2000, 30_000)),
        ("wide.csv.gz", pd.DataFrame(wide).to_csv, (900, 200, 180_000)),
    ]:
        write(tmp_path / name)
        ratios = np.divide(sorted(size.estimate_size(tmp_path / name)), sorted(expected))
        assert (abs(np.log2(ratios)) <= 1).all(), name
    assert size.estimate_size(tmp_path / "absent.csv") == (1, 1, 1)


def test_a_vast_matrix_of_few_entries_keeps_only_the_lines_in_use(read):
    with pytest.warns(InputWarning, match="empty rows and columns of the 20,000,000 x 20,000,000"):
        table = read(BANNER + "20000000 20000000 3\n1 1 3\n1 20000000 4\n8 1 5\n", "t.mtx")
    assert np.asarray(table).tolist() == [[3, 0, 4], [5, 0, 0], [0, 0, 0]]
    assert list(table.rows) == list(table.columns) == [0, 7, 19_999_999]


def test_empty_lines_under_a_wide_header_are_counted_before_they_are_held(read):
    with pytest.raises(InputError, match="too large"):
        read("a," * 50_000 + "\n" * 50_000)
