"""Rows and columns that are no counts are left out or asked about, and the advice gives the right table."""

import ast
import re
import warnings

import numpy as np
import pandas as pd
import pytest

from gslfast import InputError, InputWarning, read_table
from gslfast.tables.convert import as_table
from gslfast.tables.read import read_and_describe, read_frame

COUNTS = np.random.default_rng(3).integers(5, 120, (6, 5))
FRAME = pd.DataFrame(COUNTS, pd.Index(list("uvwxyz"), name="place"), ["oak", "ash", "elm", "yew", "fir"])


def with_columns(at=0, **columns):
    return pd.concat([FRAME.iloc[:, :at], pd.DataFrame(columns, FRAME.index), FRAME.iloc[:, at:]], axis=1)


def follow_advice(read, text, option):
    """The table that the value of `option` in a message gives, with no further warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            read(text)
            said = " ".join(str(each.message) for each in caught)
        except InputError as error:
            said = str(error)
    return read(text, **{option: ast.literal_eval(re.search(rf"{option}=(\[.*?\])", said)[1])})


@pytest.mark.parametrize(
    "frame",
    [
        with_columns(year=[2019, 2021, 2019, 2020, 2020, 2021]),
        with_columns(5, bp=[823, 3115, 2093, 1159, 3570, 2855]),
        with_columns(2, a=[823, 3115, 2093, 1159, 3570, 2855], b=[9100, 7200, 5050, 8800, 6400, 7777]),
        with_columns(nummer=range(1, 7)),
        with_columns(5, treated=[0, 1, 1, 0, 0, 1]),
        with_columns(round=[3] * 6),
        with_columns(sex=[1, 2, 2, 1, 2, 1]),
        with_columns(jahr=[102, 101, 102, 103, 101, 103]),
        with_columns(5, shop=[11, 15, 17, 31, 40, 44]),
        with_columns(breite=np.linspace(50.1, 53.3, 6), tiefe=[25, 52, 27, 42, 64, 26], salz=np.full(6, 3.5)),
        with_columns(Lat=np.linspace(50.1, 53.3, 6), Lon=[-1.5, 2.5, 0.5, 3.5, 1.25, 4.5], Depth=[9] * 6),
        with_columns(5, remark=list("abcabc")),
    ],
    ids=lambda frame: "+".join(frame.columns.difference(FRAME.columns)),
)
def test_a_column_unlike_the_others_is_asked_about(read, frame):
    assert np.array_equal(follow_advice(read, frame.to_csv(), "skip_columns").values, COUNTS)


@pytest.mark.parametrize("outer", [["north", "south"], [2019, 2020]])
@pytest.mark.parametrize("repeated", [True, False], ids=["on every line", "once"])
def test_rows_in_groups(read, outer, repeated):
    groups = [group if repeated or not place else "" for group in outer for place in range(3)]
    with pytest.warns(InputWarning) as caught:
        table = read(with_columns(group=groups, town=list("abcabc")).to_csv(index=False))
    assert (table.values.tolist(), table.rows[4]) == (COUNTS.tolist(), f"{outer[1]} / b")
    assert len(caught) == 2 - repeated


def test_a_repeated_label_gets_advice_that_names_the_columns(read):
    text = with_columns(region=list("nnnsss"), dose=[10, 20, 50] * 2).to_csv(index=False)
    assert np.array_equal(follow_advice(read, text, "label_columns").values, COUNTS)


def test_a_numbering_before_the_labels_is_left_out(read):
    with pytest.warns(InputWarning, match="numbering: the column 'index'"):
        table = read(FRAME.reset_index().reset_index().to_csv(index=False))
    assert (table.values.tolist(), list(table.rows)) == (COUNTS.tolist(), list(FRAME.index))


def test_two_levels_of_columns_as_pandas_writes_them(read):
    table = read(pd.concat({"n": FRAME}, axis=1).to_csv())
    assert (table.values.tolist(), table.rows.name, table.columns[0]) == (COUNTS.tolist(), "place", "n / oak")


def test_a_data_frame_of_numbers_is_asked_about_as_its_file_is():
    with pytest.warns(InputWarning, match=r"skip_columns=\['Length'\].*read_table"):
        as_table(with_columns(Length=[823, 3115, 2093, 1159, 3570, 2855]))
    long = pd.DataFrame(COUNTS).stack().rename_axis(["a", "b"]).reset_index(name="sold")
    with pytest.warns(InputWarning, match=r"variables=\['a', 'b', 'sold'\]"):
        as_table(long)


def test_the_user_can_say_that_all_columns_are_counts(read):
    assert read(with_columns(year=range(6)).to_csv(), skip_columns=[]).shape == (6, 6)


def test_plain_counts_raise_no_doubt(read):
    random = np.random.default_rng(0)
    for _ in range(100):
        height, width = random.integers(4, 12, 2)
        means = 30 * np.outer(random.lognormal(0, 0.7, height), random.lognormal(0, 0.5, width))
        read(pd.DataFrame(random.poisson(means)).add_prefix("c").rename("r{}".format).to_csv())


def test_labels_that_are_numbers_in_any_column(read):
    text = with_columns(5, store=[412, 87, 1530, 266, 951, 340]).to_csv(index=False)
    table = follow_advice(read, text, "label_columns")
    assert (table.values.tolist(), table.rows.name, table.rows[1]) == (COUNTS.tolist(), "store", "87")


@pytest.mark.parametrize(
    "levels", [[[1, 1, 2, 2, 3, 3], [0, 1] * 3], [[1, 1, 1, 2, 2, 2], [4, 7, 9, 11, 12, 15]]]
)
def test_two_columns_of_codes_name_the_rows(read, levels):
    text = with_columns(clinic=levels[0], dose=levels[1]).to_csv(index=False, sep=" ")
    table = follow_advice(read, text, "label_columns")
    assert (table.values.tolist(), table.rows[1]) == (COUNTS.tolist(), f"1 / {levels[1][1]}")


def test_two_columns_of_text_name_the_rows(read, tmp_path):
    frame = FRAME.set_axis(pd.MultiIndex.from_product([list("abc"), ["dry", "wet"]], names=["site", "soil"]))
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_excel(tmp_path / "t.xlsx")
    tables = [read_table(tmp_path / "t.parquet"), read(frame.to_csv(), label_columns=["site", "soil"])]
    with pytest.warns(InputWarning, match="'site', 'soil' together name the rows"):
        tables += [read(frame.to_csv()), read_table(tmp_path / "t.xlsx")]
    for table in tables:
        assert (table.values.tolist(), table.rows[3]) == (COUNTS.tolist(), "b / wet")


ANSWERS = pd.DataFrame(np.random.default_rng(1).integers(1, 4, (60, 2)), columns=["tenure", "travel"])


@pytest.mark.parametrize("ids", [range(1, 61), np.random.default_rng(2).permutation(9000)[:60]])
def test_a_line_for_each_respondent(read, ids):
    expected = pd.crosstab(ANSWERS.tenure, ANSWERS.travel)
    coded = ANSWERS.set_axis(pd.Index(ids, name="lfd"))
    assert np.array_equal(follow_advice(read, coded.to_csv(), "variables").values, expected)
    with pytest.warns(InputWarning, match="left out: the column 'person'"):
        assert np.array_equal(read(coded.map("a{}".format).rename_axis("person").to_csv()).values, expected)


def test_a_long_file_of_codes_with_a_further_column(read):
    long = (
        pd.DataFrame(COUNTS).rename_axis(index="first", columns="second").stack().reset_index(name="people")
    )
    long["diag"] = (long["first"] == long.second).astype(int)
    assert np.array_equal(follow_advice(read, long.to_csv(index=False), "variables").values, COUNTS)
    with pytest.warns(InputWarning, match="left out: the column 'diag'"):
        assert np.array_equal(read(long.rename(columns={"people": "n"}).to_csv(index=False)).values, COUNTS)


def tabbed(frame, corner, **keywords):
    return frame.rename_axis(corner).to_csv(sep="\t", **keywords)


GENES = with_columns(Chr="chr1;chr1", Start="40;90", End="70;120", Strand="+;+", Length=range(60, 66))
HTSEQ = pd.concat([FRAME, FRAME[:2].set_axis(["__no_feature", "__ambiguous"])])


@pytest.mark.parametrize(
    ("program", "text"),
    [
        ("featureCounts", tabbed(GENES, "Geneid")),
        ("featureCounts", tabbed(with_columns(Length=range(60, 66)), "Geneid")),
        ("QIIME", tabbed(with_columns(5, taxonomy="k__B; p__A").set_axis([9, 4, 77, 5, 12, 8]), "#OTU ID")),
        ("mothur", tabbed(with_columns(Group=FRAME.index, numOtus=5).set_axis([0.03] * 6), "label")),
        ("htseq-count", tabbed(HTSEQ, None, header=False)),
        ("htseq-count", tabbed(HTSEQ, None)),
    ],
    ids=lambda value: value[:14],
)
def test_the_tables_of_known_programs_need_no_option(read, program, text):
    with pytest.warns(InputWarning, match=program):
        assert np.array_equal(read(text).values, COUNTS)


@pytest.mark.parametrize("header", ["", "gene\tall\tplus\tminus\n"])
def test_the_strands_of_one_star_sample_are_no_table(read, header):
    lines = ["N_unmapped 31 31 31", "N_noFeature 11 34 22", "g1 47 9 38", "g2 201 2 200", "g3 42 2 40"]
    text = header + "\n".join(lines).replace(" ", "\t")
    with pytest.raises(InputError, match=r"STAR.*strand"):
        read(text)
    with pytest.warns(InputWarning, match="STAR"):
        assert read(text.replace("31\t31\t31", "31\t17\t26")).shape == (3, 3)


@pytest.mark.parametrize("delimiter", ["\t", "    "])
@pytest.mark.parametrize("word", ["Crosstabulation", "Kreuztabelle"])
def test_an_spss_crosstab_is_refused_by_name(read, delimiter, word):
    lines = ["||Shift||Total", "||Early|Late|", "Drink|Tea|33|36|69", "|Cocoa|36|15|51", "Total||69|51|120"]
    with pytest.raises(InputError, match="SPSS"):
        read(f"Drink * Shift {word}\nCount\n" + "\n".join(lines).replace("|", delimiter))


def test_an_invisible_term_is_kept_and_a_blank_one_can_be_skipped(read):
    assert read(FRAME.rename(columns={"fir": "\ufeff"}).to_csv()).values.tolist() == COUNTS.tolist()
    text = FRAME.rename(columns={"fir": "\u00a0"}).to_csv()
    assert follow_advice(read, text, "skip_columns").values.tolist() == COUNTS[:, :4].tolist()


def test_joined_files_may_keep_their_byte_order_marks(read):
    text = "".join("\ufeff" + part.rename_axis(None).to_csv() for part in (FRAME[:3], FRAME[3:]))
    with pytest.warns(InputWarning, match="copy of the header"):
        assert read(text).values.tolist() == COUNTS.tolist()


def test_a_header_on_two_lines(read):
    both = pd.concat({"Estimate": FRAME, "MOE": FRAME // 9}, axis=1).swaplevel(axis=1)[FRAME.columns]
    repeated = both.rename_axis(None).to_csv()
    merged = re.sub(r"(\w+),\1\b", r"\1,", repeated, count=5)
    for text in (repeated, merged):
        with pytest.warns(InputWarning, match="'oak / MOE'"):
            table = read(text)
        assert (table.values.tolist(), list(table.columns)) == (COUNTS.tolist(), list(FRAME.columns))
        assert np.array_equal(read(text.replace("MOE", "±"), skip_columns="*±").values, COUNTS)
        assert np.array_equal(read(text, skip_columns="*MOE").values, COUNTS)


@pytest.mark.parametrize("label", ["source:web", "Source: web", "note:x", "#tag:1"])
def test_a_last_line_like_the_others_is_no_footnote(read, label):
    assert read(f"tag,page,count\nkind:a,x,1\nkind:a,y,2\nkind:b,x,4\n{label},z,8").values.sum() == 15


def test_a_row_may_be_called_hash(read):
    text = "tag a b c\nx 1 2 1\n# 4 5 1\nz 3 9 1"
    with pytest.warns(InputWarning, match="skip_rows='#'"):
        assert read(text).values.sum() == 27
    assert read(text, skip_rows="#").values.sum() == 17


def test_files_of_pairs_that_were_joined(read):
    text = "hair,eye\ndark,blue\nfair,brown\ndark,brown\nhair,eye\nfair,blue\ndark,blue"
    with pytest.warns(InputWarning, match="'hair', 'eye'.* line 5.*header=True"):
        read(text)
    with pytest.warns(InputWarning, match="copy of the header: line 5"):
        assert read(text, header=True).values.tolist() == [[2, 1], [1, 1]]


@pytest.mark.parametrize("name", ["wide.csv", "long.csv", "wide.xlsx", "wide.parquet", "labelled.npz"])
def test_skipping_and_transposing_work_in_every_layout(tmp_path, name):
    path = tmp_path / name
    {
        "wide.csv": FRAME.to_csv,
        "long.csv": FRAME.rename_axis(columns="tree").stack().rename("n").to_csv,
        "wide.xlsx": FRAME.to_excel,
        "wide.parquet": FRAME.to_parquet,
        "labelled.npz": lambda path: np.savez(path, COUNTS, rows=list(FRAME.index), columns=list(FRAME)),
    }[name](path)
    table, said = read_and_describe(path, skip_rows=["u", "z"], skip_columns="?e*,oak", transpose=True)
    expected = FRAME.loc["v":"y", ["ash", "elm", "fir"]].T
    assert np.array_equal(table.values, expected) and list(table.rows) == list(expected.index)
    assert all(
        each in said for each in ("3 rows x 4 columns", f"{expected.sum().sum():,}", "'u', 'z'", "'yew'")
    )
    with pytest.warns(InputWarning, match="skip_rows: no label matches 'q'"):
        read_table(path, skip_rows="q")


def test_lines_that_are_no_part_of_the_table_can_be_skipped(read, tmp_path):
    text = '3,4,5,6,7,8\n"open\n' + FRAME.to_csv() + "checked by,7\n"
    assert np.array_equal(read(text, skip_lines=2, skip_rows="checked*").values, COUNTS)
    with pytest.raises(InputError, match="line 5, column 2"):
        read(text.replace("v,", "v,x"), skip_lines=2, skip_rows="checked*")
    FRAME.to_excel(tmp_path / "t.xlsx")
    assert np.array_equal(read_table(tmp_path / "t.xlsx", skip_lines=3, header=False).values, COUNTS[2:])


def test_a_file_of_named_columns_keeps_their_kinds(tmp_path):
    (tmp_path / "t.csv").write_text("id;soil;depth;n\n007;wet;-1,5;2\n008;;NA;3\n")
    expected = {"id": ["007", "008"], "soil": ["wet", None], "depth": [-1.5, np.nan], "n": [2, 3]}
    frame = read_frame(tmp_path / "t.csv")
    assert frame.to_json() == pd.DataFrame(expected).to_json() and frame.n.dtype == np.int64
