"""Sample sheets and tables of cell values give the right variables, or a refusal whose advice does."""

import ast
import csv
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gslfast import InputError, InputWarning, read_covariates
from gslfast.cli.arguments import build_parser
from gslfast.tables.aligning import cell_numbers, cell_variable, line_variables
from gslfast.tables.options import ReadOptions

LABELS = pd.Index([f"tank{letter}" for letter in "ABCDEFGHIJKL"], name="sample")
PLOTS = pd.Index([str(number) for number in range(201, 213)])
RUN = [1, 3, 1, 3, 2, 2, 1, 3, 3, 1, 2, 2]
WARMTH = [4.6, 5.1, 9.1, 7.1, 8.6, 6.1, 6.6, 4.1, 8.1, 7.6, 9.6, 5.6]
IN_ORDER = pd.DataFrame(
    {
        "sample": LABELS,
        "plot": PLOTS.astype(int),
        "barcode": [f"AC{letter}GT" for letter in "ABCDEFGHIJKL"],
        "run": RUN,
        "warmth": WARMTH,
    }
)
SHEET = IN_ORDER.sample(frac=1, random_state=0).reset_index(drop=True)
PLAIN = SHEET[["sample", "run", "warmth"]]
AS_TEXT = PLAIN.astype({"run": str})
# The indicators of runs 2 and 3, and the warmth.
DESIGN = np.column_stack([np.equal(RUN, 2), np.equal(RUN, 3), WARMTH])


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def matched(given, labels=LABELS):
    return line_variables("row_covariates", given, labels, "row")


def written(content, name="sheet.csv", **keywords):
    text = content if isinstance(content, str) else content.to_csv(**{"index": False} | keywords)
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)
    return name


def qiime(path):
    body = PLAIN.to_csv(sep="\t", index=False, header=False)
    written(f"# a comment\n#SampleID\trun\twarmth\n#q2:types\tcategorical\tnumeric\n#another\n{body}", path)


def arrow_dictionary(path):
    run = pa.DictionaryArray.from_arrays(pa.array(PLAIN["run"] - 1), pa.array([1, 2, 3]))
    pq.write_table(pa.table({"sample": PLAIN["sample"], "run": run, "warmth": PLAIN["warmth"]}), path)


QUOTING_OF_R = {"quoting": csv.QUOTE_NONNUMERIC}
TYPED = {
    "write_csv.csv": lambda path: AS_TEXT.to_csv(path, index=False, **QUOTING_OF_R),
    "row_names.csv": lambda path: AS_TEXT.rename(lambda row: str(row + 1)).to_csv(path, **QUOTING_OF_R),
    "write_table.txt": lambda path: AS_TEXT.set_index("sample").to_csv(
        path, sep=" ", index_label=False, **QUOTING_OF_R
    ),
    "text.xlsx": lambda path: AS_TEXT.to_excel(path, startrow=2, startcol=1),
    "text.parquet": AS_TEXT.set_index("sample").to_parquet,
    "categories.parquet": PLAIN.astype({"run": "category"}).to_parquet,
    "dictionary.parquet": arrow_dictionary,
    "labels.dta": lambda path: AS_TEXT.astype({"run": "category"}).to_stata(path, write_index=False),
    "qiime.tsv": qiime,
}


@pytest.mark.parametrize("name", TYPED)
def test_the_types_of_a_file_count(name):
    TYPED[name](name)
    variables = matched(name)
    assert variables.design_names == ["run[2]", "run[3]", "warmth"]
    assert np.array_equal(variables.design(), DESIGN)


def test_plain_codes_are_numbers_until_factors_names_them():
    path = written(PLAIN)
    assert matched(path).levels == {"run": None, "warmth": None}
    for given in (read_covariates(path, factors="run"), {"path": path, "factors": ["run"]}):
        assert matched(given).levels == {"run": ["1", "2", "3"], "warmth": None}
    assert np.array_equal(matched(read_covariates(PLAIN, factors="run")).design(), DESIGN)


