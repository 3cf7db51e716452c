import json
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gslfast
from gslfast.analysis.options import AnalysisOptions
from gslfast.cli import main
from gslfast.cli.arguments import build_parser, parse_ks
from gslfast.common.options import Options
from gslfast.families import sample
from gslfast.tables.options import ReadOptions


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line in a folder of the example tables."""
    shutil.copytree(Path(gslfast.__file__).parent / "data", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda command: (main(command.split()), *capsys.readouterr())


def record(run, command):
    status, out, _ = run(f"{command} --json")
    assert status == 0
    return json.loads(out, parse_constant=pytest.fail)


def test_json_has_every_column_of_fit_many(run):
    found = record(run, "fit mental_health.csv -k 1")
    assert set(gslfast.fit_many(np.ones((1, 2, 2)), 1)) <= set(found)
    assert (found["deviance"], found["df"], found["certified"]) == (pytest.approx(3.570562451), 8, True)


def test_json_stays_strict_and_alone_beside_a_warning(run):
    Path("gaps.csv").write_text(",x,y,z\na,5,0,0\nb,2,4,0\n")
    status, out, err = run("fit gaps.csv -k 1 --ridge 0 --json")
    found = json.loads(out, parse_constant=pytest.fail)
    assert (status, found["status"], found["pmi_rank"]) == (0, "unbounded", None)
    assert "a" in found["diverging_rows"] and err.count("gslfast: warning:") == 2


def test_a_range_of_k_gives_the_analysis_of_association(run):
    assert [each["df"] for each in record(run, "fit caith.csv -k 0-2")["fits"]] == [12, 6, 2]
    assert "bic at k = 2" in run("fit caith.csv -k 0-2")[1]
    assert parse_ks("3,0..1") == parse_ks("0:1, 3") == [0, 1, 3]


def test_every_option_has_a_flag(capsys):
    with pytest.raises(SystemExit):
        main(["fit", "--help"])
    names = [name for options in (Options, ReadOptions, AnalysisOptions) for name in vars(options())]
    shown = capsys.readouterr().out
    assert [
        name for name in [*names, "resume", "progress"] if f"--{name.replace('_', '-')}" not in shown
    ] == []


def test_a_flag_takes_the_form_of_its_option():
    flags = "--ridge auto --smoothing 1e-2 --starts 3 --no-header --skip-rows a,b --skip-rows c* --sheet 2024"
    given = vars(build_parser().parse_args(["fit", "t.csv", *flags.split()]))
    assert [given[name] for name in ("ridge", "smoothing", "starts", "sheet")] == ["auto", 0.01, 3, "2024"]
    assert (given["header"], ReadOptions(skip_rows=given["skip_rows"]).skip_rows) == (False, ("a", "b", "c*"))


def test_the_command_says_what_it_read(run):
    status, out, err = run("fit caith.csv -k 1 --skip-columns black --transpose --json")
    assert (status, json.loads(out)["rows"]) == (0, 4)
    size = "4 rows x 4 columns once transposed, total 5,269"
    assert err == f"gslfast: read caith.csv as wide: {size}; left out: the column 'black'\n"


def test_a_mask_is_matched_to_the_table_by_label(run):
    lines = [
        ",".join([str(row), *(str(int(row == column)) for column in range(1, 9))]) for row in range(8, 0, -1)
    ]
    Path("mask.csv").write_text("\n".join(["origin\\destination,1,2,3,4,5,6,7,8", *lines]))
    assert record(run, "fit occupational_status.csv -k 1 --exclude mask.csv")["deviance"] == pytest.approx(
        29.1491528
    )


def test_new_rows_are_scored(run):
    Path("new.csv").write_text("eye,black,dark,medium,red,fair\ntwice blue,6,220,482,76,652\n")
    scores = record(run, "fit caith.csv --new-rows new.csv")["new_rows"]["twice blue"]
    assert scores == pytest.approx(gslfast.fit("caith.csv", 2).f.loc["blue"].tolist())


def test_a_fit_resumes_from_the_output_of_another(run):
    assert record(run, "fit caith.csv -k 1 --max-iterations 1 -o out")["status"] == "stopped"
    assert record(run, "fit caith.csv -k 2 --resume out/k1/fit.npz")["deviance"] == pytest.approx(5.426482827)


def test_the_ridge_is_given_or_chosen(run):
    # At the maximal correlation, 0.446 here, or above it, the fit is independence.
    found = record(run, "fit caith.csv -k 1 --ridge 0.45 --ridge-weights counts")
    assert (found["ridge"], found["kl"]) == (0.45, pytest.approx(found["mutual_information"]))
    chosen = record(run, "fit caith.csv -k 1 --ridge auto -o out")["ridge"]
    assert chosen == pd.read_csv("out/k1/ridge_path.csv", index_col="ridge")["held_out_kl"].idxmin()


@pytest.mark.parametrize("flag", ["--row-covariates", "-k 1 --row-features"])
def test_scores_of_the_rows_come_from_a_file(run, flag):
    rows = gslfast.read_table("mental_health.csv").rows
    pd.Series(range(6), rows, name="score").iloc[[2, 0, 5, 1, 4, 3]].to_csv("a,b.csv")
    found = record(run, f"fit mental_health.csv -k 0 {flag} a,b.csv")
    assert (found["deviance"], found["df"]) == (pytest.approx(6.280760919), 12)  # gnm's


def test_an_offset_and_cell_covariates_come_from_files_and_names(run):
    table = pd.read_csv("occupational_status.csv", index_col=0)
    product = pd.DataFrame(np.outer(range(1, 9), range(1, 9)), table.index, table.columns)
    product.to_csv("product.csv")
    (product * -0.25).to_csv("offset.csv")
    start = "fit occupational_status.csv -k 0 --cell-covariates"
    plain = record(run, f"{start} uniform,diagonal")["coefficients"]
    moved = record(run, f"{start} product.csv --cell-covariates diagonal --offset offset.csv")["coefficients"]
    assert moved["product"]["estimate"] == pytest.approx(plain["uniform"]["estimate"] + 0.25)
    assert moved["diagonal"] == pytest.approx(plain["diagonal"])


def test_the_likelihood_is_a_flag(run):
    found = record(run, "fit caith.csv -k 1 --likelihood negative_binomial --dispersion 0.1")
    expected = gslfast.fit("caith.csv", 1, likelihood="negative_binomial", dispersion=0.1)
    assert found["deviance"] == expected.deviance < gslfast.fit("caith.csv", 1).deviance / 2


def test_a_larger_tolerance_ends_the_fit_of_a_large_table_sooner(run):
    np.save("large.npy", sample("planted", (70, 60), 1, seed=1, rank=4)[0])
    # With several starts, the iterations would be those of whichever won.
    command = "fit large.npy -k 3 --starts 1"
    exact, rough = record(run, command), record(run, f"{command} --tolerance 1e-3")
    assert rough["status"] == "converged" and rough["iterations"] < exact["iterations"]


def test_where_picks_the_lines_of_a_long_file(run):
    cells = pd.read_csv("caith.csv", index_col=0).stack().rename_axis(["eye", "hair"])
    pd.concat({"Number": cells, "Rate": cells / 7}, names=["unit"]).rename("n").to_csv("long.csv")
    found = record(run, "fit long.csv -k 1 --variables eye,hair,n --where unit=Number")
    assert found["deviance"] == pytest.approx(gslfast.fit("caith.csv", 1).deviance)


def test_effective_n_scales_the_deviance(run):
    found = record(run, "fit mental_health.csv -k 1 --effective-n 830")  # half of the total
    assert found["deviance"] == pytest.approx(3.570562451 / 2)


@pytest.mark.parametrize("files", ["both.csv --variables year,a,b,n", "1970.csv 1990.csv"])
def test_layers_come_from_one_file_or_several(run, files):
    # The odds ratios are 4 and 16, so the second layer's association is twice the first one's.
    Path("1970.csv").write_text(",x,y\np,20,10\nq,10,20\n")
    Path("1990.csv").write_text(",y,x\np,10,40\nq,40,10\n")
    layers = {year: pd.read_csv(f"{year}.csv", index_col=0).stack() for year in (1970, 1990)}
    pd.concat(layers, names=["year", "a", "b"]).rename("n").to_csv("both.csv")
    found = record(run, f"fit-layers {files} -o out")
    assert [each["estimate"] for each in found["layer_coefficients"]] == pytest.approx([1, 2])
    assert pd.read_csv("out/layer_coefficients.csv").iloc[1, :2].tolist() == pytest.approx([1990, 2])
    assert gslfast.Fit.load("out/layer2/fit.npz").fitted().loc["p", "x"] == pytest.approx(40)
    assert record(run, f"fit-layers {files} -k 1 --association common")["df"] == 1


@pytest.fixture
def years(run):
    """Write two layers whose odds ratios are 4 and 16, and return the command that fits them."""
    Path("1970.csv").write_text(",x,y\np,20,10\nq,10,20\n")
    Path("1990.csv").write_text(",x,y\np,40,10\nq,10,40\n")
    return "fit-layers 1970.csv 1990.csv"


@pytest.mark.parametrize("association", ["unidiff", "separate"])
def test_layers_give_their_coefficients_and_the_whole_fit(run, years, association):
    # The coefficient of uniform association is the log odds ratio, whose error is Woolf's.
    expected = np.column_stack([np.log([4, 16]), np.sqrt([2 / 20 + 2 / 10, 2 / 40 + 2 / 10])])
    found = record(run, f"{years} -k 0 --cell-covariates uniform --association {association} -o out")
    printed = pd.DataFrame(found["coefficients"]).set_index(["covariate", "layer"])
    assert printed.index.tolist() == [("uniform", "1970"), ("uniform", "1990")]
    written = pd.read_csv("out/coefficients.csv", index_col=["covariate", "layer"])
    for table in (printed, written, gslfast.LayeredFit.load("out/fit.npz").coefficients):
        np.testing.assert_allclose(table[["estimate", "se"]], expected, rtol=1e-6)


def test_layers_give_their_ridge_and_dispersion(run, years):
    joint = record(run, f"{years} -k 1 --ridge 2 --dispersion 0.1")
    assert (joint["ridge"], joint["dispersion"], joint["coefficients"]) == (2, 0.1, None)
    apart = record(run, f"{years} -k 1 --ridge 2 --dispersion 0.1 --association separate")
    assert [(each["ridge"], each["dispersion"]) for each in apart["layers"]] == [(2, 0.1)] * 2


def test_layers_replace_only_their_own_files(run, years):
    found = record(run, f"{years} -k 0 --cell-covariates uniform --association common -o out")
    assert [list(each) for each in found["coefficients"]] == [["covariate", "estimate", "se"]]
    assert Path("out/coefficients.csv").exists()
    record(run, f"{years} -k 0 -o out")
    assert not Path("out/coefficients.csv").exists()
    Path("out/fit.npz").write_text("mine")
    status, _, err = run(f"{years} -o out")
    assert status == 2 and "fit.npz has changed" in err
    assert Path("out/fit.npz").read_text() == "mine"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "required"),
        ("fit absent.csv", "absent.csv"),
        ("fit caith.csv -k -1", "negative"),
        ("fit caith.csv -k 1.5", "whole number"),
        ("fit caith.csv -k 3-1", "upwards"),
        ("fit caith.csv -k 0-99999999999", "at most"),
        ("fit caith.csv --smoothing 2", "smoothing"),
        ("fit caith.csv --smothing 0.1", "--smothing"),
        ("fit caith.csv --exclude diagonal", "square"),
        ("fit caith.csv --exclude diagonl", "'diagonal' or a file"),
        ("fit caith.csv --exclude caith.csv", "only 0 and 1"),
        ("fit caith.csv --new-rows hair_eye.csv", "absent"),
        ("fit caith.csv --resume caith.csv", "not a saved fit"),
        ("fit caith.csv -o caith.csv", "not a writable folder"),
        ("fit caith.csv --ridge much", "'auto'"),
        ("fit caith.csv --offset absent.csv", "no file"),
        ("fit caith.csv --row-covariates caith.csv,hair_eye.csv", "row_covariates"),
        ("fit-layers caith.csv", "variables"),
        ("fit-layers caith.csv --transpose", "transpose"),
        ("fit-layers caith.csv caith.csv", "twice"),
        ("fit-layers caith.csv mental_health.csv", "same rows"),
        ("init caith.csv", "caith.csv"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(run, command, cause):
    status, out, err = run(command)
    assert (status, out, len(err.splitlines())) == (2, "", 1) and cause in err


def test_init_creates_a_project(run):
    assert run("init project")[0] == 0 and Path("project/Snakefile").is_file()


def test_ctrl_c_returns_the_best_fit_so_far(tmp_path):
    np.save(tmp_path / "large.npy", np.random.default_rng(0).poisson(3, (400, 300)))
    flags = ["-k", "10-12", "--starts", "1000", "--threads", "1", "--progress", "--json"]
    command = [sys.executable, "-m", "gslfast.cli", "fit", tmp_path / "large.npy", *flags]
    # Tests that run as a shell's background job would hand down an ignored SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=heed
    ) as process:
        try:
            assert process.stderr.read(1)  # progress shows that the fit is under way
            process.send_signal(signal.SIGINT)
            out, err = process.communicate(timeout=120)
        finally:
            process.kill()
    (found,) = json.loads(out)["fits"]
    assert (process.returncode, found["status"]) == (0, "stopped") and b"Traceback" not in err
    assert found["kl"] <= found["mutual_information"]
