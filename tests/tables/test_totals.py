"""Totals and rates are never added to counts, and the advice of each refusal gives the right table."""

import ast
import itertools
import re

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gslfast import InputError, read_table
from gslfast.tables.convert import as_table
from gslfast.tables.layers import layer_tables
from gslfast.tables.layouts.totals import find_sums

RANDOM = np.random.default_rng(1)
WIDE = pd.DataFrame(
    RANDOM.poisson(150 * RANDOM.lognormal(0, 0.5, (6, 7))),
    pd.Index(list("uvwxyz"), name="town"),
    list("abcdefg"),
)
LEVELS = {"geo": ["AT", "BE", "CZ", "DE"], "event": ["fire", "flood", "storm"], "sex": "FM", "age": "pqrs"}
LONG = pd.DataFrame(itertools.product(*LEVELS.values()), columns=list(LEVELS))
LONG["v"] = RANDOM.poisson(200 * RANDOM.lognormal(0, 0.6, len(LONG)))
TABLE = LONG.pivot_table("v", "geo", "event", "sum")
VARIABLES = {"variables": "geo,event,v"}


def with_sums(**parts):
    """Put before the first of its parts a column for each of these sums."""
    frame = WIDE.copy()
    for name, letters in parts.items():
        frame.insert(frame.columns.get_loc(letters[0]), name, WIDE[list(letters)].sum(axis=1))
    return frame


@pytest.mark.parametrize(
    "frame",
    [
        with_sums(households="abcdefg"),
        with_sums(households="dabcefg"),
        with_sums(households="abcdefg", owned="ab", rented="cde", free="f"),
        with_sums(scattered="aeg"),
        with_sums(households="abcdefg").eval("households = households + 3 + households // 200"),
    ],
    ids=["first", "in the middle", "nested", "not adjacent", "with some not stated"],
)
@pytest.mark.parametrize("transpose", [False, True])
def test_a_line_that_is_the_sum_of_others_is_refused_whatever_its_label(read, frame, transpose):
    text = (frame.T if transpose else frame).to_csv()
    with pytest.raises(InputError, match=r"is the sum of.*totals='drop'"):
        read(text)
    assert np.array_equal(read(text, totals="drop", transpose=transpose).values, WIDE)
    assert read(text, totals="keep").values.sum() == frame.to_numpy().sum()


def test_totals_that_were_rounded_or_have_suppressed_parts_are_found(read):
    frame = with_sums(households="abcdefg")
    for spoilt in ((frame / 5).round() * 5, frame.mask(np.eye(6, 8, 3, dtype=bool) & (np.arange(8) < 5))):
        with pytest.raises(InputError, match="'households' is the sum"):
            read(spoilt.to_csv(), empty_cells="missing")


def test_a_frame_with_a_sum_is_refused_as_its_file_is():
    with pytest.raises(InputError, match=r"'households' is the sum.*read_table"):
        as_table(with_sums(households="abcdefg"))


def test_two_breakdowns_of_one_total_are_refused(read):
    frame = with_sums(persons="abcdefg").assign(men=WIDE["a"] + 211, women=WIDE.sum(axis=1) - WIDE["a"] - 211)
    with pytest.raises(InputError, match="2 times the column 'persons'"):
        read(frame.to_csv(), totals="drop")
    assert np.array_equal(read(frame.to_csv(), totals="drop", skip_columns="men,women").values, WIDE)


@pytest.mark.parametrize("height", [3000, 30_000])
def test_a_total_among_many_sparse_rows_is_found(height):
    parts = np.random.default_rng(0).poisson(0.5, (height, 10))
    lines = sparse.csr_array(np.insert(parts, 7, parts.sum(axis=0), axis=0).astype(float))
    assert list(find_sums(lines, np.zeros(height + 1, bool))) == [7]


def test_counts_without_totals_seldom_look_like_sums():
    random = np.random.default_rng(0)
    for _ in range(1000):
        height, width = random.integers(3, 20), random.integers(2, 20)
        means = np.outer(random.lognormal(0, 1, height), random.lognormal(0, 0.7, width))
        counts = random.poisson(means * 10 ** random.uniform(-0.5, 5)).astype(float)
        assert find_sums(counts, np.zeros(height, bool)) == {}


def summed(frame, column, name, parts=None):
    """Return lines that hold the sum over some levels of a column, under a new level."""
    lines = frame if parts is None else frame[frame[column].isin(list(parts))]
    keys = [key for key in LEVELS if key != column]
    return lines.groupby(keys)["v"].sum().reset_index().assign(**{column: name})


def rescaled(by, digits, scale=100):
    share = LONG["v"] / LONG.groupby([by, "sex", "age"])["v"].transform("sum")
    return pd.concat([LONG.assign(kind="B", v=(scale * share).round(digits)), LONG.assign(kind="A")])


