import gzip
import lzma
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gslfast
from gslfast import InputError, InputWarning, read_table

CLEAN = "father\\son,clerk,cadre,ouvrier\nclerk,1275,364,0\ncadré,55,2597,394\nfarmer,43,87,12045\n"
CELLS = [[1275, 364, 0], [55, 2597, 394], [43, 87, 12045]]
SHIPPED = Path(gslfast.__file__).parent / "data"
FROM_R = Path(__file__).parent / "from_r"


def grouped(mark, delimiter=",", tail=""):
    cells = [[f'"{cell:,}{tail}"'.replace(",", mark, cell >= 1000) for cell in row] for row in CELLS]
    lines = [line.split(",") for line in CLEAN.splitlines()]
    rows = [lines[0], *([line[0], *row] for line, row in zip(lines[1:], cells, strict=True))]
    return "\n".join(delimiter.join(row) for row in rows)


SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "stray spaces": CLEAN.replace(",", " , "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\ncadré", "\n\n,,,\n \ncadré") + ",,,\n",
    "double spaced": CLEAN.replace("\n", "\n\n"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "offset": "".join(f",,{line}\n" for line in CLEAN.splitlines()),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "quoted": grouped(""),
    "thousands commas": grouped(","),
    "thousands spaces": grouped("\u202f", ";"),
    "thousands apostrophes": grouped("'", ";"),
    "thousands points and decimal commas": grouped(".", ";", ",0"),
    "exponent": CLEAN.replace("1275", "1.275E+03"),
    "gzip": gzip.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-32")},
}
WARNED = {
    "title": ("Mobility\n" + CLEAN, r"title: line 1 \('Mobility'\).*skip_lines=0"),
    "padded title": ("Mobility,,,\n,,,\n,Son,,\n" + CLEAN, r"line 1 .* line 3 \('Son'\)"),
    "merged header": ("Father,Son,,Other\n" + CLEAN, "Father Son Other"),
    "title with commas": ("Men, 1973, by class\n" + CLEAN, "Men 1973 by class"),
    "export details": ("Exported,2024-01-05\nBy,me\n\n" + CLEAN, "Exported .* line 2"),
    "notes": (CLEAN + "\nMen only\nSource: survey, 1973\n", "note: line 6 .* line 7"),
    "joined": (CLEAN.replace("\nfarmer", f"\n{CLEAN.splitlines()[0]}\nfarmer"), "header: line 4"),
    "cp1252": (CLEAN.encode("cp1252"), "encoding"),
}


@pytest.mark.parametrize("way", SAVED | WARNED)
def test_a_file_reads_the_same_however_it_was_saved(read, way):
    with pytest.warns(InputWarning, match=WARNED[way][1]) if way in WARNED else nullcontext():
        table = read(WARNED[way][0] if way in WARNED else SAVED[way])
    assert table.values.tolist() == CELLS
    assert (table.rows.name, *table.rows) == ("father", "clerk", "cadré", "farmer")
    assert (table.columns.name, *table.columns) == ("son", "clerk", "cadre", "ouvrier")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("labels", ["µ ° ½ ×", "£5 €3 ±2 ÄÖÜ", "É é à ñ", "+/- <5 >=9 ~"])
def test_labels_unlike_prose_are_decoded(read, labels, encoding):
    a, b, x, y = labels.split()
    is_guess = encoding == "cp1252" and not labels.isascii()
    with pytest.warns(InputWarning, match="encoding") if is_guess else nullcontext():
        table = read(f",{a},{b}\n{x},5,1\n{y},2,9\n".encode(encoding))
    assert [*table.columns, *table.rows] == labels.split()


def test_greek_letters_within_latin_labels_are_decoded(read):
    table = read(",CD8α,IL-1β\nTNFα,5,1\nIFNγ,2,9\n")
    assert [*table.columns, *table.rows] == ["CD8α", "IL-1β", "TNFα", "IFNγ"]


@pytest.mark.parametrize(
    ("text", "rows", "columns"),
    [
        ("5,1,7\n2,9,4", [0, 1], [0, 1, 2]),
        ("5.0e+00 1 7\n2 9 4", [0, 1], [0, 1, 2]),
        ("V1,V2,V3\n5,1,7\n2,9,4", [0, 1], ["V1", "V2", "V3"]),
        ("a,5,1,7\nb,2,9,4", ["a", "b"], [0, 1, 2]),
        (",0,1,2\n0,5,1,7\n1,2,9,4", ["0", "1"], ["0", "1", "2"]),
        ("sex,1,2,3\nf,5,1,7\nm,2,9,4", ["f", "m"], ["1", "2", "3"]),
        ("from,1,2,3\n1,5,1,7\n2,2,9,4", ["1", "2"], ["1", "2", "3"]),
        ("kids,0,1,2+\n0,5,1,7\n1+,2,9,4", ["0", "1+"], ["0", "1", "2+"]),
        ("site,oak,ash,elm\n107,5,1,7\n012,2,9,4", ["107", "012"], ["oak", "ash", "elm"]),
        (",none,NA,all\nnan,5,1,7\nnull,2,9,4", ["nan", "null"], ["none", "NA", "all"]),
        (",name,oak,ash,elm\n0,x,5,1,7\n1,y,2,9,4", ["x", "y"], ["oak", "ash", "elm"]),
        (',"a, b","c\nd",5" nail\n=1+1,5,1,7\n<b>,2,9,4', ["=1+1", "<b>"], ["a, b", "c\nd", '5" nail']),
        ("taxon,x,y,z\nk;p;c;o,5,1,7\nk;p;c;f,2,9,4", ["k;p;c;o", "k;p;c;f"], ["x", "y", "z"]),
    ],
)
def test_labels_are_told_from_counts(read, text, rows, columns):
    table = read(text)
    assert (table.values.tolist(), list(table.rows), list(table.columns)) == (
        [[5, 1, 7], [2, 9, 4]],
        rows,
        columns,
    )


@pytest.mark.parametrize(
    ("text", "option", "value", "cells"),
    [
        ("0,1,2\n5,1,7\n2,9,4", "header", True, [[5, 1, 7], [2, 9, 4]]),
        ("1990,1995,2000\n5,1,7", "header", False, [[1990, 1995, 2000], [5, 1, 7]]),
        ("dose,yes,no\n10,5,1\n20,2,9", "row_labels", True, [[5, 1], [2, 9]]),
        (",a,b\nx,5,\ny,2,9", "empty_cells", "zero", [[5, 0], [2, 9]]),
        (";a;b\nx;1,250;3\ny;2;9", "decimal", ",", [[1.25, 3], [2, 9]]),
        ("\ta\tb\nx\t1.250\t3\ny\t2\t9", "decimal", ",", [[1250, 3], [2, 9]]),
        (",a,b\nx,5,1\ny,2,9\nTotal,8,12", "totals", "drop", [[5, 1], [2, 9]]),
        (",a,b\nx,500,1\ny,2,900\nz,502,901", "totals", "keep", [[500, 1], [2, 900], [502, 901]]),
        (",a,b\nŤ,5,1\ny,2,9".encode("cp1250"), "encoding", "cp1250", [[5, 1], [2, 9]]),
        (",a,b\nx,5,1\ny,2,9".encode("utf-16-le"), "encoding", "utf-16-le", [[5, 1], [2, 9]]),
        (",é,ж\nx,5,1\ny,2,9".encode("utf-16-be"), "encoding", "utf-16-be", [[5, 1], [2, 9]]),
        ("a:5:1\nb:2:9", "delimiter", ":", [[5, 1], [2, 9]]),
    ],
)
def test_an_ambiguity_names_the_option_that_settles_it(read, text, option, value, cells):
    with pytest.raises(InputError, match=option):
        read(text)
    assert read(text, **{option: value}).values.tolist() == cells


@pytest.mark.parametrize(
    ("text", "warning", "cells"),
    [
        (grouped(".", ";"), "read as 1275, unless decimal='.'", CELLS),
        ("dose,yes,no\n10,5,1\n20,2,9\n50,3,4", "row_labels=False", [[5, 1], [2, 9], [3, 4]]),
        ("oak,ash\n9,5\n3,4", "row_labels=True", [[9, 5], [3, 4]]),
        ("711,197\n9,2\n2,3", "header=True", [[711, 197], [9, 2], [2, 3]]),
        ("# my own table\n5.0e+00 1 7\n2 9 4", "comment: line 1", [[5, 1, 7], [2, 9, 4]]),
        (CLEAN + "Total,1373,3048,12439", "row 'Total' holds totals", CELLS),
        (CLEAN + ",1373,3048,12439", "row '' holds totals", CELLS),
        (",Gesamt,a,b\nx,6,5,1\ny,11,2,9", "column 'Gesamt' holds totals", [[5, 1], [2, 9]]),
        (",a,b,Sum\nx,5,1,6\ny,2,9,11\nSum,7,10,", "holds totals", [[5, 1], [2, 9]]),
        ("50,10,60\n20,90,110\n70,100,170", "holds totals", [[50, 10], [20, 90]]),
        ("x,0,5,All\n3,5,1,6\n7,2,9,11\nAll,7,10,17", "'All' holds totals", [[5, 1], [2, 9]]),
    ],
)
def test_a_likely_reading_comes_with_a_warning(read, text, warning, cells):
    with pytest.warns(InputWarning, match=f"table.csv: .*{warning}"):
        assert read(text).values.tolist() == cells


def test_missing_cells_are_marked(read):
    table = read(",a,b\nx,NA,1\ny,2,", empty_cells="missing")
    assert (table.values.tolist(), table.missing.tolist()) == (
        [[0, 1], [2, 0]],
        [[True, False], [False, True]],
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("394", "n=3"), r"line 3, column 4 \('cadré', 'ouvrier'\) holds the text 'n=3'"),
        (CLEAN.replace("394", "-3"), "line 3, column 4 .* negative"),
        (CLEAN.replace("394", "1e999"), "line 3, column 4 .* infinite"),
        (CLEAN.replace("394", '"3,94"').replace("55", "5.5"), "line 3, column 4 .* decimal mark"),
        (CLEAN.replace("clerk,1275", '"cl\nerk",1275').replace("87", "x"), "line 5, column 3"),
        (CLEAN.replace(",394", ""), "ragged rows: line 3 has 3 cells where the table has 4"),
        (CLEAN.replace("2597", "2,597"), "ragged rows: line 3 has 5 cells"),
        (CLEAN.replace(",ouvrier", ""), "ragged rows: line 1"),
        (CLEAN[:-10], "line 4 .* truncated"),
        (CLEAN[:-14], "line 4 .* truncated"),
        (grouped("")[:-2], "line 4 opens a quote"),
        (gzip.compress(CLEAN.encode())[:-12], "truncated"),
        (CLEAN.encode("utf-16")[:-1], "truncated"),
        (CLEAN.replace("farmer", "clerk"), "duplicate row label 'clerk', in lines 2 and 4"),
        (CLEAN.replace("ouvrier", "clerk "), "duplicate column label 'clerk', in columns 2 and 4"),
        (CLEAN.replace("farmer", ""), "line 4 has an empty row label"),
        (CLEAN + "\n" + CLEAN, "duplicate row label 'clerk', in lines 2 and 7"),
        ("5,1,7\n2,x,4\n3,8,1", "line 2, column 2 holds the text 'x'"),
        ("5,x,7\n2,9,4\n3,8,1", r"line 1 \('5', 'x', '7'\)"),
        ("x,8,7\n9,2,4\n3,8,1", r"line 1 \('x', '8', '7'\)"),
        (",a,b\nx,12%,88%\ny,50%,50%", "line 2, column 2 .* '12%'"),
        (",a,b\nx,1,2\ny,4,5\nTotal,5,7\n%,42,58", "'Total' is the sum of 'x', 'y'"),
        (",a,b\nx,,2\ny,4,5\nTotal,5,7", "line 2, column 2 .* is empty"),
        (CLEAN + "source,1,,", "line 5, column 3 .* is empty"),
        (CLEAN.splitlines()[0], "no rows"),
        (",a,b\nx,0,0\ny,0,0", "all zero"),
        (b"\1\0\0\2" * 9, "no text"),
        ("", "empty"),
        (" \n,,\n", "empty"),
    ],
)
def test_a_broken_file_is_refused_with_the_place(read, text, message):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"heder": True}, "did you mean 'header'"),
        ({"header": 0}, "true or false"),
        ({"layout": "tall"}, "'wide', 'long' or 'pairs'"),
        ({"variables": "a"}, "two columns"),
        ({"variables": "a,b", "layout": "long"}, "three names"),
        ({"delimiter": "ab"}, "one ASCII character"),
        ({"encoding": "rot13"}, "not a known text encoding"),
        ({"skip_lines": -1}, "skip_lines must be greater"),
        ({"label_columns": "a", "layout": "long"}, "for a wide table"),
        ({"label_columns": "mother"}, "'mother' does not name one column"),
        ({"feature_type": "Peaks"}, "does not apply"),
        ({"sheet": "a"}, "only to workbooks"),
    ],
)
def test_a_bad_option_is_refused(read, options, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, **options)