def test_a_file_that_quotes_everything_must_say_which_numbers_are_codes():
    path = written(PLAIN, quoting=csv.QUOTE_ALL)
    with pytest.raises(InputError, match=r"'run' holds numbers that are quoted.*factors=\[\]"):
        matched(path)
    assert np.array_equal(matched({"path": path, "factors": "run"}).design(), DESIGN)
    assert matched({"path": path, "factors": []}).levels == {"run": None, "warmth": None}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (SHEET[["sample", "warmth"]].to_csv(), {}),
        (SHEET[["warmth", "sample"]].to_csv(index=False), {}),
        (SHEET[["sample", "warmth"]].to_csv(index=False, sep=";", decimal=","), {}),
        (SHEET[["sample", "warmth"]].to_csv(index=False, decimal=","), {}),
        (SHEET.set_index("sample")[["warmth"]].to_csv(sep=" ", index_label=False), {}),
        (SHEET[["barcode", "plot", "sample", "warmth"]].to_csv(index=False), {"columns": "warmth"}),
        (SHEET.assign(note=["odd"] + [None] * 11).to_csv(index=False), {"columns": "warmth"}),
        ("[Header]\nDate,2024\n\n[Data]\n" + SHEET.to_csv(index=False), {"columns": "warmth"}),
        (SHEET[["warmth", "sample"]].to_csv(index=False), {"label_column": 2}),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_a_file_is_matched_by_whichever_column_holds_the_labels(text, options):
    assert matched(read_covariates(written(text), **options)).frame.to_dict("list") == {"warmth": WARMTH}


@pytest.mark.parametrize(
    "frame",
    [
        SHEET[["plot", "warmth"]],
        SHEET[["warmth", "plot"]].astype(float),
        SHEET[["plot", "warmth"]].sort_values("warmth"),
        SHEET.set_index(["barcode", "plot"])[["warmth"]],
        SHEET[["warmth"]].assign(plot="0" + SHEET["plot"].astype(str)),
        IN_ORDER[["warmth"]],
    ],
)
def test_a_frame_is_matched_by_whichever_column_holds_the_labels(frame):
    assert matched(frame, PLOTS).frame.to_dict("list") == {"warmth": WARMTH}


def test_a_column_that_was_not_picked_can_still_hold_the_labels():
    sheet = read_covariates(written(SHEET), columns="warmth")
    assert list(sheet.index) == list(SHEET["sample"])
    assert matched(sheet["warmth"].sort_values(), PLOTS).frame["warmth"].tolist() == WARMTH


def test_ids_that_nearly_match_are_refused_and_never_paired_by_position():
    frame = SHEET[["plot", "warmth"]]
    for wrong, message in [
        (frame.replace(205, 250), "absent: '205'; it has instead: '250'"),
        (frame.replace(205, 206), "a row twice: '206'"),
        (frame[frame["plot"] != 205], "absent: '205'"),
    ]:
        with pytest.raises(InputError, match=message):
            matched(wrong, PLOTS)


def test_numbers_from_one_may_be_labels_scores_or_ranks():
    labels = pd.Index([str(number) for number in range(1, 13)])
    numbered = SHEET.assign(plot=SHEET["plot"] - 200)[["plot", "warmth"]]
    assert matched(numbered, labels).frame.to_dict("list") == {"warmth": WARMTH}
    with pytest.raises(InputError, match="labels or ranks"):
        matched(numbered.rename(columns={"plot": "prestige"}), labels)
    with pytest.warns(InputWarning, match="'score' holds the table's labels, and is fitted as a number"):
        assert matched({"score": range(1, 13), "warmth": WARMTH}, labels).design_names == ["score", "warmth"]
    path = written(numbered.rename(lambda row: row + 1), index=True)
    with pytest.raises(InputError, match="label_column='plot'"):
        matched(path, labels)
    assert matched({"path": path, "label_column": "plot"}, labels).frame.to_dict("list") == {"warmth": WARMTH}