AGES = pd.concat([LONG, summed(LONG, "age", "0+"), summed(LONG, "age", "qs", "qs")])
CUBE = pd.concat([AGES, summed(AGES, "sex", "T")])
BOTH_SEXES = summed(LONG, "sex", "T")
POOLED = {
    "totals on two variables": CUBE,
    "codes beside labels": CUBE.assign(label="sex " + CUBE["sex"], vector=range(len(CUBE))),
    "a subtotal": pd.concat([LONG, summed(LONG, "age", "qs", "qs")]),
    "margins alone": pd.concat([summed(LONG, "age", "0+"), BOTH_SEXES, summed(BOTH_SEXES, "age", "0+")]),
    "a total and one part": pd.concat([LONG[LONG["sex"] == "M"], summed(LONG, "sex", "Total")]),
    "whole percentages of rows": rescaled("geo", 0),
    "percentages of columns": rescaled("event", 1),
    "whole rates": pd.concat(
        [LONG.assign(kind="A"), LONG.assign(kind="B", v=(LONG["v"] / (2.3 + LONG.index // 24)).round())]
    ),
    "changes": pd.concat([LONG.assign(kind="A"), LONG.assign(kind="B", v=np.sin(LONG.index).round(2))]),
    "a column of units": pd.concat([LONG.assign(UOM="Events"), LONG.assign(UOM="Crews", v=LONG.index % 7)]),
}


@pytest.mark.parametrize("name", POOLED)
def test_lines_that_must_not_be_added_up_are_refused_until_where_picks_some(read, name):
    text = POOLED[name].to_csv(index=False)
    where = None
    for _ in range(3):
        try:
            table = read(text, where=where, **VARIABLES)
            break
        except InputError as error:
            where = ast.literal_eval(re.search(r"where=(\{.*?\})", str(error))[1])
    assert where is not None
    assert np.array_equal(table.values, TABLE)


def test_other_variables_are_added_up(read):
    halves = pd.concat([LONG.assign(half=1, v=LONG["v"] // 2), LONG.assign(half=2, v=(LONG["v"] + 1) // 2)])
    for frame in (LONG, halves, LONG.assign(unit="Number")):
        assert np.array_equal(read(frame.to_csv(index=False), **VARIABLES).values, TABLE)


def test_a_refusal_can_be_overruled(read):
    wards = LONG.rename(columns={"sex": "unit"}).to_csv(index=False)
    assert np.array_equal(read(wards, where={"unit": ["F", "M"]}, **VARIABLES).values, TABLE)
    both = pd.concat([LONG, BOTH_SEXES]).to_csv(index=False)
    assert np.array_equal(read(both, totals="keep", **VARIABLES).values, 2 * TABLE)


def test_a_total_is_found_in_a_file_that_is_only_sampled():
    lines = pd.DataFrame(itertools.product(range(3000), "abc", "FM"), columns=["town", "event", "sex"])
    lines["v"] = np.random.default_rng(0).poisson(30, len(lines))
    total = lines.groupby(["town", "event"])["v"].sum().reset_index().assign(sex="T")
    with pytest.raises(InputError, match=r"where=\{'sex': 'T'\}"):
        read_table(pd.concat([pd.concat([lines, total])] * 2, ignore_index=True), variables="town,event,v")


def test_where_picks_lines_in_every_layout(read):
    long = 'year,kind,hair,eye,n\n2020,"a, b",x,p,1\n2020,"a, b",y,q,2\n2020,c,x,p,4\n2021,c,y,q,8\n'
    assert read(long, where={"year": 2020.0, "kind": "a, b"}).values.tolist() == [[1, 0], [0, 2]]
    assert read(long, where={"kind": "c"}, variables="hair,eye").values.tolist() == [[1, 0], [0, 1]]
    assert read(long.partition("\n")[2], where={2: "c"}, variables=[3, 4, 5]).values.sum() == 12
    wide = pd.concat({"NR": WIDE, "RT": WIDE // 7}, names=["unit"]).to_csv()
    with pytest.raises(InputError, match=r"where=\{'unit': 'NR'\}"):
        read(wide)
    assert np.array_equal(read(wide, where={"unit": "NR"}).values, WIDE)
    with pytest.raises(InputError, match="'kind' also has 'C'"):
        read(long.replace("2021,c", "2021,C"), where={"kind": "c"})
    for where, message in [
        ({"kind": "d"}, "no line has 'd' for 'kind', only"),
        ({"sort": "c"}, "'sort' does not name one column"),
        ({"year": 2021, "hair": "x"}, "no line has all"),
        ("kind=c", "must map columns to values"),
    ]:
        with pytest.raises(InputError, match=message):
            read(long, where=where)


def test_a_long_file_of_layers_is_checked_too():
    with_total = pd.concat([LONG, BOTH_SEXES])
    for layer in ("sex", "age"):
        with pytest.raises(InputError, match=r"a total \('T'\) beside its parts"):
            layer_tables(with_total, [layer, "geo", "event", "v"], None)