@pytest.mark.filterwarnings("ignore:.*'Sum' holds totals")
@pytest.mark.parametrize("path", sorted(FROM_R.glob("*-*")), ids=lambda path: path.name)
def test_files_that_r_wrote(path):
    name, way = path.stem.split("-", 1)
    expected = pd.read_csv(SHIPPED / f"{name}.csv", index_col=0, dtype={0: str})
    table = read_table(path)
    assert np.array_equal(table.values * (8 if way == "eighths" else 1), expected)
    if way == "quoted":
        assert table.rows[0] == 'jet "black", 5"'
    elif way not in ("matrix", "no-row-names"):
        assert (list(table.rows), list(table.columns)) == (list(expected.index), list(expected.columns))


def test_a_data_frame_of_observations_that_r_wrote():
    assert read_table(FROM_R / "warpbreaks.csv").values.tolist() == [[9, 9, 9], [9, 9, 9]]


def test_every_reference_table_reads_with_no_options(data_folder):
    paths = [path for path in (data_folder / "tables").glob("*.csv") if "reference" not in path.name]
    assert paths
    for path in paths:
        expected, table = pd.read_csv(path, index_col=0, dtype={0: str}), read_table(path)
        assert np.array_equal(table.values, expected)
        assert (list(table.rows), list(table.columns)) == (list(expected.index), list(expected.columns))
