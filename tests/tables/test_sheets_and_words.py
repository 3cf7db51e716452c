"""Published spreadsheets, and files of tokens."""

import warnings

import numpy as np
import openpyxl
import pytest
import scipy.sparse

import gslfast
from gslfast import InputError, InputWarning, read_table

CLASSES = ["upper", "middle", "lower", "farm"]
COUNTS = [[50, 45, 8, 18], [28, 174, 84, 154], [11, 78, 110, 223], [14, 150, 185, 714]]
ROWS = [[label, *counts] for label, counts in zip(CLASSES, COUNTS, strict=True)]
HEADER = ["Father", *CLASSES]


@pytest.fixture
def sheet(tmp_path):
    def write(rows, merged=()):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write


@pytest.fixture
def text(tmp_path):
    def write(content):
        (tmp_path / "t.txt").write_text(content, encoding="utf-8")
        return tmp_path / "t.txt"

    return write


def test_a_range_picks_the_table_out_of_a_sheet(sheet):
    path = sheet([["Code", *HEADER], *([code, *row] for code, row in enumerate(ROWS)), [], [9, "more", 1]])
    with pytest.raises(InputError, match="cell_range"):
        read_table(path)
    for cells in ("B1:F5", "$f$5:$b$1"):
        table = read_table(path, cell_range=cells)
        assert (table.values.tolist(), list(table.rows)) == (COUNTS, CLASSES)
    for cells, cause in (("B1", "two corners"), ("X1:Z9", "is empty")):
        with pytest.raises(InputError, match=cause):
            read_table(path, cell_range=cells)


@pytest.mark.filterwarnings("ignore:.*left out as a (title|note)")
def test_a_merged_header_over_numbers_and_a_footnote_under_the_total(sheet):
    top = [["Father", "Son", None, None, None, "Total"], [None, 1, 2, 3, 4]]
    body = [[number, *row, sum(row)] for number, row in enumerate(COUNTS, start=1)]
    foot = [["Total", *np.sum(COUNTS, axis=0).tolist(), int(np.sum(COUNTS))], ["a Men aged 20 to 64"]]
    assert (
        read_table(sheet(top + body + foot, ["A1:A2", "B1:E1", "F1:F2"]), totals="drop").values.tolist()
        == COUNTS
    )


PERCENT = [[row[0], *(round(100 * count / sum(row[1:]), 1) for count in row[1:])] for row in ROWS]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([HEADER, *PERCENT], "each row adds up to 100;"),
        ([[*HEADER, "N"], *([*row, 300 + 7 * row[1] // 1] for row in PERCENT)], "100, apart from 'N'"),
        ([HEADER, ["Code", 1, 2, 3, 4], *ROWS], "'Code' looks like a numbering"),
        ([HEADER, *ROWS, ["Percent", 5.3, 23.0, 19.9, 51.8]], "only the row 'Percent' has fractions"),
        ([HEADER, *ROWS, ["Mean ISEI", 70, 58, 45, 35]], "same labels but for the row 'Mean ISEI'"),
    ],
)
def test_lines_that_may_not_be_counts_get_a_warning(sheet, rows, message):
    with pytest.warns(InputWarning, match=message):
        read_table(sheet(rows))
    with warnings.catch_warnings(action="error"):
        read_table(sheet(rows), totals="keep")
        read_table(sheet([HEADER, *ROWS]))


def cells(table):
    return {(table.rows[x], table.columns[y]): table.values[x, y] for x, y in np.argwhere(table.values)}


def lines(counts, delimiter):
    return "".join(delimiter.join([*pair, str(count)]) + "\n" for pair, count in counts.items())


WORDS = {("cat", "said"): 1, ("cat", "he"): 2, ("dog", "said"): 4, ("dog", "he"): 7}


@pytest.mark.parametrize("delimiter", ["\t", " ", ","])
@pytest.mark.parametrize(
    "pairs", [[('"', "said"), ('"', "he")], [("cat", '"'), ("dog", '"')], [('"and', "he")]]
)
def test_a_quote_that_is_a_word_is_never_misread(text, delimiter, pairs):
    counts = WORDS | dict.fromkeys(pairs, 5) | {("owl", "he"): 3}
    path = text(lines(counts, delimiter))
    with pytest.raises(InputError, match="quotes=False"):
        read_table(path, layout="long")
    assert cells(read_table(path, layout="long", quotes=False, delimiter=delimiter)) == counts


@pytest.mark.filterwarnings("ignore:.*left out as a comment. line 1")
def test_words_that_look_like_comments_and_notes_are_kept(text):
    counts = {("#", "said"): 9, ("#", "he"): 8} | WORDS | {("note:", "he"): 3, ("source:", "said"): 6}
    with pytest.warns(InputWarning, match="# in line 2"):
        table = read_table(text("# made by hand today\n" + lines(counts, " ")), layout="long")
    assert cells(table) == counts
    assert cells(read_table(text("# window 5\n" + lines(WORDS, " ")), layout="long")) == WORDS


def test_a_vocabulary_labels_a_matrix_by_position():
    matrix = scipy.sparse.csr_array(np.array(COUNTS, float))
    vocabulary = {"lower": 2, "upper": 0, "farm": 3, "middle": 1}
    assert list(gslfast.fit(gslfast.Table(matrix, vocabulary, CLASSES), 1).f.index) == CLASSES
    with pytest.raises(InputError, match="labels must be"):
        gslfast.fit(gslfast.Table(matrix, set(CLASSES), CLASSES), 1)