def test_a_table_without_labels_is_matched_by_position_only_where_that_is_plain():
    rows = pd.RangeIndex(12)
    np.save("warmth.npy", WARMTH)
    for given in ("warmth.npy", written(IN_ORDER[["warmth"]][::-1], index=True)):
        assert matched(given, rows).design()[:, 0].tolist() == WARMTH
    with pytest.raises(InputError, match="'plot' could be labels or a variable"):
        matched(written(SHEET[["plot", "warmth"]]), rows)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (SHEET["barcode"], "a level for each row"),
        (SHEET["barcode"].replace("ACAGT", "ACBGT"), "nearly each row"),
        (["run w", "RUN W", "run x"] * 4, "differ only in case or spacing"),
        (["run w", "run  w", "run x"] * 4, "differ only in case or spacing"),
        (["5 mg", "10 mg", "20 mg"] * 4, "numbers with the unit 'mg'"),
        (["5", "10", "20"] * 3 + ["?", "5", "5"], "holds numbers, but '.'"),
        (["odd"] + [None] * 11, "is missing"),
    ],
)
@pytest.mark.parametrize("form", ["frame", "file"])
def test_a_variable_that_gives_a_wrong_model_is_refused_with_the_way_round_it(cells, cause, form):
    frame = SHEET[["sample", "warmth"]].assign(dose_mg=cells)
    given = frame if form == "frame" else written(frame)
    with pytest.raises(InputError, match=f"'dose_mg' .*{cause}.*read_covariates") as refusal:
        matched(given)
    columns = ast.literal_eval(re.search(r"columns=(\[.*?\])", str(refusal.value))[1])
    assert matched(read_covariates(given, columns=columns)).frame.to_dict("list") == {"warmth": WARMTH}


def test_factors_settles_levels_that_differ_in_case_but_not_a_level_for_each_row():
    path = written(SHEET[["sample", "barcode"]].assign(gene=["AA", "Aa", "aa"] * 4))
    assert matched({"path": path, "columns": "gene", "factors": "gene"}).levels == {
        "gene": ["AA", "Aa", "aa"]
    }
    with pytest.raises(InputError, match="a level for each row"):
        matched({"path": path, "columns": "barcode", "factors": "barcode"})


def test_text_on_a_line_that_is_left_out_does_not_make_a_factor():
    path = written(PLAIN.to_csv(index=False) + "blank,none given,4.0\n")
    with pytest.warns(InputWarning, match="'blank'"), pytest.raises(InputError, match="but 'none given'"):
        matched(path)


def test_a_worksheet_is_picked_and_its_errors_are_named():
    with pd.ExcelWriter("survey.xlsx") as book:
        PLAIN.to_excel(book, sheet_name="water", index=False)
        PLAIN.replace(4.6, "#DIV/0!").to_excel(book, sheet_name="broken", index=False)
    with pytest.raises(InputError, match=r"`sheet`.*read_covariates"):
        matched("survey.xlsx")
    assert matched(read_covariates("survey.xlsx", "water")).frame["warmth"].tolist() == WARMTH
    with pytest.raises(InputError, match="column 3 holds the spreadsheet error #DIV/0!"):
        read_covariates("survey.xlsx", "broken")
    assert matched(read_covariates("survey.xlsx", "broken", ["run"])).frame["run"].tolist() == RUN


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PLAIN.to_csv(index=False), {"columns": "warm"}, "did you mean 'warmth'"),
        (PLAIN.to_csv(index=False), {"factor": "run"}, "did you mean 'factors'"),
        (PLAIN.to_csv(index=False), {"label_column": "run"}, "absent: 'tankA'"),
        (
            PLAIN.to_csv(index=False).replace("tank", "TANK"),
            {},
            "no column that holds the table's row labels",
        ),
        (PLAIN.set_index("sample").T.to_csv(), {}, "transpose"),
        (PLAIN.to_csv(index=False, header=False), {}, "first line is read as the names"),
        (PLAIN.to_csv(index=False).replace("warmth", "run"), {}, "second column is named 'run'"),
    ],
    ids=lambda value: value[:25] if isinstance(value, str) else "",
)
def test_a_sheet_that_does_not_fit_is_refused_with_the_cause(text, options, message):
    with pytest.raises(InputError, match=message):
        matched({"path": written(text), **options})


