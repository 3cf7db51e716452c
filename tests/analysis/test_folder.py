import csv
import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gslfast
from gslfast.analysis.exports import fit_tables, write_csv
from gslfast.analysis.folder import write_analysis
from gslfast.analysis.options import AnalysisOptions
from gslfast.common.files import Ledger


def write(folder, files):
    with Ledger(folder).replacing(list({name.split("/")[0] for name in files})) as scratch:
        for name, text in files.items():
            (scratch / name).parent.mkdir(exist_ok=True)
            (scratch / name).write_text(text)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("[!.]*.*")}


def test_the_folder_holds_the_analysis(tmp_path, health):
    write_analysis([health, gslfast.fit(health.table, 0)], tmp_path, AnalysisOptions(bootstrap=50))
    assert pd.read_csv(tmp_path / "choose_k.csv")["df"].tolist() == [15, 8]
    rows = pd.read_csv(tmp_path / "k1/rows.csv", index_col="ses")
    assert_allclose(rows["mu1"].abs(), [1.1123, 1.1214, 0.3711, 0.0270, 1.0104, 1.8182], atol=5e-5)
    assert (rows["f1_se"] > 0).all()
    assert json.loads((tmp_path / "k1/fit.json").read_text())["deviance"] == pytest.approx(3.570562451)
    assert gslfast.Fit.load(tmp_path / "k1/fit.npz").kl == health.kl
    assert {path.name for path in tmp_path.glob("k1/*.p*")} == {
        "biplot.png",
        "biplot.pdf",
        "residuals.png",
        "residuals.pdf",
    }


def test_an_unbounded_fit_gets_a_note_for_its_bootstrap(tmp_path):
    write_analysis([gslfast.fit([[5, 0], [2, 4]], 1, ridge=0)], tmp_path, AnalysisOptions(bootstrap=50))
    assert "No bootstrap" in (tmp_path / "summary.txt").read_text()


def test_no_exported_label_is_a_formula(tmp_path, awkward):
    for table in fit_tables(awkward, None).values():
        write_csv(table, tmp_path / "table.csv")
        with open(tmp_path / "table.csv", encoding="utf-8-sig", newline="") as file:
            cells = [cell for line in csv.reader(file, quoting=csv.QUOTE_NONNUMERIC) for cell in line]
        assert {cell for cell in cells if isinstance(cell, str) and cell[:1] in tuple("=+-@")} <= {"-3"}
    write_csv(awkward.fitted(), tmp_path / "table.csv")
    fitted = pd.read_csv(tmp_path / "table.csv", index_col=0)
    assert fitted.index.tolist() == ["'=1+1", *awkward.f.index[1:]]
    assert fitted.columns.tolist() == ["'@SUM(A1)", "'+A1", "_under", 'say "hi", twice']


def test_a_rerun_replaces_its_own_files_and_no_others(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, {"k1/a.csv": "old", "k1/stale.csv": "old", "k2/a.csv": "old"})
    write(tmp_path, {"k1/a.csv": "new"})
    assert contents(tmp_path) == {"notes.txt": "mine", "k1/a.csv": "new", "k2/a.csv": "old"}
    write(tmp_path, {"k2/a.csv": "new"})
    assert contents(tmp_path)["k2/a.csv"] == "new"


@pytest.mark.parametrize(("name", "cause"), [("summary.txt", "not written by"), ("k1/a.csv", "has changed")])
def test_a_users_file_or_edit_is_never_overwritten(tmp_path, name, cause):
    write(tmp_path, {"k1/a.csv": "old"})
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(gslfast.InputError, match=cause):
        write(tmp_path, {"summary.txt": "new", "k1/a.csv": "new"})
    assert contents(tmp_path) == before


def test_a_run_that_fails_changes_nothing(tmp_path):
    write(tmp_path, {"k1/a.csv": "old"})
    with pytest.raises(ZeroDivisionError), Ledger(tmp_path).replacing(["k1"]):
        raise ZeroDivisionError
    assert contents(tmp_path) == {"k1/a.csv": "old"}