def test_flags_give_each_sheet_its_own_options():
    flags = """fit t.csv --row-covariates a.xlsx --covariates-sheet water --covariates-factors run
        --column-features b.csv --offset o.xlsx --covariates-sheet logs --where unit=a=b --where unit=c,d"""
    given = vars(build_parser().parse_args(flags.split()))
    assert given["row_covariates"] == [{"path": "a.xlsx", "sheet": "water", "factors": "run"}]
    assert (given["column_features"], given["offset"]) == (["b.csv"], {"path": "o.xlsx", "sheet": "logs"})
    assert ReadOptions(where=given["where"]).where == {"unit": ("a=b", "c,d")}
    with pytest.raises(InputError, match="must follow its file"):
        build_parser().parse_args(["fit", "t.csv", "--covariates-sheet", "water"])


ROWS, COLUMNS = pd.Index(list("abc")), pd.Index(list("wxyz"))
NUMBERS = pd.DataFrame(np.arange(-5, 7).reshape(3, 4) / 4, ROWS, COLUMNS)
TEXT = pd.DataFrame([["near", "far", "far", "mid"], ["far", "near", None, "mid"], ["mid"] * 4], ROWS, COLUMNS)
GRIDS = {
    "labelled.csv": lambda frame, path: frame.iloc[::-1, ::-1].to_csv(path),
    "bare.csv": lambda frame, path: frame.to_csv(path, header=False, index=False),
    "header.csv": lambda frame, path: frame.iloc[:, ::-1].to_csv(path, index=False),
    "labels.csv": lambda frame, path: frame[::-1].to_csv(path, header=False),
    "r.txt": lambda frame, path: frame[::-1].to_csv(path, sep=" ", index_label=False, na_rep="NA"),
    "bare.xlsx": lambda frame, path: frame.to_excel(path, header=False, index=False, startrow=1),
    "column.parquet": lambda frame, path: frame[::-1].reset_index().to_parquet(path),
    "array.npy": lambda frame, path: np.save(path, np.array(frame.fillna("").to_numpy().tolist())),
}


@pytest.mark.parametrize("name", GRIDS)
def test_cell_values_may_have_any_of_their_labels(name):
    GRIDS[name](NUMBERS, name)
    assert np.array_equal(cell_numbers("offset", name, ROWS, COLUMNS), NUMBERS)
    GRIDS[name](TEXT, name)
    assert cell_variable("zone", name, ROWS, COLUMNS).as_given().tolist() == TEXT.fillna("").values.tolist()
    with pytest.raises(InputError, match="number"):
        cell_numbers("offset", name, ROWS, COLUMNS)


@pytest.mark.parametrize("given", [TEXT[::-1], TEXT.astype("category"), TEXT.fillna("").values.tolist()])
def test_a_table_of_text_is_a_factor(given):
    zone = cell_variable("zone", given, ROWS, COLUMNS)
    expected = np.dstack([np.where(TEXT.isna(), np.nan, level == TEXT) for level in ("mid", "near")])
    assert zone.design_names("zone") == ["zone[mid]", "zone[near]"]
    assert np.array_equal(zone.design(), expected, equal_nan=True)


def test_cell_values_that_would_give_a_wrong_model_are_refused():
    codes = pd.DataFrame(np.arange(12).reshape(3, 4) % 3 + 1, ROWS, COLUMNS)
    quoted = written(codes, index=True, quoting=csv.QUOTE_ALL)
    for given, message in [
        (TEXT.replace("mid", "Near"), "differ only in case"),
        (NUMBERS.astype(object).replace(0.5, "?"), "holds numbers, but '.'"),
        (written(NUMBERS.iloc[:2, :3], "short.csv", index=True), "absent: 'c'"),
        (quoted, "could be a factor or a number"),
    ]:
        with pytest.raises(InputError, match=message):
            cell_variable("zone", given, ROWS, COLUMNS)
    assert cell_variable("zone", {"path": quoted, "factors": "zone"}, ROWS, COLUMNS).levels == ["1", "2", "3"]
    assert np.array_equal(cell_variable("zone", {"path": quoted, "factors": []}, ROWS, COLUMNS).values, codes)
